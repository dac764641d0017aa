"""Parses expressions."""

from __future__ import annotations

import math
from abc import abstractmethod
from dataclasses import replace

from devgraph.compiler import builtins, operators, vectors
from devgraph.compiler.constants import PRECEDENCE, read_chars, read_literal
from devgraph.compiler.cursor import Signature, cxx_name, unknown
from devgraph.compiler.declarators import Declarators, member_name
from devgraph.compiler.output import Target, Variable
from devgraph.compiler.overloads import Call
from devgraph.compiler.types import FLOAT, INT, ULONG, Refusal, Type, number, pointer
from devgraph.compiler.values import Value, after, constant, convert, load

_ASSIGNMENTS = ("=", "+=", "-=", "*=", "/=", "%=", "&=", "|=", "^=", "<<=", ">>=")
_MAX_CHARACTERS = 1 << 18
_VALUES = {
    "true": constant(number("bool"), 1),
    "false": constant(number("bool"), 0),
    "__builtin_infinity": constant(FLOAT, math.inf),
    "__builtin_not_a_number": constant(FLOAT, math.nan),
}


class Expressions(Declarators):
    """`barriers` counts the calls so far that can reach one, and `effects` whatever writes."""

    function: Signature | None = None
    barriers = 0
    effects = 0
    single_precision = False

    @abstractmethod
    def compound_literal(self, of: Type) -> Value:
        """Parses the braces of `(of){...}`."""

    @abstractmethod
    def temporary(self, of: str) -> Variable:
        """Declares a variable of this C++ type before the present statement."""

    def _wrote(self, target: Value | None = None) -> None:
        self.effects += 1
        if self.function and not (target and target.owner):
            self.function.pure = False

    def _in_order(self, operands: list[Value], effects: int, steps: list[str]) -> list[Value]:
        """If something wrote since `effects`, adds `steps` that evaluate operands left to right.

        C leaves the order open, but kernels such as `(float2)(random(&s), random(&s))` count on
        that of clang, and g++ has the opposite one.
        """
        result = list(operands)
        if self.effects > effects and self.function:
            for index in [k for k, operand in enumerate(operands) if not operand.known][:-1]:
                value = load(operands[index])
                if value.type.kind != "void":
                    name = self.temporary(value.type.cxx).name
                    steps.append(f"{name} = ({value.code})")
                    result[index] = Value(name, value.type)
        return result

    def _arguments(self, steps: list[str]) -> list[Value]:
        """Parses up to the closing parenthesis."""
        effects = self.effects
        args = [] if self.peek() == ")" else [load(arg) for arg in self._list()]
        self.expect(")")
        return self._in_order(args, effects, steps)

    def integer(self, what: str) -> int:
        value = self._conditional().number
        if not isinstance(value, int):
            raise Refusal(f"{what} must be an integer constant")
        return value

    def expression(self) -> Value:
        return _sequence(self._list())

    def _list(self) -> list[Value]:
        values = [self.assignment()]
        while self.accept(","):
            values.append(self.assignment())
        return values

    def assignment(self) -> Value:
        target = self._conditional()
        if self.peek() not in _ASSIGNMENTS:
            return target
        op = self.take().text[:-1]
        self._wrote(target)
        return operators.assign(self.prelude, op, target, self.assignment())

    def _conditional(self) -> Value:
        test = self._binary(1)
        if not self.accept("?"):
            return test
        if self.peek() == ":":
            raise Refusal("'?:' with no middle operand is not supported")
        yes = self.expression()
        self.expect(":")
        yes = replace(yes, code=f"({yes.code})")
        return operators.conditional(self.prelude, test, yes, self._conditional())

    def _binary(self, lowest: int) -> Value:
        effects = self.effects
        steps: list[str] = []
        left = self._unary()
        while (level := PRECEDENCE.get(self.peek(), 0)) >= lowest:
            if len(left.code) > _MAX_CHARACTERS:
                raise Refusal("the expression is too long")
            op = self.take().text
            operands = [left, self._binary(level + 1)]
            if op not in ("&&", "||"):
                operands = self._in_order(operands, effects, steps)
            left = operators.binary(self.prelude, op, *operands)
        return after(steps, left)

    def _unary(self) -> Value:
        op = self.peek()
        if op == "(" and self.at_type(1):
            return self._cast()
        if op not in ("+", "-", "~", "!", "++", "--", "*", "&", "sizeof", "vec_step"):
            return self._postfix(self._primary())
        self.take()
        if op in ("sizeof", "vec_step"):
            of = self._measured()
            if op == "sizeof":
                return constant(ULONG, of.size)
            return constant(INT, 4 if of.lanes == 3 else of.lanes)
        operand = self._unary()
        if op == "*":
            return Value(f"*{operand.code}", _pointee(operand), lvalue=True)
        if op == "&":
            if not operand.lvalue or operand.whole:
                raise Refusal("cannot take the address of a value or of a vector's component")
            if operand.owner:
                operand.owner.addressed = True
            return Value(f"& {operand.code}", pointer(operand.type))
        if op in ("++", "--"):
            self._wrote(operand)
            return operators.increment(self.prelude, op, operand, postfix=False)
        return operators.unary(self.prelude, op, operand)

    def _measured(self) -> Type:
        if self.peek() != "(" or not self.at_type(1):
            return self._unary().type
        self.take()
        of = self.type_name()
        self.expect(")")
        return of

    def _cast(self) -> Value:
        self.take()
        of = self.type_name()
        self.expect(")")
        if self.peek() == "{":
            return self._postfix(self.compound_literal(of))
        if of.is_vector and self.peek() == "(" and not self.at_type(1):
            self.take()
            steps: list[str] = []
            literal = vectors.literal(self.prelude, of, self._arguments(steps))
            # As in clang, what follows applies to the literal: `(float4)(a, b).x`.
            return self._postfix(after(steps, literal))
        return convert(self.prelude, self._unary(), of, explicit=True)

    def _primary(self) -> Value:
        token = self.token
        if token.kind in ("number", "char"):
            value, of = read_literal(token.kind, self.take().text)
            return constant(FLOAT if of.is_real and self.single_precision else of, value)
        if token.kind == "string":
            chars = self.string()
            text = "".join(f"\\{char & 255:03o}" for char in chars[:-1])
            of = Type("array", inner=number("char").qualified(space="constant"), length=len(chars))
            return Value(f'((dg_char*)"{text}")', of)
        if self.accept("("):
            if self.peek() == "{":
                raise Refusal("statement expressions are not supported")
            inner = self.expression()
            self.expect(")")
            return inner if inner.code.isidentifier() else replace(inner, code=f"({inner.code})")
        if token.text in _VALUES:
            return _VALUES[self.take().text]
        if not self.at_name():
            raise self.expected("an expression")
        meaning = self.names.get(self.take().text)
        if isinstance(meaning, Value):
            return meaning
        if isinstance(meaning, Type):
            raise Refusal(f"expected an expression, not the type '{token.text}'")
        if self.accept("("):
            return self._call(token.text, meaning)
        if meaning:
            raise Refusal(f"function pointers are not supported: '{token.text}' must be called")
        raise unknown(token.text, "undeclared identifier")

    def string(self) -> list[int]:
        """Parses adjacent string literals into bytes, with the final zero."""
        chars = []
        while self.token.kind == "string":
            chars += read_chars(self.take().text)
        return [*chars, 0]

    def _call(self, name: str, callee: Signature | None) -> Value:
        at = self.previous
        builtin = None if callee else builtins.find(name)
        if not callee and not builtin:
            raise unknown(name, "undeclared function")
        steps: list[str] = []
        args = self._arguments(steps)
        if self.function is None:
            raise Refusal(f"a call of '{name}' is not a constant")
        if builtin:
            self.barriers += name in builtins.BARRIERS
            if not name.startswith("vload") and any(arg.type.kind == "pointer" for arg in args):
                self._wrote()
            return after(steps, builtin(Call(self.prelude, name, args)))
        assert callee is not None
        if len(args) != len(callee.params):
            raise Refusal(f"'{name}' takes {len(callee.params)} arguments, not {len(args)}")
        self.function.calls.setdefault(callee, at)
        self.barriers += callee.barrier
        if not callee.pure and any(of.kind != "number" for of in callee.params):
            self._wrote()
        codes = [
            convert(self.prelude, *pair).code for pair in zip(args, callee.params, strict=True)
        ]
        context = ["dg_ctx"] if self.target is Target.CPU else []
        call = f"{cxx_name(name)}({', '.join(context + codes)})"
        return after(steps, Value(call, callee.result))

    def _postfix(self, value: Value) -> Value:
        while (op := self.peek()) in ("[", ".", "->", "++", "--"):
            self.take()
            if op == "[":
                value = _subscript(value, load(self.expression()))
                self.expect("]")
            elif op in ("++", "--"):
                self._wrote(value)
                value = operators.increment(self.prelude, op, value, postfix=True)
            else:
                if op == "->":
                    value = Value(f"(*{value.code})", _pointee(value), lvalue=True)
                name = self.name()
                if value.type.is_vector:
                    value = vectors.components(self.prelude, value, name)
                else:
                    value = _member(value, name)
        return value


def _sequence(values: list[Value]) -> Value:
    if len(values) == 1:
        return values[0]
    return Value(", ".join(value.code for value in values), load(values[-1]).type)


def _pointee(value: Value) -> Type:
    of = load(value).type
    if of.kind != "pointer" or of.target.kind == "void":
        raise Refusal(f"cannot dereference '{of}'")
    return of.target


def _subscript(base: Value, index: Value) -> Value:
    if index.type.kind == "pointer" and base.type.is_scalar:
        base, index = replace(index, code=f"({index.code})"), base
    if not (index.type.is_scalar and index.type.is_integer):
        raise Refusal(f"an index must be an integer, not '{index.type}'")
    if base.type.is_vector:
        if base.whole:
            raise Refusal("indexing components of a vector is not supported")
        code, of = f"{base.code}.s[{index.code}]", replace(base.type, lanes=1)
        return Value(code, of, lvalue=base.lvalue, owner=base.owner)
    owner = base.owner if base.type.kind == "array" else None
    return Value(f"{base.code}[{index.code}]", _pointee(base), lvalue=True, owner=owner)


def member_path(of: Type, name: str) -> list[str]:
    """Returns the members that lead to `name`, through anonymous ones; empty if there is none."""
    if not of.record:
        return []
    if name in of.record.members:
        return [name]
    for inner in of.record.anonymous:
        if path := member_path(of.record.members[inner], name):
            return [inner, *path]
    return []


def _member(value: Value, name: str) -> Value:
    path = member_path(value.type, name)
    if not path:
        raise Refusal(f"'{value.type}' has no member '{name}'")
    code, of = value.code, value.type
    for step in path:
        assert of.record is not None
        code += f".{member_name(step)}"
        of = of.record.members[step].qualified(of.const, of.volatile, of.space)
    return Value(code, of, lvalue=value.lvalue, owner=value.owner)
