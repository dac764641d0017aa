"""The `numpy` backend: an example plugin whose kernels are Python functions."""

from pathlib import Path

from devgraph.backend import Backend, Device, hookimpl


class NumpyBackend(Backend):
    name = "numpy"
    api_version = 1
    conformance_kernels = Path(__file__).with_name("conformance.kernels").read_text()

    def devices(self) -> list[Device]:
        # Every devgraph user imports this package, so the "driver" waits until it is wanted.
        from devgraph_numpy.device import NumpyDevice

        return [NumpyDevice(), NumpyDevice()]


@hookimpl
def devgraph_backends() -> list[Backend]:
    return [NumpyBackend()]
