"""What the caches compare in place of a value.

Python's `==` is too loose for that: 1, 1.0 and True are equal, and so are 0.0 and -0.0, though
each records other work. A key is an int or a str as it stands, a pair of a value's type and its
content, or a stand-in for an object's identity.
"""

from __future__ import annotations

import dataclasses
import hashlib
import pkgutil
import struct
import weakref
from array import array
from collections import defaultdict, deque
from collections.abc import Callable, Hashable
from contextlib import suppress
from typing import Any

import numpy as np

from devgraph.backend import Error
from devgraph.runtime.arguments import is_tensor
from devgraph.runtime.layout import describe
from devgraph.runtime.messages import bad_input
from devgraph.runtime.sharing.tensors import is_lazy, layout_of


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
        kind = "freed object" if (value := self._get()) is None else type(value).__name__
        return f"<{kind} at {self._id:#x}>"


_CONTAINERS = (tuple, list, dict, frozenset, set, deque, np.ndarray, array, bytearray)

_Walk = tuple[dict[int, tuple[int, object]], list[object]]
"""The objects met so far with a number for each, by id, and those that are yet to be opened."""


def key_of(value: object, contents: bool | None = False) -> Hashable:
    """Returns the key of a value.

    With `contents`, mutable containers, dataclasses and arrays count by what they hold now.
    Without it they count by identity, as any other mutable object does. With None, so does an
    object that has a `__graph_key__`.
    """
    if type(value) is str or type(value) is int:
        return value
    later: list[object] = []
    walk: _Walk = {}, later
    try:
        key = _key(value, contents, walk)
        return (key, *[_state(each, True, walk) for each in later]) if later else key
    except RecursionError:
        message = f"this {type(value).__name__} holds itself, or is nested too deeply for a key"
        raise bad_input(RecursionError, message) from None


def _key(value: Any, contents: bool | None, walk: _Walk) -> Hashable:
    kind: Any = type(value)
    if kind is int or kind is str:
        return value  # type: ignore[no-any-return]
    if kind is bool or kind is bytes or value is None:
        return kind, value
    if hasattr(kind, "__graph_key__"):
        if contents is None:
            return _Same(value)
        return kind, _key(value.__graph_key__(), True, walk)
    if isinstance(value, np.generic):
        return kind, (value.dtype, value.tobytes())
    if isinstance(value, float):
        return kind, struct.pack("d", value)
    if isinstance(value, complex):
        return kind, struct.pack("dd", value.real, value.imag)
    if isinstance(value, slice | range):
        return kind, _key((value.start, value.stop, value.step), contents, walk)
    compared = kind.__eq__ is not object.__eq__
    if isinstance(value, _CONTAINERS if contents else (tuple, frozenset)):
        if kind in _CONTAINERS or not _attributes(value):
            return kind, _items(value, contents, walk)
        return _object(value, contents, walk)
    # An object with neither contents nor an == of its own is nothing but its identity.
    if hasattr(kind, "__dataclass_fields__") and (
        (compared or _attributes(value)) if contents else (compared and kind.__hash__)
    ):
        return _object(value, contents, walk)
    if is_tensor(value) and not is_lazy(value):
        # Recorded work has the tensor's address, which can change while the tensor stays.
        with suppress(Error):
            return _Same(value), layout_of(value)
    if compared:
        # A tensor is hashable, but its == gives another tensor.
        with suppress(Exception):
            hash(value)
            if (value == value) is True:
                return kind, value
    return _Same(value)


def _object(value: object, contents: bool | None, walk: _Walk) -> Hashable:
    """Returns the key of an object with attributes, which may point back at those that hold it."""
    seen, later = walk
    kind: Any = type(value)
    if id(value) not in seen:
        seen[id(value)] = len(seen), value
        if len(seen) == 1 or kind.__eq__ is not object.__eq__:
            return _state(value, contents, walk)
        later.append(value)  # Those that compare by identity form chains too long to recurse on.
    return kind, seen[id(value)][0]


def _state(value: object, contents: bool | None, walk: _Walk) -> Hashable:
    attributes = [(name, _key(held, contents, walk)) for name, held in _attributes(value).items()]
    items = _items(value, contents, walk)
    kind: Any = type(value)
    return kind, (*attributes, items) if items else tuple(attributes)


def _items(value: object, contents: bool | None, walk: _Walk) -> Hashable:
    if isinstance(value, tuple | list | deque):
        return tuple([_key(item, contents, walk) for item in value])
    if isinstance(value, dict):
        return tuple([_key(item, contents, walk) for item in value.items()])
    if isinstance(value, frozenset | set):
        # A set loses the order in which its objects were numbered, so the count goes with each.
        return frozenset([(len(walk[0]), _key(item, contents, walk)) for item in value])
    if isinstance(value, np.ndarray | array | bytearray):
        data = np.asarray(value)
        held = data.tolist() if data.dtype.hasobject else hashlib.sha256(data.tobytes()).digest()
        return data.dtype, data.shape, _key(held, contents, walk)
    return ()


def _attributes(value: Any) -> dict[str, Any]:
    """Returns what an object keeps in its dict, in its slots and in a dataclass's fields."""
    state: Any = object.__getstate__(value)
    found: dict[str, Any] = {}
    if hasattr(type(value), "__dataclass_fields__"):
        found = {field.name: getattr(value, field.name, ...) for field in dataclasses.fields(value)}
    if isinstance(value, defaultdict):
        found["default_factory"] = value.default_factory
    for part in state if type(state) is tuple else (state,):
        found.update(part or ())
    return found


def by_name(wrapper: Any) -> str | None:
    """The name to pickle `wrapper` by, if it took its function's place as a decorator."""
    with suppress(AttributeError, ImportError, ValueError):
        name: str = wrapper.__qualname__
        if pkgutil.resolve_name(f"{wrapper.__module__}:{name}") is wrapper:
            return name
    return None


def show(key: object) -> str:
    """Returns a short text for the value behind a key."""
    if type(key) is int or type(key) is str:
        key = type(key), key
    if type(key) is not tuple:
        return describe(key)
    if len(key) != 2 or not isinstance(key[0], type):
        return f"({', '.join(map(show, key[:8]))}{', ...' if len(key) > 8 else ''})"
    kind, content = key
    if kind is float:
        content = struct.unpack("d", content)[0]
    return f"{kind.__name__} {show(content) if type(content) is tuple else describe(content)}"
