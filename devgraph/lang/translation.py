"""Makes a kernel's IR from a Python function and the types of its arguments."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from devgraph.backend import ArgumentError, CompileError, DeviceInfo, Dims, Param
from devgraph.compiler import ir
from devgraph.compiler.analyses.calls import CallGraph
from devgraph.compiler.analyses.ids import query_axis
from devgraph.compiler.analyses.usage import assigned_variable
from devgraph.compiler.ir.builtins import QUERIES
from devgraph.compiler.ir.types import LONG, UINT, VOID, Refusal, Type, pointer
from devgraph.compiler.locations import error_at, too_deep
from devgraph.compiler.rewrites import making
from devgraph.lang.arithmetic import new_variable
from devgraph.lang.calls import MAX_COUNT
from devgraph.lang.captures import Elements, Function
from devgraph.lang.expressions import Frame
from devgraph.lang.flow import tidied
from devgraph.lang.statements import Statements, scalar_type
from devgraph.lang.values import (
    BOOL,
    FLOAT16,
    FLOAT32,
    FLOAT64,
    INT64,
    NONE,
    STORED,
    Array,
    Memory,
    Number,
    Value,
)
from devgraph.runtime.layout import DType, is_bfloat16
from devgraph.runtime.outlines import ArrayKind, Kind, Layout

_Axes = tuple[frozenset[int], frozenset[int]]
"""The axes along which an integer moves in small steps, and those along which it leaps."""

_MAX_SMALL_STEP = 4


@dataclass(frozen=True, slots=True)
class Translation:
    """A function with the kinds of its arguments: first those that are passed, then those captured.

    Attributes:
        names: One for each of `kinds`.
        passed: How many of them are passed.
    """

    function: Function
    names: tuple[str, ...]
    kinds: tuple[Kind, ...]
    passed: int
    info: DeviceInfo

    def survey(self) -> tuple[tuple[Param, ...], Layout]:
        """Translates it with all its checks, to learn what it writes and which lengths it needs."""
        kernel = _Kernel(self, True, None)
        used = {n.variable for n in ir.walk(kernel.tree) if isinstance(n, ir.Reference)}
        lengths = tuple(key for key, variable in kernel.lengths.items() if variable in used)
        arrays = tuple(kind for kind in self.kinds if kind is None or type(kind) is ArrayKind)
        unit = kernel.unit(())
        return tuple(kernel.described()), Layout(arrays, lengths, _best_axes(unit))

    def unit(self, params: Sequence[Param], layout: Layout, checks: bool) -> ir.Unit:
        """Takes what `survey` gave."""
        unit = _Kernel(self, checks, params).unit(layout.lengths)

        def exchange(node: ir.Node) -> ir.Node:
            if isinstance(node, ir.Builtin) and node.name in QUERIES:
                axis = layout.axes[query_axis(node, node.name) or 0]
                return replace(node, args=(making.whole(axis, UINT),))
            return node

        return replace(unit, functions={k.name: ir.rewrite(k, exchange) for k in unit.kernels})


class _Kernel(Statements):
    """Translates a whole kernel when it is made.

    Attributes:
        lengths: A variable for each axis of each buffer, by the buffer's place among the bufs.
    """

    def __init__(self, what: Translation, checks: bool, known: Sequence[Param] | None) -> None:
        dtypes = [kind.dtype for kind in what.kinds if isinstance(kind, ArrayKind)]
        super().__init__(FLOAT64 if any(map(_holds_double, dtypes)) else FLOAT32, checks, what.info)
        self._what, self._known, function = what, known, what.function
        self._params: list[tuple[ir.Variable, Param, Memory | None]] = []
        self.lengths: dict[tuple[int, int], ir.Variable] = {}
        # This frame stands for the launch, until the function has its own.
        self.frames.append(Frame(function, function.code.co_firstlineno))
        self._start = self.at
        try:
            values = list(map(self._parameter, range(len(what.kinds)), what.names, what.kinds))
            self.slots += values[what.passed :]
            given = self.bound(function, values[: what.passed], {})
            self.frames.clear()
            self.enter(function, given)
        except Refusal as refusal:
            raise self._error(str(refusal)) from None
        except RecursionError:
            raise too_deep(self._start) from None
        if isinstance(self.body[-1], ir.Return):
            self.body.pop()
        self.tree = tidied(ir.Compound(self._start, (*self.arrays, *self.body)))

    def _error(self, message: str) -> CompileError:
        """Shows the line of each call on the way, the innermost first."""
        shown: list[str] = []
        for frame in reversed([each for each in self.frames if not each.function.is_own]):
            place = f"{frame.code.co_filename}:{frame.line}"
            shown.append(f"{place}: note: called from here" if shown else message)
            shown += [f"    {line.strip()}" for line in frame.lines[frame.line - 1 : frame.line]]
        return error_at(self.at if self.frames else self._start, "\n".join(shown) or message)

    def _parameter(self, place: int, name: str, kind: Kind) -> Value:
        """Adds a parameter to the kernel, and returns what stands for it in the body."""
        passed = place < self._what.passed
        annotation = self._what.function.annotations.get(name) if passed else None
        label = f"argument {place} ({name})"
        if kind is None:
            null = pointer(STORED[BOOL].qualified(const=True, space="global"))
            self._add(name, null, Param("buffer", "None", None, 0, 1, const=True))
            return NONE
        _check_annotation(label, annotation, kind)
        if isinstance(kind, ArrayKind):
            return self._buffer(place, name, label, kind)
        if isinstance(kind, np.dtype):
            of = self._stored(label, kind)
            variable = self._add(name, of, Param("value", "struct", None, of.size, of.align))
            return Array(Memory(label, variable, kind, ()))
        if (dtype := scalar_type(annotation)) is not None:
            return self._scalar(name, dtype, False)
        python = annotation if annotation in (int, float, bool) else kind
        if python is float:
            return self._scalar(name, self.real, False)
        return self._scalar(name, INT64 if python is int else BOOL, True)

    def _scalar(self, name: str, dtype: DType, weak: bool) -> Value:
        """A float16 is passed as a float32, and a bool as a byte."""
        passed = FLOAT32 if dtype == FLOAT16 else dtype
        of, word = STORED[passed], "int" if weak and dtype == INT64 else dtype.name
        variable = self._add(name, of, Param("value", word, passed.name, of.size, of.align))
        held = np.dtype(np.uint8) if dtype == BOOL else passed
        return self.cast(Number(held, False, ir.value_of(variable)), dtype, weak)

    def _stored(self, label: str, dtype: DType) -> Type:
        try:
            return self.stored(dtype)
        except Refusal as refusal:
            cure = "convert it, or pass a view of another dtype"
            if is_bfloat16(dtype):
                cure = "convert it to float32, compute with lazy arrays, or view its bits as int16"
            raise Refusal(f"{label}: {refusal}; {cure}") from None

    def _buffer(self, place: int, name: str, label: str, kind: ArrayKind) -> Value:
        position = sum(param.kind == "buffer" for _, param, _ in self._params)
        const = self._known is not None and self._known[place].const
        of = self._stored(label, kind.dtype)
        dtype = None if of.record else kind.dtype.name
        spelt = f"{dtype or 'struct'}[{', '.join(':' * kind.rank) or '()'}]"
        variable = new_variable(f"{name}_", pointer(of.qualified(const=const, space="global")))
        shape = []
        for axis in range(kind.rank):
            length = self.lengths[position, axis] = new_variable(f"{name}_length{axis}_", LONG)
            shape.append(Number(INT64, True, ir.value_of(length), (0, MAX_COUNT)))
        memory = Memory(label, variable, kind.dtype, tuple(shape))
        param = Param("buffer", spelt, dtype, of.size, of.align, name=name)
        self._params.append((variable, param, memory))
        return Array(memory)

    def _add(self, name: str, of: Type, param: Param) -> ir.Variable:
        # The writer keeps a parameter's name, and the `_` keeps it from being a driver's macro.
        self._params.append((new_variable(f"{name}_", of), replace(param, name=name), None))
        return self._params[-1][0]

    def described(self) -> list[Param]:
        return [
            replace(p, const=not memory.written) if memory else p for _, p, memory in self._params
        ]

    def unit(self, lengths: Sequence[tuple[int, int]]) -> ir.Unit:
        name = f"{new_variable(self._what.function.code.co_name, VOID).name}_py"
        declared = (variable for variable, _, _ in self._params)
        params = *declared, *(self.lengths[key] for key in lengths)
        kernel = ir.FunctionDef(self._start, name, VOID, params, self.tree, kernel=True)
        return ir.Unit(tuple(self.records.values()), (), {name: kernel}, may_contract(self.info))


def may_contract(info: DeviceInfo) -> bool:
    """Whether a kernel can do without the pragma that keeps products out of sums.

    No product shares an expression with a sum, and on a CPU that is enough. Without the pragma, the
    kernel can merge with those written in C.
    """
    return info.kind == "cpu"


def _check_annotation(label: str, annotation: Any, kind: Kind) -> None:
    if not isinstance(kind, ArrayKind):
        if isinstance(annotation, Elements):
            raise ArgumentError(f"{label}: its annotation asks for a buffer, got a number")
        return
    if scalar_type(annotation) is not None or annotation in (int, float, bool):
        wanted = f"a number of type {annotation.__name__}"
    elif isinstance(annotation, Elements) and not _is_one_of(kind.dtype, annotation.of):
        wanted = f"a buffer of {' or '.join(each.__name__ for each in annotation.of)}"
    else:
        return
    raise ArgumentError(f"{label}: its annotation asks for {wanted}, got {kind}")


def _is_one_of(dtype: DType, kinds: tuple[type, ...]) -> bool:
    """NumPy has two scalar types for some dtypes, as for C's `long` and `long long`."""
    equal = (each for each in map(np.dtype, np.typecodes["AllInteger"]) if each == dtype)
    return any(issubclass(each.type, kinds) for each in (dtype, *equal))


def _holds_double(dtype: DType) -> bool:
    base = dtype.base
    return base == FLOAT64 or any(_holds_double(base[name]) for name in base.names or ())


def _best_axes(unit: ir.Unit) -> Dims:
    """Exchanges the innermost axis with the one along which the fewest accesses leap."""
    (kernel,) = unit.kernels
    if not CallGraph(unit).builtins[kernel.name].isdisjoint(("barrier", "get_local_id")):
        return 0, 1, 2
    none: frozenset[int] = frozenset()
    held: dict[ir.Variable | None, _Axes] = {}
    leaps, steps = Counter[int](), Counter[int]()

    def axes(node: ir.Node, below: list[_Axes]) -> _Axes:
        if (axis := query_axis(node, "get_global_id")) is not None:
            return frozenset([axis]), none
        if isinstance(node, ir.Reference):
            return held.get(node.variable, (none, none))
        below = below[1:] if isinstance(node, ir.Conditional) else below
        near, far = none.union(*(a for a, _ in below)), none.union(*(b for _, b in below))
        if isinstance(node, ir.Binary) and node.op in ("*", "<<"):
            factors = [
                making.known(side) for side in (node.left, node.right) if side.type.is_integer
            ]
            if not any(factor and factor <= _MAX_SMALL_STEP for factor in factors):
                return none, near | far
        is_half = isinstance(node, ir.Builtin) and node.name.endswith("_half")
        if is_half or (isinstance(node, ir.Element) and node.type.leaf.space == "global"):
            near, far = below[-2] if is_half else (near, far)
            leaps.update(far - near)  # A remainder is both, and mostly moves by one.
            steps.update(near)
            return none, near | far
        if isinstance(node, ir.Declare):
            held[node.variable] = near, far
        elif isinstance(node, ir.Assign):
            held[assigned_variable(node)] = near, far
        return near, far

    ir.bottom_up(kernel, axes)
    best = min(steps or [0], key=lambda axis: (leaps[axis], -steps[axis], axis))
    return ((0, 1, 2), (1, 0, 2), (2, 1, 0))[best]
