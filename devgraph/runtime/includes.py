"""The files that a source includes, found without preprocessing it, and its key in the cache."""

from __future__ import annotations

import json
import os
import re
from dataclasses import dataclass, field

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
_SEARCH_VARIABLES = ("CPATH", "C_INCLUDE_PATH", "CPLUS_INCLUDE_PATH")


@dataclass(slots=True)
class Includes:
    """Each file that an `#include` could mean, under any conditions and search order.

    Attributes:
        folders: Those of the search path in which something was found, in order.
        texts: By a file's absolute path as it was reached, and its path without symbolic links.
        complete: Whether these are known to be all that the compiler's output depends on.
    """

    folders: list[str] = field(default_factory=list)
    texts: dict[tuple[str, str], str] = field(default_factory=dict)
    complete: bool = True


def cache_key(compiler: str, source: Source) -> str | None:
    """Returns all that decides the compiler's output, or None where that cannot be known."""
    found = find_includes(source, give_up=True)
    if not found.complete:
        return None
    headers = {real: text for (_, real), text in found.texts.items()}
    settings = [dict(source.defines), source.include_dirs, source.options, source.kernels]
    return json.dumps([compiler, source.language, source.name, source.text, settings, headers])


def find_includes(source: Source, give_up: bool = False) -> Includes:
    """With `give_up`, it stops as soon as the result cannot be complete."""
    words = " ".join(source.options).split()
    found = Includes(complete=not any(map(_READS_FILES.match, words)))
    folders, fruitful, budget = _search_path(source), set(), MAX_SOURCE_BYTES
    macros = "".join(f"#define {name} {text}\n" for name, text in source.defines.items())
    macros += re.sub(r"-D\s*(\w+)=", r"\n#define \1 ", " ".join(words))
    # A header is looked for beside the one that includes it, and there symbolic links matter.
    todo: list[tuple[str, list[tuple[str, str]]]] = [(f"{source.text}\n{macros}", [])]
    scanned = []
    while todo and (found.complete or not give_up):
        text, homes = todo.pop()
        text = text.replace("\\\n", "")
        names = INCLUDE.findall(text)
        scanned.append((text, homes))
        if found.complete and (_UNTRACKED.search(text) or "" in names):
            found.complete = False
            todo += scanned  # The names in their macros count from now on.
            continue
        for name in filter(None, names if found.complete else names + _NAMED.findall(text)):
            for reached, real in (*homes, *zip(folders, folders, strict=True)):
                if not os.path.isfile(path := os.path.join(real, name)):
                    continue
                fruitful.add(reached)
                place = os.path.realpath(os.path.dirname(path))
                path = os.path.join(place, os.path.basename(path))
                if (key := (os.path.abspath(os.path.join(reached, name)), path)) in found.texts:
                    continue
                try:
                    if (budget := budget - os.path.getsize(path)) >= 0:
                        found.texts[key] = read_source(path)
                        todo.append((found.texts[key], [(os.path.dirname(key[0]), place)]))
                except OSError:
                    found.complete = False
                found.complete &= budget >= 0
    found.folders = [os.path.abspath(folder) for folder in folders if folder in fruitful]
    return found


def _search_path(source: Source) -> list[str]:
    folders = list(source.include_dirs)
    for place, option in enumerate(source.options):
        if option == "-I":
            folders += source.options[place + 1 : place + 2]
        elif option.startswith("-I"):
            folders.append(option[2:].strip().strip('"'))
    folders += [*re.findall(r"-I\s*(\S+)", " ".join(source.options)), os.curdir]
    for variable in _SEARCH_VARIABLES:
        folders += filter(None, os.environ.get(variable, "").split(os.pathsep))
    return list(dict.fromkeys(folders))
