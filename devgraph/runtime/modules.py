"""Getting a backend's module: from the disk cache, the compiler, or a stored binary."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from contextvars import ContextVar
from dataclasses import dataclass

from devgraph import backend
from devgraph.backend import (
    ArgumentError,
    CompileError,
    DiskCache,
    Error,
    KernelInfo,
    Module,
    Signatures,
    Source,
    UnsupportedError,
)
from devgraph.runtime import binary
from devgraph.runtime.buffer_core import PublicDevice
from devgraph.runtime.includes import cache_key
from devgraph.runtime.layout import describe
from devgraph.runtime.memory import Lease
from devgraph.runtime.queue import Queue

supplied: ContextVar[Callable[[Source], bytes | None] | None] = ContextVar("supplied", default=None)
"""While a stored graph loads, this gives its binary for a source that devgraph generates."""


@dataclass(frozen=True, slots=True, eq=False)
class Code:
    """A backend's module, with the lease that keeps it loaded, and its source if it had one."""

    module: Module
    lease: Lease
    source: Source | None


def compile_for(device: PublicDevice, source: Source) -> Module:
    queue: Queue = device._core.queue
    return queue.with_room(compile_module, device._core.family, queue.driver, source)


def compile_code(device: PublicDevice, source: Source) -> Code:
    module = compile_for(device, source)
    return Code(module, Lease(device._core.queue, module.close), source)


def packed(family: str, module: Module) -> bytes:
    """Returns a module as a binary that `load_module` takes."""
    signatures = {name: kernel.params for name, kernel in module.kernels.items()}
    return binary.pack(family, signatures, module.image())


def compile_module(family: str, driver: backend.Device, source: Source) -> Module:
    module = _cached(family, driver, source)
    if source.kernels is not None:
        try:
            _show_only(module, _wanted(module, source))
        except BaseException:
            module.close()
            raise
    return module


def _show_only(module: Module, kernels: dict[str, KernelInfo]) -> None:
    if kernels != module.kernels:
        with suppress(AttributeError):  # A plugin may have made it a property.
            module.kernels = kernels


def _wanted(module: Module, source: Source) -> dict[str, KernelInfo]:
    """Leaves out the kernels that a backend compiled unasked, and adds templates' instances."""
    found = {}
    for name in source.kernels or ():
        if kernel := module.kernels.get(name) or module.specialize(name):
            found[name] = kernel
        elif not _is_template(source, name):
            listed = ", ".join(module.kernels) or "none"
            raise ArgumentError(f"{source.name} has no kernel {name!r}; its kernels: {listed}")
    return found


def _is_template(source: Source, name: str) -> bool:
    from devgraph.compiler.read.whole_files import survey

    selection, _ = survey(source)
    return selection is not None and name in selection.templates


def _compile(driver: backend.Device, source: Source) -> Module:
    try:
        return driver.compile(source)
    except (CompileError, UnsupportedError) as error:
        refusal = error
    # This loads the compiler, which `import devgraph` must not.
    from devgraph.runtime.refusals import recover

    return recover(driver, source, refusal)


def _cached(family: str, driver: backend.Device, source: Source) -> Module:
    # What came from a file stays out of the disk cache, which other programs trust.
    if (supply := supplied.get()) and (given := supply(source)):
        with suppress(Error):
            return load_module(family, driver, given, None)
    compiler = driver.compiler_id()
    if compiler is None or (key := cache_key(f"{family} {compiler}", source)) is None:
        return _compile(driver, source)
    cache = DiskCache()
    if (stored := cache.get(key)) is not None:
        with suppress(Error):
            return load_module(family, driver, stored, None)
    module = _compile(driver, source)
    # A header that changed during the compile would put the image under the wrong key.
    if cache_key(f"{family} {compiler}", source) == key:
        with suppress(Error):
            cache.put(key, packed(family, module))
    return module


def load_module(family: str, driver: backend.Device, data: object, signatures: object) -> Module:
    if isinstance(data, str):
        data = data.encode(errors="replace")
    if not isinstance(data, bytes | bytearray | memoryview):
        raise ArgumentError(f"load takes bytes or a pathlib.Path, got {describe(data)}")
    data = bytes(data)
    if not binary.is_ours(data):
        if not driver.info.foreign_images:
            raise CompileError(
                f"this is not a devgraph binary, and the {family} backend loads no other kind"
            )
        return driver.load(data, parsed(signatures) or {})
    stored = binary.unpack(data)
    if signatures is not None:
        raise ArgumentError("a devgraph binary carries its signatures; leave out signatures=")
    if stored.backend != family:
        raise CompileError(f"the binary is for the {stored.backend} backend, not for {family}")
    module = driver.load(stored.image, stored.signatures)
    # The image may also hold kernels that `kernels=` left out of the program.
    _show_only(module, {name: k for name, k in module.kernels.items() if name in stored.signatures})
    return module


def parsed(signatures: object) -> Signatures | None:
    """Returns what a user gave as `signatures=`, parsed, or None if that was left out."""
    if signatures is None:
        return None
    # This loads the compiler, which `import devgraph` must not.
    from devgraph.runtime.signatures import parse_signatures

    return parse_signatures(signatures)
