"""Loops and branches that the device decides."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from devgraph.backend import ArgumentError, UnsupportedError
from devgraph.lazy.ops import rules
from devgraph.lazy.ops.bodies import Body, Extractor
from devgraph.lazy.ops.elementwise import astype, where
from devgraph.lazy.ops.manipulation import StopGradient, reshape
from devgraph.lazy.ops.reductions import any as any_of
from devgraph.lazy.trace.array import (
    Array,
    common_device,
    operand,
    placeholder,
    record,
    record_all,
    spec,
)
from devgraph.lazy.trace.containers import leaves_like
from devgraph.lazy.trace.dtypes import BOOL, FLOAT64, kind_of
from devgraph.lazy.trace.primitive import Arrays, Derivatives, Marks, Primitive, Type
from devgraph.lazy.trace.tracing import Number, Trace, python_kind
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

    def _settled(self, inputs: Marks, passes_on: Callable[[Marks], Marks]) -> list[bool]:
        """The marks of the inputs, once any number of passes have spread them over the state."""
        marks = list(inputs)
        while new := [at for at, mark in enumerate(passes_on(marks)) if mark and not marks[at]]:
            for at in new:
                marks[at] = True
        return marks

    def carries(self, inputs: Marks, outputs: Sequence[Type]) -> Marks:
        return self._settled(inputs, self.bodies[0].carries)[: len(outputs)]

    def jvp(self, primals: Arrays, tangents: Derivatives, outputs: Arrays) -> Derivatives:
        """A second loop, whose state holds the tangents too."""
        body, count = self.bodies[0], len(outputs)
        moving = self.carries([t is not None for t in tangents], body.types)

        def marked(derivatives: Derivatives) -> Derivatives:
            return [d if mark else None for d, mark in zip(derivatives, moving, strict=True)]

        def one_pass(state: tuple[Arrays, Derivatives]) -> tuple[Arrays, Derivatives]:
            given = [*state[0], *primals[count:]], [*state[1], *tangents[count:]]
            new, derivatives = rules.jvp_of(body.apply, *given)
            return new, marked(derivatives)

        first = [*primals[:count]], marked(rules.filled(tangents[:count], outputs))
        last: Derivatives = while_loop(lambda state: state[0][0], one_pass, first)[1]
        return last

    def missing(self, rule: str) -> UnsupportedError:
        return UnsupportedError(
            f"{self.name}: grad and vjp cannot pass through it, since the device keeps no record "
            "of its passes. Use a Python loop with a fixed count, jvp, or stop_gradient"
        )

    def batches(self, inputs: Marks, outputs: Sequence[Type]) -> Marks:
        marks = self._settled(inputs, self.bodies[0].batches)
        return [marks[0] or mark for mark in marks[: len(outputs)]]

    def vmap(self, inputs: Arrays, batched: Marks) -> Arrays:
        body, size = self.bodies[0], rules.batch_size(inputs, batched)
        count, marks = len(body.outputs), self.batches(batched, body.types)
        given_marks = [*marks, *batched[count:]]

        def one_pass(*given: Array) -> Arrays:
            new = body.apply(*given)
            # With a flag of its own, each member stops in its own time and then keeps its state.
            return [*map(partial(where, given[0]), new, given)] if marks[0] else new

        first = [
            rules.with_batch(inputs[at], batched[at] or not marks[at], size) for at in range(count)
        ]
        last: Arrays = while_loop(
            lambda state: any_of(state[0]) if marks[0] else state[0],
            lambda state: rules.vmap_of(one_pass, [*state, *inputs[count:]], given_marks, marks),
            first,
        )
        return last


class Cond(Control):
    """Runs its first body if the flag is set, and else its second."""

    def carries(self, inputs: Marks, outputs: Sequence[Type]) -> Marks:
        return [*map(bool.__or__, *(body.carries(inputs) for body in self.bodies))]

    def _either(self, flag: Array, rule: Callable[[rules.Function], Derivatives]) -> Derivatives:
        """A branch between what `rule` makes of each body."""
        then, otherwise = (partial(rule, body.apply) for body in self.bodies)
        results: Derivatives = cond(flag, then, otherwise)
        return results

    def jvp(self, primals: Arrays, tangents: Derivatives, outputs: Arrays) -> Derivatives:
        return self._either(primals[0], lambda f: rules.jvp_of(f, primals, tangents)[1])

    def vjp(
        self, primals: Arrays, cotangents: Derivatives, outputs: Arrays, wanted: Marks
    ) -> Derivatives:
        return self._either(primals[0], lambda f: rules.vjp_of(f, primals, cotangents, wanted))

    def batches(self, inputs: Marks, outputs: Sequence[Type]) -> Marks:
        pairs = zip(*(body.batches(inputs) for body in self.bodies), strict=True)
        return [inputs[0] or any(pair) for pair in pairs]

    def vmap(self, inputs: Arrays, batched: Marks) -> Arrays:
        if not batched[0]:
            marks = self.batches(batched, self.bodies[0].types)
            return self._either(inputs[0], lambda f: rules.vmap_of(f, inputs, batched, marks))

        def both(flag: Array, *given: Array) -> Arrays:
            then, otherwise = (
                body.apply(flag, *(_guarded(array, taken) for array in given))
                for body, taken in zip(self.bodies, (flag, ~flag), strict=True)
            )
            return [*map(partial(where, flag), then, otherwise)]

        return rules.vmap_of(both, inputs, batched)


def _guarded(array: Array, taken: Array) -> Array:
    """`array`, with a derivative only if `taken`. A branch that is not taken may give NaN.

    This gives the array a batch axis, so what can have no derivative is left as it is.
    """
    trace = array._core.trace
    if trace is None or not trace.in_transform or kind_of(array.dtype) != "f":
        return array
    return where(taken, array, record(StopGradient(), array))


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


def _with_floats_adapted(
    body: Callable[[Any], object],
    structure: trees.Structure,
    leaves: Sequence[object],
    first: Sequence[Array | None],
) -> list[Array | None]:
    """The first state, with each Python float in the dtype that it has after one pass in Python.

    A float64 array would widen all that it meets, so a traced number stands for each such float.
    """
    trace = Trace(f"the body of {While.name}", len(leaves), operand)
    given: list[object] = [a if a is None else placeholder(a._core.spec, trace) for a in first]
    for at, leaf in enumerate(leaves):
        if python_kind(leaf) is float:
            given[at] = Number(trace, at)
    try:
        new = trace.run(lambda: body(trees.unflatten(structure, iter(given))))
        return _arrays(While.name, leaves, leaves_like(While.name, new, structure))
    except Exception:
        # The body may need an array there. Any other fault shows again when it is traced on one.
        return [*first]


def while_loop(
    condition: Callable[[Any], object], body: Callable[[Any], object], state: object
) -> Any:
    """`while condition(state): state = body(state)`, as one node. Returns the last state.

    `state` is an array, or arrays inside tuples, lists and dicts, whose shapes and dtypes `body`
    must keep. Both functions are traced, so they run only a few times for any number of passes.
    """
    name = While.name
    _check_functions(name, condition, body)
    leaves, structure = trees.flatten(state)
    first = _arrays(name, leaves, leaves)
    if float in map(python_kind, leaves):
        first = _with_floats_adapted(body, structure, leaves, first)
    device = common_device(name, _present(first))

    def one_pass() -> tuple[Trace, list[Array | None], list[Array | None]]:
        trace = Trace(f"the body of {name}", 0, operand)
        old = [
            a if a is None else placeholder(spec(a._core.spec.type, device), trace) for a in first
        ]
        new = trace.run(lambda: body(trees.unflatten(structure, iter(old))))
        message = f"{name}: the body must return what it is given"
        return trace, old, _arrays(name, leaves_like(message, new, structure), old)

    trace, old, new = one_pass()
    # A Python number has no dtype of its own, so it takes the one that the body gives it.
    # That may change the dtype of another number, and so on through all of them.
    for _ in filter(python_kind, leaves):
        adapted = [
            operand(leaf, name, after.dtype) if python_kind(leaf) and after is not None else before
            for leaf, before, after in zip(leaves, first, new, strict=True)
        ]
        if [a.dtype for a in _present(adapted)] == [a.dtype for a in _present(first)]:
            break
        first = adapted
        trace, old, new = one_pass()
    message = f"{name}: the body must keep each shape and dtype"
    numbers = _present(rules.picked(old, [python_kind(leaf) is float for leaf in leaves]))
    if any(a.dtype == FLOAT64 for a in numbers):
        message += " (a Python float in the state is float64 here; start it as np.float32)"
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
    others = leaves_like(message, trace.run(lambda: otherwise(*operands)), structure)
    one, other = _arrays(name, leaves, others), _arrays(name, others, leaves)
    _check_types(f"{message} shapes and dtypes", trees.paths(structure, "result"), one, other)
    extractor = Extractor(trace)
    extractor.add_input(flag)
    bodies = extractor.bodies(_present(one), _present(other))
    results = iter(record_all(Cond(bodies), extractor.inputs, extractor.device(name)))
    return trees.unflatten(structure, (a if a is None else next(results) for a in one))
