"""The optional graph half of the plugin contract."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any

from devgraph.backend.records import Dims, Node, Site

Setter = Callable[[Any], object]


class Exec(ABC):
    """An instantiated graph. Its methods name a node by its place in `all_nodes`.

    `set_*` stage a change and `set_params` commits one node's. A half-staged node may be invalid,
    and the engine commits everything before it launches. A commit affects later launches only.

    A staged value is written even if it equals the old one: an address may have been freed and
    handed out again. An exec may hold a freed address, but is never launched with one.

    Any staging or committing call may raise `UpdateRefused`. After that, or any other exception
    from one of them, the engine only closes the exec.
    """

    @abstractmethod
    def set_buf(self, node: int, position: int, address: int) -> None:
        """Stages one of a node's bufs."""

    @abstractmethod
    def set_val(self, node: int, position: int, value: bytes | int) -> None:
        """Stages one of a node's vals."""

    @abstractmethod
    def set_launch_dims(self, node: int, grid: Dims, block: Dims) -> None:
        """Stages a kernel's size: `grid` in work-groups, `block` in work-items."""

    @abstractmethod
    def set_params(self, node: int) -> None:
        """Commits what `set_*` staged for a node."""

    @abstractmethod
    def launch(self, wait: bool) -> float | None:
        """Queues one run, after all earlier work of the device and before all later work.

        With `wait`, returns when it has finished, with its device time in seconds if there is a
        timer. Ctrl-C ends that wait.
        """

    @abstractmethod
    def close(self) -> None:
        """Releases the graph. Its launches have finished."""

    def bind(self, sites: Sequence[Site]) -> Setter | None:
        """Returns a function that stages one value at all `sites`, with no Python work per site.

        The sites share a field and a kind of value: an address, bytes of one length, an int, or
        `(grid, block)`. `commit` follows the last setter of a patch. None makes the engine loop
        over `set_*` and `set_params`. Both ways of patching may be mixed, on one node too.
        """
        return None

    def commit(self) -> None:  # noqa: B027
        """Commits all that the setters from `bind` have staged."""


class Graphs(ABC):
    """What a device's graphs can hold. The engine makes up for whatever is switched off.

    Attributes:
        supports_copy: `Copy` nodes. Without them, copies run eagerly between smaller graphs.
        supports_memset: `Memset` nodes, likewise.
        supports_empty: `Empty` nodes. Without them, their edges go to their successors.
        supports_zero_size: Nodes for which `is_zero_sized` holds, when built or after a patch.
            They do nothing and keep their edges, and their addresses may be 0 or equal. Without
            this they arrive as `Empty`, and a patch to or from zero instantiates again.
        supports_control: `Loop` and `Branch` nodes, nested too. Without them, the engine reads
            their flags back and launches their bodies as graphs of their own.
        supports_child: `Child` nodes. Without them, foreign graphs are launched between ours.
        max_nodes: The most nodes in one graph, with those in bodies.
    """

    supports_copy: bool = True
    supports_memset: bool = True
    supports_empty: bool = True
    supports_zero_size: bool = False
    supports_control: bool = False
    supports_child: bool = False
    max_nodes: int | None = None

    @abstractmethod
    def build(self, nodes: Sequence[Node]) -> Exec:
        """Instantiates one or more nodes. Those with no path between them may run side by side.

        It may raise `UnsupportedError` for a loop or a branch that it cannot hold. The engine then
        drives the outermost ones itself, and puts the error's words in `graph.stats.reason`.
        """
