"""Graphs: prepared commands, their setters, and the choice of a plan."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import pyopencl as cl

from devgraph.backend import DeviceError, Dims, Exec, Field, Graphs, Node, Setter, Site
from devgraph_opencl.drivers import has_worker_threads
from devgraph_opencl.run.command_buffers import CommandBufferPlan, can_record, has_command_buffers
from devgraph_opencl.run.commands import Commands
from devgraph_opencl.run.fills import Fills
from devgraph_opencl.run.lanes import plan_lanes
from devgraph_opencl.run.memory import Memory
from devgraph_opencl.run.plans import GatedPlan, Plan
from devgraph_opencl.run.queues import Queue
from devgraph_opencl.run.setters import make_setter
from devgraph_opencl.run.tuning import Trial

REPLAYS = ("auto", "loop", "gated", "lanes", "command_buffer")
_MAX_LANES = 8
# PoCL records a command buffer in quadratic time, and a gate holds every command in memory.
_MAX_RECORDED = 1024
_MAX_GATED = 4096
_MIN_TUNED = 2
# From here on a gate usually wins, so it is the plan that the others must beat.
_GATE_PAYS = 32


class OpenCLGraphs(Graphs):
    supports_zero_size = True

    def __init__(self, parts: Callable[[], tuple[Queue, Memory, Fills]], replay: str) -> None:
        self._parts = parts
        self._replay = replay

    def build(self, nodes: Sequence[Node]) -> OpenCLExec:
        queue, memory, fills = self._parts()
        commands = Commands(nodes, queue.handle, memory, fills)
        makers = self._makers(queue, commands, nodes)
        if self._replay != "auto":
            name = self._replay if self._replay in makers else "loop"
            makers = {name: makers[name]}
        elif len(commands) < _MIN_TUNED or not queue.timed:
            makers = {"loop": makers["loop"]}
        elif len(commands) >= _GATE_PAYS and "gated" in makers:
            makers = {"gated": makers["gated"], **makers}
        return OpenCLExec(queue, commands, makers)

    def _makers(
        self, queue: Queue, commands: Commands, nodes: Sequence[Node]
    ) -> dict[str, Callable[[], Plan]]:
        """Returns the plans that can run this graph here, the plain loop first."""
        device = queue.device
        makers: dict[str, Callable[[], Plan]] = {"loop": partial(Plan, queue, commands)}
        if has_worker_threads(device) and len(commands) <= _MAX_GATED:
            makers["gated"] = partial(GatedPlan, queue, commands)
        # OpenCL leaves it undefined for two queues to write one buffer, even in separate ranges.
        # A CPU has only one copy of each.
        is_chain = all(index - 1 in node.deps for index, node in enumerate(nodes) if index)
        if not is_chain and device.type & cl.device_type.CPU and device.max_compute_units > 1:
            deps = [node.deps for node in nodes]
            count = min(device.max_compute_units, _MAX_LANES)
            # This takes Python work for each node, which must not be left for a replay.
            if lanes := plan_lanes(queue, commands, deps, count):
                makers["lanes"] = lambda: lanes
        if len(commands) <= _MAX_RECORDED and has_command_buffers(device) and can_record(commands):
            makers["command_buffer"] = partial(CommandBufferPlan, queue, commands)
        return makers


class OpenCLExec(Exec):
    """Staging writes straight to the commands, which nothing reads until the next launch.

    Attributes:
        plan_name: The plan of the latest launch, or of the first if none has been.
    """

    def __init__(
        self, queue: Queue, commands: Commands, makers: dict[str, Callable[[], Plan]]
    ) -> None:
        self._queue = queue
        self._commands = commands
        self._size = len(commands) + 1
        self._makers = makers
        self._setters: dict[Site, Setter] = {}
        self._patched = False
        self._untried = commands.untried()
        self._trial = Trial(list(makers)) if len(makers) > 1 else None
        self.plan_name = self._default = next(iter(makers))
        try:
            self._plan = makers[self.plan_name]()
        except BaseException:
            commands.close()
            raise
        self._plans = {self.plan_name: self._plan}
        self._plan.enter()

    def set_buf(self, node: int, position: int, address: int) -> None:
        self._set(node, "buf", position, address)

    def set_val(self, node: int, position: int, value: bytes | int) -> None:
        self._set(node, "val", position, value)

    def set_launch_dims(self, node: int, grid: Dims, block: Dims) -> None:
        self._set(node, "dims", 0, (grid, block))

    def _set(self, node: int, field: Field, position: int, value: Any) -> None:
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
            self._plan.run()
            return None
        seconds = self._plan.run_timed()
        self._queue.note_idle()
        return seconds

    def close(self) -> None:
        self._trial = None
        self._setters.clear()
        for plan in self._plans.values():
            plan.close()
        self._commands.close()

    def _take_in_patch(self) -> None:
        # Recording costs far more than a replay, so a graph that changes has no use for it.
        if "command_buffer" in self._makers and len(self._makers) > 1:
            self._withdraw("command_buffer")
        self._plan.refresh()
        self._patched = False

    def _withdraw(self, name: str) -> None:
        if self.plan_name == name:
            self._switch(self._default)
        if self._trial:
            self._trial.withdraw(name)
        del self._makers[name]
        if name in self._plans:
            self._plans.pop(name).close()

    def _switch(self, name: str) -> None:
        if name not in self._plans:
            self._plans[name] = self._makers[name]()
        self._plan.leave()
        self.plan_name, self._plan = name, self._plans[name]
        self._plan.enter()

    def _next_turn(self, trial: Trial) -> str | None:
        """Switches to the plan for this launch, and returns its name if it is to be timed."""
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
        """A slower launch, for as long as plans are compared or a kernel has yet to run."""
        turn = self._next_turn(self._trial) if self._trial else None
        self._untried = {kernel: at for kernel, at in self._untried.items() if not kernel.has_run}
        plan = self._plan
        if self._untried and isinstance(plan, CommandBufferPlan):
            # Recorded commands have no events to watch.
            plan, turn = Plan(self._queue, self._commands), None
        start = self._queue.fence()
        with self._queue.watch.launches(self._untried):
            plan.run()
        end = self._queue.fence()
        if turn and self._trial:
            self._trial.record(turn, start, end)
        if not wait:
            return None
        end.wait()
        return end.seconds_since(start)
