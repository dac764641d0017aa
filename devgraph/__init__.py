"""Record kernels and copies once, then patch and replay them with one dispatch.

The names load on first use, so that the pytest plugin costs other projects' tests no NumPy import.
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from devgraph.backend import (
        ArgumentError,
        CleanupWarning,
        CompileError,
        DeviceError,
        Error,
        FormatError,
        KernelError,
        LimitError,
        OutOfMemoryError,
        RaceError,
        StateError,
        UnavailableError,
        UnsupportedError,
    )
    from devgraph.builder import (
        Graph,
        GraphBuilder,
        GraphCache,
        apply,
        build,
        equal,
        load,
        maximum,
        minimum,
    )
    from devgraph.engine import (
        Copy,
        Empty,
        External,
        Foreign,
        Host,
        If,
        Kernel,
        Memset,
        Repeat,
        While,
    )
    from devgraph.runtime import (
        Buffer,
        Device,
        DeviceGroup,
        Event,
        Function,
        Local,
        Program,
        backends,
        device,
        devices,
        read_only,
        register,
    )

__version__ = "0.2.0"

__all__ = [
    "ArgumentError",
    "Buffer",
    "CleanupWarning",
    "CompileError",
    "Copy",
    "Device",
    "DeviceError",
    "DeviceGroup",
    "Empty",
    "Error",
    "Event",
    "External",
    "Foreign",
    "FormatError",
    "Function",
    "Graph",
    "GraphBuilder",
    "GraphCache",
    "Host",
    "If",
    "Kernel",
    "KernelError",
    "LimitError",
    "Local",
    "Memset",
    "OutOfMemoryError",
    "Program",
    "RaceError",
    "Repeat",
    "StateError",
    "UnavailableError",
    "UnsupportedError",
    "While",
    "apply",
    "backends",
    "build",
    "device",
    "devices",
    "equal",
    "load",
    "maximum",
    "minimum",
    "read_only",
    "register",
]

_LAYERS = ("backend", "runtime", "engine", "builder")

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        if name in ("backend", "lang", "lazy"):
            return import_module(f"devgraph.{name}")
        if name in __all__:
            for layer in _LAYERS:
                module = import_module(f"devgraph.{layer}")
                # The contract has a Device and a Kernel of its own; only its errors count here.
                if name in module.__all__ and (
                    layer != "backend" or name.endswith(("Error", "Warning"))
                ):
                    globals()[name] = getattr(module, name)
                    return globals()[name]
        raise AttributeError(f"module 'devgraph' has no attribute {name!r}")

    def __dir__() -> list[str]:
        return [*__all__, "backend", "lang", "lazy"]
