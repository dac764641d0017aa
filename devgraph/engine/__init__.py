"""What a graph is (`ir`), what is worked out from it (`passes`), and how it runs (`replay`)."""

from devgraph.engine.ir.ops.control import If, Repeat, While
from devgraph.engine.ir.ops.copy import Copy
from devgraph.engine.ir.ops.empty import Empty
from devgraph.engine.ir.ops.external import External
from devgraph.engine.ir.ops.foreign import Foreign
from devgraph.engine.ir.ops.host import Host
from devgraph.engine.ir.ops.kernel import Kernel
from devgraph.engine.ir.ops.memset import Memset

__all__ = [
    "Copy",
    "Empty",
    "External",
    "Foreign",
    "Host",
    "If",
    "Kernel",
    "Memset",
    "Repeat",
    "While",
]
