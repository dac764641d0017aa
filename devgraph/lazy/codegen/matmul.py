"""Batched products of float matrices, with any strides."""

from __future__ import annotations

import math
from collections.abc import Sequence

from devgraph.compiler.ir.builtins import NEVER_INLINED
from devgraph.lazy.codegen import scalars
from devgraph.lazy.codegen.kernel_writer import KernelWriter, ceil_div
from devgraph.lazy.codegen.plan import KernelPlan
from devgraph.lazy.codegen.recipe import SOURCES, Input, Use

# The rows of a tile for the bytes in each. With AVX2, five rows leave enough registers for the
# operands; with six, g++ spills sums. Vectors of 64 bytes come with twice as many registers.
# clang++ keeps each sum twice, so it spills if a tile has more than 12 vectors.
_NARROW_TILE = 5, 64
_WIDE_TILES = {64: 8, 128: 4, 192: 4, 256: 3}
_DEPTH = 256
_PANEL_BYTES = 32 << 10
"""A panel stays in the first-level cache."""
_HEIGHT = 260
_LEAST_HEIGHT = 32
"""With fewer rows for each work-item, packing its own panel takes too large a part of its time."""
_ENOUGH_ITEMS = 8
_ITEM_TERMS = 1 << 18
"""Enough multiplications for one work-item to hide the cost of sharing out."""
_LEAST_CALL = 8
"""A shorter sum takes less time than the call of a function."""
_ROWS_AHEAD = 8
_ALIGNED = "__attribute__((aligned(64)))"


def matmul(plan: KernelPlan, inputs: Sequence[Use], out: int) -> None:
    writer = _Writer(plan, inputs[0], inputs[1], plan.dense(out))
    if not plan.target.loops:
        writer.in_local_memory()
    elif writer.is_tiny():
        writer.in_plain_loops()
    else:
        writer.in_registers()
    writer.kernel.launch()


def _tile_function(
    plan: KernelPlan, ctype: str, space: str, rows: int, width: int, apart: bool
) -> str:
    """Defines the inner loop. It is slow to compile, so products share one that is kept `apart`."""
    name = f"{NEVER_INLINED * apart}matmul_tile_{ctype}_{rows}x{width}{space[1:]}"
    # Compilers keep named sums in vector registers, but an array of sums in memory.
    sums = [[f"sum{row}_{col}" for col in range(width)] for row in range(rows)]
    before, inside, after = [], [], []
    for row, names in enumerate(sums):
        # A row past the `last` repeats that one. Given offsets, clang would add them as a vector.
        start = f"{row} <= last ? row{row - 1} + down : row{row - 1}" if row else "a"
        before.append(f"{space} const {ctype} *row{row} = {start};")
        before.append(f"{ctype} {', '.join(f'{each} = 0' for each in names)};")
        inside.append(f"const {ctype} x{row} = row{row}[k * along];")
        for col, each in enumerate(names):
            inside.append(f"{each} = fma(x{row}, panel[k * {width} + {col}], {each});")
            after.append(f"tile[{row * width + col}] = {each};")
    body = "\n".join([*before, "for (long k = 0; k < depth; k++) {", *inside, "}", *after])
    head = "__attribute__((noinline)) void" if apart else "void"
    plan.helpers[name] = (
        f"{head} {name}({ctype} *tile, {space} const {ctype} *a,"
        f" long down, long along, long last, const {ctype} *panel, long depth)\n{{\n{body}\n}}\n"
    )
    return name


class _Writer:
    def __init__(self, plan: KernelPlan, a: Use, b: Use, out: Use) -> None:
        self.kernel = KernelWriter(plan, "matmul")
        self.a, self.b, self.out = a, b, out
        self.ctype = scalars.ctype(out.dtype)
        self.rows, self.inner, self.cols = *a.shape[-2:], b.shape[-1]
        self.batches = math.prod(a.shape[:-2])

    def index(self, row: str, col: str) -> dict[str, tuple[int, ...]]:
        last = len(self.a.shape) - 1
        return {"batch": tuple(range(last - 1)), f"({row})": (last - 1,), f"({col})": (last,)}

    def read(self, use: Use, row: str, col: str) -> str:
        element = self.kernel.reads(use).at(self.index(row, col))
        return scalars.cast(element, use.dtype, self.out.dtype)

    def result(self, row: str, col: str) -> str:
        return self.kernel.writes(self.out).at(self.index(row, col))

    def is_tiny(self) -> bool:
        """Whether packing a panel and filling a tile would cost more than they save."""
        longest_sum = 16 if self.cols in (4, 8) else 8  # Those rows are whole vectors.
        return self.rows <= 32 and self.cols <= 8 and self.inner <= longest_sum

    def in_plain_loops(self) -> None:
        """Each work-item takes one whole product. Its sums have the same order as in a tile."""
        kernel = self.kernel
        kernel.items(self.batches)
        kernel.let("batch", "item")
        with kernel.loop("i", 0, self.rows), kernel.loop("j", 0, self.cols):
            kernel.line(f"{self.ctype} sum = 0;")
            with kernel.loop("k", 0, self.inner):
                a, b = self.read(self.a, "i", "k"), self.read(self.b, "k", "j")
                kernel.line(f"sum = fma({a}, {b}, sum);")
            kernel.line(f"{self.result('i', 'j')} = sum;")

    def in_registers(self) -> None:
        """Each work-item packs a panel of B, and sweeps a few rows of A at a time over it."""
        kernel = self.kernel
        plan, itemsize = kernel.plan, self.out.dtype.itemsize
        rows, row_bytes = _NARROW_TILE
        if plan.target.vector_bytes >= 64 and plan.hot:  # A wide tile takes longer to compile.
            row_bytes = min(_WIDE_TILES, key=self._time_with)
            rows = _WIDE_TILES[row_bytes]
        rows = ceil_div(self.rows, ceil_div(self.rows, rows))
        width, deepest = row_bytes // itemsize, min(_DEPTH, _PANEL_BYTES // row_bytes)
        across = ceil_div(self.cols, width)
        for_threads = min(
            ceil_div(_ENOUGH_ITEMS, self.batches * across),
            self.rows // _LEAST_HEIGHT,
            self.rows * self.inner * width // _ITEM_TERMS,
        )
        down = max(ceil_div(self.rows, _HEIGHT), for_threads)
        height = rows * ceil_div(self.rows, rows * down)
        down, slabs = ceil_div(self.rows, height), ceil_div(self.inner, deepest)
        depth = min(self.inner, 32 * ceil_div(self.inner, 32 * slabs))
        kernel.items(self.batches * down * across)
        kernel.let("batch", f"item / {down * across}")
        top, count = kernel.piece("row", f"item / {across} % {down}", height, self.rows)
        left, cols = kernel.piece("col", f"item % {across}", width, self.cols)
        kernel.line(
            f"{self.ctype} panel[{depth * width}] {_ALIGNED}, tile[{rows * width}] {_ALIGNED};"
        )
        with kernel.loop("slab", 0, ceil_div(self.inner, depth)):
            front, length = kernel.piece("k", "slab", depth, self.inner)
            if self.b.layout.strides[-2] == 1 and min(self.cols, self.inner) >= 32:
                self._pack_columns(width, left, front, length, depth)
            else:
                self._pack_rows(width, left, cols, front, length)
            with kernel.loop("i", top, f"{top} + {count}", rows):
                self._multiply(rows, width, depth, front, length)
                self._store(rows, width, left, cols)

    def _time_with(self, row_bytes: int) -> float:
        """A narrower tile is a little slower, but may waste less and give more threads work."""
        across = ceil_div(self.cols * self.out.dtype.itemsize, row_bytes)
        items = self.batches * across * max(1, self.rows // _LEAST_HEIGHT)
        threads = min(items, 4, ceil_div(self.rows * self.inner * self.cols, 4 * _ITEM_TERMS))
        return across * (row_bytes + 16) / threads

    def _pack_columns(self, width: int, left: str, front: str, length: str, depth: int) -> None:
        """For a transposed B. Compilers use shuffles for a loop that fills a strip with no gaps."""
        kernel, last = self.kernel, self.cols - 1
        lanes = min(width, kernel.plan.target.vector_bytes // self.out.dtype.itemsize)
        with kernel.loop("part", 0, width, lanes):
            start = kernel.let("start", f"{left} + part")
            with kernel.loop("j", 0, lanes):
                kernel.prefetch(self.b, self.index(front, f"{start} + {lanes} + j"), depth)
            for j in range(lanes):
                kernel.let(f"j{j}", f"{start} + {j} < {last} ? {start} + {j} : {last}")
            kernel.line(f"{self.ctype} strip[{depth * lanes}];")
            with kernel.loop("k", 0, length):
                for j in range(lanes):
                    element = self.read(self.b, f"{front} + k", f"j{j}")
                    kernel.line(f"strip[k * {lanes} + {j}] = {element};")
            with kernel.loop("k", 0, length), kernel.loop("j", 0, lanes):
                kernel.line(f"panel[k * {width} + part + j] = strip[k * {lanes} + j];")

    def _pack_rows(self, width: int, left: str, cols: str, front: str, length: str) -> None:
        kernel = self.kernel
        with kernel.loop("k", 0, length):
            if self.inner > _ROWS_AHEAD:
                # This also stops clang from vectorising across rows, with slow gathers.
                kernel.prefetch(self.b, self.index(f"{front} + k + {_ROWS_AHEAD}", left), 1)
            with kernel.loop("j", 0, cols):
                element = self.read(self.b, f"{front} + k", f"{left} + j")
                kernel.line(f"panel[k * {width} + j] = {element};")
            with kernel.loop("j", cols, width):
                kernel.line(f"panel[k * {width} + j] = 0;")

    def _multiply(self, rows: int, width: int, depth: int, front: str, length: str) -> None:
        """Fills `tile` with the product of the panel and the rows of A from `i` on."""
        kernel, last = self.kernel, self.rows - 1
        source = kernel.plan.primitive(self.a.value)
        in_memory = isinstance(source, Input) or not isinstance(source, SOURCES)
        if in_memory and self.a.dtype == self.out.dtype:
            space, start = "__global", "&" + self.read(self.a, "i", front)
            down, along = self.a.layout.strides[-2:]
        else:
            # Widening is quick only in a loop of its own, which vectorises.
            space, start, down, along = "__private", "widened", depth, 1
            kernel.line(f"{self.ctype} widened[{rows * depth}];")
            with (
                kernel.loop("row", 0, f"min({rows}L, {self.rows} - i)"),
                kernel.loop("k", 0, length),
            ):
                element = self.read(self.a, "i + row", f"{front} + k")
                kernel.line(f"widened[row * {depth} + k] = {element};")
        apart = depth >= _LEAST_CALL
        name = _tile_function(kernel.plan, self.ctype, space, rows, width, apart)
        # If g++ 14 knows how far apart the rows are, it may leave the whole tile scalar.
        step = kernel.constant(down) if apart else down
        kernel.line(f"{name}(tile, {start}, {step}, {along}, {last} - i, panel, {length});")

    def _store(self, rows: int, width: int, left: str, cols: str) -> None:
        kernel = self.kernel
        with kernel.compound(f"for (int row = 0; row < {rows} && i + row < {self.rows}; row++)"):
            element = self.result("i + row", f"{left} + j")
            for head, assign in (("if (slab == 0)", "="), ("else", "+=")):
                with kernel.compound(head), kernel.loop("j", 0, cols):
                    kernel.line(f"{element} {assign} tile[row * {width} + j];")

    def in_local_memory(self) -> None:
        """Each work-group walks one square tile of the result through tiles of A and B."""
        kernel = self.kernel
        side = 1 << (kernel.plan.target.group.bit_length() - 1) // 2
        down, across = ceil_div(self.rows, side), ceil_div(self.cols, side)
        kernel.groups(self.batches * down * across, side * side)
        kernel.line(f"__local {self.ctype} left[{side * side}];")
        kernel.line(f"__local {self.ctype} right[{side * side}];")
        kernel.let("batch", f"item / {down * across}")
        kernel.let("y", f"lane / {side}")
        kernel.let("x", f"lane % {side}")
        kernel.let("i", f"item / {across} % {down} * {side} + y")
        kernel.let("j", f"item % {across} * {side} + x")
        kernel.line(f"{self.ctype} sum = 0;")
        with kernel.loop("front", 0, self.inner, side):
            a, b = self.read(self.a, "i", "front + x"), self.read(self.b, "front + y", "j")
            kernel.line(f"left[lane] = i < {self.rows} && front + x < {self.inner} ? {a} : 0;")
            kernel.line(f"right[lane] = j < {self.cols} && front + y < {self.inner} ? {b} : 0;")
            kernel.barrier()
            with kernel.loop("k", 0, side):
                kernel.line(f"sum = fma(left[y * {side} + k], right[k * {side} + x], sum);")
            kernel.barrier()
        kernel.line(f"if (i < {self.rows} && j < {self.cols}) {self.result('i', 'j')} = sum;")
