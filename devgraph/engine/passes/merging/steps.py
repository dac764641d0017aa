"""Describes a lowered kernel, fill or copy as a step of a merged kernel."""

from __future__ import annotations

import math
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeVar, cast

from devgraph import backend
from devgraph.backend import Dims, Field, Site
from devgraph.compiler.analyses.footprints import forms
from devgraph.compiler.analyses.footprints.forms import Interval
from devgraph.compiler.analyses.footprints.touches import argument_name, launch_limits
from devgraph.compiler.ir.types import Refusal
from devgraph.compiler.rewrites.groups import MAX_GROUP
from devgraph.compiler.write.merged import ARENA_ALIGN, ARENA_BYTES
from devgraph.engine.ir.cells import Cell, Values
from devgraph.engine.ir.ops.base import AnyOp
from devgraph.engine.ir.ops.kernel import KernelOp
from devgraph.engine.ir.views import Operand, Root, View, fixed_buffer
from devgraph.engine.passes.history import History
from devgraph.engine.passes.merging.arguments import (
    Address,
    Argument,
    Count,
    Encoder,
    Launch,
    Packed,
)
from devgraph.runtime.merging import Form, Piece, copy_piece, fill_piece, piece_of

# A size or a loop's count may grow to this many times its largest value so far.
_HEADROOM = 4
_LEAST_COUNT = 16
# Ids are ints in a merged kernel, and must not overflow as it counts them.
MAX_SIZE = 2**30
_MAX_PERIOD = 64
_T = TypeVar("_T")

Entry = tuple[Argument | None, int]
"""A value in a step's row: an argument, if any, and a constant to add to it."""


class Shape(NamedTuple):
    """What is known of a launch before its addresses. Many steps may share one.

    Attributes:
        size: The most work-items that it has had along each axis. Patches may raise that to `most`.
        integers: By position, each integer argument that is known: its value, and its limits.
    """

    piece: Piece
    block: Dims
    size: Dims
    most: Dims
    integers: tuple[tuple[int, int, Interval], ...]

    def limits(self) -> dict[str, Interval]:
        """Describes all the launches that patches can make of it."""
        grid = [max(n // b, 1) for n, b in zip(self.most, self.block, strict=True)]
        limits = launch_limits(grid, self.block, {})
        for axis, groups in enumerate(grid):
            if self.size[axis] != self.most[axis]:
                limits[forms.NUM_GROUPS[axis].name] = Interval(1, groups)
        return limits | {argument_name(at): within for at, _, within in self.integers}


class Cost(NamedTuple):
    """Estimates for a `Shape`. They are infinite where its loops cannot be counted.

    Attributes:
        work: For one work-item.
        ns: For one group to run it all. `most_ns` is the same after any patch.
    """

    work: float
    ns: float
    most_ns: float


@dataclass(slots=True, eq=False)
class Step:
    """One node, as a merged kernel runs it. Nodes that are alike in every argument share one.

    Attributes:
        entries: For its size along each axis, and then for its kernel's parameters.
        arguments: Those that the entries name, with their present values.
        routes: The field and position of each site that can change, with each of its arguments.
        operands: Its buffers by their parameters' positions. An edited one is left out.
        device_only: The cells of the parameters that it takes to be in device memory.
    """

    shape: Shape = field(init=False)
    cost: Cost = field(init=False)
    entries: list[Entry] = field(default_factory=list)
    arguments: dict[Argument, int] = field(default_factory=dict)
    routes: list[tuple[Field, int, Argument]] = field(default_factory=list)
    operands: dict[int, Operand | None] = field(default_factory=dict)
    device_only: tuple[int, ...] = ()


@dataclass(slots=True)
class Context:
    """What the steps of one plan share.

    Attributes:
        has_loops: Whether the backend's graphs hold loops.
        moving: The cells that depend on parameters.
        bases: For each allocation's serial, the address that stands for it.
        known: What `shared` has been given.
    """

    form: Form
    has_loops: bool
    history: History
    values: Values
    moving: set[int]
    bases: dict[Hashable, int] = field(default_factory=dict)
    costs: dict[Shape, Cost] = field(default_factory=dict)
    known: dict[Any, Any] = field(default_factory=dict)

    def shared(self, value: _T) -> _T:
        """Returns the first of all equal values, so that the cycle collector has fewer to scan."""
        return cast(_T, self.known.setdefault(value, value))

    def source(self, site: Site, item: object) -> Hashable | None:
        """Names what can change a recorded site, if anything can."""
        if site in self.history.edited:
            return site
        return item.index if type(item) is Cell and item.index in self.moving else None

    def largest(self, key: Hashable, value: int) -> int:
        seen = self.history.largest
        seen[key] = max(value, seen.get(key, 0), key=abs)
        return seen[key]

    def cost(self, shape: Shape) -> Cost:
        if shape not in self.costs:
            piece, form = shape.piece, self.form
            grid = [max(n // b, 1) for n, b in zip(shape.size, shape.block, strict=True)]
            now = launch_limits(grid, shape.block, {at: value for at, value, _ in shape.integers})
            scale = piece.slowdown(form)
            work, most = (
                math.inf if (found := piece.work.under(limits)) is None else max(found, 1) * scale
                for limits in (now, shape.limits())
            )
            together = math.prod(shape.block) if piece.by_groups and form.width > 1 else form.width
            times = [
                form.step_ns + form.unit_ns * each * max(-(-math.prod(size) // together), 1)
                for each, size in ((work, shape.size), (most, shape.most))
            ]
            self.costs[shape] = Cost(work, *times)
        return self.costs[shape]


class StepMaker:
    """Makes the step for one op, whose recorded number is `number`."""

    def __init__(self, context: Context, op: AnyOp, number: int) -> None:
        self._context, self._op = context, op
        self._sources = {
            (field, position): context.source(Site(number, field, position), item)
            for field, position, item in op.sites()
        }
        self._step = Step()

    def step(self, node: backend.Node) -> Step:
        """Raises `Refusal`, with the reason, if the node cannot be one."""
        step = self._step
        if isinstance(node, backend.Kernel):
            shape = self._kernel(node)
        elif isinstance(node, backend.Memset):
            shape = self._fill(node)
        else:
            shape = self._copy(cast(backend.Copy, node))
        if max(shape.most) > MAX_SIZE:
            raise Refusal("it is too large to gain")
        step.shape = self._context.shared(shape)
        step.cost = self._context.cost(shape)
        return step

    def _kernel(self, node: backend.Kernel) -> Shape:
        op = cast(KernelOp, self._op)
        piece = piece_of(op.launched)
        piece.functions(self._context.form)
        if node.options.cluster or node.options.attributes:
            raise Refusal("it has a cluster or launch attributes")
        if Cell in map(type, op.sizes[3:]):
            raise Refusal("its block depends on a parameter")
        if piece.by_groups and math.prod(node.block) > MAX_GROUP:
            raise Refusal(f"it has barriers or local memory, and a block of more than {MAX_GROUP}")
        if type(site := self._sources["dims", 0]) is Site:
            blocks = self._context.history.blocks.setdefault(site, set())
            blocks.add(node.block)
            if len(blocks) > 1:
                raise Refusal("its block has been edited more than once")
        size, most = self._launch(node, op)
        bufs, vals = iter(enumerate(node.bufs)), iter(enumerate(node.vals))
        integers, used = [], 0
        for at, (param, space) in enumerate(zip(piece.kernel.params, piece.spaces, strict=True)):
            if space in ("global", "constant"):
                self._pointer(at, *next(bufs), 1)
                continue
            position, value = next(vals, (len(node.vals), node.options.shared_bytes))
            if isinstance(value, int):
                if self._sources.get(("val", position)) is not None:
                    raise Refusal("the size of its local memory can change")
                used = self._local(used, value, 1)
            elif param.type.is_scalar and param.type.is_integer:
                known = self._integer(piece, at, position, value, not param.type.is_unsigned)
                integers += [known] if known else []
            else:
                self._add("val", position, value, Packed())
        for nbytes, align in piece.locals:
            used = self._local(used, nbytes, align)
        return Shape(piece, node.block, size, most, tuple(integers))

    def _launch(self, node: backend.Kernel, op: KernelOp) -> tuple[Dims, Dims]:
        source, size, most = self._sources["dims", 0], [], []
        for axis, (groups, block) in enumerate(zip(node.grid, node.block, strict=True)):
            items = groups * block
            if source is not None:
                items = max(self._context.largest((source, axis), items), block)
            edited = type(source) is Site and (axis == 0 or items > block)
            size.append(-(-items // block) * block)
            varies = edited or type(op.sizes[op.launched.axes[axis]]) is Cell
            most.append(size[-1] * (_HEADROOM if varies else 1))
        x, y, z = most
        self._add("dims", 0, (node.grid, node.block), Launch((x, y, z), node.block))
        return (size[0], size[1], size[2]), (x, y, z)

    def _integer(
        self, piece: Piece, at: int, position: int, data: bytes, signed: bool
    ) -> tuple[int, int, Interval] | None:
        source, within = self._sources["val", position], None
        value, known = int.from_bytes(data, "little", signed=signed), None
        if source is None:
            known = at, value, Interval(value, value)
        elif argument_name(at) in piece.work.counted_by:
            value = self._context.largest(source, value)
            reach = _HEADROOM * max(abs(value), _LEAST_COUNT)
            within = range(-reach * signed, reach + 1)
            known = at, value, Interval(within[0], reach)
        self._add("val", position, data, Packed(within, signed and bool(within)))
        return known

    def _local(self, used: int, nbytes: int, align: int) -> int:
        """Places some local memory after the `used` bytes of the arena, and returns its end."""
        start = used + -used % ARENA_ALIGN
        if start + nbytes > ARENA_BYTES or align > ARENA_ALIGN:
            raise Refusal(f"it needs more than {ARENA_BYTES} bytes of local memory")
        self._step.entries.append((None, start))
        return start + nbytes

    def _fill(self, node: backend.Memset) -> Shape:
        period = len(node.pattern)
        if period > _MAX_PERIOD:
            raise Refusal(f"it fills with a pattern of more than {_MAX_PERIOD} bytes")
        word = math.gcd(8, period, node.dest)
        shape = self._counted(fill_piece(word, period), 1, node.repeats, 1)
        self._pointer(0, 0, node.dest, word)
        self._add("val", 0, node.pattern, Packed())
        return shape

    def _copy(self, node: backend.Copy) -> Shape:
        operands = [operand for operand in self._op.bufs if operand is not None]
        if any(type(source) is Site for source in self._sources.values()):
            raise Refusal("it is a copy that has been edited")
        for operand in operands:
            root, fixed = operand.root if type(operand) is View else None, fixed_buffer(operand)
            if type(root) is Root:
                self._step.device_only += (root.cell.index,)
                pinned = root.pinned or root.cell.index in self._context.history.pinned
            else:
                pinned = fixed is not None and fixed._core.memory.pinned
            if pinned:
                raise Refusal("it copies pinned memory")
        sizes = (operand.dtype.itemsize for operand in operands)
        word = math.gcd(8, node.dest, node.src, node.nbytes, *sizes)
        shape = self._counted(copy_piece(word), 0, node.nbytes, word)
        self._pointer(0, 0, node.dest, word)
        self._pointer(1, 1, node.src, word)
        return shape

    def _counted(self, piece: Piece, position: int, size: int, unit: int) -> Shape:
        """Starts a fill or a copy, whose size is the val at `position`."""
        source = self._sources["val", position]
        items = most = size // unit
        if source is not None:
            items = max(self._context.largest(source, size) // unit, _LEAST_COUNT)
            most = _HEADROOM * items
        self._add("val", position, size, Count(most, unit))
        self._step.entries += [(None, 1)] * 2
        return Shape(piece, (1, 1, 1), (items, 1, 1), (most, 1, 1), ())

    def _pointer(self, at: int, position: int, address: int, align: int) -> None:
        step, operand = self._step, self._op.bufs[position]
        source = self._sources["buf", position]
        if type(source) is not Site:
            step.operands[at] = operand
        if source is not None:
            return self._add("buf", position, address, Address(align))
        # All that stays in place in one allocation shares a pointer.
        serial = None
        if operand is not None and address:
            values = self._context.values
            _, _, serial, _ = (
                values[operand.span.index] if isinstance(operand, View) else operand._core.span
            )
        argument = self._context.shared(Argument("buf", ("allocation", serial), None, 0))
        base = step.arguments[argument] = self._context.bases.setdefault(serial, address)
        step.entries.append((argument, (address - base) % 2**64))

    def _add(self, field: Field, position: int, value: Any, encoder: Encoder) -> None:
        step, source, shared = self._step, self._sources[field, position], self._context.shared
        words: Sequence[int] = encoder(value)
        if source is None:
            step.entries += [(None, word) for word in words]
            return
        for part, word in enumerate(words):
            argument = shared(Argument("buf" if field == "buf" else "val", source, encoder, part))
            step.arguments[argument] = word
            step.entries.append(shared((argument, 0)))
            step.routes.append(shared((field, position, argument)))
