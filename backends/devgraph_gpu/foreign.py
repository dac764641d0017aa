"""Holds the signatures that a user gives for a vendor's binary to what that binary reveals."""

from __future__ import annotations

from collections.abc import Sequence

from devgraph.backend import ArgumentError, Param, Signatures
from devgraph_gpu.images import Contents, Slot, source_name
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


def check_signature(name: str, params: Sequence[Param], slots: Sequence[Slot] | None) -> None:
    """Raises `ArgumentError` if a signature cannot be that of a kernel with these slots."""
    if any(param.kind == "local" for param in params):
        raise ArgumentError(f"kernel {name!r}: a foreign kernel takes shared_bytes, not __local")
    if slots is None:
        return
    if len(params) != len(slots):
        raise ArgumentError(
            f"kernel {name!r} has {len(slots)} parameters in the binary, ({_describe(slots)}), "
            f"but its signature has {len(params)}"
        )
    for index, (param, slot) in enumerate(zip(params, slots, strict=True)):
        if not _fits(param, slot):
            raise ArgumentError(
                f"kernel {name!r}, parameter {index}: the binary has {_describe([slot])}, "
                f"but the signature has {param.type}"
            )


def _fits(param: Param, slot: Slot) -> bool:
    if param.kind == "buffer":
        # PTX for older targets shows a pointer as an integer.
        return slot.size == 8 and slot.kind != "float"
    if param.size != slot.size or slot.kind == "pointer":
        return False
    if slot.kind is None or param.dtype is None or param.lanes > 1:
        return True
    return param.dtype.startswith("float") == (slot.kind == "float")


def _describe(slots: Sequence[Slot]) -> str:
    return ", ".join(f"{slot.size}-byte {slot.kind or 'value'}" for slot in slots)


def _listing(contents: Contents) -> str:
    kernels = [
        (source_name(symbol) or symbol) + ("" if slots is None else f"({_describe(slots)})")
        for symbol, slots in (contents.kernels or {}).items()
    ]
    return f"; it holds {', '.join(sorted(kernels))}" if kernels else ""
