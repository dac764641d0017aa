"""Groups the steps of a recipe into kernels, and drops the steps that nothing needs."""

from __future__ import annotations

from dataclasses import dataclass, field

from devgraph.lazy import ops
from devgraph.lazy.codegen.recipe import SOURCES, Literal, Recipe, Step, Use
from devgraph.lazy.ops.fused import Fused, FusedRef
from devgraph.lazy.trace.layout import Layout, Shape

_MAX_STEPS = 256
"""Past this, compile time grows faster than one more pass over memory costs."""

_TAKES_A_FORMULA = (ops.Reduce, ops.Scan, ops.Fast)


@dataclass(eq=False)
class Fusion:
    """Element-wise steps over one shape, and perhaps a root step that consumes one of them."""

    position: int
    """Groups run in this order."""
    shape: Shape | None
    """None for a root that reads all its inputs from memory."""
    root: int | None = None
    members: list[int] = field(default_factory=list)
    """Latest first."""
    stored: list[int] = field(default_factory=list)
    """The members that something outside the group needs."""
    arguments: set[int] = field(default_factory=set)

    def formula(self, recipe: Recipe) -> tuple[Fused, list[Use]]:
        """The members as one primitive, and its inputs, all of the group's shape.

        The outputs are the stored members, followed by the root's first input.
        """
        assert self.shape is not None
        order = {value: index for index, value in enumerate(reversed(self.members))}
        steps = [recipe.steps[value] for value in order]
        outputs = [order[value] for value in self.stored]
        if self.root is not None:
            use = recipe.steps[self.root].inputs[0]
            outputs.append(len(steps))
            steps.append(Step(ops.AsType(use.dtype), (use,), use.type))
        inputs: dict[Use, int] = {}
        formula = []
        for step in steps:
            refs = []
            for use in step.inputs:
                if use.value in order:
                    refs.append(FusedRef.Step(order[use.value]))
                    continue
                if use.shape != self.shape:  # A member of one element, computed at every place.
                    use = use.seen(Layout(self.shape, (0,) * len(self.shape), use.layout.offset))
                refs.append(FusedRef.Input(inputs.setdefault(use, len(inputs))))
            assert isinstance(step.primitive, ops.Elementwise)
            formula.append((step.primitive, refs))
        return Fused(len(inputs), formula, outputs), list(inputs)


def group(recipe: Recipe, max_arguments: int, fuse: bool = True) -> list[Fusion]:
    """The groups in running order. No kernel needs more than `max_arguments` values."""
    return _Grouper(recipe, max_arguments, fuse).run()


class _Grouper:
    """Walks backwards, so that all who read a step are placed before the step is."""

    def __init__(self, recipe: Recipe, max_arguments: int, fuse: bool) -> None:
        self.steps = recipe.steps
        self.outputs = set(recipe.outputs)
        self.max_arguments = max_arguments
        self.fuse = fuse
        self.groups: list[Fusion] = []
        self.earliest: dict[Shape, Fusion] = {}
        self.readers: dict[int, dict[Fusion, bool]] = {}
        """For each value, whether each group that reads it could compute it in place."""

    def run(self) -> list[Fusion]:
        for value in reversed(range(len(self.steps))):
            step = self.steps[value]
            readers = self.readers.pop(value, {})
            if isinstance(step.primitive, SOURCES) or not (readers or value in self.outputs):
                continue
            if isinstance(step.primitive, ops.Elementwise):
                if step.type.size:
                    self.place(value, readers)
                continue
            shape = step.inputs[0].shape if isinstance(step.primitive, _TAKES_A_FORMULA) else None
            home = Fusion(value, shape, root=value, arguments={value})
            self.groups.append(home)
            for index, use in enumerate(step.inputs):
                self.read(home, use, in_formula=shape is not None and index == 0)
        return self.groups[::-1]

    def place(self, value: int, readers: dict[Fusion, bool]) -> None:
        step = self.steps[value]
        first = min(readers, key=lambda reader: reader.position, default=None)
        beside = self.earliest.get(step.type.shape)
        if first is not None and readers[first] and self.fits(first, value, readers):
            home = first
        elif (
            beside is not None
            and (first is None or beside.position < first.position)
            and self.fits(beside, value, readers)
        ):
            home = beside
        else:
            home = self.earliest[step.type.shape] = Fusion(value, step.type.shape)
            self.groups.append(home)
        home.members.append(value)
        if self.escapes(home, value, readers):
            home.stored.append(value)
            home.arguments.add(value)
        else:
            home.arguments.discard(value)
        for use in step.inputs:
            self.read(home, use, in_formula=True)

    def escapes(self, home: Fusion, value: int, readers: dict[Fusion, bool]) -> bool:
        return value in self.outputs or any(reader is not home for reader in readers)

    def fits(self, home: Fusion, value: int, readers: dict[Fusion, bool]) -> bool:
        step = self.steps[value]
        if self.escapes(home, value, readers) and step.type.shape != home.shape:
            return False
        room = len(home.arguments) + len(step.inputs) < self.max_arguments
        return self.fuse and room and len(home.members) < _MAX_STEPS

    def read(self, home: Fusion, use: Use, in_formula: bool) -> None:
        source = self.steps[use.value]
        if isinstance(source.primitive, Literal | ops.Arange):
            return
        home.arguments.add(use.value)
        aligned = use.shape == source.type.shape == home.shape and use.layout.in_order
        readers = self.readers.setdefault(use.value, {})
        in_place = in_formula and (aligned or source.type.size == 1)
        readers[home] = in_place and readers.get(home, True)
