"""Straight-line code for a patch that a program repeats.

The general path's loops and layers cost as much as replaying a hundred small CPU kernels. A
shortcut is generated for one tuple of parameter names and does the same work without them. It
decides nothing: on a value that is not plainly like the one before, an error, or a new overlap, it
changes nothing and leaves the patch to the general path.

In the generated code `p3` is the value given for cell 3, `m3` says whether it differs from the one
held, and `c7` and `o7` are cell 7's new and old values.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import lru_cache
from typing import Any

from devgraph.backend import UpdateRefused
from devgraph.engine.executable import Executable
from devgraph.engine.loaded import Loaded, Shortcut, is_zero
from devgraph.engine.views import Root
from devgraph.runtime import Buffer

_MAX_CELLS = 60

_FRAME = """\
def shortcut(bindings, given):
    held, executable = bindings.values, bindings.executable
    {take}
    if not ({any_changed}):
        return True
    try:
        {evaluate}
    except Exception:
        return False
    if {size_switched} or {gate_changed}:
        return False
    loaded, reached = executable.loaded, 0
    try:
        executable.owner = None
        {store}
        if ({any_moved}) and not executable.overlaps_as_before():
            raise UpdateRefused
        executable.loaded = None
        {write}
        if reached:
            commit()
            bindings.node_updates += node_counts[reached]
    except BaseException as error:
        {restore}
        if isinstance(error, UpdateRefused):
            return False
        raise
    {hold}
    executable.loaded, executable.owner = loaded, bindings.token
    return True
"""

_TAKE_SCALAR = """\
    c{0} = p{0} = given[name{0}]
    m{0} = p{0} is not held[name{0}]
    if type(p{0}) is not float and type(p{0}) is not int:
        return False
"""

_TAKE_BUFFER = """\
    p{0}, old = given[name{0}], held[name{0}]
    m{0} = p{0} is not old
    if m{0}:
        if type(p{0}) is not Buffer or p{0}._dtype is not old._dtype or p{0}.{1} != old.{1}:
            return False
        memory = p{0}._memory
        if memory.queue is not bindings.queue or memory.pinned is not old._memory.pinned:
            return False
        if memory.lease is None or memory.serial in executable.private:
            return False
        memory.bound = True
    c{0} = p{0}._span
"""


class _NodeCounts(dict[int, int]):
    """The number of nodes that some slots reach, by a mask of those slots."""

    def __init__(self, cells: list[int], count: Callable[[tuple[int, ...]], int]) -> None:
        self._cells, self._count = cells, count

    def __missing__(self, mask: int) -> int:
        if len(self) > 256:
            self.clear()
        self[mask] = self._count(tuple(c for bit, c in enumerate(self._cells) if mask >> bit & 1))
        return self[mask]


def make_shortcut(
    executable: Executable, loaded: Loaded, names: tuple[str, ...]
) -> Shortcut | None:
    """Returns the shortcut for these parameters, or None if they need the general path."""
    plan, slots = executable.plan, executable.slots
    roots: dict[int, Root | None] = {plan.params[n].cell.index: plan.params[n].root for n in names}
    cells = slots.reached(roots)
    written = [cell for cell in cells if cell in slots.slots and loaded.has_sites(cell)]
    if len(cells) > _MAX_CELLS or not all(cell in loaded.setters for cell in written):
        return None
    scope: dict[str, Any] = {
        "Buffer": Buffer,
        "UpdateRefused": UpdateRefused,
        "commit": loaded.commit,
        "is_zero": is_zero,
        "node_counts": _NodeCounts(written, slots.count_nodes),
        "values": executable.values,
    }
    scope |= {f"name{cell}": name for cell, name in zip(roots, names, strict=True)}
    scope |= {f"f{cell}": plan.table.cells[cell].function for cell in cells}
    scope |= {f"set{cell}": loaded.setters[cell] for cell in written}

    take = [_take(cell, root) for cell, root in roots.items()]
    take += [f"o{cell} = values[{cell}]" for cell in cells]
    behind = {cell: {cell} for cell in roots}
    evaluate = ["pass"]
    for cell in (cell for cell in cells if cell not in roots):
        inputs = plan.table.cells[cell].inputs
        behind[cell] = {source for index in inputs for source in behind.get(index, ())}
        arguments = ", ".join(f"c{i}" if i in behind else f"values[{i}]" for i in inputs)
        evaluate.append(
            f"c{cell} = f{cell}({arguments}) if {_any('m{}', behind[cell])} else o{cell}"
        )
    sizes = [
        c for c in cells if c in slots.slots and slots.slots[c].sizing and not loaded.takes_zero
    ]
    buffers = {cell for cell, root in roots.items() if root}
    write = []
    for bit, cell in enumerate(written):
        renewed = behind[cell] & buffers if slots.slots[cell].sites[0].field == "buf" else set()
        differs = _any("c{0} != o{0}", {cell, *renewed})
        write.append(f"if {differs}: set{cell}(c{cell}); reached |= {1 << bit}")

    source = _FRAME.format(
        take="\n    ".join(take),
        any_changed=_any("m{}", set(roots)),
        evaluate="\n        ".join(evaluate),
        size_switched=_any("is_zero(c{0}) != is_zero(o{0})", set(sizes)),
        gate_changed=_any("c{0} != o{0}", slots.gates.keys() & cells),
        store="; ".join(f"values[{cell}] = c{cell}" for cell in cells),
        any_moved=_any("m{}", buffers),
        write="\n        ".join(write),
        restore="; ".join(f"values[{cell}] = o{cell}" for cell in cells),
        hold="; ".join(f"held[name{cell}] = p{cell}" for cell in roots),
    )
    exec(_compiled(source, "<devgraph shortcut>", "exec"), scope)
    # Left in its own globals, the function would keep the exec alive until a collection.
    shortcut: Shortcut = scope.pop("shortcut")
    return shortcut


_compiled = lru_cache(maxsize=256)(compile)


def _take(cell: int, root: Root | None) -> str:
    if root is None:
        return _TAKE_SCALAR.format(cell).strip()
    return _TAKE_BUFFER.format(cell, "_tail" if root.resizable else "_shape").strip()


def _any(test: str, cells: set[int]) -> str:
    return " or ".join(test.format(cell) for cell in sorted(cells)) or "False"
