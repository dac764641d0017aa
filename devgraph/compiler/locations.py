"""Places in the user's source."""

from __future__ import annotations

from typing import NamedTuple


class Location(NamedTuple):
    file: str
    line: int
