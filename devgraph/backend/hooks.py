"""The pluggy hook through which plugins offer backends."""

from __future__ import annotations

from collections.abc import Sequence

import pluggy

from devgraph.backend.devices import Backend

hookspec = pluggy.HookspecMarker("devgraph")
hookimpl = pluggy.HookimplMarker("devgraph")


@hookspec
def devgraph_backends() -> Sequence[Backend]:  # type: ignore[empty-body]
    """Returns the plugin's backends. It must be quick and must not touch a driver."""
