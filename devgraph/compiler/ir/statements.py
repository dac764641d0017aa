"""Statements, functions, and the unit that is a whole program."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

from devgraph.compiler.ir.expressions import Constant, Expression, Node, Variable
from devgraph.compiler.ir.types import Composite, Type
from devgraph.compiler.locations import Location


@dataclass(eq=False, slots=True)
class Statement(Node):
    at: Location


@dataclass(eq=False, slots=True)
class Compound(Statement):
    """Statements in braces."""

    CHILDREN = ("body",)
    body: tuple[Statement, ...]


@dataclass(eq=False, slots=True)
class Declare(Statement):
    """Declares one variable. The initialiser has its type, and may be an `Composite`."""

    CHILDREN = ("value",)
    variable: Variable
    value: Expression | None = None


@dataclass(eq=False, slots=True)
class Evaluate(Statement):
    """Evaluates an expression for its effects."""

    CHILDREN = ("value",)
    value: Expression


@dataclass(eq=False, slots=True)
class If(Statement):
    """The test, here and in a loop, is any scalar or pointer."""

    CHILDREN = ("test", "then", "otherwise")
    test: Expression
    then: Compound
    otherwise: Compound | None = None


@dataclass(eq=False, slots=True)
class Loop(Statement):
    """`for (; test; step) body`, or without `tests_first`, `do body while (test)` with no step.

    A `for` with a first clause is a `Compound` of that clause and the loop.
    """

    CHILDREN = ("test", "step", "body")
    test: Expression | None
    step: Expression | None
    body: Compound
    tests_first: bool = True


@dataclass(eq=False, slots=True)
class Switch(Statement):
    CHILDREN = ("value", "body")
    value: Expression
    body: Compound


@dataclass(eq=False, slots=True)
class Case(Statement):
    """The label `case value:`, or `default:`. Like `Label`, it is a statement of its own."""

    CHILDREN = ("value",)
    value: Constant | None


@dataclass(eq=False, slots=True)
class Label(Statement):
    name: str


@dataclass(eq=False, slots=True)
class Goto(Statement):
    label: str


class Break(Statement):
    __slots__ = ()


class Continue(Statement):
    __slots__ = ()


@dataclass(eq=False, slots=True)
class Return(Statement):
    CHILDREN = ("value",)
    value: Expression | None = None


@dataclass(eq=False, slots=True)
class FunctionDef(Node):
    """A kernel or a helper function. As in C, one with a result may run off its end.

    Attributes:
        takes_shared: Whether the last parameter is a `__local` pointer that stands for CUDA C++'s
            `extern __shared__` memory. The user passes no argument for it, but `shared_bytes`.
        sub_group_size: What a kernel's `intel_reqd_sub_group_size` asks for.
    """

    CHILDREN = ("body",)
    at: Location
    name: str
    result: Type
    params: tuple[Variable, ...]
    body: Compound
    kernel: bool = False
    required_block: tuple[int, int, int] | None = None
    takes_shared: bool = False
    sub_group_size: int | None = None


@dataclass(eq=False, slots=True)
class Unit:
    """A whole program.

    Attributes:
        records: Every struct and union, each after those that it holds. Some may be incomplete.
        constants: The `__constant` variables, also those that were declared inside functions.
            Their initialisers hold only `Constant` and `Composite`.
        functions: By name, in source order. One may call a later one, but none is recursive.
        contract: False if no product may be fused into a sum, as `FP_CONTRACT OFF` asks.
    """

    records: tuple[Composite, ...]
    constants: tuple[Declare, ...]
    functions: Mapping[str, FunctionDef]
    contract: bool = True

    @property
    def kernels(self) -> list[FunctionDef]:
        return [function for function in self.functions.values() if function.kernel]
