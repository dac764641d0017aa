"""Parses whole programs: functions, kernels and `__constant` variables."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from graphlib import CycleError, TopologicalSorter

from devgraph.backend import CompileError, Source
from devgraph.compiler import ir
from devgraph.compiler.ir.types import Refusal
from devgraph.compiler.locations import error_at, too_deep
from devgraph.compiler.read.cursor import Signature
from devgraph.compiler.read.declarators import Declared
from devgraph.compiler.read.device_code import reached_tokens
from devgraph.compiler.read.macros import UNANNOUNCED, built_in_header, predefined
from devgraph.compiler.read.preprocessor import compiler_options, preprocess
from devgraph.compiler.read.statements import Statements
from devgraph.compiler.read.tokens import Token, untokenize


def read_unit(source: Source) -> ir.Unit:
    """Preprocesses, parses and checks OpenCL C, or raises `CompileError` at the user's line."""
    return parse(source, expand(source))


def expand(source: Source) -> list[Token]:
    """Preprocesses a source with the macros of the portable language."""
    macros = predefined(compiler_options(source))
    with _advice_on_macros(source):
        tokens = preprocess(source, macros, built_in_header)
    return reached_tokens(source, tokens)


@contextmanager
def _advice_on_macros(source: Source) -> Iterator[None]:
    """A program may be refused only because it has taken the branch for a missing extension."""
    try:
        yield
    except CompileError as error:
        tested = set(re.findall(r"(?:ifn?def|defined)[\s(]+(cl_\w+)", source.text))
        names = [name for name in UNANNOUNCED if name in tested and name not in source.defines]
        if not names:
            raise
        raise CompileError(
            f"{error}\nnote: the source tests for extensions that devgraph has but does not "
            f"announce; to take those branches, pass defines={dict.fromkeys(names, 1)}"
        ) from None


def self_contained(expanded: Sequence[Token]) -> str:
    """Returns OpenCL C that expands to these tokens with no include and no define."""
    hidden = sorted({token.text for token in expanded} & predefined(()).keys())
    return "".join(f"#undef {name}\n" for name in hidden) + untokenize(expanded)


def parse(source: Source, expanded: Sequence[Token]) -> ir.Unit:
    """Like `read_unit`, from the tokens that preprocessing `source` gave."""
    tokens, contract = [], True
    for token in expanded:
        if token.kind != "pragma":
            tokens.append(token)
        elif re.match(r"#pragma\s+pack\b", token.text):
            raise error_at(token, "#pragma pack is not supported: use __attribute__((packed))")
        elif token.text.split()[-2:] == ["FP_CONTRACT", "OFF"]:
            contract = False
    parser = _Parser(source, tokens)
    with _advice_on_macros(source):
        try:
            return parser.unit(contract)
        except Refusal as refusal:
            raise error_at(parser.previous, str(refusal)) from None
        except RecursionError:
            raise too_deep(parser.previous) from None


class _Parser(Statements):
    def __init__(self, source: Source, tokens: list[Token]) -> None:
        super().__init__(tokens, Token("end", "", source.name, source.text.count("\n")))
        self.single_precision = "-cl-single-precision-constant" in compiler_options(source)
        self.records = []
        self._signatures: dict[str, Signature] = {}
        self._functions: dict[Signature, ir.FunctionDef] = {}
        self._constants: list[ir.Declare] = []

    def unit(self, contract: bool) -> ir.Unit:
        while self.token.kind != "end":
            if not self.accept(";"):
                self._external()
        self._check_calls()
        functions = {function.name: function for function in self._functions.values()}
        return ir.Unit(tuple(self.records), tuple(self._constants), functions, contract)

    def _check_calls(self) -> None:
        sizes = {each.sub_group_size for each in self._functions if each.kernel}
        for caller in self._functions:
            for callee, at in caller.calls.items():
                if callee not in self._functions:
                    raise error_at(at, f"'{callee.name}' is called but never defined")
                if callee.has_local_variables:
                    raise error_at(
                        at, "calling a kernel that has __local variables is not supported"
                    )
                if callee.kernel and len(sizes) > 1:
                    raise error_at(
                        at, "a kernel can be called only if all kernels have one sub-group size"
                    )
        try:
            TopologicalSorter({s: s.calls for s in self._functions}).prepare()
        except CycleError as cycle:
            callee, caller = cycle.args[1][:2]
            message = f"recursion is not supported: '{callee.name}' calls itself"
            raise error_at(caller.calls[callee], message) from None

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
        at, of = self.here(-1), found.type.qualified(space="constant")
        value = self.initializer(of, static=True)
        variable = ir.Variable(found.name, of, found.attributes.align)
        self._constants.append(self.initialized(at, variable, value))
        if isinstance(value, ir.Constant):
            variable.known = value
        self.declare(found.name, ir.Reference(variable.type, variable))

    def _signature(self, found: Declared, params: list[Declared]) -> Signature:
        result, types = found.type.plain, tuple(param.type.plain for param in params)
        if result.kind == "array":
            raise Refusal(f"a function cannot return '{result}'")
        signature = self._signatures.setdefault(found.name, Signature(found.name, result, types))
        if (signature.result, signature.params) != (result, types):
            raise Refusal(f"conflicting types for '{found.name}'; overloading is not supported")
        signature.kernel |= "kernel" in found.storage
        signature.required_block = found.attributes.required_block or signature.required_block
        signature.sub_group_size = found.attributes.sub_group_size or signature.sub_group_size
        self.declare(found.name, signature)
        return signature

    def _define(self, found: Declared, params: list[Declared]) -> None:
        at = self.here(-1)
        signature = self._signature(found, params)
        if signature in self._functions:
            raise Refusal(f"redefinition of '{found.name}'")
        for param in params:
            param.type.require_size()
        if signature.kernel and signature.result.kind != "void":
            raise Refusal(f"the kernel '{found.name}' must return void")
        for param in params if signature.kernel else ():
            _check_kernel_parameter(param)
        variables, body = self.function_body(signature, params)
        self._functions[signature] = ir.FunctionDef(
            at,
            found.name,
            signature.result,
            variables,
            body,
            signature.kernel,
            signature.required_block,
            sub_group_size=signature.sub_group_size if signature.kernel else None,
        )


def _check_kernel_parameter(param: Declared) -> None:
    of = param.type
    if of.name == "bool":
        raise Refusal(f"the kernel parameter '{param.name}' cannot be a bool")
    if of.kind == "pointer" and (of.target.leaf.space == "private" or of.target.leaf.inner):
        raise Refusal(
            f"the kernel parameter '{param.name}' must point to __global, __constant or __local"
        )
