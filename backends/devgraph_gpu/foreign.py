"""Holds the signatures that a user gives for a vendor's binary to what that binary reveals."""

from __future__ import annotations

from collections.abc import Sequence

from devgraph.backend import ArgumentError, Param, Signatures
from devgraph_gpu.images import BinaryParam, Contents, source_name
from devgraph_gpu.programs import kernel_symbols


def find_symbols(contents: Contents, signatures: Signatures) -> dict[str, str]:
    """Returns the symbol for each signature, which may go by its symbol or by its C++ name."""
    kernels = contents.kernels
    if not signatures:
        raise ArgumentError(
            "a PTX, cubin or code object does not say which parameters are buffers or what their "
            f"types are, so load needs signatures= for each kernel to be used{_listing(contents)}"
        )
    if kernels is None:
        return {name: name for name in signatures}
    symbols = kernel_symbols(contents) | {symbol: symbol for symbol in kernels}
    for name in signatures:
        if name not in symbols:
            raise ArgumentError(f"the binary has no kernel {name!r}{_listing(contents)}")
    return {name: symbols[name] for name in signatures}


def check_signature(
    name: str, params: Sequence[Param], actual: Sequence[BinaryParam] | None
) -> None:
    """Raises `ArgumentError` if a signature cannot match the `actual` parameters in the binary."""
    if any(param.kind == "local" for param in params):
        raise ArgumentError(f"kernel {name!r}: a foreign kernel takes shared_bytes, not __local")
    if actual is None:
        return
    if len(params) != len(actual):
        raise ArgumentError(
            f"kernel {name!r} has {len(actual)} parameters in the binary, ({_describe(actual)}), "
            f"but its signature has {len(params)}"
        )
    for index, (param, found) in enumerate(zip(params, actual, strict=True)):
        if not _fits(param, found):
            raise ArgumentError(
                f"kernel {name!r}, parameter {index}: the binary has {_describe([found])}, "
                f"but the signature has {param.type}"
            )


def _fits(param: Param, found: BinaryParam) -> bool:
    if param.kind == "buffer":
        # PTX for older targets shows a pointer as an integer.
        return found.size == 8 and found.kind != "float"
    if param.size != found.size or found.kind == "pointer":
        return False
    if found.kind is None or param.dtype is None or param.lanes > 1:
        return True
    return param.dtype.startswith("float") == (found.kind == "float")


def _describe(actual: Sequence[BinaryParam]) -> str:
    return ", ".join(f"{found.size}-byte {found.kind or 'value'}" for found in actual)


def _listing(contents: Contents) -> str:
    kernels = [
        (source_name(symbol) or symbol) + ("" if actual is None else f"({_describe(actual)})")
        for symbol, actual in (contents.kernels or {}).items()
    ]
    return f"; it holds {', '.join(sorted(kernels))}" if kernels else ""
