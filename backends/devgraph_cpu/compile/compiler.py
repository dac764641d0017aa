"""The system's C++ compiler, and loading what it makes."""

from __future__ import annotations

import _ctypes
import ctypes
import hashlib
import os
import re
import shlex
import shutil
import sys
import weakref
from collections.abc import Iterable, Sequence
from contextlib import ExitStack
from functools import cache, cached_property, partial
from pathlib import Path
from typing import NamedTuple

from devgraph.backend import CompileError, DiskCache, UnavailableError
from devgraph_cpu import machine
from devgraph_cpu.compile import division

_PACKAGE = Path(__file__).parents[1]
_CURE = "install g++ or clang++ (Debian: `apt install g++`), or name one in $CXX"

LOCAL_BYTES = 256 << 10
"""The local memory of one work-group, which compiled code and the runtime must agree on."""

_FLAGS = (
    "-std=c++17", "-shared", "-fPIC", "-fvisibility=hidden", "-fno-exceptions", "-fno-rtti",
    "-pipe", "-w",
    # Fibers swap stacks behind the back of a hardware shadow stack.
    *(("-fcf-protection=none",) if machine.ARCHITECTURE == "x86_64" else ()),
)  # fmt: skip
# g++ takes quadratic time over a long loop in these, and they gain little there.
_QUADRATIC_PASSES = ("rtl-combine", "rtl-gcse2", "tree-pcom", "tree-unrolljam")


class SharedObject(NamedTuple):
    """A shared library, and the stack frame of each function in it."""

    code: bytes
    frame_bytes: Sequence[int]


class Compiler:
    """A command that takes GCC's options, followed by `$CXXFLAGS`."""

    def __init__(self, command: Sequence[str], flags: Sequence[str] = ()) -> None:
        self.command = tuple(command)
        self.flags = tuple(flags)

    @classmethod
    def find(cls) -> Compiler:
        """Returns `$CXX`, if that is a C++ compiler, or else the usual one without running it."""
        if machine.ARCHITECTURE not in ("x86_64", "aarch64") or sys.maxsize < 2**32:
            raise UnavailableError(
                f"cpu runs on x86-64 and aarch64, not {machine.ARCHITECTURE}; use opencl instead"
            )
        chosen = _words("CXX")
        for name in chosen[:1] or ("c++", "g++", "clang++"):
            if path := shutil.which(name):
                command = (os.path.abspath(path), *chosen[1:])
                if chosen:
                    cls(command).check()
                return cls(command, _words("CXXFLAGS"))
        if chosen:
            raise UnavailableError(f"the C++ compiler in $CXX, {chosen[0]}, is missing: {_CURE}")
        raise UnavailableError(f"no C++ compiler was found: {_CURE}")

    def check(self) -> None:
        """Raises unless the command preprocesses C++. The disk cache remembers that it does."""
        cache, key = DiskCache(), f"cpu compiler works\n{self.id}"
        if cache.get(key) is not None:
            return
        try:
            works = "__cplusplus" in self._run(["-std=c++17", "-xc++", "-E", "-dM", "-"])
            reason = f"{shlex.join(self.command)} does not define __cplusplus"
        except CompileError as error:
            works, reason = False, str(error)
        if not works:
            raise UnavailableError(f"$CXX is not a working C++ compiler ({reason}): {_CURE}")
        cache.put(key, b"")

    @cached_property
    def id(self) -> str:
        """Changes when the compiler is replaced or its flags change."""
        program = os.path.realpath(self.command[0])
        try:
            status = os.stat(program)
        except OSError as error:
            raise CompileError(f"cannot run the C++ compiler: {error}") from None
        return repr((self.command, self.flags, program, status.st_size, status.st_mtime_ns))

    @cached_property
    def is_clang(self) -> bool:
        return "clang" in self._run(["--version"])

    @cached_property
    def major_version(self) -> int:
        """0 if the compiler does not say."""
        major = self._run(["-dumpversion"]).partition(".")[0]
        return int(major) if major.isdecimal() else 0

    def build(
        self,
        text: str,
        flags: Iterable[str],
        libraries: Iterable[str] = (),
        check_division: bool = False,
    ) -> SharedObject:
        """Compiles C++ to a shared library, or raises `CompileError` in the compiler's words.

        With `check_division`, no integer division in the library can trap.
        """
        import tempfile

        with tempfile.TemporaryDirectory(prefix="devgraph-") as folder:
            source, output = Path(folder, "program.cpp"), Path(folder, "program.so")
            source.write_text(text, "utf-8", "replace")
            options = [*_FLAGS, "-fstack-usage", *flags, *self._for_long_entries(text), *self.flags]
            if check_division and machine.ARCHITECTURE == "x86_64":
                assembly = source.with_suffix(".s")
                self._run([*options, *division.FLAGS, "-S", str(source), "-o", str(assembly)])
                checked = division.with_checked_division(self._made(assembly).decode("latin-1"))
                assembly.write_text(checked, "latin-1")
                # Any debugging information is in the assembly already.
                source, options = assembly, [*options, *division.FLAGS, "-g0"]
            self._run([*options, str(source), "-o", str(output), *libraries])
            # Each line is a function, its bytes, and whether that is exact, with tabs between.
            reports = (path.read_bytes() for path in Path(folder).glob("*.su"))
            lines = (line.split(b"\t") for report in reports for line in report.splitlines())
            return SharedObject(
                self._made(output), [int(line[-2]) for line in lines if len(line) > 2]
            )

    def _for_long_entries(self, text: str) -> list[str]:
        names = ",".join(re.findall(r"(?m)^DG_LONG_ENTRY\((\w+)\)", text))
        if not names or self.is_clang:
            return []
        return ["-fira-region=one", *(f"-fdisable-{each}={names}" for each in _QUADRATIC_PASSES)]

    def _made(self, output: Path) -> bytes:
        if not output.exists():
            raise CompileError(f"{shlex.join(self.command)} made no library: {_CURE}")
        return output.read_bytes()

    def _run(self, arguments: Sequence[str]) -> str:
        import subprocess

        try:
            result = subprocess.run(
                [*self.command, *arguments],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                env={**os.environ, "LC_ALL": "C"},
            )
        except OSError as error:
            raise CompileError(f"cannot run the C++ compiler: {error}") from None
        output = result.stdout.decode(errors="replace").strip()
        if result.returncode:
            failure = f"{shlex.join(self.command)} failed with status {result.returncode}"
            raise CompileError(output if "error" in output else f"{failure}\n{output}".strip())
        return output


def _words(variable: str) -> list[str]:
    try:
        return shlex.split(os.environ.get(variable, ""))
    except ValueError as error:
        raise UnavailableError(f"cannot read ${variable}: {error}") from None


def open_library(code: bytes, flags: Iterable[str] = ()) -> ctypes.CDLL:
    """Loads a shared library as a new copy, with variables of its own.

    Debuggers and sanitizers read line numbers from the library's file. So if the `flags` that
    built it include `-g`, that file stays for as long as the result is referenced.
    """
    import tempfile

    try:
        with ExitStack() as cleanup:
            # An interrupt inside `mkstemp` would leave its file and its descriptor behind.
            path = os.path.join(tempfile.gettempdir(), f"devgraph-{os.urandom(8).hex()}.so")
            cleanup.callback(Path(path).unlink, missing_ok=True)
            with open(path, "xb", opener=partial(os.open, mode=0o600)) as file:
                file.write(code)
            library = ctypes.CDLL(path)
            if any(flag.startswith("-g") for flag in flags):
                weakref.finalize(library, cleanup.pop_all().close)
            return library
    except OSError as error:
        reason = str(error)
        if "failed to map" in reason:
            reason += "; set $TMPDIR to a folder from which programs may run"
        raise CompileError(f"cannot load the compiled program: {reason}") from None


def close_library(library: ctypes.CDLL) -> None:
    _ctypes.dlclose(library._handle)


def address_in(library: ctypes.CDLL, symbol: str) -> int:
    return ctypes.addressof(ctypes.c_char.in_dll(library, symbol))


@cache
def header(name: str) -> str:
    """Returns one of this package's C++ files, so marked that diagnostics name it."""
    return f'#line 1 "<devgraph>/{name}"\n{(_PACKAGE / name).read_text()}'


@cache
def code_digest() -> str:
    """Changes with any of the code that turns a source into a library."""
    from importlib.util import find_spec

    translator = find_spec("devgraph.compiler")
    assert translator is not None and translator.origin is not None
    digest = hashlib.sha256()
    for package in (_PACKAGE, Path(translator.origin).parent):
        for path in sorted(package.rglob("*.*")):
            if path.suffix in (".py", ".hpp", ".h", ".cl"):
                digest.update(path.read_bytes())
    return digest.hexdigest()
