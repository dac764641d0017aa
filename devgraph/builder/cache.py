"""A bounded cache of graphs."""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from typing import Any

from devgraph.backend import ArgumentError
from devgraph.backend.locks import ReentrantLock
from devgraph.builder import keys
from devgraph.builder.graph import Graph, bindings_of
from devgraph.builder.keys import GraphKey
from devgraph.runtime.layout import as_int, describe

_MAX_COMPARED = 32


@dataclass(frozen=True)
class CacheStats:
    """A cache's counters at one moment. `last_miss` says how the last key that missed differed."""

    hits: int
    misses: int
    evictions: int
    last_miss: str | None


class GraphCache:
    """Graphs by key, for `Graph.create`. The one used longest ago goes first.

    Threads may share it, and eviction never harms a graph that someone holds.
    """

    def __init__(self, max_entries: int = 128) -> None:
        limit = as_int(max_entries, "max_entries")
        if limit < 1:
            raise ArgumentError(f"max_entries must be at least 1, got {limit}")
        self._core = _Entries(limit)

    @staticmethod
    def make_key(record: Callable[..., object], /, *inputs: object) -> Hashable:
        """Returns a key that is equal exactly when `record` would record the same graph.

        It sees the inputs and `record`'s defaults, closure and globals, but no state inside them.
        """
        return GraphKey(keys.make_key(record, inputs)[0])

    def lookup(self, key: Hashable) -> Graph | None:
        """Returns the graph stored under `key`, or None."""
        graph: Graph | None = self._core.find(_checked(key))
        return graph

    def cache(self, key: Hashable, graph: Graph) -> Graph:
        """Stores `graph` unless `key` has one already. Returns the one that is stored."""
        if not isinstance(graph, Graph):
            raise ArgumentError(f"expected a graph, got {describe(graph)}")
        bindings_of(graph)
        stored: Graph = self._core.insert(_checked(key), graph)
        return stored

    def clear(self) -> None:
        """Drops every entry. The counters stay."""
        self._core.clear()

    @property
    def stats(self) -> CacheStats:
        return self._core.stats()

    def __len__(self) -> int:
        return len(self._core)


class _Entries:
    """A cache's graphs, and its templates for `Graph.create`, the least recently used first."""

    def __init__(self, max_entries: int) -> None:
        self._max_entries = max_entries
        self._entries: OrderedDict[Hashable, object] = OrderedDict()
        self._lock = ReentrantLock()
        self._hits = self._misses = self._evictions = 0
        self._last_miss: str | None = None

    def __len__(self) -> int:
        return len(self._entries)

    def stats(self) -> CacheStats:
        with self._lock:
            return CacheStats(self._hits, self._misses, self._evictions, self._last_miss)

    def clear(self) -> None:
        with self._lock:
            dropped, self._entries = self._entries, OrderedDict()
        dropped.clear()

    def find(
        self,
        key: Hashable,
        other_key: Callable[[], Hashable] | None = None,
        why_stale: Callable[[Any], str | None] | None = None,
    ) -> Any:
        """Looks under `key`, and then under the one that `other_key` makes. A stale entry goes."""
        with self._lock:
            entry = self._live(key)
            if entry is None and other_key is not None:
                entry = self._live(key := other_key())
            if why := entry is not None and why_stale and why_stale(entry):
                self._entries.pop(key, None)
                entry = None
            if entry is None:
                self._misses += 1
                self._last_miss = why or self._explain(key)
            else:
                self._hits += 1
            return entry

    def insert(self, key: Hashable, entry: object) -> Any:
        with self._lock:
            if (first := self._live(key)) is not None:
                return first
            self._entries[key] = entry
            while len(self._entries) > self._max_entries:
                self._entries.popitem(last=False)
                self._evictions += 1
            return entry

    def _live(self, key: Hashable) -> object:
        entry = self._entries.get(key)
        if isinstance(entry, Graph) and entry.closed:
            del self._entries[key]
            return None
        if entry is not None:
            self._entries.move_to_end(key)
        return entry

    def _explain(self, key: Hashable) -> str:
        if not self._entries:
            return "the cache was empty"
        if not isinstance(key, GraphKey):
            return f"no entry had the key {describe(key)}"
        recent = zip(reversed(self._entries), range(_MAX_COMPARED), strict=False)
        others = [other for other, _ in recent if isinstance(other, GraphKey)]
        if not others:
            return "no entry was for this function"
        parts = set(key)
        nearest = min(others, key=lambda old: (old[0] != key[0], len(parts.difference(old))))
        return "; ".join(key.differences(nearest))


def _checked(key: Hashable) -> Hashable:
    try:
        hash(key)
    except TypeError:
        raise ArgumentError(
            f"a key must be hashable, as from make_key, got {describe(key)}"
        ) from None
    return key
