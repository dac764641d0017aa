"""Lazy arrays: NumPy-style code, fused into kernels and replayed as one graph."""

import sys as _sys
from math import e, inf, nan, pi
from typing import TYPE_CHECKING as _TYPE_CHECKING

import numpy as _np

from devgraph.lazy import graph, random
from devgraph.lazy import pickles as _pickles
from devgraph.lazy.ops import subscripts as _subscripts
from devgraph.lazy.ops.attention import attention
from devgraph.lazy.ops.contraction import tensordot
from devgraph.lazy.ops.control import cond, while_loop
from devgraph.lazy.ops.creation import (
    arange,
    asarray,
    empty,
    empty_like,
    eye,
    from_dlpack,
    full,
    full_like,
    linspace,
    meshgrid,
    ones,
    ones_like,
    result_type,
    tril,
    triu,
    zeros,
    zeros_like,
)
from devgraph.lazy.ops.custom_calls import custom
from devgraph.lazy.ops.differences import diff
from devgraph.lazy.ops.elementwise import (
    abs,
    acos,
    acosh,
    add,
    asin,
    asinh,
    astype,
    atan,
    atan2,
    atanh,
    bitwise_and,
    bitwise_invert,
    bitwise_left_shift,
    bitwise_or,
    bitwise_right_shift,
    bitwise_xor,
    ceil,
    clip,
    conj,
    copysign,
    cos,
    cosh,
    divide,
    equal,
    erf,
    exp,
    expm1,
    floor,
    floor_divide,
    greater,
    greater_equal,
    hypot,
    imag,
    isfinite,
    isinf,
    isnan,
    less,
    less_equal,
    log,
    log1p,
    log2,
    log10,
    logaddexp,
    logical_and,
    logical_not,
    logical_or,
    logical_xor,
    maximum,
    minimum,
    multiply,
    negative,
    nextafter,
    not_equal,
    positive,
    pow,
    real,
    reciprocal,
    remainder,
    round,
    sigmoid,
    sign,
    signbit,
    sin,
    sinh,
    sqrt,
    square,
    subtract,
    tan,
    tanh,
    trunc,
    where,
)
from devgraph.lazy.ops.indexing import scatter, take, take_along_axis
from devgraph.lazy.ops.inspection import __array_namespace_info__, can_cast, finfo, iinfo, isdtype
from devgraph.lazy.ops.linalg import layer_norm, logsumexp, matmul, rms_norm, softmax, vecdot
from devgraph.lazy.ops.manipulation import (
    broadcast_arrays,
    broadcast_shapes,
    broadcast_to,
    concat,
    expand_dims,
    flip,
    matrix_transpose,
    moveaxis,
    permute_dims,
    reshape,
    squeeze,
    stack,
    unstack,
)
from devgraph.lazy.ops.padding import pad
from devgraph.lazy.ops.reductions import (
    all,
    any,
    argmax,
    argmin,
    cumulative_max,
    cumulative_min,
    cumulative_prod,
    cumulative_sum,
    max,
    mean,
    min,
    prod,
    std,
    sum,
    var,
)
from devgraph.lazy.ops.repetition import repeat, roll, tile
from devgraph.lazy.ops.searching import count_nonzero, nonzero, searchsorted
from devgraph.lazy.ops.sets import isin, unique_all, unique_counts, unique_inverse, unique_values
from devgraph.lazy.ops.slices import dynamic_slice, slice_update
from devgraph.lazy.ops.sorting import argsort, sort, top_k
from devgraph.lazy.trace import dtypes as _dtypes
from devgraph.lazy.trace.array import Array
from devgraph.lazy.trace.array import above as _above
from devgraph.lazy.transforms import evaluation as _evaluation
from devgraph.lazy.transforms.batching import vmap
from devgraph.lazy.transforms.compiling import compile
from devgraph.lazy.transforms.differentiation import grad, jvp, stop_gradient, value_and_grad, vjp
from devgraph.lazy.transforms.evaluation import eval

_above.lazy = _sys.modules[__name__]
_above.getitem = _subscripts.getitem
_above.download = _evaluation.download
_above.storage_of = _evaluation.storage_of
_pickles.register_old_names()

# Version 2025.12 would have `meshgrid` and `broadcast_arrays` give tuples in place of lists.
__array_api_version__ = "2024.12"

bool = _np.dtype("bool")
int8 = _np.dtype("int8")
int16 = _np.dtype("int16")
int32 = _np.dtype("int32")
int64 = _np.dtype("int64")
uint8 = _np.dtype("uint8")
uint16 = _np.dtype("uint16")
uint32 = _np.dtype("uint32")
uint64 = _np.dtype("uint64")
float16 = _np.dtype("float16")
float32 = _np.dtype("float32")
float64 = _np.dtype("float64")
newaxis = None

if _TYPE_CHECKING:
    bfloat16 = _dtypes.bfloat16()
else:

    def __getattr__(name: str) -> _dtypes.DType:
        if name == "bfloat16":
            return _dtypes.bfloat16()
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")

    def __dir__() -> list[str]:
        return [*globals(), "bfloat16"]


__all__ = [
    "Array",
    "__array_api_version__",
    "__array_namespace_info__",
    "abs",
    "acos",
    "acosh",
    "add",
    "all",
    "any",
    "arange",
    "argmax",
    "argmin",
    "argsort",
    "asarray",
    "asin",
    "asinh",
    "astype",
    "atan",
    "atan2",
    "atanh",
    "attention",
    "bfloat16",
    "bitwise_and",
    "bitwise_invert",
    "bitwise_left_shift",
    "bitwise_or",
    "bitwise_right_shift",
    "bitwise_xor",
    "bool",
    "broadcast_arrays",
    "broadcast_shapes",
    "broadcast_to",
    "can_cast",
    "ceil",
    "clip",
    "compile",
    "concat",
    "cond",
    "conj",
    "copysign",
    "cos",
    "cosh",
    "count_nonzero",
    "cumulative_max",
    "cumulative_min",
    "cumulative_prod",
    "cumulative_sum",
    "custom",
    "diff",
    "divide",
    "dynamic_slice",
    "e",
    "empty",
    "empty_like",
    "equal",
    "erf",
    "eval",
    "exp",
    "expand_dims",
    "expm1",
    "eye",
    "finfo",
    "flip",
    "float16",
    "float32",
    "float64",
    "floor",
    "floor_divide",
    "from_dlpack",
    "full",
    "full_like",
    "grad",
    "graph",
    "greater",
    "greater_equal",
    "hypot",
    "iinfo",
    "imag",
    "inf",
    "int8",
    "int16",
    "int32",
    "int64",
    "isdtype",
    "isfinite",
    "isin",
    "isinf",
    "isnan",
    "jvp",
    "layer_norm",
    "less",
    "less_equal",
    "linspace",
    "log",
    "log1p",
    "log2",
    "log10",
    "logaddexp",
    "logical_and",
    "logical_not",
    "logical_or",
    "logical_xor",
    "logsumexp",
    "matmul",
    "matrix_transpose",
    "max",
    "maximum",
    "mean",
    "meshgrid",
    "min",
    "minimum",
    "moveaxis",
    "multiply",
    "nan",
    "negative",
    "newaxis",
    "nextafter",
    "nonzero",
    "not_equal",
    "ones",
    "ones_like",
    "pad",
    "permute_dims",
    "pi",
    "positive",
    "pow",
    "prod",
    "random",
    "real",
    "reciprocal",
    "remainder",
    "repeat",
    "reshape",
    "result_type",
    "rms_norm",
    "roll",
    "round",
    "scatter",
    "searchsorted",
    "sigmoid",
    "sign",
    "signbit",
    "sin",
    "sinh",
    "slice_update",
    "softmax",
    "sort",
    "sqrt",
    "square",
    "squeeze",
    "stack",
    "std",
    "stop_gradient",
    "subtract",
    "sum",
    "take",
    "take_along_axis",
    "tan",
    "tanh",
    "tensordot",
    "tile",
    "top_k",
    "tril",
    "triu",
    "trunc",
    "uint8",
    "uint16",
    "uint32",
    "uint64",
    "unique_all",
    "unique_counts",
    "unique_inverse",
    "unique_values",
    "unstack",
    "value_and_grad",
    "var",
    "vecdot",
    "vjp",
    "vmap",
    "where",
    "while_loop",
    "zeros",
    "zeros_like",
]
