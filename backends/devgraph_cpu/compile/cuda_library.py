"""What CUDA C++ may use on the CPU: the macros, the built-ins, and what is refused by name."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterator, Sequence

from devgraph.compiler.locations import error_at
from devgraph.compiler.params import PARAM_TRAIT
from devgraph.compiler.read.scanner.declarations import declaration_around
from devgraph.compiler.read.tokens import Token
from devgraph_cpu.compile.compiler import LOCAL_BYTES, header
from devgraph_cpu.compile.cuda_outline import CudaOutline

_HEADERS = ("include/abi.hpp", "include/kernel.hpp", "include/math.hpp", "include/cuda.hpp")
PREDEFINED = {"__CUDACC__": "1", "__CUDACC_RTC__": "1", "__cplusplus": "201703L"}
_TYPEDEFS = {
    "size_t": "__SIZE_TYPE__",
    "ptrdiff_t": "__PTRDIFF_TYPE__",
    **{
        f"{family}{bits}_t": f"__{family}{bits}_TYPE__".upper()
        for family in ("int", "uint")
        for bits in (8, 16, 32, 64, "ptr")
    },
}
_UNSUPPORTED = re.compile(
    r"""(?P<warps>warpSize|__syncwarp|__activemask|__(shfl|ballot|match|reduce)\w*|__(all|any)_sync)
      | (?P<inline_assembly>asm|__asm|__asm__)
      | (?P<half_precision>__half2?|__nv_bfloat162?)
      | (?P<textures>cuda(Texture|Surface)Object_t|(tex|surf)[123]D\w*)
      | (?P<cooperative_groups>cooperative_groups|__cluster_dims__)
      | (?P<managed_memory>__managed__)
    """,
    re.VERBOSE,
)
_BARRIERS = {"__syncthreads", "__syncthreads_count", "__syncthreads_and", "__syncthreads_or"}


def prelude(outline: CudaOutline) -> str:
    """Returns the C++ that goes before a program."""
    text = [f"#define DG_SHARED_BYTES {LOCAL_BYTES}\n", *map(header, _HEADERS), PARAM_TRAIT]
    return "".join((*text, header("include/cuda_entry.hpp"), *_missing_typedefs(outline)))


def waits(words: Collection[str]) -> bool:
    """Whether code with these words can wait for other threads, and so needs fibers."""
    return not _BARRIERS.isdisjoint(words)


def refuse_unsupported(tokens: Sequence[Token]) -> None:
    for token in tokens:
        if token.kind == "name" and (match := _UNSUPPORTED.fullmatch(token.text)):
            feature = str(match.lastgroup).replace("_", " ")
            raise error_at(token, f"cpu does not support {feature} in CUDA C++: '{token.text}'")


def _missing_typedefs(outline: CudaOutline) -> Iterator[str]:
    """NVRTC has no <stdint.h>, so many programs define its names for themselves."""
    scanner, texts = outline.scanner, outline.scanner.texts
    defined = {texts[at + 1] for at in scanner.find("using") if texts[at + 2] == "="}
    for at in scanner.find("typedef"):
        names = outline.declared_names(declaration_around(scanner, at))
        defined.update(texts[name] for name in names)
    for name, builtin in _TYPEDEFS.items():
        if name not in defined:
            yield f"typedef {builtin} {name};\n"
