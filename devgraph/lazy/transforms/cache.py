"""A bounded cache that threads may share."""

from __future__ import annotations

import itertools
from collections.abc import Hashable
from dataclasses import dataclass
from typing import Generic, TypeVar

from devgraph.backend.locks import ReentrantLock

T = TypeVar("T")


@dataclass(slots=True)
class _Entry(Generic[T]):
    value: T
    weight: int
    last_use: int


class Cache(Generic[T]):
    """Drops the least recently used while there are too many entries, or they weigh too much."""

    def __init__(self, max_entries: int, max_weight: int) -> None:
        self._max_entries = max_entries
        self._max_weight = max_weight
        self._entries: dict[Hashable, _Entry[T]] = {}
        self._clock = itertools.count()
        self._lock = ReentrantLock()

    def get(self, key: Hashable) -> T | None:
        with self._lock:
            entry = self._entries.get(key)
            if entry is None:
                return None
            # Moving the entry to the end would hash the key again, which is slow for a recipe.
            entry.last_use = next(self._clock)
            return entry.value

    def drop(self, key: Hashable) -> None:
        with self._lock:
            self._entries.pop(key, None)

    def put(self, key: Hashable, value: T, weight: int) -> None:
        """Keeps `value` unless the key is taken or the value alone is too heavy."""
        with self._lock:
            entries = self._entries
            if key in entries or weight > self._max_weight:
                return
            # Added up afresh, because an interrupt could leave a running total wrong for good.
            total = weight + sum(entry.weight for entry in entries.values())
            while len(entries) >= self._max_entries or total > self._max_weight:
                _, oldest = min((entry.last_use, old) for old, entry in entries.items())
                total -= entries.pop(oldest).weight
            entries[key] = _Entry(value, weight, next(self._clock))
