"""A few vectors times a matrix, at the speed of reading the matrix in whichever order it lies.

Element-wise work on the matrix, on the vectors and on the result is done in the same kernel.
"""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Iterator, Sequence

from devgraph.lazy.codegen import maps, scalars
from devgraph.lazy.codegen.formula import Formula
from devgraph.lazy.codegen.kernel_writer import Index, KernelWriter, ceil_div
from devgraph.lazy.codegen.plan import KernelPlan
from devgraph.lazy.codegen.recipe import Product, Use
from devgraph.lazy.trace.layout import Layout, Shape, cut
from devgraph.lazy.trace.primitive import Type

_BLOCK = 4
"""The most vectors that share one pass over a part of the matrix."""
_CHEAP = 6
"""The highest cost of a formula that is worth computing again wherever the vectors are read."""

# A core reads memory fastest from several distant places at once, each prefetched a little ahead.
# So a work-item cuts its rows into that many streams, and takes one row from each at a time.
_AHEAD_BYTES = 1 << 13
"""How far prefetches run ahead, for all streams together."""
_ITEM_BYTES = 110 << 10
_LANES = 32
_TOTALS = 4096
"""How many sums one work-item of a CPU keeps in the first-level cache."""
_SLAB_ROWS = 32
"""The least rows in a slab for each vector, so that its sums are small beside it."""
_ENOUGH_ITEMS = 32


def product(
    plan: KernelPlan,
    step: Product,
    matrix: Formula,
    vectors: Formula,
    after: Formula | None,
    out: int,
    keep: bool,
) -> None:
    """`after` reads the product, which is value `out`. With `keep` that is stored too."""
    writer = _Writer(plan, step, matrix, vectors, after, plan.dense(out), keep)
    if not plan.target.loops:
        writer.in_groups()
    elif writer.along_depth:
        writer.dot_products()
    else:
        writer.scaled_rows()


def _axes(shape: Shape, *sizes: int) -> list[Shape]:
    axes = cut(shape, sizes)
    assert axes is not None
    return axes


def _stride(layout: Layout, axes: Shape) -> float:
    """The distance between neighbours along `axes`, which is infinite if it is not constant."""
    runs = layout.runs(axes)
    return abs(runs[0][1]) if len(runs) == 1 else float("inf")


class _Writer:
    """In all its kernels, `m` counts vectors, `k` their elements, and `n` a result's elements."""

    def __init__(
        self,
        plan: KernelPlan,
        step: Product,
        matrix: Formula,
        vectors: Formula,
        after: Formula | None,
        out: Use,
        keep: bool,
    ) -> None:
        self.plan, self.step, self.matrix, self.after, self.out = plan, step, matrix, after, out
        self.keep = keep
        self.ctype = scalars.ctype(out.dtype)
        self.block = ceil_div(step.count, ceil_div(step.count, _BLOCK))
        order = -1 if step.transposed else 1
        batch, *sides = _axes(matrix.shape, step.batches, *(step.depth, step.width)[::order])
        self.matrix_axes = _, depth, width = batch, *sides[::order]
        self.lead = max(matrix.inputs, key=lambda use: use.layout.span)
        down, across = (_stride(self.lead.layout, axes) for axes in (depth, width))
        self.along_depth = not across or 0 < down < across
        self.streaming = 1 in (down, across)
        self.vector_axes = _axes(vectors.shape, step.batches, step.count, step.depth)
        scattered = any(_stride(each, self.vector_axes[2]) > 1 for each in vectors.layouts)
        if scattered or vectors.cost > _CHEAP:
            vectors = maps.put_aside(plan, vectors)
        self.vectors = vectors
        self.kernel = KernelWriter(plan, "product")

    def load(self, name: str, formula: Formula, index: Index) -> None:
        self.kernel.line(f"{self.ctype} {name};")
        with self.kernel.compound():
            self.kernel.line(f"{name} = {formula.emit(self.kernel, index, self.out.dtype)};")

    def in_matrix(self, k: str, n: str) -> Index:
        return dict(zip(("batch", f"({k})", f"({n})"), self.matrix_axes, strict=True))

    def load_vectors(self, stem: str, k: str) -> None:
        for m in range(self.block):
            index = dict(zip(("batch", f"m{m}", f"({k})"), self.vector_axes, strict=True))
            self.load(f"{stem}{m}", self.vectors, index)

    def clamped(self, name: str, value: str, size: int) -> str:
        """A place past the end repeats the last one, and its result is not written."""
        return self.kernel.let(name, f"{value} < {size} ? {value} : {size - 1}")

    @contextlib.contextmanager
    def each_block(self) -> Iterator[None]:
        with self.kernel.loop("first", 0, self.step.count, self.block):
            self.name_vectors()
            yield

    def name_vectors(self) -> None:
        for m in range(self.block):
            self.clamped(f"m{m}", f"first + {m}", self.step.count)

    def finish(self, n: str, total: str) -> None:
        """Passes on element `n` of the result for vector `first + m`."""
        kernel, step = self.kernel, self.step
        counters = "batch", *("(first + m)", f"({n})")[:: -1 if step.swapped else 1]
        kernel.held[self.out.value] = kernel.let("result", total, self.ctype)

        def index(shape: Shape) -> Index:
            return dict(zip(counters, _axes(shape, *step.result_sizes), strict=True))

        if self.keep:
            whole = self.out.seen(Layout.dense(step.result_sizes))
            kernel.line(kernel.writes(whole).store(index(whole.shape), "result"))
        if self.after is not None:
            self.after.emit_steps(kernel, index(self.after.shape))

    @contextlib.contextmanager
    def each_total(self, count: str) -> Iterator[None]:
        """A loop with `m` over the vectors of a block, and `j` over `count` of their results."""
        head = f"for (int m = 0; m < {self.block} && first + m < {self.step.count}; m++)"
        with self.kernel.compound(head), self.kernel.loop("j", 0, count):
            yield

    def tiles(self, tile: int, slabs: int = 1) -> tuple[str, str]:
        """Gives each work-item `tile` elements of the results. Returns their start and count."""
        kernel, across = self.kernel, ceil_div(self.step.width, tile)
        kernel.items(self.step.batches * across * slabs)
        kernel.let("batch", f"item / {across * slabs}")
        return kernel.piece("col", f"item / {slabs} % {across}", tile, self.step.width)

    def prefetch(self, places: Sequence[Index], count: int, ahead: int = _AHEAD_BYTES) -> None:
        for place in places if self.streaming else ():
            self.kernel.prefetch(self.lead, place, count, ahead // len(places))

    def zero_below(self, lane: int, name: str) -> str:
        """`name`, or zero where `l` is below `lane`. g++ would make branches of a conditional."""
        bits = "int" if self.ctype == "float" else "long"
        return f"as_{self.ctype}(as_{bits}({name}) & -((int)l >= {lane}))" if lane else name

    def dot_products(self) -> None:
        """For a CPU, and a matrix that lies along the vectors. A few dot products run together."""
        kernel, (depth, width) = self.kernel, (self.step.depth, self.step.width)
        rows = max(2, 8 // self.block)
        # With lanes for one vector of 16-bit elements, compilers keep the sums in registers.
        lanes = 32 if self.plan.target.vector_bytes >= 64 and depth >= 32 else 16
        half, wanted = lanes // 2, _ITEM_BYTES // (depth * self.lead.dtype.itemsize)
        most = max(1, min(wanted, _TOTALS // (half * self.block)))
        tile = 16 * ceil_div(width, 16 * ceil_div(width, most))
        pairs = list(itertools.product(range(self.block), range(rows)))

        def accumulate(k: str, done: int = 0) -> None:
            """Adds a term to each lane, from `k` on. The first `done` lanes add zero."""
            with kernel.loop("l", 0, lanes):
                self.load_vectors("v", f"{k} + l")
                for row in range(rows):
                    self.load(f"w{row}", self.matrix, self.in_matrix(f"{k} + l", f"n{row}"))
                for m, row in pairs:
                    v, w = (self.zero_below(done, name) for name in (f"v{m}", f"w{row}"))
                    kernel.line(f"sums{m}_{row}[l] = fma({v}, {w}, sums{m}_{row}[l]);")

        left, count = self.tiles(tile)
        each = kernel.let("each", f"({count} + {rows - 1}) / {rows}")
        with self.each_block():
            kernel.line(f"{self.ctype} parts{half}[{self.block}][{tile * half}];")
            with kernel.loop("j", 0, each):
                for row in range(rows):
                    self.clamped(f"n{row}", f"{left} + {row} * {each} + j", width)
                # A compiler may not reorder a float sum, so the lanes are spelled out.
                names = [f"sums{m}_{row}" for m, row in pairs]
                kernel.line(f"{self.ctype} {', '.join(f'{name}[{lanes}]' for name in names)};")
                with kernel.loop("l", 0, lanes):
                    kernel.line(" = ".join(f"{name}[l]" for name in names) + " = 0;")
                with kernel.loop("k", 0, depth - depth % lanes, lanes):
                    self.prefetch([self.in_matrix("k", f"n{row}") for row in range(rows)], lanes)
                    accumulate("k")
                if depth % lanes:  # A whole step that overlaps the last is faster than a short one.
                    accumulate(str(depth - lanes), -depth % lanes)
                with kernel.loop("l", 0, half):
                    for (m, row), name in zip(pairs, names, strict=True):
                        part = f"parts{half}[{m}][({row} * {each} + j) * {half} + l]"
                        kernel.line(f"{part} = {name}[l] + {name}[l + {half}];")
            # Adding up the lanes of many sums at once takes far fewer shuffles than one at a time.
            # It takes two passes, since clang reads with slow gathers if 16 lanes are added in one.
            for given, kept in ((half, 4), (4, 1)):
                kernel.line(f"{self.ctype} parts{kept}[{self.block}][{tile * kept}];")
                with self.each_total(f"{count} * {kept}"):
                    terms = range(given // kept)
                    total = " + ".join(f"parts{given}[m][j * {len(terms)} + {n}]" for n in terms)
                    kernel.line(f"parts{kept}[m][j] = {total};")
            with self.each_total(count):
                self.finish(f"{left} + j", "parts1[m][j]")
        kernel.launch()

    def scaled_rows(self) -> None:
        """For a CPU, and a matrix that lies across the vectors. Its rows are scaled and added up.

        Threads that take half of each row waste bandwidth on the other half. So a large matrix
        with short rows is cut into slabs of whole rows, and a second kernel adds their sums.
        """
        kernel, step, itemsize = self.kernel, self.step, self.lead.dtype.itemsize
        across = ceil_div(step.width * self.block, _TOTALS)
        tile = min(step.width, _LANES * ceil_div(step.width, _LANES * across))
        rows = 8 if self.block <= 2 else 4
        slabs = min(
            step.depth * tile * itemsize // _ITEM_BYTES,
            step.depth // (_SLAB_ROWS * step.count),
            _ENOUGH_ITEMS // (across * step.batches),
        )
        height = rows * ceil_div(step.depth, rows * max(slabs, 1))
        slabs = ceil_div(step.depth, height)

        def accumulate(ks: Sequence[str]) -> None:
            for row, k in enumerate(ks):
                self.load_vectors(f"v{row}_", k)

            def columns(j: str, count: int | str) -> None:
                with kernel.loop("l", 0, count):
                    for row, k in enumerate(ks):
                        self.load(f"w{row}", self.matrix, self.in_matrix(k, f"{left} + {j} + l"))
                    for m in range(self.block):
                        total = element = f"totals[{m}][{j} + l]"
                        for row in range(len(ks)):
                            total = f"fma(v{row}_{m}, w{row}, {total})"
                        kernel.line(f"{element} = {total};")

            with kernel.loop("j", 0, whole, _LANES):
                # What lies straight ahead of a part of a row belongs to another work-item.
                down = int(across > 1)
                places = [self.in_matrix(f"{k} + {down}", f"{left} + j") for k in ks]
                self.prefetch(places, _LANES, 0 if down else _AHEAD_BYTES)
                columns("j", _LANES)
            if step.width % _LANES:
                columns(whole, f"{count} - {whole}")

        left, count = self.tiles(tile, slabs)
        whole = kernel.let("whole", f"{count} / {_LANES} * {_LANES}")
        top, length = kernel.piece("slab", f"item % {slabs}", height, step.depth)
        each = kernel.let("each", f"{length} / {rows}")
        with self.each_block():
            self.clear_totals(tile, count)
            with kernel.loop("k", top, f"{top} + {each}"):
                accumulate([f"k + {row} * {each}" for row in range(rows)])
            if step.depth % rows:
                with kernel.loop("k", f"{top} + {rows} * {each}", f"{top} + {length}"):
                    accumulate(["k"])
            if slabs == 1:
                with self.each_total(count):
                    self.finish(f"{left} + j", "totals[m][j]")
            else:
                shape = slabs, step.batches, step.count, step.width
                sums = self.plan.temporary(Type(shape, self.out.dtype))
                with self.each_total(count):
                    place = _in_sums(f"item % {slabs}", left)
                    kernel.line(kernel.writes(sums).store(place, "totals[m][j]"))
        kernel.launch()
        if slabs > 1:
            self.add_slabs(sums, tile)

    def clear_totals(self, tile: int, count: str) -> None:
        self.kernel.line(f"{self.ctype} totals[{self.block}][{tile}];")
        with self.kernel.loop("m", 0, self.block), self.kernel.loop("j", 0, count):
            self.kernel.line("totals[m][j] = 0;")

    def add_slabs(self, sums: Use, tile: int) -> None:
        kernel = self.kernel = KernelWriter(self.plan, "product")
        left, count = self.tiles(tile)
        with self.each_block():
            self.clear_totals(tile, count)
            with kernel.loop("slab", 0, sums.shape[0]), self.each_total(count):
                kernel.line(f"totals[m][j] += {kernel.reads(sums).at(_in_sums('slab', left))};")
            with self.each_total(count):
                self.finish(f"{left} + j", "totals[m][j]")
        kernel.launch()

    def in_groups(self) -> None:
        """For a GPU. Some work-items share each sum, and neighbours read neighbouring elements."""
        kernel, step, group = self.kernel, self.step, self.plan.target.group
        sharing = min(group, 32) if self.along_depth else max(1, group // 16)
        tile = group // sharing
        across, blocks = ceil_div(step.width, tile), ceil_div(step.count, self.block)
        kernel.groups(step.batches * across * blocks, group)
        kernel.line(f"__local {self.ctype} shared[{self.block}][{group}];")
        kernel.let("batch", f"item / {across * blocks}")
        kernel.let("first", f"item % {blocks} * {self.block}")
        self.name_vectors()
        gap = 1 if self.along_depth else tile
        kernel.let("part", f"lane / {gap} % {sharing}")
        column = f"lane / {sharing}" if self.along_depth else f"lane % {tile}"
        kernel.let("col", f"item / {blocks} % {across} * {tile} + {column}")
        self.clamped("n", "col", step.width)
        vectors = range(self.block)
        kernel.line(f"{self.ctype} {', '.join(f'sum{m} = 0' for m in vectors)};")
        with kernel.loop("k", "part", step.depth, sharing):
            self.load_vectors("v", "k")
            self.load("w", self.matrix, self.in_matrix("k", "n"))
            kernel.line(" ".join(f"sum{m} = fma(v{m}, w, sum{m});" for m in vectors))
        kernel.line(" ".join(f"shared[{m}][lane] = sum{m};" for m in vectors))
        kernel.barrier()
        with kernel.compound(f"for (int reach = {sharing // 2}; reach > 0; reach /= 2)"):
            with kernel.compound("if (part < reach)"):
                for m in vectors:
                    kernel.line(f"shared[{m}][lane] += shared[{m}][lane + reach * {gap}];")
            kernel.barrier()
        with kernel.compound(f"if (part == 0 && col < {step.width})"), self.each_total("1"):
            self.finish("col", "shared[m][lane]")
        kernel.launch()


def _in_sums(slab: str, left: str) -> Index:
    return {f"({slab})": (0,), "batch": (1,), "(first + m)": (2,), f"({left} + j)": (3,)}
