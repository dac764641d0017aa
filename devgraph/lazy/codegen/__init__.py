"""Turns a recipe into one OpenCL C program and the launches that compute it."""

from __future__ import annotations

from devgraph.backend import UnsupportedError
from devgraph.lazy import ops
from devgraph.lazy.codegen import (
    attention,
    fast,
    fusion,
    maps,
    matmul,
    placement,
    products,
    reductions,
    scans,
    sorting,
    without_double,
)
from devgraph.lazy.codegen.formula import Formula
from devgraph.lazy.codegen.placement import Lent
from devgraph.lazy.codegen.plan import Bodies, KernelPlan, Launch, Target
from devgraph.lazy.codegen.recipe import Nested, Product, Recipe
from devgraph.lazy.ops.custom_calls import CustomCall

__all__ = ["Bodies", "KernelPlan", "Launch", "Lent", "Target", "generate"]


def generate(
    recipe: Recipe, target: Target, fuse: bool = True, hot: bool = False, lent: Lent | None = None
) -> KernelPlan:
    """The plan for `recipe`. Its own recipe may be another, whose outputs are in the same order."""
    plan = _plan(recipe, target, fuse, hot, lent or {})
    if "opencl" not in target.languages and plan.source:
        raise UnsupportedError(
            f"lazy: this needs a kernel, which lazy arrays write in OpenCL C, and {target.name} "
            f"compiles only {', '.join(target.languages)}. Move the arrays with to_device, or "
            "write the kernel yourself with lazy.custom"
        )
    return plan


def _plan(
    recipe: Recipe,
    target: Target,
    fuse: bool,
    hot: bool,
    lent: Lent,
    parent: KernelPlan | None = None,
) -> KernelPlan:
    if not target.float64:
        recipe = without_double.rewrite(recipe, target.name)
    plan = KernelPlan(recipe, target, hot, parent)
    groups = fusion.group(recipe, target.max_arguments, fuse)
    groups, plan.owners, plan.late = placement.place(recipe, groups, lent)
    plan.lent = lent
    for group in groups:
        _write(plan, group, fuse)
    return plan


def _write(plan: KernelPlan, group: fusion.Fusion, fuse: bool) -> None:
    def formula(part: fusion.Fusion = group) -> Formula:
        return Formula(*part.formula(plan.recipe), part.stored)

    if (out := group.root) is None:
        maps.elementwise(plan, formula())
        return
    primitive, inputs, _ = plan.recipe.steps[out]
    match primitive:
        case ops.Reduce():
            reductions.reduce(plan, primitive, formula(), out)
        case ops.Scan():
            scans.scan(plan, primitive, formula(), out)
        case ops.Fast():
            fast.fast(plan, primitive, formula(), inputs[1:], out)
        case ops.Concat():
            maps.concat(plan, primitive, inputs, out)
        case ops.Gather():
            maps.gather(plan, primitive, inputs, out)
        case ops.Scatter():
            maps.scatter(plan, primitive, inputs, out)
        case ops.DynamicSlice():
            maps.dynamic_slice(plan, inputs, out)
        case ops.SliceUpdate():
            maps.slice_update(plan, formula(), inputs, out)
        case ops.Matmul():
            matmul.matmul(plan, inputs, out)
        case ops.Attention():
            attention.attention(plan, primitive, inputs, out)
        case ops.TopK():
            sorting.top_k(plan, primitive, inputs[0], out)
        case Product():
            assert group.vectors is not None
            after = None if group.after is None else formula(group.after)
            parts = formula(), formula(group.vectors), after
            products.product(plan, primitive, *parts, out, group.keeps_product)
        case Nested(loops, recipes, carried):
            lent = {
                at: place
                for place, at in enumerate(carried)
                if at is not None and (loops or out + place in plan.owners)
            }
            plans = [_plan(each, plan.target, fuse, plan.hot, lent, plan) for each in recipes]
            plan.work.append(Bodies(out, tuple(plans)))
        case CustomCall():
            plan.work.append(out)
