"""Recognises a work-item's id, and finds how values change from one work-item to the next."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence, Set
from enum import IntEnum

from devgraph.compiler import ir
from devgraph.compiler.analyses.usage import Usage, assigned_variable, differs_by_item, has_effect
from devgraph.compiler.ir.builtins import ITEM_QUERIES

_OPAQUE = (ir.Element, ir.Lane, ir.AddressOf, ir.Decay)
# A shorter stretch of work-items is not worth a loop of its own.
_MIN_PERIOD = 16


def query_axis(expression: ir.Node, name: str) -> int | None:
    """Returns the axis, if this calls the built-in `name` with a constant one."""
    if isinstance(expression, ir.Builtin) and expression.name == name:
        (axis,) = expression.args
        return int(axis.lanes[0]) if isinstance(axis, ir.Constant) else None
    return None


def period(node: ir.Binary) -> int | None:
    """Returns the divisor, if this is a quotient or a remainder and that is a large constant."""
    right = node.right
    if not (isinstance(right, ir.Constant) and node.type.is_scalar and right.type.is_integer):
        return None
    number = int(right.lanes[0])
    mask = 0 if number & (number + 1) else number + 1
    divisor = {"/": number, "%": number, ">>": 1 << number % node.type.bits, "&": mask}.get(
        node.op, 0
    )
    return divisor if _MIN_PERIOD <= divisor < 2**31 else None


class Along(IntEnum):
    """How a value changes along a *row*: the work-items of a group that differ only in x.

    All but FIXED are integers of 32 bits or more that rise by one, except where they wrap around.
    """

    FIXED = 0
    # The global or local id itself. It is taken to fit in an int.
    ID = 1
    # That id, with fixed values added or subtracted.
    SUM = 2
    # A sum that C lets wrap around at 32 bits, so that a C++ compiler must allow for it.
    WRAPPING = 3


class Row:
    """Describes the values in some statements, during which the `uniform` variables stay fixed.

    It takes `id / 32` to be fixed and `id % 32` to be an id, so what it says holds only between two
    multiples of each period in the `divisions` of a value and of its `declarations`.
    """

    def __init__(
        self, statements: Iterable[ir.Statement], usage: Usage, uniform: Set[ir.Variable]
    ) -> None:
        self._uniform = uniform
        self._known: dict[ir.Node, Along | None] = {}
        self._declared: dict[ir.Variable, tuple[ir.Declare, Along]] = {}
        for part in ir.statements_of(*statements):
            if isinstance(part, ir.Declare) and (value := usage.definition(part.variable)):
                along = self.along(value)
                if along is not None and not part.variable.type.volatile:
                    self._declared[part.variable] = part, along

    def along(self, value: ir.Expression) -> Along | None:
        """Returns None if a value has an effect, reads memory, or changes in any other way."""
        return self._known[value] if value in self._known else ir.bottom_up(value, self._note)

    def declarations(self, values: Iterable[ir.Expression]) -> list[ir.Declare]:
        """Returns, in order, those that are needed to compute values which `along` describes."""
        needed, pending = set[ir.Variable](), list[ir.Expression | None](values)
        while pending:
            named = {n.variable for n in ir.walk(pending.pop()) if isinstance(n, ir.Reference)}
            new = {variable for variable in named if variable in self._declared} - needed
            needed |= new
            pending += (self._declared[variable][0].value for variable in new)
        return [declare for declare, _ in self._declared.values() if declare.variable in needed]

    def divisions(self, *values: ir.Node | None) -> list[tuple[ir.Expression, int]]:
        """Returns each id that these values divide, with its period."""
        return [
            (node.left, divisor)
            for node in ir.walk(*values)
            if isinstance(node, ir.Binary) and (divisor := period(node)) and self.along(node.left)
        ]

    def _note(self, node: ir.Node, below: list[Along | None]) -> Along | None:
        along = self._known[node] = None if None in below else self._combined(node, below)
        return along

    def _combined(self, node: ir.Node, below: list[Along | None]) -> Along | None:
        assert isinstance(node, ir.Expression)
        if isinstance(node, ir.Reference):
            if node.variable in self._declared:
                return self._declared[node.variable][1]
            return Along.FIXED if node.variable in self._uniform else None
        if isinstance(node, ir.Builtin) and differs_by_item(node):
            axis = query_axis(node, node.name) if node.name in ITEM_QUERIES else None
            return None if axis is None else Along.FIXED if axis else Along.ID
        if has_effect(node) or isinstance(node, _OPAQUE):
            return None
        rising = [along for along in below if along]
        if not rising:
            return Along.FIXED
        of = node.type
        if len(rising) > 1 or not (of.is_scalar and of.is_integer and of.bits >= 32):
            return None
        (along,) = rising
        match node:
            case ir.Load():
                return along
            case ir.Convert(operand=operand):
                narrows = of.name == "uint" or of.bits < operand.type.bits
                return Along.WRAPPING if narrows and along is Along.SUM else along
            case ir.Binary(op=op) if along is Along.ID and period(node):
                return along if op in "%&" else Along.FIXED
            case ir.Binary(op=op) if op == "+" or (op == "-" and below[0]):
                return max(along, Along.WRAPPING if of.name == "uint" else Along.SUM)
        return None


def only_stores_last(
    statements: Sequence[ir.Statement], row: Row, functions: Mapping[str, ir.FunctionDef]
) -> bool:
    """Whether a work-item's only effect on memory is its last step: a store to its own element.

    However the arguments alias, nothing then depends on the order of a row's work-items, unless
    the program has a race. The statements may call the `functions` that keep to the same rules.
    """
    parts = list(ir.statements_of(*statements))
    last = parts[-1].value if parts and isinstance(parts[-1], ir.Evaluate) else None
    if not (isinstance(last, ir.Assign) and isinstance(last.target, ir.Element)):
        return False
    if not (last.type.is_scalar and row.along(last.target.index)):
        return False
    nodes, called = list(ir.walk(*statements)), set()
    while nodes:
        if isinstance(node := nodes.pop(), ir.Call):
            nodes += () if node.name in called else ir.walk(functions[node.name])
            called.add(node.name)
            continue
        if isinstance(node, (ir.Loop, ir.Label, ir.AddressOf, ir.Lane)):
            return False
        if isinstance(node, ir.Decay) and node.array.type.leaf.space == "private":
            return False
        if has_effect(node) and node is not last:
            variable = assigned_variable(node) if isinstance(node, ir.Expression) else None
            if variable is None or variable.shared:
                return False
    return True
