"""Parses declarations of variables, and the statements in which C++ differs from OpenCL C."""

from __future__ import annotations

from dataclasses import replace

from devgraph.compiler import ir
from devgraph.compiler.ir.types import INT, VOID, Refusal, Type, pointer
from devgraph.compiler.read.components import element
from devgraph.compiler.read.cuda.catalog import CONVERSION
from devgraph.compiler.read.cuda.expressions import Expressions
from devgraph.compiler.read.cuda.overloads import decayed
from devgraph.compiler.read.cuda.program import Parameter
from devgraph.compiler.read.cuda.types import REFERENCE
from devgraph.compiler.read.declarators import Declared
from devgraph.compiler.read.scanner.dialects import CUDA_CXX
from devgraph.compiler.read.scanner.structure import Scanner
from devgraph.compiler.read.values import constant, convert, discard, known_number, load


class Statements(Expressions):
    """`result` is what the present function returns, or None while that is still `auto`."""

    result: Parameter | None = None

    def namespace_member(self) -> None:
        if not self._skipped_or_alias():
            self._declaration()

    def outer_declaration(self, found: Declared) -> None:
        if found.storage - {"typedef"} or found.attributes.change_layout:
            raise Refusal(f"the typedef '{found.name}' is more than a name")
        self.names[found.name] = found.type

    def _skipped_or_alias(self) -> bool:
        """Parses `static_assert`, `using` or a namespace's alias, if one comes next."""
        if self.accept("static_assert"):
            self.skip_brackets()
        elif self.accept("namespace"):
            self.program.catalog.namespace(self.name())
            self.expect("=")
            self.name()
        elif not self.accept("using"):
            return False
        elif self.accept("namespace"):
            self.name()
        else:
            name = self.name()
            self.expect("=")
            self.names[name] = self.type_name()
        self.expect(";")
        return True

    def _simple(self) -> list[ir.Statement]:
        if self._skipped_or_alias():
            return []
        at = self.here()
        if self.accept(";"):
            return []
        if self.at_type():
            return self._declaration()
        value = self.expression()
        self.expect(";")
        # A function that returns a reference is called for its effects alone.
        if isinstance(value, ir.Element) and isinstance(value.index, ir.Constant):
            value = value.pointer
        return [ir.Evaluate(at, discard(value))]

    def _declaration(self) -> list[ir.Statement]:
        base = self.specifiers()
        statements: list[ir.Statement] = []
        if self.peek() == ";" and base.type.record and not base.type.record.tag:
            raise Refusal("an anonymous union")
        while not self.accept(";"):
            found = self.declarator(base)
            if "typedef" in found.storage:
                self.outer_declaration(found)
            elif "__shared__" in found.storage:
                self._shared(found)
            elif self.function is None and not found.type.leaf.const:
                self._settable(found)
            elif self.function is None or "static" in found.storage:
                self._table(found)
            else:
                statements.append(self._local(found))
            if self.peek() != ";":
                self.expect(",")
        return statements

    def _shared(self, found: Declared) -> None:
        at, of, program = self.here(-1), found.type, self.program
        if found.storage & {REFERENCE, "auto"} or of.leaf.volatile:
            raise Refusal("volatile __shared__ memory is for warps that move in step")
        if "extern" not in found.storage:
            of.require_size()
            variable = ir.Variable(found.name, of.qualified(space="local"), found.attributes.align)
            program.statics[variable] = ir.Declare(at, variable)
            self.declare(found.name, ir.Reference(of, variable))
            return
        if of.kind != "array" or of.length is not None:
            raise Refusal("extern __shared__ memory is not an open array")
        if program.dynamic is None:
            start = of.target if of.leaf is of.target and not of.target.inner else None
            to = pointer(start or VOID)
            program.dynamic = ir.Variable("dynamic_shared", to, spelling=f"{found.spelling}*")
        self.names[found.name] = convert(ir.value_of(program.dynamic), pointer(of.target))

    def _settable(self, found: Declared) -> None:
        """Declares a variable of the program, whose place only a backend knows."""
        at, of, entry = self.here(-1), found.type, self.entry
        plain = found.storage - {"static"} <= {"__device__", "__constant__"}
        if self.program.portable or not plain or found.storage <= {"static"} or entry.is_template:
            raise Refusal(f"the variable '{found.name}' can change between launches")
        of.require_size()
        while self.peek() not in (",", ";"):
            self.skip_brackets()
        spelling = f"::{entry.scope}{found.name}"
        variable = ir.Variable(found.name, of.qualified(space="global"), spelling=spelling)
        self.program.statics[variable] = ir.Declare(at, variable)
        self.declare(found.name, ir.Reference(of, variable))

    def _table(self, found: Declared) -> None:
        """Declares a constant that is static or outside functions."""
        at, of = self.here(-1), found.type
        if not of.leaf.const or of.leaf.volatile or found.storage & {REFERENCE, "extern"}:
            raise Refusal(f"the variable '{found.name}' can change between launches")
        if self.peek() != "{":
            self.expect("=")
        value = load(self.assignment()) if "auto" in found.storage else self.initializer(of, True)
        if isinstance(value, ir.Constant):
            self.declare(found.name, value)
            return
        if not isinstance(value, ir.Aggregate):
            raise Refusal(f"'{found.name}' is not a constant")
        of = replace(of, length=value.type.length)
        variable = ir.Variable(found.name, of.qualified(space="constant"), found.attributes.align)
        self.program.statics[variable] = ir.Declare(at, variable, value)
        self.declare(found.name, ir.Reference(of, variable))

    def _local(self, found: Declared) -> ir.Declare:
        at, of, storage = self.here(-1), found.type, found.storage
        if storage - {"register", "constexpr", "auto", REFERENCE}:
            raise Refusal(f"'{found.name}' is no plain variable")
        if not storage & {"auto", REFERENCE}:
            if self.peek() == "{":
                self.tokens.insert(self.index, self.token._replace(text="="))
            return super()._local(replace(found, storage=set()))
        self.expect("=")
        value = self.assignment()
        if "auto" in storage:
            of = _deduced(of, value.type if REFERENCE in storage else decayed(value.type))
        if REFERENCE not in storage:
            variable = ir.Variable(found.name, of, found.attributes.align)
            self.declare(found.name, ir.Reference(of, variable))
            return self.initialized(at, variable, convert(value, of))
        variable = ir.Variable(found.name, pointer(of))
        self.declare(found.name, element(ir.value_of(variable), at))
        return ir.Declare(at, variable, self.address(value, of))

    def initializer(self, of: Type, static: bool = False) -> ir.Expression:
        if (self.peek(), self.peek(1)) == ("{", "}") and of.kind in ("number", "pointer"):
            self.index += 2
            return convert(constant(INT, 0), of)
        if self.peek() == "{" or of.kind not in ("number", "pointer") or static:
            return super().initializer(of, static)
        effects, value = self.effects, self.assignment()
        if value.type.record:
            value = self.call(self._methods(value, CONVERSION), (), effects, value)
        return convert(value, of)

    def _control(self) -> ir.Statement:
        if (self.peek(), self.peek(1)) != ("if", "constexpr"):
            return super()._control()
        at = self.here()
        self.index += 2
        holds = known_number(self._test())
        if holds is None:
            raise Refusal("the test of 'if constexpr' is not a constant")
        chosen = self._branch(bool(holds))
        return ir.Compound(at, chosen + (self._branch(not holds) if self.accept("else") else ()))

    def _branch(self, taken: bool) -> tuple[ir.Statement, ...]:
        """Parses a branch of `if constexpr`. The other one need not make sense."""
        if taken:
            return (self._nested(),)
        rest = self.tokens[self.index : -3]
        scanner = Scanner([token for token in rest if token.text != "constexpr"], CUDA_CXX)
        body = range(len(scanner.tokens))
        count = scanner.statement_end(0, body, scanner.control_statements(body)) + 1
        while count:
            count -= self.take().text != "constexpr"
        return ()

    def _jump(self) -> ir.Statement:
        at = self.here()
        if not self.accept("return"):
            return super()._jump()
        result = self.result
        if (result is None or result.type.kind == "void") and self.accept(";"):
            self.result = Parameter("", VOID, False)
            return ir.Return(at)
        if result and self.peek() == "{":
            value = self.compound_literal(result.type.plain)
        else:
            value = self.expression()
        self.expect(";")
        if result is None:
            result = self.result = Parameter("", decayed(value.type), False)
        if result.type.kind == "void":
            return ir.Compound(at, (ir.Evaluate(at, discard(value)), ir.Return(at)))
        if not result.by_reference:
            return ir.Return(at, convert(value, result.type))
        address = self.address(value, result.type)
        if any(isinstance(node, ir.Comma) for node in ir.walk(address)):
            raise Refusal("a reference to a temporary is returned")
        return ir.Return(at, address)


def _deduced(pattern: Type, of: Type) -> Type:
    """Puts a type in the place of the void that stands for `auto`, in such as `const auto *`."""
    if pattern.kind == "void":
        return of.qualified(pattern.const, pattern.volatile)
    if pattern.kind != "pointer" or of.kind != "pointer":
        raise Refusal("cannot deduce 'auto'")
    return replace(pattern, inner=_deduced(pattern.target, of.target))
