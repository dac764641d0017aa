"""NVRTC and hiprtc, whose interfaces differ in little but their prefix."""

from __future__ import annotations

import os
from abc import ABC, abstractmethod
from collections.abc import Sequence
from types import ModuleType
from typing import Any, NamedTuple

from devgraph.backend import CompileError
from devgraph_gpu.driver import Call


class DeviceCode(NamedTuple):
    """A binary, and the symbol that each requested name expression has in it."""

    image: bytes
    symbols: list[str]


class GpuCompiler(ABC):
    """A run-time compiler for one target. It needs no device.

    Attributes:
        target: The architecture, such as "sm_90" or "gfx942".
        version: The compiler's name and version.
        no_contraction: The option that keeps a product and a sum from becoming one operation.
        is_hip: Whether its language is HIP C++, and so lacks some of CUDA's names.
    """

    version: str
    no_contraction: str
    is_hip = False

    def __init__(self, api: ModuleType, prefix: str, target: str) -> None:
        self._api = api
        self._prefix = prefix
        self.target = target

    def compile(
        self, text: str, options: Sequence[str] = (), names: Sequence[str] = ()
    ) -> DeviceCode:
        """Compiles C++. Each of `names` is a kernel, and is instantiated if it is a template's."""
        source = text.replace("\0", " ").encode(errors="replace")
        try:
            flags = [os.fsencode(flag) for flag in self._options(options)]
        except UnicodeEncodeError as error:
            raise CompileError(f"the option {error.object!r} is not valid text") from None
        expressions = [name.encode(errors="replace") for name in names]
        program = self._call("CreateProgram", source, b"devgraph.cu", 0, [], [])
        try:
            for expression in expressions:
                self._call("AddNameExpression", program, expression)
            (status,) = self._function("CompileProgram")(program, len(flags), flags)
            if status:
                log = self._output(program, "ProgramLog").rstrip(b"\0").decode(errors="replace")
                log = log.strip() or f"{self.version} failed with {status.name}"
                raise CompileError(log + self._advice(log))
            lowered = [self._call("GetLoweredName", program, name) for name in expressions]
            return DeviceCode(self._image(program), [_text(name) for name in lowered])
        finally:
            self._destroy(program)

    @abstractmethod
    def _options(self, given: Sequence[str]) -> list[str]:
        """Returns the whole command line."""

    @abstractmethod
    def _image(self, program: object) -> bytes:
        """Returns a compiled program's binary."""

    @abstractmethod
    def _destroy(self, program: Any) -> None:
        """Releases a program."""

    def _advice(self, log: str) -> str:
        """Returns a line with the cure for a failed compile, if one is known."""
        return ""

    def _output(self, program: object, what: str) -> bytes:
        data = bytearray(self._call(f"Get{what}Size", program))
        if data:
            # hiprtc's size of a log leaves out the NUL that some versions write.
            data.append(0)
            self._call(f"Get{what}", program, data)
        return bytes(data[:-1])

    def _function(self, name: str) -> Call:
        function: Call = getattr(self._api, self._prefix + name)
        return function

    def _call(self, name: str, *args: object) -> Any:
        status, *results = self._function(name)(*args)
        if status:
            raise CompileError(f"{self._prefix}{name} failed with {status.name}")
        return results[0] if results else None


def _text(string: object) -> str:
    """NVRTC gives a C string as bytes, and hiprtc as an object that prints as its text."""
    return string.decode() if isinstance(string, bytes) else str(string)


def with_default(options: Sequence[str], default: str, *spellings: str) -> list[str]:
    """Returns `options` after `default`, unless one of them starts with one of its `spellings`."""
    given = any(option.startswith(spellings) for option in options)
    return [*([] if given else [default]), *options]
