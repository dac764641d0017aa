"""Handing the memory of a compiled function's arguments over to its results."""

from __future__ import annotations

import inspect
import weakref
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from typing import cast

from devgraph.backend import ArgumentError, DeviceError, Error, KernelError
from devgraph.lazy.trace.array import Array, ArrayCore, new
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
    arguments = kwargs | inspect.signature(function).bind(*args, **kwargs).arguments
    return set(trees.flatten([arguments.get(name, ()) for name in names])[0])


def run(
    graph: RecipeGraph, feeds: list[Feed], donated: Mapping[int, Array], to: str
) -> list[Storage]:
    """Runs `graph`, and takes the value of each array in `donated`, which is keyed by its feed.

    An array owns its memory alone if letting go of its core frees the storage. A view, a pending
    result or another array would keep it alive, also from a reference cycle, and then the graph
    gets a copy.
    """
    taken = {feed: donated[feed] for feed in graph.taken}
    uses = Counter(map(id, feeds)) if taken else {}
    buffers = {feed: cast(Buffer, feeds[feed]) for feed in taken}
    with evaluation.lock:
        watched = {feed: weakref.ref(_whole(array)) for feed, array in taken.items()}
        # A Buffer that the user holds shares memory too, and so does a second use in this call.
        held = [
            _whole(a) for feed, a in taken.items() if uses[id(feeds[feed])] > 1 or _whole(a).exposed
        ]
        for array in taken.values():
            _empty(array, to)
        shared = {feed: whole for feed, watch in watched.items() if (whole := watch()) is not None}
    del held
    try:
        for feed in shared:
            feeds[feed] = copy = graph.device.empty(buffers[feed].shape, buffers[feed].dtype)
            graph.device.copy(copy, buffers[feed])
        results = graph.run(feeds)
    except Error as error:
        # Any other error comes before anything runs, so the call can be taken back.
        if not (graph.has_custom_call or isinstance(error, DeviceError | KernelError)):
            for feed, array in taken.items():
                array._core = new(array._core.spec, Storage(buffers[feed], shared.get(feed)))._core
        raise
    with evaluation.lock:
        for feed in donated.keys() - taken.keys():
            _empty(donated[feed], to)
    return results


def _whole(array: Array) -> Storage:
    """The storage of all the memory that an array lies in."""
    array._core.raise_if_failed()
    storage = array._core.storage
    assert storage is not None
    whole = storage.base or storage
    whole.loan = None  # The buffer must not go back to the pool that it came from.
    return whole


def _empty(array: Array, to: str) -> None:
    core = ArrayCore()
    core.spec, core.donated_to = array._core.spec, to
    array._core = core
