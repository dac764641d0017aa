"""Reads a compiled kernel's source into the kernel IR, and compiles what a rewrite makes of it.

This module loads the compiler, so import it only where it is needed.
"""

from __future__ import annotations

import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial

from devgraph.backend import CompileError, LimitError, Param, Source, UnsupportedError
from devgraph.compiler import ir
from devgraph.compiler.analyses.calls import CallGraph
from devgraph.compiler.analyses.interfaces import parameters
from devgraph.compiler.ir.types import Type
from devgraph.compiler.read.asking import OuterMacros
from devgraph.compiler.read.device_code import reached_tokens
from devgraph.compiler.read.macros import PORTABLE, built_in_header, predefined
from devgraph.compiler.read.parser import parse
from devgraph.compiler.read.preprocessor import compiler_options, preprocess
from devgraph.compiler.read.tokens import Token
from devgraph.compiler.write.opencl import write_source
from devgraph.runtime import modules
from devgraph.runtime.buffer_core import PublicDevice
from devgraph.runtime.function import FunctionCore
from devgraph.runtime.origins import ProgramSource

# How the portable macros begin that differ from one OpenCL driver to the next.
_DRIVERS_OWN = ("cl_", "CL_", "FP_", "__")
_READ = ("opencl", "cuda")
_LONG_LONG = re.compile(r"\blong (\w*signed |int )*long\b|\b\d\w*(ll|LL)[uU]?\b")
_BITS = 64

REFUSALS = (CompileError, LimitError, UnsupportedError)
"""What a reader or a backend may raise for a rewrite of a kernel that it took as it was."""


@dataclass(frozen=True, slots=True)
class KernelIr:
    """A kernel's trees. `unit` has that kernel and the functions that it reaches, and no others.

    Attributes:
        to_check: Makes the unit that a checked replay starts from, if that is another one.
    """

    device: PublicDevice
    source: Source
    tokens: list[Token]
    unit: ir.Unit
    kernel: ir.FunctionDef
    to_check: Callable[[], ir.Unit] | None = None

    def describe(self, function: FunctionCore) -> None:
        """Makes this the IR of a function that was compiled from it."""
        function.derived[_read] = self

    def compile(self, unit: ir.Unit) -> FunctionCore:
        """Compiles a rewritten unit, whose kernel has the same name. Its IR is that unit."""
        kernel = unit.functions[self.kernel.name]
        code = modules.compile_code(self.device, write_source(unit, self.source))
        function = FunctionCore(
            self.device, kernel.name, code.module.kernels[kernel.name], code, ()
        )
        replace(self, unit=unit, kernel=kernel, to_check=None).describe(function)
        return function


def kernel_ir(function: FunctionCore) -> KernelIr | None:
    """Returns None for a kernel that came as a binary, or that the IR does not hold."""
    return function.derive(_read)


def _read(function: FunctionCore) -> KernelIr | None:
    origin, device = function.origin, function.device
    if not (origin and origin.source.language in _READ and "opencl" in device.languages):
        return None
    with suppress(*REFUSALS):
        if unit := _unit(device, origin, function.name):
            (kernel,) = unit.kernels
            given = parameters(kernel)[: len(kernel.params) - kernel.takes_shared]
            if list(map(_passing, given)) == list(map(_passing, function.info.params)):
                _drop_const_members(unit)
                return KernelIr(device, origin.source, origin.tokens or [], unit, kernel)
    return None


def _drop_const_members(unit: ir.Unit) -> None:
    """Rewrites keep values in temporaries, and C cannot assign a struct with a const member."""

    def writable(of: Type) -> Type:
        if of.kind == "array":
            return replace(of, inner=writable(of.target))
        return replace(of, const=False)

    for record in unit.records:
        record.fields = {k: replace(f, type=writable(f.type)) for k, f in record.fields.items()}


def _passing(param: Param) -> tuple[str, int]:
    return param.kind, param.size * (param.kind == "value")


def _unit(device: PublicDevice, origin: ProgramSource, name: str) -> ir.Unit | None:
    source = origin.source
    if origin.tokens is None:
        tokens = (_expand_cuda if source.language == "cuda" else _expand_opencl)(device, source)
        origin.tokens = tokens if origin.can_be_read() else []
    if not origin.tokens:
        return None
    if source.language == "cuda":
        from devgraph.compiler.read.cuda import read_kernel

        return read_kernel(origin.tokens, name)
    unit = parse(source, reached_tokens(replace(source, kernels=(name,)), origin.tokens))
    if name not in unit.functions:
        return None
    # A kernel that this one calls is a plain function here.
    reached = CallGraph(unit).reached(unit.functions[name])
    functions = {each.name: replace(each, kernel=each.name == name) for each in reached[::-1]}
    return replace(unit, functions=functions)


def _expand_cuda(device: PublicDevice, source: Source) -> list[Token]:
    from devgraph.compiler.read.headers import Headers
    from devgraph.compiler.read.whole_files import read_cuda

    headers = Headers()

    def read(outer: Callable[[str], int]) -> list[Token]:
        return read_cuda(source, {}, outer, headers).tokens(source.kernels, source.name)

    return OuterMacros(lambda asked: _ask(device, source, headers.known, asked)).expand(read)


def _expand_opencl(device: PublicDevice, source: Source) -> list[Token]:
    macros = {
        name: value
        for name, value in predefined(()).items()
        if not name.startswith(_DRIVERS_OWN)
        and (device._core.info.float64 or name.endswith("_F") or not name.startswith(("M_", "DBL")))
    }
    outer = OuterMacros(partial(_ask, device, source, []))
    tokens = outer.expand(partial(preprocess, source, macros, built_in_header))
    # The IR's `long long` has 64 bits, and a driver's may have 128.
    is_wide = _LONG_LONG.search(" ".join(token.text for token in tokens))
    return [] if is_wide and not _ask(device, source, [], [f"defined {PORTABLE}"])[0] else tokens


def _ask(
    device: PublicDevice, source: Source, headers: list[str], questions: list[str]
) -> list[int]:
    """Learns a device's macros from the signatures of a program, so that nothing has to run.

    A defined macro gives a kernel, with a `short` for each 1 in its value and a `char` for each 0.
    """
    head = 'extern "C" __global__' if source.language == "cuda" else "__kernel"
    text = "".join(f"#include <{name}>\n" for name in headers)
    # Some drivers refuse a program that ends up with no kernel.
    text += f"{head} void dg_ask() {{}}\n"
    for index, question in enumerate(questions):
        name = question.removeprefix("defined ")
        bits = (f"#if ({name}) >> {k} & 1\nshort\n#else\nchar\n#endif\nb{k}" for k in range(_BITS))
        params = ",\n".join(bits) if name == question else "short b0"
        text += f"#ifdef {name}\n{head} void dg_ask_{index}(\n{params}) {{}}\n#endif\n"
    options = tuple(compiler_options(source))
    name = "<the macros that conditions test>"
    probe = Source(text, source.language, name, {}, source.include_dirs, options)
    core = device._core
    module = modules.compile_module(core.family, core.queue.driver, probe)
    kernels = [module.kernels.get(f"dg_ask_{index}") for index in range(len(questions))]
    core.queue.finaliser(module.close, 0)()
    values = [
        sum((p.size - 1) << k for k, p in enumerate(each.params)) if each else 0 for each in kernels
    ]
    return [value - (value >> _BITS - 1 << _BITS) for value in values]
