"""Tells a CUDA C++ file's host code from its device code."""

from __future__ import annotations

import re

from devgraph.compiler.read.reach import free_names
from devgraph.compiler.read.scanner.entities import Entity
from devgraph.compiler.read.scanner.structure import Scanner

_NO_BODY = ("default", "delete")
_RUNTIME_CALL = re.compile(r"cuda[A-Z]\w+")
_HOST_ONLY = frozenset(["FILE", "stderr", "stdout", "cout", "cerr", "ostream", "istream"])
_HOST_STD = re.compile(
    r"\w*(string|stream|map|set|_ptr|_error|mutex|_distribution)|vector|list|deque|queue|function"
    r"|thread|chrono|exception|random_device|mt19937\w*"
)


def drives_kernels(scanner: Scanner, declared: set[str]) -> bool:
    """Whether a program launches a kernel or calls CUDA's runtime, and so was written for nvcc."""
    texts = scanner.texts
    for at, text in enumerate(texts[:-1]):
        if text == "<<" and texts[at + 1] == "<" and texts[at - 1] != "operator":
            return True
        if texts[at + 1] == "(" and text not in declared and _RUNTIME_CALL.fullmatch(text):
            return True
    return False


def host_entities(scanner: Scanner, outermost: list[Entity], strict: bool) -> set[Entity]:
    """Returns the entities that device code cannot mean, even if it mentions their names.

    If `strict`, those are all that nvcc gives to the host. Otherwise a kernel may use a function or
    a variable that nobody marked `__device__`, unless that needs the host's libraries.
    """
    everything = [each for outer in outermost for each in (outer, *outer.members)]
    declared = {name for each in outermost for name in each.names}
    functions = [each for each in everything if each.kind == "function"]
    marked = [each for each in functions if each.is_marked]
    device_names = {_full_name(each) for each in marked}
    # A definition need not repeat the mark of its declaration.
    only_declared = device_names - {_full_name(each) for each in marked if each.declaration.body}
    only_declared -= {_full_name(e) for e in functions if e.owner and not e.is_marked}

    def is_host(entity: Entity) -> bool:
        words, start = entity.words, entity.declaration.span.start
        if entity.is_marked or entity.kind in ("frame", "using", "other"):
            return False
        if entity.kind == "function" and "constexpr" not in words:
            # An explicit instantiation or specialization is what its template is.
            after = scanner.texts[start + 1 : start + 3]
            is_instance = "template" in words and (after[0] != "<" or after[1] == ">")
            inherited = device_names if is_instance else only_declared
            if entity.owner is None and _full_name(entity) in inherited:
                return False
            if strict and scanner.texts[entity.declaration.head.stop - 1] not in _NO_BODY:
                return True
        elif entity.kind == "variable" and strict and not entity.is_const:
            return True
        elif entity.kind == "type" and words.isdisjoint(("using", "typedef")):
            return False
        return _uses_a_library(scanner, entity, declared)

    host = set(filter(is_host, everything))
    # A constant that host code computes is the host's too.
    host_names = {name for each in host if each.owner is None for name in each.names}
    host_names -= {name for each in outermost if each not in host for name in each.names}
    for each in outermost:
        if (
            each.kind == "variable"
            and not each.is_marked
            and free_names(scanner, each) & host_names
        ):
            host.add(each)
            host_names.update(each.names)
    return host


def _full_name(function: Entity) -> tuple[str, str]:
    return function.owner or function.qualifier.rpartition("::")[2], function.names[0]


def _uses_a_library(scanner: Scanner, entity: Entity, declared: set[str]) -> bool:
    """Whether an entity needs one of the host's libraries."""
    texts, names = scanner.texts, set()
    for at in entity.own_places():
        scope = texts[at - 2] if texts[at - 1] == "::" else ""
        if scope == "thrust" or (scope == "std" and _HOST_STD.fullmatch(texts[at])):
            return True
        names.add(texts[at])
    doubtful = (names & _HOST_ONLY) - declared
    return bool(doubtful and doubtful & free_names(scanner, entity))
