"""Handing the memory of a compiled function's arguments over to its results."""

from __future__ import annotations

import inspect
import weakref
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from typing import cast

from devgraph.backend import ArgumentError, DeviceError, Error, KernelError
from devgraph.lazy.trace.array import Array, ArrayCore, new, with_core
from devgraph.lazy.trace.storage import Storage
from devgraph.lazy.transforms import evaluation
from devgraph.lazy.transforms.recipe_graph import Feed, RecipeGraph
from devgraph.runtime import Buffer, trees
from devgraph.runtime.layout import describe


def checked_names(function: Callable[..., object], donate: object) -> tuple[str, ...]:
    names = (donate,) if isinstance(donate, str) else donate
    if not isinstance(names, tuple | list | set | frozenset) or {*map(type, names)} - {str}:
        raise ArgumentError(
            f"lazy.compile: donate takes names of arguments, got {describe(donate)}"
        )
    try:
        params = inspect.signature(function).parameters if names else {}
    except ValueError as error:
        raise ArgumentError(f"lazy.compile: donate needs names of arguments: {error}") from None
    takes_any = any(param.kind is param.VAR_KEYWORD for param in params.values())
    if not takes_any and (unknown := sorted(set(names) - set(params))):
        raise ArgumentError(
            f"lazy.compile: cannot donate {unknown[0]!r}: the arguments are {', '.join(params)}"
        )
    return tuple(names)


def leaves_of(
    function: Callable[..., object], names: Sequence[str], structure: trees.Structure, count: int
) -> set[int]:
    """Which of the `count` leaves of a call lie in the arguments called `names`."""
    if not names:
        return set()
    args, kwargs = trees.unflatten(structure, iter(range(count)))
    try:
        arguments = kwargs | inspect.signature(function).bind(*args, **kwargs).arguments
    except TypeError as error:  # A decorator can make a function state another's signature.
        raise ArgumentError(f"lazy.compile: donate cannot name these arguments: {error}") from None
    return set(trees.flatten([arguments.get(name, ()) for name in names])[0])


def run(
    graph: RecipeGraph, feeds: list[Feed], donated: Mapping[int, Array], to: str
) -> list[Storage]:
    """Runs `graph`, and takes the value of each array in `donated`, which is keyed by its feed.

    An array owns its memory alone if letting go of its core frees the storage. A view, a pending
    result or another array would keep it alive, also from a reference cycle, and then the graph
    gets a copy. An array that `copy.copy` has returned stays as it is, and a twin is used up.
    """
    donated = {feed: with_core(a._core) if a._core.copied else a for feed, a in donated.items()}
    uses = Counter(map(id, feeds)) if graph.taken else {}
    shared: dict[int, Storage] = {}
    with evaluation.lock:
        taken = {feed: _watch(donated[feed], uses[id(feeds[feed])] > 1) for feed in graph.taken}
        # One at a time, so that two donated views of the same memory see each other.
        for feed, (_, watch) in taken.items():
            donated[feed]._core = used_up(donated[feed], to)
            if whole := watch():
                shared[feed] = whole
    try:
        for feed in shared:
            original = cast(Buffer, feeds[feed])
            feeds[feed] = copy = graph.device.empty(original.shape, original.dtype)
            graph.device.copy(copy, original)
        results = graph.run(feeds)
    except Error as error:
        if is_refusal(error, graph):
            for feed, (buffer, _) in taken.items():
                storage = Storage(buffer, shared.get(feed))
                donated[feed]._core = new(donated[feed]._core.spec, storage)._core
        raise
    with evaluation.lock:
        for feed in donated.keys() - taken.keys():
            donated[feed]._core = used_up(donated[feed], to)
    return results


def is_refusal(error: Error, graph: RecipeGraph) -> bool:
    """Whether `error` came before anything ran, so that the call can be taken back."""
    return not (graph.has_custom_call or isinstance(error, DeviceError | KernelError))


def _watch(array: Array, repeated: bool) -> tuple[Buffer, Callable[[], Storage | None]]:
    """The array's buffer, and a reference to all the memory that it lies in.

    The reference is weak unless that memory is known to be shared: by a Buffer that the user holds,
    or because the buffer is `repeated` among the arguments.
    """
    storage = array._core.storage
    if storage is None:
        array._core.raise_if_failed()
    assert storage is not None
    whole = storage.base or storage
    whole.loan = None  # The buffer must not go back to the pool that it came from.
    return storage.buffer, (lambda: whole) if repeated or whole.exposed else weakref.ref(whole)


def used_up(array: Array, to: str) -> ArrayCore:
    """The core that `array` is left with, which has no value."""
    core = ArrayCore()
    core.spec, core.donated_to = array._core.spec, to
    return core
