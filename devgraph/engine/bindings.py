"""One graph's values for the parameters of an executable."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from devgraph.backend import ArgumentError, Error, StateError
from devgraph.engine.executable import Executable
from devgraph.engine.plan import Key, Plan
from devgraph.engine.shortcuts import make_shortcut
from devgraph.engine.views import Root, View
from devgraph.runtime import Buffer
from devgraph.runtime.arguments import check_buffer, check_device_memory, unknown, within
from devgraph.runtime.layout import describe
from devgraph.runtime.scalars import plain

_MAX_SHORTCUTS = 64
_MAX_LANES = 16


def scalar(value: Any) -> Any:
    """Returns a value that a scalar parameter can hold, safe from later change by the caller."""
    held = plain(value)
    if isinstance(held, np.ndarray) and held.ndim == 1 and held.size <= _MAX_LANES:
        held = tuple(held.tolist())
    items = held if isinstance(held, tuple) and len(held) <= _MAX_LANES else (held,)
    if not all(isinstance(item, int | float | complex | np.void) for item in items):
        hint = "; upload an array with device.asarray" if isinstance(held, np.ndarray) else ""
        raise ArgumentError(f"expected a number, a vector or a struct, got {describe(value)}{hint}")
    return held


def check_like(root: Root, buffer: Any) -> None:
    """Raises unless a buffer, or a view, has the dtype and axes that `root` must keep."""
    if buffer.dtype != root.dtype:
        raise ArgumentError(f"expected a buffer of {root.dtype}, got one of {buffer.dtype}")
    skip = int(root.resizable)
    if len(buffer.shape) != len(root.shape) or buffer.shape[skip:] != root.shape[skip:]:
        wanted = ", ".join(["any"] * skip + [str(axis) for axis in root.shape[skip:]])
        given = tuple(axis if isinstance(axis, int) else "variable" for axis in buffer.shape)
        raise ArgumentError(f"expected shape ({wanted}), got {given}")


def flatten(plan: Plan, given: Mapping[str, Any]) -> dict[str, Any]:
    """Spreads lists of buffers over their parameters, and refuses unknown names."""
    flat = {}
    todo = [(name, plan.groups.get(name, name), value) for name, value in given.items()]
    for name, target, value in todo:
        if isinstance(target, list):
            if not isinstance(value, list | tuple) or len(value) != len(target):
                raise ArgumentError(
                    f"parameter {name!r}: expected a list of {len(target)}, got {describe(value)}"
                )
            todo += [(name, *pair) for pair in zip(target, value, strict=True)]
        elif target is None:
            raise ArgumentError(
                f"parameter {name!r} holds more than buffers; patch its buffers one by one, "
                f"as in **{{'{name}[0]': buffer}}"
            )
        elif target in plan.params:
            flat[target] = value
        else:
            names = (key for key in plan.params if isinstance(key, str))
            raise ArgumentError(unknown("parameter", name, names))
    return flat


class Bindings:
    """Holds the bound values, and puts them in place. The caller holds the device's lock.

    Attributes:
        token: Stands for these bindings in `Executable.owner` without keeping them alive.
        epoch: The queue's epoch when all the buffers were last known to be open.
    """

    __slots__ = ("epoch", "executable", "node_updates", "queue", "token", "values")

    def __init__(self, executable: Executable, values: dict[Key, Any]) -> None:
        self.executable = executable
        self.queue = executable.plan.device._queue
        self.values = values
        self.token = object()
        self.epoch = -1
        self.node_updates = 0
        for value in values.values():
            if isinstance(value, Buffer):
                value._memory.bound = True

    def apply(self, given: Mapping[str, Any]) -> None:
        """Makes the executable ready to launch with these changes, or raises and keeps none."""
        executable, held = self.executable, self.values
        params, cells = executable.plan.params, executable.values
        changed: dict[Key, Any] = {}
        sources = {}
        for name, value in given.items():
            param = params.get(name)
            if param is None:
                return self.apply(flatten(executable.plan, given))
            if value is held[name]:
                continue
            cell, root = param
            if root is None:
                if type(value) is not float and type(value) is not int:
                    value = self._checked_scalar(name, value)
                sources[cell.index] = value
            else:
                self._check_buffer(name, root, value)
                if value._span != cells[cell.index]:
                    sources[cell.index] = value._span
            changed[name] = value
        epoch = self.queue.epoch
        if self.epoch != epoch:
            self._check_open(changed)
        if executable.owner is not self.token:
            self._take_over(changed, sources)
        executable.owner = None
        self.node_updates += executable.patch(sources)
        held.update(changed)
        executable.owner, self.epoch = self.token, epoch
        return None

    def apply_and_learn(self, given: dict[str, Any]) -> None:
        """Like `apply`, and makes a shortcut if the patch went in place."""
        executable, names = self.executable, tuple(given)
        loaded = executable.loaded
        self.apply(given)
        if loaded is None or loaded is not executable.loaded or names in loaded.shortcuts:
            return
        if len(loaded.shortcuts) < _MAX_SHORTCUTS and executable.plan.params.keys() >= set(names):
            loaded.shortcuts[names] = make_shortcut(executable, loaded, names)

    def _checked_scalar(self, name: str, value: Any) -> Any:
        try:
            return scalar(value)
        except Error as error:
            raise within(self._where(name), error) from None

    def _check_buffer(self, name: str, root: Root, value: Any) -> None:
        held = self.values[name]
        try:
            memory = check_buffer(value, self.queue)._memory
            if root.resizable:
                if value._dtype is not root.dtype or value._tail != held._tail:
                    check_like(root, value)
            elif value._dtype is not root.dtype or value._shape != root.shape:
                check_like(root, value)
            if memory.pinned and not held._memory.pinned:
                check_device_memory(self._first_use(name, beyond_copies=True) is not None)
            if memory.serial in self.executable.private:
                raise ArgumentError("the graph's own scratch cannot be bound to it")
        except Error as error:
            raise within(self._where(name), error) from None
        memory.bound = True

    def _check_open(self, changed: dict[Key, Any]) -> None:
        self.queue.check()
        self.executable.check_open()
        for key, value in self.values.items():
            if key not in changed and isinstance(value, Buffer) and value.closed:
                raise StateError(f"{self._where(key)}: {value!r} is closed")

    def _take_over(self, changed: dict[Key, Any], sources: dict[int, Any]) -> None:
        """Adds the values in which the executable's last user differed."""
        cells = self.executable.values
        for key, (cell, root) in self.executable.plan.params.items():
            if key not in changed:
                value = self.values[key] if root is None else self.values[key]._span
                if value is not cells[cell.index] and (root is None or value != cells[cell.index]):
                    sources[cell.index] = value

    def _where(self, key: Key) -> str:
        what = f"parameter {key!r}" if isinstance(key, str) else f"output {key}"
        use = self._first_use(key, beyond_copies=True) or self._first_use(key, beyond_copies=False)
        return f"{what}, used by {use}" if use else what

    def _first_use(self, key: Key, beyond_copies: bool) -> str | None:
        plan = self.executable.plan
        root = plan.params[key].root
        for node, op in enumerate(plan.ops if root else ()):
            if op.kind != "copy" or not beyond_copies:
                for position, buffer in enumerate(op.bufs):
                    if type(buffer) is View and buffer.root is root:
                        return f"{op.label(node)} as {op.argument('buf', position)}"
        return None

    def roots(self) -> dict[Root, Buffer]:
        """Returns the buffer of each parameter and output."""
        params = self.executable.plan.params
        return {root: self.values[key] for key, (_, root) in params.items() if root}
