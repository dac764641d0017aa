"""Programs loaded on a device."""

from __future__ import annotations

import re
from contextlib import ExitStack
from dataclasses import dataclass

from devgraph.backend import (
    ArgumentError,
    CompileError,
    Copy,
    Dims,
    KernelInfo,
    Module,
    Param,
    Signatures,
    Source,
    Variable,
)
from devgraph.backend.locks import ReentrantLock
from devgraph_gpu import foreign
from devgraph_gpu.compiler import GpuCompiler
from devgraph_gpu.context import GpuContext
from devgraph_gpu.driver import NOT_FOUND
from devgraph_gpu.functions import GpuFunction
from devgraph_gpu.images import BinaryParam, Contents, source_name
from devgraph_gpu.programs import MAGIC, GpuProgram, required_blocks, variable_symbols


@dataclass(frozen=True, slots=True)
class GpuLoader:
    """Makes one device's modules. Any number of threads may use it at once."""

    context: GpuContext
    compiler: GpuCompiler
    max_shared_bytes: int

    def compile(self, source: Source) -> GpuModule:
        from devgraph_gpu.building import compile_program

        return GpuModule(self, *compile_program(self.compiler, source, self.contents))

    def load(self, image: bytes, signatures: Signatures) -> GpuModule:
        target = self.compiler.target
        if image.startswith(MAGIC):
            program = GpuProgram.unpack(image)
            if program.target != target:
                raise CompileError(
                    f"the binary is for {program.target}, but {self.context.name} is {target}; "
                    "compile it again for this device"
                )
            return GpuModule(self, program, signatures)
        binary, contents = self.context.driver.inspect(image, target)
        symbols = foreign.find_symbols(contents, signatures)
        blocks = required_blocks(contents, symbols)
        program = GpuProgram(binary, target, symbols, blocks, variable_symbols(contents))
        return GpuModule(self, program, signatures, contents)

    def kernel(self, handle: int, params: tuple[Param, ...], block: Dims | None) -> KernelInfo:
        """Prepares a loaded function for launches, and describes it."""
        context, calls = self.context, self.context.driver.calls
        local_bytes = int(context.call(calls.static_shared, handle))
        context.prepare(handle, self.max_shared_bytes - local_bytes)
        return KernelInfo(
            GpuFunction(handle, params),
            params,
            max_block=int(context.call(calls.max_block, handle)),
            required_block=block,
            local_bytes=local_bytes,
        )

    def driver_params(self, handle: int) -> tuple[BinaryParam, ...] | None:
        """Returns what the driver reveals of a loaded function's parameters."""
        sizes = self.context.param_sizes(handle)
        return None if sizes is None else tuple(BinaryParam(size) for size in sizes)

    def contents(self, binary: bytes) -> Contents:
        return self.context.driver.inspect(binary, self.compiler.target)[1]


class GpuModule(Module):
    """A program's own binary, and one more for each template specialization that it lacks."""

    def __init__(
        self,
        loader: GpuLoader,
        program: GpuProgram,
        signatures: Signatures,
        unchecked: Contents | None = None,
    ) -> None:
        self._loader = loader
        self._context = loader.context
        self._program = program
        self._specializations: dict[str, KernelInfo] = {}
        self._lock = ReentrantLock()
        self._cleanup = ExitStack()
        try:
            self._handle = self._load(program.binary)
            self.variables = self._variables(self._handle) | self._statics()
            blocks = program.required_blocks
            self.kernels = {
                name: self._kernel(self._handle, name, symbol, signatures[name], blocks.get(name))
                for name, symbol in program.symbols.items()
                if name in signatures
            }
            if unchecked:
                self._check(unchecked)
        except BaseException:
            self.close()
            raise

    def image(self) -> bytes:
        return self._program.pack()

    def specialize(self, name: str) -> KernelInfo | None:
        with self._lock:
            if name not in self._specializations and (kernel := self._specialize(name)):
                self._specializations[name] = kernel
            return self._specializations.get(name)

    def close(self) -> None:
        self._cleanup.close()

    def _load(self, binary: bytes) -> int:
        context = self._context
        handle = context.load(binary)
        # The callback keeps the binary alive, as HIP reads it again when a kernel is first used.
        self._cleanup.callback(
            lambda _: context.release(context.driver.calls.unload, handle), binary
        )
        return handle

    def _variables(self, module: int) -> dict[str, Variable]:
        context, call = self._context, self._context.driver.calls.get_variable
        variables = {}
        for name, (symbol, const) in self._program.variables.items():
            status, address, nbytes = context.attempt(call, module, symbol.encode())
            if status == NOT_FOUND:
                context.driver.forget_error()
            elif status:
                raise context.error(int(status), call.__name__)
            else:
                variables[name] = Variable(int(address), int(nbytes), const)
                if const:
                    self._cleanup.callback(context.constants.discard, int(address))
                    context.constants.add(int(address))
        return variables

    def _statics(self) -> dict[str, Variable]:
        """Returns one dummy variable for all nameless ones, so that graphs order their users."""
        if not self._program.stateful:
            return {}
        context, calls = self._context, self._context.driver.calls
        address = int(context.call(calls.allocate, 1))
        self._cleanup.callback(context.release, calls.free, address)
        return {"(static variables)": Variable(address, 1, const=False)}

    def _kernel(
        self, module: int, name: str, symbol: str, params: tuple[Param, ...], block: Dims | None
    ) -> KernelInfo:
        context, calls = self._context, self._context.driver.calls
        status, found = context.attempt(calls.get_function, module, symbol.encode())
        if status:
            error = context.error(int(status), f"finding kernel {name!r}")
            raise (
                ArgumentError(f"the binary has no kernel {name!r}")
                if status == NOT_FOUND
                else error
            )
        return self._loader.kernel(int(found), params, block)

    def _check(self, contents: Contents) -> None:
        for name, kernel in self.kernels.items():
            actual = (contents.kernels or {}).get(self._program.symbols[name])
            if actual is None:
                actual = self._loader.driver_params(kernel.handle.handle)
            foreign.check_signature(name, kernel.params, actual)

    def _specialize(self, name: str) -> KernelInfo | None:
        from devgraph_gpu.building import probe
        from devgraph_gpu.declarations import CudaDeclarations
        from devgraph_gpu.variables import is_stateful

        loader, program = self._loader, self._program
        if program.text is None:
            return None
        own_kernels = loader.contents(program.binary).kernels or {}
        template, bracket, _ = name.partition("<")
        if not bracket:
            if any(source_name(symbol) == name for symbol in own_kernels):
                raise CompileError(f"kernel {name!r} is overloaded; give each its own name")
            return None
        try:
            binary, (symbol,) = loader.compiler.compile(program.text, program.options, [name])
        except CompileError as error:
            if template in self.kernels or _is_undeclared(template, str(error)):
                return None
            raise
        declarations = CudaDeclarations(program.text)
        params = probe(loader.compiler, program, declarations, [name])[name]
        contents = loader.contents(binary)
        block = contents.required_blocks.get(symbol)
        if symbol in own_kernels:
            return self._kernel(self._handle, name, symbol, params, block)
        if is_stateful(contents, declarations):
            raise CompileError(
                f"{name} would get its own copy of the program's static variables; instantiate "
                f"it in the source: template __global__ void {name}(PARAMETERS);"
            )
        module = self._load(binary)
        kernel = self._kernel(module, name, symbol, params, block)
        twins = self._variables(module)
        pairs = [(own, twins[key]) for key, own in self.variables.items() if key in twins]
        if any(a.nbytes != b.nbytes for a, b in pairs):
            raise CompileError(f"cannot instantiate {name}: a header has changed; compile again")
        kernel.handle.before = tuple(Copy(b.address, a.address, a.nbytes) for a, b in pairs)
        kernel.handle.after = tuple(
            Copy(a.address, b.address, a.nbytes) for a, b in pairs if not a.const
        )
        return kernel


def _is_undeclared(name: str, log: str) -> bool:
    last = re.escape(name.rpartition("::")[2].strip())
    pattern = rf"""identifier ["']{last}["']|no (member|template)( named)? ["']{last}["']"""
    return re.search(pattern, log) is not None
