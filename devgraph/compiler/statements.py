"""Parses the body of a function."""

from __future__ import annotations

from abc import abstractmethod
from dataclasses import dataclass, field, replace

from devgraph.compiler.builtins import barrier_call
from devgraph.compiler.constants import fit, spell
from devgraph.compiler.cursor import Signature, cxx_name
from devgraph.compiler.declarators import Attributes, Declared
from devgraph.compiler.initializers import Initializers
from devgraph.compiler.output import Statement, StatementKind, Variable
from devgraph.compiler.read.tokens import Token, error_at
from devgraph.compiler.types import Refusal, Type, promoted
from devgraph.compiler.values import Value, condition, convert, load

_MAX_DEPTH = 150


@dataclass(slots=True)
class _Switch:
    type: Type
    cases: set[str] = field(default_factory=set)


@dataclass(slots=True)
class _Body:
    """What is known so far of the function being parsed.

    `nest` has the loops (None) and switches around this place, and `temporaries` the declarations
    that the present statement needs before it.
    """

    signature: Signature
    taken: set[str] = field(default_factory=set)
    labels: set[str] = field(default_factory=set)
    gotos: dict[str, Token] = field(default_factory=dict)
    nest: list[_Switch | None] = field(default_factory=list)
    temporaries: list[Statement] = field(default_factory=list)
    depth: int = 0


def _block(at: Token, statements: list[Statement]) -> Statement:
    return Statement(
        "block", at, body=tuple(statements), barrier=any(s.barrier for s in statements)
    )


class Statements(Initializers):
    _body: _Body

    @abstractmethod
    def outer_declaration(self, found: Declared) -> None:
        """Declares a typedef, a function or a `__constant` variable."""

    def function_body(
        self, signature: Signature, params: list[Declared]
    ) -> tuple[list[Variable], Statement]:
        self.function, self._body = signature, _Body(signature)
        signature.pure = True
        with self.scope():
            variables = [self._variable(param.name, param.type) for param in params]
            body = self._compound()
        for label, at in self._body.gotos.items():
            if label not in self._body.labels:
                raise error_at(at, f"undeclared label '{label}'")
        if signature.result.kind != "void":
            # C lets a function run off its end if the result goes unused. C++ does not.
            body = replace(body, body=(*body.body, Statement("return", self.previous, "{}")))
        self.function = None
        return variables, body

    def _variable(self, name: str, of: Type) -> Variable:
        # A name that hides one at file scope gets a number too, so that it can move outward.
        clash = name in self._body.taken or name in self.names or not name
        variable = Variable(self.fresh(name or "unnamed") if clash else cxx_name(name), of.cxx)
        variable.addressed = of.holds_array
        self._body.taken.add(name)
        if name:
            self.declare(name, Value(variable.name, of, lvalue=True, owner=variable))
        return variable

    def temporary(self, of: str) -> Variable:
        variable = Variable(self.fresh("temporary"), of, writes=1)
        self._body.temporaries.append(Statement("declaration", self.previous, variable=variable))
        return variable

    def compound_literal(self, of: Type) -> Value:
        value = self.initializer(of)
        if of.kind not in ("array", "record"):
            return Value(f"({value.code})", of, value.known)
        if self.function is None:
            raise Refusal("a compound literal outside a function is not supported")
        box = f"dg_box<{value.type.cxx}>"
        variable = self.temporary(box)
        variable.addressed = True
        return Value(f"({variable.name} = {box}{{{value.code}}}).value", value.type, lvalue=True)

    def _compound(self) -> Statement:
        at = self.token
        self.expect("{")
        statements = []
        while not self.accept("}"):
            statements += self._statement()
        return _block(at, statements)

    def _nested(self) -> Statement:
        """Parses a statement as a block."""
        at = self.token
        with self.scope():
            statements = self._statement()
            while statements and statements[-1].kind in ("case", "label"):
                statements += self._statement()
        if len(statements) == 1 and statements[0].kind == "block":
            return statements[0]
        return _block(at, statements)

    def _statement(self) -> list[Statement]:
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
        if self.peek() == "{":
            with self.scope():
                statements = [self._compound()]
        elif self.peek() == "for":
            with self.scope():
                statements = [self._for()]
        elif self.peek() in ("if", "while", "do", "switch"):
            statements = [self._control()]
        elif self.peek() in ("case", "default") or (self.at_name() and self.peek(1) == ":"):
            statements = [self._label()]
        elif self.peek() in ("return", "break", "continue", "goto"):
            statements = [self._jump()]
        else:
            statements = self._simple()
        statements = body.temporaries + statements
        body.temporaries = outer
        body.depth -= 1
        return statements

    def _simple(self) -> list[Statement]:
        """Parses a declaration or an expression, with its semicolon."""
        at, barriers = self.token, self.barriers
        if self.accept(";"):
            return [_block(at, [])]
        if self.at_type() or (self.at_name() and self.tokens[self.index + 1].kind == "name"):
            return self._declaration()
        code = self.expression().code
        self.expect(";")
        kind: StatementKind = "barrier" if code == barrier_call(self.target) else "expression"
        return [Statement(kind, at, code, barrier=self.barriers > barriers)]

    def _test(self) -> Value:
        self.expect("(")
        value = condition(self.expression())
        self.expect(")")
        return value

    def _within(self, switch: _Switch | None) -> Statement:
        self._body.nest.append(switch)
        body = self._nested()
        self._body.nest.pop()
        return body

    def _control(self) -> Statement:
        at, barriers = self.take(), self.barriers
        kind: StatementKind
        if at.text == "do":
            kind, parts = "do", [self._within(None)]
            self.expect("while")
            test = self._test()
            self.expect(";")
        else:
            test = self._test()
            if at.text == "while":
                kind, parts = "while", [self._within(None)]
            elif at.text == "if":
                kind, parts = "if", [self._nested()]
                if self.accept("else"):
                    parts.append(self._nested())
            elif test.type.is_integer:
                test = convert(self.prelude, test, promoted(test.type))
                kind, parts = "switch", [self._within(_Switch(test.type))]
            else:
                raise Refusal(f"a switch needs an integer, not '{test.type}'")
        return Statement(kind, at, test.code, tuple(parts), barrier=self.barriers > barriers)

    def _for(self) -> Statement:
        at = self.take()
        self.expect("(")
        first = [] if self.accept(";") else self._simple()
        barriers = self.barriers
        test = "" if self.peek() == ";" else condition(self.expression()).code
        self.expect(";")
        step = "" if self.peek() == ")" else self.expression().code
        self.expect(")")
        body = (self._within(None),)
        loop = Statement("for", at, test, body, step, barrier=self.barriers > barriers)
        return _block(at, [*first, loop]) if first else loop

    def _label(self) -> Statement:
        at = self.take()
        if at.text not in ("case", "default"):
            if at.text in self._body.labels:
                raise Refusal(f"redefinition of the label '{at.text}'")
            self._body.labels.add(at.text)
            self.expect(":")
            return Statement("label", at, cxx_name(at.text))
        switch = next((outer for outer in reversed(self._body.nest) if outer), None)
        if switch is None:
            raise Refusal(f"'{at.text}' outside a switch")
        code = ""
        if at.text == "case":
            code = spell(fit(self.integer("a case"), switch.type) or 0, switch.type)
        if self.peek() == "...":
            raise Refusal("case ranges are not supported")
        if code in switch.cases:
            raise Refusal("duplicate case")
        switch.cases.add(code)
        self.expect(":")
        return Statement("case", at, code)

    def _jump(self) -> Statement:
        at, barriers, body = self.take(), self.barriers, self._body
        kind: StatementKind
        code = ""
        if at.text == "goto":
            kind, label = "goto", self.name()
            body.gotos.setdefault(label, at)
            code = cxx_name(label)
        elif at.text == "return":
            kind, result = "return", body.signature.result
            if self.peek() != ";":
                code = convert(self.prelude, load(self.expression()), result).code
            elif result.kind != "void":
                raise Refusal(f"'{body.signature.name}' must return a value")
        else:
            kind = "break" if at.text == "break" else "continue"
            if not (body.nest if kind == "break" else None in body.nest):
                raise Refusal(f"'{kind}' outside a loop")
        self.expect(";")
        return Statement(kind, at, code, barrier=self.barriers > barriers)

    def _declaration(self) -> list[Statement]:
        base = self.specifiers()
        statements = []
        while not self.accept(";"):
            found = self.declarator(base)
            outer = "typedef" in found.storage or found.type.leaf.space == "constant"
            if outer or found.params is not None:
                self.outer_declaration(found)
            else:
                statements += self._local(found)
            if self.peek() != ";" and not self.accept(","):
                raise self.expected("';'")
        return statements

    def _local(self, found: Declared) -> list[Statement]:
        at, barriers, of, signature = self.previous, self.barriers, found.type, self._body.signature
        if found.storage - {"register", "auto"} or of.leaf.space == "global":
            what = min(found.storage - {"register", "auto"}, default="__global")
            raise Refusal(f"'{found.name}' cannot be {what} inside a function")
        variable = self._variable(found.name, of)
        align = found.attributes.align
        if of.leaf.space == "local":
            if not signature.kernel or self.peek() == "=":
                raise Refusal(
                    f"the __local '{found.name}' must be in a kernel, with no initialiser"
                )
            # Kernels often read an array of scalars as vectors, and drivers let them.
            align = max(align, of.align, 16 * (of.kind == "array"))
            variable.shared = True
            signature.local_bytes += -signature.local_bytes % align + of.size
        variable.prefix = "DG_LOCAL " * variable.shared + Attributes(align).cxx
        known = None
        if self.accept("="):
            value = self.initializer(of)
            of, variable.type, variable.init = value.type, value.type.cxx, value.code
            known = value.known if of.const and not of.volatile and of.kind == "number" else None
        of.require_size()
        self.names[found.name] = Value(variable.name, of, known, lvalue=True, owner=variable)
        barrier = self.barriers > barriers
        jumps = self._body.gotos or any(self._body.nest)
        if variable.init is None or not jumps:
            return [Statement("declaration", at, variable=variable, barrier=barrier)]
        # C++ lets no jump pass an initialiser.
        code = f"dg_initialize({variable.name}, dg_box<{variable.type}>{{{variable.init}}})"
        if not variable.init.startswith("{"):
            code = f"{variable.name} = {variable.init}"
        variable.init, variable.writes = None, variable.writes + 1
        declaration = Statement("declaration", at, variable=variable)
        return [declaration, Statement("expression", at, code, barrier=barrier)]
