"""The `kernel` decorator, and choosing a kernel's version for a call's arguments."""

from __future__ import annotations

import ast
import functools
from collections.abc import Callable, Hashable, Sequence
from types import FunctionType
from typing import NoReturn, cast

from devgraph.backend import ArgumentError, Error
from devgraph.lang import intrinsics
from devgraph.lang.captures import Captures, Elements, path_of
from devgraph.lang.captures import Function as Captured
from devgraph.lang.sources import definition_of, remember
from devgraph.runtime import Buffer, Device, Function, device
from devgraph.runtime.arguments import within
from devgraph.runtime.keys import by_name, key_of
from devgraph.runtime.layout import describe
from devgraph.runtime.outlines import GenericKernel, Kind, OutlinedFunction, kind_of

_MAX_VERSIONS = 64
_ATOMICS = (
    intrinsics.atomic_add,
    intrinsics.atomic_min,
    intrinsics.atomic_max,
    intrinsics.atomic_cas,
)


class PythonKernel(GenericKernel):
    """A kernel written in Python. It goes wherever a `Function` goes.

    Attributes:
        name: Its function's name.
    """

    def __init__(self, function: FunctionType) -> None:
        functools.update_wrapper(self, function)
        self.name = function.__name__
        self._core = _Versions(function)
        remember(function.__code__)

    def source(self, *args: object) -> str:
        """Returns its OpenCL C for these arguments. A NumPy array can stand for a buffer.

        The kernel there also takes what is captured, and then the lengths that it needs.
        """
        from devgraph.lang.compiling import Translated

        owners = (getattr(arg, "device", None) for arg in args)
        owner = next((each for each in owners if isinstance(each, Device)), None) or device()
        try:
            function, _ = self._core.specialize(owner, args)
        except ArgumentError as error:
            raise within(f"kernel {self.name}", error) from None
        return cast(Translated, function._core).text

    def __call__(self, *args: object, **keywords: object) -> NoReturn:
        raise ArgumentError(
            f"kernel {self.name} runs on a device: use device.launch({self.name}, ..., size=...) "
            "or a builder's add_kernel"
        )

    def __graph_key__(self) -> Hashable:
        return self._core.state()

    def __reduce__(self) -> str | tuple[object, ...]:
        return by_name(self) or (kernel, (self.__wrapped__,))

    def __repr__(self) -> str:
        return f"<Python kernel {self.name}>"


class _Versions:
    """One function's translations, by device, by what it captures and by its arguments' types."""

    def __init__(self, function: FunctionType) -> None:
        self._function = function
        self._made: dict[Hashable, Function] = {}
        self._last: Captures | None = None

    def _captures(self) -> Captures:
        if (captures := self._last) is None or not captures.is_current():
            captures = Captures(self._function)
            # It would keep captured buffers alive after the user has replaced them.
            self._last = None if captures.arguments else captures
        return captures

    def state(self) -> Hashable:
        captures = self._captures()
        return captures.key, *map(key_of, captures.arguments)

    def specialize(self, on: Device, args: Sequence[object]) -> tuple[Function, tuple[object, ...]]:
        captures, on = self._captures(), on._core.device
        code, defaults = captures.function.code, captures.function.defaults
        declared = code.co_varnames[: code.co_argcount]
        # A function with *args is refused when it is translated.
        if len(args) > len(declared) or not defaults.keys() >= {*declared[len(args) :]}:
            _check_function(captures.function)
            raise ArgumentError(
                f"expected {len(declared)} arguments ({', '.join(declared)}), got {len(args)}"
            )
        names, given = (*declared[: len(args)], *captures.names), (*args, *captures.arguments)
        kinds, queue = list[Kind](), on._core.queue
        try:
            for value in given:
                kinds.append(kind_of(value, queue))
        except Error as error:
            raise within(f"argument {len(kinds)} ({names[len(kinds)]})", error) from error.__cause__
        key = on, captures.key, *kinds
        if (function := self._made.get(key)) is None:
            # This loads the compiler, which defining a kernel need not.
            from devgraph.lang.compiling import Translated, Written
            from devgraph.lang.translation import Translation

            what = Translation(captures.function, names, tuple(kinds), len(args), on._core.info)
            function = self._made.setdefault(
                key, OutlinedFunction(Translated(on, Written.of(what)))
            )
            for old in list(self._made)[:-_MAX_VERSIONS]:
                self._made.pop(old, None)
        return function, given

    def arranged(self, bufs: Sequence[object], vals: Sequence[object]) -> list[object]:
        function = self._captures().function
        names = function.code.co_varnames[: function.code.co_argcount][: len(bufs) + len(vals)]
        if not (bufs and vals) or len(names) < len(bufs) + len(vals):
            return [*bufs, *vals]
        arrays = _array_parameters(function, []).intersection(names)
        if len(arrays) != len(bufs):
            listed = ", ".join(name for name in names if name in arrays)
            raise ArgumentError(
                f"expected {len(arrays)} bufs [{listed}], got {len(bufs)}; if another parameter "
                "is an array too, annotate it as NDArray"
            )
        rest = iter(vals), iter(bufs)
        return [next(rest[name in arrays]) for name in names]


def _check_function(function: Captured) -> None:
    """Raises `CompileError` if no arguments could suit it."""
    from devgraph.compiler.ir.types import Refusal
    from devgraph.compiler.locations import Location, error_at
    from devgraph.lang.statements import signature_of

    try:
        signature_of(function)
    except Refusal as refusal:
        at = Location(function.code.co_filename, function.code.co_firstlineno)
        raise error_at(at, str(refusal)) from None


def _array_parameters(function: Captured, callers: list[Captured]) -> set[str]:
    """Returns the names that a function, or a helper that it hands them to, uses as arrays."""
    found = {
        name
        for name, annotation in function.annotations.items()
        if isinstance(annotation, Elements) or annotation is Buffer
    }
    definition = definition_of(function.code)
    body = [] if isinstance(definition, str) or function in callers else definition.body
    for node in (each for statement in body for each in ast.walk(statement)):
        used: Sequence[ast.expr | None] = []
        match node:
            case ast.Subscript(slice=ast.Constant(value=str())):
                pass
            case ast.Subscript() | ast.Attribute(attr="shape" | "size" | "ndim"):
                used = [node.value]
            case ast.Call():
                callee = function.outer.get(path_of(node.func) or ())
                if isinstance(callee, Captured):
                    given = dict(zip(callee.code.co_varnames, node.args, strict=False))
                    given |= {str(each.arg): each.value for each in node.keywords}
                    used = [*map(given.get, _array_parameters(callee, [*callers, function]))]
                elif any(callee is each for each in (len, *_ATOMICS)):
                    used = node.args[:1]
        found.update(each.id for each in used if isinstance(each, ast.Name))
    return found


def kernel(function: Callable[..., object], /) -> PythonKernel:
    """Makes a kernel of a Python function. It is compiled on first use."""
    if not isinstance(function, FunctionType):
        raise ArgumentError(f"lang.kernel takes a plain Python function, got {describe(function)}")
    return PythonKernel(function)
