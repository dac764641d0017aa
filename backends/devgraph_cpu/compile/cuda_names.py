"""The names that a CUDA C++ program uses and declares, and what must be declared for it."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Collection, Iterator

from devgraph.compiler.read.cuda.standard import CONSTANTS, TYPEDEFS
from devgraph.compiler.read.scanner.declarators import parameters
from devgraph.compiler.read.scanner.dialects import TYPE_WORDS
from devgraph.compiler.read.scanner.entities import Entity
from devgraph.compiler.read.scanner.structure import Scanner

_MACROS = {
    f"CUDART_{name}_{kind}": f" {spelling}(float({value}))"
    for kind, spelling in (("FP16", "__half"), ("BF16", "__nv_bfloat16"))
    for name, value in (("INF", "INFINITY"), ("NAN", "NAN"), ("ZERO", 0), ("ONE", 1))
} | {"offsetof": "(T, member) __builtin_offsetof(T, member)"}
_NUMBER_WORDS = TYPE_WORDS | {"bool", "auto", "size_t", "uint"}
_ONLY_IN_STD = re.compile(
    r"numeric_limits|swap|clamp|is_(same|integral|floating_point)(_v)?|(enable_if|conditional)(_t)?"
)
ALGORITHMS = re.compile(r"reduce|(in|ex)clusive_scan|plus|less|greater|bit_(and|or|xor)")
"""The names in `cooperative_groups` that CUDA declares only in further headers."""
# Where these are not called, they are the program's variables.
_PLAIN_FUNCTIONS = re.compile(r"clock|free|nan|logb|exp10|u(min|max)|assert|offsetof")


def used_names(scanner: Scanner, outermost: list[Entity]) -> set[str]:
    """Returns the names in a program that may mean a built-in."""
    texts = scanner.texts
    names = {token.text for token in scanner.tokens if token.kind == "name"}
    for name in [*filter(_PLAIN_FUNCTIONS.fullmatch, names)]:
        if name == "assert" or all(texts[at + 1] != "(" for at in scanner.find(name)):
            names.remove(name)
    if "half" in names:
        places = scanner.find("half")
        is_variable = any(texts[at - 1] in _NUMBER_WORDS for at in places)
        if is_variable and not any(_declares(scanner, at) for at in places):
            names.remove("half")
    if "std" in names:
        taken = {texts[at + 2] for at in scanner.find("std") if texts[at + 1] == "::"}
        if any(texts[at - 1] == "namespace" for at in scanner.find("std")):
            taken.update(filter(_ONLY_IN_STD.fullmatch, names))
        # A program may have written for itself all that it takes from `std`.
        own = (each for each in outermost if scanner.scope(each.declaration.span.start) == "std::")
        taken -= {name for each in own for name in each.names}
        if "using" in names:
            taken -= _unqualified(scanner, {name for each in outermost for name in each.names})
        if not taken:
            names.remove("std")
    return names


def _unqualified(scanner: Scanner, names: set[str]) -> set[str]:
    """Returns those of the names that never follow `::`."""
    return names - {scanner.texts[at + 1] for at in scanner.find("::")}


def _declares(scanner: Scanner, at: int) -> bool:
    """Whether the name at this place may be the type in a declaration or a cast."""
    before, after = scanner.texts[at - 1], scanner.texts[at + 1]
    if after in ("*", "&"):
        return before in ("(", ",", ";", "{", "}", "<", "const")
    return scanner.kind(at + 1) == "name" or after == "(" or before + after in ("()", "<>")


def own_names(scanner: Scanner, outermost: list[Entity]) -> set[str]:
    """Returns the global names whose meaning the program has taken over."""
    texts = scanner.texts
    opened = {
        word
        for each in outermost
        if "using" in each.words or ("namespace" in each.words and each.words & {"inline", "="})
        for word in texts[each.declaration.span.start : each.declaration.span.stop]
    }
    found: dict[str, list[Entity]] = defaultdict(list)
    for each in outermost:
        head = each.declaration.head
        scope = scanner.scope(head.start).split("::")[:-1]
        # `using std::min;` declares nothing new.
        borrowed = each.words & {"using", "::", "="} == {"using", "::"}
        if not (each.qualifier or borrowed) and opened.issuperset(scope[-1:]):
            is_namespace = each.kind == "frame" and "namespace" in each.words
            for name in (texts[head.stop - 1],) if is_namespace else each.names:
                found[name].append(each)
    own = {name for name, same in found.items() if not any(_extends(scanner, e) for e in same)}
    # `cg::reduce` does not mean the program's own `reduce`.
    algorithms = set(filter(ALGORITHMS.fullmatch, own))
    return own - {"std", "cooperative_groups"} - (algorithms - _unqualified(scanner, algorithms))


def _extends(scanner: Scanner, entity: Entity) -> bool:
    """Whether a function adds to the built-ins of its name, and does not stand in for them."""
    if entity.kind != "function":
        return False
    name, declaration = entity.names[0], entity.declaration
    if any(scanner.texts[at] == name for at in declaration.body or ()):
        return True
    if not name.startswith("__") or "template" in entity.words:
        return False
    given = parameters(scanner, declaration)
    return any(each.pointers or not TYPE_WORDS.issuperset(each.type) for each in given)


def declarations_of(used: Collection[str], own: Collection[str]) -> Iterator[str]:
    """Yields the constants that a program uses, and the types that it has not defined."""
    yield from (f"typedef {T} {name};\n" for name, T in TYPEDEFS.items() if name not in own)
    for name, value in (*CONSTANTS.items(), ("warpSize", 32)):
        if name in used:
            # Unlike a macro, a variable is hidden by a local one. cuda.hpp has a few as macros.
            yield f"#ifndef {name}\nstatic constexpr auto {name} = {value};\n#endif\n"
    yield from (f"#define {name}{text}\n" for name, text in _MACROS.items() if name in used)
