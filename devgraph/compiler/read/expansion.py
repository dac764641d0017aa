"""pcpp, given a standard lexer, exact places, and bounds on its work."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import groupby
from types import SimpleNamespace

import pcpp

from devgraph.backend import CompileError, read_source
from devgraph.compiler.ir.types import Refusal
from devgraph.compiler.locations import error_at, too_deep
from devgraph.compiler.read.conditions import holds
from devgraph.compiler.read.tokens import LEXEME, SPLICE, Include, Token

_MAX_INCLUDES = 2000
_MAX_INCLUDE_DEPTH = 64
_MAX_FILE_BYTES = 16 << 20
# Expansion may handle this many characters, and more for each one that is read from a file.
_BUDGET, _BUDGET_PER_CHARACTER = 1_000_000, 30
_SPLICED = re.compile(r"^(?:.*\\[ \t]*\n)+.*$", re.MULTILINE)


@dataclass(slots=True, eq=False)
class _Lexeme:
    """A token as pcpp wants it."""

    type: str
    value: str
    source: str = ""
    lineno: int = 1
    expanded_from: list[str] = field(default_factory=list)

    def __copy__(self) -> _Lexeme:
        # A shared list would stop a macro in one use of an argument because of another use.
        return _Lexeme(self.type, self.value, self.source, self.lineno, self.expanded_from[:])

    def token(self) -> Token:
        kind = self.type if self.type.isalpha() else "symbol"
        return Token(kind, self.value, self.source, self.lineno)


def _lexemes(text: str) -> Iterator[_Lexeme]:
    for match in LEXEME.finditer(text):
        kind, value = match.lastgroup or "", match.group()
        yield _Lexeme("##" if value == "##" else "+" if kind == "symbol" else kind, value)


class _Lexer:
    """Stands in for pcpp's, which splits `0x1p-3f` and `1.f` and lets macros replace the parts."""

    def input(self, text: str) -> None:
        # pcpp learns the type of a line splice by lexing one.
        self._rest = _lexemes(text[1:] if SPLICE.fullmatch(text) else text)

    def token(self) -> _Lexeme | None:
        return next(self._rest, None)

    def clone(self) -> _Lexer:
        return _Lexer()


@dataclass(slots=True)
class _File:
    """A file being read. `#line` changes `name` and `shift`."""

    name: str
    folder: str | None
    shift: int = 0


def _splice(match: re.Match[str]) -> str:
    text, count = SPLICE.subn("", match.group())
    return text + "\n" * count


def _text(lexemes: Sequence[_Lexeme]) -> str:
    return "".join(lexeme.value for lexeme in lexemes).strip()


class Expander(pcpp.Preprocessor):  # type: ignore[misc]
    """Preprocesses one source. The methods with no underscore override pcpp's."""

    def __init__(
        self,
        macros: Mapping[str, str],
        folders: list[str],
        stand_in: Callable[[Include], str | None] | None,
        outer: Callable[[str], int] | None,
    ) -> None:
        self._at = Token("", "", "<defines>", 1)
        self._given, self._folders, self._stand_in = macros, folders, stand_in
        self._files: list[_File] = []
        self._inside: list[str] = []
        self._outer, self._undefined = outer, set[str]()
        self._failure: Exception | None = None
        self._budget, self._includes = _BUDGET, 0
        super().__init__(_Lexer())
        self.t_LINECONT = None
        self.auto_pragma_once_enabled = False
        self.rewrite_paths: list[tuple[str, str]] = []
        self.evaluator = self._evaluate
        # The date and the time would defeat the cache of compiled programs.
        self.macros: dict[str, pcpp.parser.Macro] = {}

    def run(self, text: str, name: str) -> list[Token]:
        try:
            for macro, value in self._given.items():
                self.define(f"{macro} {value}")
            lexemes = list(self._read(text, _File(name, None)))
        except Refusal as refusal:
            raise error_at(self._at, str(refusal)) from None
        except RecursionError:
            raise too_deep(self._at) from None
        except (IndexError, AttributeError, TypeError):
            # pcpp indexes a directive's tokens without counting them.
            raise error_at(self._at, "malformed directive or macro") from None
        return _with_pragmas([lexeme.token() for lexeme in lexemes if lexeme.type != "space"])

    def _read(self, text: str, file: _File) -> Iterator[_Lexeme]:
        self._files.append(file)
        self._budget += _BUDGET_PER_CHARACTER * len(text)
        yield from self.parsegen(text, file.name, file.name)
        self._files.pop()

    def group_lines(self, text: str, _name: str) -> Iterator[list[_Lexeme]]:
        file, number, line = self._files[-1], 1, []
        for lexeme in _lexemes(_SPLICED.sub(_splice, text) + "\n"):
            lexeme.source, lexeme.lineno = file.name, number + file.shift
            if lexeme.type == "unclosed":
                raise error_at(lexeme.token(), "unterminated comment")
            number += lexeme.value.count("\n")
            if lexeme.type == "comment":
                lexeme.type, lexeme.value = "space", " "
            line.append(lexeme)
            if lexeme.value == "\n":
                yield line
                line = []

    def define(self, tokens: str | list[_Lexeme]) -> None:
        lexemes = self.tokenize(tokens) if isinstance(tokens, str) else tokens
        if lexemes[0].type != "name":
            raise Refusal(f"'{lexemes[0].value}' cannot name a macro")
        super().define(lexemes)
        macro = self.macros[lexemes[0].value]
        if macro.arglist is None and any(lexeme.type == "##" for lexeme in macro.value):
            # pcpp pastes only in macros that take arguments.
            pieces = groupby(macro.value, lambda lexeme: lexeme.type == "##")
            text = "".join(_text(list(piece)) for pastes, piece in pieces if not pastes)
            macro.value = self.tokenize(text)

    def evalexpr(self, tokens: list[_Lexeme]) -> object:
        if not tokens:
            raise Refusal("expected a value in #if")
        texts = [lexeme.value for lexeme in tokens]
        for start in reversed([at for at, text in enumerate(texts) if text.startswith("__has_")]):
            if asked := re.match(r"\s*\(([^()]*)\)", "".join(texts[start + 1 :])):
                # Code that asks for a compiler's feature has a way to do without it.
                has = texts[start] == "__has_include" and self._exists(asked[1].strip())
                tokens[start : texts.index(")", start) + 1] = self.tokenize("1" if has else "0")
        return super().evalexpr(tokens)

    def expand_macros(
        self, tokens: list[_Lexeme], expanding_from: Sequence[str] = ()
    ) -> list[_Lexeme]:
        # While it expands an argument, pcpp forgets the macros that it is already inside.
        outside, self._inside = self._inside, list(expanding_from or self._inside)
        expanded: list[_Lexeme] = super().expand_macros(tokens, self._inside)
        self._inside = outside
        self._spend(expanded)
        return expanded

    def macro_expand_args(self, macro: object, args: list[list[_Lexeme]]) -> list[_Lexeme]:
        # pcpp would put the same objects at each use of an argument, and then change them.
        return [lexeme.__copy__() for lexeme in super().macro_expand_args(macro, args)]

    def _spend(self, lexemes: list[_Lexeme]) -> None:
        self._budget -= 8 + sum(len(lexeme.value) for lexeme in lexemes)
        if self._budget < 0:
            place = self._at._replace(line=self.linemacro or self._at.line)
            raise error_at(place, "macros expand to too much text")

    def _evaluate(self, tokens: list[_Lexeme], **_: object) -> SimpleNamespace:
        try:
            result = holds(
                [lexeme.token() for lexeme in tokens if lexeme.type != "space"], self._ask
            )
        except Exception as failure:
            # pcpp catches it, and gives `on_error` only its text.
            self._failure = failure
            raise
        return SimpleNamespace(value=lambda: result)

    def on_unknown_macro_in_defined_expr(self, name: _Lexeme) -> bool:
        return bool(self._ask(name.value, "defined "))

    def _ask(self, name: str, about: str = "") -> int:
        return self._outer(about + name) if self._outer and name not in self._undefined else 0

    def undef(self, tokens: list[_Lexeme]) -> None:
        self._undefined.add(tokens[0].value)
        super().undef(tokens)

    def on_error(self, file: str, line: int, message: str) -> None:
        if self._failure:
            raise self._failure
        place = self._at._replace(file=file, line=line) if file and line else self._at
        raise error_at(place, message[0].lower() + message[1:].strip())

    def on_directive_handle(self, directive: _Lexeme, *_: object) -> bool:
        self._at = directive.token()
        if directive.value in ("elifdef", "elifndef"):
            raise Refusal(f"#{directive.value} is not supported")
        return True

    def on_directive_unknown(
        self, directive: _Lexeme, args: list[_Lexeme], *_: object
    ) -> bool | None:
        if directive.value == "pragma":
            self._pragma(directive, args)
            return None
        if directive.value == "error":
            raise Refusal(f"#error {_text(args)}")
        if directive.value == "line" or directive.type == "number":
            words = self.expand_macros(args) if directive.value == "line" else [directive, *args]
            marker = re.fullmatch(r'([0-9]{1,9})\s*(?:"(.*)"[\s\d]*)?', _text(words))
            if not marker:
                raise Refusal("malformed #line")
            file = self._files[-1]
            file.shift += int(marker[1]) - directive.lineno - 1
            file.name = marker[2] or file.name
        elif directive.value != "warning":
            raise Refusal(f"unknown directive #{directive.value}")
        return True

    def _pragma(self, directive: _Lexeme, args: list[_Lexeme]) -> None:
        """Packs the line into one token, which pcpp then passes through."""
        text = _text(self.expand_macros([lexeme.__copy__() for lexeme in args]))
        directive.type, directive.value = "pragma", f"#pragma {text}"
        for lexeme in args:
            lexeme.type = "space"

    def _exists(self, spelling: str) -> bool:
        include = self._find(spelling)._replace(quoted=True)
        return bool(include.path or (self._stand_in and self._stand_in(include) is not None))

    def _find(self, spelling: str) -> Include:
        header = re.fullmatch(r'"([^"\0]+)"|<([^>\0]+)>', spelling)
        if not header:
            raise Refusal("malformed #include")
        name = header[1] or header[2]
        beside = [file.folder for file in self._files[-1:] if file.folder and header[1]]
        folders = [""] if os.path.isabs(name) else beside + self._folders
        path = next(filter(os.path.isfile, (os.path.join(f, name) for f in folders)), None)
        return Include(name, bool(header[1]), path, self._at, self.macros)

    def include(self, tokens: list[_Lexeme], _line: object) -> Iterator[_Lexeme]:
        include = self._find(_text(tokens))
        name, path = include.name, include.path
        if self._stand_in and (text := self._stand_in(include)) is not None:
            yield from self._read(text, _File(name, None)) if text else ()
            return
        if path is None:
            raise Refusal(f"cannot find the header '{name}'; pass its folder in include_dirs")
        # After a symbolic link, `..` leads to the parent of its target.
        path = os.path.join(os.path.realpath(os.path.dirname(path)), os.path.basename(path))
        if path in self.include_once:
            return
        self._includes += 1
        if len(self._files) > _MAX_INCLUDE_DEPTH or self._includes > _MAX_INCLUDES:
            raise Refusal(f"#include nests too deeply or too often; does '{name}' include itself?")
        try:
            if os.path.getsize(path) > _MAX_FILE_BYTES:
                raise Refusal(f"the header '{name}' is larger than 16 MiB")
            text = read_source(path)
        except OSError as error:
            raise CompileError(f"cannot read the header '{path}': {error.strerror}") from None
        yield from self._read(text, _File(path, os.path.dirname(path)))


def _with_pragmas(tokens: list[Token]) -> list[Token]:
    """Leaves each `#pragma` and `_Pragma("...")` as one token."""
    result: list[Token] = []
    for token in tokens:
        if token.kind == "pragma":
            result[-1] = token
        elif token.text == ")" and [t.text for t in result[-3:-1]] == ["_Pragma", "("]:
            text = result[-1].text[1:-1].replace('\\"', '"')
            result[-3:] = [token._replace(kind="pragma", text=f"#pragma {text}")]
        else:
            result.append(token)
    return result
