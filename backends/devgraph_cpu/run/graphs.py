"""Graphs: launch records side by side in memory, which patches write and one native call runs."""

from __future__ import annotations

import sys
from array import array
from collections.abc import Callable, Sequence

from devgraph.backend import (
    Child,
    Dims,
    Empty,
    Exec,
    Graphs,
    Memset,
    Node,
    Setter,
    Site,
    UpdateRefused,
    address_of,
    all_nodes,
    bodies_of,
    scatterer,
)
from devgraph_cpu.run.library import CpuRuntime
from devgraph_cpu.run.records import BODIES_OFFSET, DIMS, HEAD, RecordLayout, pack
from devgraph_cpu.run.waves import to_waves

_NO_FIELDS = RecordLayout((), ())


class CpuGraphs(Graphs):
    supports_zero_size = supports_control = True

    def __init__(self, runtime: Callable[[], CpuRuntime]) -> None:
        self._runtime = runtime

    def build(self, nodes: Sequence[Node]) -> Exec:
        return CpuExec(self._runtime(), nodes)


class CpuExec(Exec):
    """Nothing runs between launches, so a patch is written in place and needs no commit."""

    def __init__(self, runtime: CpuRuntime, nodes: Sequence[Node]) -> None:
        self._records = bytearray()
        self._offsets = array("Q")
        self._layouts: list[RecordLayout] = []
        self._pattern_bytes: dict[int, int] = {}
        every = all_nodes(nodes)
        self._has_bodies = every is not nodes
        for index, node in enumerate(every):
            assert not isinstance(node, Child)
            record, layout = (b"", _NO_FIELDS) if isinstance(node, Empty) else pack(runtime, node)
            self._offsets.append(len(self._records))
            self._layouts.append(layout)
            self._records += record
            if isinstance(node, Memset):
                self._pattern_bytes[index] = len(node.pattern)
        self._start = address_of(self._records)

        self._tables: list[array[int]] = []
        graph, _ = self._add_graph(nodes, 0)
        self._seconds = memoryview(graph).cast("B").cast("d")[2:]
        self._run = runtime.replayer(address_of(graph), timed=False)
        self._run_timed = runtime.replayer(address_of(graph), timed=True)
        self._fail = runtime.fail

    def _add_graph(self, nodes: Sequence[Node], first: int) -> tuple[array[int], int]:
        """Returns the `Graph` of nodes numbered from `first`, and the number after their bodies."""
        waves = to_waves(nodes)
        strands = [strand for wave in waves for strand in wave]
        start, offsets = self._start, self._offsets
        order = array("Q", [start + offsets[first + i] for strand in strands for i in strand])
        strand_table = _table(order, 8, strands)
        wave_table = _table(strand_table, 24, waves)
        graph = _table(wave_table, 24, [waves])
        self._tables += order, strand_table, wave_table, graph
        stop = first + len(nodes)
        for number, node in enumerate(nodes if self._has_bodies else (), first):
            for place, body in enumerate(bodies_of(node)):
                inner, stop = self._add_graph(body, stop)
                self._write(offsets[number] + BODIES_OFFSET + 8 * place, address_of(inner))
        return graph, stop

    def launch(self, wait: bool) -> float | None:
        if failure := self._run_timed() if wait else self._run():
            self._fail(failure)
        return self._seconds[0] if wait else None

    def set_buf(self, node: int, position: int, address: int) -> None:
        self._write(self._offsets[node] + self._layouts[node].bufs[position], address)

    def set_val(self, node: int, position: int, value: bytes | int) -> None:
        if isinstance(value, bytes) and len(value) != self._pattern_bytes.get(node, len(value)):
            raise UpdateRefused("the length of a memset's pattern has changed")
        self._write(self._offsets[node] + self._layouts[node].vals[position], value)

    def set_launch_dims(self, node: int, grid: Dims, block: Dims) -> None:
        DIMS.pack_into(self._records, self._offsets[node] + HEAD.size, *grid, *block)

    def set_params(self, node: int) -> None:
        pass

    def bind(self, sites: Sequence[Site]) -> Setter | None:
        store = scatterer(self._start + self._offset(site) for site in sites)
        if sites and sites[0].field == "dims":

            def store_dims(dims: tuple[Dims, Dims]) -> None:
                grid, block = dims
                store(DIMS.pack(*grid, *block))

            return store_dims
        lengths = {
            self._pattern_bytes[node]
            for node, field, position in sites
            if field == "val" and position == 0 and node in self._pattern_bytes
        }
        if not lengths:
            return store

        def store_pattern(pattern: bytes) -> None:
            if lengths != {len(pattern)}:
                raise UpdateRefused("the length of a memset's pattern has changed")
            store(pattern)

        return store_pattern

    def close(self) -> None:
        """The memory goes with the object."""

    def _offset(self, site: Site) -> int:
        node, field, position = site
        if field == "dims":
            return self._offsets[node] + HEAD.size
        layout = self._layouts[node]
        return self._offsets[node] + (layout.bufs if field == "buf" else layout.vals)[position]

    def _write(self, offset: int, value: bytes | int) -> None:
        data = value.to_bytes(8, sys.byteorder) if isinstance(value, int) else value
        self._records[offset : offset + len(data)] = data


def _table(items: array[int], item_bytes: int, runs: Sequence[Sequence[object]]) -> array[int]:
    """Returns for each run of items its address, its length and a word for the runtime's use.

    That is the layout of `Strand`, `Wave` and `Graph` in runtime/replay.hpp.
    """
    table = array("Q")
    address = address_of(items)
    for run in runs:
        table.extend((address, len(run), 0))
        address += item_bytes * len(run)
    return table
