"""A graph of element-wise operations as one primitive."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

from devgraph.backend import ArgumentError
from devgraph.lazy.ops import rules
from devgraph.lazy.ops.elementwise import Binary, Elementwise, Unary
from devgraph.lazy.ops.kinds import BinaryOp, UnaryOp
from devgraph.lazy.trace.array import Array, record, record_all
from devgraph.lazy.trace.dtypes import DType
from devgraph.lazy.trace.layout import as_int, as_ints, broadcast
from devgraph.lazy.trace.primitive import Arrays, Marks, Type
from devgraph.runtime.layout import describe


@dataclass(frozen=True)
class FusedRef:
    """An operand of a fused step: `FusedRef.Input(i)`, or `FusedRef.Step(i)` for a result."""

    kind: Literal["input", "step"]
    index: int

    def __post_init__(self) -> None:
        if not isinstance(self.kind, str) or self.kind not in ("input", "step"):
            raise ArgumentError(f"FusedRef: expected 'input' or 'step', got {describe(self.kind)}")
        object.__setattr__(self, "index", as_int(self.index, "FusedRef: index"))

    @staticmethod
    def Input(index: int) -> FusedRef:
        return FusedRef("input", index)

    @staticmethod
    def Step(index: int) -> FusedRef:
        return FusedRef("step", index)


@dataclass(frozen=True, init=False)
class Fused(rules.Composite):
    """Element-wise steps that run as one kernel, with the steps in `outputs` as results.

    A step is an operation and its operands. The operation is a `UnaryOp`, a `BinaryOp` or an
    element-wise primitive. Every result has the shape that all the inputs broadcast to.
    """

    num_inputs: int
    steps: tuple[tuple[Elementwise, tuple[FusedRef, ...]], ...]
    outputs: tuple[int, ...]

    def __init__(
        self,
        num_inputs: int,
        steps: Sequence[tuple[Elementwise | UnaryOp | BinaryOp, Sequence[FusedRef]]],
        outputs: Sequence[int],
    ) -> None:
        self._set("num_inputs", as_int(num_inputs, "fused: num_inputs"))
        try:
            numbered = enumerate(steps)
        except TypeError:
            raise self.error(f"expected a sequence of steps, got {describe(steps)}") from None
        self._set("steps", tuple(self._step(index, step) for index, step in numbered))
        self._set("outputs", as_ints(outputs, "fused: outputs"))
        if not self.outputs or not all(0 <= index < len(self.steps) for index in self.outputs):
            given = describe(outputs)
            raise self.error(f"expected outputs among {len(self.steps)} steps, got {given}")

    def _step(self, index: int, step: Any) -> tuple[Elementwise, tuple[FusedRef, ...]]:
        match step:
            case (UnaryOp() as op, [*refs]):
                primitive: Elementwise = Unary(op)
            case (BinaryOp() as op, [*refs]):
                primitive = Binary(op)
            case (Elementwise() as primitive, [*refs]):
                pass
            case _:
                given = describe(step)
                raise self.error(f"step {index}: expected (element-wise op, operands), got {given}")
        if len(refs) != primitive.arity:
            raise self.error(f"step {index}: expected {primitive.arity} operands, got {len(refs)}")
        limits = {"input": self.num_inputs, "step": index}
        for ref in refs:
            if not isinstance(ref, FusedRef) or not 0 <= ref.index < limits[ref.kind]:
                given = describe(ref)
                raise self.error(f"step {index}: {given} is neither an input nor an earlier step")
        return primitive, tuple(refs)

    def signatures(self, inputs: Sequence[DType]) -> list[tuple[DType, ...]]:
        """`Elementwise.signature` of each step."""
        found: list[tuple[DType, ...]] = []
        for primitive, refs in self.steps:
            given = (inputs[r.index] if r.kind == "input" else found[r.index][-1] for r in refs)
            found.append(primitive.signature(tuple(given)))
        return found

    def infer(self, inputs: Sequence[Type]) -> tuple[Type, ...]:
        if len(inputs) != self.num_inputs:
            raise self.error(f"expected {describe(self.num_inputs)} inputs, got {len(inputs)}")
        shape = broadcast(self.name, *(each.shape for each in inputs))
        signatures = self.signatures([each.dtype for each in inputs])
        return tuple(Type(shape, signatures[index][-1]) for index in self.outputs)

    def formula(self, *inputs: Array) -> Arrays:
        arrays = {"input": list(inputs), "step": []}
        for primitive, refs in self.steps:
            arrays["step"].append(record(primitive, *(arrays[r.kind][r.index] for r in refs)))
        return [arrays["step"][index] for index in self.outputs]

    def vmap(self, inputs: Arrays, batched: Marks) -> Arrays:
        return record_all(self, rules.all_aligned(inputs, batched))
