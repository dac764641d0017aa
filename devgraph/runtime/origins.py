"""The source that a program came from, kept so that its kernels can be rewritten or stored."""

from __future__ import annotations

from typing import TYPE_CHECKING

from devgraph.backend import Source
from devgraph.runtime.includes import Includes, find_includes

if TYPE_CHECKING:
    from devgraph.compiler.read.tokens import Token


class ProgramSource:
    """Make it before compiling, so that it sees the headers that the compiler will see.

    Attributes:
        includes: Its headers as they were then.
        tokens: The preprocessed source, once a rewrite has asked for it. It is empty if that can no
            longer be had.
    """

    __slots__ = ("includes", "source", "tokens")

    def __init__(self, source: Source) -> None:
        self.source = source
        self.tokens: list[Token] | None = None
        self.includes = self._find()

    def can_be_read(self) -> bool:
        """Whether reading it now is known to give what the compiler saw."""
        texts = self._own_text(), *self.includes.texts.values()
        # Only a compiler itself can answer `__has_builtin` and its kin.
        is_known = self.includes.complete and not any("__has_" in text for text in texts)
        return is_known and self.includes.texts == self._find().texts

    def _find(self) -> Includes:
        return find_includes(self.source) if "include" in self._own_text() else Includes()

    def _own_text(self) -> str:
        return " ".join((self.source.text, *self.source.options, *self.source.defines.values()))
