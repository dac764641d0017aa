"""What a merged graph has been asked to do, so that it need not build again for that twice."""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import dataclass, field
from typing import NamedTuple

from devgraph.backend import Dims, Site


@dataclass(slots=True)
class History:
    """It only grows. No result depends on it having more than the present state.

    Attributes:
        edited: The recorded sites that `set_*` has changed.
        aliased: The cells of the parameters that have been in conflict with other memory.
        pinned: The cells of the parameters that have been bound to pinned memory.
        largest: For each size or count that can change, the value that was furthest from zero.
        blocks: For each edited launch size, the blocks that it has been merged with.
    """

    edited: set[Site] = field(default_factory=set)
    aliased: set[int] = field(default_factory=set)
    pinned: set[int] = field(default_factory=set)
    largest: dict[Hashable, int] = field(default_factory=dict)
    blocks: dict[Site, set[Dims]] = field(default_factory=dict)


class Fate(NamedTuple):
    """What merging did with a node.

    Attributes:
        run: The number of its run, or None if it is in none.
        why_apart: Why it is not in one dispatch with the node before it, or None if it is.
    """

    run: int | None
    why_apart: str | None
