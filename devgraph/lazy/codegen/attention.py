"""Attention in one kernel, which walks the keys a block at a time."""

from __future__ import annotations

import math
from collections.abc import Sequence

from devgraph.lazy import ops
from devgraph.lazy.codegen import approximations, scalars
from devgraph.lazy.codegen.kernel_writer import Index, KernelWriter, ceil_div
from devgraph.lazy.codegen.plan import KernelPlan
from devgraph.lazy.codegen.recipe import Use
from devgraph.lazy.trace.dtypes import FLOAT32
from devgraph.lazy.trace.layout import Layout


def attention(plan: KernelPlan, primitive: ops.Attention, inputs: Sequence[Use], out: int) -> None:
    writer = _Writer(plan, primitive, inputs, plan.dense(out))
    if plan.target.loops:
        writer.along_features()
    else:
        writer.in_work_groups()
    writer.kernel.launch()


def _by_key_head(use: Use, key_heads: int) -> Use:
    """(..., heads, queries, features) as (..., key heads, queries, heads of each, features)."""
    (*batch, heads, queries, features), (*outer, head, query, feature), offset = use.layout
    group = heads // key_heads
    shape = (*batch, key_heads, queries, group, features)
    return use.seen(Layout(shape, (*outer, head * group, query, head, feature), offset))


class _Writer:
    def __init__(
        self, plan: KernelPlan, primitive: ops.Attention, inputs: Sequence[Use], out: Use
    ) -> None:
        *arrays, self.scale, length = inputs
        batch = out.shape[:-3]
        q, self.k, self.v = (use.broadcast(batch + use.shape[-3:]) for use in arrays)
        key_heads, self.positions, self.features = self.k.shape[-3:]
        self.q, self.out = _by_key_head(q, key_heads), _by_key_head(out, key_heads)
        self.length = length.expanded(len(length.shape)).broadcast((*batch, key_heads))
        self.queries, self.group, self.width = self.out.shape[-3:]
        self.heads, self.rows = math.prod(self.length.shape), self.queries * self.group
        self.causal = primitive.causal
        self.kernel = KernelWriter(plan, "attention")
        self.ctype = scalars.ctype(out.dtype)
        self.exp = "exp"
        if out.dtype == FLOAT32 and plan.target.loops:
            self.exp = "exp_below_zero"
            plan.helpers[self.exp] = approximations.EXP_BELOW_ZERO

    def index(self, use: Use, row: str, col: str) -> Index:
        outer, last = len(self.length.shape), len(use.shape) - 1
        return {
            "head": tuple(range(outer)),
            f"({row})": tuple(range(outer, last)),
            f"({col})": (last,),
        }

    def read(self, use: Use, row: str, col: str) -> str:
        element = self.kernel.reads(use).at(self.index(use, row, col))
        return scalars.cast(element, use.dtype, self.out.dtype)

    def write(self, row: str, col: str, weighted: str, total: str) -> str:
        result = self.kernel.writes(self.out).at(self.index(self.out, row, col))
        return f"{result} = {total} == 0 ? 0 : {weighted} / {total};"

    def begin(self, tiles: int, slab: int) -> tuple[str, str]:
        kernel, slabs = self.kernel, ceil_div(self.width, slab)
        kernel.let("head", f"item / {tiles * slabs}")
        kernel.let("tile", f"item / {slabs} % {tiles}")
        scale = kernel.reads(self.scale).at({})
        kernel.let("scale", scalars.cast(scale, self.scale.dtype, self.out.dtype), self.ctype)
        given = kernel.reads(self.length).at({"head": tuple(range(len(self.length.shape)))})
        kernel.let("length", f"{given} > 0 ? min((ulong){given}, {self.positions}UL) : 0")
        return kernel.piece("col", f"item % {slabs}", slab, self.width)

    def seen(self, row: str) -> str:
        return f"length - {self.queries - 1} + ({row}) / {self.group}" if self.causal else "length"

    def rescale(self, top: str, peak: str) -> None:
        kernel = self.kernel
        kernel.let("shift", f"{peak} > -INFINITY ? {peak} : 0", self.ctype)
        kernel.let("fade", f"{self.exp}({top} - shift)", self.ctype)
        kernel.line(f"{top} = {peak};")

    def along_features(self) -> None:
        kernel, T, slab = self.kernel, self.ctype, min(self.width, 1024)
        kernel.items(self.heads * self.rows * ceil_div(self.width, slab))
        left, cols = self.begin(self.rows, slab)
        kernel.line(f"{T} top = -INFINITY, total = 0, sums[{slab}] = {{0}};")
        with kernel.loop("j", 0, self.seen("tile")):
            kernel.line(f"{T} score = 0;")
            with kernel.loop("d", 0, self.features):
                kernel.line(
                    f"score = fma({self.read(self.q, 'tile', 'd')}, {self.read(self.k, 'j', 'd')}, score);"
                )
            kernel.line("score *= scale;")
            self.rescale("top", kernel.let("peak", "score > top ? score : top", T))
            kernel.let("weight", f"{self.exp}(score - shift)", T)
            kernel.line("total = total * fade + weight;")
            with kernel.loop("f", 0, cols):
                kernel.line(
                    f"sums[f] = fma(weight, {self.read(self.v, 'j', f'{left} + f')}, sums[f] * fade);"
                )
        with kernel.loop("f", 0, cols):
            kernel.line(self.write("tile", f"{left} + f", "sums[f]", "total"))

    def in_work_groups(self) -> None:
        """A work-group takes one row. Its lanes score a key each, and then sum a feature each."""
        kernel, T = self.kernel, self.ctype
        block = min(kernel.plan.target.group, 128)
        slab = min(block, 1 << (self.width - 1).bit_length())
        teams = block // slab
        kernel.groups(self.heads * self.rows * ceil_div(self.width, slab), block)
        kernel.line(f"__local {T} scores[{block}];")
        kernel.line(f"__local {T} weights[{block}];")
        left, cols = self.begin(self.rows, slab)
        kernel.let("seen", self.seen("tile"))
        kernel.let("f", f"lane % {slab}")
        kernel.line(f"{T} top = -INFINITY, total = 0, sum = 0;")
        with kernel.loop("front", 0, "seen", block):
            kernel.let("count", f"seen - front < {block} ? seen - front : {block}")
            kernel.line(f"{T} score = 0, peak = top, part = 0, weighted = 0;")
            with kernel.compound("if (lane < count)"), kernel.loop("d", 0, self.features):
                q, k = self.read(self.q, "tile", "d"), self.read(self.k, "front + lane", "d")
                kernel.line(f"score = fma({q}, {k}, score);")
            kernel.line("scores[lane] = score * scale;")
            kernel.barrier()
            with kernel.loop("j", 0, "count"):
                kernel.line("peak = scores[j] > peak ? scores[j] : peak;")
            self.rescale("top", "peak")
            kernel.line(f"weights[lane] = {self.exp}(scores[lane] - shift);")
            kernel.barrier()
            with (
                kernel.compound(f"if (f < {cols})"),
                kernel.loop("j", f"lane / {slab}", "count", teams),
            ):
                kernel.line("part += weights[j];")
                value = self.read(self.v, "front + j", f"{left} + f")
                kernel.line(f"weighted = fma(weights[j], {value}, weighted);")
            kernel.line("total = fma(total, fade, part); sum = fma(sum, fade, weighted);")
        kernel.barrier()
        kernel.line("scores[lane] = sum; weights[lane] = total;")
        kernel.barrier()
        with kernel.compound(f"if (lane < {cols})"):
            with kernel.loop("j", f"lane + {slab}", block, slab):
                kernel.line("sum += scores[j]; total += weights[j];")
            kernel.line(self.write("tile", f"{left} + lane", "sum", "total"))
