"""The source that a program came from, kept so that its kernels can be rewritten later."""

from __future__ import annotations

from typing import TYPE_CHECKING

from devgraph.backend import Source
from devgraph.runtime.sources import cache_key

if TYPE_CHECKING:
    from devgraph.compiler.read.tokens import Token


class ProgramSource:
    """Make it before compiling, so that it sees the headers that the compiler will see.

    Attributes:
        tokens: The preprocessed source, once a rewrite has asked for it. It is empty if that can no
            longer be had.
    """

    __slots__ = ("_inputs", "source", "tokens")

    def __init__(self, source: Source) -> None:
        self.source = source
        self.tokens: list[Token] | None = None
        self._inputs = self._fingerprint()

    def is_unchanged(self) -> bool:
        """Whether the files that it includes are known to be what they were."""
        return self._inputs is not None and self._inputs == self._fingerprint()

    def _fingerprint(self) -> int | None:
        if not any("include" in text for text in (self.source.text, *self.source.options)):
            return 0
        key = cache_key("", self.source)
        return None if key is None else hash(key)
