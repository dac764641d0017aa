"""Parses the body of a function."""

from __future__ import annotations

from abc import abstractmethod
from dataclasses import dataclass, field, replace

from devgraph.compiler import ir
from devgraph.compiler.ir.types import Refusal, Type, promoted
from devgraph.compiler.locations import Location, error_at
from devgraph.compiler.read.cursor import Signature
from devgraph.compiler.read.declarators import Attributes, Declared
from devgraph.compiler.read.initializers import Initializers
from devgraph.compiler.read.tokens import Token
from devgraph.compiler.read.values import condition, constant, convert, discard

_MAX_DEPTH = 150


@dataclass(slots=True)
class _Switch:
    """`cases` has the lanes of each case so far, and None for the default."""

    type: Type
    cases: set[tuple[int | float, ...] | None] = field(default_factory=set)


@dataclass(slots=True)
class _Body:
    """What is known so far of the function being parsed.

    `nest` has the loops (None) and switches around this place, and `temporaries` the declarations
    that the present statement needs before it.
    """

    signature: Signature
    labels: set[str] = field(default_factory=set)
    gotos: dict[str, Token] = field(default_factory=dict)
    nest: list[_Switch | None] = field(default_factory=list)
    temporaries: list[ir.Statement] = field(default_factory=list)
    depth: int = 0


class Statements(Initializers):
    _body: _Body

    @abstractmethod
    def outer_declaration(self, found: Declared) -> None:
        """Declares a typedef, a function or a `__constant` variable."""

    def function_body(
        self, signature: Signature, params: list[Declared]
    ) -> tuple[tuple[ir.Variable, ...], ir.Compound]:
        self.function, self._body = signature, _Body(signature)
        signature.pure = True
        variables = tuple(ir.Variable(p.name, p.type, spelling=p.spelling) for p in params)
        with self.scope():
            for variable in variables:
                if variable.name:
                    self.declare(variable.name, ir.Reference(variable.type, variable))
            body = self._compound()
        for label, at in self._body.gotos.items():
            if label not in self._body.labels:
                raise error_at(at, f"undeclared label '{label}'")
        self.function = None
        return variables, body

    def temporary(self, of: Type) -> ir.Reference:
        variable = ir.Variable("temporary", of)
        self._body.temporaries.append(ir.Declare(self.here(-1), variable))
        return ir.Reference(of, variable)

    def compound_literal(self, of: Type) -> ir.Expression:
        value = self.initializer(of)
        if of.kind not in ("array", "record"):
            return value
        if self.function is None:
            raise Refusal("a compound literal outside a function is not supported")
        of = replace(of, length=value.type.length)
        return ir.CompoundLiteral(of, self.temporary(_unqualified(of)), value)

    def initialized(self, at: Location, variable: ir.Variable, value: ir.Expression) -> ir.Declare:
        """Declares a variable, and completes it with what its initialiser shows."""
        of = variable.type
        if of.kind == "array":
            variable.type = replace(of, length=value.type.length)
        elif of.const and not of.volatile and of.kind == "number":
            variable.known = value if isinstance(value, ir.Constant) else None
        return ir.Declare(at, variable, value)

    def _compound(self) -> ir.Compound:
        at = self.here()
        self.expect("{")
        statements = []
        while not self.accept("}"):
            statements += self._statement()
        return ir.Compound(at, tuple(statements))

    def _nested(self) -> ir.Compound:
        """Parses the body of a branch, a loop or a switch, and adds braces if it has none."""
        at = self.here()
        with self.scope():
            statements = self._statement()
            while statements and isinstance(statements[-1], (ir.Case, ir.Label)):
                statements += self._statement()
        if len(statements) == 1 and isinstance(statements[0], ir.Compound):
            return statements[0]
        return ir.Compound(at, tuple(statements))

    def _statement(self) -> list[ir.Statement]:
        body = self._body
        body.depth += 1
        if body.depth > _MAX_DEPTH:
            raise Refusal(
                f"statements nest more than {_MAX_DEPTH} deep, and each 'else if' counts: "
                "use a switch, or separate statements"
            )
        outer, body.temporaries = body.temporaries, []
        if self.peek() == "__attribute__":
            start = self.index
            self.attributes(Attributes())
            self.index = start if self.at_type() else self.index
        statements: list[ir.Statement]
        word = self.peek()
        if word in ("{", "for"):
            with self.scope():
                statements = [self._compound() if word == "{" else self._for()]
        elif word in ("if", "while", "do", "switch"):
            statements = [self._control()]
        elif word in ("case", "default") or (self.peek(1) == ":" and self.at_name()):
            statements = [self._label()]
        elif word in ("return", "break", "continue", "goto"):
            statements = [self._jump()]
        else:
            statements = self._simple()
        statements = body.temporaries + statements
        body.temporaries = outer
        body.depth -= 1
        return statements

    def _simple(self) -> list[ir.Statement]:
        """Parses a declaration or an expression, with its semicolon."""
        at = self.here()
        if self.accept(";"):
            return [ir.Compound(at, ())]
        if self.at_type() or (self.at_name() and self.tokens[self.index + 1].kind == "name"):
            return self._declaration()
        value = discard(self.expression())
        self.expect(";")
        return [ir.Evaluate(at, value)]

    def _test(self) -> ir.Expression:
        self.expect("(")
        value = condition(self.expression())
        self.expect(")")
        return value

    def _within(self, switch: _Switch | None) -> ir.Compound:
        self._body.nest.append(switch)
        body = self._nested()
        self._body.nest.pop()
        return body

    def _control(self) -> ir.Statement:
        at, word = self.here(), self.take().text
        if word == "do":
            body = self._within(None)
            self.expect("while")
            loop = ir.Loop(at, self._test(), None, body, tests_first=False)
            self.expect(";")
            return loop
        test = self._test()
        if word == "while":
            return ir.Loop(at, test, None, self._within(None))
        if word == "if":
            return ir.If(at, test, self._nested(), self._nested() if self.accept("else") else None)
        if not test.type.is_integer:
            raise Refusal(f"a switch needs an integer, not '{test.type}'")
        test = convert(test, promoted(test.type))
        return ir.Switch(at, test, self._within(_Switch(test.type)))

    def _for(self) -> ir.Statement:
        at = self.here()
        self.take()
        self.expect("(")
        first = [] if self.accept(";") else self._simple()
        test = None if self.peek() == ";" else condition(self.expression())
        self.expect(";")
        step = None if self.peek() == ")" else discard(self.expression())
        self.expect(")")
        loop = ir.Loop(at, test, step, self._within(None))
        return ir.Compound(at, (*first, loop)) if first else loop

    def _label(self) -> ir.Statement:
        at, word = self.here(), self.take().text
        if word not in ("case", "default"):
            if word in self._body.labels:
                raise Refusal(f"redefinition of the label '{word}'")
            self._body.labels.add(word)
            self.expect(":")
            return ir.Label(at, word)
        switch = next((outer for outer in reversed(self._body.nest) if outer), None)
        if switch is None:
            raise Refusal(f"'{word}' outside a switch")
        value = constant(switch.type, self.integer("a case")) if word == "case" else None
        if self.peek() == "...":
            raise Refusal("case ranges are not supported")
        lanes = value.lanes if value else None
        if lanes in switch.cases:
            raise Refusal("duplicate case")
        switch.cases.add(lanes)
        self.expect(":")
        return ir.Case(at, value)

    def _jump(self) -> ir.Statement:
        at, token, body = self.here(), self.take(), self._body
        jump: ir.Statement
        if token.text == "goto":
            jump = ir.Goto(at, label := self.name())
            body.gotos.setdefault(label, token)
        elif token.text == "return":
            result, bare = body.signature.result, self.peek() == ";"
            if bare and result.kind != "void":
                raise Refusal(f"'{body.signature.name}' must return a value")
            jump = ir.Return(at, None if bare else convert(self.expression(), result))
        elif body.nest if token.text == "break" else None in body.nest:
            jump = ir.Break(at) if token.text == "break" else ir.Continue(at)
        else:
            raise Refusal(f"'{token.text}' outside a loop")
        self.expect(";")
        return jump

    def _declaration(self) -> list[ir.Statement]:
        base = self.specifiers()
        statements: list[ir.Statement] = []
        while not self.accept(";"):
            found = self.declarator(base)
            outer = "typedef" in found.storage or found.type.leaf.space == "constant"
            if outer or found.params is not None:
                self.outer_declaration(found)
            else:
                statements.append(self._local(found))
            if self.peek() != ";" and not self.accept(","):
                raise self.expected("';'")
        return statements

    def _local(self, found: Declared) -> ir.Declare:
        at, of, signature = self.here(-1), found.type, self._body.signature
        if found.storage - {"register", "auto"} or of.leaf.space == "global":
            what = min(found.storage - {"register", "auto"}, default="__global")
            raise Refusal(f"'{found.name}' cannot be {what} inside a function")
        variable = ir.Variable(found.name, of, found.attributes.align)
        self.declare(found.name, ir.Reference(of, variable))
        if variable.shared:
            if not signature.kernel or self.peek() == "=":
                raise Refusal(
                    f"the __local '{found.name}' must be in a kernel, with no initialiser"
                )
            signature.has_local_variables = True
        if not self.accept("="):
            of.require_size()
            return ir.Declare(at, variable)
        declaration = self.initialized(at, variable, self.initializer(of))
        if variable.type is not of:
            self.names[found.name] = ir.Reference(variable.type, variable)
        return declaration


def _unqualified(of: Type) -> Type:
    return replace(of, inner=_unqualified(of.target)) if of.kind == "array" else of.plain
