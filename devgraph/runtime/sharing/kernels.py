"""Loading the kernels of Triton, CuPy and cuda.core, which are known by their classes' names."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

from devgraph.backend import (
    ArgumentError,
    CompileError,
    Error,
    ForeignKernel,
    LaunchOptions,
    Signatures,
    UnsupportedError,
)
from devgraph.runtime.arguments import within
from devgraph.runtime.buffer_core import PublicDevice
from devgraph.runtime.modules import parsed
from devgraph.runtime.program import Program
from devgraph.runtime.specializations import Specialization

_Kernels = dict[str, tuple[ForeignKernel, Specialization | None]]
_EXAMPLE = 'signatures={"%s": "float *y, const float *x, int n"}'


def load(device: PublicDevice, given: object, signatures: object) -> Program | None:
    """Returns the program for another library's object, or None for any other object."""
    classes = ((str(kind.__module__).split(".")[0], kind.__name__) for kind in type(given).__mro__)
    reader = next(filter(None, map(_READERS.get, classes)), None)
    if reader is None:
        return None
    kernels = reader(given, parsed(signatures))
    settled = {name: each for name, (_, each) in kernels.items() if each}
    module = device._core.queue.driver.adopt({name: each for name, (each, _) in kernels.items()})
    program = Program(device, module, settled)
    for name, each in settled.items():
        _check_device(device, name, each.options, module.kernels[name].local_bytes)
    return program


def _check_device(device: PublicDevice, name: str, options: LaunchOptions, static: int) -> None:
    info, (ctas, _, _) = device._core.info, options.cluster or (0, 0, 0)
    if (shared := static + options.shared_bytes) > info.max_local_bytes:
        lack = f"{shared} bytes of shared memory, and {device.name} has {info.max_local_bytes}"
        cure = "with smaller blocks or a lower num_stages"
    elif ctas > info.max_cluster:
        lack = f"clusters of {ctas} blocks, and {device.name} takes {info.max_cluster or 'none'}"
        cure = "with a lower num_ctas"
    elif not info.attributes.issuperset(dict(options.attributes)):
        lack = f"a cooperative launch, which devgraph does not offer on {device.name}"
        cure = "without one"
    else:
        return
    raise UnsupportedError(f"kernel {name} needs {lack}; compile it {cure}")


def _triton(compiled: Any, signatures: Signatures | None) -> _Kernels:
    from devgraph.runtime.sharing import triton_kernels

    if signatures is not None:
        raise ArgumentError("a Triton kernel carries its signature; leave out signatures=")
    try:
        return {compiled.name: triton_kernels.read(compiled)}
    except Error as error:
        raise within(f"Triton kernel {compiled.name}", error) from None


def _cupy(raw: Any, signatures: Signatures | None) -> _Kernels:
    from devgraph.runtime.signatures import read_signature

    name = raw.name
    if signatures is None:
        params = read_signature(raw.code or "", name, raw.options)
    else:
        if name not in signatures and name.startswith("_Z") and len(signatures) == 1:
            (name,) = signatures  # CuPy keeps only the mangled name of a name expression.
        params = signatures.get(name)
    if params is None:
        why = "is not in signatures=" if signatures else "cannot be read from its source"
        raise ArgumentError(
            f"the signature of CuPy's kernel {name!r} {why}; give it as in {_EXAMPLE % name}"
        )

    cuda = sys.modules["cupy"].cuda

    def find(ordinal: int) -> tuple[int, object]:
        with _asking("CuPy", name), cuda.Device(ordinal):
            function = raw.kernel
        # The function owns the module, and `RawKernel.compile` would let go of it.
        return function.ptr, (raw, function)

    vendor = "hip" if cuda.runtime.is_hip else "cuda"
    kernel = ForeignKernel(vendor=vendor, params=params, find=find, text=raw.code)
    cooperative = Specialization(options=LaunchOptions(attributes=(("cooperative", 1),)))
    return {name: (kernel, cooperative if raw.enable_cooperative_groups else None)}


def _core_kernel(kernel: Any, signatures: Signatures | None) -> _Kernels:
    if signatures is None or len(signatures) != 1:
        raise ArgumentError(
            "a cuda.core Kernel tells neither its name nor its types, so load needs exactly one "
            f"signature, as in {_EXAMPLE % 'name'}"
        )
    return _core_kernels(lambda name: kernel, signatures)


def _core_code(code: Any, signatures: Signatures | None) -> _Kernels:
    if not signatures:
        raise ArgumentError(
            "a cuda.core ObjectCode does not tell its kernels' types, so load needs a signature "
            f"for each kernel to be used, as in {_EXAMPLE % 'name'}"
        )
    return _core_kernels(code.get_kernel, signatures)


def _core_kernels(get: Callable[[str], Any], signatures: Signatures) -> _Kernels:
    def find(name: str, ordinal: int) -> tuple[int, object]:
        with _asking("cuda.core", name):
            kernel = get(name)
        # Older releases have only the private name. A kernel keeps its `ObjectCode` alive.
        return int(kernel.handle if hasattr(kernel, "handle") else kernel._handle), kernel

    make = partial(ForeignKernel, vendor="cuda", any_context=True)
    return {
        name: (make(params=params, find=partial(find, name)), None)
        for name, params in signatures.items()
    }


@contextmanager
def _asking(library: str, name: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        raise CompileError(f"{library} could not load kernel {name!r}: {error}") from error


def _refuse(message: str, given: object, signatures: object) -> _Kernels:
    raise ArgumentError(message)


# By the top package and the name of a class, or of one of its bases.
_READERS: dict[tuple[str, str], Callable[[Any, Signatures | None], _Kernels]] = {
    ("triton", "CompiledKernel"): _triton,
    ("cupy", "RawKernel"): _cupy,
    ("cuda", "Kernel"): _core_kernel,
    ("cuda", "ObjectCode"): _core_code,
    ("triton", "KernelInterface"): partial(
        _refuse,
        "this Triton function is not compiled; load what kernel.warmup(*args, grid=(1,)) "
        "returns, or what a launch kernel[grid](*args) returns, which also does any autotuning",
    ),
    ("triton", "FutureKernel"): partial(_refuse, "load the result() of Triton's FutureKernel"),
    ("cupy", "RawModule"): partial(_refuse, "load a RawModule's kernel, from get_function(name)"),
    ("cuda", "Program"): partial(_refuse, 'load what the Program\'s compile("cubin") returns'),
}
