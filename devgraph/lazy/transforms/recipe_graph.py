"""A recipe as one graph on a device."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from devgraph.backend import StateError
from devgraph.builder import Graph, GraphBuilder, apply
from devgraph.builder.graph import bindings_of
from devgraph.lazy import codegen
from devgraph.lazy.codegen import KernelPlan, Launch, Target
from devgraph.lazy.codegen.recipe import (
    Input,
    InputBits,
    Literal,
    ParameterBits,
    Recipe,
    RunValue,
    Sibling,
    Use,
)
from devgraph.lazy.ops.custom_calls import Argument, CustomCall
from devgraph.lazy.trace.dtypes import (
    FLOAT32,
    DType,
    float64_bits,
    is_bfloat16,
    is_narrow,
    narrowed,
    rounded,
)
from devgraph.lazy.trace.storage import Loan, Storage, lend
from devgraph.lazy.transforms.cache import Cache
from devgraph.runtime import Buffer, Device, Program
from devgraph.runtime.outlines import States

Feed: TypeAlias = Buffer | float
"""What a run supplies for an `Input` or a `RunValue` of a recipe."""

_SMALL_BYTES = 1 << 16
_FEW_BYTES = 1 << 20
_FEW_NODES = 32

_programs: Cache[Program] = Cache(max_entries=256, max_weight=16 << 20)


def _compile(
    device: Device, recipe: Recipe, fuse: bool, hot: bool
) -> tuple[KernelPlan, Program | None]:
    target = Target.of(device)
    while True:
        plan = codegen.generate(recipe, target, fuse, hot)
        if not (source := plan.source):
            return plan, None
        program = _programs.get((device, source))
        if program is None:
            program = device.compile(source)
            _programs.put((device, source), program, len(source))
        # Only the compiled kernel tells how many work-items its registers allow.
        launches = (work for work in plan.work if isinstance(work, Launch))
        if target.group == 1 or all(w.block <= program[w.kernel].max_block for w in launches):
            return plan, program
        target = target._replace(group=target.group // 2)


class Output(NamedTuple):
    name: str
    spares: deque[Loan]
    """Buffers of earlier results that nothing can reach any more."""
    size: int
    dtype: DType


class RecipeGraph:
    """Compiles and records `recipe`. `feeds` are the values for a first run.

    The first `variable` feeds become the graph's parameters, and the others stay as they are.
    `hot` says that many runs will follow.
    `kept_bytes` is the most memory that it keeps alive after `let_go`.
    """

    def __init__(
        self,
        device: Device,
        recipe: Recipe,
        feeds: Sequence[Feed],
        variable: int,
        *,
        fuse: bool = True,
        merge: bool = False,
        hot: bool = False,
    ) -> None:
        self.device = device
        plan, program = _compile(device, recipe, fuse, hot)
        recipe = plan.recipe
        self.source = plan.source
        outputs: dict[int, Output] = {}
        self.kept_bytes = 0
        for value in dict.fromkeys(recipe.outputs):
            size, dtype = plan.types[value].size, plan.types[value].dtype
            first = device.empty(size, dtype)
            most = 4 if first.nbytes <= _SMALL_BYTES else 1
            spares: deque[Loan] = deque(maxlen=most)
            lend(first, spares)  # Dropped at once, which makes its buffer the first spare.
            self.kept_bytes += most * first.nbytes
            outputs[value] = Output(f"out{len(outputs)}", spares, size, dtype)
        # Each run unpacks these, which is quicker for plain tuples.
        self._outputs = [(o.spares, o.size, o.dtype) for o in outputs.values()]
        self._output_names = [(o.name, place) for place, o in enumerate(outputs.values())]
        places = {value: place for place, value in enumerate(outputs)}
        self._places = (
            [places[v] for v in recipe.outputs] if len(places) < len(recipe.outputs) else None
        )

        recorder = _Recorder(device, plan, feeds, variable)
        with States() as self.states:
            self.graph = self._twin = recorder.record(program, outputs, merge)
        self._inputs = [(f"in{feed}", feed) for feed in recorder.params]
        held = [value for value in feeds if isinstance(value, Buffer)]
        held += [output.spares[0].buffer for output in outputs.values()]
        nbytes = self.graph.stats.scratch_bytes + sum(each.nbytes for each in held)
        self.kept_bytes += self.graph.stats.scratch_bytes
        # In a loop each result outlives the next call, so two output buffers take turns. With a
        # graph for each, nothing is rebound, which on small arrays costs more than the kernels.
        generated = all(isinstance(work, Launch) for work in plan.work)
        if hot and generated and len(plan.work) <= _FEW_NODES and nbytes <= _FEW_BYTES:
            self._twin = _Recorder(device, plan, feeds, variable).record(program, outputs, merge)
        self._last: Buffer | None = None
        self._stand_ins: dict[Any, Buffer] = {}
        self._queue = device._core.queue

    def run(self, feeds: Sequence[Feed]) -> list[Storage]:
        """Replay without waiting. Returns the storage of each of the recipe's outputs."""
        queue = self._queue
        if queue.borrowers:
            check_not_captured(self.device)
        if queue.claims:
            self._check_unclaimed(feeds[feed] for _, feed in self._inputs)
        results = []
        buffer = None
        for spares, size, dtype in self._outputs:
            try:
                buffer = spares.pop().buffer
            except (IndexError, AttributeError):  # No spare is left, or this one has no buffer.
                buffer = self.device.empty(size, dtype)
            results.append(lend(buffer, spares))
        with queue.lock:
            if buffer is not self._last:
                self._last, self.graph, self._twin = buffer, self._twin, self.graph
            graph = self.graph
            # Passing a value costs more than comparing it, and most are the same as last time.
            bound = (graph._core or bindings_of(graph)).values
            changed: dict[str, Any] = {}
            for name, feed in self._inputs:
                if feeds[feed] is not bound[name]:
                    changed[name] = feeds[feed]
            for name, place in self._output_names:
                if results[place].buffer is not bound[name]:
                    changed[name] = results[place].buffer
            graph.replay(**changed)
        if queue.pending:
            queue.reap()
        return [results[place] for place in self._places] if self._places else results

    def let_go(self) -> None:
        """Lets go of the last run's buffers. A small view may hold a large allocation."""
        self._last = None
        with self._queue.lock:
            bindings_of(self.graph).let_go(self._stand_ins)

    def _check_unclaimed(self, inputs: Iterable[Feed]) -> None:
        """Raises if the graph would read bytes that a recording context has yet to write."""
        with self._queue.lock:
            fixed = bindings_of(self.graph).instance.fixed_buffers()
        for value in (*inputs, *fixed):
            if isinstance(value, Buffer):
                value._core.check_unclaimed(write=False)


def check_not_captured(device: Device) -> None:
    """Raises if work would join a capture: an array would then count as computed, and not be."""
    if device._core.queue.capture():
        raise StateError(
            "lazy: the stream is capturing a graph, so no array can be computed now; "
            "evaluate it before the capture"
        )


class _Recorder:
    """Records a plan, and gives each value its parameter or scratch buffer on first use."""

    def __init__(
        self, device: Device, plan: KernelPlan, feeds: Sequence[Feed], variable: int
    ) -> None:
        self.builder = GraphBuilder(device)
        self.plan = plan
        self.feeds = feeds
        self.variable = variable
        self.params: dict[int, Any] = {}
        self.bound: dict[int, Any] = {}

    def record(self, program: Program | None, outputs: Mapping[int, Output], merge: bool) -> Graph:
        for value, output in outputs.items():
            self.bound[value] = self.builder.param(output.name, output.spares[0].buffer)
        for work in self.plan.work:
            if isinstance(work, Launch):
                assert program is not None
                args = [*map(self._kernel_argument, work.values), *work.constants]
                kernel = program[work.kernel]
                self.builder.add_kernel(kernel, *args, grid=work.grid, block=work.block)
            else:
                self.custom_call(work)
        return self.builder.build(merge=merge)

    def argument(self, value: int) -> Any:
        if value not in self.bound:
            self.bound[value] = self._bind(value)
        return self.bound[value]

    def _kernel_argument(self, value: int) -> Any:
        bound = self.argument(value)
        as_bits = is_bfloat16(self.plan.types[value].dtype) and hasattr(bound, "view")
        return bound.view(np.uint16) if as_bits else bound

    def _bind(self, value: int) -> Any:
        steps, type = self.plan.recipe.steps, self.plan.types[value]
        match steps[value].primitive if value < len(steps) else None:
            case InputBits(feed):
                return self._feed(feed).view(type.dtype)
            case ParameterBits(feed):
                return apply(float64_bits, self._feed(feed))
            case RunValue(feed) if type.dtype == FLOAT32:
                return apply(narrowed, self._feed(feed))
            case RunValue(feed) if is_narrow(type.dtype):
                return apply(rounded, type.dtype, self._feed(feed))
            case Input(feed) | RunValue(feed):
                return self._feed(feed)
            case Literal(bits):
                return np.frombuffer(bits, type.dtype).item()
            case _:
                return self.builder.scratch(type.size, type.dtype)

    def _feed(self, feed: int) -> Any:
        if feed >= self.variable:
            return self.feeds[feed]
        if feed not in self.params:
            self.params[feed] = self.builder.param(f"in{feed}", self.feeds[feed])
        return self.params[feed]

    def custom_call(self, value: int) -> None:
        steps = self.plan.recipe.steps
        call, end = steps[value].primitive, value + 1
        assert isinstance(call, CustomCall)
        while end < len(steps) and isinstance(steps[end].primitive, Sibling):
            end += 1
        uses = [*steps[value].inputs, *map(self.plan.dense, range(value, end))]
        call.function.record(self.builder, *map(self._custom_argument, uses))

    def _custom_argument(self, use: Use) -> Any:
        bound = self.argument(use.value)
        if isinstance(self.plan.recipe.steps[use.value].primitive, RunValue | Literal):
            return bound
        return Argument(bound, use.shape, use.dtype, use.layout.size)
