"""A recorded graph: its ops, cells, parameters and outputs."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeAlias

from devgraph.backend import ArgumentError, StateError
from devgraph.engine.ir.blocks import walk
from devgraph.engine.ir.cells import Cell, Table
from devgraph.engine.ir.ops.base import Block
from devgraph.engine.ir.views import Operand, Root, View
from devgraph.runtime import Device
from devgraph.runtime.layout import describe

Key = str | int
"""A parameter's name. Scratch that is an output is bound like a parameter, under a number."""

Bound = dict[Key, Any]
"""The value of each parameter: a buffer, or a scalar."""

Group: TypeAlias = "str | list[Group] | None"
"""The parameters' names for a list of buffers, nested as it was. None is any other item."""


class Parameter(NamedTuple):
    """The source cell of a parameter, and its root if it is a buffer."""

    cell: Cell
    root: Root | None


@dataclass(slots=True)
class Recording:
    """What was recorded. It holds no buffer that is bound to a parameter.

    Attributes:
        groups: The inputs of `Graph.create` that were lists of buffers, by name.
    """

    device: Device
    table: Table = field(default_factory=Table)
    block: Block = field(default_factory=list)
    params: dict[Key, Parameter] = field(default_factory=dict)
    groups: dict[str, Group] = field(default_factory=dict)
    outputs: list[Operand] = field(default_factory=list)
    check_races: bool = True
    merge: bool = False

    def clone(self) -> Recording:
        table, block, params = self.table.clone(), self.block[:], dict(self.params)
        options = self.check_races, self.merge
        return Recording(self.device, table, block, params, self.groups, self.outputs, *options)

    def written(self) -> set[Key]:
        """Returns the parameters that some op may write to."""
        touches = (touch for op in walk(self.block) for touch in op.touches())
        roots = {view.root for _, view, written, _ in touches if written and type(view) is View}
        return {key for key, param in self.params.items() if param.root in roots}

    def parameters_behind(self, cell: int) -> list[str]:
        """Returns the names of the parameters that a cell depends on."""
        behind = set(self.table.upstream([cell]))
        return [k for k, p in self.params.items() if isinstance(k, str) and p.cell.index in behind]


def check_device(device: object) -> Device:
    """Returns `device` if graphs can be built on it."""
    if not isinstance(device, Device):
        raise ArgumentError(f"expected a device, as from devgraph.device(), got {describe(device)}")
    if device._core.device is not device:
        raise StateError("a recording context cannot build graphs; use its builder's add_graph")
    device._core.queue.check()
    return device
