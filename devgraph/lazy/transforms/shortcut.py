"""The usual call of a compiled function, written out as Python with no loops.

A model's parameters are dozens of arrays in nested containers, and walking those takes longer than
a small training step. The code written here serves only a call whose arrays are all computed, and
whose donated arrays own their memory alone. For any other it does nothing, and returns `MISS`.
"""

from __future__ import annotations

import itertools
import sys
from collections import Counter, deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from devgraph.backend import Error
from devgraph.lazy.trace.array import Array, ArrayCore, Spec, new
from devgraph.lazy.trace.storage import Loan, lend
from devgraph.lazy.trace.tracing import Number
from devgraph.lazy.transforms import donation, evaluation
from devgraph.lazy.transforms.recipe_graph import RecipeGraph
from devgraph.lazy.transforms.traced import Traced, argument_kind, varies
from devgraph.runtime import Device
from devgraph.runtime.keys import key_of
from devgraph.runtime.trees import Structure

Function: TypeAlias = Callable[..., Any]

MISS = object()
_NAMES = {"MISS": MISS, "blank": object.__new__, "lock": evaluation.lock} | {
    each.__name__: each
    for each in (Array, Error, donation.is_refusal, key_of, argument_kind, new, sys.getrefcount)
}
_FORMS: dict[type, str] = {dict: "{{{}}}", list: "[{}]", tuple: "({})"}


def _references_when_alone() -> int:
    """What `getrefcount` gives for a core that only its array and a variable refer to.

    That is three with the call's own reference, unless Python can do without one. A debugger that
    watches this function may add more, which must not count.
    """
    array = object.__new__(Array)
    array._core = _variable = ArrayCore()
    return min(3, sys.getrefcount(array._core))


# A view, a pending result or another argument would add a reference to the core or to the storage.
_SHARED = (
    "getrefcount(a{0}._core) > {1} or getrefcount(c{0}.storage) > {1} or s{0}.exposed or s{0}.base"
)
_ALONE = _references_when_alone()


class _Code:
    """The lines of a function, and the objects that they name."""

    def __init__(self) -> None:
        self.lines: list[str] = []
        self._scope: dict[str, Any] = dict(_NAMES)
        self._numbers = itertools.count()

    def variable(self) -> str:
        return f"t{next(self._numbers)}"

    def constant(self, value: object) -> str:
        self._scope[name := self.variable()] = value
        return name

    def function(self, params: str, result: str) -> Function:
        source = "\n    ".join([f"def function({params}):", *self.lines, f"return {result}"])
        exec(compile(source, "<devgraph shortcut>", "exec"), self._scope)
        function: Function = self._scope.pop("function")
        return function

    def unpack(self, structure: Structure, node: str) -> list[str]:
        """Checks the containers in the variable `node`, and returns the names of their leaves."""
        if structure is None:
            return [node]
        kind, children, _, keys = structure
        wrong = f"type({node}) is not {self.constant(kind)} or len({node}) != {len(children)}"
        self.lines.append(f"if {wrong}: return None")
        parts = [self.variable() for _ in children]
        if keys:
            self.lines.append(f"[{', '.join(parts)}] = {node}")
            for part, key in zip(parts, map(self.constant, keys), strict=True):
                # A string is its own key, and is usually the same object in each call.
                self.lines.append(
                    f"if {part} is not {key} and key_of({part}) != {key}: return None"
                )
        self.lines.append(f"[{', '.join(parts)}] = {node}{'.values()' if keys else ''}")
        return [*itertools.chain(*map(self.unpack, children, parts))]

    def pack(self, structure: Structure, leaves: Iterator[str]) -> str:
        """Builds the containers around `leaves`, and returns the name of the outermost."""
        if structure is None:
            return next(leaves)
        kind, children, names, _ = structure
        items = [self.pack(child, leaves) for child in children]
        if names:
            items = [f"{self.constant(a)}: {b}" for a, b in zip(names, items, strict=True)]
        form = _FORMS.get(kind) or self.constant(kind) + "._make([{}])"
        text = form.format("".join(f"{x}, " for x in items))
        self.lines.append(f"{(node := self.variable())} = {text}")
        return node


def flattener(structure: Structure) -> Function:
    """A function that gives what a tree has where `structure` has leaves, or else None."""
    code = _Code()
    return code.function("tree", _listed("{}", code.unpack(structure, "tree")))


def runner(
    traced: Traced,
    graph: RecipeGraph,
    specs: Sequence[Spec],
    leaves: Sequence[Any],
    donated: Mapping[int, int],
) -> Function:
    """A function that makes a call, if its leaves have the kinds that are its second argument.

    `leaves` are those of such a call, and `donated` says which of them each donated feed is. In
    the code, leaf 0 is `a0`, and if it is an array, it has the core `c0` and the storage `s0`.
    """
    code, name = _Code(), traced.trace.name
    arrays, kinds, feeds = [], [], []
    for at, leaf in enumerate(leaves):
        if type(leaf) is Array:
            arrays.append(at)
            kinds.append(f"c{at}.spec")
            feeds.append(f"s{at}.buffer")
        else:
            kinds.append(f"argument_kind(a{at})")
            feeds += [f"a{at}" + ".item()" * isinstance(leaf, np.generic)] * varies(leaf)
    fill = code.constant(traced.trace.fill) if traced.trace.derived else ""
    taken = [donated[feed] for feed in graph.taken]
    emptied = {at: code.constant(donation.used_up(leaves[at], name)) for at in donated.values()}
    checks = [
        *(f"if (s{at} := (c{at} := a{at}._core).storage) is None: return MISS" for at in arrays),
        f"if kinds != {_listed('{}', kinds)}: return MISS",
        *(f"if c{at}.copied: return MISS" for at in donated.values()),
        f"feeds = {fill}({_listed('{}', feeds)})",
        *(f"if {_SHARED.format(at, _ALONE)}: return MISS" for at in taken),
        *(f"a{at}._core = {emptied.pop(at)}" for at in taken),
    ]
    code.lines += [
        f"{_listed('a{}', range(len(leaves)))} = leaves",
        *(f"if type(a{at}) is not Array: return MISS" for at in arrays),
        *(["with lock:", *(f"    {line}" for line in checks)] if taken else checks),
        f"try: fresh = {code.constant(graph.launch)}(feeds)",
        "except Error as error:",
        f"    if is_refusal(error, {code.constant(graph)}):",
        f"        {_listed('a{}._core', taken)} = {_listed('c{}', taken)}",
        "    raise",
        *(["with lock:"] if emptied else []),
        *(f"    a{at}._core = {core}" for at, core in emptied.items()),
    ]
    outputs = zip(map(code.constant, specs), graph.places, strict=True)
    uses = Counter(graph.places)

    def result(traced_result: object) -> str:
        if isinstance(traced_result, Number):
            return f"feeds[{traced_result.feed}]"
        if not isinstance(traced_result, Array):
            return code.constant(traced_result)
        spec, place = next(outputs)
        if place >= 0:
            return f"new({spec}, fresh[{place}])"
        at, array = donated[graph.kept[~place]], code.variable()
        if uses[place] > 1:
            return f"new({spec}, s{at})"
        # Passing a core on is quicker than making one.
        code.lines.append(f"c{at}.spec = {spec}; c{at}.index = 0")
        code.lines.append(f"c{at}.scalar = c{at}.application = None")
        code.lines.append(f"{array} = blank(Array); {array}._core = c{at}")
        return array

    return code.function("leaves, kinds", code.pack(traced.structure, map(result, traced.results)))


def uploader(spec: Spec, device: Device) -> Function:
    """A function that copies a NumPy array of `spec`'s type to `device`. It returns any other.

    It fills the same buffer again once that is free, so that a call allocates and rebinds nothing.
    """
    (shape, dtype), size, queue = spec.type, spec.type.size, device._core.queue
    spares: deque[Loan] = deque(maxlen=1)

    def upload(host: NDArray[Any]) -> object:
        # On a borrowed stream, the general code first checks that nothing is being captured.
        if host.shape != shape or host.dtype != dtype or queue.borrowers:
            return host
        storage = lend(spares, device, size, dtype)
        storage.buffer._core.transfer(np.ascontiguousarray(host), True)
        return new(spec, storage)

    return upload


def _listed(form: str, items: Iterable[object]) -> str:
    return f"[{', '.join(map(form.format, items))}]"
