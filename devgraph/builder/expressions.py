"""Parameters and the expressions made from them: scalars, and buffers with their views."""

from __future__ import annotations

import copy
import math
from collections.abc import Callable
from typing import Any, NoReturn

import numpy as np

from devgraph.backend import ArgumentError, StateError
from devgraph.builder import slicing
from devgraph.builder.operators import OPERATORS
from devgraph.engine.ir.cells import Cell, Table, gather
from devgraph.engine.ir.views import Root, View, elements
from devgraph.engine.replay.bindings import scalar
from devgraph.runtime import Buffer, Device, Local, layout
from devgraph.runtime.arguments import ReadOnly
from devgraph.runtime.layout import DType, Symbolic, describe
from devgraph.runtime.messages import refusal
from devgraph.runtime.scalars import plain
from devgraph.runtime.sharing.tensors import is_lazy


class Scope:
    """What one builder's expressions and nodes share. It does not keep the builder alive.

    Attributes:
        withdrawn: The cells of parameters that a failed region took back.
        ended: The scratch of the bodies that have been recorded, with the name of each one's node.
    """

    def __init__(self, device: Device, table: Table) -> None:
        self.device = device
        self.spent = False
        self.withdrawn: set[int] = set()
        self.ended: dict[Root, str] = {}
        self._table = table

    @property
    def table(self) -> Table:
        self.check()
        return self._table

    def check(self) -> None:
        if self.spent:
            raise StateError("the builder is spent: its graph has been built")

    def unwrap(self, value: Any) -> Any:
        """Returns an argument with the engine's cells and views in place of expressions."""
        kind = type(value)
        if kind is Expr or kind is BufferExpr:
            if value.scope is not self:
                raise ArgumentError(f"{value!r} belongs to another builder")
            if self.withdrawn:
                cell = value._core if kind is Expr else value._core.span
                if not self.withdrawn.isdisjoint(self._table.upstream([cell.index])):
                    raise ArgumentError(f"{value!r} uses a parameter of a failed region")
            if self.ended and kind is BufferExpr and (owner := self.ended.get(value._core.root)):
                raise ArgumentError(
                    f"{value!r} was made in a body of {owner}, and cannot be used outside it"
                )
            return value._core
        if kind is ReadOnly:
            return ReadOnly(self.unwrap(value.buffer))
        if kind is Local:
            return Local(self.unwrap(value.nbytes))
        if kind in (tuple, list) and any(type(item) is Expr for item in value):
            return self.table.derive(gather, *(self.unwrap(plain(item)) for item in value))
        return value

    def wrap(self, item: object) -> object:
        return Expr(self, item) if type(item) is Cell else item


def _binary(symbol: str) -> Callable[[object, object], Any]:
    """Returns an operator that gives an expression, or a number if both operands are numbers."""
    evaluate = OPERATORS[symbol].function

    def combine(left: object, right: object) -> Any:
        scope = next((each.scope for each in (left, right) if type(each) is Expr), None)
        inputs = [scope.unwrap(x) if scope and type(x) is Expr else plain(x) for x in (left, right)]
        for item in inputs:
            if not isinstance(item, Cell | int | float | complex):
                cure = "; pass both to a compiled function's record" if is_lazy(item) else ""
                raise ArgumentError(
                    f"{symbol} takes numbers and parameters, got {describe(item)}{cure}"
                )
        if scope is None:
            return evaluate(*inputs)
        return Expr(scope, scope.table.cell(evaluate, tuple(inputs)))

    return combine


def _operators(symbol: str) -> tuple[Any, Any]:
    """Returns the method for a binary operator, and the reflected one."""
    combine = _binary(symbol)
    return combine, lambda self, other: combine(other, self)


_POWER = _binary("**")
_EQUAL = _binary("==")
_MINIMUM = _binary("minimum")
_MAXIMUM = _binary("maximum")
_NEGATE = OPERATORS["negate"].function


class Expr(Symbolic):
    """A scalar parameter, or a value computed from parameters whenever they change."""

    __slots__ = ("_core", "_name", "scope")
    # NumPy scalars then leave `np.float32(2) * n` to the reflected operators.
    __array_ufunc__ = None

    def __init__(self, scope: Scope, cell: Cell, name: str | None = None) -> None:
        self.scope = scope
        self._core = cell
        self._name = name

    __add__, __radd__ = _operators("+")
    __sub__, __rsub__ = _operators("-")
    __mul__, __rmul__ = _operators("*")
    __truediv__, __rtruediv__ = _operators("/")
    __floordiv__, __rfloordiv__ = _operators("//")
    __mod__, __rmod__ = _operators("%")
    __lt__, __le__ = _binary("<"), _binary("<=")
    __gt__, __ge__ = _binary(">"), _binary(">=")

    def __pow__(self, exponent: object, modulus: object = None) -> Any:
        return _POWER(self, exponent) if modulus is None else self._refuse()

    def __rpow__(self, base: object, modulus: object = None) -> Any:
        return _POWER(base, self) if modulus is None else self._refuse()

    def __neg__(self) -> Expr:
        return Expr(self.scope, self.scope.table.cell(_NEGATE, (self._core,)))

    def __pos__(self) -> Expr:
        return self

    def _refuse(self, *others: object) -> NoReturn:
        raise ArgumentError(
            f"{self!r} has no value while recording, so it cannot be tested or converted. "
            "Compute with + - * / // % ** < <= > >=, devgraph.equal, minimum and maximum, or "
            "devgraph.apply(function, parameter), and choose between nodes with add_if"
        )

    __bool__ = __int__ = __float__ = __index__ = _refuse
    __eq__ = __ne__ = __abs__ = __round__ = __invert__ = __divmod__ = __rdivmod__ = _refuse
    __and__ = __rand__ = __or__ = __ror__ = __xor__ = __rxor__ = _refuse
    __lshift__ = __rlshift__ = __rshift__ = __rrshift__ = _refuse
    __hash__ = Symbolic.__hash__

    def sample(self) -> object:
        return self.scope.table.values[self._core.index]

    def index_into(self, buffer: Buffer, key: Any) -> Any:
        span = self.scope.table.constant(buffer._core.span)
        return BufferExpr(self.scope, View.whole(buffer, span))[key]

    def __repr__(self) -> str:
        return "<expression>" if self._name is None else f"<parameter {self._name!r}>"


class BufferExpr(Symbolic):
    """A buffer parameter, scratch, or a view whose place depends on parameters.

    It has a buffer's views. Where the first axis can change, `shape[0]`, `size` and `nbytes` are
    expressions.
    """

    __slots__ = ("_core", "scope")

    def __init__(self, scope: Scope, view: View) -> None:
        self.scope = scope
        self._core = view

    @property
    def device(self) -> Device:
        return self.scope.device

    @property
    def dtype(self) -> DType:
        return self._core.dtype

    @property
    def shape(self) -> tuple[Any, ...]:
        return tuple(map(self.scope.wrap, self._core.shape))

    @property
    def size(self) -> Any:
        return self._count(self.dtype.itemsize)

    @property
    def nbytes(self) -> Any:
        return self._count(1)

    def _count(self, unit: int) -> Any:
        view = self._core
        if (shape := slicing.fixed_shape(view)) is not None:
            return math.prod(shape) * view.dtype.itemsize // unit
        return Expr(self.scope, self.scope.table.cell(elements, (unit, view.span)))

    def __len__(self) -> int:
        if type(rows := self._core.rows) is not int:
            raise ArgumentError(f"{self!r} has no fixed length; use its shape[0]")
        return rows

    def _refuse(self, *others: object) -> NoReturn:
        raise ArgumentError(f"{self!r} is a buffer, so it has no truth value, order or arithmetic")

    __bool__ = __eq__ = __ne__ = __lt__ = __le__ = __gt__ = __ge__ = _refuse
    __add__ = __radd__ = __sub__ = __rsub__ = __mul__ = __rmul__ = _refuse
    __hash__ = Symbolic.__hash__

    def __iter__(self) -> Any:
        return (self[row] for row in range(len(self)))

    def __getitem__(self, key: object) -> BufferExpr:
        scope, view = self.scope, self._core
        for step in layout.split_key(key, len(view.shape)):
            if isinstance(step, slice):
                ends = scope.unwrap(step.start), scope.unwrap(step.stop)
                view = slicing.take_rows(scope.table, view, *ends)
            else:
                view = slicing.take_row(scope.table, view, scope.unwrap(step))
        return BufferExpr(scope, view)

    def view(self, dtype: object) -> BufferExpr:
        """Returns the same bytes as another dtype."""
        view = slicing.retype(self.scope.table, self._core, layout.as_dtype(dtype))
        return BufferExpr(self.scope, view)

    def reshape(self, *shape: object) -> BufferExpr:
        """Returns the same elements in another shape. Only the first axis can vary."""
        axes = tuple(map(self.scope.unwrap, layout.shape_arguments(shape)))
        return BufferExpr(self.scope, slicing.reshape(self.scope.table, self._core, axes))

    def numpy(self) -> NoReturn:
        raise StateError(f"{self!r} has no contents while recording; copy it out or add_output it")

    def write(self, array: object) -> NoReturn:
        raise StateError(f"{self!r} has no contents while recording; add a copy into it")

    def __repr__(self) -> str:
        return f"<{self._core!r} of {self.dtype}>"


def equal(left: object, right: object, /) -> Any:
    """Returns the expression `left == right`. With no parameter in either, it is just a bool."""
    return _EQUAL(left, right)


def minimum(left: object, right: object, /) -> Any:
    """Returns the expression for the smaller of two values, which is NaN if either is."""
    return _MINIMUM(left, right)


def maximum(left: object, right: object, /) -> Any:
    """Returns the expression for the larger of two values, which is NaN if either is."""
    return _MAXIMUM(left, right)


def apply(function: Callable[..., Any], /, *params: object) -> Any:
    """Returns the expression `function(*params)`, computed again whenever a parameter changes.

    `function` must depend on its arguments alone. With no parameter among them, it is just called.
    """
    if not callable(function):
        raise ArgumentError(f"apply takes a function first, got {describe(function)}")
    for param in params:
        if isinstance(param, BufferExpr):
            raise ArgumentError(f"apply takes scalars, got {param!r}; pass its size or shape[0]")
    scope = next((param.scope for param in params if type(param) is Expr), None)
    if scope is None:
        return function(*params)
    inputs = [_snapshot(scope.unwrap(param)) for param in params]
    return Expr(scope, scope.table.cell(_call, (function, *inputs)))


def derived(function: Callable[..., Any], /, *operands: object) -> Any:
    """Like `apply`, for a function of `OPERATORS`, which needs no checks and can be stored."""
    scope = next((each.scope for each in operands if type(each) is Expr), None)
    if scope is None:
        return function(*operands)
    return Expr(scope, scope.table.cell(function, tuple(map(scope.unwrap, operands))))


def _snapshot(item: object) -> object:
    """Copies what the caller could change later."""
    try:
        return copy.deepcopy(item) if isinstance(item, list | dict | set | np.ndarray) else item
    except (TypeError, RecursionError) as error:
        raise refusal(error, f"apply cannot copy {describe(item)}: {error}") from None


def _call(function: Callable[..., object], *args: object) -> object:
    return scalar(function(*args))
