"""Softmax, logsumexp and the norms: one kernel each, making a few passes over every row."""

from __future__ import annotations

from collections.abc import Sequence

from devgraph.lazy import ops
from devgraph.lazy.codegen import scalars
from devgraph.lazy.codegen.formula import Formula
from devgraph.lazy.codegen.kernel_writer import Index, KernelWriter, extent
from devgraph.lazy.codegen.plan import KernelPlan
from devgraph.lazy.codegen.recipe import Use
from devgraph.lazy.codegen.rows import Rows
from devgraph.lazy.ops.kinds import FastOp


def fast(
    plan: KernelPlan, primitive: ops.Fast, formula: Formula, others: Sequence[Use], out: int
) -> None:
    writer = _Writer(plan, primitive, formula, plan.dense(out))
    with writer.rows.open(2 * formula.cost + 8):
        if primitive.op is FastOp.SOFTMAX:
            writer.softmax()
        elif primitive.op is FastOp.LOGSUMEXP:
            writer.logsumexp()
        else:
            writer.norm(*others)


class _Writer:
    def __init__(self, plan: KernelPlan, primitive: ops.Fast, formula: Formula, out: Use) -> None:
        shape = formula.shape
        self.axis = primitive.axis_of(shape)
        self.kept = tuple(axis for axis in range(len(shape)) if axis != self.axis)
        self.width = shape[self.axis]
        self.formula = formula
        self.dtype = out.dtype
        self.ctype = scalars.ctype(out.dtype)
        self.kernel = KernelWriter(plan, primitive.name)
        self.rows = Rows.of(self.kernel, extent(shape, self.kept), self.width)
        self.out = self.kernel.writes(out)
        self.passes = 0

    def index(self, place: str) -> Index:
        return {"row": self.kept, place: (self.axis,)}

    def let(self, name: str, value: str) -> str:
        return self.kernel.let(name, value, self.ctype)

    def element(self, place: str) -> str:
        return self.formula.emit(self.kernel, self.index(place), self.dtype, self.passes == 0)

    def other(self, use: Use, place: str) -> str:
        operand = self.kernel.reads(use.broadcast(self.formula.shape))
        return scalars.cast(operand.at(self.index(place)), use.dtype, self.dtype)

    def fold(self, name: str, op: str, term: str = "{}", keep: bool = False) -> None:
        """One pass, which combines `term` of each element, and with `keep` writes it out too."""

        def element(place: str) -> str:
            value = self.let("term", term.format(self.element(place)))
            if keep:
                self.kernel.line(f"{self.out.at(self.index(place))} = {value};")
            return value

        self.rows.fold(name, op, self.dtype, str(self.width), element)
        self.passes += 1

    def softmax(self) -> None:
        self.fold("top", "peak")
        exp = scalars.exp_below_zero(self.dtype, self.kernel.plan)
        self.fold("total", "sum", exp + "({} - top)", keep=True)
        self.let("scale", "1 / total")
        with self.rows.each(str(self.width)):
            self.kernel.line(f"{self.out.at(self.index('j'))} *= scale;")

    def logsumexp(self) -> None:
        self.fold("top", "peak")
        self.let("shift", f"fabs(top) < INFINITY ? top : ({self.ctype})0")
        self.fold("total", "sum", "exp({} - shift)")
        self.rows.once(f"{self.out.at({}, 'row')} = log(total) + shift;")

    def norm(self, epsilon: Use, weight: Use, bias: Use | None = None) -> None:
        centred = "{0}"
        if bias is not None:
            # The variance has its own pass: E[x*x] - E[x]*E[x] cancels when the mean is large.
            self.fold("total", "sum")
            self.let("mean", f"total / {self.width}")
            centred = "({0} - mean)"
        self.fold("squares", "sum", f"{centred} * {centred}")
        self.let("scale", f"1 / sqrt(squares / {self.width} + {self.other(epsilon, '0')})")
        with self.rows.each(str(self.width)):
            value = f"{centred.format(self.element('j'))} * scale * {self.other(weight, 'j')}"
            if bias is not None:
                value += f" + {self.other(bias, 'j')}"
            self.kernel.line(f"{self.out.at(self.index('j'))} = {value};")
