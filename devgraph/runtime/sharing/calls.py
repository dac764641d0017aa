"""Eager calls among other libraries: with their tensors, and inside their captures."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence

from devgraph.backend import Error
from devgraph.runtime.arguments import ReadOnly, is_tensor, within
from devgraph.runtime.buffer import Buffer
from devgraph.runtime.queue import Queue
from devgraph.runtime.sharing import homes, tensors


def call_with_tensors(
    queue: Queue,
    call: Callable[..., None],
    args: Sequence[object],
    writes: Mapping[int, bool],
    name: Callable[[int], str],
) -> None:
    """Makes an eager call again, with buffers in place of the tensors among its arguments.

    `writes` has each place that takes a buffer, and whether it is written. `name` names a place.
    """
    shared = list(args)
    for place, written in writes.items():
        given = args[place]
        tensor = given.buffer if type(given) is ReadOnly else given
        if is_tensor(tensor):
            try:
                if written and given is tensor and tensors.is_lazy(tensor):
                    raise tensors.immutable_error()
                shared[place] = tensors.share(queue, tensor)
            except Error as error:
                raise within(name(place), error) from error.__cause__
    homes.in_step(queue, homes.homes_of(shared), call, *shared)


def keep_if_captured(queue: Queue, args: Iterable[object], program: object = None) -> None:
    """If an eager call is about to join a capture, keeps each of its buffers until that is closed.

    Tensors are left to their own library, which may have them from the capture's own pool.
    """
    queue.check()
    if queue.capture():
        queue.captured.update(filter(None, [program]))
        for given in args:
            buffer = given.buffer if type(given) is ReadOnly else given
            if isinstance(buffer, Buffer) and type(buffer._core.memory) is not homes.Guest:
                buffer._core.memory.queue.captured.add(buffer._core.memory)
