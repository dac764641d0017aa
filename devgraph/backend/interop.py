"""The optional part of the plugin contract for devices with CUDA's or HIP's streams and graphs."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Sequence
from contextlib import AbstractContextManager

from devgraph.backend.records import Node


class ForeignGraph(ABC):
    """A graph that another library made. The core keeps that library's object alive.

    Attributes:
        why_not_child: Why it cannot be the graph of a `Child` node, or None if it can.
    """

    why_not_child: str | None

    @abstractmethod
    def launch(self) -> None:
        """Queues one run of it."""

    @abstractmethod
    def muted(self) -> AbstractContextManager[bool]:
        """Within `with`, a launch of its executable does nothing. Gives False if that cannot be."""

    @abstractmethod
    def close(self) -> None:
        """Releases what the backend has made for it. Its launches have finished."""


class Interop(ABC):
    """Keeps a device in step with other libraries. Streams and graphs go by the vendor's handles.

    The core holds the device's lock around `adopt` and `add_to_capture`, and may not otherwise.
    """

    @abstractmethod
    def holds(self, address: int) -> bool:
        """Whether an address lies in this device's memory."""

    @abstractmethod
    def follow(self, stream: int) -> bool:
        """Makes later work follow a stream's work so far, or returns False if it is capturing."""

    @abstractmethod
    def lend(self) -> AbstractContextManager[int]:
        """Gives a stream. What is put on it within `with` takes its place in the device's queue."""

    @abstractmethod
    def shielded(self, release: Callable[[], object]) -> None:
        """Calls `release` so that the destructors that it runs cannot ruin anyone's capture."""

    @abstractmethod
    def capture(self) -> Hashable | None:
        """Returns None, unless this thread is in `Device.on_stream` and that stream is capturing.

        The result is then equal for work that joins the same capture on the same stream. Launches,
        copies and fills join it, and whatever cannot raises `StateError` and leaves it unharmed.
        """

    @abstractmethod
    def add_to_capture(self, nodes: Sequence[Node]) -> Callable[[], object]:
        """Adds nodes that `Graphs.build` takes, none of size zero, to this thread's capture.

        Returns a function that releases whatever the backend has allocated for them. If it fails
        after adding some, it ruins the capture, so that those can never run.
        """

    @abstractmethod
    def adopt(self, graph: int, executable: int) -> ForeignGraph:
        """Returns a foreign graph, given its definition, its executable or both. 0 is neither."""
