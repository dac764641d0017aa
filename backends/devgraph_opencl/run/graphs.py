"""Graphs: prepared commands, their setters, and the choice of a submitter."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import pyopencl as cl

from devgraph.backend import DeviceError, Dims, Exec, Field, Graphs, Node, Setter, Site
from devgraph_opencl.compile.compiler import OpenCLCompiler
from devgraph_opencl.drivers import has_worker_threads
from devgraph_opencl.run.command_buffers import (
    CommandBufferSubmitter,
    can_record,
    has_command_buffers,
)
from devgraph_opencl.run.commands import Commands
from devgraph_opencl.run.fills import OpenCLFills
from devgraph_opencl.run.lanes import lane_submitter
from devgraph_opencl.run.memory import OpenCLMemory
from devgraph_opencl.run.queues import OpenCLQueue
from devgraph_opencl.run.setters import make_setter
from devgraph_opencl.run.submitters import HeldSubmitter, LoopSubmitter
from devgraph_opencl.run.tuning import Trial

# The values of $DEVGRAPH_OPENCL_REPLAY. All but "auto" name a submitter.
REPLAYS = ("auto", "loop", "gated", "lanes", "command_buffer")
_MAX_LANES = 8
# PoCL records a command buffer in quadratic time, and held commands all take memory at once.
_MAX_RECORDED = 1024
_MAX_HELD = 4096
_MIN_TUNED = 2
# From this many commands on, holding them back usually wins, so the others must beat that.
_HOLDING_PAYS = 32


class Parts(NamedTuple):
    """All of a device that needs a context, and so is made at its first use."""

    queue: OpenCLQueue
    memory: OpenCLMemory
    fills: OpenCLFills
    compiler: OpenCLCompiler


class OpenCLGraphs(Graphs):
    supports_zero_size = True

    def __init__(self, parts: Callable[[], Parts], replay: str) -> None:
        self._parts = parts
        self._replay = replay

    def build(self, nodes: Sequence[Node]) -> OpenCLExec:
        queue, memory, fills, _ = self._parts()
        commands = Commands(nodes, queue.handle, memory, fills)
        makers = self._makers(queue, commands, nodes)
        if self._replay != "auto":
            name = self._replay if self._replay in makers else "loop"
            makers = {name: makers[name]}
        elif len(commands) < _MIN_TUNED or not queue.timed:
            makers = {"loop": makers["loop"]}
        elif len(commands) >= _HOLDING_PAYS and "gated" in makers:
            makers = {"gated": makers["gated"], **makers}
        return OpenCLExec(queue, commands, makers)

    def _makers(
        self, queue: OpenCLQueue, commands: Commands, nodes: Sequence[Node]
    ) -> dict[str, Callable[[], LoopSubmitter]]:
        """Returns the submitters that can run this graph here, the plain loop first."""
        device = queue.device
        makers: dict[str, Callable[[], LoopSubmitter]] = {
            "loop": partial(LoopSubmitter, queue, commands)
        }
        if has_worker_threads(device) and len(commands) <= _MAX_HELD:
            makers["gated"] = partial(HeldSubmitter, queue, commands)
        # OpenCL leaves it undefined for two queues to write one buffer, even in separate ranges.
        # It is safe on a CPU, which keeps only one copy of each buffer.
        is_chain = all(index - 1 in node.deps for index, node in enumerate(nodes) if index)
        if not is_chain and device.type & cl.device_type.CPU and device.max_compute_units > 1:
            deps = [node.deps for node in nodes]
            count = min(device.max_compute_units, _MAX_LANES)
            # This takes Python work for each node, which must not be left for a replay.
            if lanes := lane_submitter(queue, commands, deps, count):
                makers["lanes"] = lambda: lanes
        if len(commands) <= _MAX_RECORDED and has_command_buffers(device) and can_record(commands):
            makers["command_buffer"] = partial(CommandBufferSubmitter, queue, commands)
        return makers


class OpenCLExec(Exec):
    """A graph whose patches go straight to its commands, which only the next launch reads.

    Attributes:
        submitter_name: The submitter of the latest launch, or of the first if none has been.
    """

    def __init__(
        self, queue: OpenCLQueue, commands: Commands, makers: dict[str, Callable[[], LoopSubmitter]]
    ) -> None:
        self._queue = queue
        self._commands = commands
        self._size = len(commands) + 1
        self._makers = makers
        self._setters: dict[Site, Setter] = {}
        self._patched = False
        self._untried = commands.untried()
        self._trial = Trial(list(makers)) if len(makers) > 1 else None
        self.submitter_name = self._default = next(iter(makers))
        try:
            self._submitter = makers[self.submitter_name]()
        except BaseException:
            commands.close()
            raise
        self._submitters = {self.submitter_name: self._submitter}
        self._submitter.enter()

    def set_buf(self, node: int, position: int, address: int) -> None:
        self._set(node, "buf", position, address)

    def set_val(self, node: int, position: int, value: bytes | int) -> None:
        self._set(node, "val", position, value)

    def set_launch_dims(self, node: int, grid: Dims, block: Dims) -> None:
        self._set(node, "dims", 0, (grid, block))

    def _set(self, node: int, field: Field, position: int, value: object) -> None:
        site = Site(node, field, position)
        if site not in self._setters:
            self._setters[site] = self.bind([site])
        self._setters[site](value)

    def bind(self, sites: Sequence[Site]) -> Setter:
        return make_setter(self._commands, sites)

    def set_params(self, node: int) -> None:
        self._patched = True

    def commit(self) -> None:
        self._patched = True

    def launch(self, wait: bool) -> float | None:
        if self._patched:
            self._take_in_patch()
        self._queue.admit(self._size)
        if self._trial or self._untried:
            return self._launch_observed(wait)
        if not wait:
            self._submitter.run()
            return None
        seconds = self._submitter.run_timed()
        self._queue.note_idle()
        return seconds

    def close(self) -> None:
        self._trial = None
        self._setters.clear()
        for submitter in self._submitters.values():
            submitter.close()
        self._commands.close()

    def _take_in_patch(self) -> None:
        # Recording a command buffer costs far more than a replay, so a patched graph drops it.
        if "command_buffer" in self._makers and len(self._makers) > 1:
            self._withdraw("command_buffer")
        self._submitter.refresh()
        self._patched = False

    def _withdraw(self, name: str) -> None:
        if self.submitter_name == name:
            self._switch(self._default)
        if self._trial:
            self._trial.withdraw(name)
        del self._makers[name]
        if name in self._submitters:
            self._submitters.pop(name).close()

    def _switch(self, name: str) -> None:
        if name not in self._submitters:
            self._submitters[name] = self._makers[name]()
        self._submitter.leave()
        self.submitter_name, self._submitter = name, self._submitters[name]
        self._submitter.enter()

    def _next_turn(self, trial: Trial) -> str | None:
        """Switches to the submitter for this launch, and returns its name if it is to be timed."""
        while name := trial.next_turn():
            try:
                self._switch(name)
            except DeviceError:
                self._withdraw(name)
            else:
                return name
        winner = trial.winner()
        self._switch(winner or self._default)
        if winner:
            self._trial = None
            for loser in set(self._makers) - {winner, self._default}:
                self._withdraw(loser)
        return None

    def _launch_observed(self, wait: bool) -> float | None:
        """A slower launch, for as long as submitters are compared or a kernel has yet to run."""
        turn = self._next_turn(self._trial) if self._trial else None
        self._untried = {kernel: at for kernel, at in self._untried.items() if not kernel.has_run}
        submitter = self._submitter
        if self._untried and isinstance(submitter, CommandBufferSubmitter):
            # A command buffer gives no event for each kernel, so it would hide a failed launch.
            submitter, turn = LoopSubmitter(self._queue, self._commands), None
        start = self._queue.fence()
        self._queue.first_launches.watch(self._untried, submitter.run)
        end = self._queue.fence()
        if turn and self._trial:
            self._trial.record(turn, start, end)
        if not wait:
            return None
        end.wait()
        return end.seconds_since(start)
