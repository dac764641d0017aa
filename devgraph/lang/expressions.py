"""Translates Python's expressions."""

from __future__ import annotations

import ast
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import partial, reduce
from types import CodeType

import numpy as np

from devgraph.backend import DeviceInfo
from devgraph.compiler import ir
from devgraph.compiler.ir.types import Refusal
from devgraph.compiler.locations import Location
from devgraph.lang.captures import Function, Items, Missing, Slot, path_of
from devgraph.lang.flow import Edge, Flow, Names
from devgraph.lang.refusals import unsupported
from devgraph.lang.values import (
    BOOL,
    FLOAT64,
    INT64,
    Array,
    Number,
    Static,
    Tuple,
    Unusable,
    Value,
    as_integer,
    as_number,
    numbers_in,
    truth_value,
    weak_int,
    with_numbers,
)
from devgraph.runtime.layout import DType

SYMBOLS: dict[type[ast.AST], str] = {
    ast.Add: "+", ast.Sub: "-", ast.Mult: "*", ast.Div: "/", ast.FloorDiv: "//", ast.Mod: "%",
    ast.Pow: "**", ast.BitAnd: "&", ast.BitOr: "|", ast.BitXor: "^", ast.LShift: "<<",
    ast.RShift: ">>", ast.UAdd: "+", ast.USub: "-", ast.Invert: "~", ast.Eq: "==", ast.NotEq: "!=",
    ast.Lt: "<", ast.LtE: "<=", ast.Gt: ">", ast.GtE: ">=",
}  # fmt: skip
# Compilers limit how deep parentheses go, so a long sum is cut after this many terms.
_MAX_TERMS = 16

Thunk = Callable[[], Value]


@dataclass(slots=True)
class Frame:
    """One call of a function, which is being inlined.

    Attributes:
        lines: Those of its file.
        line: The one that is being translated.
        names: What its variables hold at this point of the present path.
        types: For each variable, a value that shows the type that it has to keep.
        loops: For each open loop, the paths that leave it and those that go round again.
        returns: Each has one name, "return".
    """

    function: Function
    line: int
    lines: list[str] = field(default_factory=list)
    names: Names = field(default_factory=dict)
    types: Names = field(default_factory=dict)
    loops: list[tuple[list[Edge], list[Edge]]] = field(default_factory=list)
    returns: list[Edge] = field(default_factory=list)

    @property
    def code(self) -> CodeType:
        return self.function.code


class Expressions(Flow):
    """After a `Refusal`, `frames` still say where it was raised.

    Attributes:
        slots: The argument that each captured `Slot` has become.
        target: The name that the present statement assigns to, for the arrays that it makes.
    """

    def __init__(self, real: DType, checks: bool, info: DeviceInfo) -> None:
        super().__init__(real, checks)
        self.info, self.target = info, "array"
        self.frames: list[Frame] = []
        self.slots: list[Value] = []

    @property
    def frame(self) -> Frame:
        return self.frames[-1]

    @property
    def at(self) -> Location:
        frame = next(each for each in reversed(self.frames) if not each.function.is_own)
        return Location(frame.code.co_filename, frame.line)

    def call(self, node: ast.Call) -> Value:
        raise NotImplementedError

    def expand(self, function: Function, args: list[Value], keywords: Names) -> Value:
        """Inlines a function."""
        raise NotImplementedError

    def in_order(self, thunks: Iterable[Thunk]) -> list[Value]:
        """Evaluates from left to right: what came before a change to memory is pinned first."""
        values: list[Value] = []
        for thunk in thunks:
            effects, start = self.effects, len(self.body)
            value = thunk()
            if effects != self.effects:
                with self.apart() as pins:
                    values = list(map(self.pinned, values))
                self.body[start:start] = pins
            values.append(value)
        return values

    def values(self, nodes: Iterable[ast.expr]) -> list[Value]:
        return self.in_order(partial(self.value, node) for node in nodes)

    def value(self, node: ast.expr) -> Value:
        frame = self.frame
        outer, frame.line = frame.line, node.lineno
        value = self._value(node)
        if isinstance(value, Number) and value.dtype == FLOAT64 and not self.info.float64:
            raise Refusal("this device has no float64; use float32")
        frame.line = outer
        return value

    def _value(self, node: ast.expr) -> Value:
        outer = self.frame.function.outer
        if (path := path_of(node)) in outer:
            return self.captured(outer[path or ()], node)
        match node:
            case ast.Constant(value=constant) if not isinstance(constant, complex | bytes):
                return self.captured(constant, node)
            case ast.Name(id=name):
                value = self.frame.names.get(name, Unusable())
                if isinstance(value, Unusable):
                    raise Refusal(f"variable {name!r} {value.why}")
                return value
            case ast.Tuple():
                return Tuple(tuple(self.values(node.elts)))
            case ast.Subscript() | ast.Attribute():
                part = self.part(node)
                return self.settled(part) if isinstance(part, Array) else part
            case ast.BinOp():
                return self._chain(node)
            case ast.UnaryOp(op=ast.Not()):
                return self.negation(self.truth(node.operand))
            case ast.UnaryOp():
                return self.unary(SYMBOLS[type(node.op)], as_number(self.value(node.operand)))
            case ast.BoolOp():
                return self._logical(node.op, [partial(self.value, each) for each in node.values])
            case ast.Compare():
                return self._comparisons(self.value(node.left), node.ops, node.comparators)
            case ast.IfExp():
                sides = partial(self.value, node.body), partial(self.value, node.orelse)
                return self.choose(self.truth(node.test), *sides)
            case ast.Call():
                return self.call(node)
        raise unsupported(node)

    def captured(self, value: object, node: ast.expr | None = None) -> Value:
        """Returns what stands for a literal, or for something that `Captures` has read."""
        if isinstance(value, Missing):
            raise Refusal(f"{ast.unparse(node) if node else 'a default'}: {value.why}")
        if isinstance(value, Slot):
            return self.slots[value.place]
        if isinstance(value, Items):
            return Tuple(tuple(self.captured(item, node) for item in value.items), value.names)
        if isinstance(value, int | float | np.number | np.bool_):
            return self.constant(value)
        if isinstance(value, np.ndarray | list):
            raise Refusal(
                f"a kernel cannot read a {type(value).__name__} on the host; upload it with "
                "device.asarray, or make it a tuple of constants"
            )
        return Static(value)

    # Parts of things.

    def part(self, node: ast.Subscript | ast.Attribute, writes: bool = False) -> Value:
        """Leaves an element unread, so that it can also be written."""
        whole = self.value(node.value)
        if writes and isinstance(whole, Tuple):
            raise Refusal("a tuple cannot be changed; make a new one, or use lang.private_array")
        if isinstance(node, ast.Attribute):
            return self._attribute(whole, node.attr)
        whole, index = self.followed(whole, partial(self.value, node.slice))
        if isinstance(whole, Tuple):
            return self._item(whole, as_integer(index, "an index"))
        if not isinstance(whole, Array):
            raise Refusal(f"only arrays and tuples can be indexed, got {whole}")
        if isinstance(index, Static) and isinstance(index.value, str):
            return self.field(whole, index.value)
        for each in node.slice.elts if isinstance(node.slice, ast.Tuple) else [node.slice]:
            match each:
                case ast.UnaryOp(op=ast.USub(), operand=ast.Constant(value=int(count))) if count:
                    raise Refusal(f"indices do not wrap around; write the axis's length - {count}")
        return self.indexed(whole, index)

    def _attribute(self, whole: Value, name: str) -> Value:
        if isinstance(whole, Array):
            # As in NumPy, an array's own attributes hide its fields.
            hidden = whole.shape and hasattr(np.ndarray, name)
            if name in (whole.dtype.names or ()) and not hidden:
                return self.field(whole, name)
            if name in ("shape", "ndim"):
                return Tuple(whole.shape) if name == "shape" else weak_int(len(whole.shape))
            if name == "size":
                return reduce(partial(self.binary, "*"), whole.shape or [weak_int(1)])
            if name != "dtype" and whole.dtype.names:
                return self.field(whole, name)
        if isinstance(whole, Array | Number) and name == "dtype":
            return Static(whole.dtype)
        if isinstance(whole, Tuple) and name in whole.names:
            return whole.items[whole.names.index(name)]
        if isinstance(whole, Static):
            if isinstance(whole.value, np.dtype) and name in ("type", "itemsize", "kind"):
                return self.captured(getattr(whole.value, name))
            raise Refusal(
                f"cannot read {name!r} of {whole} here; name a captured object's attribute "
                f"directly, as in config.{name}, or use a named tuple"
            )
        cure = "use operators, casts and math in place of a method"
        if isinstance(whole, Array):
            cure = "it has shape, ndim, size and dtype; write a loop in place of a method"
        raise Refusal(f"{whole} has no attribute {name!r} in a kernel; {cure}")

    def _item(self, whole: Tuple, index: Number) -> Value:
        items = whole.items
        if index.constant is not None or not items:
            if index.constant not in range(-len(items), len(items)):
                raise Refusal(f"the index is outside {whole}")
            return items[int(index.constant)]
        index = self.pin(self.cast(index, INT64), "index")
        if self.checks:
            self.do(self.axis_test(str(whole), index, weak_int(len(items)), False))

        def between(start: int, stop: int) -> Value:
            if stop - start == 1:
                return items[start]
            middle = (start + stop) // 2
            halves = partial(between, start, middle), partial(between, middle, stop)
            return self.choose(self.compare("<", index, weak_int(middle)), *halves)

        return between(0, len(items))

    # Operators.

    def operate(self, op: ast.operator, left: Value, right: Value) -> Value:
        if type(op) not in SYMBOLS:
            raise unsupported(op)
        return self.binary(SYMBOLS[type(op)], as_number(left), as_number(right))

    def _chain(self, last: ast.BinOp) -> Value:
        """Goes along `a + b + c` with no recursion."""
        chain = [last]
        while isinstance(chain[-1].left, ast.BinOp):
            chain.append(chain[-1].left)
        value = self.value(chain[-1].left)
        for count, node in enumerate(reversed(chain), 1):
            value = self.operate(node.op, *self.followed(value, partial(self.value, node.right)))
            value = value if count % _MAX_TERMS else self.pinned(value)
        return value

    def followed(self, first: Value, second: Thunk) -> list[Value]:
        return self.in_order([lambda: first, second])

    def truth(self, node: ast.expr) -> Number:
        """Evaluates a test. The operands of its `and` and `or` need no common type."""
        if isinstance(node, ast.BoolOp):
            return as_number(self._logical(node.op, [partial(self.truth, n) for n in node.values]))
        return self.is_true(self.value(node))

    def is_true(self, value: Value) -> Number:
        if isinstance(value, Static | Tuple):
            return truth_value(value.value if isinstance(value, Static) else value.items)
        return self.cast(as_number(value), BOOL, True)

    def _logical(self, op: ast.boolop, operands: Sequence[Thunk]) -> Value:
        first, is_or = operands[0](), isinstance(op, ast.Or)
        if len(operands) == 1:
            return first
        if isinstance(first, Number) and first.dtype == BOOL:
            # Where the first operand is the result, its value is known.
            test, first = first, truth_value(is_or, first.weak)
        else:
            test = self.is_true(first := self.pinned(first))
        sides = (lambda: first), partial(self._logical, op, operands[1:])
        return self.choose(test, *(sides if is_or else sides[::-1]))

    def _comparisons(self, left: Value, ops: Sequence[ast.cmpop], nodes: list[ast.expr]) -> Value:
        left, right = self.followed(left, partial(self.value, nodes[0]))
        if len(ops) == 1:
            return self._comparison(ops[0], left, right)
        right = self.pinned(right)
        rest = partial(self._comparisons, right, ops[1:], nodes[1:])
        return self._logical(ast.And(), [partial(self._comparison, ops[0], left, right), rest])

    def _comparison(self, op: ast.cmpop, left: Value, right: Value) -> Number:
        opposites = {ast.NotIn: ast.In, ast.IsNot: ast.Is, ast.NotEq: ast.Eq}
        if isinstance(left, Number) and isinstance(right, Number) and type(op) in SYMBOLS:
            return self.compare(SYMBOLS[type(op)], left, right)
        if type(op) in opposites:
            return self.negation(self._comparison(opposites[type(op)](), left, right))
        if isinstance(op, ast.In) and isinstance(right, Tuple):
            left = self.pinned(left)
            return self._equalities("|", [(left, item) for item in right.items])
        if isinstance(op, ast.Eq) and isinstance(left, Tuple) and isinstance(right, Tuple):
            if len(left.items) != len(right.items):
                return truth_value(False)
            return self._equalities("&", zip(left.items, right.items, strict=True))
        if isinstance(op, ast.Is | ast.Eq) and Static in (type(left), type(right)):
            if not (isinstance(left, Static) and isinstance(right, Static)):
                return truth_value(False)
            equal = isinstance(op, ast.Eq) and left.value == right.value
            return truth_value(equal is True or left == right)
        raise Refusal(
            f"cannot compare {left} with {right} in this way. Compare numbers with ==, < and the "
            "like, use `is` for None, and `in` for a tuple"
        )

    def _equalities(self, op: str, pairs: Iterable[tuple[Value, Value]]) -> Number:
        """Whether any pair is equal, if `op` is "|", or every pair, if it is "&"."""
        decided = truth_value(op == "|")
        found = self.negation(decided)
        for pair in pairs:
            equal = self.cast(self._comparison(ast.Eq(), *pair), BOOL, True)
            if equal == decided:
                return decided
            if equal.constant is None:
                found = self.pin(self.binary(op, found, equal))
        return found

    def choose(self, test: Number, *sides: Thunk) -> Value:
        """Evaluates the first side if a bool is true, and otherwise the second."""
        if test.constant is not None:
            return sides[not test.constant]()
        values, bodies = [], []
        for side in sides:
            with self.apart() as body:
                values.append(side())
            bodies.append(body)
        if isinstance(like := self.unified(values), Unusable):
            raise Refusal(f"the result {like.why}")
        if not any(bodies):
            test = self.pin(test) if len(numbers_in(like)) > 1 else test
            pairs = zip(*map(numbers_in, values), strict=True)
            return with_numbers(like, lambda _: self.select(test, *next(pairs)))
        edges = [Edge(ir.Compound(self.at, ()), {"t": value}) for value in values]
        result = self.merge(edges, {})["t"]
        blocks = (ir.Compound(self.at, (*b, e.slot)) for b, e in zip(bodies, edges, strict=True))
        self.body.append(ir.If(self.at, test.expression, *blocks))
        return result
