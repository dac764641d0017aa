"""Makes a real device report the small limits that some drivers have."""

from dataclasses import replace

from devgraph.runtime.function import FunctionCore


def limit_blocks(monkeypatch, dev, items, axes=(1024, 1024, 1024)):
    """Kernels compiled from now on take `items` work-items in a group, and `axes` along each."""
    create = FunctionCore.__init__

    def limited(self, device, name, info, *rest):
        create(self, device, name, replace(info, max_block=min(items, info.max_block)), *rest)

    monkeypatch.setattr(FunctionCore, "__init__", limited)
    monkeypatch.setattr(dev._core, "info", replace(dev._core.info, max_block=axes))
