"""Attention in one kernel, which walks the keys a block at a time.

A row is one query of one head. It keeps its greatest score so far, `top`, and two sums that are
relative to it: of the weights, `total`, and of the weighted values. When a block raises `top`,
both sums are multiplied by `fade`. Here `head` is a head of the keys, and the rows that share it
are numbered query by query.
"""

from __future__ import annotations

import contextlib
import math
from collections.abc import Iterator, Sequence

import numpy as np

from devgraph.compiler.ir.builtins import NEVER_INLINED
from devgraph.lazy import ops
from devgraph.lazy.codegen import scalars
from devgraph.lazy.codegen.kernel_writer import Index, KernelWriter, ceil_div
from devgraph.lazy.codegen.plan import KernelPlan
from devgraph.lazy.codegen.recipe import Use
from devgraph.lazy.trace.dtypes import is_bfloat16
from devgraph.lazy.trace.layout import Layout

_KEYS = 32
_LANES = 32
_MANY_ROWS = 12
_MOST_ROW_BYTES = 4096
"""The forms for a CPU keep whole rows in private memory. Work-groups take any longer ones."""
_PAIR = "typedef struct __attribute__((packed)) { uint bits; } bfloat16_pair;\n"


def attention(plan: KernelPlan, primitive: ops.Attention, inputs: Sequence[Use], out: int) -> None:
    writer = _Writer(plan, primitive, inputs, plan.dense(out))
    row_bytes = max(writer.features, writer.width) * writer.out.dtype.itemsize
    if not plan.target.loops or row_bytes > _MOST_ROW_BYTES:
        _in_work_groups(writer)
    elif writer.rows < _MANY_ROWS:
        _along_features(writer)
    else:
        _along_rows(writer)
    writer.kernel.launch()


def _by_key_head(use: Use, key_heads: int) -> Use:
    """(..., heads, queries, features) as (..., key heads, queries, heads of each, features)."""
    (*batch, heads, queries, features), (*outer, head, query, feature), offset = use.layout
    group = heads // key_heads
    shape = (*batch, key_heads, queries, group, features)
    return use.seen(Layout(shape, (*outer, head * group, query, head, feature), offset))


class _Writer:
    """What the three forms of the kernel share. `width` is the number of features of a value."""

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
        self.outer = tuple(range(len(batch) + 1))
        self.causal = primitive.causal
        self.kernel = KernelWriter(plan, "attention", passes_zeros=True)
        self.ctype = scalars.ctype(out.dtype)
        self.exp = scalars.exp_below_zero(out.dtype, plan)

    def index(self, use: Use, row: str, col: str) -> Index:
        last = len(use.shape) - 1
        rows = tuple(range(len(self.outer), last))
        return {"head": self.outer, f"({row})": rows, f"({col})": (last,)}

    def read(self, use: Use, row: str, col: str) -> str:
        element = self.kernel.reads(use).at(self.index(use, row, col))
        return scalars.cast(element, use.dtype, self.out.dtype)

    def write(self, row: str, col: str, value: str) -> None:
        self.kernel.line(self.kernel.writes(self.out).store(self.index(self.out, row, col), value))

    def arrays(self, zeros: bool = False, **sizes: int) -> None:
        names = ", ".join(f"{name}[{size}]{' = {0}' * zeros}" for name, size in sizes.items())
        self.kernel.line(f"{self.ctype} {names};")

    def begin(self, tiles: int) -> None:
        """Defines `head`, `tile`, `scale` and `length`, where each head has `tiles` items."""
        kernel = self.kernel
        kernel.let("head", f"item / {tiles}")
        kernel.let("tile", f"item % {tiles}")
        scale = kernel.reads(self.scale).at({})
        kernel.let("scale", scalars.cast(scale, self.scale.dtype, self.out.dtype), self.ctype)
        given = kernel.reads(self.length).at({"head": self.outer})
        kernel.let("length", f"{given} > 0 ? min((ulong){given}, (ulong){self.positions}) : 0")

    def seen(self, row: str) -> str:
        """How many keys a row sees. It may be negative."""
        return f"length - {self.queries - 1} + ({row}) / {self.group}" if self.causal else "length"

    @contextlib.contextmanager
    def blocks(self, size: int) -> Iterator[None]:
        """A loop over the first `seen` keys, which takes `count` of them from `front` on."""
        with self.kernel.loop("front", 0, "seen", size):
            self.kernel.let("count", f"seen - front < {size} ? seen - front : {size}")
            yield

    def raise_top(self, top: str, peak: str) -> None:
        """Defines `fade`, and the `shift` to take from scores, which is never minus infinity."""
        self.kernel.let("shift", f"{peak} > -INFINITY ? {peak} : 0", self.ctype)
        self.kernel.let("fade", f"{self.exp}({top} - shift)", self.ctype)
        self.kernel.line(f"{top} = {peak};")


def _outer_products(ctype: str, left: Sequence[str], right: Sequence[str]) -> tuple[str, str, str]:
    """The code before, inside and after a loop that sums `left[y] * right[x]` into `tile{y}[x]`."""
    # Compilers keep named sums in vector registers, but an array of sums in memory.
    ys, xs = range(len(left)), range(len(right))
    before = [f"{ctype} tile{y}[{len(xs)}], {', '.join(f's{y}_{x} = 0' for x in xs)};" for y in ys]
    inside = [f"const {ctype} left{y} = {text};" for y, text in enumerate(left)]
    inside += [f"const {ctype} right{x} = {text};" for x, text in enumerate(right)]
    inside += [f"s{y}_{x} = fma(left{y}, right{x}, s{y}_{x});" for y in ys for x in xs]
    after = [f"tile{y}[{x}] = s{y}_{x};" for y in ys for x in xs]
    return "\n".join(before), "\n".join(inside), "\n".join(after)


class _Runs:
    """Reads a key or a value in runs of up to 32 features, each as one or two vectors of `lanes`.

    Two neighbouring bfloat16 are read as one word, whose halves become floats with no shuffle. A
    run's first vector then has its even features, and the second has the odd ones.
    """

    def __init__(self, writer: _Writer, use: Use) -> None:
        self.writer, self.use = writer, use
        self.size = math.gcd(use.shape[-1], _LANES)
        self.lanes = min(self.size, _LANES // 2)
        self.dense = use.layout.strides[-1] == 1 and self.size > self.lanes
        self.paired = self.dense and is_bfloat16(use.dtype)

    def feature(self, at: str) -> str:
        """The feature that is read at place `at`."""
        size, lanes = self.size, self.lanes
        mixed = f"{at} / {size} * {size} + {at} % {lanes} * 2 + {at} / {lanes} % 2"
        return mixed if self.paired else at

    def read(self, key: str, start: str, lane: str) -> list[str]:
        """One lane of each vector of the run from feature `start` on."""
        w, use = self.writer, self.use
        if not self.paired:
            places = range(0, self.size, self.lanes)
            return [w.read(use, key, f"{start} + {at} + {lane}") for at in places]
        w.kernel.plan.helpers["bfloat16_pair"] = _PAIR
        first = w.kernel.reads(use._replace(dtype=np.dtype("u2"))).at(w.index(use, key, start))
        word = f"((__global const bfloat16_pair *)&{first})[{lane}].bits"
        return [f"as_float({word} << 16)", f"as_float({word} & 0xffff0000)"]

    def prefetch(self, key: str, start: str) -> None:
        if self.dense:
            index = self.writer.index(self.use, f"{key} + ahead", start)
            self.writer.kernel.prefetch(self.use, index, self.size)


def _along_features(w: _Writer) -> None:
    """A work-item takes one query of up to four heads. Its vectors lie along the features."""
    kernel, keys, values = w.kernel, _Runs(w, w.k), _Runs(w, w.v)
    height = max(size for size in (1, 2, 3, 4) if w.group % size == 0)
    rows, size, lanes = range(height), height * _KEYS, keys.lanes
    kernel.items(w.heads * w.rows // height)
    w.begin(w.rows // height)
    kernel.let("seen", w.seen(kernel.let("row", f"tile * {height}")))
    w.arrays(qs=height * w.features, top=height, fades=height)
    w.arrays(zeros=True, outs=height * w.width, totals=size)
    w.arrays(zeros=False, **{f"parts{1 << n}": size << n for n in range(lanes.bit_length())})
    with kernel.loop("r", 0, height):
        kernel.line("top[r] = -INFINITY;")
        with kernel.loop("d", 0, w.features):
            kernel.line(f"qs[r * {w.features} + d] = {w.read(w.q, 'row + r', keys.feature('d'))};")
    with w.blocks(_KEYS):
        kernel.let("ahead", f"min(seen - front - count, {2 * _KEYS}L)")
        with kernel.loop("j", 0, _KEYS):
            kernel.let("key", "front + (j < count ? j : count - 1)")
            with kernel.loop("d", 0, w.features, keys.size):
                keys.prefetch("key", "d")
            with kernel.loop("l", 0, lanes):
                kernel.line(f"{w.ctype} {', '.join(f's{r} = 0' for r in rows)};")
                with kernel.loop("d", 0, w.features, keys.size):
                    for n, text in enumerate(keys.read("key", "d", "l")):
                        kernel.let(f"x{n}", text, w.ctype)
                        for r in rows:
                            q = f"qs[{r * w.features + n * lanes} + d + l]"
                            kernel.line(f"s{r} = fma({q}, x{n}, s{r});")
                for r in rows:
                    kernel.line(f"parts{lanes}[({r * _KEYS} + j) * {lanes} + l] = s{r};")
        # Adding neighbours, again and again, sums each vector's lanes with few shuffles.
        for n in (lanes >> shift for shift in range(1, lanes.bit_length())):
            with kernel.loop("j", 0, size * n):
                kernel.line(f"parts{n}[j] = parts{2 * n}[2 * j] + parts{2 * n}[2 * j + 1];")
        with kernel.loop("r", 0, height):
            score, total = (f"{name}[r * {_KEYS} + j]" for name in ("parts1", "totals"))
            kernel.line(f"{w.ctype} peak = top[r]; int higher = 0;")
            with kernel.loop("j", 0, _KEYS):
                kernel.line(f"{score} *= scale; higher |= {score} > peak;")
            with kernel.compound("if (higher)"), kernel.loop("j", 0, "count"):
                kernel.line(f"peak = {score} > peak ? {score} : peak;")
            w.raise_top("top[r]", "peak")
            kernel.line("fades[r] = fade;")
            with kernel.compound(f"for (int j = 0; j < {_KEYS}; j++)"):
                kernel.line(f"{score} = {w.exp}(j < (int)count ? {score} - shift : -INFINITY);")
                kernel.line(f"{total} = fma({total}, fade, {score});")
        with kernel.loop("f", 0, w.width, values.size):
            read = [values.read("front + i", "f", str(lane)) for lane in range(values.lanes)]
            run = [each[n] for n in range(len(read[0])) for each in read]
            weights = [f"parts1[{r * _KEYS} + i]" for r in rows]
            before, inside, after = _outer_products(w.ctype, weights, run)
            kernel.line(before)
            with kernel.loop("i", 0, "count"):
                values.prefetch("front + i", "f")
                kernel.line(inside)
            kernel.line(after)
            with kernel.loop("l", 0, values.size):
                for r in rows:
                    out = f"outs[{r * w.width} + f + l]"
                    kernel.line(f"{out} = fma({out}, fades[{r}], tile{r}[l]);")
    with kernel.loop("r", 0, height):
        kernel.line(f"{w.ctype} total = 0;")
        with kernel.loop("j", 0, _KEYS):
            kernel.line(f"total += totals[r * {_KEYS} + j];")
        kernel.let("share", "total == 0 ? 0 : 1 / total", w.ctype)
        with kernel.loop("f", 0, w.width):
            w.write("row + r", values.feature("f"), f"outs[r * {w.width} + f] * share")


def _tile_function(w: _Writer, height: int) -> str:
    """Defines the function that both products call, which is most of what there is to compile."""
    name, ctype = f"{NEVER_INLINED}attention_tile_{w.ctype}", w.ctype
    left = [f"a[{y} * down + i * along]" for y in range(height)]
    right = [f"b[i * {_LANES} + {x}]" for x in range(_LANES)]
    before, inside, after = _outer_products(ctype, left, right)
    stores = " ".join(f"out[{y * _LANES} + l] = tile{y}[l];" for y in range(height))
    w.kernel.plan.helpers[name] = (
        f"__attribute__((noinline)) void {name}({ctype} *out, const {ctype} *a, long down, "
        f"long along, const {ctype} *b, long steps)\n{{\n{before}\n"
        f"for (long i = 0; i < steps; i++) {{\n{inside}\n}}\n{after}\n"
        f"for (long l = 0; l < {_LANES}; l++) {{ {stores} }}\n}}\n"
    )
    return name


def _along_rows(w: _Writer) -> None:
    """A work-item takes 32 rows, one to a lane, so that nothing is ever summed across a vector."""
    kernel, tiles = w.kernel, ceil_div(w.rows, _LANES)
    height = 4 if kernel.plan.target.vector_bytes >= 64 else 3  # AVX2 has no registers for more.
    multiply = _tile_function(w, height)
    keys, width = (height * ceil_div(size, height) for size in (_KEYS, w.width))
    pitch = max(w.features, width)
    kernel.items(w.heads * tiles)
    w.begin(tiles)
    first, rows = kernel.piece("row", "tile", _LANES, w.rows)
    kernel.let("least", w.seen(first))
    kernel.let("seen", w.seen(f"{first} + {rows} - 1"))
    w.arrays(qs=w.features * _LANES, scores=keys * _LANES, sums=width * _LANES)
    w.arrays(top=_LANES, peak=_LANES, shifts=_LANES, fades=_LANES)
    w.arrays(zeros=True, total=_LANES, outs=width * _LANES, block=keys * pitch)
    # Every row sees the first `least` keys, and some `further` ones.
    kernel.line(f"int further[{_LANES}];")
    with kernel.loop("l", 0, _LANES):
        kernel.let("row", f"{first} + (l < {rows} ? l : {rows} - 1)")
        kernel.line(f"top[l] = peak[l] = -INFINITY; further[l] = {w.seen('row')} - least;")
        with kernel.loop("d", 0, w.features):
            kernel.line(f"qs[d * {_LANES} + l] = {w.read(w.q, 'row', 'd')};")
    score, out = f"scores[j * {_LANES} + l]", f"outs[f * {_LANES} + l]"
    sees = "(int)(front + j - least) < further[l]"
    with w.blocks(keys):
        with kernel.loop("j", 0, "count"), kernel.loop("d", 0, w.features):
            kernel.line(f"block[j * {pitch} + d] = {w.read(w.k, 'front + j', 'd')};")
        with kernel.loop("j", 0, "count", height):
            factors = f"block + j * {pitch}, {pitch}, 1, qs, {w.features}"
            kernel.line(f"{multiply}(scores + j * {_LANES}, {factors});")
        with kernel.loop("j", 0, "count"), kernel.loop("l", 0, _LANES):
            kernel.let("score", f"{score} * scale", w.ctype)
            kernel.line(f"{score} = {sees} ? score : -INFINITY;")
            kernel.line(f"peak[l] = {score} > peak[l] ? {score} : peak[l];")
        with kernel.loop("l", 0, _LANES):
            w.raise_top("top[l]", "peak[l]")
            kernel.line("shifts[l] = shift; fades[l] = fade; total[l] *= fade;")
        with kernel.loop("j", 0, "count"), kernel.loop("l", 0, _LANES):
            kernel.line(f"{score} = {w.exp}({score} - shifts[l]); total[l] += {score};")
        with kernel.loop("j", 0, "count"), kernel.loop("f", 0, w.width):
            kernel.line(f"block[j * {pitch} + f] = {w.read(w.v, 'front + j', 'f')};")
        kernel.let("common", "clamp(least - front, 0L, count)")
        with kernel.loop("f", 0, width, height):
            kernel.line(f"{multiply}(sums + f * {_LANES}, block + f, 1, {pitch}, scores, common);")
        with kernel.loop("f", 0, w.width), kernel.loop("l", 0, _LANES):
            kernel.line(f"{out} = fma({out}, fades[l], sums[f * {_LANES} + l]);")
        # A weight of zero would not keep out a value that is NaN.
        with kernel.loop("j", "common", "count"), kernel.loop("f", 0, w.width):
            kernel.let("value", f"block[j * {pitch} + f]", w.ctype)
            with kernel.loop("l", 0, _LANES):
                kernel.line(f"{out} = fma({score}, {sees} ? value : 0, {out});")
    with kernel.loop("l", 0, rows):
        kernel.let("share", "total[l] == 0 ? 0 : 1 / total[l]", w.ctype)
        with kernel.loop("f", 0, w.width):
            w.write(f"{first} + l", "f", f"{out} * share")


def _in_work_groups(w: _Writer) -> None:
    """A work-group takes one row. Its lanes score a key each, and then sum a feature each.

    Values with more features than there are lanes are cut into slabs, each with a group of its own.
    With fewer, several teams of lanes share out the keys.
    """
    kernel, block = w.kernel, min(w.kernel.plan.target.group, 128)
    slab = min(block, 1 << (w.width - 1).bit_length())
    slabs = ceil_div(w.width, slab)
    kernel.groups(w.heads * w.rows * slabs, block)
    kernel.line(f"__local {w.ctype} scores[{block}], weights[{block}];")
    w.begin(w.rows * slabs)
    kernel.let("seen", w.seen(kernel.let("row", f"tile / {slabs}")))
    kernel.let("f", f"tile % {slabs} * {slab} + lane % {slab}")
    kernel.line(f"{w.ctype} top = -INFINITY, total = 0, sum = 0;")
    with w.blocks(block):
        kernel.line(f"{w.ctype} score = 0, peak = top, part = 0, weighted = 0;")
        with kernel.compound("if (lane < count)"), kernel.loop("d", 0, w.features):
            q, k = w.read(w.q, "row", "d"), w.read(w.k, "front + lane", "d")
            kernel.line(f"score = fma({q}, {k}, score);")
        kernel.line("scores[lane] = score * scale;")
        kernel.barrier()
        with kernel.loop("j", 0, "count"):
            kernel.line("peak = scores[j] > peak ? scores[j] : peak;")
        w.raise_top("top", "peak")
        kernel.line(f"weights[lane] = lane < count ? {w.exp}(scores[lane] - shift) : 0;")
        kernel.barrier()
        team = kernel.loop("j", f"lane / {slab}", "count", block // slab)
        with kernel.compound(f"if (f < {w.width})"), team:
            kernel.line("part += weights[j];")
            kernel.line(f"weighted = fma(weights[j], {w.read(w.v, 'front + j', 'f')}, weighted);")
        kernel.line("total = fma(total, fade, part); sum = fma(sum, fade, weighted);")
    kernel.barrier()
    kernel.line("scores[lane] = sum; weights[lane] = total;")
    kernel.barrier()
    with kernel.compound(f"if (lane < {slab} && f < {w.width})"):
        with kernel.loop("j", f"lane + {slab}", block, slab):
            kernel.line("sum += scores[j]; total += weights[j];")
        w.write("row", "f", "total == 0 ? 0 : sum / total")
