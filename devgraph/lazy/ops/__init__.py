"""The operations, one family to a file: its primitives with all their rules, then its functions."""

from devgraph.lazy.ops.attention import Attention
from devgraph.lazy.ops.control import Cond, Control, While
from devgraph.lazy.ops.creation import Arange
from devgraph.lazy.ops.elementwise import AsType, Binary, Elementwise, Unary, Where
from devgraph.lazy.ops.hashing import Threefry
from devgraph.lazy.ops.indexing import Gather, Scatter
from devgraph.lazy.ops.linalg import Fast, Matmul
from devgraph.lazy.ops.manipulation import Broadcast, Concat, Full, Reshape, Slice, Transpose
from devgraph.lazy.ops.reductions import ArgReduce, Reduce, Scan
from devgraph.lazy.ops.slices import DynamicSlice, SliceUpdate
from devgraph.lazy.ops.sorting import Ordinal, TopK

__all__ = [
    "Arange",
    "ArgReduce",
    "AsType",
    "Attention",
    "Binary",
    "Broadcast",
    "Concat",
    "Cond",
    "Control",
    "DynamicSlice",
    "Elementwise",
    "Fast",
    "Full",
    "Gather",
    "Matmul",
    "Ordinal",
    "Reduce",
    "Reshape",
    "Scan",
    "Scatter",
    "Slice",
    "SliceUpdate",
    "Threefry",
    "TopK",
    "Transpose",
    "Unary",
    "Where",
    "While",
]
