"""Turns a recipe into one OpenCL C program and the launches that compute it."""

from __future__ import annotations

from devgraph.backend import UnsupportedError
from devgraph.lazy import ops
from devgraph.lazy.codegen import fast, fusion, maps, matmul, reductions, scans, without_double
from devgraph.lazy.codegen.formula import Formula
from devgraph.lazy.codegen.plan import KernelPlan, Launch, Target
from devgraph.lazy.codegen.recipe import Recipe
from devgraph.lazy.ops.custom_calls import CustomCall

__all__ = ["KernelPlan", "Launch", "Target", "generate"]


def generate(recipe: Recipe, target: Target, fuse: bool = True, hot: bool = False) -> KernelPlan:
    """The plan for `recipe`. Its own recipe may be another, whose outputs are in the same order."""
    if not target.float64:
        recipe = without_double.rewrite(recipe, target.name)
    plan = KernelPlan(recipe, target, hot)
    for group in fusion.group(recipe, target.max_arguments, fuse):
        if group.root is None:
            maps.elementwise(plan, Formula(*group.formula(recipe), group.stored))
            continue
        step, out = recipe.steps[group.root], group.root
        match step.primitive:
            case ops.Reduce() | ops.Scan() | ops.Fast() as root:
                formula = Formula(*group.formula(recipe), group.stored)
                if isinstance(root, ops.Reduce):
                    reductions.reduce(plan, root, formula, out)
                elif isinstance(root, ops.Scan):
                    scans.scan(plan, root, formula, out)
                else:
                    fast.fast(plan, root, formula, step.inputs[1:], out)
            case ops.Concat() as concat:
                maps.concat(plan, concat, step.inputs, out)
            case ops.Gather() as gather:
                maps.gather(plan, gather, step.inputs, out)
            case ops.Scatter() as scatter:
                maps.scatter(plan, scatter, step.inputs, out)
            case ops.Matmul():
                matmul.matmul(plan, step.inputs, out)
            case CustomCall():
                plan.work.append(out)
    if "opencl" not in target.languages and plan.source:
        raise UnsupportedError(
            f"lazy: this needs a kernel, which lazy arrays write in OpenCL C, and {target.name} "
            f"compiles only {', '.join(target.languages)}. Move the arrays with to_device, or "
            "write the kernel yourself with lazy.custom"
        )
    return plan
