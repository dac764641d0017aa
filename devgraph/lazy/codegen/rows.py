"""Passes along a row: vectorisable loops on a CPU, and a work-group's joint work elsewhere."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator

from devgraph.lazy.codegen import scalars
from devgraph.lazy.codegen.kernel_writer import KernelWriter, ceil_div
from devgraph.lazy.codegen.maps import ITEM_WORK
from devgraph.lazy.trace.dtypes import DType

Element = Callable[[str], str]
"""Writes the lines for the element at a place in the row, and returns its value's name."""

_SERIAL_TERMS = 256


class Rows:
    """Writes a kernel that runs once for each of `count` rows of up to `width` elements."""

    def __init__(self, kernel: KernelWriter, count: int, width: int) -> None:
        self.kernel = kernel
        self.count = count
        self.width = width

    @staticmethod
    def of(kernel: KernelWriter, count: int, width: int) -> Rows:
        return (_LoopRows if kernel.plan.target.loops else _GroupRows)(kernel, count, width)

    def batch(self, op: str, dtype: DType, lanes: int) -> int:
        """After how many terms a lane sets its float sum aside and starts again, or 0 for never.

        The error of a serial sum grows with its length, and at last it stops growing at all.
        """
        terms = self.width // lanes
        if op != "sum" or dtype.kind != "f" or terms <= _SERIAL_TERMS:
            return 0
        return 1 << terms.bit_length() // 2

    def open(self, cost: int) -> contextlib.AbstractContextManager[None]:
        """Inside this, `row` is the row's number. Leaving it launches the kernel."""
        raise NotImplementedError

    def fold(self, name: str, op: str, dtype: DType, length: str, element: Element) -> str:
        """Combine `length` elements into a new constant `name`."""
        raise NotImplementedError

    def each(self, length: str) -> contextlib.AbstractContextManager[None]:
        """A loop with the place in `j`. A place belongs to the same work-item in every pass."""
        raise NotImplementedError

    def once(self, statement: str) -> None:
        raise NotImplementedError


class _LoopRows(Rows):
    @contextlib.contextmanager
    def open(self, cost: int) -> Iterator[None]:
        kernel, height = self.kernel, max(1, ITEM_WORK // (cost * self.width))
        kernel.items(ceil_div(self.count, height))
        top, count = kernel.piece("row", "item", height, self.count)
        with kernel.loop("row", top, f"{top} + {count}"):
            yield
        kernel.launch()

    def fold(self, name: str, op: str, dtype: DType, length: str, element: Element) -> str:
        # A compiler may not reorder a float sum, so the lanes that it vectorises are spelled out.
        kernel, ctype = self.kernel, scalars.ctype(dtype)
        lanes = min(32, 1 << self.width.bit_length() - 1)
        lane = f"{name}_lanes[l]"
        kernel.line(f"{ctype} {name}_lanes[{lanes}];")
        with kernel.loop("l", 0, lanes):
            kernel.line(f"{lane} = {scalars.identity(op, dtype)};")
        whole = kernel.let(f"{name}_whole", f"{length} / {lanes} * {lanes}")
        if batch := self.batch(op, dtype, lanes):
            kernel.line(f"{ctype} {name}_aside[{lanes}] = {{0}};")
        with kernel.loop("j", 0, whole, lanes):
            with kernel.loop("l", 0, lanes):
                kernel.line(f"{lane} = {scalars.combine(op, dtype, lane, element('(j + l)'))};")
            if batch:
                with kernel.compound(f"if (j % {batch * lanes} == 0)"), kernel.loop("l", 0, lanes):
                    kernel.line(f"{name}_aside[l] += {lane}; {lane} = 0;")
        if batch:
            with kernel.loop("l", 0, lanes):
                kernel.line(f"{lane} += {name}_aside[l];")
        if not length.isdigit() or int(length) % lanes:
            with kernel.loop("l", 0, f"{length} - {whole}"):
                value = element(f"({whole} + l)")
                kernel.line(f"{lane} = {scalars.combine(op, dtype, lane, value)};")
        while lanes := lanes // 2:
            with kernel.loop("l", 0, lanes):
                other = f"{name}_lanes[l + {lanes}]"
                kernel.line(f"{lane} = {scalars.combine(op, dtype, lane, other)};")
        return kernel.let(name, f"{name}_lanes[0]", ctype)

    def each(self, length: str) -> contextlib.AbstractContextManager[None]:
        return self.kernel.loop("j", 0, length)

    def once(self, statement: str) -> None:
        self.kernel.line(statement)


class _GroupRows(Rows):
    @property
    def block(self) -> int:
        wanted = max(32, 1 << (ceil_div(self.width, 4) - 1).bit_length())
        return min(self.kernel.plan.target.group, wanted)

    @contextlib.contextmanager
    def open(self, cost: int) -> Iterator[None]:
        self.kernel.groups(self.count, self.block)
        self.kernel.let("row", "item")
        yield
        self.kernel.launch()

    def fold(self, name: str, op: str, dtype: DType, length: str, element: Element) -> str:
        kernel, ctype = self.kernel, scalars.ctype(dtype)
        own, shared = f"{name}_own", f"{name}_shared"
        kernel.line(f"__local {ctype} {shared}[{self.block}];")
        kernel.line(f"{ctype} {own} = {scalars.identity(op, dtype)};")
        if batch := self.batch(op, dtype, self.block):
            kernel.line(f"{ctype} {name}_aside = 0;")
        with self.each(length):
            kernel.line(f"{own} = {scalars.combine(op, dtype, own, element('j'))};")
            if batch:
                with kernel.compound(f"if (j % {batch * self.block} == lane)"):
                    kernel.line(f"{name}_aside += {own}; {own} = 0;")
        kernel.line(f"{shared}[lane] = {own}{f' + {name}_aside' if batch else ''};")
        kernel.barrier()
        with kernel.compound(f"for (int gap = {self.block // 2}; gap > 0; gap /= 2)"):
            pair = scalars.combine(op, dtype, f"{shared}[lane]", f"{shared}[lane + gap]")
            kernel.line(f"if (lane < gap) {shared}[lane] = {pair};")
            kernel.barrier()
        return kernel.let(name, f"{shared}[0]", ctype)

    def each(self, length: str) -> contextlib.AbstractContextManager[None]:
        return self.kernel.loop("j", "lane", length, self.block)

    def once(self, statement: str) -> None:
        self.kernel.line(f"if (lane == 0) {statement}")
