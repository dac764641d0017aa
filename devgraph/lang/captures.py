"""Reads all that a kernel takes from outside: globals, closures, helpers, defaults, annotations.

The translator sees the outside only through a `Captures`, so two with equal keys give equal code.
"""

from __future__ import annotations

import ast
import builtins
import importlib
import operator
import sys
import typing
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import lru_cache, partial
from types import BuiltinFunctionType, CodeType, FunctionType, NoneType, UnionType
from typing import Any, NamedTuple

import numpy as np

from devgraph.lang.sources import Definition, definition_of
from devgraph.runtime import Buffer
from devgraph.runtime.arguments import ReadOnly, is_tensor
from devgraph.runtime.keys import key_of
from devgraph.runtime.layout import Symbolic
from devgraph.runtime.outlines import GenericKernel

Path = tuple[Any, ...]
"""A name, and the steps from it: the name of an attribute, or a tuple of one constant key."""

_ARGUMENTS = (Buffer, Symbolic, ReadOnly, np.void)
_SETTLED = (int, float, str, tuple, type, list, np.ndarray, np.generic, np.dtype)
_ABSENT: Any = object()
# The modules of the functions that the translator knows, or that `library` calls.
_OWN = ("devgraph.lang.intrinsics", "devgraph.lang.library", "devgraph.runtime.layout")


class Slot(NamedTuple):
    """Stands for something captured that becomes an argument."""

    place: int


class Missing(NamedTuple):
    """Stands for what could not be read, which is an error only if the kernel uses it."""

    why: str


class Items(NamedTuple):
    """A captured tuple, with the field names of a named one."""

    items: tuple[object, ...]
    names: tuple[str, ...]


class Elements(NamedTuple):
    """The annotation of an array, with the scalar types that its elements may have."""

    of: tuple[type, ...]


class Function:
    """A Python function with all that it took from outside, at one moment.

    Attributes:
        outer: The value of each path that its body reads.
        annotations: A type, an `Elements` or a `Missing` for parameters and for "return".
    """

    __slots__ = ("annotations", "code", "defaults", "is_own", "outer")

    def __init__(self, function: FunctionType) -> None:
        self.code, self.is_own = function.__code__, _is_own(function)
        self.outer: dict[Path, object] = {}
        self.defaults: dict[str, object] = {}
        self.annotations: dict[str, object] = {}


class Captures:
    """What a function and all the helpers that it names see now.

    Attributes:
        key: Covers all but the values of `arguments`.
        arguments: The captured buffers, parameters and structs, which `Slot`s number.
        names: What the source calls each of those.
    """

    def __init__(self, function: FunctionType) -> None:
        self.arguments: list[object] = []
        self.names: list[str] = []
        self._key: list[object] = []
        self._seen: dict[int, tuple[int, object, object]] = {}
        self._todo: list[tuple[FunctionType, Function]] = []
        self._reads: list[Callable[[], object]] = []
        self._results: list[object] = []
        self._mutable: list[object] = []
        self.function = self._function(function)
        for each in self._todo:
            self._read(*each)
        self.key = tuple(self._key)

    def _function(self, function: FunctionType) -> Function:
        self._todo.append((function, held := Function(function)))
        self._seen[id(function)] = len(self._seen), function, held
        return held

    def is_current(self) -> bool:
        """Whether each read would give the same object again. That is quicker than a new key."""
        try:
            return all(map(operator.is_, map(operator.call, self._reads), self._results))
        except Exception:
            return False

    def _watched(self, read: Callable[..., Any], *args: object) -> Any:
        """Makes a read, and notes it for `is_current`."""
        self._reads.append(partial(read, *args))
        self._results.append(_ABSENT)
        self._results[-1] = result = read(*args)
        return result

    def _entries(self, function: FunctionType, attribute: str) -> dict[str, object]:
        if (held := self._watched(getattr, function, attribute)) is None:
            return {}
        self._watched(len, held)
        return {name: self._watched(operator.getitem, held, name) for name in held}

    def _read(self, function: FunctionType, held: Function) -> None:
        code = self._watched(getattr, function, "__code__")
        if isinstance(definition := definition_of(code), str):
            self._watched(definition_of, code)  # Its file may be put right.
        self._key.append(definition)
        for path in () if isinstance(definition, str) else _outer_paths(code, definition):
            path, value = self._follow(function, path)
            self._key.append(len(path))
            held.outer[path] = self._freeze(value, path)
        defaults = self._entries(function, "__kwdefaults__")
        if last := self._watched(getattr, function, "__defaults__"):
            names = code.co_varnames[: code.co_argcount]
            defaults.update(zip(names[::-1], last[::-1], strict=False))
        for name, value in defaults.items():
            self._key.append(name)
            held.defaults[name] = self._freeze(value, (name,))
        # `functools.wraps` gives a wrapper the annotations of another function.
        if not (held.is_own or hasattr(function, "__wrapped__")):
            held.annotations = self._annotations(function)
            self._key += held.annotations.items()

    def _follow(self, function: FunctionType, path: Path) -> tuple[Path, object]:
        """Returns as much of a path as is read outside the kernel, and the value there."""
        name, free = path[0], function.__code__.co_freevars
        if name in free:
            cell = (function.__closure__ or ())[free.index(name)]
            value = _ABSENT
            with suppress(ValueError):
                value = self._watched(getattr, cell, "cell_contents")
        elif (value := self._watched(function.__globals__.get, name, _ABSENT)) is _ABSENT:
            value = self._watched(getattr, builtins, name, _ABSENT)
        if value is _ABSENT:
            return path[:1], Missing(f"name {name!r} is not defined")
        for count, step in enumerate(path[1:], 1):
            is_attribute = type(step) is str
            if is_argument(value) if is_attribute else not isinstance(value, Mapping):
                return path[:count], value
            try:
                read = (getattr, value, step) if is_attribute else (operator.getitem, value, *step)
                value = self._watched(*read)
            except Exception as error:
                return path[: count + 1], Missing(f"it raises {type(error).__name__}: {error}")
        return path, value

    def _annotations(self, function: FunctionType) -> dict[str, object]:
        try:
            given = self._entries(function, "__annotations__")
        except NameError:
            # From Python 3.14 on they are evaluated only now, and a name may be for mypy alone.
            if sys.version_info < (3, 14):
                raise
            library = importlib.import_module("annotationlib")
            given = library.get_annotations(function, format=library.Format.FORWARDREF)
        found: dict[str, object] = {}
        for name, annotation in given.items():
            try:
                match self._choices(annotation, function):
                    case [type() as only] if only is not np.ndarray:
                        found[name] = only
                    case [only] if getattr(only, "__name__", "") in ("ndarray", "NDArray"):
                        found[name] = self._elements(only, function)
            except Exception as error:
                found[name] = Missing(str(error))
        return found

    def _choices(self, annotation: Any, function: FunctionType) -> list[Any]:
        """Returns the types that an annotation allows, other than `None`."""
        origin, args = typing.get_origin(annotation), typing.get_args(annotation)
        if isinstance(text := getattr(annotation, "__forward_arg__", annotation), str):
            args = (self._watched(eval, _expression(text), function.__globals__),)
        elif type(annotation).__name__ == "TypeAliasType" and not annotation.__type_params__:
            args = (annotation.__value__,)
        elif origin is typing.Annotated:
            args = args[:1]
        elif origin not in (typing.Union, UnionType):
            return [] if annotation is None or annotation is NoneType else [annotation]
        return [each for arg in args for each in self._choices(arg, function)]

    def _elements(self, array: object, function: FunctionType) -> Elements:
        """The type is the last argument, in `NDArray[t]` as in `ndarray[shape, dtype[t]]`."""
        args = typing.get_args(array)[-1:]
        if args and typing.get_origin(args[0]) is np.dtype:
            args = typing.get_args(args[0])
        choices = [each for arg in args for each in self._choices(arg, function)]
        kinds = tuple(typing.get_origin(each) or each for each in choices)
        known = kinds and all(isinstance(k, type) and issubclass(k, np.generic) for k in kinds)
        return Elements(kinds if known else (np.generic,))

    def _freeze(self, value: Any, path: Path) -> object:
        """Returns what the translator gets for a value, and adds it to the key."""
        kind = type(value)
        if isinstance(value, GenericKernel):
            return self._freeze(value.__wrapped__, path)
        if kind is BuiltinFunctionType or (kind is FunctionType and _is_own(value)):
            self._key.append(value)
        elif id(value) in self._seen:
            number, _, held = self._seen[id(value)]
            self._key.append((Slot, number))
            return held
        elif kind is FunctionType:
            return self._function(value)
        elif isinstance(value, tuple) and kind is not Missing:
            names = getattr(kind, "_fields", ())
            self._key.append((len(value), names))
            return Items(tuple([self._freeze(item, path) for item in value]), names)
        elif is_argument(value):
            slot = Slot(len(self.arguments))
            self._seen[id(value)] = len(self._seen), value, slot
            self._key.append(Slot)
            self.arguments.append(value)
            self.names.append(".".join(step for step in path if type(step) is str))
            return slot
        else:
            self._key.append((kind, key_of(value)))
            if _may_change(value):
                # A kernel cannot look inside it, but can test it and compare it with another.
                tests = [(operator.truth,), *((operator.eq, other) for other in self._mutable)]
                self._key += [self._watched(_holds, *test, value) for test in tests]
                self._mutable.append(value)
        return value


def _may_change(value: object) -> bool:
    """Whether its truth or its `==` may change. The translator refuses arrays and lists."""
    kind = type(value)
    if value is None or isinstance(value, _SETTLED):
        return False
    return kind.__hash__ is None or hasattr(kind, "__bool__") or hasattr(kind, "__len__")


def _holds(test: Callable[..., object], *operands: object) -> bool:
    with suppress(Exception):
        return test(*operands) is True
    return False


def _is_own(function: FunctionType) -> bool:
    return function.__globals__.get("__name__") in _OWN


def is_argument(value: object) -> bool:
    return isinstance(value, _ARGUMENTS) or is_tensor(value)


def path_of(node: ast.AST) -> Path | None:
    """Returns the path that an expression such as `config.sizes["x"]` is, if it is one."""
    steps: list[object] = []
    while isinstance(node, ast.Attribute | ast.Subscript):
        if isinstance(node, ast.Attribute):
            steps.append(node.attr)
        elif isinstance(node.slice, ast.Constant):
            steps.append((node.slice.value,))
        else:
            return None
        node = node.value
    return (node.id, *reversed(steps)) if isinstance(node, ast.Name) else None


@lru_cache(maxsize=1024)
def _outer_paths(code: CodeType, found: Definition) -> tuple[Path, ...]:
    paths: dict[Path, None] = {}
    own, todo = {*code.co_varnames, *code.co_cellvars}, list[ast.AST](found.body[::-1])
    while todo:
        if (path := path_of(node := todo.pop())) is None:
            todo += list(ast.iter_child_nodes(node))[::-1]
        elif path[0] not in own:
            paths[path] = None
    return tuple(paths)


@lru_cache(maxsize=256)
def _expression(text: str) -> CodeType:
    return compile(text, "<annotation>", "eval")
