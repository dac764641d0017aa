"""Compiled programs."""

from __future__ import annotations

from collections.abc import Iterator, Mapping

import numpy as np

from devgraph import backend
from devgraph.backend import ArgumentError
from devgraph.backend.locks import ReentrantLock
from devgraph.runtime import binary
from devgraph.runtime.arguments import unknown
from devgraph.runtime.buffer import wrap
from devgraph.runtime.buffer_core import PublicDevice
from devgraph.runtime.function import Function, FunctionCore, ProgramVariable
from devgraph.runtime.layout import describe
from devgraph.runtime.memory import Lease, Memory
from devgraph.runtime.messages import bad_input
from devgraph.runtime.modules import Code
from devgraph.runtime.origins import ProgramSource
from devgraph.runtime.specializations import Specialization

_BYTE = np.dtype(np.uint8)


class Program:
    """Compiled kernels, by name: `program["saxpy"]`, or `program["scale<float>"]` for a template.

    Iterating gives the names.
    """

    def __init__(
        self,
        device: PublicDevice,
        module: backend.Module,
        specializations: Mapping[str, Specialization] | None = None,
        origin: ProgramSource | None = None,
    ) -> None:
        self.device, self._origin = device, origin
        self._module = module
        self._specializations = specializations or {}
        lease = Lease(device._core.queue, module.close)
        self._code = Code(module, lease, origin.source if origin else None)
        self._lock = ReentrantLock()
        memory = Memory(device._core.queue, lease, borrowed=True)
        self._variables = tuple(
            ProgramVariable(
                name, wrap(device, memory, each.address, (each.nbytes,), _BYTE), not each.const
            )
            for name, each in module.variables.items()
        )
        self._functions = {name: self._load(name, info) for name, info in module.kernels.items()}

    def _load(self, name: str, info: backend.KernelInfo) -> Function:
        settled = self._specializations.get(name)
        core = FunctionCore(
            self.device, name, info, self._code, self._variables, settled, self._origin
        )
        return Function(core)

    def __getitem__(self, name: str) -> Function:
        if not isinstance(name, str):
            raise ArgumentError(f"a kernel's name is a str, got {describe(name)}")
        if name not in self._functions:
            self.device._core.queue.check()
            with self._lock:
                if name not in self._functions:
                    info = self._module.specialize(name)
                    if info is None:
                        raise bad_input(KeyError, unknown("kernel", name, self._functions))
                    self._functions[name] = self._load(name, info)
        return self._functions[name]

    def __iter__(self) -> Iterator[str]:
        return iter(list(self._functions))

    def __contains__(self, name: object) -> bool:
        return isinstance(name, str) and name in self._functions

    def __len__(self) -> int:
        return len(self._functions)

    @property
    def binary(self) -> bytes:
        """The compiled program with its signatures, for `Device.load`."""
        self.device._core.queue.check()
        with self._lock:
            signatures = {name: function.params for name, function in self._functions.items()}
            return binary.pack(self.device._core.family, signatures, self._module.image())

    def __repr__(self) -> str:
        return f"<Program [{', '.join(self._functions)}] on {self.device.name}>"
