"""The operations that a function recorded, cut loose from its arrays so that they can run again."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from devgraph.lazy.ops.fused import FusedRef
from devgraph.lazy.trace.array import Application, Array, common_device, record_all
from devgraph.lazy.trace.primitive import Arrays, Marks, Primitive, Type
from devgraph.lazy.trace.tracing import Trace
from devgraph.lazy.trace.walking import walk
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

    def follow(self, inputs: Arrays, step: Callable[[Operation, Arrays], Arrays]) -> list[Any]:
        """What the outputs get, if each operation's results get `step` of what its operands got."""
        found = {"input": list(inputs), "step": []}
        for operation in self.operations:
            found["step"] += step(operation, [found[r.kind][r.index] for r in operation.operands])
        return [found[ref.kind][ref.index] for ref in self.outputs]

    def apply(self, *inputs: Array) -> list[Array]:
        """Records the operations again, on `inputs`."""
        return self.follow(inputs, lambda each, arrays: record_all(each.primitive, arrays))

    def carries(self, inputs: Marks) -> Marks:
        """As `Primitive.carries`."""
        return self.follow(inputs, lambda each, marks: each.primitive.carries(marks, each.types))

    def batches(self, inputs: Marks) -> Marks:
        """As `Primitive.batches`."""
        return self.follow(inputs, lambda each, marks: each.primitive.batches(marks, each.types))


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

        def ref(array: Array) -> FusedRef:
            if (application := array._core.application) in firsts:
                return FusedRef.Step(firsts[application] + array._core.index)
            return self._outside(array)

        count = 0
        for _, application in walk(roots, self._is_inside, set()):
            assert application.primitive is not None
            operands = tuple(map(ref, application.inputs))
            types = tuple(each.type for each in application.specs)
            operations.append(Operation(application.primitive, operands, types))
            firsts[application], count = count, count + len(types)
        self._outputs += roots
        return tuple(operations), tuple(map(ref, roots))

    def _is_inside(self, array: Array) -> bool:
        application = array._core.application
        return bool(application and application.primitive and application.time > self._trace.start)

    def _outside(self, array: Array) -> FusedRef:
        if id(array) not in self._places:
            if array._core.scalar is not None or array._core.for_number:
                self._numbers.add(len(self.inputs))
            self.add_input(array, array)
        return self._places[id(array)]


def _types(arrays: Sequence[Array]) -> tuple[Type, ...]:
    return tuple(array._core.spec.type for array in arrays)
