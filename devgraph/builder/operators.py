"""The functions that expressions and views are made of, each with the name that a file stores.

Stored graphs depend on these names and on what each one computes, so an entry must never change.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

from devgraph.backend import ArgumentError
from devgraph.builder import slicing
from devgraph.engine.ir.cells import gather
from devgraph.engine.ir.views import elements
from devgraph.runtime import scalars
from devgraph.runtime.layout import ScratchSerial, Span, describe
from devgraph.runtime.messages import refusal

MAX_INT_BITS = 1 << 16


class Operator(NamedTuple):
    """`operands` has a letter for each: "n" a number, "s" a span, "d" a dtype and "t" a text.

    The last letter also stands for any further operands.
    """

    function: Callable[..., Any]
    operands: str

    def kind(self, position: int) -> str:
        return self.operands[min(position, len(self.operands) - 1)]


def _arithmetic(symbol: str, function: Callable[..., object]) -> Operator:
    def evaluate(*operands: object) -> object:
        try:
            if type(operands[0]) is not tuple and type(operands[-1]) is not tuple:
                return function(*operands)
            raise TypeError("a vector has no arithmetic")
        except (ArithmeticError, TypeError) as error:
            formula = f" {symbol} ".join(map(describe, operands))
            raise refusal(error, f"cannot compute {formula}: {error}") from None

    return Operator(evaluate, "n")


def _power(base: Any, exponent: Any) -> Any:
    # Python would go on computing a huge int for as long as there is memory.
    exact = isinstance(base, int) and isinstance(exponent, int)
    if exact and (base.bit_length() - 1) * exponent > MAX_INT_BITS and base:
        raise OverflowError("the result is too large")
    return base**exponent


def _pick(prefer: Callable[[Any, Any], bool], left: Any, right: Any) -> Any:
    return right if prefer(right, left) or right != right else left


def check_apart(label: str, written: int, *spans: Span) -> None:
    """Raises if one of the first `written` spans overlaps any other."""
    all_ends: dict[int, list[float]] = {}  # How far the spans that are read, and written, reach.
    for (start, nbytes, serial, _), number in sorted(zip(spans, range(len(spans)), strict=True)):
        is_written, memory = number < written, id(serial) if type(serial) is ScratchSerial else 0
        ends = all_ends.setdefault(memory, [-math.inf, -math.inf])
        if nbytes and start < (max(ends) if is_written else ends[True]):
            raise ArgumentError(
                f"{label}: a buffer in out would overlap another of its buffers. To work in place, "
                "record it with one parameter as both the argument and out"
            )
        ends[is_written] = max(ends[is_written], start + nbytes)


def checked_span(check: None, span: Span) -> Span:
    """The function of a cell that is `span`, and keeps the cell `check` in use."""
    return span


_BINARY: dict[str, Callable[[Any, Any], Any]] = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "/": operator.truediv,
    "//": operator.floordiv,
    "%": operator.mod,
    "**": _power,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
    "==": operator.eq,
    "minimum": partial(_pick, operator.lt),
    "maximum": partial(_pick, operator.gt),
}

OPERATORS = {
    **{symbol: _arithmetic(symbol, function) for symbol, function in _BINARY.items()},
    "negate": _arithmetic("-", operator.neg),
    "vector": Operator(gather, "n"),
    # Views.
    "slice": Operator(slicing.slice_span, "nnns"),
    "row": Operator(slicing.row_span, "nnns"),
    "regroup": Operator(slicing.regrouped_span, "nns"),
    "rows": Operator(slicing.rows, "s"),
    "elements": Operator(elements, "ns"),
    "from end": Operator(slicing.from_end, "n"),
    # Only recorded lazy functions use these.
    "&": Operator(operator.and_, "n"),
    "|": Operator(operator.or_, "n"),
    "^": Operator(operator.xor, "n"),
    "narrowed": Operator(scalars.narrowed, "n"),
    "rounded": Operator(scalars.rounded, "dn"),
    "float64 bits": Operator(scalars.float64_bits, "n"),
    "apart": Operator(check_apart, "tns"),
    "checked": Operator(checked_span, "ns"),
}
