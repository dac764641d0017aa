"""The result of `graph.profile()`: a table, the critical path and a trace."""

from __future__ import annotations

import heapq
import json
import os
from dataclasses import dataclass
from pathlib import Path

from devgraph.backend import ArgumentError
from devgraph.builder.drawing import printable
from devgraph.engine.ir.ops.base import kind_of_record
from devgraph.engine.replay.listing import NodeList
from devgraph.runtime.layout import describe
from devgraph.runtime.messages import using_file

_MAX_PRINTED = 200


@dataclass(frozen=True)
class NodeTime:
    """One node's time. `start` is when it could begin if independent nodes ran side by side."""

    index: int
    name: str | None
    work: str
    size: str
    start: float
    seconds: float


class Profile:
    """Each node's time when run alone, launch overhead included. `print` shows a table.

    Attributes:
        nodes: A `NodeTime` for each recorded node.
        critical_path: The indices along the slowest chain of dependent nodes.
        critical_seconds: That chain's time.
        total_seconds: The time of all nodes together.
    """

    def __init__(self, device: str, nodes: NodeList, seconds: list[float]) -> None:
        self._device = device
        schedule, count = nodes.schedule, len(seconds)
        starts, ends = [0.0] * len(nodes), [0.0] * len(nodes)
        slowest: dict[int, int] = {}
        for index in schedule.order:
            if deps := schedule.deps[index]:
                slowest[index] = max(deps, key=ends.__getitem__)
                starts[index] = ends[slowest[index]]
            ends[index] = starts[index] + (seconds[index] if index < count else 0.0)
        path = [max(reversed(range(count)), key=ends.__getitem__)] if count else []
        while path and path[-1] in slowest:
            path.append(slowest[path[-1]])
        self.critical_path = tuple(index for index in reversed(path) if index < count)
        self.critical_seconds = max(ends, default=0.0)
        self.total_seconds = sum(seconds)
        self.nodes = tuple(
            NodeTime(
                index, node.name, *kind_of_record(node).summary(node), starts[index], seconds[index]
            )
            for index, node in enumerate(nodes[:count])
        )

    def write_trace(self, path: str | os.PathLike[str]) -> None:
        """Writes a Chrome trace, for Perfetto, with each node at its earliest start."""
        if not isinstance(path, str | os.PathLike):
            raise ArgumentError(f"write_trace takes a path, got {describe(path)}")
        critical = set(self.critical_path)
        busy: list[tuple[float, int]] = []
        events = []
        for node in sorted(self.nodes, key=lambda node: node.start):
            lane = heapq.heappop(busy)[1] if busy and busy[0][0] <= node.start else len(busy)
            heapq.heappush(busy, (node.start + node.seconds, lane))
            details = {"node": node.index, "work": node.work, "size": node.size}
            events.append(
                {
                    "name": node.name or node.work,
                    "cat": "critical" if node.index in critical else "node",
                    "ph": "X",
                    "pid": 0,
                    "tid": lane,
                    "ts": node.start * 1e6,
                    "dur": node.seconds * 1e6,
                    "args": details,
                }
            )
        trace = {"traceEvents": events, "otherData": {"device": self._device}}
        with using_file("write", path):
            Path(os.fsdecode(path)).write_text(json.dumps(trace), encoding="utf-8")

    def __repr__(self) -> str:
        critical = set(self.critical_path)
        slowest = heapq.nlargest(_MAX_PRINTED, self.nodes, key=lambda node: node.seconds)
        rows = [("node", "name", "work", "size", "microseconds", "share", "")]
        rows += [
            (
                str(node.index),
                printable(node.name or ""),
                node.work,
                node.size,
                f"{node.seconds * 1e6:.1f}",
                f"{node.seconds / (self.total_seconds or 1):.0%}",
                "*" if node.index in critical else "",
            )
            for node in sorted(slowest, key=lambda node: node.index)
        ]
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        layout = "  ".join(
            f"{{:{side}{width}}}" for side, width in zip("><<<>><", widths, strict=True)
        )
        lines = [layout.format(*row).rstrip() for row in rows]
        if len(self.nodes) > _MAX_PRINTED:
            lines.append(f"(the slowest {_MAX_PRINTED} of {len(self.nodes)} nodes)")
        lines.append(
            f"{self._device}: {self.total_seconds * 1e6:.1f} microseconds in all; the critical "
            f"path (*) has {len(critical)} nodes and takes {self.critical_seconds * 1e6:.1f}"
        )
        return "\n".join(lines)
