"""Chooses among the overloads of a built-in, as clang does."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from devgraph.compiler.prelude import Prelude
from devgraph.compiler.types import Refusal, Type, number
from devgraph.compiler.values import Value, constant, convert


@dataclass(frozen=True, slots=True)
class Call:
    """A call of a built-in. The arguments are already loaded."""

    prelude: Prelude
    name: str
    args: Sequence[Value]

    def mismatch(self, problem: str = "no overload") -> Refusal:
        types = ", ".join(str(arg.type) for arg in self.args)
        return Refusal(f"{problem} of '{self.name}' for ({types})")

    def count(self, wanted: int) -> None:
        if len(self.args) != wanted:
            raise Refusal(f"'{self.name}' takes {wanted} arguments, not {len(self.args)}")

    def arg(self, index: int, of: Type) -> Value:
        """Returns an argument with exactly this type in C++, where a comparison is a `bool`."""
        value = convert(self.prelude, self.args[index], of)
        if value.known:
            return constant(of, *value.known)
        if value.code.isidentifier() or not of.is_scalar:
            return value
        return Value(f"({of.cxx})({value.code})", of)

    def pointee(self, index: int, written: bool) -> Type:
        of = self.args[index].type
        if of.kind != "pointer" or of.target.kind != "number" or (written and of.target.const):
            raise self.mismatch()
        return of.target

    def generic(self, indices: Sequence[int], names: Sequence[str]) -> Type:
        """Returns the type that these arguments share, with an element among `names`."""
        types = [self.args[index].type for index in indices]
        vectors = {of for of in types if of.is_vector}
        if any(of.kind != "number" for of in types) or len(vectors) > 1:
            raise self.mismatch()
        if vectors:
            (vector,) = vectors
            if vector.name not in names:
                raise self.mismatch()
            return vector
        costs = {name: [_cost(of, name) for of in types] for name in names}
        cheapest = [min(column) for column in zip(*costs.values(), strict=True)]
        best = [name for name in names if costs[name] == cheapest]
        if len(best) != 1:
            raise Refusal(f"{self.mismatch('ambiguous call')}: cast the arguments to one type")
        return number(best[0])


def _cost(of: Type, name: str) -> int:
    promotes = (name == "int" and of.bits < 32) or (name, of.name) == ("double", "float")
    return 0 if of.name == name else 1 if promotes else 2
