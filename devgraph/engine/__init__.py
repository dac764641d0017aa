"""Node records, dependency analysis, scratch planning and the executable."""

from devgraph.engine.nodes import Copy, Empty, Kernel, Memset

__all__ = ["Copy", "Empty", "Kernel", "Memset"]
