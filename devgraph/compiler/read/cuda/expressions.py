"""Parses expressions where C++ differs from OpenCL C."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Sequence

from devgraph.compiler import ir
from devgraph.compiler.ir.constants import COMPARISONS, LOGICAL, PRECEDENCE, SHIFTS
from devgraph.compiler.ir.types import HALF, INT, ULONG, Refusal, Type, number, pointer
from devgraph.compiler.read import operators
from devgraph.compiler.read.components import element, member, subscript
from devgraph.compiler.read.cuda import intrinsics, library
from devgraph.compiler.read.cuda.library import BOOL, THREAD_BLOCK
from devgraph.compiler.read.cuda.overloads import may_be_object
from devgraph.compiler.read.cuda.program import Overloads
from devgraph.compiler.read.cuda.types import Types
from devgraph.compiler.read.literals import read_literal
from devgraph.compiler.read.values import after, constant, convert, known_number, load

_ASSIGNMENTS = ("=", "+=", "-=", "*=", "/=", "%=", "&=", "|=", "^=", "<<=", ">>=")
_CASTS = ("static_cast", "reinterpret_cast", "const_cast")


class Expressions(Types):
    @abstractmethod
    def call(
        self,
        found: Overloads,
        args: Sequence[ir.Expression],
        effects: int,
        this: ir.Expression | None = None,
    ) -> ir.Expression:
        """Calls a function. `effects` is what that count was before the arguments."""

    @abstractmethod
    def operator(self, op: str, effects: int, *operands: ir.Expression) -> ir.Expression | None:
        """Calls the user's own operator, if one applies."""

    def _wrote(self, target: ir.Expression | None = None) -> None:
        variable = target and ir.owner(target)
        super()._wrote(None if variable and variable.type.leaf.space != "private" else target)

    def address(self, value: ir.Expression, of: Type) -> ir.Expression:
        """Returns the pointer that stands for a reference to an `of`, bound to a value."""
        to = pointer(of)
        if value.type.plain == of.plain:
            match value:
                case ir.Element(index=ir.Constant(lanes=(0,))):
                    return convert(value.pointer, to)
                case _ if ir.is_place(value):
                    return convert(ir.AddressOf(pointer(value.type), value), to)
                case ir.Conditional(yes=ir.Load(place=yes), no=ir.Load(place=no)):
                    sides = self.address(yes, of), self.address(no, of)
                    return ir.Conditional(to, value.test, *sides)
        if self.function is None or may_be_object(value):
            raise Refusal("a reference to what may be an object")
        place = self.temporary(of.plain)
        store = ir.Assign(of.plain, "", place, convert(value, of))
        return after([store], self.address(place, of))

    def expression(self) -> ir.Expression:
        value = super().expression()
        if isinstance(value, ir.Comma) and self.program.catalog.declares("operator,"):
            raise Refusal("the comma is overloaded")
        return value

    def assignment(self) -> ir.Expression:
        effects = self.effects
        target = self._conditional()
        if self.peek() not in _ASSIGNMENTS:
            return target
        at, op, writes = self.here(), self.take().text, self.effects > effects
        braced = self.peek() == "{" and op == "="
        value = self.compound_literal(target.type.plain) if braced else self.assignment()
        if op != "=" and (called := self.operator(op, effects, target, value)):
            return called
        if op != "=" and HALF in (target.type.plain, value.type.plain):
            if not target.type.is_real:
                raise Refusal("a __half is converted to an integer")
            value = convert(value, target.type)
        if op[:-1] in SHIFTS and known_number(load(value)) not in range(32):
            if writes:
                raise Refusal("the target of a shift would have its effects twice")
            op, value = "=", self._shift(op[:-1], target, value, effects)
        steps: list[ir.Expression] = []
        if writes:
            # C++17 evaluates the right side first.
            value = self._in_order(
                [value, ir.AddressOf(pointer(target.type), target)], effects, steps
            )[0]
        self._wrote(target)
        return after(steps, operators.assign(op[:-1], target, value, at))

    def _conditional(self) -> ir.Expression:
        test = self._binary(1)
        if not self.accept("?"):
            return test
        yes = load(self.expression())
        self.expect(":")
        no = load(self.assignment())
        # OpenCL C takes no float for the test.
        test = convert(test, BOOL) if test.type.is_real else test
        chosen = operators.conditional(test, yes, no)
        return convert(chosen, yes.type) if yes.type == no.type else chosen

    def _binary(self, lowest: int) -> ir.Expression:
        effects, left = self.effects, self._unary()
        while (level := PRECEDENCE.get(self.peek(), 0)) >= lowest:
            at, op = self.here(), self.take().text
            after_left, right = self.effects, self._binary(level + 1)
            if called := self.operator(op, effects, left, right):
                left = called
                continue
            if (left.type.plain is HALF) != (right.type.plain is HALF):
                raise Refusal("a __half meets another type")
            steps: list[ir.Expression] = []
            if op not in LOGICAL:
                left, right = self._in_order([left, right], effects, steps)
            if op in SHIFTS:
                left = self._shift(op, left, right, after_left)
            else:
                left = operators.binary(op, left, right, at)
            left = after(steps, convert(left, BOOL) if op in (*COMPARISONS, *LOGICAL) else left)
        return left

    def _shift(
        self, op: str, value: ir.Expression, count: ir.Expression, effects: int
    ) -> ir.Expression:
        """The count is needed twice, so one with effects is first stored."""
        steps: list[ir.Expression] = []
        count, _ = self._in_order([count, count], effects, steps)
        return after(steps, intrinsics.shift(op, value, count, self.here(-1)))

    def _unary(self) -> ir.Expression:
        op, effects = self.peek(), self.effects
        if op == "(" and self.at_type(1) and (of := self.attempt(self._type_in_parentheses)):
            if self.peek() == "{":
                return self._postfix(self.compound_literal(of))
            return convert(self._unary(), of, explicit=True)
        if self.accept("alignof"):
            return constant(ULONG, self._type_in_parentheses().align)
        if self.accept("sizeof"):
            return constant(ULONG, self._measured().size)
        if op not in ("+", "-", "~", "!", "++", "--", "*", "&"):
            return self._postfix(self._primary())
        self.take()
        at, operand = self.here(-1), self._unary()
        if called := self.operator(op, effects, operand):
            return called
        if op == "*":
            return element(operand, at)
        if op == "&" and ir.is_place(operand):
            return ir.AddressOf(pointer(operand.type), operand)
        if op in ("++", "--"):
            self._wrote(operand)
            return operators.increment(op, operand, postfix=False)
        if op == "&":
            raise Refusal("the address of a value")
        value = operators.unary(op, operand)
        return convert(value, BOOL) if op == "!" else value

    def _measured(self) -> Type:
        if not (of := self.attempt(self._type_in_parentheses)):
            value = self._unary()
            if (of := value.type).inner and isinstance(value, (ir.Conditional, ir.Comma)):
                raise Refusal("the size of what may be an array")
        if of == THREAD_BLOCK:
            raise Refusal("the size of a thread_block")
        return of

    def _type_in_parentheses(self) -> Type:
        self.expect("(")
        of = self.type_name()
        self.expect(")")
        return of

    def _primary(self) -> ir.Expression:
        token, effects = self.token, self.effects
        if token.kind in ("number", "char"):
            self.take()
            if token.kind == "char":
                return constant(number("char"), read_literal("char", token.text)[0])
            value, of = read_literal("number", token.text.replace("'", ""))
            if of.name == "half":
                raise Refusal("C++ has no such literal")
            return constant(of, value)
        if token.kind == "string" or token.text in ("(", "true", "false"):
            return super()._primary()
        if self.accept("nullptr"):
            return library.NULL
        if token.text == "this" and "this" in self.names:
            this: ir.Expression = self.names[self.take().text]
            return this
        if token.text in _CASTS:
            return self._named_cast()
        if self.at_type():
            return self._constructed(self.specifiers().type)
        if token.text in intrinsics.QUERIES and token.text not in self.names:
            return self._query()
        meaning = self.meaning()
        self.program.reads_warp_size |= meaning is library.WARP_SIZE
        if isinstance(meaning, ir.Expression):
            return meaning
        assert isinstance(meaning, Overloads)
        own = self.names.get("this") if meaning.owner else None
        return self.call(
            meaning, self.call_arguments(), effects, own and element(own, self.here(-1))
        )

    def call_arguments(self) -> list[ir.Expression]:
        """Parses the parentheses of a call. Places stay places, since a reference may want them."""
        self.expect("(")
        args = [] if self.peek() == ")" else self._list()
        self.expect(")")
        return args

    def _named_cast(self) -> ir.Expression:
        self.take()
        self.expect("<")
        found = self.declarator(self.specifiers(), named=False)
        if not self.close_angle():
            raise Refusal("expected a type")
        args = self.call_arguments()
        if len(args) != 1 or found.storage:
            raise Refusal("a cast to a reference")
        return convert(args[0], found.type, explicit=True)

    def _constructed(self, of: Type) -> ir.Expression:
        """Parses what follows the type in `float(x)`, `T()` or `float2{x, y}`."""
        if self.peek() == "{":
            return load(self.compound_literal(of))
        args = self.call_arguments()
        if len(args) == 1:
            return convert(args[0], of, explicit=True)
        if args:
            raise Refusal("a constructor")
        if not of.record:
            return convert(constant(INT, 0), of)
        self.tokens[self.index - 2 : self.index] = [self.token._replace(text=t) for t in "{}"]
        self.index -= 2
        return load(self.compound_literal(of))

    def _query(self) -> ir.Expression:
        at, name = self.here(), self.take().text
        self.expect(".")
        if (axis := self.name()) not in ("x", "y", "z") or self.program.catalog.declares(name):
            raise Refusal(f"unknown member of '{name}'")
        return intrinsics.query(name, "xyz".index(axis), at)

    def _postfix(self, value: ir.Expression) -> ir.Expression:
        while (op := self.peek()) in ("[", "(", ".", "->", "++", "--"):
            at, effects = self.here(), self.effects
            if op == "(":
                value = self._method_call(value, "operator()")
                continue
            self.take()
            if op == "[":
                index = self.expression()
                self.expect("]")
                if value.type.record:
                    value = self.call(self._methods(value, "operator[]"), [index], effects, value)
                else:
                    value = self._subscript(value, index, effects)
            elif op in ("++", "--"):
                self._wrote(value)
                value = operators.increment(op, value, postfix=True)
            else:
                value = self._member(element(value, at) if op == "->" else value, self.name())
        return value

    def _subscript(self, base: ir.Expression, index: ir.Expression, effects: int) -> ir.Expression:
        """C++17 evaluates the pointer first."""
        steps: list[ir.Expression] = []
        if base.type.is_vector:
            raise Refusal("a part of a thread_block")
        if base.type.kind == "pointer" and not isinstance(base, ir.Reference):
            base, index = self._in_order([base, index], effects, steps)
        return subscript(after(steps, base), index, self.here(-1))

    def _member(self, whole: ir.Expression, name: str) -> ir.Expression:
        if whole.type.plain == THREAD_BLOCK:
            if self.call_arguments() or not isinstance(load(whole), (ir.Constant, ir.Load)):
                raise Refusal("a thread_block's member with effects")
            return intrinsics.block_member(name, self.here(-1))
        record = whole.type.record
        if record and name in self.program.members.get(record, {}):
            return self._method_call(whole, name)
        found = member(whole, name)
        if found.type.kind == "array" and not ir.is_place(found):
            raise Refusal("an array in a value")
        return found

    def _methods(self, whole: ir.Expression, name: str) -> Overloads:
        record = whole.type.record
        found = self.program.members.get(record, {}).get(name) if record else None
        if not isinstance(found, Overloads):
            raise Refusal(f"'{whole.type}' has no function '{name}'")
        return found

    def _method_call(self, whole: ir.Expression, name: str) -> ir.Expression:
        effects, found = self.effects, self.with_arguments(self._methods(whole, name))
        return self.call(found, self.call_arguments(), effects, whole)
