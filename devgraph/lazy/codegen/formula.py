"""Writing a fused element-wise formula into the loop of any kernel."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence

from devgraph.lazy import ops
from devgraph.lazy.codegen import scalars
from devgraph.lazy.codegen.kernel_writer import Index, KernelWriter
from devgraph.lazy.codegen.plan import KernelPlan
from devgraph.lazy.codegen.recipe import Use
from devgraph.lazy.ops.fused import Fused, FusedRef
from devgraph.lazy.trace.dtypes import DType
from devgraph.lazy.trace.layout import Layout

_STAGE_COST = 8


class Formula:
    """`fused` on `inputs`, which share one shape. Its first outputs go to the values `stored`."""

    def __init__(self, fused: Fused, inputs: Sequence[Use], stored: Sequence[int] = ()) -> None:
        self.fused = fused
        self.inputs = inputs
        self.stored = dict(zip(fused.outputs, stored, strict=False))
        self.shape = inputs[0].shape
        self.signatures = fused.signatures([use.dtype for use in inputs])
        self.layouts = [use.layout for use in inputs]
        if stored:
            self.layouts.append(Layout.dense(self.shape))
        steps = zip(fused.steps, self.signatures, strict=True)
        self._costs = [scalars.cost(primitive, dtype) for (primitive, _), (dtype, *_) in steps]

    @staticmethod
    def reading(use: Use) -> Formula:
        return Formula(Fused(1, [(ops.AsType(use.dtype), [FusedRef.Input(0)])], [0]), [use])

    @property
    def cost(self) -> int:
        """A rough count of the instructions per element."""
        return sum(self._costs) + len(self.layouts)

    def emit(self, kernel: KernelWriter, index: Index, dtype: DType, store: bool = True) -> str:
        """Compute the element at `index`. Returns the last output, converted to `dtype`."""
        self.emit_steps(kernel, index, store=store)
        last = self.fused.outputs[-1]
        value = scalars.cast(f"t{last}", self.signatures[last][-1], dtype)
        return kernel.let("value", value, scalars.ctype(dtype))

    def emit_steps(
        self,
        kernel: KernelWriter,
        index: Index,
        numbers: range | None = None,
        held: Mapping[int, str] = {},
        store: bool = True,
    ) -> None:
        """Compute the steps `numbers`, by default all. Earlier results come from `held`."""
        loaded, stores = set(), []
        for number in numbers or range(len(self.fused.steps)):
            (primitive, refs), signature = self.fused.steps[number], self.signatures[number]
            args = []
            for ref, wanted in zip(refs, signature, strict=False):
                if ref.kind == "step":
                    name = held.get(ref.index, f"t{ref.index}")
                    dtype = self.signatures[ref.index][-1]
                else:
                    use = self.inputs[ref.index]
                    name, dtype = f"x{ref.index}", use.dtype
                    if name not in loaded:
                        loaded.add(name)
                        kernel.let(name, kernel.reads(use).at(index), scalars.ctype(dtype))
                args.append(scalars.cast(name, dtype, wanted))
            text = scalars.expression(primitive, args, signature, kernel.plan)
            kernel.let(f"t{number}", text, scalars.ctype(signature[-1]))
            if store and number in self.stored:
                out = kernel.writes(kernel.plan.dense(self.stored[number]))
                stores.append(out.store(index, f"t{number}"))
        # These come last, since a result may lie in the memory of an input.
        for line in stores:
            kernel.line(line)

    def stages(self) -> list[range]:
        """The steps, cut into runs short enough for a CPU to overlap many elements of one."""
        stages, start, cost = [], 0, 0
        for number, each in enumerate(self._costs):
            full = cost >= _STAGE_COST or (each > _STAGE_COST and cost > _STAGE_COST // 2)
            if full and sum(self._costs[number:]) > _STAGE_COST // 2:
                stages.append(range(start, number))
                start, cost = number, 0
            cost += each
        return [*stages, range(start, len(self._costs))]

    def overwrites(self, plan: KernelPlan) -> bool:
        """Whether a result lies in the memory of an input."""
        return any(plan.owner(value) != value for value in self.stored.values())

    def emit_stages(
        self, kernel: KernelWriter, at: Callable[[str], Index], count: int | str, most: int
    ) -> None:
        """Compute `count` elements, which are at `most` that many, with one loop for each stage.

        One loop over a long formula mostly waits for its own results. What a later stage needs
        passes through small private arrays, which stay in the first-level cache.
        """
        last_use = {
            ref.index: number
            for number, (_, refs) in enumerate(self.fused.steps)
            for ref in refs
            if ref.kind == "step"
        }
        # A later stage may read an input, so results that replace inputs are stored last of all.
        late = self.stored if self.overwrites(kernel.plan) else {}
        end = len(self.fused.steps)
        last_use |= dict.fromkeys(late, end - 1)
        held: dict[int, str] = {}
        arrays: dict[str, str] = {}
        for stage in self.stages():
            kept = {number: held[number] for number in held if last_use[number] >= stage.stop}
            passed = [number for number in stage if last_use.get(number, 0) >= stage.stop]
            for number in passed:
                ctype = scalars.ctype(self.signatures[number][-1])
                free = (a for a in arrays if arrays[a] == ctype and a not in kept.values())
                kept[number] = next(free, f"held{len(arrays)}[j]")
                if kept[number] not in arrays:
                    kernel.line(f"{ctype} held{len(arrays)}[{most}];")
                    arrays[kept[number]] = ctype
            with kernel.loop("j", 0, count):
                self.emit_steps(kernel, at("j"), stage, held, store=not late)
                for number in passed:
                    kernel.line(f"{kept[number]} = t{number};")
                for number in late if stage.stop == end else ():
                    out = kernel.writes(kernel.plan.dense(late[number]))
                    kernel.line(out.store(at("j"), held.get(number, f"t{number}")))
            held = kept
