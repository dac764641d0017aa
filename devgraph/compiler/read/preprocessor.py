"""The C preprocessor. A source with no directive skips it, and never pays to import it."""

from __future__ import annotations

import shlex
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

from devgraph.backend import CompileError, Source
from devgraph.compiler.read.tokens import Include, Token, tokenize

_NEED_EXPANDING = ("#", "\\\n", "\\ ", "__LINE__", "__FILE__", "__COUNTER__", "_Pragma")


@dataclass(slots=True)
class _Settings:
    """`macros` maps "N" or "F(x)" to its replacement."""

    macros: dict[str, str]
    folders: list[str] = field(default_factory=list)
    others: list[str] = field(default_factory=list)


def preprocess(
    source: Source,
    predefined: Mapping[str, str] | None = None,
    stand_in: Callable[[Include], str | None] | None = None,
    outer: Callable[[str], int] | None = None,
) -> list[Token]:
    """Returns the tokens of a source with its includes, defines and `-D`, `-U` and `-I` options.

    `predefined` macros come first. `stand_in` may give text to read in place of a header.
    `outer` answers conditionals about names that no macro defines: it gets "defined X" or "X".
    """
    settings = _settings(source, predefined or {})
    if not any(mark in source.text for mark in _NEED_EXPANDING):
        tokens = substitute(tokenize(source.text, source.name), settings.macros)
        if tokens is not None:
            return tokens
    from devgraph.compiler.read.expansion import Expander

    expander = Expander(settings.macros, settings.folders, stand_in, outer)
    return expander.run(source.text, source.name)


def compiler_options(source: Source) -> list[str]:
    """Returns the options that `preprocess` does not consume, one word each."""
    return _settings(source, {}).others


def is_given(source: Source, macro: str) -> bool:
    """Whether `defines` or a `-D` option defines a macro."""
    return macro in _settings(source, {}).macros


def _settings(source: Source, predefined: Mapping[str, str]) -> _Settings:
    settings = _Settings({**predefined, **source.defines}, list(source.include_dirs))
    words = (word for option in source.options for word in _words(option))
    for word in words:
        if word[:2] in ("-D", "-U", "-I"):
            argument = word[2:] or next(words, "")
            name, equals, value = argument.partition("=")
            if not name:
                raise CompileError(f"the option {word} needs an argument")
            if word[1] == "I":
                settings.folders.append(argument)
            elif word[1] == "D":
                settings.macros[name] = value if equals else "1"
            else:
                settings.macros.pop(name, None)
        else:
            settings.others.append(word)
    return settings


def _words(option: str) -> list[str]:
    """Splits "-D A -D B" as an OpenCL driver would. A folder with a space in it stays whole."""
    if not option.startswith(("-D ", "-U ", "-I ")) and " -" not in option:
        return [option]
    try:
        return shlex.split(option)
    except ValueError as error:
        raise CompileError(f"cannot read the option {option!r}: {error}") from None


def substitute(tokens: list[Token], macros: Mapping[str, str]) -> list[Token] | None:
    """Replaces plain macros, or returns None if one takes arguments or uses another."""
    names = {name.partition("(")[0] for name in macros}
    result = []
    for token in tokens:
        if token.text not in names:
            result.append(token)
            continue
        text = macros.get(token.text)
        if text is None or any(mark in text for mark in _NEED_EXPANDING):
            return None
        replacement = tokenize(text, token.file, token.line)
        if any(part.text in names for part in replacement):
            return None
        result += replacement
    return result
