"""The state of a running trace, and the stand-in for a Python float during one."""

from __future__ import annotations

import itertools
import operator
import threading
from collections.abc import Callable
from typing import Any, NoReturn

import numpy as np

from devgraph.backend import ArgumentError, StateError

clock = itertools.count()
"""Orders recorded operations and the starts of traces."""


class _Running(threading.local):
    trace: Trace | None = None


running = _Running()


class Trace:
    """One run of a function on placeholders.

    A feed is a buffer or a number that each call supplies. The feeds of a trace are the function's
    run-time arguments, followed by the numbers derived from them. `to_array` makes an array of a
    NumPy value that meets one of those numbers, given the name of the operation.
    """

    def __init__(
        self, name: str, arguments: int, to_array: Callable[[object, str], object]
    ) -> None:
        self.name = name
        self.to_array = to_array
        self.arguments = arguments
        self.start = next(clock)
        self.outer: Trace | None = running.trace
        """The trace that goes on around this one, as around the body of a loop."""
        self.read: Callable[[Any], Any] | None = None
        """If its arrays may be read while it runs, this gives the array that one stands for."""
        self.is_transform = False
        """Whether a transform such as `grad` will rewrite what it records."""
        self.derived: list[tuple[Callable[..., float], tuple[Number | float, ...]]] = []
        self._feeds: dict[tuple[object, ...], int] = {}

    def run(self, function: Callable[[], object]) -> object:
        """Calls `function` with this trace active.

        This is not a context manager, because an interrupt could skip its `__exit__`.
        """
        outer = running.trace
        try:
            running.trace = self
            return function()
        finally:
            running.trace = outer

    @property
    def active(self) -> bool:
        trace = running.trace
        while trace is not None and trace is not self:
            trace = trace.outer
        return trace is self

    @property
    def in_transform(self) -> bool:
        return self.is_transform or (self.outer is not None and self.outer.in_transform)

    def derive(self, function: Callable[..., float], *args: Number | float) -> Number:
        for arg in args:
            if isinstance(arg, Number) and not arg.trace.active:
                raise arg.trace.no_value()
        kind = type(function(*[(python_kind(arg) or float)(1) for arg in args]))
        key = (function, *(arg.feed if isinstance(arg, Number) else repr(arg) for arg in args))
        if key not in self._feeds:
            self.derived.append((function, args))
            self._feeds[key] = self.arguments + len(self.derived) - 1
        return Number(self, self._feeds[key], kind)

    def fill(self, arguments: Any) -> list[Any]:
        """The value of every feed, given those of the arguments."""
        feeds = list(arguments)
        for function, args in self.derived:
            feeds.append(function(*[feeds[a.feed] if isinstance(a, Number) else a for a in args]))
        return feeds

    def no_value(self) -> StateError:
        if not self.active:
            return StateError(
                f"lazy: this depends on a placeholder for an argument of {self.name}, so it has no "
                "value: that tracer has escaped from the call that made it. Return it from the "
                "function instead of storing it; grad takes has_aux=True for that"
            )
        return StateError(
            f"lazy: this depends on a placeholder for an argument of {self.name}, so it has no "
            "value: lazy traces a function once and replays it for other values. Branch with "
            "lazy.where or lazy.cond, slice with lazy.dynamic_slice, return the array to read it, "
            "or give lazy.compile an int, which is a constant"
        )


class _Forever(Trace):
    """The trace of the placeholders that users make. It is always active."""

    @property
    def active(self) -> bool:
        return True

    def no_value(self) -> StateError:
        return StateError(
            "lazy: cannot evaluate an array that depends on a placeholder, which has a dtype and "
            "a shape but no value"
        )


def innermost(one: Trace, other: Trace) -> Trace:
    """The trace that an array belongs to if it depends on both."""
    return max(one, other, key=lambda trace: (trace.active, trace.start))


FOREVER: Trace = _Forever("", 0, lambda value, _: value)


def _operator(function: Callable[..., Any], flip: bool = False) -> Callable[[Number, Any], Any]:
    def method(self: Number, other: Any) -> Any:
        if isinstance(other, np.generic | np.ndarray):
            other = self.trace.to_array(other, function.__name__)
            return function(other, self) if flip else function(self, other)
        if not python_kind(other):
            return NotImplemented
        trace = innermost(self.trace, other.trace) if type(other) is Number else self.trace
        return trace.derive(function, *((other, self) if flip else (self, other)))

    return method


_COMPARISONS = (operator.eq, operator.ne, operator.lt, operator.le, operator.gt, operator.ge)


class Number:
    """A Python float argument during a trace. Python redoes its arithmetic at each call.

    `kind` is float, or bool or int for a builder's parameter and for what comes of a comparison.
    Arithmetic with a NumPy scalar, which has a dtype, gives a 0-d array.
    """

    __array_ufunc__ = None

    def __init__(self, trace: Trace, feed: int, kind: type = float) -> None:
        self.trace = trace
        self.feed = feed
        self.kind = kind

    __add__, __radd__ = _operator(operator.add), _operator(operator.add, True)
    __sub__, __rsub__ = _operator(operator.sub), _operator(operator.sub, True)
    __mul__, __rmul__ = _operator(operator.mul), _operator(operator.mul, True)
    __mod__, __rmod__ = _operator(operator.mod), _operator(operator.mod, True)
    __pow__, __rpow__ = _operator(operator.pow), _operator(operator.pow, True)
    __truediv__ = _operator(operator.truediv)
    __rtruediv__ = _operator(operator.truediv, True)
    __floordiv__ = _operator(operator.floordiv)
    __rfloordiv__ = _operator(operator.floordiv, True)
    __and__ = __rand__ = _operator(operator.and_)
    __or__ = __ror__ = _operator(operator.or_)
    __xor__ = __rxor__ = _operator(operator.xor)
    __eq__, __ne__, __lt__, __le__, __gt__, __ge__ = map(_operator, _COMPARISONS)

    def __neg__(self) -> Number:
        return self.trace.derive(operator.neg, self)

    def __pos__(self) -> Number:
        return self

    def __abs__(self) -> Number:
        return self.trace.derive(operator.abs, self)

    def __float__(self, *_: object) -> NoReturn:
        raise self.trace.no_value()

    __bool__ = __int__ = __round__ = __trunc__ = __float__

    def __index__(self) -> NoReturn:
        if self.kind is float:
            raise ArgumentError(f"lazy: expected an int, got {self!r}")
        raise self.trace.no_value()

    def __format__(self, spec: str) -> str:
        return self.__float__() if spec else repr(self)

    def __repr__(self) -> str:
        return f"<{'int' if self.kind is int else 'float'} argument of {self.trace.name}>"


def python_kind(value: object) -> type | None:
    """bool, int or float for a number without a dtype of its own, else None."""
    if isinstance(value, Number):
        return value.kind
    if isinstance(value, float):
        return None if isinstance(value, np.generic) else float
    if isinstance(value, int):
        return bool if isinstance(value, bool) else int
    return None
