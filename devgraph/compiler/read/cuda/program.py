"""What names mean, and all that has been read so far for one kernel."""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import dataclass, field
from typing import NamedTuple

from devgraph.compiler import ir
from devgraph.compiler.ir.types import Composite, Type
from devgraph.compiler.read.cuda.catalog import Catalog, Entry
from devgraph.compiler.read.cursor import Signature

TemplateArgument = Type | ir.Constant


@dataclass(frozen=True, slots=True)
class Overloads:
    """What a function's name means. It may also be a built-in's.

    Attributes:
        owner: The struct, if they are member functions.
        given: The template arguments that follow the name, if there are brackets.
        spread: Whether other namespaces have functions of this name, which an argument could bring.
    """

    name: str
    entries: tuple[Entry, ...]
    owner: Composite | None = None
    given: tuple[TemplateArgument, ...] | None = None
    spread: bool = False


Meaning = Type | ir.Expression | Overloads
Names = dict[str, Meaning]


class Parameter(NamedTuple):
    """For a reference, `type` is what it refers to. `default` is where that starts, or 0."""

    name: str
    type: Type
    by_reference: bool
    spelling: str = ""
    default: int = 0


@dataclass(eq=False, slots=True)
class Head:
    """A function's declaration, with its template arguments put in.

    Attributes:
        names: Its template parameters, over the members of its struct.
        result: None for `auto`.
        this: For a member function that is not static, the type of its object.
        body: Where that starts in the entry's tokens.
    """

    entry: Entry
    names: Names
    arguments: tuple[TemplateArgument, ...]
    result: Parameter | None
    params: list[Parameter]
    this: Type | None
    kernel: bool
    body: int


@dataclass(eq=False, slots=True)
class Program:
    """The state that the readers of all entries share.

    Attributes:
        portable: Whether the unit must be one that OpenCL C can express.
        declared: The names that an entry has declared, by the entry and its template arguments, or
            None while it is being read. For a struct, the names that its functions see.
        members: The names inside each struct, other than its fields.
        instances: For a struct made from a template, the template's name and arguments.
        signatures: For each function whose body has been read, or None while it is being read.
        statics: The variables that are not a thread's own. Their types have address spaces.
        dynamic: The pointer that stands for all `extern __shared__` arrays.
        has_enum: Whether an enum has been read. Its values cannot be told from other integers.
        reads_warp_size: Whether `warpSize` has been taken for 32.
    """

    catalog: Catalog
    portable: bool
    declared: dict[Hashable, Names | None] = field(default_factory=dict)
    members: dict[Composite, Names] = field(default_factory=dict)
    instances: dict[Composite, tuple[str, tuple[TemplateArgument, ...]]] = field(
        default_factory=dict
    )
    heads: dict[Hashable, Head] = field(default_factory=dict)
    signatures: dict[Head, Signature | None] = field(default_factory=dict)
    functions: dict[str, ir.FunctionDef] = field(default_factory=dict)
    records: list[Composite] = field(default_factory=list)
    statics: dict[ir.Variable, ir.Declare] = field(default_factory=dict)
    dynamic: ir.Variable | None = None
    has_enum: bool = False
    reads_warp_size: bool = False


def key_of(arguments: tuple[TemplateArgument, ...]) -> tuple[Hashable, ...]:
    """Returns what is equal for equal template arguments."""
    return tuple(each if isinstance(each, Type) else each.lanes for each in arguments)
