"""What CUDA C++ may use on the CPU: the macros, the built-ins, and what is refused by name."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

from devgraph.compiler.locations import error_at
from devgraph.compiler.params import PARAM_TRAIT
from devgraph.compiler.read.scanner.dialects import CUDA_CXX
from devgraph.compiler.read.scanner.entities import entities
from devgraph.compiler.read.scanner.structure import Scanner
from devgraph.compiler.read.tokens import Token
from devgraph_cpu.compile.compiler import LOCAL_BYTES, header
from devgraph_cpu.compile.cuda_asserts import spell_out_asserts
from devgraph_cpu.compile.cuda_convergence import ACTIVE_LANES, mark_paths
from devgraph_cpu.compile.cuda_habits import accept_late_alignas
from devgraph_cpu.compile.cuda_names import ALGORITHMS, declarations_of, own_names, used_names
from devgraph_cpu.compile.cuda_outline import CudaOutline
from devgraph_cpu.compile.cuda_warnings import traps

_HEADERS = ("include/abi.hpp", "include/kernel.hpp", "include/math.hpp", "include/cuda.hpp")
PREDEFINED = {
    "__CUDACC__": "1",
    "__CUDACC_RTC__": "1",
    "__cplusplus": "201703L",
    **dict.fromkeys(("CUDART_VERSION", "CUDA_VERSION", "__CUDART_API_VERSION"), "12000"),
    "__CUDACC_VER_MAJOR__": "12",
    "__CUDACC_VER_MINOR__": "0",
    "__CUDACC_VER_BUILD__": "0",
}
GROUP_WORDS = frozenset([
    "threadIdx", "blockIdx", "__shared__", "this_thread_block", "this_grid", "this_thread",
    "thread_block",
])  # fmt: skip
"""The words by which a kernel that does not wait can tell one block from the next."""

_UNSUPPORTED = re.compile(
    r"""(?P<inline_assembly>asm|__asm|__asm__)
      | (?P<textures>cuda(Texture|Surface)Object_t|(tex|surf)([123]D|Cubemap)\w*)
      | (?P<clusters>__cluster_dims__|this_cluster|cluster_group)
      | (?P<grid_synchronisation>this_multi_grid|multi_grid_group)
      | (?P<managed_memory>__managed__)
    """,
    re.VERBOSE,
)
_WARP_FUNCTIONS = re.compile(
    r"__syncwarp|__activemask|__(shfl(_up|_down|_xor)?|ballot|(match_)?(any|all)|reduce_\w+)_sync"
)
_BARRIERS = {"__syncthreads", "__syncthreads_count", "__syncthreads_and", "__syncthreads_or"}
_COLLECTIVES = re.compile(
    r"sync|shfl(_up|_down|_xor)?|ballot|(match_)?(any|all)|reduce|(in|ex)clusive_scan"
    r"|coalesced_threads|(labeled|binary)_partition"
)
# The functions that the two formats of 16 bits share.
_NARROW = r"""
    |__h(add|sub|mul|2?div|fma|neg|abs|max|min|b?(eq|ne|lt|le|gt|ge)u?|isnan|isinf)2?(_\w+)?
    |h2?(sqrt|ceil|floor|trunc|rint|sin|cos|tanh(_approx)?|(exp|log)(2|10)?|rcp|rsqrt)
    |__(low|high)2float|__lowhigh2highlow"""
_HALF = r"(nv_)?half2?|make_half2|__\w*hal(f|ves2half)\w*"
_BFLOAT16 = r"nv_bfloat162?|make_bfloat162|__\w*bfloat16\w*"
_INTRINSICS = r"""
    __ld(c[agsv]|lu)|__st(w[bt]|c[gs])|atomic[A-Z]\w+_(block|system)
    |__([fd](add|sub|mul|div|rcp|sqrt)|fmaf?|frsqrt|(u?int|u?ll|double)2(float|double))_r[nzdu]
    |__(float|double)2u?(int|ll)_r[nzdu]|__double2(hi|lo)int|__hiloint2double
    |__(brev(ll)?|byte_perm|funnelshift_[lr]|mulhi|u?mul64hi|u?sad|nanosleep|builtin_assume)
    |(u|u?ll)(min|max)|ll?abs|fdividef|__(exp10|log2|log10|tanh?|sincos)f
    |(exp10|rcbrt|(sin|cos|sincos)pi|normcdf|rhypot|r?norm3d|i?logb|scalbn|frexp|modf|nan
      |ll?r(int|ound))f?
    |memcpy|memset|malloc|free|clock(64)?
"""


class _Part(NamedTuple):
    """A header of include/cuda, for programs that use a name which `wanted` matches.

    `offered` matches the names that it declares, if it has others too.
    """

    file: str
    wanted: str
    offered: str = ""
    before: str = ""
    after: str = ""


_PARTS = (
    _Part("failure", "assert|__trap|cooperative_groups"),
    _Part("intrinsics", _INTRINSICS),
    _Part("std", "std"),
    _Part("warps", f"{_WARP_FUNCTIONS.pattern}|cooperative_groups"),
    _Part("convergence", "|".join(ACTIVE_LANES), after="#define DG_HAS_ACTIVEMASK\n"),
    _Part("groups", "cooperative_groups", f"|{ALGORITHMS.pattern}"),
    _Part("rounding", f"{_HALF}|{_BFLOAT16}"),
    _Part("narrow", _HALF, _NARROW, after="DG_LANES(__half, 4, 1, 2)\n"),
    _Part("narrow", _BFLOAT16, _NARROW, before="#define DG_BFLOAT16\n"),
)


def prelude(outline: CudaOutline, instance: str) -> str:
    """Returns the C++ that goes before a program, and edits the program where that needs it.

    An `instance` such as "k<half>" may name built-ins that the program itself never does.
    """
    scanner = outline.scanner
    outermost = entities(scanner)
    own = own_names(scanner, outermost)
    given = re.findall(r"\w+", instance.partition("<")[2])
    used = used_names(scanner, outermost).union(given) - own
    accept_late_alignas(outline)
    if spell_out_asserts(outline):
        used.add("assert")
    if not used.isdisjoint(ACTIVE_LANES):
        mark_paths(outline, outermost)
    text = [f"#define DG_SHARED_BYTES {LOCAL_BYTES}\n", *map(header, _HEADERS), PARAM_TRAIT]
    text += header("include/cuda_entry.hpp"), *_optional_parts(used, own)
    return "".join((*text, *declarations_of(used, own), *traps(outline, outermost, used)))


def _optional_parts(used: Collection[str], own: Collection[str]) -> Iterator[str]:
    """Yields the headers for these names. A built-in that the program hides gets another name."""
    parts = [part for part in _PARTS if _matching(part.wanted, used)]
    hidden = {name for part in parts for name in _matching(part.wanted + part.offered, own)}
    if parts:
        yield header("include/cuda/common.hpp")
    yield from (f"#define {name} dg_hidden_{name}\n" for name in sorted(hidden))
    for part in parts:
        yield from (part.before, header(f"include/cuda/{part.file}.hpp"), part.after)
    yield from (f"#undef {name}\n" for name in sorted(hidden))


def _matching(pattern: str, names: Collection[str]) -> list[str]:
    return list(filter(re.compile(pattern, re.VERBOSE).fullmatch, names))


def waits(words: Collection[str]) -> bool:
    """Whether code with these words can wait for other threads, and so needs fibers."""
    if not _BARRIERS.isdisjoint(words) or any(map(_WARP_FUNCTIONS.fullmatch, words)):
        return True
    return "cooperative_groups" in words and any(map(_COLLECTIVES.fullmatch, words))


def refuse_unsupported(tokens: Sequence[Token]) -> None:
    for token in tokens:
        if token.kind == "name" and (match := _UNSUPPORTED.fullmatch(token.text)):
            feature = str(match.lastgroup).replace("_", " ")
            raise error_at(token, f"cpu does not support {feature} in CUDA C++: '{token.text}'")
    if any(token.text in ("this_grid", "grid_group") for token in tokens):
        for at in _grid_barriers(Scanner(tokens, CUDA_CXX)):
            message = "cpu does not support grid synchronisation in CUDA C++: 'sync'"
            raise error_at(tokens[at], message)


def _grid_barriers(scanner: Scanner) -> Iterator[int]:
    """Yields the places where a grid's `sync` is called. The C++ compiler refuses any others."""
    texts = scanner.texts
    braces = [scanner.inside(at) for at in scanner.find("{")]
    for at in scanner.find("this_grid", "grid_group"):
        start = at - 2 * (texts[at - 1] == "::")
        if texts[at] == "this_grid":
            uses = [range(start, at + 3)]
            name = start - 2 if texts[start - 1] == "=" and texts[at + 3] == ";" else None
        else:
            uses, name = (
                [],
                next(p for p in range(at + 1, at + 4) if texts[p] not in ("&", "const")),
            )
        if name is not None:
            # A parameter lives in the braces that follow it, and a variable in those around it.
            if texts[name + 1] in (",", ")"):
                scope = next((each for each in braces if each.start > name), range(0))
            else:
                scope = min((each for each in braces if name in each), key=len, default=range(0))
            uses += [range(p, p + 1) for p in scope if p > name and texts[p] == texts[name]]
        for use in uses:
            before, after = texts[use.start - 2 : use.start], texts[use.stop : use.stop + 2]
            if after == [".", "sync"] or (before == ["sync", "("] and after[0] == ")"):
                yield use.start
