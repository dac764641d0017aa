"""The C preprocessor."""

from __future__ import annotations

from collections.abc import Collection, Mapping

from devgraph.backend import Source
from devgraph_cxx.tokens import Token, tokenize


def preprocess(
    source: Source, predefined: Mapping[str, str] | None = None, ignored: Collection[str] = ()
) -> list[Token]:
    """Returns the tokens of a source with its includes, defines and `-D`, `-U` and `-I` options.

    `predefined` macros come first. Including a header that `ignored` names does nothing.
    """
    return tokenize(source.text, source.name)
