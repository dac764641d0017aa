"""Forms: sums of products of integer unknowns, such as `4 * n * global_id(1) + 4 * global_id(0)`.

A form is a mathematical integer, which never wraps around. Forms that are equal as polynomials
compare equal.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Literal, NamedTuple, TypeAlias


class Interval(NamedTuple):
    """The integers from `low` to `high`, both included."""

    low: int
    high: int


@dataclass(frozen=True, slots=True)
class Symbol:
    """An unknown that is fixed for a work-item, or for one pass of a loop.

    Attributes:
        name: A query such as "global_id(0)" or "num_groups(1)", "argument(2)" for the kernel's
            third parameter, or "pass(0)" for the number of passes that a loop has completed.
        limits: The values that it can have in any launch.
    """

    name: str
    limits: Interval

    def __str__(self) -> str:
        return self.name


Operator: TypeAlias = Literal["div", "mod", "min", "max", "at_least"]


@dataclass(frozen=True, slots=True)
class Operation:
    """A function of two forms that is no polynomial, and so stands as an unknown of its own.

    "div" and "mod" round down as Python does, and count a divisor below 1 as 1. "at_least" is 1 if
    `left >= right`, and otherwise 0.
    """

    op: Operator
    left: Form
    right: Form

    def __str__(self) -> str:
        return f"{self.op}({self.left}, {self.right})"


Factor: TypeAlias = Symbol | Operation
Product: TypeAlias = tuple[Factor, ...]
# What is known of some symbols, by their names.
Limits: TypeAlias = Mapping[str, Interval]


class Form:
    """A polynomial, which is never changed.

    Attributes:
        terms: The coefficient of each product, which is never zero. The empty product is 1.
        weight: How many terms and factors it has, those inside its operations included.
    """

    __slots__ = ("_hash", "terms", "weight")

    def __init__(self, terms: Mapping[Product, int]) -> None:
        self.terms = {product: times for product, times in terms.items() if times}
        self.weight: int = len(self.terms) + sum(
            1 if isinstance(factor, Symbol) else factor.left.weight + factor.right.weight + 1
            for product in self.terms
            for factor in product
        )
        self._hash = hash(frozenset(self.terms.items()))

    @staticmethod
    def of(value: Form | Factor | int) -> Form:
        if isinstance(value, Form):
            return value
        return Form({(): value} if isinstance(value, int) else {(value,): 1})

    @property
    def constant(self) -> int | None:
        """Its value, if it has no unknown."""
        return None if any(self.terms) else self.terms.get((), 0)

    def symbols(self) -> Iterator[Symbol]:
        for product in self.terms:
            for factor in product:
                if isinstance(factor, Symbol):
                    yield factor
                else:
                    yield from factor.left.symbols()
                    yield from factor.right.symbols()

    def linear(self, symbol: Symbol) -> tuple[Form, Form] | None:
        """Returns the `slope` and `rest` of `slope * symbol + rest`, if neither has the symbol."""
        slope = Form({_without(p, symbol): n for p, n in self.terms.items() if symbol in p})
        rest = Form({p: n for p, n in self.terms.items() if symbol not in p})
        return None if symbol in (*slope.symbols(), *rest.symbols()) else (slope, rest)

    def bounds(self, limits: Limits) -> Interval:
        """Returns an interval that holds all its values. It is exact if each symbol has one."""
        low = high = 0
        for product, times in self.terms.items():
            least = most = times
            for factor in product:
                ends = _bounds(factor, limits)
                corners = [a * b for a in (least, most) for b in ends]
                least, most = min(corners), max(corners)
            low, high = low + least, high + most
        return Interval(low, high)

    def __add__(self, other: Form | int) -> Form:
        terms = dict(self.terms)
        for product, times in Form.of(other).terms.items():
            terms[product] = terms.get(product, 0) + times
        return Form(terms)

    def __neg__(self) -> Form:
        return self * -1

    def __sub__(self, other: Form | int) -> Form:
        return self + -other

    def __mul__(self, other: Form | int) -> Form:
        if isinstance(other, int):
            return Form({product: times * other for product, times in self.terms.items()})
        terms: dict[Product, int] = {}
        for left, a in self.terms.items():
            for right, b in other.terms.items():
                for product, sign in _canonical(left + right):
                    terms[product] = terms.get(product, 0) + sign * a * b
        return Form(terms)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Form) and self.terms == other.terms

    def __hash__(self) -> int:
        return self._hash

    def __repr__(self) -> str:
        terms = sorted((not p, " * ".join(map(str, p)), n) for p, n in self.terms.items())
        parts = (f"{n} * {text}" if text and n != 1 else text or str(n) for _, text, n in terms)
        return " + ".join(parts).replace("+ -", "- ").replace("- 1 * ", "- ") or "0"


def _each_axis(query: str, least: int) -> tuple[Symbol, ...]:
    return tuple(Symbol(f"{query}({axis})", Interval(least, 2**63 - 1)) for axis in range(3))


GLOBAL_ID, LOCAL_ID, GROUP_ID = (_each_axis(q, 0) for q in ("global_id", "local_id", "group_id"))
LOCAL_SIZE, NUM_GROUPS = (_each_axis(query, 1) for query in ("local_size", "num_groups"))


def operation(op: Operator, left: Form, right: Form | int) -> Form:
    right = Form.of(right)
    if op in ("div", "mod") and right.constant == 1:
        return left if op == "div" else Form.of(0)
    factor = Operation(op, left, right)
    if left.constant is None or right.constant is None:
        return Form.of(factor)
    return Form.of(_bounds(factor, {}).low)


def _canonical(product: Product) -> Iterator[tuple[Product, int]]:
    """Yields products with their signs, whose sum is this one, each in a fixed order.

    `group_id * local_size` becomes `global_id - local_id`, so a global id that a kernel has spelled
    out is the same form as one that it asked for.
    """
    if len(product) > 1:
        for axis, (group, size) in enumerate(zip(GROUP_ID, LOCAL_SIZE, strict=True)):
            if group in product and size in product:
                rest = _without(_without(product, group), size)
                yield from _canonical((*rest, GLOBAL_ID[axis]))
                yield from ((p, -sign) for p, sign in _canonical((*rest, LOCAL_ID[axis])))
                return
        product = tuple(sorted(product, key=str))
    yield product, 1


def _without(product: Product, factor: Factor) -> Product:
    at = product.index(factor)
    return product[:at] + product[at + 1 :]


def _bounds(factor: Factor, limits: Limits) -> Interval:
    if isinstance(factor, Symbol):
        return limits.get(factor.name, factor.limits)
    left, right = factor.left.bounds(limits), factor.right.bounds(limits)
    if factor.op in ("min", "max"):
        pick = min if factor.op == "min" else max
        return Interval(pick(left.low, right.low), pick(left.high, right.high))
    if factor.op == "at_least":
        return Interval(int(left.low >= right.high), int(left.high >= right.low))
    least, most = max(right.low, 1), max(right.high, 1)
    quotients = [a // b for a in left for b in (least, most)]
    if factor.op == "div":
        return Interval(min(quotients), max(quotients))
    if least == most and min(quotients) == max(quotients):
        return Interval(left.low % most, left.high % most)
    return Interval(0, most - 1)
