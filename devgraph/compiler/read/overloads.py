"""Chooses among the overloads of a built-in, as clang does."""

from __future__ import annotations

from collections.abc import Sequence

from devgraph.compiler import ir
from devgraph.compiler.ir.types import Refusal, Type, number
from devgraph.compiler.locations import Location
from devgraph.compiler.read.values import convert

_PROMOTED = {"half": "float", "float": "double"}


class Arguments:
    """The loaded arguments of a call of the built-in `name`, before an overload is chosen."""

    def __init__(self, name: str, args: Sequence[ir.Expression], at: Location) -> None:
        self.name, self.args, self.at = name, args, at
        self.types = [arg.type for arg in args]

    def mismatch(self, problem: str = "no overload") -> Refusal:
        types = ", ".join(map(str, self.types))
        return Refusal(f"{problem} of '{self.name}' for ({types})")

    def count(self, wanted: int) -> None:
        if len(self.args) != wanted:
            raise Refusal(f"'{self.name}' takes {wanted} arguments, not {len(self.args)}")

    def typed(self, result: Type, *params: Type | None) -> ir.Builtin:
        """Returns the call of this overload. None stands for a parameter of the argument's type."""
        pairs = zip(self.args, params, strict=True)
        args = tuple(convert(arg, of) if of else arg for arg, of in pairs)
        return ir.Builtin(result, self.name, args, self.at)

    def pointee(self, index: int, written: bool) -> Type:
        of = self.types[index]
        if of.kind != "pointer" or of.target.kind != "number" or (written and of.target.const):
            raise self.mismatch()
        return of.target

    def generic(self, indices: Sequence[int], names: Sequence[str]) -> Type:
        """Returns the type that these arguments share, with an element among `names`."""
        types = [self.types[index] for index in indices]
        vectors = {of for of in types if of.is_vector}
        if any(of.kind != "number" for of in types) or len(vectors) > 1:
            raise self.mismatch()
        if vectors:
            (vector,) = vectors
            if vector.name not in names:
                raise self.mismatch()
            return vector
        if types[0].name in names and all(of is types[0] for of in types):
            return types[0]
        costs = {name: [_cost(of, name) for of in types] for name in names}
        cheapest = [min(column) for column in zip(*costs.values(), strict=True)]
        best = [name for name in names if costs[name] == cheapest]
        if len(best) != 1:
            raise Refusal(f"{self.mismatch('ambiguous call')}: cast the arguments to one type")
        return number(best[0])


def _cost(of: Type, name: str) -> int:
    promoted = "int" if of.is_integer and of.bits < 32 else _PROMOTED.get(of.name)
    return 0 if name == of.name else 1 if name == promoted else 2
