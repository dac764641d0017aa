"""One graph's values for the parameters of an instance, and the checks on new ones."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from devgraph.backend import ArgumentError, Error, StateError
from devgraph.engine.ir.blocks import label, walk
from devgraph.engine.ir.ops.base import AnyOp
from devgraph.engine.ir.recording import Bound, Key, Recording
from devgraph.engine.ir.views import Operand, Root, View, present
from devgraph.engine.replay.fast_path import take_buffer
from devgraph.engine.replay.instance import Instance
from devgraph.runtime import Buffer
from devgraph.runtime.arguments import check_buffer, pinned_error, unknown, within
from devgraph.runtime.buffer import closed_twin
from devgraph.runtime.layout import as_bits, describe
from devgraph.runtime.scalars import plain
from devgraph.runtime.sharing.homes import Home

_MAX_LANES = 16


def scalar(value: object) -> object:
    """Returns a value that a scalar parameter can hold, safe from later change by the caller."""
    held = plain(value)
    if isinstance(held, np.ndarray) and held.ndim == 1 and held.size <= _MAX_LANES:
        held = tuple(held.tolist())
    items = held if isinstance(held, tuple) and len(held) <= _MAX_LANES else (held,)
    if not all(isinstance(item, int | float | complex | np.void) for item in items):
        hint = "; upload an array with device.asarray" if isinstance(held, np.ndarray) else ""
        raise ArgumentError(f"expected a number, a vector or a struct, got {describe(value)}{hint}")
    return held


def check_like(root: Root, buffer: Operand) -> None:
    """Raises unless a buffer, or a view, has the dtype and axes that `root` must keep."""
    if buffer.dtype != root.dtype and as_bits(buffer.dtype) != as_bits(root.dtype):
        raise ArgumentError(f"expected a buffer of {root.dtype}, got one of {buffer.dtype}")
    skip = int(root.resizable)
    if len(buffer.shape) != len(root.shape) or buffer.shape[skip:] != root.shape[skip:]:
        wanted = ", ".join(["any"] * skip + [str(axis) for axis in root.shape[skip:]])
        given = tuple(axis if isinstance(axis, int) else "variable" for axis in buffer.shape)
        raise ArgumentError(f"expected shape ({wanted}), got {given}")


def flatten(recording: Recording, given: Mapping[str, object]) -> dict[str, object]:
    """Spreads lists of buffers over their parameters, and refuses unknown names."""
    flat = {}
    todo = [(name, recording.groups.get(name, name), value) for name, value in given.items()]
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
        elif target in recording.params:
            flat[target] = value
        else:
            names = (key for key in recording.params if isinstance(key, str))
            raise ArgumentError(unknown("parameter", name, names))
    return flat


class Bindings:
    """Holds one graph's values, and has its instance take them. The caller holds the device's lock.

    Attributes:
        shared: Whether other graphs may use the same instance.
        token: Stands for these bindings in `Instance.owner`, without keeping them alive.
        epoch: The queue's epoch when all the buffers were last known to be open.
        staged: The edited ops that are not yet committed, by index.
        homes: Those of the tensors among `values`, if they are known. `sharing.py` keeps it.
    """

    __slots__ = (
        "epoch",
        "homes",
        "instance",
        "node_updates",
        "queue",
        "shared",
        "staged",
        "token",
        "values",
    )

    def __init__(self, instance: Instance, values: Bound, shared: bool) -> None:
        device = instance.recording.device
        self.instance, self.shared = instance, shared
        self.queue = device._core.queue
        self.values = dict(values)
        self.token = object()
        self.epoch = -1
        self.node_updates = 0
        self.staged: dict[int, AnyOp] = {}
        self.homes: set[Home] | None = None
        buffers = []
        for key, (_, root) in instance.recording.params.items():
            if root is not None:
                if key not in values:  # Each graph has outputs of its own.
                    self.values[key] = device.empty(root.shape, root.dtype)
                buffers.append(self.values[key])
        with self.queue.lock:
            for buffer in buffers:
                buffer._core.memory.bound += 1

    @property
    def in_place(self) -> bool:
        """Whether the instance can be launched as it is."""
        return self.instance.owner is self.token and self.epoch == self.queue.epoch

    def apply(self, given: Mapping[str, object]) -> None:
        """Makes the instance ready to launch with these changes, or raises and keeps none."""
        instance, bound = self.instance, self.values
        params = instance.recording.params
        changed: Bound = {}
        replaced: list[Buffer] = []
        for name, value in given.items():
            param = params.get(name)
            if param is None:
                return self.apply(flatten(instance.recording, given))
            if value is bound[name]:
                continue
            root = param.root
            if root is None:
                if type(value) is not float and type(value) is not int:
                    value = self._checked_scalar(name, value)
            else:
                if take_buffer(value, bound[name], root.resizable, instance.scratch) is None:
                    self._check_buffer(name, root, value)
                replaced.append(bound[name])
            changed[name] = value
        epoch = self.queue.epoch
        if self.epoch != epoch:
            self._check_open(changed)
        # While edits are staged, a launch must not find the instance ready.
        self.node_updates += instance.patch(object() if self.staged else self.token, bound, changed)
        self.epoch = epoch
        for buffer in replaced:
            buffer._core.memory.bound -= 1
        return None

    def apply_and_learn(self, given: dict[str, object]) -> None:
        """Like `apply`, and has a fast path made if the patch went in place."""
        loaded = self.instance.loaded
        self.apply(given)
        if loaded is self.instance.loaded:
            self.instance.learn(tuple(given))

    def let_go(self, twins: Bound) -> None:
        """Swaps the parameters' buffers for closed twins. The next replay must pass them all.

        `twins` starts empty, and keeps the twins for the next time.
        """
        if not twins:
            twins |= {k: closed_twin(v) for k, v in self.values.items() if isinstance(v, Buffer)}
        self.values |= twins

    def roots(self) -> dict[Root, Buffer]:
        """Returns the buffer of each parameter and output."""
        params = self.instance.recording.params
        return {root: self.values[key] for key, (_, root) in params.items() if root}

    def present(self, item: object) -> Any:
        """Returns an argument as it is now. These values must be in place."""
        return present(item, self.instance.values, self._buffer_of)

    def _buffer_of(self, root: Root) -> Buffer:
        if root.name is None:
            return self.instance.scratch.buffers.get(root) or self.roots()[root]
        buffer: Buffer = self.values[root.name]
        return buffer

    def leases(self) -> list[object]:
        """Returns what keeps alive all the memory that a user could close."""
        roots = self.roots() | self.instance.scratch.buffers
        return [b._core.memory.lease for b in (*roots.values(), *self.instance.fixed_buffers())]

    def check_not_scratch(self, buffer: Buffer) -> None:
        _, _, serial, _ = buffer._core.span
        if serial in self.instance.scratch.serials:
            raise ArgumentError("the graph's own scratch cannot be bound to it")

    def _checked_scalar(self, name: str, value: object) -> object:
        try:
            return scalar(value)
        except Error as error:
            raise within(self.where(name), error) from None

    def _check_buffer(self, name: str, root: Root, value: object) -> None:
        try:
            buffer = check_buffer(value, self.queue)
            check_like(root, buffer)
            newly_pinned = buffer._core.memory.pinned and not self.values[name]._core.memory.pinned
            if newly_pinned and self._first_use(name, pinned_too=False):
                raise pinned_error()
            self.check_not_scratch(buffer)
        except Error as error:
            raise within(self.where(name), error) from None
        buffer._core.memory.bound += 1

    def _check_open(self, changed: Bound) -> None:
        self.queue.check()
        self.instance.check_open()
        for key, value in self.values.items():
            if key not in changed and isinstance(value, Buffer) and value.closed:
                raise StateError(f"{self.where(key)}: {value!r} is closed")

    def where(self, key: Key) -> str:
        """Names a parameter and its first use in a message."""
        what = f"parameter {key!r}" if isinstance(key, str) else f"output {key}"
        use = self._first_use(key, pinned_too=False) or self._first_use(key, pinned_too=True)
        return f"{what}, used by {use}" if use else what

    def _first_use(self, key: Key, pinned_too: bool) -> str | None:
        """Names a parameter's first use. Ops that take pinned memory count only if `pinned_too`."""
        recording = self.instance.recording
        root = recording.params[key].root
        for number, op in enumerate(walk(recording.block) if root else ()):
            for position, operand in enumerate(
                op.bufs if pinned_too or not op.takes_pinned else ()
            ):
                if type(operand) is View and operand.root is root:
                    return f"{label(recording.block, number)} as {op.argument('buf', position)}"
        return None
