"""Writing the text of one kernel."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple, TypeAlias

import numpy as np

from devgraph.lazy import ops
from devgraph.lazy.codegen import narrow
from devgraph.lazy.codegen.plan import KernelPlan, Launch
from devgraph.lazy.codegen.recipe import OPAQUE, Input, Literal, RunValue, Sibling, Use
from devgraph.lazy.codegen.scalars import ctype, literal
from devgraph.lazy.trace.dtypes import DType, is_narrow
from devgraph.lazy.trace.layout import Layout, Shape

Index: TypeAlias = Mapping[str, Shape]
"""A place in an array: C expressions, each counting through some axes in C order."""


_CACHE_LINE = 64


def _format(dtype: DType) -> narrow.Format:
    if is_narrow(dtype):
        return narrow.FORMATS[dtype.name]
    return narrow.Format(ctype(dtype), "{pointer}[{place}]", "{pointer}[{place}] = {value};")


def ceil_div(count: int, size: int) -> int:
    return -(-count // size)


def extent(shape: Shape, axes: Sequence[int]) -> int:
    return math.prod(shape[axis] for axis in axes)


def split(axes: Sequence[int], layouts: Sequence[Layout]) -> tuple[Shape, Shape]:
    """Outer and inner axes, such that every layout crosses the inner ones with one stride."""
    cut = len(axes)
    while cut and all(len(layout.runs(axes[cut - 1 :])) <= 1 for layout in layouts):
        cut -= 1
    return tuple(axes[:cut]), tuple(axes[cut:])


def position(layout: Layout, index: Index) -> str:
    """The expression for where an element lies, counted from the layout's offset."""
    terms = []
    for counter, axes in index.items():
        runs = layout.runs(axes)
        below = math.prod(size for size, _ in runs)
        for place, (size, stride) in enumerate(runs):
            below //= size
            if stride:
                term = counter + (f" / {below}" if below > 1 else "")
                term += f" % {size}" if place else ""
                terms.append(term if stride == 1 else f"{term} * {stride}")
    return " + ".join(terms) or "0"


class Elements(NamedTuple):
    """A value inside a kernel. The forms make C from an element's position and a new value."""

    form: str
    layout: Layout
    store_form: str = ""

    def at(self, index: Index, plus: str = "") -> str:
        """The expression for an element. It can be assigned to, unless it is a narrow float."""
        return self.form.format(self._position(index, plus))

    def store(self, index: Index, value: str, plus: str = "") -> str:
        """The statement that sets an element of any dtype to `value`, which has that dtype."""
        return self.store_form.format(self._position(index, plus), value=value)

    def _position(self, index: Index, plus: str) -> str:
        return position(self.layout, index) + (plus and f" + {plus}")


class _Start(NamedTuple):
    """An offset at which a kernel uses a value."""

    value: int
    offset: int


class KernelWriter:
    """Collects parameters and lines. `launch` adds them to the plan.

    With `passes_zeros`, an offset of zero is an argument as any other is. A kernel that is slow to
    compile then serves the first part of an array as well as the rest.
    """

    def __init__(self, plan: KernelPlan, stem: str, passes_zeros: bool = False) -> None:
        self._passes_zeros = passes_zeros
        self.plan = plan
        self.stem = stem
        self.held: dict[int, str] = {}
        """The expression for the present element of each value that is not read from memory."""
        self._params: dict[int, str] = {}
        """The declaration of each value's parameter, which ends in its name."""
        self._constants: list[int] = []
        self._offsets: dict[_Start, str] = {}
        self._lines: list[str] = []
        self._depth = 1
        self._dims = (1, 1)

    def reads(self, use: Use) -> Elements:
        if use.value in self.held:
            return Elements(self.held[use.value], use.layout)
        match source := self.plan.primitive(self.plan.owner(use.value)):
            case Literal(bits):
                form = literal(np.frombuffer(bits, use.dtype)[0])
            case ops.Arange():
                form = f"((long)({self._place(use)}))"
            case RunValue():
                form = self._param(use, ctype(use.dtype))
            case _:
                form = self._in_memory(use).form
                # Our kernels write only 0 and 1, but in a bool from elsewhere any byte may be true.
                if use.dtype.kind == "b" and isinstance(source, (Input, Sibling, *OPAQUE)):
                    form = f"min({form}, (uchar)1)"
        return Elements(form, use.layout)

    def writes(self, use: Use) -> Elements:
        elements = self._in_memory(use)
        owner = self.plan.owner(use.value)
        self._params[owner] = self._params[owner].replace(" const ", " ")
        return elements

    def prefetch(self, use: Use, index: Index, count: int, ahead: int = 0) -> None:
        """Asks the cache for `count` neighbouring elements, from `ahead` bytes after `index`."""
        if isinstance(self.plan.primitive(use.value), Literal | RunValue | ops.Arange):
            return  # It is not in memory.
        pointer = self._pointer(use)
        place = self._place(use).format(position(use.layout, index))
        for byte in range(ahead, ahead + count * use.dtype.itemsize, _CACHE_LINE):
            self.line(f"prefetch((__global const uchar *)({pointer} + {place}) + {byte}, 1);")

    def _pointer(self, use: Use) -> str:
        return self._param(use, f"__global const {_format(use.dtype).element} *restrict")

    def _in_memory(self, use: Use) -> Elements:
        _, load, store = _format(use.dtype)
        parts = {"pointer": self._pointer(use), "place": self._place(use), "value": "{value}"}
        return Elements(load.format(**parts), use.layout, store.format(**parts))

    def constant(self, value: int) -> str:
        """An index passed at launch, so that kernels which differ only in it are one kernel."""
        self._constants.append(value)
        return f"c{len(self._constants) - 1}"

    def _place(self, use: Use) -> str:
        """The form of a position in `use`. `_define_offsets` gives its offset a value."""
        start = _Start(use.value, use.layout.offset)
        name = self._offsets.setdefault(start, f"o{len(self._offsets)}")
        return f"{name} + {{}}" if start.offset or self._passes_zeros else "{}"

    def _define_offsets(self) -> list[str]:
        """Pass offsets at launch, so that the kernels for every row of an array are one kernel.

        The lowest offset of each value comes first. The others are written as distances from it
        when arguments run out, and in a hot plan, where a stencil can then share its addresses.
        """
        lowest: dict[int, int] = {}
        for value, offset in self._offsets:
            lowest[value] = min(offset, lowest.get(value, offset))
        moving = [start for start in self._offsets if start.offset or self._passes_zeros]
        first = [start for start in moving if start.offset == lowest[start.value]]
        others = [] if self.plan.hot else [s for s in moving if s.offset != lowest[s.value]]
        room = self.plan.target.max_arguments - len(self._params) - len(self._constants)
        passed = {start: self.constant(start.offset) for start in (first + others)[: max(room, 0)]}
        lines = []
        for start in moving:
            value, offset = start
            base = passed.get(_Start(value, lowest[value]))
            fixed = f"{base} + {offset - lowest[value]}" if base else offset
            name, text = self._offsets[start], passed.get(start, fixed)
            lines.append(f"    const {self.plan.index} {name} = {text};")
        return lines

    def _param(self, use: Use, declaration: str) -> str:
        """Values in one memory share a parameter, so that `restrict` holds."""
        owner = self.plan.owner(use.value)
        return self._params.setdefault(owner, f"{declaration} a{len(self._params)}").split()[-1]

    def line(self, text: str) -> None:
        self._lines.append("    " * self._depth + text)

    def let(self, name: str, value: str, type: str | None = None) -> str:
        self.line(f"const {type or self.plan.index} {name} = {value};")
        return name

    @contextlib.contextmanager
    def compound(self, head: str = "") -> Iterator[None]:
        self.line(f"{head} {{".lstrip())
        self._depth += 1
        yield
        self._depth -= 1
        self.line("}")

    def loop(
        self, name: str, start: int | str, stop: int | str, step: int = 1
    ) -> contextlib.AbstractContextManager[None]:
        head = f"for ({self.plan.index} {name} = {start}; {name} < {stop}; {name} += {step})"
        return self.compound(head)

    def piece(self, name: str, number: str, size: int, total: int) -> tuple[str, str]:
        """The start and the length of piece `number`, when `total` is cut into pieces of `size`."""
        if size >= total:
            return "0", str(total)
        start = self.let(f"{name}_start", f"{number} * {size}")
        if total % size == 0:
            return start, str(size)
        left = f"{total} - {start}"
        return start, self.let(f"{name}_count", f"{left} < {size} ? {left} : {size}")

    def items(self, count: int) -> None:
        """Run what follows `count` times independently, with the number in `item`."""
        target = self.plan.target
        block = 1 if target.loops else min(target.group, 32 * ceil_div(count, 32))
        self._dims = ceil_div(count, block), block
        self.let("item", "get_group_id(0)" if block == 1 else "get_global_id(0)")
        if count % block:
            self.line(f"if (item >= {count}) return;")

    def groups(self, count: int, block: int) -> None:
        """Run what follows in `count` work-groups, numbered `item`, of work-items `lane`."""
        self._dims = count, block
        self.let("item", "get_group_id(0)")
        self.let("lane", "get_local_id(0)", "int")

    def barrier(self) -> None:
        self.line("barrier(CLK_LOCAL_MEM_FENCE);")

    def launch(self) -> None:
        lines = self._define_offsets() + self._lines
        params = list(self._params.values())
        params += [f"{self.plan.index} c{number}" for number in range(len(self._constants))]
        text = "(\n    {})\n{{\n{}\n}}\n".format(",\n    ".join(params), "\n".join(lines))
        name = self.plan.define(self.stem, text)
        launch = Launch(name, tuple(self._params), tuple(self._constants), *self._dims)
        self.plan.work.append(launch)
