"""Groups the steps of a recipe into kernels, and drops the steps that nothing needs."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field

from devgraph.lazy import ops
from devgraph.lazy.codegen.recipe import SOURCES, Literal, Product, Recipe, Step, Use
from devgraph.lazy.ops.fused import Fused, FusedRef
from devgraph.lazy.trace.layout import Layout, Shape, cut

_MAX_STEPS = 256
"""Past this, compile time grows faster than one more pass over memory costs."""

_FORMULA_OPERAND: dict[type, int] = {
    ops.Reduce: 0,
    ops.Scan: 0,
    ops.Fast: 0,
    ops.SliceUpdate: 1,
    Product: 0,
}
"""For each kind of step whose kernel can compute one of its inputs, which input that is."""


@dataclass(eq=False)
class Fusion:
    """Element-wise steps over one shape, and perhaps a root step that consumes one of them."""

    position: float
    """Groups run in this order."""
    shape: Shape | None
    """None for a root that reads all its inputs from memory."""
    root: int | None = None
    operand: int = 0
    """Which of the root's inputs the members compute."""
    members: list[int] = field(default_factory=list)
    """Latest first."""
    stored: list[int] = field(default_factory=list)
    """The members that something outside the group needs."""
    arguments: set[int] = field(default_factory=set)
    vectors: Fusion | None = None
    """For a product, the group that computes its second input in the same kernel."""
    after: Fusion | None = None
    """For a product, the group that its result goes through in the same kernel."""

    keeps_product: bool = False
    """Whether a product's own result is needed in memory."""

    @property
    def parts(self) -> list[Fusion]:
        return [part for part in (self, self.vectors, self.after) if part is not None]

    def formula(self, recipe: Recipe) -> tuple[Fused, list[Use]]:
        """The members as one primitive, and its inputs, all of the group's shape.

        The outputs are the stored members, followed by the root's operand.
        """
        assert self.shape is not None
        order = {value: index for index, value in enumerate(reversed(self.members))}
        steps = [recipe.steps[value] for value in order]
        outputs = [order[value] for value in self.stored]
        if self.root is not None:
            use = recipe.steps[self.root].inputs[self.operand]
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
        self.joined: set[Fusion] = set()
        self.after_product: set[int] = set()
        """The products, and the element-wise steps that go on from one."""
        for value, (primitive, inputs, _) in enumerate(self.steps):
            follows = isinstance(primitive, ops.Elementwise) and any(
                use.value in self.after_product and use.covers(self.steps[use.value])
                for use in inputs
            )
            if follows or isinstance(primitive, Product):
                self.after_product.add(value)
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
            operand = _FORMULA_OPERAND.get(type(step.primitive))
            shape = None if operand is None else step.inputs[operand].shape
            home = Fusion(value, shape, value, operand or 0, arguments={value})
            self.groups.append(home)
            if isinstance(step.primitive, Product):
                self.product(home, step.primitive, step.inputs, readers)
                continue
            for index, use in enumerate(step.inputs):
                self.read(home, use, in_formula=index == operand)
        return sorted(self.groups, key=lambda each: each.position)

    def product(
        self, home: Fusion, product: Product, inputs: Sequence[Use], readers: dict[Fusion, bool]
    ) -> None:
        """Joins the first group that reads the product to it, and opens a group for its vectors."""
        assert home.root is not None
        first = min(readers, key=lambda reader: reader.position, default=None)
        free = first is not None and first.root is None and first not in self.joined
        if self.fuse and first is not None and free and readers[first]:
            assert first.shape is not None
            if cut(first.shape, product.result_sizes) and self.has_room(first, len(inputs)):
                self.groups.remove(first)
                self.joined.add(first)
                home.after, home.arguments = first, first.arguments
                # So nothing that the product reads can become a member of that group.
                home.position = first.position - 0.5
        if home.after is None or self.escapes(home.after, home.root, readers):
            home.keeps_product = True
        home.vectors = Fusion(
            home.position, inputs[1].shape, home.root, 1, arguments=home.arguments
        )
        self.read(home, inputs[0], in_formula=True)
        self.read(home.vectors, inputs[1], in_formula=True)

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
        # Many work-items of a product compute each element of its inputs, so none may store it.
        repeats = home.root is not None and isinstance(self.steps[home.root].primitive, Product)
        if repeats and value in self.after_product:
            return False  # The product that it follows computes it just once.
        if self.escapes(home, value, readers) and (repeats or step.type.shape != home.shape):
            return False
        return (
            self.fuse and self.has_room(home, len(step.inputs)) and len(home.members) < _MAX_STEPS
        )

    def has_room(self, home: Fusion, more: int) -> bool:
        return len(home.arguments) + more < self.max_arguments

    def read(self, home: Fusion, use: Use, in_formula: bool) -> None:
        source = self.steps[use.value]
        if isinstance(source.primitive, Literal | ops.Arange):
            return
        home.arguments.add(use.value)
        same_shape = use.shape == source.type.shape or isinstance(source.primitive, Product)
        aligned = same_shape and use.shape == home.shape and use.covers(source)
        readers = self.readers.setdefault(use.value, {})
        in_place = in_formula and (aligned or source.type.size == 1)
        readers[home] = in_place and readers.get(home, True)
