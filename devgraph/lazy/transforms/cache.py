"""A bounded cache that threads may share."""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Hashable
from typing import Generic, NamedTuple, TypeVar

from devgraph.backend.locks import ReentrantLock

T = TypeVar("T")


class _Entry(NamedTuple, Generic[T]):
    value: T
    weight: int


class Cache(Generic[T]):
    """Drops the least recently used while there are too many entries, or they weigh too much."""

    def __init__(self, max_entries: int, max_weight: int) -> None:
        self._max_entries = max_entries
        self._max_weight = max_weight
        self._entries: OrderedDict[Hashable, _Entry[T]] = OrderedDict()
        self._lock = ReentrantLock()

    def get(self, key: Hashable) -> T | None:
        with self._lock:
            entry = self._entries.get(key)
            if entry is None:
                return None
            self._entries.move_to_end(key)
            return entry.value

    def put(self, key: Hashable, value: T, weight: int) -> None:
        """Keeps `value` unless the key is taken or the value alone is too heavy."""
        with self._lock:
            if key in self._entries or weight > self._max_weight:
                return
            # Added up afresh, because an interrupt could leave a running total wrong for good.
            total = weight + sum(entry.weight for entry in self._entries.values())
            while len(self._entries) >= self._max_entries or total > self._max_weight:
                _, oldest = self._entries.popitem(last=False)
                total -= oldest.weight
            self._entries[key] = _Entry(value, weight)
