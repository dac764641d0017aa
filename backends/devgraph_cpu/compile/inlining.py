"""Moves helper functions that hold barriers into their kernel, where loops can be split at them."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace

from devgraph.compiler import Function, Statement, Variable
from devgraph_cpu.compile.expressions import (
    Words,
    bare,
    codes_of,
    split,
    variables_of,
    walk,
    words_of,
)

# Calls within calls multiply. Those past this number stay calls, and the kernel runs on fibers.
_MAX_CALLS = 64


class Inliner:
    """Takes `f(...);`, `name = f(...);`, `name += f(...);` and `T name = f(...);`.

    `f` must return only at its end.
    """

    def __init__(self, functions: Mapping[str, Function], kernel: Function) -> None:
        self._functions = functions
        self._waiting = {name for name, function in functions.items() if function.body.barrier}
        self._calls = 0
        self._taken = {variable.name for variable in variables_of(kernel)}
        self.kernel = replace(kernel, body=self._statement(kernel.body)[0])

    def _statement(self, statement: Statement) -> list[Statement]:
        if not statement.barrier:
            return [statement]
        if statement.body:
            body = tuple(new for part in statement.body for new in self._statement(part))
            return [replace(statement, body=body)]
        if variable := statement.variable:
            if call := self._call(words_of(variable.init or ""), statement):
                declared = replace(variable, init=call[1])
                return [*call[0], *self._statement(self._rebuilt(statement, variable=declared))]
        elif statement.kind == "expression":
            words = words_of(statement.code)
            target = words[:2] if words[1:2] in (("=",), ("+=",)) else ()
            if call := self._call(words[len(target) :], statement):
                rest = self._rebuilt(statement, code=" ".join((*target, f"({call[1] or 0})")))
                return [*call[0], *self._statement(rest)]
        return [statement]

    def _rebuilt(
        self, old: Statement, code: str = "", variable: Variable | None = None
    ) -> Statement:
        words = words_of((variable and variable.init) or code)
        barrier = "barrier" in words or not self._waiting.isdisjoint(words)
        return replace(old, code=code, variable=variable, barrier=barrier)

    def _call(self, words: Words, place: Statement) -> tuple[list[Statement], str] | None:
        """Returns the statements that do what a call does, and the expression of its result."""
        words = bare(words)
        if self._waiting.isdisjoint(words[:1]) or bare(words[1:]) == words[1:]:
            return None
        if self._calls == _MAX_CALLS:
            return None
        callee = self._functions[words[0]]
        kinds = [statement.kind for statement in callee.body.body]
        end = kinds.index("return") if "return" in kinds else len(kinds)
        body = callee.body.body[:end]
        if any(part.kind in ("return", "goto") for statement in body for part in walk(statement)):
            return None
        own = {variable.name for variable in variables_of(callee)}
        outer = {word for code in codes_of(callee.body) for word in words_of(code)} - own
        # One of the kernel's variables would hide a function that the callee calls.
        if outer & self._taken & self._functions.keys():
            return None

        self._calls += 1
        names = {name: f"{name}in_{self._calls}" for name in own}
        args = split(words[2:-1], {","})[0][1:]
        statements = [
            self._rebuilt(
                Statement("declaration", place.at),
                variable=replace(param, name=names[param.name], init=" ".join(arg)),
            )
            for param, arg in zip(callee.params, args, strict=True)
        ]
        statements += [_renamed(statement, names) for statement in body]
        result = _rename(callee.body.body[end].code, names) if end < len(kinds) else ""
        if result == "{ }":
            return None
        return [new for statement in statements for new in self._statement(statement)], result


def _rename(code: str, names: Mapping[str, str]) -> str:
    words = words_of(code)
    return " ".join(
        word if at and words[at - 1] == "." else names.get(word, word)
        for at, word in enumerate(words)
    )


def _renamed(statement: Statement, names: Mapping[str, str]) -> Statement:
    variable = statement.variable
    if variable:
        init = variable.init and _rename(variable.init, names)
        variable = replace(variable, name=names[variable.name], init=init)
    return replace(
        statement,
        code=_rename(statement.code, names),
        step=_rename(statement.step, names),
        variable=variable,
        body=tuple(_renamed(part, names) for part in statement.body),
    )
