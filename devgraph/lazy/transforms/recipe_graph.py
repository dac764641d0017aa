"""A recipe as one graph on a device."""

from __future__ import annotations

import functools
from collections import deque
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple, TypeAlias, cast

from devgraph.backend import StateError
from devgraph.builder import Graph, GraphBuilder
from devgraph.builder.graph import bindings_of
from devgraph.lazy.codegen import Launch
from devgraph.lazy.codegen.recipe import (
    Input,
    Recipe,
)
from devgraph.lazy.trace.dtypes import DType
from devgraph.lazy.trace.storage import Loan, Storage, lend
from devgraph.lazy.transforms.nodes import NodeWriter, compile_recipe
from devgraph.runtime import Buffer, Device
from devgraph.runtime.outlines import States

Feed: TypeAlias = Buffer | float
"""What a run supplies for an `Input` or a `RunValue` of a recipe."""

_SMALL_BYTES = 1 << 16
_FEW_BYTES = 1 << 20
_FEW_NODES = 32


class Output(NamedTuple):
    name: str
    spares: deque[Loan]
    """Buffers of earlier results that nothing can reach any more."""
    size: int
    dtype: DType


class RecipeGraph:
    """Compiles and records `recipe`. `feeds` are the values for a first run.

    The first `variable` feeds become the graph's parameters, and the others stay as they are.
    `hot` says that many runs will follow. The feeds that are `donated` may be overwritten, and
    `taken` lists those that are, or that become a result. `kept` lists the latter.
    `places` says where each output lies: in what `launch` gives, or if negative in `kept[~place]`.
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
        donated: Iterable[int] = (),
    ) -> None:
        self.device = device
        plan, program = compile_recipe(device, recipe, fuse, hot, dict.fromkeys(donated))
        recipe = plan.recipe
        self.source = plan.source
        outputs: dict[int, Output] = {}
        self.kept_bytes = 0
        self.has_custom_call = recipe.has_custom_call
        owners = {v: plan.primitive(plan.owner(v)) for v in (*plan.owners, *recipe.outputs)}
        in_feeds = {v: source.feed for v, source in owners.items() if isinstance(source, Input)}
        self.taken = set(in_feeds.values())
        kept = {value: in_feeds[value] for value in recipe.outputs if value in in_feeds}
        self.kept = list(kept.values())
        for value in dict.fromkeys(each for each in recipe.outputs if each not in kept):
            size, dtype = plan.types[value].size, plan.types[value].dtype
            most = 4 if size * dtype.itemsize <= _SMALL_BYTES else 1
            spares: deque[Loan] = deque(maxlen=most)
            lend(spares, device, size, dtype)  # Dropped at once, so its buffer is the first spare.
            self.kept_bytes += most * size * dtype.itemsize
            outputs[value] = Output(f"out{len(outputs)}", spares, size, dtype)
        # Each run unpacks these, which is quicker for plain tuples.
        self._outputs = [(o.spares, o.size, o.dtype) for o in outputs.values()]
        self._output_names = [(o.name, place) for place, o in enumerate(outputs.values())]
        places = {value: place for place, value in enumerate(outputs)}
        places |= {value: ~place for place, value in enumerate(kept)}
        self.places = [places[value] for value in recipe.outputs]
        self._in_order = len(outputs) == len(recipe.outputs)
        used: dict[int, str] = {}

        def build() -> Graph:
            builder = GraphBuilder(device)

            @functools.cache
            def feed(number: int) -> Any:
                if number >= variable:
                    return feeds[number]
                return builder.param(used.setdefault(number, f"in{number}"), feeds[number])

            params = {v: builder.param(o.name, o.spares[0].buffer) for v, o in outputs.items()}
            dests = [params.pop(value, None) for value in recipe.outputs]
            NodeWriter(builder, program, plan, feed).record(dests)
            return builder.build(merge=merge)

        with States() as self.states:
            self.graph = self._twin = build()
        self._inputs = [(name, feed) for feed, name in used.items()]
        held = [value for value in feeds if isinstance(value, Buffer)]
        held += [output.spares[0].buffer for output in outputs.values()]
        nbytes = self.graph.stats.scratch_bytes + sum(each.nbytes for each in held)
        self.kept_bytes += self.graph.stats.scratch_bytes
        # In a loop each result outlives the next call, so two output buffers take turns. With a
        # graph for each, nothing is rebound, which on small arrays costs more than the kernels.
        generated = all(isinstance(work, Launch) for work in plan.work)
        if hot and generated and len(plan.work) <= _FEW_NODES and nbytes <= _FEW_BYTES:
            self._twin = build()
        self._last: Buffer | None = None
        self._stand_ins: dict[Any, Buffer] = {}
        self._queue = device._core.queue

    def run(self, feeds: Sequence[Feed]) -> list[Storage]:
        """Replay without waiting. Returns the storage of each of the recipe's outputs."""
        results = self.launch(feeds)
        if self._in_order:
            return results
        results += [Storage(cast(Buffer, feeds[feed])) for feed in reversed(self.kept)]
        return [results[place] for place in self.places]

    def launch(self, feeds: Sequence[Feed]) -> list[Storage]:
        """The same, but it returns only the storage that is new, and each just once."""
        queue = self._queue
        if queue.borrowers:
            check_not_captured(self.device)
        if queue.claims:
            self._check_unclaimed(feeds[feed] for _, feed in self._inputs)
        results = []
        buffer = None
        for spares, size, dtype in self._outputs:
            results.append(storage := lend(spares, self.device, size, dtype))
            buffer = storage.buffer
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
        return results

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
