"""The public graph: replaying, patching and inspecting."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, ClassVar, NoReturn, Protocol, Self, TypeVar

from devgraph.backend import ArgumentError, Error, RaceError, StateError
from devgraph.builder import drawing
from devgraph.builder.profiling import Profile
from devgraph.builder.stats import GraphStats, stats_of
from devgraph.engine.ir.blocks import read_records
from devgraph.engine.ir.ops.base import Record
from devgraph.engine.ir.recording import Bound, Recording, check_device
from devgraph.engine.ir.views import Root, View, settle
from devgraph.engine.replay import edits
from devgraph.engine.replay.bindings import Bindings
from devgraph.engine.replay.capturing import Captured
from devgraph.engine.replay.instance import Instance
from devgraph.engine.replay.listing import NodeList
from devgraph.engine.replay.pausing import reentry_error, replay_in_steps
from devgraph.engine.replay.sharing import homes_with, share_values
from devgraph.engine.replay.stepping import Stepper
from devgraph.runtime import Buffer, Device
from devgraph.runtime.arguments import ReadOnly, TensorGiven, is_tensor, unknown, within
from devgraph.runtime.eager import debug_mode
from devgraph.runtime.layout import as_flag
from devgraph.runtime.messages import bad_input
from devgraph.runtime.scalars import plain
from devgraph.runtime.sharing import homes, tensors

if TYPE_CHECKING:
    from devgraph.engine.replay.checking import Checker

_T = TypeVar("_T")


class _Create(Protocol):
    def __call__(
        self,
        device: Device,
        record: Callable[..., object],
        /,
        *inputs: object,
        cache: Any = None,
        merge: bool = False,
    ) -> Graph: ...


class Graph:
    """Recorded work, ready to replay. A builder, `build`, `Graph.create` and `load` make one.

    A replay leaves the bytes that running the nodes one at a time, in recorded order, would
    leave. A graph keeps all that it uses alive, and threads may share it.

    Attributes:
        device: Where it runs.
    """

    __slots__ = (
        "__weakref__",
        "_captured",
        "_checkers",
        "_checks",
        "_core",
        "_debug",
        "_final",
        "_launches",
        "_listing",
        "_queue",
        "_turn",
        "_wary",
        "device",
    )
    create: ClassVar[_Create]
    """It records with a builder, and builders make graphs. So `creating.py` defines it."""

    def __init__(self, bindings: Bindings) -> None:
        if not isinstance(bindings, Bindings):
            raise ArgumentError("graphs come from build, GraphBuilder.build and Graph.create")
        self.device = bindings.instance.recording.device
        mode = debug_mode()
        self._debug, self._checks = bool(mode), mode == "check"
        self._checkers: dict[bool, Checker] = {}
        self._queue, self._turn = bindings.queue, bindings.instance.turn
        self._core: Bindings | None = bindings
        self._listing: NodeList | None = None
        self._final: GraphStats | None = None
        self._launches = 0
        self._captured: Captured | None = None
        # Whether a replay may have more to do than patch and launch. It is never cleared.
        self._wary = bool(self._turn or self._debug)
        if self._queue.has_guests and not self._wary:
            self._wary = bool(locked(self, homes_with, {}))

    @property
    def debug(self) -> bool:
        """Whether to replay node by node and wait for each, so that a device fault names its node.

        `$DEVGRAPH_DEBUG=1` sets it on every new graph. So does `$DEVGRAPH_DEBUG=check`, and such a
        replay is then a `check`.
        """
        return self._debug

    @debug.setter
    def debug(self, value: bool) -> None:
        self._wary, self._debug = self._wary or bool(value), value

    def replay(self, /, *, wait: bool = False, **values: object) -> float | None:
        """Patches the named parameters and launches, as one step. The values persist.

        With `wait`, returns the device time in seconds, or None if the backend has no timer.
        """
        if wait is not False and wait is not True:
            wait = as_flag(wait, "wait")
        queue = self._queue
        if self._wary or queue.borrowers:
            values = share_values(self._core or bindings_of(self), values)
            if self._turn or self._debug or queue.borrowers or queue.has_guests:
                return self._replay_warily(values, wait, self._stepper())
        try:
            with queue.lock:
                bindings = self._core or bindings_of(self)
                instance = bindings.instance
                if instance.owner is not bindings.token or bindings.epoch != queue.epoch:
                    self._listing = None
                    if bindings.staged:
                        edits.commit_all(bindings)
                    bindings.apply(values)
                elif values:
                    self._listing = None
                    if (updated := instance.patch_fast(bindings.values, values)) is None:
                        bindings.apply_and_learn(values)
                    else:
                        bindings.node_updates += updated
                seconds = instance.loaded.launch(wait)  # type: ignore[union-attr]
                self._launches += 1
        except TensorGiven:
            self._wary = True
        else:
            if queue.pending:
                queue.synchronize() if wait else queue.reap()
            return seconds
        return self.replay(wait=wait, **values)

    def _stepper(self) -> Stepper | None:
        if not self._debug:
            return None
        return self._checker(False) if self._checks else Stepper()

    def _checker(self, nan: bool) -> Checker:
        from devgraph.engine.replay.checking import Checker  # It loads the compiler.

        self._queue.check()
        block = bindings_of(self).instance.recording.block
        checker = self._checkers.get(nan) or Checker(self._queue, nan)
        self._checkers[nan] = checker
        checker.prepare(block[:])
        return checker

    def _replay_warily(
        self, values: dict[str, object], wait: bool, stepper: Stepper | None
    ) -> float | None:
        queue = self._queue
        if queue.forked:  # The turn may belong to a thread that this process does not have.
            queue.check()
        with self._turn or queue.lock:
            if queue.has_guests and (found := locked(self, homes_with, values)):
                seconds = homes.in_step(queue, found, self._run, values, wait, stepper)
            else:
                seconds = self._run(values, wait, stepper)
        if queue.pending:
            queue.synchronize() if wait else queue.reap()
        return seconds

    def _run(self, values: dict[str, object], wait: bool, stepper: Stepper | None) -> float | None:
        self._listing = None
        if self._queue.borrowers and (capture := self._queue.capture()) is not None:
            self._captured = self._captured or Captured(self._queue)
            return locked(self, self._captured.join, values, wait, capture)
        seconds = replay_in_steps(self._core or bindings_of(self), values, wait, stepper)
        self._launches += 1
        return seconds

    def launch(self, wait: bool = False) -> float | None:
        """Commits whatever is staged, checks for races, and replays."""
        return self.replay(wait=wait)

    def set_buf(self, node: int, position: int, buffer: object) -> None:
        """Stages one of a node's bufs. On a copy, 0 is dest and 1 is src."""
        if self._checkers:
            self._checkers.clear()  # They would keep the old buffer alive.
        if type(buffer) is Buffer or not is_tensor(
            buffer.buffer if type(buffer) is ReadOnly else buffer
        ):
            return locked(self, edits.set_buf, node, position, buffer)
        place = locked(self, edits.name_buf, node, position)
        try:
            shared = tensors.share_argument(self._queue, buffer)
        except Error as error:
            raise within(place, error) from error.__cause__
        self._wary = True
        locked(self, edits.set_buf, node, position, shared, tensors.is_lazy(buffer))

    def set_val(self, node: int, position: int, value: object) -> None:
        """Stages one of a node's vals. A copy's nbytes and a memset's value are val 0."""
        locked(self, edits.set_val, node, position, value)

    def set_launch_dims(
        self, node: int, grid: object = None, block: object = None, *, size: object = None
    ) -> None:
        """Stages a kernel's `grid` in work-groups or `size` in work-items, its `block`, or both."""
        locked(self, edits.set_launch_dims, node, grid, block, size)

    def set_params(self, node: int) -> None:
        """Commits what is staged for a node. If that does not fit together, it is dropped."""
        locked(self, self._commit, node)

    def _commit(self, bindings: Bindings, node: int) -> None:
        self._listing = None
        edits.commit(bindings, node)

    @property
    def nodes(self) -> Sequence[Record]:
        """The nodes with their committed values and sufficient `deps`, then the engine's joins."""
        return self._nodes()

    @property
    def params(self) -> Mapping[str, Any]:
        """A read-only view of each parameter's present value, by its name."""
        bindings_of(self)
        return _Params(self)

    @property
    def outputs(self) -> tuple[Buffer, ...]:
        """The buffers given to `add_output`."""
        return locked(self, self._outputs)

    def _outputs(self, bindings: Bindings) -> tuple[Buffer, ...]:
        outputs, roots = bindings.instance.recording.outputs, bindings.roots()
        return tuple(self._output(o, roots) if isinstance(o, View) else o for o in outputs)

    def _output(self, view: View, roots: dict[Root, Buffer]) -> Buffer:
        base = roots[view.root] if isinstance(view.root, Root) else view.root
        if isinstance(view.root, Root) and view.span is view.root.cell:
            return settle(view, base, base._core.span)
        return settle(view, base, self._settled().values[view.span.index])

    @property
    def stats(self) -> GraphStats:
        with self._queue.lock:
            return self._final or stats_of(bindings_of(self), self._launches)

    def why_not_merged(self, node: int, *inside: int) -> str | None:
        """Says why a node is not in one dispatch with the node before it, or returns None if it is.

        `inside` are the indices that lead to a node in a body. A branch's `otherwise` counts on
        from the end of its `then`.
        """
        return self._nodes().why_not_merged((node, *inside))

    def to_dot(self) -> str:
        """Returns a Graphviz drawing of the nodes, with their names, sizes, edges and runs."""
        return drawing.to_dot(self._nodes())

    def _repr_svg_(self) -> str | None:
        return None if self.closed else drawing.to_svg(self._nodes())

    def profile(self) -> Profile:
        """Replays once, node by node, and returns each node's time and the critical path."""
        self._queue.check()
        stepper = Stepper()
        with self._turn or self._queue.lock:
            locked(self, edits.commit_all)
            nodes = self._nodes()
            self._replay_warily({}, True, stepper)
        return Profile(self.device.name, nodes, stepper.timings)

    def check(self, nan: bool = False) -> list[int]:
        """Replays once, node by node, and raises `KernelError` at a kernel's first fault.

        That is an access out of bounds, a write through a read-only argument, a read of unwritten
        scratch, a failed `assert` or, with `nan`, a new NaN that is stored. Returns the indices of
        the nodes that are, or hold, a kernel that could not be checked.
        """
        nan = as_flag(nan, "nan")
        if self._queue.capture() is not None:
            raise StateError(
                "the stream is capturing a graph, and a check has to wait for its kernels; "
                "check before or after the capture"
            )
        checker = self._checker(nan)
        with self._turn or self._queue.lock:
            self._replay_warily({}, False, checker)
            return checker.unchecked

    def save(self, path: str | os.PathLike[str]) -> None:
        """Stores the graph, its kernels and the present contents of its buffers, for `load`.

        Staged edits are committed first. If this fails or is killed, an older file stays whole.
        """
        from devgraph.builder.stored import archive, saving

        path, queue = archive.as_path(path), self._queue
        queue.check()
        with self._turn or queue.lock:
            found = locked(self, homes_with, {}) if queue.has_guests else ()
            homes.in_step(queue, found, locked, self, saving.save, path)

    @property
    def closed(self) -> bool:
        return self._core is None

    def close(self) -> None:
        """Lets go of all that the graph holds. Launches in flight still finish."""
        with self._queue.lock:
            if self._core is not None:
                self._final = self.stats
                self._queue.captured.discard(self._captured)
                self._core = self._listing = self._captured = None
                self._checkers.clear()
        self._queue.reap()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    def _settled(self) -> Instance:
        """Puts this graph's committed values in place, and leaves staged edits staged."""
        bindings = bindings_of(self)
        if not bindings.in_place:
            self._listing = None
            bindings.apply({})
        return bindings.instance

    def _nodes(self) -> NodeList:
        return locked(self, self._list)

    def _list(self, bindings: Bindings) -> NodeList:
        try:
            self._settled()
        except RaceError:
            # An edit's race is for the launch to report. The nodes help to find it.
            if bindings.shared or not bindings.instance.schedule.deps:
                raise
        if self._listing is None:
            self._listing = NodeList(bindings)
        return self._listing

    def __reduce__(self) -> NoReturn:
        raise ArgumentError("a graph cannot be pickled or copied; use its save, and devgraph.load")

    def __repr__(self) -> str:
        core = self._core
        size = "closed" if core is None else f"{len(core.instance.recording.block)} nodes"
        return f"<Graph on {self.device.name}, {size}>"


class _Params(Mapping[str, Any]):
    def __init__(self, graph: Graph) -> None:
        self._graph = graph

    def __getitem__(self, name: str) -> Any:
        values = bindings_of(self._graph).values
        if not isinstance(name, str) or name not in values:
            raise bad_input(KeyError, unknown("parameter", name, self))
        return plain(values[name])  # A struct can be changed in place, so it is copied.

    def __contains__(self, name: object) -> bool:
        return isinstance(name, str) and name in bindings_of(self._graph).values

    def __iter__(self) -> Iterator[str]:
        return iter([key for key in bindings_of(self._graph).values if isinstance(key, str)])

    def __len__(self) -> int:
        return sum(1 for _ in self)

    def __repr__(self) -> str:
        return repr(dict(self))


def bindings_of(graph: Graph) -> Bindings:
    if graph._core is None:
        raise StateError("the graph is closed")
    return graph._core


def locked(graph: Graph, work: Callable[..., _T], *args: object) -> _T:
    """Returns `work(bindings, *args)`, called while nothing else uses the graph's instance."""
    bindings = graph._core or bindings_of(graph)
    queue, turn = bindings.queue, bindings.instance.turn
    if turn is None:
        with queue.lock:
            return work(graph._core or bindings_of(graph), *args)
    queue.check()
    with turn, queue.lock:
        if bindings.instance in queue.replays:
            raise reentry_error()
        return work(graph._core or bindings_of(graph), *args)


def graph_of(recording: Recording, values: Bound) -> Graph:
    """Checks and instantiates a recording."""
    bindings = Bindings(Instance(recording), values, shared=False)
    with bindings.queue.lock:
        bindings.apply({})
    return Graph(bindings)


def build(
    device: Device, nodes: Iterable[Record], *, check_races: bool = True, merge: bool = False
) -> Graph:
    """Returns the graph of a list of records, such as `Kernel`, `Copy` and `While`."""
    recording = Recording(check_device(device), check_races=as_flag(check_races, "check_races"))
    recording.merge = as_flag(merge, "merge")
    recording.block = read_records(nodes, recording.table, device)
    return graph_of(recording, {})


def load(path: str | os.PathLike[str], device: Device | None = None) -> Graph:
    """Returns the graph that `Graph.save` stored, with new buffers, on `device` or the default one.

    The file holds code that will run, some of it at once, so load only what you trust.
    """
    from devgraph.builder.stored import archive, loading

    return loading.load(archive.as_path(path), device, graph_of)
