"""CUDA's built-in types and constants, and the built-ins that are defined in CUDA C++ itself."""

from __future__ import annotations

import math
import re

from devgraph.compiler import ir
from devgraph.compiler.ir.builtins import LIBM
from devgraph.compiler.ir.types import FLOAT, HALF, INT, VOID, Refusal, Type, number, pointer
from devgraph.compiler.locations import Location
from devgraph.compiler.read.cuda.catalog import COOPERATIVE_GROUPS, Entry, entry_of
from devgraph.compiler.read.cuda.standard import CONSTANTS, TYPEDEFS
from devgraph.compiler.read.declarators import arithmetic_type
from devgraph.compiler.read.scanner.declarations import outermost_declarations
from devgraph.compiler.read.scanner.dialects import CUDA_CXX
from devgraph.compiler.read.scanner.structure import Scanner
from devgraph.compiler.read.tokens import tokenize
from devgraph.compiler.read.values import constant

BOOL = number("bool")
NULL = ir.Constant(pointer(VOID), (0,))
# CUDA's vectors are structs, so one of the IR's is free to stand for a `thread_block`.
THREAD_BLOCK = number("uchar", 2)
WARP_SIZE = constant(INT, 32)
# Built-in functions that the reader lacks. A call of the user's function of that name may mean one.
_UNHELD = re.compile(
    r"__\w+|atomic\w+|mem(cpy|set)|malloc|free|(exp10|rcbrt|(sin|cos|sincos)pi|normcdf(inv)?|rhypot"
    r"|r?norm([34]d)?|ilogb|scalbl?n|frexp|modf|remquo|ll?(rint|round)|nan|erfc?inv|erfcx|[jy][01n]"
    r"|cyl_bessel_i[01])f?"
)

_MEANINGS: dict[str, Type | ir.Expression] = {
    **{name: arithmetic_type(text.split()) for name, text in TYPEDEFS.items()},
    "thread_block": THREAD_BLOCK, "__half": HALF, "half": HALF, "warpSize": WARP_SIZE, "NULL": NULL,
    "INFINITY": constant(FLOAT, math.inf), "NAN": constant(FLOAT, math.nan),
}  # fmt: skip

_VECTOR = re.compile(r"(make_)?(u?(?:char|short|int|long|longlong)|float|double)([1-4])")
_COUNTER = "unsigned {}(unsigned *at, unsigned top) {{ unsigned old = 0, seen; " + (
    "while ((seen = atomicCAS(at, old, {})) != old) old = seen; return old; }}"
)
_DEFINITIONS = {
    **{name: f"constexpr auto {name} = {value};" for name, value in CONSTANTS.items()},
    "atomicInc": _COUNTER.format("atomicInc", "old >= top ? 0 : old + 1"),
    "atomicDec": _COUNTER.format("atomicDec", "old == 0 || old > top ? top : old - 1"),
    # Every thread clears the count, since any one of them may have returned.
    "__syncthreads_count": """int __syncthreads_count(int vote) {
        __shared__ int count; count = 0;
        __syncthreads(); if (vote) atomicAdd(&count, 1);
        __syncthreads(); int all = count;
        __syncthreads(); return all; }""",
    "__syncthreads_or": """int __syncthreads_or(int vote) {
        int count = __syncthreads_count(vote); return count != 0; }""",
    "__syncthreads_and": """int __syncthreads_and(int vote) {
        int count = __syncthreads_count(!vote); return count == 0; }""",
    "sincosf": "void sincosf(float x, float *s, float *c) { *s = sinf(x), *c = cosf(x); }",
    "__sincosf": "void __sincosf(float x, float *s, float *c) { *s = __sinf(x), *c = __cosf(x); }",
    "sincos": "template <class T> void sincos(T x, T *s, T *c) { *s = sin(x), *c = cos(x); }",
    "exp10f": "float exp10f(float x) { return pow(10.0, x); }",
    "__exp10f": "float __exp10f(float x) { return pow(10.0, x); }",
    "__brev": """unsigned __brev(unsigned x) {
        x = (x & 0x55555555) << 1 | (x >> 1 & 0x55555555);
        x = (x & 0x33333333) << 2 | (x >> 2 & 0x33333333);
        x = (x & 0x0f0f0f0f) << 4 | (x >> 4 & 0x0f0f0f0f);
        return x << 24 | (x & 0xff00) << 8 | (x >> 8 & 0xff00) | x >> 24; }""",
    "__saturatef": "float __saturatef(float x) { return fminf(fmaxf(x, 0), 1); }",
    "__ffs": "int __ffs(unsigned x) { return 32 - __clz(x & -x); }",
    "__ffsll": "int __ffsll(unsigned long x) { return 64 - __clzll(x & -x); }",
}  # fmt: skip
_OPERATION = "template <class T> struct {} {{ T operator()(T a, T b) const {{ return {}; }} }};"
# Of the tiles, only whole warps are held: `whole` is an error for the others.
_COOPERATIVE = {
    "thread_block_tile": """template <unsigned N, class Parent = void> struct thread_block_tile {
        char whole[N == 32];
        static unsigned size() { return 32; }
        static unsigned num_threads() { return 32; }
        static unsigned thread_rank() { return this_thread_block().thread_rank() % 32; }
        static unsigned meta_group_rank() { return this_thread_block().thread_rank() / 32; }
        static unsigned meta_group_size() { return (this_thread_block().size() + 31) / 32; }
        static void sync() { __syncwarp(); }
        static int any(int vote) { return __any_sync(~0u, vote); }
        static int all(int vote) { return __all_sync(~0u, vote); }
        template <class T> static T shfl(T x, int from) { return __shfl_sync(~0u, x, from); }
        template <class T> static T shfl_up(T x, int by) { return __shfl_up_sync(~0u, x, by); }
        template <class T> static T shfl_down(T x, int by) { return __shfl_down_sync(~0u, x, by); }
        template <class T> static T shfl_xor(T x, int by) { return __shfl_xor_sync(~0u, x, by); }
        };""",
    "tiled_partition": """template <unsigned N>
        cooperative_groups::thread_block_tile<N> tiled_partition(thread_block) { return {}; }""",
    "reduce": """template <class Tile, class T, class F> T reduce(Tile tile, T x, F f) {
        for (int by = 16; by; by /= 2) { T other = tile.shfl_xor(x, by); x = f(x, other); }
        return x; }""",
    "plus": _OPERATION.format("plus", "a + b"),
    "less": _OPERATION.format("less", "b < a ? b : a"),
    "greater": _OPERATION.format("greater", "a < b ? b : a"),
}


def has(name: str) -> bool:
    """Whether this file knows a name to be a built-in's."""
    listed = name in _MEANINGS or name in _DEFINITIONS
    return listed or bool(_VECTOR.fullmatch(name) or _UNHELD.fullmatch(name))


def meaning(qualifier: str, name: str) -> Type | ir.Expression | None:
    """Returns a built-in type or constant. It declines a name that is in no built-in namespace."""
    namespace = qualifier.strip(":")
    standard = name.endswith("_t") or name in (*LIBM, "abs", "fmin", "fmax", "isnan", "isinf")
    if namespace not in ("", COOPERATIVE_GROUPS) and not (namespace == "std" and standard):
        raise Refusal(f"unknown name '{qualifier}{name}'")
    return _MEANINGS.get(name)


def entries(name: str, at: Location, qualifier: str = "") -> list[Entry]:
    """Returns the definition of a built-in that has one here, as if it were written at `at`."""
    text = (_COOPERATIVE if COOPERATIVE_GROUPS in qualifier else _DEFINITIONS).get(name, "")
    if match := _VECTOR.fullmatch(name):
        text = _vector(*match.groups())
    if not text:
        return []
    scanner = Scanner(tokenize(" ".join(text.split()), *at), CUDA_CXX)
    return [entry_of(scanner, found, None, 0) for found in outermost_declarations(scanner)]


def _vector(make: str | None, base: str, count: str) -> str:
    """Returns the definition of such as `float3`, or of `make_float3`."""
    lane = re.sub("^u", "unsigned ", base.replace("longlong", "long"))
    name, axes = base + count, ", ".join("xyzw"[: int(count)])
    if make:
        params = re.sub(r"\b(?=\w)", f"{lane} ", axes)
        return f"{name} make_{name}({params}) {{ {name} made = {{{axes}}}; return made; }}"
    align = f"{1 if count == '3' else count} * sizeof({lane})"
    return f"struct alignas({align} < 16 ? {align} : 16) {name} {{ {lane} {axes}; }};"
