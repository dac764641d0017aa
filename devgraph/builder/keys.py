"""Cache keys: all that a recording function can see, and what differs between two keys."""

from __future__ import annotations

import dataclasses
import dis
import hashlib
import inspect
import struct
import weakref
from array import array
from collections import deque
from collections.abc import Callable, Hashable, Iterator
from contextlib import suppress
from functools import lru_cache, partial
from types import CodeType, FunctionType, MethodType
from typing import Any, NamedTuple

import numpy as np

from devgraph.backend import ArgumentError, Error
from devgraph.runtime import Buffer
from devgraph.runtime.arguments import check_buffer, within
from devgraph.runtime.layout import describe

Part = tuple[str, Hashable]


class GraphKey(tuple[Part, ...]):
    """Labelled parts, the recording function's code first."""

    __slots__ = ()

    def differences(self, old: GraphKey) -> list[str]:
        before, after = dict(old), dict(self)
        return [
            f"{label}: {_show(before.get(label, ...))} -> {_show(after.get(label, ...))}"
            for label in after | before
            if before.get(label, ...) != after.get(label, ...)
        ]


class _Same:
    """Equal to another for the same living object, which it keeps alive only if it must."""

    __slots__ = ("_get", "_id")

    def __init__(self, value: object) -> None:
        self._id = id(value)
        self._get: Callable[[], object]
        try:
            self._get = weakref.ref(value)
        except TypeError:
            self._get = lambda: value

    def __hash__(self) -> int:
        return self._id

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, _Same) or self._id != other._id:
            return False
        return self is other or (self._get() is not None and self._get() is other._get())

    def __repr__(self) -> str:
        return f"<{type(self._get()).__name__} at {self._id:#x}>"


class _Value(NamedTuple):
    kind: type
    content: Any


class _Input(NamedTuple):
    device: str
    dtype: Any
    shape: tuple[int, ...]
    pinned: bool


def _show(part: Any) -> str:
    if isinstance(part, _Input):
        place = "pinned for" if part.pinned else "on"
        return f"{part.dtype} of shape {part.shape} {place} {part.device}"
    if isinstance(part, CodeType):
        return f"{part.co_qualname} (line {part.co_firstlineno})"
    if isinstance(part, _Value):
        content = struct.unpack("d", part.content)[0] if part.kind is float else part.content
        return f"{part.kind.__name__} {_show(content)}"
    if type(part) is tuple:
        return f"({', '.join(map(_show, part[:8]))}{', ...' if len(part) > 8 else ''})"
    return "absent" if part is ... else describe(part)


def _key(value: Any, contents: bool) -> Hashable:
    """With `contents`, mutable containers and arrays count by what they hold now."""
    kind: Any = type(value)
    if kind in (int, bool, str, bytes) or value is None:
        return _Value(kind, value)
    if hasattr(kind, "__graph_key__"):
        return _Value(kind, _key(value.__graph_key__(), contents=True))
    if isinstance(value, np.generic):
        return _Value(kind, (value.dtype, value.tobytes()))
    if isinstance(value, float):
        return _Value(kind, struct.pack("d", value))
    if isinstance(value, complex):
        return _Value(kind, struct.pack("dd", value.real, value.imag))
    if isinstance(value, tuple) or (
        contents and isinstance(value, list | bytearray | array | deque)
    ):
        return _Value(kind, tuple([_key(item, contents) for item in value]))
    if isinstance(value, frozenset) or (contents and isinstance(value, set)):
        return _Value(kind, frozenset([_key(item, contents) for item in value]))
    if isinstance(value, slice):
        return _Value(kind, _key((value.start, value.stop, value.step), contents))
    if contents and isinstance(value, dict):
        return _Value(kind, _key(tuple(value.items()), contents))
    if contents and isinstance(value, np.ndarray) and not value.dtype.hasobject:
        return _Value(kind, (value.dtype, value.shape, hashlib.sha256(value.tobytes()).digest()))
    if kind.__eq__ is not object.__eq__:
        if dataclasses.is_dataclass(type(value)) and (contents or kind.__hash__ is not None):
            fields = tuple(getattr(value, field.name) for field in dataclasses.fields(value))
            return _Value(kind, _key((fields, *getattr(value, "__dict__", {}).items()), contents))
        # A tensor is hashable, but its == gives another tensor.
        with suppress(Exception):
            hash(value)
            if (value == value) is True:
                return _Value(kind, value)
    return _Same(value)


@lru_cache(maxsize=512)
def _global_names(code: CodeType) -> tuple[str, ...]:
    names = [
        op.argval for op in dis.get_instructions(code) if op.opname in ("LOAD_GLOBAL", "LOAD_NAME")
    ]
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            names += _global_names(constant)
    return tuple(dict.fromkeys(names))


def _function_parts(record: Any, prefix: str = "") -> Iterator[Part]:
    if hasattr(type(record), "__graph_key__"):
        yield f"{prefix}record", _key(record, contents=False)
    elif isinstance(record, partial):
        yield from _function_parts(record.func, prefix)
        yield f"{prefix}partial's arguments", _key((record.args, record.keywords), contents=True)
    elif isinstance(record, MethodType):
        yield from _function_parts(record.__func__, prefix)
        yield f"{prefix}self", _key(record.__self__, contents=False)
    elif isinstance(record, FunctionType):
        yield from _plain_function_parts(record, prefix)
        if hasattr(record, "__wrapped__"):
            yield from _function_parts(record.__wrapped__, f"{prefix}wrapped ")
    elif isinstance(type(record).__call__, FunctionType):
        yield from _function_parts(MethodType(type(record).__call__, record), prefix)
    else:
        yield f"{prefix}record", _key(record, contents=False)


def _plain_function_parts(record: FunctionType, prefix: str) -> Iterator[Part]:
    code = record.__code__
    yield f"{prefix}record", code
    defaults = record.__defaults__ or ()
    names = code.co_varnames[code.co_argcount - len(defaults) : code.co_argcount]
    for name, value in (*zip(names, defaults, strict=True), *(record.__kwdefaults__ or {}).items()):
        yield f"{prefix}default {name}", _key(value, contents=False)
    for name, cell in zip(code.co_freevars, record.__closure__ or (), strict=True):
        try:
            value = cell.cell_contents
        except ValueError:
            continue
        yield f"{prefix}closure variable {name}", _key(value, contents=False)
    for name in _global_names(code):
        if name in record.__globals__:
            yield f"{prefix}global {name}", _key(record.__globals__[name], contents=False)


def input_names(record: Callable[..., object], count: int) -> list[str]:
    """Returns the names of the `count` arguments that follow the builder."""
    if type(record) is FunctionType and not hasattr(record, "__wrapped__"):
        code = record.__code__
        if count < code.co_argcount:
            return list(code.co_varnames[1 : count + 1])
    try:
        bound = inspect.signature(record).bind_partial(*range(count + 1))
    except (TypeError, ValueError):
        return [f"args[{place}]" for place in range(count)]
    names = []
    for name, taken in bound.arguments.items():
        if isinstance(taken, tuple):
            names += [f"{name}[{place}]" for place in range(len(taken) - (0 in taken))]
        elif taken:
            names.append(name)
    return names


def holds_buffers(value: Any) -> bool:
    if isinstance(value, list | tuple):
        return any(map(holds_buffers, value))
    return isinstance(value, Buffer)


def make_key(
    record: Callable[..., object], inputs: tuple[Any, ...]
) -> tuple[list[Part], dict[str, Buffer]]:
    """Returns a key's parts, and the buffers among the inputs by their parameters' names."""
    if not callable(record):
        raise ArgumentError(f"record must be a function of a builder, got {describe(record)}")
    buffers: dict[str, Buffer] = {}
    try:
        parts = list(_function_parts(record))
        for name, value in zip(input_names(record, len(inputs)), inputs, strict=True):
            parts += _input_parts(name, value, buffers)
    except RecursionError:
        raise ArgumentError("an input of record contains itself, so it has no key") from None
    parts.append(("overlap of the buffers", _overlaps(buffers)))
    return parts, buffers


def _input_parts(name: str, value: Any, buffers: dict[str, Buffer]) -> Iterator[Part]:
    """Yields one input's parts, and adds its buffers to `buffers`."""
    label = f"input {name}"
    if isinstance(value, Buffer):
        try:
            memory = check_buffer(value, None)._memory
        except Error as error:
            raise within(label, error) from None
        buffers[name] = value
        yield label, _Input(memory.queue.name, value._dtype, value._shape, memory.pinned)
    elif holds_buffers(value):
        yield label, _Value(type(value), len(value))
        for place, item in enumerate(value):
            yield from _input_parts(f"{name}[{place}]", item, buffers)
    else:
        yield label, _key(value, contents=True)


def _overlaps(buffers: dict[str, Buffer]) -> tuple[tuple[str, str, int], ...]:
    """Returns each buffer that overlaps an earlier one, with the first of them and the distance."""
    found = []
    first, start, end = "", 0, 0
    for address, nbytes, name in sorted([(*b._span[:2], name) for name, b in buffers.items()]):
        if nbytes and address < end:
            found.append((name, first, address - start))
        elif nbytes:
            first, start = name, address
        end = max(end, address + nbytes)
    return tuple(sorted(found))
