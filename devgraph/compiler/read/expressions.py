"""Parses expressions."""

from __future__ import annotations

import math
from abc import abstractmethod
from dataclasses import replace

from devgraph.compiler import ir
from devgraph.compiler.ir.constants import LOGICAL, NAN_MACRO, PRECEDENCE
from devgraph.compiler.ir.formats import literal_of
from devgraph.compiler.ir.types import FLOAT, INT, ULONG, Refusal, Type, number, pointer
from devgraph.compiler.read import builtins, operators
from devgraph.compiler.read.components import element, member, subscript, vector_literal
from devgraph.compiler.read.cursor import Signature, unknown
from devgraph.compiler.read.declarators import Declarators
from devgraph.compiler.read.literals import read_chars, read_literal
from devgraph.compiler.read.overloads import Arguments
from devgraph.compiler.read.values import after, constant, convert, discard, known_number, load

_ASSIGNMENTS = ("=", "+=", "-=", "*=", "/=", "%=", "&=", "|=", "^=", "<<=", ">>=")
_MAX_OPERATORS = 1 << 16
_VALUES = {
    "true": constant(number("bool"), 1),
    "false": constant(number("bool"), 0),
    "__builtin_infinity": constant(FLOAT, math.inf),
    "__builtin_not_a_number": constant(FLOAT, NAN_MACRO),
}


class Expressions(Declarators):
    """`effects` counts the expressions so far that may write. A result may be a place."""

    function: Signature | None = None
    effects = 0
    single_precision = False

    @abstractmethod
    def compound_literal(self, of: Type) -> ir.Expression:
        """Parses the braces of `(of){...}`."""

    @abstractmethod
    def temporary(self, of: Type) -> ir.Reference:
        """Declares a variable before the present statement."""

    def _wrote(self, target: ir.Expression | None = None) -> None:
        self.effects += 1
        if self.function and not (target and ir.owner(target)):
            self.function.pure = False

    def _in_order(
        self, operands: list[ir.Expression], effects: int, steps: list[ir.Expression]
    ) -> list[ir.Expression]:
        """If something wrote since `effects`, adds `steps` that evaluate operands left to right.

        C leaves the order open, but kernels such as `(float2)(random(&s), random(&s))` count on
        that of clang, and g++ has the opposite one.
        """
        result = list(operands)
        if self.effects > effects and self.function:
            result = [load(operand) for operand in operands]
            varying = [
                k
                for k, value in enumerate(result)
                if not (isinstance(value, ir.Constant) or literal_of(value))
            ]
            for index in varying[:-1]:
                result[index] = self._settled(result[index], steps)
        return result

    def _settled(self, value: ir.Expression, steps: list[ir.Expression]) -> ir.Expression:
        """Adds `steps` that evaluate a value, and returns what gives it afterwards.

        Of a real product they evaluate only the factors, so that it can still fuse with a sum.
        """
        match value:
            case ir.Comma() if value.type.is_real:
                steps += value.steps
                return self._settled(value.value, steps)
            case ir.Unary(op="+" | "-") if value.type.is_real:
                return replace(value, operand=self._settled(value.operand, steps))
            case ir.Binary(op="*") if value.type.is_real:
                left, right = self._saved(value.left, steps), self._saved(value.right, steps)
                return replace(value, left=left, right=right)
        return self._saved(value, steps)

    def _saved(self, value: ir.Expression, steps: list[ir.Expression]) -> ir.Expression:
        if value.type.kind == "void" or isinstance(value, ir.Constant):
            return value
        place = self.temporary(value.type)
        steps.append(ir.Assign(value.type, "", place, value))
        return load(place)

    def _arguments(self, steps: list[ir.Expression]) -> list[ir.Expression]:
        """Parses up to the closing parenthesis."""
        effects = self.effects
        args = [] if self.peek() == ")" else [load(arg) for arg in self._list()]
        self.expect(")")
        return self._in_order(args, effects, steps)

    def integer(self, what: str) -> int:
        value = known_number(load(self._conditional()))
        if not isinstance(value, int):
            raise Refusal(f"{what} must be an integer constant")
        return value

    def expression(self) -> ir.Expression:
        *steps, last = self._list()
        return after([discard(step) for step in steps], load(last)) if steps else last

    def _list(self) -> list[ir.Expression]:
        values = [self.assignment()]
        while self.accept(","):
            values.append(self.assignment())
        return values

    def assignment(self) -> ir.Expression:
        target = self._conditional()
        if self.peek() not in _ASSIGNMENTS:
            return target
        at, op = self.here(), self.take().text[:-1]
        self._wrote(target)
        return operators.assign(op, target, self.assignment(), at)

    def _conditional(self) -> ir.Expression:
        test = self._binary(1)
        if not self.accept("?"):
            return test
        if self.peek() == ":":
            raise Refusal("'?:' with no middle operand is not supported")
        yes = self.expression()
        self.expect(":")
        return operators.conditional(test, yes, self._conditional())

    def _binary(self, lowest: int) -> ir.Expression:
        effects = self.effects
        steps: list[ir.Expression] = []
        left, count = self._unary(), 0
        while (level := PRECEDENCE.get(self.peek(), 0)) >= lowest:
            if (count := count + 1) > _MAX_OPERATORS:
                raise Refusal("the expression is too long")
            at, op = self.here(), self.take().text
            right = self._binary(level + 1)
            if self.effects > effects and op not in LOGICAL:
                left, right = self._in_order([left, right], effects, steps)
            left = operators.binary(op, left, right, at)
        return after(steps, left)

    def _unary(self) -> ir.Expression:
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
        at, operand = self.here(-1), self._unary()
        if op == "*":
            return element(operand, at)
        if op == "&":
            if not ir.is_place(operand) or isinstance(operand, ir.Swizzle):
                raise Refusal("cannot take the address of a value or of a vector's component")
            return ir.AddressOf(pointer(operand.type), operand)
        if op in ("++", "--"):
            self._wrote(operand)
            return operators.increment(op, operand, postfix=False)
        return operators.unary(op, operand)

    def _measured(self) -> Type:
        if self.peek() != "(" or not self.at_type(1):
            return self._unary().type
        self.take()
        of = self.type_name()
        self.expect(")")
        return of

    def _cast(self) -> ir.Expression:
        self.take()
        of = self.type_name()
        self.expect(")")
        if self.peek() == "{":
            return self._postfix(self.compound_literal(of))
        if of.is_vector and self.peek() == "(" and not self.at_type(1):
            self.take()
            steps: list[ir.Expression] = []
            literal = vector_literal(of, self._arguments(steps))
            # As in clang, what follows applies to the literal: `(float4)(a, b).x`.
            return self._postfix(after(steps, literal))
        return convert(self._unary(), of, explicit=True)

    def _primary(self) -> ir.Expression:
        token = self.token
        if token.kind in ("number", "char"):
            value, of = read_literal(token.kind, self.take().text)
            return constant(FLOAT if of.name == "double" and self.single_precision else of, value)
        if token.kind == "string":
            chars = self.string()
            of = Type("array", inner=number("char").qualified(space="constant"), length=len(chars))
            return ir.String(of, tuple(chars))
        if self.accept("("):
            if self.peek() == "{":
                raise Refusal("statement expressions are not supported")
            inner = self.expression()
            self.expect(")")
            return inner
        if token.text in _VALUES:
            return _VALUES[self.take().text]
        if not self.at_name():
            raise self.expected("an expression")
        meaning = self.names.get(self.take().text)
        if isinstance(meaning, ir.Expression):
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

    def _call(self, name: str, callee: Signature | None) -> ir.Expression:
        token, at = self.previous, self.here(-1)
        builtin = None if callee else builtins.find(name)
        if not callee and not builtin:
            raise unknown(name, "undeclared function")
        steps: list[ir.Expression] = []
        args = self._arguments(steps)
        if self.function is None:
            raise Refusal(f"a call of '{name}' is not a constant")
        if builtin:
            if not name.startswith("vload") and any(arg.type.kind == "pointer" for arg in args):
                self._wrote()
            return after(steps, builtin(Arguments(name, args, at)))
        assert callee is not None
        if len(args) != len(callee.params):
            raise Refusal(f"'{name}' takes {len(callee.params)} arguments, not {len(args)}")
        self.function.calls.setdefault(callee, token)
        if not callee.pure and any(of.kind != "number" for of in callee.params):
            self._wrote()
        converted = tuple(map(convert, args, callee.params))
        return after(steps, ir.Call(callee.result, name, converted, at))

    def _postfix(self, value: ir.Expression) -> ir.Expression:
        while (op := self.peek()) in ("[", ".", "->", "++", "--"):
            at = self.here()
            self.take()
            if op == "[":
                value = subscript(value, self.expression(), at)
                self.expect("]")
            elif op in ("++", "--"):
                self._wrote(value)
                value = operators.increment(op, value, postfix=True)
            else:
                value = member(element(value, at) if op == "->" else value, self.name())
        return value
