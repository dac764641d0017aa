"""The nesting of a list of tokens: brackets, template arguments, namespaces and statements."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property

from devgraph.compiler.read.scanner.dialects import TYPE_OPERATORS, Dialect
from devgraph.compiler.read.tokens import Token

_OPENERS = frozenset("([{")
_CLOSERS = frozenset(")]}")
_CONTROL = frozenset(["if", "for", "while", "switch", "do"])
_WORD_KINDS = ("name", "number")


class Scanner:
    """Walks tokens by their places.

    Attributes:
        texts: The text of each token, then a few empty ones, so that looking ahead is always safe.
        closer: For each opening bracket, where it closes. One that never does closes at the end.
    """

    def __init__(self, tokens: Sequence[Token], dialect: Dialect) -> None:
        self.tokens = tokens
        self.dialect = dialect
        self.texts = [token.text for token in tokens] + [""] * 4
        self.closer: dict[int, int] = {}
        opened = []
        for at, text in enumerate(self.texts):
            if text in _OPENERS:
                opened.append(at)
            elif text in _CLOSERS and opened:
                self.closer[opened.pop()] = at
        self.closer.update(dict.fromkeys(opened, len(tokens)))

    def kind(self, at: int) -> str:
        return self.tokens[at].kind if at < len(self.tokens) else ""

    def find(self, *texts: str) -> list[int]:
        """Returns the places of all tokens with one of these texts."""
        return [at for at, text in enumerate(self.texts) if text in texts]

    def inside(self, opener: int) -> range:
        """Returns the places between a bracket and its partner."""
        return range(opener + 1, self.closer[opener])

    def spell(self, places: Iterable[int]) -> str:
        """Joins tokens as people write a type, with spaces only between words and after commas."""
        text, after_word = "", False
        for at in places:
            is_word = self.kind(at) in _WORD_KINDS
            text += " " * ((after_word and is_word) or text.endswith(",")) + self.texts[at]
            after_word = is_word
        return text

    def outer(self, span: range) -> Iterator[int]:
        """Yields the places in `span` that are not nested in anything, and no attributes.

        An opening bracket stands for all up to its partner. Likewise a name stands for its template
        arguments, `decltype` for its operand, and `operator` for the rest of a function's name.
        """
        at, in_initializer = span.start, False
        while (at := self.skip_attributes(at)) < span.stop:
            yield at
            text = self.texts[at]
            in_initializer = text == "=" or (in_initializer and text not in (",", ";"))
            # In an initializer, `<` is as likely to be a comparison as to open template arguments.
            at = self.closer.get(at, at) + 1 if in_initializer else self.after(at)

    def after(self, at: int) -> int:
        """Returns the place that follows a token and all that it stands for in `outer`."""
        text, following = self.texts[at], self.texts[at + 1]
        if text in TYPE_OPERATORS and following == "(":
            return self.closer[at + 1] + 1
        if self.dialect.is_cxx and text == "operator":
            rest = range(at + 2, len(self.tokens))
            return next((end for end in rest if self.texts[end] in ("(", ";")), rest.stop)
        if self.dialect.is_cxx and following == "<" and self.kind(at) == "name":
            return self._after_template_arguments(at + 1)
        return self.closer.get(at, at) + 1

    def skip_attributes(self, at: int) -> int:
        """Returns the first place from `at` on that is not part of an attribute."""
        texts, attributes = self.texts, self.dialect.attributes
        while True:
            if texts[at] in attributes and texts[at + 1] == "(":
                at = self.closer[at + 1] + 1
            elif texts[at] == texts[at + 1] == "[" and "[[" in attributes:
                at = self.closer[at] + 1
            else:
                return at

    def split(self, span: range) -> list[range]:
        """Returns the parts of `span` between its outer commas."""
        commas = [at for at in self.outer(span) if self.texts[at] == ","]
        starts = [span.start, *(at + 1 for at in commas)]
        return list(map(range, starts, [*commas, span.stop])) if span else []

    def scope(self, at: int) -> str:
        """Returns the named namespaces around a place, such as "a::b::"."""
        return "".join(f"{name}::" for name, body in self._namespaces if at in body)

    def control_statements(self, body: range) -> dict[int, int]:
        """Maps the keyword of each loop and branch in a function to the statement's last token."""
        texts = self.texts
        ends: dict[int, int] = {}
        # Inner statements start later, so going backwards finds their ends first.
        for at in reversed([at for at in body if texts[at] in _CONTROL]):
            if texts[at] == "do":
                end = self.statement_end(at + 1, body, ends)
            else:
                end = self.closer.get(at + 1, at + 1)
            end = self.statement_end(end + 1, body, ends)
            if texts[at] == "if" and texts[end + 1] == "else":
                end = self.statement_end(end + 2, body, ends)
            ends[at] = end
        return ends

    def statement_end(self, start: int, body: range, control: dict[int, int]) -> int:
        """Returns the last token of a statement, given `control_statements` of its function."""
        for at in self.outer(range(start, body.stop)):
            if at in control:
                return control[at]
            if self.texts[at] in (";", "{"):
                return self.closer.get(at, at)
        return body.stop

    @cached_property
    def _namespaces(self) -> list[tuple[str, range]]:
        found = []
        for start in self.find("namespace") if self.dialect.is_cxx else ():
            name = ""
            for at in self.outer(range(start + 1, len(self.tokens))):
                if self.texts[at] == "{" and name:
                    found.append((name, self.inside(at)))
                if self.kind(at) != "name" and self.texts[at] != "::":
                    break
                name += self.texts[at]
        return found

    def _after_template_arguments(self, opener: int) -> int:
        """Returns `opener` itself if no `>` closes it, in which case it was a comparison."""
        at, depth = opener, 0
        while (text := self.texts[at]) and text != ";" and text not in _CLOSERS:
            if text == "<" and self.kind(at - 1) == "name":
                depth += 1
            elif text in (">", ">>"):
                depth -= len(text)
            at = self.closer.get(at, at) + 1
            if depth <= 0:
                return at
        return opener
