"""What a graph is (`ir`), what is worked out from it (`passes`), and how it runs (`replay`)."""

from devgraph.engine.ir.ops.copy import Copy
from devgraph.engine.ir.ops.empty import Empty
from devgraph.engine.ir.ops.kernel import Kernel
from devgraph.engine.ir.ops.memset import Memset

__all__ = ["Copy", "Empty", "Kernel", "Memset"]
