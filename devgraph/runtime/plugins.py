"""Finding plugins and opening their backends, so that a broken one harms no other."""

from __future__ import annotations

import os
import re
from dataclasses import dataclass
from typing import Any

import pluggy

from devgraph.backend import API_VERSION, ArgumentError, Backend, UnavailableError, hooks
from devgraph.backend.locks import ReentrantLock
from devgraph.runtime.frontend import Device

_GROUP = "devgraph"
_NAME = re.compile(r"[a-z][a-z0-9_]*")


@dataclass(frozen=True)
class BackendStatus:
    """Whether a backend has devices and, if not, the reason and the cure."""

    available: bool
    reason: str | None = None


@dataclass
class Entry:
    """A backend, or the reason why a plugin gave none."""

    name: str
    backend: Backend | None
    reason: str | None = None
    devices: tuple[Device, ...] | None = None


def _blame(error: BaseException) -> str:
    return str(error) if isinstance(error, UnavailableError) else f"{type(error).__name__}: {error}"


class Registry:
    """All backends by name. Drivers are opened one by one, when first asked for."""

    def __init__(self) -> None:
        self._manager = pluggy.PluginManager(_GROUP)
        self._manager.add_hookspecs(hooks)
        self._entries: dict[str, Entry] = {}
        self._discovered = False
        self._lock = ReentrantLock()
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(after_in_child=self._after_fork)

    def _after_fork(self) -> None:
        self._lock = ReentrantLock()

    def entries(self) -> dict[str, Entry]:
        with self._lock:
            if not self._discovered:
                self._discover()
            return dict(self._entries)

    def register(self, plugin: object) -> None:
        with self._lock:
            self.entries()
            if any(plugin is each for each in self._manager.get_plugins()):
                return
            label = getattr(plugin, "__name__", type(plugin).__name__)
            # Pluggy compares plugins with ==, which an array answers with an array.
            if plugin is None or hasattr(plugin, "__array__") or not self._add(label, plugin):
                raise ArgumentError(
                    f"{label} is not a plugin: it needs a devgraph_backends() "
                    "marked with @devgraph.backend.hookimpl"
                )

    def open(self, entry: Entry) -> tuple[Device, ...]:
        """Returns the backend's devices; if there are none, `entry.reason` says why."""
        with self._lock:
            if entry.devices is None and entry.backend is not None:
                try:
                    drivers = enumerate(entry.backend.devices())
                    entry.devices = tuple(Device(entry.name, *found) for found in drivers)
                    entry.reason = None if entry.devices else "the backend found no device"
                except (Exception, SystemExit) as error:
                    entry.devices, entry.reason = (), _blame(error)
            return entry.devices or ()

    def _discover(self) -> None:
        # Pluggy's own loader stops at the first plugin that raises.
        from importlib.metadata import entry_points

        self._discovered = True
        try:
            points = entry_points(group=_GROUP)
            # devgraph's own backends come first, so that no other plugin can take their names.
            for point in sorted(
                points, key=lambda p: (not p.dist or p.dist.name != _GROUP, p.name)
            ):
                self._load(point)
        except BaseException:
            self._discovered = False
            raise

    def _load(self, point: Any) -> None:
        try:
            plugin = point.load()
        except (Exception, SystemExit) as error:
            self._report(point.name, point.value, f"failed to import: {_blame(error)}")
            return
        if not self._manager.is_registered(plugin) and not self._add(point.name, plugin):
            self._report(point.name, point.value, "has no devgraph_backends hook")

    def _add(self, label: str, plugin: object) -> bool:
        """Takes a plugin's backends; False if it has no hook."""
        try:
            self._manager.register(plugin, f"{label} {id(plugin)}")
            if not self._manager.get_hookcallers(plugin):
                self._manager.unregister(plugin)
                return False
            others = self._manager.get_plugins() - {plugin}
            for offered in self._manager.subset_hook_caller("devgraph_backends", others)():
                for backend in offered:
                    self._accept(label, backend)
        except (Exception, SystemExit) as error:
            if self._manager.is_registered(plugin):
                self._manager.unregister(plugin)
            self._report(label, label, f"failed in devgraph_backends: {_blame(error)}")
        return True

    def _accept(self, label: str, backend: Any) -> None:
        name, version = getattr(backend, "name", None), getattr(backend, "api_version", None)
        if not isinstance(name, str) or not _NAME.fullmatch(name):
            self._report(label, label, f"offers a backend with the unusable name {name!r}")
        elif version != API_VERSION:
            problem = f"has api_version {version!r}, and this devgraph has {API_VERSION}"
            self._report(name, label, f"{problem}; upgrade the older of the two")
        elif name in self._entries and self._entries[name].backend is not None:
            self._report(label, label, f"offers the name {name!r}, which is already in use")
        else:
            broken = self._entries.get(name)
            self._entries[name] = Entry(name, backend)
            if broken is not None:
                self._keep(broken)

    def _report(self, name: str, label: str, problem: str) -> None:
        self._keep(Entry(name, None, f"the plugin {label} {problem}"))

    def _keep(self, broken: Entry) -> None:
        """Lists a broken plugin under a name that hides no other entry."""
        name, count = broken.name, 1
        while name in self._entries:
            count += 1
            name = f"{broken.name} ({count})"
        self._entries[name] = broken
