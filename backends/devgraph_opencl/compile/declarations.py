"""Finds the kernels and typedefs of a preprocessed program. Judging it is left to the driver."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import pairwise

from devgraph.compiler import Token

_OPENERS = frozenset("([{")
_CLOSERS = frozenset(")]}")
_ATTRIBUTES = ("__attribute__", "__attribute")
TAGS = ("struct", "union", "enum")
CONST = ("const", "__const", "__const__")
QUALIFIERS = frozenset(
    [*CONST, "volatile", "__volatile__", "restrict", "__restrict", "__restrict__", "register"]
    + [
        prefix + word
        for prefix in ("", "__")
        for word in ("global", "constant", "local", "private", "read_only", "write_only")
    ]
)
TYPE_WORDS = frozenset(["signed", "unsigned", "char", "short", "int", "long", "float", "double"])


@dataclass(frozen=True, slots=True)
class Declared:
    """A parameter or a typedef.

    Attributes:
        name: None if it has none.
        base: The type that the declarator starts from, as written: "struct S", "real".
        stars: The number of `*` and `[` in the declarator.
        words: Its names and stars but for its own name, with typedefs resolved.
        own_consts: The places of the `const` tokens that may qualify the thing itself.
    """

    token: Token
    name: str | None
    base: str
    stars: int
    words: tuple[str, ...]
    own_consts: tuple[int, ...]

    @property
    def space(self) -> str | None:
        """The address space that a pointer points into."""
        spaces = (word.removeprefix("__") for word in self.words)
        return next((space for space in spaces if space in ("global", "constant", "local")), None)

    @property
    def is_buffer(self) -> bool:
        return self.space in ("global", "constant")


@dataclass(frozen=True, slots=True)
class Header:
    """A kernel's definition or prototype, with the places of its name, its `)` and its `{`."""

    name: int
    close: int
    body: int | None
    params: tuple[Declared, ...]


@dataclass(slots=True)
class Declarations:
    """`complete` holds the tags, such as "struct S", that the program defines."""

    headers: list[Header] = field(default_factory=list)
    typedefs: dict[str, Declared] = field(default_factory=dict)
    complete: set[str] = field(default_factory=set)


class Scanner:
    """Walks tokens by index. Unbalanced brackets close at the end."""

    def __init__(self, tokens: Sequence[Token]) -> None:
        self.tokens = tokens
        self.texts = [token.text for token in tokens] + ["", "", ""]
        self._found = Declarations()
        self.closer: dict[int, int] = {}
        opened = []
        for at, text in enumerate(self.texts):
            if text in _OPENERS:
                opened.append(at)
            elif text in _CLOSERS and opened:
                self.closer[opened.pop()] = at
        self.closer.update(dict.fromkeys(opened, len(tokens)))

    def scan(self) -> Declarations:
        texts = self.texts
        start = 0
        for at in self.outer(0, len(self.tokens)):
            if texts[at] in TAGS:
                self._tag(at)
            elif texts[at] == ";" or (texts[at] == "{" and self._has_params(start, at)):
                self._declaration(start, at)
                start = self.closer.get(at, at) + 1
        return self._found

    def outer(self, start: int, stop: int) -> Iterator[int]:
        """Yields the places outside brackets and attributes, and those of opening brackets."""
        while (start := self._skip_attributes(start)) < stop:
            yield start
            start = self.closer.get(start, start) + 1

    def functions(self) -> Iterator[tuple[int, range]]:
        """Yields the places of the name and of the body, for each function that is defined."""
        for before, at in pairwise(self.outer(0, len(self.tokens))):
            if (self.texts[before], self.texts[at]) == ("(", "{"):
                yield before - 1, range(at, self.closer[at])

    def split(self, start: int, stop: int) -> list[tuple[int, int]]:
        """Returns the ranges between outer commas."""
        commas = [at for at in self.outer(start, stop) if self.texts[at] == ","]
        starts = [start, *(at + 1 for at in commas)]
        return list(zip(starts, [*commas, stop], strict=True)) if start < stop else []

    def declares_local(self, header: Header) -> bool:
        """Whether a kernel has a `__local` variable. Only its outermost scope may declare one."""
        if header.body is None:
            return False
        typedefs = self._found.typedefs
        places = list(self.outer(header.body + 1, self.closer[header.body]))
        for index, at in enumerate(places):
            text = self.texts[at]
            if text in ("local", "__local") or (
                text in typedefs and typedefs[text].space == "local"
            ):
                end = next((later for later in places[index:] if self.texts[later] == ";"), at)
                for start, stop in self.split(at, end):
                    if not {"*", "="} & {self.texts[part] for part in self.outer(start, stop)}:
                        return True
        return False

    def _tag(self, at: int) -> None:
        """Notes a definition. Tags that its members define are visible outside it too."""
        name = self._skip_attributes(at + 1)
        opener = name if self.texts[name] == "{" else name + 1
        if self.texts[opener] != "{":
            return
        for inner in range(at, self.closer[opener]):
            if self.texts[inner] in TAGS:
                name = self._skip_attributes(inner + 1)
                if self.texts[name + 1] == "{":
                    self._found.complete.add(f"{self.texts[inner]} {self.texts[name]}")

    def _skip_attributes(self, at: int) -> int:
        while self.texts[at] in _ATTRIBUTES and self.texts[at + 1] == "(":
            at = self.closer[at + 1] + 1
        return at

    def _has_params(self, start: int, stop: int) -> bool:
        texts = [self.texts[at] for at in self.outer(start, stop)]
        return "(" in texts and "=" not in texts

    def _declaration(self, start: int, stop: int) -> None:
        places = list(self.outer(start, stop))
        texts = [self.texts[at] for at in places]
        if "typedef" in texts:
            self._typedef(start, stop)
        elif ("kernel" in texts or "__kernel" in texts) and "(" in texts:
            opener = places[len(texts) - 1 - texts[::-1].index("(")]
            close = self.closer[opener]
            ranges = self.split(opener + 1, close)
            if self.texts[opener + 1 : close] == ["void"]:
                ranges = []
            params = tuple(self._declared(range(*bounds)) for bounds in ranges if range(*bounds))
            body = stop if self.texts[stop] == "{" else None
            self._found.headers.append(Header(opener - 1, close, body, params))

    def _typedef(self, start: int, stop: int) -> None:
        first, *others = self.split(start, stop)
        specifiers = range(start, self._specifiers(range(*first))[1])
        for places in [range(*first), *([*specifiers, *range(*other)] for other in others)]:
            declared = self._declared(places) if places else None
            if declared and declared.name:
                self._found.typedefs[declared.name] = declared

    def _specifiers(self, places: Sequence[int]) -> tuple[list[str], int]:
        """Returns the words of the base type, and the place where the declarator starts."""
        base: list[str] = []
        for at in self.outer(places[0], places[-1] + 1) if places else ():
            text = self.texts[at]
            if text in QUALIFIERS or text == "typedef" or self.tokens[at].kind == "pragma":
                continue
            if text == "{":
                base += ["{}"] if base[-1:] and base[-1] in TAGS else []
            elif self.tokens[at].kind == "name" and (
                not base or base[-1] in TAGS or text in TYPE_WORDS
            ):
                base.append(text)
            else:
                return base, at
        return base, places[-1] + 1 if places else 0

    def _declared(self, places: Sequence[int]) -> Declared:
        base, declarator = self._specifiers(places)
        name, stars, skip_to = None, 0, 0
        words: list[str] = []
        consts: list[int] = []
        for at in places:
            text = self.texts[at]
            if at < skip_to:
                continue
            if text in _ATTRIBUTES:
                skip_to = self._skip_attributes(at)
                words += ["__attribute__", *self.texts[at + 1 : skip_to]]
            elif text in ("*", "[", "{"):
                skip_to = self.closer.get(at, at)
                if text == "*" or (text == "[" and not stars):
                    consts = [inner for inner in range(at, skip_to) if self.texts[inner] in CONST]
                if text != "{":
                    stars += 1
                    words.append("*")
            elif text in QUALIFIERS:
                words.append(text)
                consts += [at] if text in CONST else []
            elif self.tokens[at].kind != "name" or text == "typedef":
                continue
            elif at >= declarator:
                name = name or text
            elif text in self._found.typedefs and base[0] not in TAGS:
                words += self._found.typedefs[text].words
            else:
                words += [text, "{}"] if base == [text, "{}"] else [text]
        token = self.tokens[places[0]]
        return Declared(token, name, " ".join(base), stars, tuple(words), tuple(consts))
