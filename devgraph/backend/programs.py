"""What goes into a backend's compiler and what comes out."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from types import MappingProxyType
from typing import Any, Literal

from devgraph.backend.records import Dims


@dataclass(frozen=True, slots=True)
class Source:
    """A program's text, decoded, with LF line ends, a final newline and no byte-order mark.

    `name` is what diagnostics call it. `include_dirs` are absolute; for a file, its own folder
    comes first. Included files are as the user saved them: `read_source` cleans one.

    `kernels` names the kernels that the user wants, and None means all of them. A backend that
    cannot leave kernels out may ignore it.
    """

    text: str
    language: str = "opencl"
    name: str = "<source>"
    defines: Mapping[str, str] = field(default_factory=dict)
    include_dirs: tuple[str, ...] = ()
    options: tuple[str, ...] = ()
    kernels: tuple[str, ...] | None = None


@dataclass(frozen=True, slots=True)
class Param:
    """One kernel parameter. For a pointer, `dtype`, `lanes`, `size` and `align` are the pointee's.

    Attributes:
        kind: "buffer" for a global or constant pointer, "local" for a `__local` one, else "value".
        type: The type as declared, for messages: "real", "float4*".
        dtype: NumPy's name for the scalar, or for a vector's element. None for structs and void.
        size: Bytes, padding included: 16 for `float3`, 0 for void.
        align: Bytes.
        lanes: A vector's number of elements.
        const: Whether the kernel only reads through this pointer. Another argument of the same
            launch may still write the same bytes.
        name: The parameter's name, where known.
    """

    kind: Literal["buffer", "local", "value"]
    type: str
    dtype: str | None
    size: int
    align: int
    lanes: int = 1
    const: bool = False
    name: str | None = None


Signatures = Mapping[str, tuple[Param, ...]]


@dataclass(frozen=True, slots=True, kw_only=True)
class ForeignKernel:
    """A kernel of another library. It comes either as an `image`, or through `find`.

    Attributes:
        vendor: The driver that it is for, "cuda" or "hip".
        params: What a launch gives it.
        image: A vendor's binary for `target`, such as "sm_90", with a kernel of the same name.
            It has no variable that a kernel writes.
        omitted: The places in `params` of those that were compiled into the image. A launch
            gives them like any other, and the driver must not get them.
        null_pointers: How many null pointers the image's kernel takes after the others.
        find: Takes the vendor's number for the device. It returns the handle of a kernel that the
            library has loaded, and an object to keep alive for as long as that is used.
        any_context: Whether that handle is tied to no context, as a `CUkernel` is.
        text: The C++ source behind that handle, where known.
    """

    vendor: str
    params: tuple[Param, ...]
    image: bytes = b""
    target: str = ""
    omitted: frozenset[int] = frozenset()
    null_pointers: int = 0
    find: Callable[[int], tuple[int, object]] | None = None
    any_context: bool = False
    text: str | None = None


@dataclass(frozen=True, slots=True)
class KernelInfo:
    """A compiled kernel.

    Attributes:
        handle: Anything; it comes back in each `Kernel` record.
        params: In declared order.
        max_block: The most work-items in one group.
        required_block: The only block that the kernel accepts, if it names one.
        local_bytes: Local memory that the kernel itself declares.
    """

    handle: Any
    params: tuple[Param, ...]
    max_block: int
    required_block: Dims | None = None
    local_bytes: int = 0


@dataclass(frozen=True, slots=True)
class Variable:
    """A program-scope variable in device memory; `address` works in `copy`.

    The engine takes every kernel of the module to read it and, unless it is `const`, to write it.
    """

    address: int
    nbytes: int
    const: bool


class Module(ABC):
    """A loaded program. It stays open while any work or `Exec` uses one of its kernels."""

    kernels: Mapping[str, KernelInfo]
    variables: Mapping[str, Variable] = MappingProxyType({})

    @abstractmethod
    def image(self) -> bytes:
        """Returns bytes for `Device.load`.

        Users store them, so they carry a version and name their target. The core adds the
        signatures and a checksum.
        """

    def specialize(self, name: str) -> KernelInfo | None:
        """Compiles a template instance such as "scale<float>"; None if no such template exists."""
        return None

    def close(self) -> None:  # noqa: B027
        """Releases the driver's objects."""


def _decode(data: bytes) -> str:
    try:
        return data.decode("utf-16" if data.startswith((b"\xff\xfe", b"\xfe\xff")) else "utf-8")
    except UnicodeDecodeError:
        return data.removeprefix(b"\xef\xbb\xbf").decode("latin-1")


def clean_source(data: bytes | str) -> str:
    """Returns text with LF line ends, a final newline and no byte-order mark."""
    text = data if isinstance(data, str) else _decode(data)
    text = text.removeprefix("\ufeff").replace("\r\n", "\n").replace("\r", "\n")
    return text if text.endswith("\n") else text + "\n"


def read_source(path: str) -> str:
    """Returns a kernel file or header as clean text, however an editor saved it."""
    with open(path, "rb") as file:
        return clean_source(file.read())
