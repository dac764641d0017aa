"""Parses whole programs: functions, kernels and `__constant` variables."""

from __future__ import annotations

from graphlib import CycleError, TopologicalSorter

from devgraph.backend import Param, Source
from devgraph.compiler.cursor import Signature, cxx_name
from devgraph.compiler.declarators import Declared
from devgraph.compiler.output import Function, Kernel, Target, Translation, render
from devgraph.compiler.params import DTYPES
from devgraph.compiler.read.preprocessor import compiler_options
from devgraph.compiler.read.tokens import Token, error_at, line_marker
from devgraph.compiler.statements import Statements
from devgraph.compiler.types import Refusal
from devgraph.compiler.values import Value

# Tables past CUDA's 64 KiB of constant memory go to global memory.
_CONSTANT_BYTES = 48 << 10


class Program(Statements):
    def __init__(
        self, source: Source, tokens: list[Token], target: Target, barriers: set[str]
    ) -> None:
        end = Token("end", "", source.name, source.text.count("\n"))
        super().__init__(tokens, end, target)
        self.single_precision = "-cl-single-precision-constant" in compiler_options(source)
        self.called_early: set[Signature] = set()
        self._known_barriers = barriers
        self._signatures: dict[str, Signature] = {}
        self._functions: dict[Signature, Function] = {}
        self._kernels: list[Kernel] = []
        self._entries: list[str] = []
        self._constant_bytes = 0

    def parse(self) -> set[str]:
        """Parses everything, and returns the functions that can reach a barrier."""
        try:
            while self.token.kind != "end":
                if not self.accept(";"):
                    self._external()
        except Refusal as refusal:
            raise error_at(self.previous, str(refusal)) from None
        for caller in self._functions:
            for callee, at in caller.calls.items():
                if callee not in self._functions:
                    raise error_at(at, f"'{callee.name}' is called but never defined")
                if callee.local_bytes:
                    raise error_at(
                        at, "calling a kernel that has __local variables is not supported"
                    )
        try:
            order = list(TopologicalSorter({s: s.calls for s in self._functions}).static_order())
        except CycleError as cycle:
            callee, caller = cycle.args[1][:2]
            message = f"recursion is not supported: '{callee.name}' calls itself"
            raise error_at(caller.calls[callee], message) from None
        for caller in order:
            caller.barrier |= any(callee.barrier for callee in caller.calls)
        return {signature.name for signature in order if signature.barrier}

    def translation(self, contract: bool, expanded: list[Token]) -> Translation:
        functions = {function.cxx_name: function for function in self._functions.values()}
        declarations = "".join([*self.declarations, *(f"{f.head};\n" for f in functions.values())])
        entries = "".join(self._entries)
        used = "".join([declarations, entries, *(render(f.body) for f in functions.values())])
        return Translation(
            self.prelude.text(used),
            declarations,
            functions,
            tuple(self._kernels),
            entries,
            contract,
            self.pointer_members,
            expanded,
        )

    def _external(self) -> None:
        base = self.specifiers()
        while not self.accept(";"):
            found = self.declarator(base)
            if found.params is not None and self.peek() == "{":
                self._define(found, found.params)
                return
            self.outer_declaration(found)
            if self.peek() != ";" and not self.accept(","):
                raise self.expected("';'")

    def outer_declaration(self, found: Declared) -> None:
        if "typedef" in found.storage:
            if found.params is not None:
                raise Refusal("function types are not supported")
            align = found.attributes.align
            if found.attributes.packed or (align and align != found.type.align):
                raise Refusal(
                    "a packed or aligned typedef is not supported: mark the struct itself"
                )
            self.declare(found.name, found.type)
        elif found.params is not None:
            self._signature(found, found.params)
        else:
            self._constant(found)

    def _constant(self, found: Declared) -> None:
        leaf = found.type.leaf
        if leaf.space != "constant" and not (leaf.const and leaf.space == "private"):
            raise Refusal(f"'{found.name}' is outside a function, so it must be __constant")
        if not self.accept("="):
            raise Refusal(f"the __constant '{found.name}' needs an initialiser")
        value = self.initializer(found.type.qualified(space="constant"), static=True)
        of, name = value.type, self.fresh(found.name)
        self._constant_bytes += of.size
        storage = "static"
        if self.target is Target.GPU:
            storage += " __constant__" if self._constant_bytes <= _CONSTANT_BYTES else " __device__"
        self.hoist(f"{storage} {found.attributes.cxx}{of.cxx} const {name} = {value.code};")
        self.declare(
            found.name, Value(f"const_cast<{of.cxx}&>({name})", of, value.known, lvalue=True)
        )

    def _signature(self, found: Declared, params: list[Declared]) -> Signature:
        result, types = found.type.plain, tuple(param.type.plain for param in params)
        if result.kind == "array" or result.name == "half":
            raise Refusal(f"a function cannot return '{result}'")
        signature = self._signatures.setdefault(found.name, Signature(found.name, result, types))
        if (signature.result, signature.params) != (result, types):
            raise Refusal(f"conflicting types for '{found.name}'; overloading is not supported")
        signature.kernel |= "kernel" in found.storage
        signature.block = found.attributes.block or signature.block
        signature.barrier |= found.name in self._known_barriers
        self.declare(found.name, signature)
        return signature

    def _define(self, found: Declared, params: list[Declared]) -> None:
        at, barriers = self.previous, self.barriers
        signature = self._signature(found, params)
        if signature in self._functions:
            raise Refusal(f"redefinition of '{found.name}'")
        for param in params:
            param.type.require_size()
        if signature.kernel and signature.result.kind != "void":
            raise Refusal(f"the kernel '{found.name}' must return void")
        described = tuple(map(_describe, params)) if signature.kernel else ()
        variables, body = self.function_body(signature, params)
        signature.barrier |= self.barriers > barriers
        self.called_early.update(s for s in signature.calls if s not in self._functions)
        # To C++, `restrict` would also promise that no other work-item writes during a barrier.
        declared = [
            f"{v.type} {'__restrict__ ' * (param.type.restrict and not signature.barrier)}{v.name}"
            for v, param in zip(variables, params, strict=True)
        ]
        if self.target is Target.CPU:
            declared.insert(0, "DG_CONTEXT dg_ctx")
        name = cxx_name(found.name)
        prefix = "DG_KERNEL" if signature.kernel else "DG_HELPER"
        head = f"{line_marker(at)}{prefix} {signature.result.cxx} {name}({', '.join(declared)})"
        self._functions[signature] = Function(name, head, tuple(variables), body)
        if signature.kernel:
            if self.target is Target.GPU:
                self._entries.append(line_marker(at) + _entry(signature, f"{name}kernel"))
                name += "kernel"
            self._kernels.append(
                Kernel(
                    found.name,
                    name,
                    described,
                    signature.block,
                    signature.barrier,
                    signature.local_bytes,
                )
            )


def _entry(kernel: Signature, symbol: str) -> str:
    """Returns the GPU entry point, which turns offsets into `__local` pointers."""
    params, args = [], []
    for index, of in enumerate(kernel.params):
        local = of.kind == "pointer" and of.target.leaf.space == "local"
        params.append(f"{'unsigned' if local else of.cxx} a{index}")
        args.append(f"({of.cxx})(dg_shared + a{index})" if local else f"a{index}")
    block = kernel.block
    bounds = f"__launch_bounds__({block[0] * block[1] * block[2]}) " if block else ""
    call = f"{cxx_name(kernel.name)}({', '.join(args)});"
    return f'extern "C" __global__ void {bounds}{symbol}({", ".join(params)}) {{ {call} }}\n'


def _describe(param: Declared) -> Param:
    of = param.type
    if of.kind != "pointer":
        if of.name == "bool":
            raise Refusal(f"the kernel parameter '{param.name}' cannot be a bool")
        return Param(
            "value",
            param.spelling,
            DTYPES.get(of.name),
            of.size,
            of.align,
            of.lanes,
            name=param.name,
        )
    leaf = of.target.leaf
    if leaf.space == "private" or leaf.kind == "pointer":
        raise Refusal(
            f"the kernel parameter '{param.name}' must point to __global, __constant or __local"
        )
    opaque = leaf.kind == "void" or (leaf.record is not None and not leaf.record.size)
    size, align = (0, 1) if opaque else (leaf.size, leaf.align)
    dtype = DTYPES.get(leaf.name)
    if leaf.space == "local":
        return Param("local", param.spelling, dtype, size, align, leaf.lanes, name=param.name)
    return Param("buffer", param.spelling, dtype, size, align, leaf.lanes, leaf.const, param.name)
