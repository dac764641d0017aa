"""Choosing devices by name."""

from __future__ import annotations

import os

from devgraph.backend import ArgumentError, UnavailableError
from devgraph.runtime.arguments import unknown, within
from devgraph.runtime.frontend import Device
from devgraph.runtime.group import DeviceGroup
from devgraph.runtime.layout import describe
from devgraph.runtime.plugins import BackendStatus, Entry, Registry

_registry = Registry()


def register(plugin: object) -> None:
    """Adds a plugin in this process. If it is broken, `backends()` says how."""
    _registry.register(plugin)


def backends() -> dict[str, BackendStatus]:
    """Opens every backend and returns each one's status."""
    return {
        name: BackendStatus(bool(_registry.open(entry)), entry.reason)
        for name, entry in _registry.entries().items()
    }


def devices(backend: str | None = None) -> DeviceGroup:
    """Returns all usable devices, or one backend's: none if that backend is unavailable."""
    entries = _registry.entries().values() if backend is None else [entry_of(backend)]
    return DeviceGroup(found for entry in entries for found in _registry.open(entry))


def device(name: str | Device | None = None) -> Device:
    """Returns the device called "cuda:1", or a backend's first.

    With no name: `$DEVGRAPH_DEVICE`, else the first GPU, else "cpu", else any device.
    """
    if isinstance(name, Device):
        return name
    if name is None:
        return _default()
    if not isinstance(name, str):
        raise ArgumentError(f"a device's name is a str such as 'cuda:0', got {describe(name)}")
    family, colon, index = name.partition(":")
    entry = entry_of(family)
    found = _registry.open(entry)
    if not found:
        raise UnavailableError(f"the {family} backend is unavailable: {entry.reason}")
    if not colon:
        return found[0]
    if not index.isdecimal() or len(index) > 20 or int(index) >= len(found):
        raise UnavailableError(unknown("device", name, (each.name for each in found)))
    return found[int(index)]


def entry_of(name: str) -> Entry:
    entries = _registry.entries()
    if not isinstance(name, str) or name not in entries:
        raise UnavailableError(unknown("backend", name, entries))
    return entries[name]


def _default() -> Device:
    if chosen := os.environ.get("DEVGRAPH_DEVICE", "").strip():
        try:
            return device(chosen)
        except UnavailableError as error:
            raise within("$DEVGRAPH_DEVICE", error) from None
    for entry in _registry.entries().values():
        for found in _registry.open(entry):
            if found.kind == "gpu":
                return found
    usable = devices()
    if not usable:
        reasons = "".join(f"\n  {name}: {status.reason}" for name, status in backends().items())
        raise UnavailableError(f"no device is available{reasons}")
    return next((found for found in usable if found._core.family == "cpu"), usable[0])
