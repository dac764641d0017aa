"""Straight-line code for a patch that a program repeats.

The general path's loops and layers cost as much as replaying a hundred small CPU kernels. A fast
path is generated for one tuple of parameter names, and makes the same checks without them. It
decides nothing. On a value that is not plainly like the one before, an error, or a new overlap, it
changes nothing and leaves the patch to the general path.

In the generated code `p3` is the value given for cell 3, `b3` is the one that was bound, and `m3`
says whether they differ. `c7` and `o7` are cell 7's new and old values.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable
from functools import lru_cache
from typing import Any, Protocol

from devgraph.engine.ir.recording import Bound, Recording
from devgraph.engine.ir.views import Root
from devgraph.engine.passes.scratch import Scratch
from devgraph.engine.replay.loaded import Loaded, crosses_zero
from devgraph.engine.replay.slots import Slots
from devgraph.runtime import Buffer
from devgraph.runtime.layout import Span

_MAX_CELLS = 60
_MAX_COUNTS = 256


class _Instance(Protocol):
    scratch: Scratch

    def edges_hold(self, moved: Collection[int]) -> bool: ...


FastPath = Callable[[_Instance, Bound, dict[str, object]], int | None]
"""Patches given values in, and returns how many nodes it updated. None means it did nothing."""

_FRAME = """\
def fast_path(instance, bound, given):
    {compare}
    if not ({any_changed}):
        return 0
    {take}
    try:
        {evaluate}
    except Exception:
        return None
    if {size_switched} or {clearance_changed}:
        return None
    {store}
    if ({any_moved}) and not instance.edges_hold(buffers):
        {restore}
        return None
    reached = 0
    {write}
    if reached:
        commit()
    {hold}
    {release}
    return node_counts[reached]
"""

_COMPARE = "p{0} = given[name{0}]; b{0} = bound[name{0}]; m{0} = p{0} is not b{0}"

_TAKE_SCALAR = """\
    c{0} = p{0}
    if type(p{0}) is not float and type(p{0}) is not int:
        return None
"""

_TAKE_BUFFER = """\
    c{0} = take_buffer(p{0}, b{0}, {1}, instance.scratch) if m{0} else values[{0}]
    if c{0} is None:
        return None
"""


def take_buffer(value: object, old: Buffer, resizable: bool, scratch: Scratch) -> Span | None:
    """Returns the span of `value` if it can plainly take the place of `old`, and counts its use."""
    if type(value) is not Buffer:
        return None
    new, was = value._core, old._core
    memory = new.memory
    if (
        new.dtype is not was.dtype
        or (new.tail != was.tail if resizable else new.shape != was.shape)
        or memory.queue is not was.memory.queue
        or memory.pinned is not was.memory.pinned
        or memory.lease is None
        or memory.serial in scratch.serials
    ):
        return None
    memory.bound += 1
    return new.span


class _NodeCounts(dict[int, int]):
    """The number of nodes that some slots reach, by a mask of those slots."""

    def __init__(self, cells: list[int], count: Callable[[tuple[int, ...]], int]) -> None:
        self._cells, self._count = cells, count

    def __missing__(self, mask: int) -> int:
        if len(self) > _MAX_COUNTS:
            self.clear()
        self[mask] = self._count(tuple(c for bit, c in enumerate(self._cells) if mask >> bit & 1))
        return self[mask]


def make_fast_path(
    recording: Recording, slots: Slots, loaded: Loaded, names: tuple[str, ...]
) -> FastPath | None:
    """Returns the fast path for these parameters, or None if they need the general path."""
    if not all(name in recording.params for name in names):
        return None
    table = recording.table
    roots = {cell.index: root for cell, root in map(recording.params.__getitem__, names)}
    update = slots.update(tuple(roots))
    cells, buffers = update.cells, update.moved
    written = [cell for cell in cells if cell in loaded.setters or loaded.sites(cell)]
    if len(cells) > _MAX_CELLS or not all(cell in loaded.setters for cell in written):
        return None
    scope: dict[str, Any] = {
        "buffers": buffers,
        "commit": loaded.commit,
        "crosses_zero": crosses_zero,
        "node_counts": _NodeCounts(written, slots.count_nodes),
        "take_buffer": take_buffer,
        "values": table.values,
    }
    scope |= {f"name{cell}": name for cell, name in zip(roots, names, strict=True)}
    scope |= {f"f{cell}": table.cells[cell].function for cell in cells}
    scope |= {f"set{cell}": loaded.setters[cell] for cell in written}

    take = [_take(cell, root) for cell, root in roots.items()]
    take += [f"o{cell} = values[{cell}]" for cell in cells]
    behind = {cell: {cell} for cell in roots}
    evaluate = ["pass"]
    for cell in (cell for cell in cells if cell not in roots):
        inputs = table.cells[cell].inputs
        behind[cell] = {source for index in inputs for source in behind.get(index, ())}
        arguments = ", ".join(f"c{i}" if i in behind else f"values[{i}]" for i in inputs)
        evaluate.append(
            f"c{cell} = f{cell}({arguments}) if {_any('m{}', behind[cell])} else o{cell}"
        )
    write = []
    for bit, cell in enumerate(written):
        renewed = behind[cell] & buffers if slots.is_address(cell) else set()
        differs = _any("c{0} != o{0}", {cell, *renewed})
        write.append(f"if {differs}: set{cell}(c{cell}); reached |= {1 << bit}")

    source = _FRAME.format(
        compare="\n    ".join(map(_COMPARE.format, roots)),
        take="\n    ".join(take),
        any_changed=_any("m{}", roots),
        evaluate="\n        ".join(evaluate),
        size_switched=_any("crosses_zero(o{0}, c{0})", loaded.switches.intersection(cells)),
        clearance_changed=_any("c{0} != o{0}", (cell for cell, _ in update.clearances)),
        store="; ".join(f"values[{cell}] = c{cell}" for cell in cells),
        any_moved=_any("m{}", buffers),
        write="\n    ".join(write),
        restore="; ".join(f"values[{cell}] = o{cell}" for cell in cells),
        hold="; ".join(f"bound[name{cell}] = p{cell}" for cell in roots),
        release="\n    ".join(f"if m{cell}: b{cell}._core.memory.bound -= 1" for cell in buffers),
    )
    exec(_compiled(source, "<devgraph fast path>", "exec"), scope)
    # Left in its own globals, the function would keep the backend's graph alive until a collection.
    fast_path: FastPath = scope.pop("fast_path")
    return fast_path


_compiled = lru_cache(maxsize=256)(compile)


def _take(cell: int, root: Root | None) -> str:
    code = _TAKE_SCALAR.format(cell) if root is None else _TAKE_BUFFER.format(cell, root.resizable)
    return code.strip()


def _any(test: str, cells: Iterable[int]) -> str:
    return " or ".join(test.format(cell) for cell in sorted(cells)) or "False"
