"""Rewrites a recipe for a device that has no `double`.

NumPy's rules pass through float64 on the way to many results of other dtypes, as in a float32
`linspace` or in `int32_array > 0.5`. Such values are held as their bits in a uint64, and computed
by `soft_float`. Whatever else needs float64 is refused.
"""

from __future__ import annotations

from collections.abc import Hashable, Sequence

from devgraph.backend import UnsupportedError
from devgraph.lazy import ops
from devgraph.lazy.codegen import scalars, soft_float
from devgraph.lazy.codegen.recipe import (
    Input,
    InputBits,
    Literal,
    ParameterBits,
    Recipe,
    RunValue,
    Sibling,
    Step,
    Use,
)
from devgraph.lazy.codegen.soft_float import Emulated
from devgraph.lazy.ops.custom_calls import CustomCall
from devgraph.lazy.trace.dtypes import FLOAT64, UINT64, DType, is_narrow, kind_of
from devgraph.lazy.trace.layout import Layout
from devgraph.lazy.trace.primitive import Primitive, Type


def rewrite(recipe: Recipe, device: str) -> Recipe:
    """A recipe with the same results, in whose kernels nothing is float64."""
    return _Rewriter(device).run(recipe)


def _computed(recipe: Recipe) -> set[int]:
    """The steps that some kernel would compute or read."""
    needed = set(recipe.outputs)
    for value, step in reversed(list(enumerate(recipe.steps))):
        if isinstance(step.primitive, ops.Elementwise) and not step.type.size:
            needed.discard(value)
        if value in needed:
            needed.update(use.value for use in step.inputs)
    return needed


def _held(dtype: DType) -> DType:
    return UINT64 if dtype == FLOAT64 else dtype


def _cast(text: str, source: DType, dtype: DType) -> str:
    if source == dtype or FLOAT64 not in (source, dtype):
        return scalars.cast(text, source, dtype)
    if dtype == FLOAT64:
        widest = {"f": "float", "i": "long"}.get(kind_of(source), "ulong")
        return f"f64_from_{widest}({text})"
    if dtype.kind == "b":
        return f"((uchar)(f64_abs({text}) != 0))"
    if is_narrow(dtype):
        return f"round_to_{dtype}(f64_to_odd_float({text}))"
    if dtype.kind == "f":
        return f"f64_to_float({text})"
    return scalars.cast(f"f64_to_ulong({text})", UINT64, dtype)


class _Rewriter:
    def __init__(self, device: str) -> None:
        self.device = device
        self.steps: list[Step] = []
        self.values: dict[Step, int] = {}

    def run(self, recipe: Recipe) -> Recipe:
        computed = _computed(recipe)
        renumbered: list[int] = []
        for value, step in enumerate(recipe.steps):
            inputs = tuple(use._replace(value=renumbered[use.value]) for use in step.inputs)
            step = step._replace(inputs=inputs)
            renumbered.append(self.add(self.rewritten(step) if value in computed else step))
        for value in recipe.outputs:
            self.check_stored(renumbered[value], recipe.steps[value].type.dtype, "this result")
        return Recipe(tuple(self.steps), tuple(renumbered[value] for value in recipe.outputs))

    def add(self, step: Step) -> int:
        value = self.values.setdefault(step, len(self.steps))
        if value == len(self.steps):
            self.steps.append(step)
        return value

    def refusal(self, what: str) -> UnsupportedError:
        return UnsupportedError(
            f"lazy: {self.device} has no float64, which {what} needs. Make arrays with "
            "dtype=lazy.float32, and convert integers with astype(lazy.float32) before they meet "
            "floats, or else use another device"
        )

    def check_stored(self, value: int, dtype: DType, what: str) -> None:
        """Refuse to let emulated float64 out of the generated kernels."""
        if self.steps[value].type.dtype != dtype:
            raise self.refusal(what)

    def rewritten(self, step: Step) -> Step:
        primitive = step.primitive
        if isinstance(primitive, CustomCall):
            for use in step.inputs:
                self.check_stored(use.value, use.dtype, f"an input of {primitive.name}")
            return step
        if isinstance(primitive, ops.Elementwise):
            return self.elementwise(primitive, step.inputs, step.type)
        if not isinstance(primitive, Primitive):
            return step
        if step.type.dtype == FLOAT64:
            raise self.refusal(f"this {primitive.name}")
        # What remains converts a float64 operand to its own dtype first, as `any` or `scatter` do.
        inputs = [self.converted(use, step.type.dtype) for use in step.inputs]
        return step._replace(inputs=tuple(inputs))

    def converted(self, use: Use, dtype: DType) -> Use:
        if use.dtype != FLOAT64:
            return use
        value = self.add(self.elementwise(ops.AsType(dtype), (use,), Type(use.shape, dtype)))
        return Use(value, Layout.dense(use.shape), dtype)

    def elementwise(self, primitive: ops.Elementwise, inputs: Sequence[Use], type: Type) -> Step:
        given = tuple(use.dtype for use in inputs)
        signature = primitive.signature(given)
        if FLOAT64 not in given + signature:
            return Step(primitive, tuple(inputs), type)
        name = primitive.name
        if name.startswith("logical_"):
            signature = (type.dtype,) * len(signature)
        args = [_cast(f"{{{at}}}", dtype, signature[at]) for at, dtype in enumerate(given)]
        if isinstance(primitive, ops.AsType):
            form = args[0]
        elif isinstance(primitive, ops.Where):
            form = "{} ? {} : {}".format(*args)
        elif FLOAT64 not in signature:
            form = scalars.function(name, signature[0], args, {})
        elif soft_float.has(name):
            form = f"f64_{name}({', '.join(args)})"
        else:
            raise self.refusal(f"{name} of {' and '.join(map(str, given))}")
        emulated = Emulated(form, tuple(map(_held, (*given, type.dtype))))
        return Step(emulated, tuple(map(self.bits, inputs)), type._replace(dtype=_held(type.dtype)))

    def bits(self, use: Use) -> Use:
        """`use` as uint64 if it is float64. A source stays as it is, for custom calls to read."""
        if use.dtype != FLOAT64:
            return use
        step = self.steps[use.value]
        source: Hashable
        match step.primitive:
            case Input(feed):
                source = InputBits(feed)
            case RunValue(feed):
                source = ParameterBits(feed)
            case Literal() as source:
                pass
            case CustomCall() | Sibling():
                raise self.refusal("an output of a custom call")
            case _:
                return use._replace(dtype=UINT64)
        return Use(self.add(Step(source, (), step.type._replace(dtype=UINT64))), use.layout, UINT64)
