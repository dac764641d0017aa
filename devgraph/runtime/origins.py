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

    def can_be_read(self) -> bool:
        """Whether reading it now is known to give what the compiler saw."""
        return self._inputs is not None and self._inputs == self._fingerprint()

    def _fingerprint(self) -> int | None:
        source = self.source
        text: str | None = " ".join((source.text, *source.options, *source.defines.values()))
        if text and "include" in text:
            text = cache_key("", source)
        # Only a compiler itself can answer `__has_builtin` and its kin.
        return None if text is None or "__has_" in text else hash(text)
