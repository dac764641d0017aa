"""Batched products of float matrices, with any strides."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence

from devgraph.lazy.codegen import scalars
from devgraph.lazy.codegen.kernel_writer import KernelWriter, ceil_div
from devgraph.lazy.codegen.plan import KernelPlan
from devgraph.lazy.codegen.recipe import Use
from devgraph.lazy.trace.dtypes import is_narrow

# The rows of a tile and the bytes in each, by whether vectors have 64 bytes. Five rows leave enough
# AVX2 registers for the operands; with six, g++ spills sums.
_TILES = {False: (5, 64), True: (3, 256)}
_DEPTH = 256
_PANEL_BYTES = 32 << 10
"""A panel stays in the first-level cache."""
_HEIGHT = 260


def matmul(plan: KernelPlan, inputs: Sequence[Use], out: int) -> None:
    writer = _Writer(plan, inputs[0], inputs[1], plan.dense(out))
    if plan.target.loops:
        writer.in_registers()
    else:
        writer.in_local_memory()
    writer.kernel.launch()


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

    def in_registers(self) -> None:
        """Each work-item packs a panel of B, and sweeps a few rows of A at a time over it."""
        kernel = self.kernel
        plan, itemsize = kernel.plan, self.out.dtype.itemsize
        # A wide tile takes longer to compile, and leaves a narrow product too few work-items.
        wide = plan.target.vector_bytes >= 64 and plan.hot and self.cols * itemsize >= 768
        rows, row_bytes = _TILES[wide]
        width, deepest = row_bytes // itemsize, min(_DEPTH, _PANEL_BYTES // row_bytes)
        down, across = ceil_div(self.rows, _HEIGHT), ceil_div(self.cols, width)
        height = rows * ceil_div(self.rows, rows * down)
        down, slabs = ceil_div(self.rows, height), ceil_div(self.inner, deepest)
        depth = min(self.inner, 32 * ceil_div(self.inner, 32 * slabs))
        kernel.items(self.batches * down * across)
        kernel.let("batch", f"item / {down * across}")
        top, count = kernel.piece("row", f"item / {across} % {down}", height, self.rows)
        left, cols = kernel.piece("col", f"item % {across}", width, self.cols)
        kernel.line(f"{self.ctype} panel[{depth * width}];")
        with kernel.loop("slab", 0, ceil_div(self.inner, depth)):
            front, length = kernel.piece("k", "slab", depth, self.inner)
            if self.b.layout.strides[-2] == 1 and min(self.cols, self.inner) >= 32:
                self._pack_columns(width, left, front, length, depth)
            else:
                self._pack_rows(width, left, cols, front, length)
            with kernel.loop("i", top, f"{top} + {count}", rows):
                self._tile(self._rows_of_a(rows, depth, front, length), width, length)
                self._store(rows, width, left, cols)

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
            with kernel.loop("j", 0, cols):
                element = self.read(self.b, f"{front} + k", f"{left} + j")
                kernel.line(f"panel[k * {width} + j] = {element};")
            with kernel.loop("j", cols, width):
                kernel.line(f"panel[k * {width} + j] = 0;")

    def _rows_of_a(self, rows: int, depth: int, front: str, length: str) -> list[str]:
        """The expression for element `k` of each of a tile's rows."""
        kernel, last, elements = self.kernel, self.rows - 1, []
        for row in range(rows):
            # A row past the end repeats the last one, and is not written.
            kernel.let(f"i{row}", f"i + {row} < {last} ? i + {row} : {last}")
            elements.append(self.read(self.a, f"i{row}", f"{front} + k"))
        if not is_narrow(self.a.dtype):
            return elements
        # Widening is quick only in a loop of its own, which vectorises.
        kernel.line(f"{self.ctype} widened[{rows}][{depth}];")
        with kernel.loop("k", 0, length):
            for row, element in enumerate(elements):
                kernel.line(f"widened[{row}][k] = {element};")
        return [f"widened[{row}][k]" for row in range(rows)]

    def _tile(self, elements: Sequence[str], width: int, length: str) -> None:
        kernel = self.kernel
        # Compilers keep named sums in vector registers, but an array of sums in memory.
        sums = [[f"sum{row}_{col}" for col in range(width)] for row in range(len(elements))]
        for names in sums:
            kernel.line(f"{self.ctype} {', '.join(f'{name} = 0' for name in names)};")
        with kernel.loop("k", 0, length):
            for row, names in enumerate(sums):
                kernel.let(f"x{row}", elements[row], self.ctype)
                for col, name in enumerate(names):
                    kernel.line(f"{name} = fma(x{row}, panel[k * {width} + {col}], {name});")
        kernel.line(f"{self.ctype} tile[{len(sums) * width}];")
        for place, name in enumerate(itertools.chain(*sums)):
            kernel.line(f"tile[{place}] = {name};")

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
