"""Loops and branches that the device decides."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from devgraph.backend import ArgumentError
from devgraph.lazy.ops.bodies import Body, Extractor
from devgraph.lazy.ops.elementwise import astype
from devgraph.lazy.ops.manipulation import reshape
from devgraph.lazy.trace.array import Array, common_device, operand, placeholder, record_all, spec
from devgraph.lazy.trace.dtypes import BOOL
from devgraph.lazy.trace.primitive import Primitive, Type
from devgraph.lazy.trace.tracing import Trace, python_kind
from devgraph.runtime import trees
from devgraph.runtime.layout import describe


@dataclass(frozen=True)
class Control(Primitive, variant=False):
    """Runs bodies that take all its inputs and give all its outputs. The first input is a flag."""

    bodies: tuple[Body, ...]

    def __post_init__(self) -> None:
        if not isinstance(self.bodies, tuple) or {*map(type, self.bodies)} != {Body}:
            raise self.error(f"expected traced bodies, got {describe(self.bodies)}")

    def infer(self, inputs: Sequence[Type]) -> tuple[Type, ...]:
        if tuple(inputs) != self.bodies[0].inputs:
            raise self.error("the inputs differ from those that it was traced with")
        return self.bodies[0].types


class While(Control):
    """Its one body replaces the first inputs by its outputs, for as long as the flag is set."""

    name = "while_loop"


class Cond(Control):
    """Runs its first body if the flag is set, and else its second."""


def _flag(name: str, value: object) -> Array:
    array = operand(value, name)
    if array.size != 1 or array.dtype.kind not in "biu":
        raise ArgumentError(
            f"{name}: expected one bool or integer to decide by, got {array.dtype} of shape "
            f"{array.shape}; compare it, or reduce it with lazy.any or lazy.all"
        )
    return astype(reshape(array, ()) if array.shape else array, BOOL, copy=False)


def _check_functions(name: str, *functions: object) -> None:
    for function in functions:
        if not callable(function):
            raise ArgumentError(f"{name}: expected a function, got {describe(function)}")


def _like(message: str, tree: object, structure: trees.Structure) -> list[Any]:
    """The leaves of `tree` in the order of `structure`, as a dict's keys may come in any order."""
    leaves, own = trees.flatten(tree)
    if own == structure:
        return leaves
    wanted, paths = trees.paths(structure, "_"), trees.paths(own, "_")
    if sorted(paths) != sorted(wanted):
        raise ArgumentError(f"{message}: expected {', '.join(wanted)}, got {', '.join(paths)}")
    by_path = dict(zip(paths, leaves, strict=True))
    return [by_path[path] for path in wanted]


def _arrays(name: str, leaves: Sequence[object], beside: Sequence[object]) -> list[Array | None]:
    """A Python number takes the dtype of the array in the same place of `beside`."""
    return [
        None if leaf is None else operand(leaf, name, other.dtype if type(other) is Array else None)
        for leaf, other in zip(leaves, beside, strict=True)
    ]


def _check_types(
    message: str, paths: Sequence[str], one: Sequence[Array | None], other: Sequence[Array | None]
) -> None:
    for path, *pair in zip(paths, one, other, strict=True):
        first, second = ("None" if a is None else f"{a.dtype} of shape {a.shape}" for a in pair)
        if first != second:
            raise ArgumentError(f"{message}: {path} is {first}, and then {second}")


def _present(leaves: Sequence[Array | None]) -> list[Array]:
    return [leaf for leaf in leaves if leaf is not None]


def while_loop(
    condition: Callable[[Any], object], body: Callable[[Any], object], state: object
) -> Any:
    """`while condition(state): state = body(state)`, as one node. Returns the last state.

    `state` is an array, or arrays inside tuples, lists and dicts, whose shapes and dtypes `body`
    must keep. Both functions are traced, so they run once or twice however many passes there are.
    """
    name = While.name
    _check_functions(name, condition, body)
    leaves, structure = trees.flatten(state)
    first = _arrays(name, leaves, leaves)
    device = common_device(name, _present(first))

    def one_pass() -> tuple[Trace, list[Array | None], list[Array | None]]:
        trace = Trace(f"the body of {name}", 0, operand)
        old = [
            a if a is None else placeholder(spec(a._core.spec.type, device), trace) for a in first
        ]
        new = trace.run(lambda: body(trees.unflatten(structure, iter(old))))
        message = f"{name}: the body must return what it is given"
        return trace, old, _arrays(name, _like(message, new, structure), old)

    trace, old, new = one_pass()
    # A Python number has no dtype of its own, so it takes the one that the body gives it.
    adapted = [
        operand(leaf, name, after.dtype) if python_kind(leaf) and after is not None else before
        for leaf, before, after in zip(leaves, first, new, strict=True)
    ]
    if [a.dtype for a in _present(adapted)] != [a.dtype for a in _present(first)]:
        first = adapted
        trace, old, new = one_pass()
    message = f"{name}: the body must keep each shape and dtype"
    _check_types(message, trees.paths(structure, "state"), old, new)

    def test(values: Sequence[Array | None]) -> Array:
        return _flag(name, condition(trees.unflatten(structure, iter(values))))

    # The test after a pass is a part of the body, so that it fuses with the rest.
    flags = trace.run(lambda: [test(new), test(first)])
    assert isinstance(flags, list)
    rows = [*zip(*map(_present, (first, old, new)), strict=True)]
    moving = [(flags[1], flags[1], flags[0]), *(row for row in rows if row[1] is not row[2])]
    extractor = Extractor(trace)
    for initial, stand_in, _ in moving:
        extractor.add_input(initial, stand_in if stand_in is not initial else None)
    for initial, stand_in, result in rows:
        if stand_in is result:  # What no pass changes is only read, and needs no copy.
            extractor.add_input(initial, stand_in)
    bodies = extractor.bodies([result for _, _, result in moving])
    results = iter(record_all(While(bodies), extractor.inputs, extractor.device(name))[1:])
    # What no pass changes comes back as a view, so that it survives if the original is donated.
    last = (reshape(a, a.shape) if b is c else next(results) for a, b, c in rows)
    return trees.unflatten(structure, (a if a is None else next(last) for a in first))


def cond(
    predicate: object,
    then: Callable[..., object],
    otherwise: Callable[..., object],
    *operands: object,
) -> Any:
    """`then(*operands)` if `predicate` holds, and else `otherwise(*operands)`, as one node.

    Both functions are traced, and must return the same shapes and dtypes. The device runs only one.
    """
    name = "cond"
    _check_functions(name, then, otherwise)
    flag = _flag(name, predicate)
    trace = Trace(f"a branch of {name}", 0, operand)
    leaves, structure = trees.flatten(trace.run(lambda: then(*operands)))
    message = f"{name}: both branches must return the same"
    others = _like(message, trace.run(lambda: otherwise(*operands)), structure)
    one, other = _arrays(name, leaves, others), _arrays(name, others, leaves)
    _check_types(f"{message} shapes and dtypes", trees.paths(structure, "result"), one, other)
    extractor = Extractor(trace)
    extractor.add_input(flag)
    bodies = extractor.bodies(_present(one), _present(other))
    results = iter(record_all(Cond(bodies), extractor.inputs, extractor.device(name)))
    return trees.unflatten(structure, (a if a is None else next(results) for a in one))
