"""The files that a source includes, found without preprocessing it, and its key in the cache."""

from __future__ import annotations

import json
import os
import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cache
from itertools import product

from devgraph.backend import Source, read_source
from devgraph.runtime.sources import MAX_SOURCE_BYTES

_BLANKS = r"(?:[ \t]|/\*(?s:.*?)\*/)*+"
INCLUDE = re.compile(
    rf'(?:#|%:){_BLANKS}(?:include(?:_next)?|import)\b{_BLANKS}(?:["<]([^">\n]+)[">])?'
)
_UNTRACKED = re.compile(r"__has_include|include_next|#\s*embed|__DATE__|__TIME(STAMP)?__|incbin")
# Where else a header's name can stand: in a test for it, or as all of a macro's text.
_NAMED = re.compile(r'(?:__has_include\s*\(|#\s*define\s+\w+)\s*["<]([^">\n]+)[">]')
# Options that make a compiler read files which the key would not cover.
_READS_FILES = re.compile(r"@|-i|--(pre-)?include|--sysroot|-B|-f(profile|plugin)|-Wp|-X|-[lL]")
_FOLDER_OPTION = re.compile(r"(?:-I|--include-path=?)\s*(\S+)")
_SEARCH_VARIABLES = ("CPATH", "C_INCLUDE_PATH", "CPLUS_INCLUDE_PATH")


@dataclass(slots=True)
class Includes:
    """Each file that an `#include` could mean, under any conditions and search order.

    Folders are named without symbolic links, so a file is found once however it is reached.

    Attributes:
        folders: Those of the search path in which something was found, in order.
        texts: By each file's absolute path.
        links: The file's path for each other path by which an `#include` reaches it.
        complete: Whether these are known to be all that the compiler's output depends on.
    """

    folders: list[str] = field(default_factory=list)
    texts: dict[str, str] = field(default_factory=dict)
    links: dict[str, str] = field(default_factory=dict)
    complete: bool = True


def cache_key(compiler: str, source: Source) -> str | None:
    """Returns all that decides the compiler's output, or None where that cannot be known."""
    if not (found := _search(source, _search_path(source), True)).complete:
        return None
    settings = [dict(source.defines), source.include_dirs, source.options, source.kernels]
    headers = [found.texts, found.links] if found.links else found.texts
    return json.dumps([compiler, source.language, source.name, source.text, settings, headers])


def find_includes(source: Source) -> Includes:
    """Where the result cannot be complete, it has the user's own headers that can be found."""
    folders = _search_path(source)
    if (found := _search(source, folders, True)).complete:
        return found
    theirs = toolkits(folders := [os.path.realpath(folder) for folder in folders])
    return _search(source, [f for f in folders if not (f + os.sep).startswith(theirs)], False)


def toolkits(folders: Iterable[str]) -> tuple[str, ...]:
    """Returns how the paths begin that lie in a CUDA toolkit's folder, or in the C library's."""
    from devgraph.compiler.read.headers import is_toolkit  # It loads the compiler.

    return tuple(folder + os.sep for folder in folders if is_toolkit(folder))


def _search(source: Source, folders: list[str], exact: bool) -> Includes:
    """An `exact` search stops when it cannot be complete. Another also tries macros' texts."""
    words = " ".join(source.options).split()
    found = Includes(complete=exact and not any(map(_READS_FILES.match, words)))
    macros = "".join(f"#define {name} {text}\n" for name, text in source.defines.items())
    macros += re.sub(r"-D\s*(\w+)=", r"\n#define \1 ", " ".join(words))
    real, budget = cache(os.path.realpath), MAX_SOURCE_BYTES
    tried: set[tuple[str, str]] = set()
    fruitful: set[str] = set()
    todo: list[tuple[str, list[str]]] = [(f"{source.text}\n{macros}", [])]
    while todo and (found.complete or not exact):
        text, home = todo.pop()
        names = INCLUDE.findall(text := text.replace("\\\n", ""))
        if not exact:
            names = [*filter(None, names), *_NAMED.findall(text)]
        elif "" in names or _UNTRACKED.search(text):
            return Includes(complete=False)
        for name, folder in product(names, (*home, *folders)):
            if (name, folder) in tried:
                continue
            tried.add((name, folder))
            if not os.path.isfile(os.path.join(folder, name)):
                continue
            fruitful.add(folder := real(folder))
            place, leaf = os.path.split(reached := os.path.join(folder, name))
            if (path := os.path.join(real(place), leaf)) != (reached := os.path.normpath(reached)):
                found.links[reached] = path
            try:
                if path not in found.texts and (budget := budget - os.path.getsize(path)) >= 0:
                    found.texts[path] = read_source(path)
                    todo.append((found.texts[path], [real(place)]))
            except OSError:
                found.complete = False
            found.complete &= budget >= 0
    if fruitful:
        found.folders = [each for each in dict.fromkeys(map(real, folders)) if each in fruitful]
    return found


def _search_path(source: Source) -> list[str]:
    folders = list(source.include_dirs)
    for place, option in enumerate(source.options):
        if option == "-I":
            folders += source.options[place + 1 : place + 2]
        elif option.startswith("-I"):
            folders.append(option[2:].strip().strip('"'))
    folders += [*_FOLDER_OPTION.findall(" ".join(source.options)), os.curdir]
    for variable in _SEARCH_VARIABLES:
        folders += filter(None, os.environ.get(variable, "").split(os.pathsep))
    return list(dict.fromkeys(folders))
