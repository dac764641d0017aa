"""Tensors as the values of a graph's parameters."""

from __future__ import annotations

from devgraph.backend import Error
from devgraph.engine.replay import edits
from devgraph.engine.replay.bindings import Bindings, flatten
from devgraph.runtime import Buffer
from devgraph.runtime.arguments import is_tensor, within
from devgraph.runtime.sharing import homes, tensors

_PLAIN = frozenset([Buffer, float, int])


def share_values(bindings: Bindings, given: dict[str, object]) -> dict[str, object]:
    """Returns `given` with buffers in place of tensors. The device's lock need not be held."""
    recording = bindings.instance.recording
    for name, value in given.items():
        if type(value) in _PLAIN:
            continue
        if (param := recording.params.get(name)) is None:
            return share_values(bindings, flatten(recording, given))
        if param.root is None:
            continue
        try:
            before = bindings.values[name]
            if (buffer := tensors.share_plainly(bindings.queue, value, before)) is not None:
                given[name] = buffer
            elif is_tensor(value):
                if tensors.is_lazy(value) and name in bindings.instance.written:
                    raise tensors.immutable_error()
                given[name] = tensors.share(bindings.queue, value, before)
        except Error as error:
            raise within(bindings.where(name), error) from error.__cause__
    return given


def homes_with(bindings: Bindings, given: dict[str, object]) -> set[homes.Home]:
    """Returns the homes of the tensors that a replay with these values would use.

    They are found afresh only when they change. The caller holds the graph's lock until the values
    are bound.
    """
    bound = bindings.values
    if bindings.staged:
        edits.commit_all(bindings)
    for name, value in given.items():
        if homes.home_of(value) is not homes.home_of(bound.get(name)):
            bindings.homes = None
            return homes.homes_of((bound | given).values()) | bindings.instance.fixed_homes()
    if bindings.homes is None:
        bindings.homes = homes.homes_of(bound.values())
    return bindings.homes | bindings.instance.fixed_homes()
