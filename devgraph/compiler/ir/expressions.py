"""Typed expressions.

A *place* is an expression that names an object, which C calls an lvalue. Its type has the object's
qualifiers and address space. A place appears only under `Load`, `Decay` or `AddressOf`, as the
target of a write, or as the whole of which a `Member`, `Swizzle` or `Lane` is a part. Every other
expression is a value, and its type is unqualified.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import ClassVar

from devgraph.compiler.ir.types import Type
from devgraph.compiler.locations import Location


@dataclass(eq=False, slots=True)
class Variable:
    """A parameter, a variable of a function, or a `__constant` variable of the unit.

    Attributes:
        name: The user's name for it, or a hint. Other variables may have the same.
        type: With qualifiers. `type.leaf.space` is its address space.
        align: The alignment that it needs beyond its type's, or 0.
        spelling: For a parameter, its type as the user wrote it.
        known: For a `const` number, its value if that is a constant. Reads of it are folded.
    """

    name: str
    type: Type
    align: int = 0
    spelling: str = ""
    known: Constant | None = None

    @property
    def shared(self) -> bool:
        """Whether all the work-items of a group see one object, because it is `__local`."""
        return self.type.leaf.space == "local"


class Node:
    """`CHILDREN` names the fields that hold a node, a tuple of nodes or None, in source order."""

    __slots__ = ()
    CHILDREN: ClassVar[tuple[str, ...]] = ()


@dataclass(eq=False, slots=True)
class Expression(Node):
    type: Type


@dataclass(eq=False, slots=True)
class Constant(Expression):
    """A scalar, a vector or a null pointer. Each lane fits the type, and may be infinite or NaN."""

    lanes: tuple[int | float, ...]


@dataclass(eq=False, slots=True)
class String(Expression):
    """A string literal, under a `Decay`. `chars` are signed bytes, with the final zero."""

    chars: tuple[int, ...]


@dataclass(eq=False, slots=True)
class Reference(Expression):
    """The place that is a variable."""

    variable: Variable


@dataclass(eq=False, slots=True)
class Element(Expression):
    """The place `pointer[index]`. `*p` is `p[0]`, and the index has any integer type."""

    CHILDREN = ("pointer", "index")
    pointer: Expression
    index: Expression
    at: Location


@dataclass(eq=False, slots=True)
class Member(Expression):
    """`whole.name`, which is a place if `whole` is. Each anonymous member on the way is a step."""

    CHILDREN = ("whole",)
    whole: Expression
    name: str


@dataclass(eq=False, slots=True)
class Swizzle(Expression):
    """One or more lanes of a vector, such as `whole.zx`. It is a place if `whole` is.

    `whole` is never itself a `Swizzle`. `.hi` and `.odd` of three lanes pick lane 3, the padding.
    """

    CHILDREN = ("whole",)
    whole: Expression
    picks: tuple[int, ...]


@dataclass(eq=False, slots=True)
class Lane(Expression):
    """`whole[index]` of a vector, which is a place if `whole` is."""

    CHILDREN = ("whole", "index")
    whole: Expression
    index: Expression


@dataclass(eq=False, slots=True)
class Aggregate(Expression):
    """The braces that initialise an array, struct or union, in a declaration or a literal.

    `positions` has, in rising order, the index of the element or member that each part fills. The
    others are zero. A part has the type of what it fills, and a union has one at most.
    """

    CHILDREN = ("parts",)
    parts: tuple[Expression, ...]
    positions: tuple[int, ...]


@dataclass(eq=False, slots=True)
class CompoundLiteral(Expression):
    """The place `(type){...}`. It fills `storage`, a variable declared before the statement."""

    CHILDREN = ("storage", "value")
    storage: Reference
    value: Expression


@dataclass(eq=False, slots=True)
class Load(Expression):
    """Reads a place."""

    CHILDREN = ("place",)
    place: Expression


@dataclass(eq=False, slots=True)
class Decay(Expression):
    """A pointer to the first element of an array."""

    CHILDREN = ("array",)
    array: Expression


@dataclass(eq=False, slots=True)
class AddressOf(Expression):
    CHILDREN = ("place",)
    place: Expression


@dataclass(eq=False, slots=True)
class Convert(Expression):
    """A cast between scalars and pointers, to void, or from a vector's element type to the vector.

    One vector becomes another only through the built-ins `convert_T` and `as_T`.
    """

    CHILDREN = ("operand",)
    operand: Expression


@dataclass(eq=False, slots=True)
class VectorLiteral(Expression):
    """`(type)(parts...)`, from two or more scalars and vectors of its element type."""

    CHILDREN = ("parts",)
    parts: tuple[Expression, ...]


@dataclass(eq=False, slots=True)
class Unary(Expression):
    """One of `+ - ~ !`. Except for `!`, the operand has the result's type."""

    CHILDREN = ("operand",)
    op: str
    operand: Expression


@dataclass(eq=False, slots=True)
class Binary(Expression):
    """An arithmetic, bitwise, comparing or logical operator.

    Both operands have one type, with three exceptions: those of a scalar `&&` or `||` are any
    scalars or pointers, the count of a scalar shift is any integer, and a pointer on the left may
    have any integer added or subtracted. A shift takes its count modulo the width, and an integer
    division by zero gives some value.
    """

    CHILDREN = ("left", "right")
    op: str
    left: Expression
    right: Expression


@dataclass(eq=False, slots=True)
class Conditional(Expression):
    """`test ? yes : no`. A vector test chooses lane by lane, and then both sides are evaluated."""

    CHILDREN = ("test", "yes", "no")
    test: Expression
    yes: Expression
    no: Expression


@dataclass(eq=False, slots=True)
class Assign(Expression):
    """`target = value`, or with an `op` such as "+", `target += value`.

    With an `op`, `value` has the type that it would have as the right operand of that `Binary`, and
    the target is evaluated once, read, and converted to and from the type of the operation.
    """

    CHILDREN = ("target", "value")
    op: str
    target: Expression
    value: Expression


@dataclass(eq=False, slots=True)
class Increment(Expression):
    """`op` is "++" or "--"."""

    CHILDREN = ("target",)
    op: str
    target: Expression
    postfix: bool


@dataclass(eq=False, slots=True)
class Comma(Expression):
    """Evaluates `steps` in order for their effects, and then gives `value`."""

    CHILDREN = ("steps", "value")
    steps: tuple[Expression, ...]
    value: Expression


@dataclass(eq=False, slots=True)
class Call(Expression):
    """A call of `unit.functions[name]`. The arguments have the parameters' types."""

    CHILDREN = ("args",)
    name: str
    args: tuple[Expression, ...]
    at: Location


@dataclass(eq=False, slots=True)
class Builtin(Expression):
    """A call of one of OpenCL C's functions, such as "get_global_id", "barrier" or "vload4".

    The arguments have the types of the chosen overload, with scalars spread to vectors.

    "assert" takes any scalar or pointer. It does nothing, and its argument is not evaluated, unless
    a rewrite puts a test in its place.
    """

    CHILDREN = ("args",)
    name: str
    args: tuple[Expression, ...]
    at: Location


def value_of(variable: Variable) -> Load:
    return Load(variable.type.plain, Reference(variable.type, variable))


def whole_of(part: Expression) -> Expression:
    """Looks through members and lanes to the outermost struct, union or vector."""
    while isinstance(part, (Member, Swizzle, Lane)):
        part = part.whole
    return part


def is_place(expression: Expression) -> bool:
    return isinstance(whole_of(expression), (Reference, Element, CompoundLiteral))


def owner(place: Expression) -> Variable | None:
    """Returns the variable that a place is, or is a part of, unless a pointer leads to it."""
    place = whole_of(place)
    while isinstance(place, Element) and isinstance(place.pointer, Decay):
        place = whole_of(place.pointer.array)
    return place.variable if isinstance(place, Reference) else None
