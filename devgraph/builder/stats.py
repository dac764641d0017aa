"""What `graph.stats` gives."""

from __future__ import annotations

from dataclasses import dataclass

from devgraph.engine.replay.bindings import Bindings


@dataclass(frozen=True)
class GraphStats:
    """A graph's counters at one moment.

    Attributes:
        mode: "native" for one backend graph, "batched" for several steps, "loop" for none.
        reason: Why the mode is not "native".
        instantiations: How often the backend has built it, for all who share it through a cache.
        launches: Replays of this graph.
        node_updates: Nodes that its patches have changed in place.
        scratch_bytes: The memory allocated for scratch, outputs included.
        dispatches: The kernels, copies and fills that the backend is given, each counted once.
    """

    mode: str
    reason: str | None
    instantiations: int
    launches: int
    node_updates: int
    scratch_bytes: int
    dispatches: int = 0


def stats_of(bindings: Bindings, launches: int) -> GraphStats:
    instance = bindings.instance
    outputs = sum(b.nbytes for key, b in bindings.values.items() if isinstance(key, int))
    return GraphStats(
        instance.mode,
        instance.reason,
        instance.instantiations,
        launches,
        bindings.node_updates,
        instance.scratch.nbytes + outputs,
        instance.recorded_dispatches - instance.spared,
    )
