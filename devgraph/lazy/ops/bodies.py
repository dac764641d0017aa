"""The operations that a function recorded, cut loose from its arrays so that they can run again."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from devgraph.lazy.ops.fused import FusedRef
from devgraph.lazy.trace.array import Application, Array, common_device
from devgraph.lazy.trace.primitive import Primitive, Type
from devgraph.lazy.trace.tracing import Trace
from devgraph.runtime import Device


class Operation(NamedTuple):
    primitive: Primitive
    operands: tuple[FusedRef, ...]
    types: tuple[Type, ...]


class Body(NamedTuple):
    """The work of a loop or a branch. `FusedRef.Step` counts the results of all its operations."""

    inputs: tuple[Type, ...]
    numbers: frozenset[int]
    """The inputs that are numbers, which a custom call takes as values and not in buffers."""
    operations: tuple[Operation, ...]
    outputs: tuple[FusedRef, ...]
    types: tuple[Type, ...]
    """Of the outputs."""


class Extractor:
    """Makes bodies of what was recorded during `trace`. All else that they use joins `inputs`."""

    def __init__(self, trace: Trace) -> None:
        self.inputs: list[Array] = []
        self._trace = trace
        self._places: dict[int, FusedRef] = {}
        self._numbers: set[int] = set()
        self._outputs: list[Array] = []

    def add_input(self, array: Array, stand_in: Array | None = None) -> None:
        """Adds an input, which the bodies know as `stand_in`."""
        if stand_in is not None:
            self._places[id(stand_in)] = FusedRef.Input(len(self.inputs))
        self.inputs.append(array)

    def bodies(self, *results: Sequence[Array]) -> tuple[Body, ...]:
        """A body for each list of arrays. They all take the same inputs."""
        parts = [(*self._walk(arrays), _types(arrays)) for arrays in results]
        return tuple(Body(_types(self.inputs), frozenset(self._numbers), *part) for part in parts)

    def device(self, name: str) -> Device | None:
        """A body may name a device, though none of its inputs does."""
        return common_device(name, self.inputs + self._outputs)

    def _walk(self, roots: Sequence[Array]) -> tuple[tuple[Operation, ...], tuple[FusedRef, ...]]:
        operations: list[Operation] = []
        firsts: dict[Application, int] = {}
        refs: dict[int, FusedRef] = {}
        count, stack = 0, list(reversed(roots))
        while stack:
            array = stack.pop()
            if id(array) in refs:
                continue
            application = array._core.application
            if not (application and application.primitive and application.time > self._trace.start):
                refs[id(array)] = self._outside(array)
                continue
            if application not in firsts:
                if missing := [each for each in application.inputs if id(each) not in refs]:
                    stack += [array, *reversed(missing)]
                    continue
                operands = tuple(refs[id(each)] for each in application.inputs)
                types = tuple(each.type for each in application.specs)
                operations.append(Operation(application.primitive, operands, types))
                firsts[application], count = count, count + len(types)
            refs[id(array)] = FusedRef.Step(firsts[application] + array._core.index)
        self._outputs += roots
        return tuple(operations), tuple(refs[id(root)] for root in roots)

    def _outside(self, array: Array) -> FusedRef:
        if id(array) not in self._places:
            if array._core.scalar is not None:
                self._numbers.add(len(self.inputs))
            self.add_input(array, array)
        return self._places[id(array)]


def _types(arrays: Sequence[Array]) -> tuple[Type, ...]:
    return tuple(array._core.spec.type for array in arrays)
