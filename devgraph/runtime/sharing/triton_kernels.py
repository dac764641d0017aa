"""Reads a compiled Triton kernel: its parameters, its launch, and what it was specialised on."""

from __future__ import annotations

import re
import sys
from collections.abc import Iterator
from functools import cache, partial
from typing import Any, NamedTuple

import numpy as np

from devgraph.backend import ForeignKernel, LaunchOptions, Param, UnsupportedError
from devgraph.runtime.scalars import Packer, element_packer
from devgraph.runtime.specializations import Assumed, Specialization, pack_constant, pack_integer

_OLDEST = (3, 6)
# NumPy has no bfloat16 and no 8-bit floats, so they are described by their bits.
_DTYPES = {
    **{f"i{bits}": f"int{bits}" for bits in (8, 16, 32, 64)},
    **{f"u{bits}": f"uint{bits}" for bits in (8, 16, 32, 64)},
    **{f"fp{bits}": f"float{bits}" for bits in (16, 32, 64)},
    **dict.fromkeys(["i1", "u1"], "bool"),
    "bf16": "uint16",
}
_DIVISIBILITY, _RANGE = "tt.divisibility", "tt.pointer_range"
_pack_float32 = element_packer(np.dtype(np.float32))


class _Leaf(NamedTuple):
    """A run-time argument, or one item of a tuple. Triton keys its tables by `path`."""

    path: tuple[int, ...]
    name: str
    type: str


def read(compiled: Any) -> tuple[ForeignKernel, Specialization]:
    """Returns what a backend needs to load a `CompiledKernel`, and what launches must keep to."""
    _check_supported(compiled)
    source, metadata = compiled.src, compiled.metadata
    params: list[Param] = []
    omitted: set[int] = set()
    pointers: dict[int, Assumed] = {}
    packers: dict[int, Packer] = {}
    for place, leaf in enumerate(_arguments(source)):
        cure = _cure(leaf)
        if leaf.path in source.constants:
            omitted.add(place)
            if (constant := source.constants[leaf.path]) is None:
                param = Param("buffer", "None", None, 0, 1, const=True, name=leaf.name)
                pointers[place] = Assumed(cure, null=True)
            else:
                param = _param(leaf._replace(type="fp32" if type(constant) is float else "i32"))
                packers[place] = partial(pack_constant, constant, param.size, cure)
        else:
            param, hints = _param(leaf), dict(source.attrs.get(leaf.path, ()))
            multiple, bits = hints.pop(_DIVISIBILITY, 1), hints.pop(_RANGE, None)
            if hints or bits not in (None, 32):
                raise UnsupportedError(
                    f"{leaf.name} was specialised on {source.attrs[leaf.path]}, "
                    "which devgraph cannot check"
                )
            if param.kind == "buffer":
                pointers[place] = Assumed(cure, param.align, multiple, small=bool(bits))
            elif leaf.type == "bf16":
                packers[place] = _pack_bfloat16
            elif "int" in str(param.dtype):
                packers[place] = _integer_packer(param.dtype, multiple, cure)
        params.append(param)
    vendor, arch, ctas = metadata.target.backend, metadata.target.arch, metadata.num_ctas
    kernel = ForeignKernel(
        vendor=vendor,
        params=tuple(params),
        image=compiled.kernel,
        target=f"sm_{arch}" if vendor == "cuda" else str(arch),
        omitted=frozenset(omitted),
        null_pointers=2,  # Global scratch, then profile scratch.
    )
    # `launch_pdl` only lets a kernel start early, so a plain launch gives the same result.
    options = LaunchOptions(
        metadata.shared,
        (ctas, 1, 1) if ctas > 1 else None,
        (("cooperative", 1),) if metadata.launch_cooperative_grid else (),
    )
    block = metadata.num_warps * metadata.warp_size, 1, 1
    return kernel, Specialization(block, options, ctas, pointers, packers, spreads_tuples=True)


def _check_supported(compiled: Any) -> None:
    version, metadata = sys.modules["triton"].__version__, compiled.metadata
    if tuple(map(int, re.findall(r"\d+", version)[:2])) < _OLDEST:
        raise UnsupportedError(f"devgraph needs Triton 3.6 or later, and this is {version}")
    if not hasattr(compiled.src, "fn"):
        raise UnsupportedError(
            "it was compiled from IR, which does not tell what it was specialised on; "
            "compile it from its @triton.jit function"
        )
    if getattr(metadata, "instrumentation_mode", "") or metadata.profile_scratch_size:
        raise UnsupportedError(
            "it is instrumented, which needs memory from Triton's own launcher; "
            "compile it with no profiler or sanitizer"
        )
    # Triton 3.6 has no global scratch on AMD's GPUs.
    if nbytes := getattr(metadata, "global_scratch_size", 0):
        raise UnsupportedError(
            f"it needs {nbytes} bytes of global scratch for each block, as tl.make_tensor_"
            "descriptor does, and devgraph gives none; use pointers, or call it in add_external"
        )


def _arguments(source: Any) -> Iterator[_Leaf]:
    """Yields the user's run-time arguments, those that Triton made constants included."""

    def leaves(path: tuple[int, ...], name: str, kind: Any) -> Iterator[_Leaf]:
        if path in source.constants:
            # Anything else, such as a function or a `tl.constexpr`, was never a run-time value.
            if isinstance(source.constants[path], int | float | None):
                yield _Leaf(path, name, "constexpr")
        elif isinstance(kind, tuple):
            for index, item in enumerate(kind):
                yield from leaves((*path, index), f"{name}[{index}]", item)
        elif kind != "constexpr":
            yield _Leaf(path, name, kind)

    for index, param in enumerate(source.fn.params):
        kind = source.signature.get(param.name, "constexpr")
        # A signature that is written by hand may give a run-time type to a `tl.constexpr`.
        if not (param.is_constexpr and (index,) in source.constants):
            yield from leaves((index,), param.name, kind)


def _param(leaf: _Leaf) -> Param:
    pointer, const = leaf.type.startswith("*"), leaf.type.startswith("*k")
    element = leaf.type[pointer + const :]
    dtype = "uint8" if pointer and element.startswith("fp8") else _DTYPES.get(element)
    if dtype is None:
        raise UnsupportedError(
            f"{leaf.name} has the type {leaf.type}, which devgraph cannot pass; "
            "use pointers and numbers, or call the kernel in add_external"
        )
    size = np.dtype(dtype).itemsize
    if pointer:
        return Param("buffer", f"{element}*", dtype, size, size, const=const, name=leaf.name)
    return Param("value", element, dtype, size, size, name=leaf.name)


def _cure(leaf: _Leaf) -> str:
    if len(leaf.path) > 1:
        return (
            "Triton always specialises the items of a tuple, so make this one an argument of "
            "its own, and name it in do_not_specialize"
        )
    return f"compile it again under @triton.jit(do_not_specialize=[{leaf.name!r}])"


@cache
def _integer_packer(dtype: str, multiple: int, cure: str) -> Packer:
    return partial(pack_integer, element_packer(np.dtype(dtype)), multiple, cure)


def _pack_bfloat16(value: object) -> bytes:
    """Cuts off a float32's low half with no rounding, as Triton's own launcher does."""
    return _pack_float32(value)[2:]
