"""Translates Python's statements, and inlines functions."""

from __future__ import annotations

import ast
import inspect
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache, partial
from types import CodeType, FunctionType
from typing import NamedTuple

import numpy as np

from devgraph.compiler import ir
from devgraph.compiler.ir.types import LONG, Refusal
from devgraph.compiler.rewrites import making
from devgraph.lang import calls
from devgraph.lang.arithmetic import new_variable
from devgraph.lang.captures import Captures, Function, Missing, path_of
from devgraph.lang.expressions import Expressions, Frame
from devgraph.lang.flow import Edge, Names, variables_for, without_returns
from devgraph.lang.refusals import unsupported
from devgraph.lang.sources import definition_of
from devgraph.lang.values import (
    INT64,
    NONE,
    STORED,
    Array,
    Number,
    Static,
    Tuple,
    Unusable,
    Value,
    as_integer,
    truth_value,
    weak_int,
    with_numbers,
)

_MAX_PASSES, _MAX_CALLS, _MAX_STEP = 16, 20_000, 2**62
_VARIADIC = inspect.CO_VARARGS | inspect.CO_VARKEYWORDS


class _Round(NamedTuple):
    """The translated body of a loop.

    Attributes:
        homes: For each name that the loop assigns, the variables that carry it from round to
            round. It is `Unusable` if it may be unset when a round starts.
        head: What must run ahead of `test`.
        breaks: The paths that leave by `break`.
        rounds: The paths that go round again.
    """

    homes: Names
    head: list[ir.Statement]
    test: Number
    body: list[ir.Statement]
    breaks: list[Edge]
    rounds: list[Edge]


class Statements(Expressions):
    """A method that translates statements returns whether the path goes on after them."""

    _calls = 0

    # Functions.

    def call(self, node: ast.Call) -> Value:
        return calls.call(self, node)

    def inline(self, function: Callable[..., object], *args: Value, **keywords: Value) -> Value:
        return self.expand(_library(function), list(args), keywords)

    def expand(self, function: Function, args: list[Value], keywords: Names) -> Value:
        name = function.code.co_name
        if any(frame.function is function for frame in self.frames):
            raise Refusal(f"recursion is not supported in a kernel; write {name} with a loop")
        self._calls += 1
        if self._calls > _MAX_CALLS:
            raise Refusal(f"more than {_MAX_CALLS:,} calls would be inlined; make them in a loop")
        with self.apart() as body:
            returns = self.enter(function, self.bound(function, args, keywords))
        self.frames.pop()
        if not returns:
            raise Refusal(f"{name} never returns; give its loop a way out")
        if body[-2:-1] == [returns[0].slot]:  # Its only `return` is its last statement.
            self.body += body[:-2]
            return returns[0].names["return"]
        result = self.merge(returns, {})["return"]
        if isinstance(result, Unusable):
            raise Refusal(f"the result of {name} {result.why}")
        self.body += without_returns(body)
        return result

    def bound(self, function: Function, args: Sequence[Value], keywords: Names) -> Names:
        """Returns the value of each parameter in a call."""
        try:
            given = signature_of(function).bind(*args, **keywords).arguments
        except TypeError as error:
            raise Refusal(f"{function.code.co_name}(): {error}") from None
        return given | {k: self.captured(v) for k, v in function.defaults.items() if k not in given}

    def enter(self, function: Function, given: Names) -> list[Edge]:
        """Translates a function's body, and leaves its frame on the stack."""
        if isinstance(definition := definition_of(function.code), str):
            raise Refusal(definition)
        frame = Frame(function, function.code.co_firstlineno, definition.lines)
        self.frames.append(frame)
        for name, value in given.items():
            self._bind(name, self._annotated(value, function.annotations.get(name), name))
        if self._block(definition.body):
            self._return(NONE)
        return frame.returns

    def _return(self, value: Value) -> None:
        value = self._annotated(value, self.frame.function.annotations.get("return"), "the result")
        self.frame.returns.append(self.edge({"return": value}))
        self.body.append(ir.Return(self.at))

    def _annotated(self, value: Value, annotation: object, name: str) -> Value:
        if not isinstance(value, Number):
            return value
        if isinstance(annotation, Missing):
            raise Refusal(f"the annotation of {name} cannot be read ({annotation.why}); use a cast")
        if annotation is float and value.weak:
            return self.cast(value, self.float_for(value), True)
        dtype = scalar_type(annotation)
        return value if dtype is None else self.cast(value, dtype)

    # Simple statements.

    def _block(self, statements: Sequence[ast.stmt]) -> bool:
        return all(map(self._statement, statements))

    def _statement(self, node: ast.stmt) -> bool:
        frame = self.frame
        frame.line = node.lineno
        match node:
            case ast.Pass() | ast.AnnAssign(value=None) | ast.Expr(value=ast.Constant()):
                pass
            case ast.Expr():
                self.pinned(self.value(node.value))
            case ast.Assign(targets=[first, *others]):
                self.target = first.id if isinstance(first, ast.Name) else "array"
                value = self.value(node.value)
                value = self.pinned(value) if others else value
                for target in node.targets:
                    self._assign(target, value)
            case ast.AnnAssign(value=ast.expr() as given):
                self.target = ast.unparse(node.target)
                annotation = frame.function.outer.get(path_of(node.annotation) or ())
                value = self._annotated(self.value(given), annotation, self.target)
                self._assign(node.target, value)
            case ast.AugAssign(target=ast.Name(id=name)):
                self._bind(name, self.operate(node.op, *self.values([node.target, node.value])))
            case ast.AugAssign():
                place = self.pinned(self._target(node.target), "index")
                assert isinstance(place, Array)
                operands = self.followed(self.settled(place), partial(self.value, node.value))
                self.store(place, self.operate(node.op, *operands))
            case ast.Assert():
                self.check(partial(self.truth, node.test))
            case ast.Return():
                value = self.value(node.value) if node.value else NONE
                if len(self.frames) == 1 and value != NONE:
                    raise Refusal("a kernel cannot return a value; write it to an array")
                self._return(value)
                return False
            case ast.Break() | ast.Continue():
                goes_round = isinstance(node, ast.Continue)
                frame.loops[-1][goes_round].append(self.edge(frame.names))
                self.body.append((ir.Continue if goes_round else ir.Break)(self.at))
                return False
            case ast.If():
                return self._if(node)
            case ast.For(orelse=[]):
                return self._for(node)
            case ast.While(orelse=[]):
                return self._loop(node, partial(self.truth, node.test))
            case _:
                raise unsupported(node)
        return True

    def _assign(self, target: ast.expr, value: Value) -> None:
        if isinstance(target, ast.Name):
            return self._bind(target.id, value)
        if not isinstance(target, ast.Tuple | ast.List):
            value, place = self.followed(value, partial(self._target, target))
            assert isinstance(place, Array)
            return self.store(place, value)
        for each in target.elts:
            if isinstance(each, ast.Starred):
                raise unsupported(each)
        count = len(target.elts)
        if isinstance(value, Array) and (items := self.unpacked(value, count)):
            value = Tuple(tuple(map(self.settled, items)))
        if not isinstance(value, Tuple) or len(value.items) != count:
            raise Refusal(f"cannot unpack {value} into {count} targets; assign them one by one")
        names = (each.id if isinstance(each, ast.Name) else "t" for each in target.elts)
        for each, item in zip(target.elts, list(map(self.pinned, value.items, names)), strict=True):
            self._assign(each, item)
        return None

    def _target(self, target: ast.expr) -> Array:
        if not isinstance(target, ast.Subscript | ast.Attribute):
            raise unsupported(target)
        is_outside = path_of(target) in self.frame.function.outer
        if is_outside or not isinstance(place := self.part(target, writes=True), Array):
            raise Refusal(f"cannot assign to {ast.unparse(target)}; only arrays can be written")
        return place

    def _bind(self, name: str, value: Value) -> None:
        types = self.frame.types
        if name != "_":
            types[name] = _kept_type(name, types.get(name, value), value)
        self.frame.names[name] = self.pinned(value, name)

    # Branches and loops.

    def _if(self, node: ast.If) -> bool:
        frame, test, at = self.frame, self.truth(node.test), self.at
        if test.constant is not None:
            return self._block(node.body if test.constant else node.orelse)
        before, bodies, edges = frame.names, [], {}
        for side, statements in enumerate((node.body, node.orelse)):
            frame.names = dict(before)
            with self.apart() as body:
                if self._block(statements):
                    edges[side] = self.edge(frame.names)
            bodies.append(ir.Compound(at, tuple(body)))
        frame.line = node.lineno
        if len(edges) == 1:
            # The side that goes on comes after the `if`, so that its variables stay in scope.
            ((side, (_, frame.names)),) = edges.items()
            stops = (test if side else self.negation(test)).expression
            self.body += ir.If(at, stops, bodies[1 - side]), *bodies[side].body
            return True
        frame.names = self.merge([*edges.values()], before)
        self.body.append(ir.If(at, test.expression, *bodies))
        return bool(edges)

    def _for(self, node: ast.For) -> bool:
        call = node.iter
        if not isinstance(call, ast.Call) or self.value(call.func) != Static(range):
            raise Refusal("a for loop must go over range(...); write `for k in range(len(x))`")
        if not isinstance(node.target, ast.Name):
            raise Refusal("the variable of a for loop must be a name; assign from it in the body")
        if call.keywords or not 1 <= len(call.args) <= 3:
            raise Refusal("range takes one to three integers")
        given = [as_integer(each, "an argument of range") for each in self.values(call.args)]
        given = [self.pin(self.cast(each, INT64, True), "end") for each in given]
        start, stop = given[:2] if len(given) > 1 else (weak_int(0), given[0])
        step = given[2] if len(given) == 3 else weak_int(1)
        if step.constant == 0:
            raise Refusal("the step of range must not be zero")
        # A longer step passes the end all the same, and would make the counter overflow.
        for op, end, limit in (("<", 0, weak_int(-_MAX_STEP)), (">", 1, weak_int(_MAX_STEP))):
            if abs(step.span[end]) > _MAX_STEP:
                step = self.pin(self.select(self.compare(op, step, limit), limit, step), "step")

        def goes_on(counter: Number) -> Number:
            if step.span[0] > 0:
                return self.compare("<", counter, stop)
            rises, falls = (self.compare(op, step, weak_int(0)) for op in "><")
            down = self.select(falls, self.compare(">", counter, stop), truth_value(False))
            return self.select(rises, self.compare("<", counter, stop), down)

        if (enters := goes_on(start).constant) is False:
            return True
        variable = new_variable(node.target.id, LONG)
        span = min(start.span[0], stop.span[0]), max(start.span[1], stop.span[1])
        counter = Number(INT64, True, ir.value_of(variable))
        self.body.append(ir.Declare(self.at, variable, start.expression))

        def begin() -> Number:
            self._assign(node.target, replace(counter, within=span))
            return goes_on(counter)

        advance = making.assign(making.named(variable), step.expression, "+")
        return self._loop(node, begin, advance, bool(enters))

    def _loop(
        self,
        node: ast.For | ast.While,
        begin: Callable[[], Number],
        step: ir.Expression | None = None,
        enters: bool = False,
    ) -> bool:
        """`begin` starts a round and returns its test. With `enters`, there is a first round."""
        at, before = self.at, self.frame.names
        homes, head, test, body, breaks, rounds = self._round(node, begin)
        kept: Names = {k: home for k, home in homes.items() if not isinstance(home, Unusable)}
        for name, home in kept.items():
            self.declare(home, before[name])
        # A name that has no home can be used afterwards if each way out has set it.
        ends = breaks if test.constant else breaks + rounds if enters else []
        others = [Edge(e.slot, {k: e.names[k] for k in homes if k not in kept}) for e in ends]
        self.frame.names = before | homes | self.merge(others, {})
        for edge in breaks + rounds:
            self.leave(edge, kept)
        code = None if test.constant else test.expression
        if head and code:
            head.append(ir.If(at, self.negation(test).expression, ir.Compound(at, (ir.Break(at),))))
        self.body.append(ir.Loop(at, None if head else code, step, ir.Compound(at, (*head, *body))))
        return bool(ends) or not (test.constant or enters)

    def _round(self, node: ast.For | ast.While, begin: Callable[[], Number]) -> _Round:
        """Translates the body again and again, until the types of the homes stay the same."""
        frame, before, types = self.frame, self.frame.names, self.frame.types
        names = (each for each in ast.walk(node) if isinstance(each, ast.Name))
        changed = dict.fromkeys(each.id for each in names if isinstance(each.ctx, ast.Store))

        def types_on(paths: list[Names]) -> Names:
            return {k: _any(self.unified([p.get(k, Unusable()) for p in paths])) for k in changed}

        guesses, arrays = types_on([before]), len(self.arrays)
        for _ in range(_MAX_PASSES):
            homes = {name: variables_for(name, like) for name, like in guesses.items()}
            frame.names, frame.types, frame.line = before | homes, dict(types), node.lineno
            del self.arrays[arrays:]
            frame.loops.append(([], []))
            with self.apart() as head:
                test = begin()
            with self.apart() as body:
                if test.constant is not False and self._block(node.body):
                    frame.loops[-1][1].append(self.edge(frame.names))
            (breaks, rounds), frame.line = frame.loops.pop(), node.lineno
            found = types_on([before, *(edge.names for edge in breaks + rounds)])
            if found == guesses:
                return _Round(homes, head, test, body, breaks, rounds)
            guesses = found
        raise Refusal("the types of this loop's variables keep changing; cast their first values")


@cache
def _library(function: FunctionType) -> Function:
    return Captures(function).function


def signature_of(function: Function) -> inspect.Signature:
    """Raises `Refusal` for a kind of function that a kernel cannot have."""
    return _signature(function.code, frozenset(function.defaults))


def _signature(code: CodeType, optional: frozenset[str]) -> inspect.Signature:
    if code.co_flags & _VARIADIC:
        raise Refusal(f"{code.co_name} takes *args or **kwargs; name each of its parameters")
    if code.co_flags & (inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR):
        raise Refusal(f"{code.co_name} is async; make it a plain function")
    kind = inspect.Parameter
    kinds = [kind.POSITIONAL_ONLY] * code.co_posonlyargcount
    kinds += [kind.POSITIONAL_OR_KEYWORD] * (code.co_argcount - len(kinds))  # type: ignore[list-item]
    kinds += [kind.KEYWORD_ONLY] * code.co_kwonlyargcount  # type: ignore[list-item]
    pairs = zip(code.co_varnames, kinds, strict=False)
    return inspect.Signature([kind(n, k, default=n in optional or kind.empty) for n, k in pairs])


def scalar_type(annotation: object) -> np.dtype[np.generic] | None:
    """Returns the dtype of an annotation that is one of NumPy's scalar types."""
    return next((dtype for dtype in STORED if dtype.type is annotation), None)


def _any(like: Value) -> Value:
    """Forgets the spans of a value's integers, which a loop can change without limit."""
    return with_numbers(like, lambda number: replace(number, within=None))


def _kept_type(name: str, old: Value, new: Value) -> Value:
    """Returns whichever of two values shows a variable's type, or refuses a change of type."""
    if isinstance(old, Tuple) and isinstance(new, Tuple) and len(old.items) == len(new.items):
        return Tuple(tuple(map(partial(_kept_type, name), old.items, new.items)))
    if NONE in (old, new):
        return old if new == NONE else new
    cure = "use another name"
    if isinstance(old, Number) and isinstance(new, Number):
        stronger, weaker = sorted((old, new), key=lambda each: (each.weak, not each.is_float))
        if old.dtype == new.dtype or (weaker.weak and stronger.is_float >= weaker.is_float):
            return stronger
        cure = f"cast the new value, as in {'float' if old.weak else old}(...), or {cure}"
    elif type(old) is type(new) and not isinstance(old, Tuple):
        return new
    raise Refusal(f"variable {name!r} would change its type from {old} to {new}; {cure}")
