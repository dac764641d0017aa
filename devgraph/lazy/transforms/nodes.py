"""Compiles a recipe, and adds its work to a builder."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from functools import partial
from typing import Any

import numpy as np

from devgraph.builder import GraphBuilder
from devgraph.builder.expressions import derived
from devgraph.lazy import codegen
from devgraph.lazy.codegen import Bodies, KernelPlan, Launch, Lent, Target
from devgraph.lazy.codegen.recipe import (
    Input,
    InputBits,
    Literal,
    Nested,
    ParameterBits,
    Recipe,
    RunValue,
    Use,
)
from devgraph.lazy.ops.custom_calls import Argument, CustomCall
from devgraph.lazy.trace.dtypes import FLOAT32, is_narrow
from devgraph.lazy.transforms.cache import Cache
from devgraph.runtime import Device, Program
from devgraph.runtime.scalars import float64_bits, narrowed, rounded

_programs: Cache[Program] = Cache(max_entries=256, max_weight=16 << 20)


def compile_recipe(
    device: Device, recipe: Recipe, fuse: bool, hot: bool, lent: Lent
) -> tuple[KernelPlan, Program | None]:
    target = Target.of(device)
    while True:
        plan = codegen.generate(recipe, target, fuse, hot, lent)
        if not (source := plan.source):
            return plan, None
        program = _programs.get((device, source))
        if program is None:
            program = device.compile(source)
            _programs.put((device, source), program, len(source))
        # Only the compiled kernel tells how many work-items its registers allow.
        if target.group == 1 or all(
            w.block <= program[w.kernel].max_block for w in plan.launches()
        ):
            return plan, program
        target = target._replace(group=target.group // 2)


class NodeWriter:
    """Records a plan. A value gets its memory on first use, and `feed` supplies a source's."""

    def __init__(
        self,
        builder: GraphBuilder,
        program: Program | None,
        plan: KernelPlan,
        feed: Callable[[int], Any],
    ) -> None:
        self.builder = builder
        self.program = program
        self.plan = plan
        self.feed = feed
        self.bound: dict[int, Any] = {}

    def record(self, outputs: Sequence[Any], late: Collection[int] = ()) -> None:
        """Adds nodes that leave the recipe's results in the flat buffers `outputs`.

        A result whose buffer is None stays where it is. Those numbered in `late` are written only
        when all inputs have been read.
        """
        plan, copies = self.plan, []
        copied = {*late, *plan.late}
        for place, (value, dest) in enumerate(zip(plan.recipe.outputs, outputs, strict=True)):
            owner = plan.owner(value)
            source = plan.primitive(owner)
            if dest is None or (isinstance(source, Input) and plan.lent.get(source.feed) == place):
                continue
            if isinstance(source, Input) or owner in self.bound or place in copied:
                # A copy to another output could overwrite the input that holds this one.
                exposed = isinstance(source, Input) and bool(late or source.feed in plan.lent)
                copies.append((dest, value, exposed))
            else:
                self.bound[owner] = dest
        for work in plan.work:
            if isinstance(work, Launch):
                assert self.program is not None
                args = [*map(self._argument, work.values), *work.constants]
                kernel = self.program[work.kernel]
                self.builder.add_kernel(kernel, *args, grid=work.grid, block=work.block)
            elif isinstance(work, Bodies):
                self._nested(work)
            else:
                self._custom_call(work)
        safe = [self._saved(v) if exposed else self._argument(v) for _, v, exposed in copies]
        for (dest, _, _), source in zip(copies, safe, strict=True):
            self.builder.add_copy(dest, source)

    def _saved(self, value: int) -> Any:
        type = self.plan.types[value]
        copy = self.builder.scratch(type.size, type.dtype)
        self.builder.add_copy(copy, self._argument(value))
        return copy

    def _argument(self, value: int) -> Any:
        owner = self.plan.owner(value)
        if owner not in self.bound:
            self.bound[owner] = self._bind(owner)
        return self.bound[owner]

    def _bind(self, value: int) -> Any:
        type = self.plan.types[value]
        match self.plan.primitive(value):
            case InputBits(feed):
                return self.feed(feed).view(type.dtype)
            case ParameterBits(feed):
                return derived(float64_bits, self.feed(feed))
            case RunValue(feed) if type.dtype == FLOAT32:
                return derived(narrowed, self.feed(feed))
            case RunValue(feed) if is_narrow(type.dtype):
                return derived(rounded, type.dtype, self.feed(feed))
            case Input(feed) | RunValue(feed):
                return self.feed(feed)
            case Literal(bits):
                return np.frombuffer(bits, type.dtype).item()
            case _:
                return self.builder.scratch(type.size, type.dtype)

    def _nested(self, work: Bodies) -> None:
        step, inputs, _ = self.plan.recipe.steps[work.value]
        assert isinstance(step, Nested)
        feeds = [self._argument(use.value) for use in inputs]
        outputs = [*map(self._argument, self.plan.recipe.results(work.value))]
        for place, state in enumerate(outputs if step.loops else ()):
            if state is not feeds[place]:
                self.builder.add_copy(state, feeds[place])
                feeds[place] = state

        def body(plan: KernelPlan, builder: GraphBuilder) -> None:
            NodeWriter(builder, self.program, plan, feeds.__getitem__).record(outputs)

        add = self.builder.add_while if step.loops else self.builder.add_if
        add(feeds[0], *(partial(body, plan) for plan in work.plans))

    def _custom_call(self, value: int) -> None:
        call, inputs, _ = self.plan.recipe.steps[value]
        assert isinstance(call, CustomCall)
        uses = [*inputs, *map(self.plan.dense, self.plan.recipe.results(value))]
        call.function.record(self.builder, *map(self._custom_argument, uses))

    def _custom_argument(self, use: Use) -> Any:
        bound = self._argument(use.value)
        if isinstance(self.plan.primitive(use.value), RunValue | Literal):
            return bound
        return Argument(bound, use.shape, use.dtype, use.layout.size)
