"""Loops and branches as conditional nodes.

Only a kernel can set a node's condition, so each loop or branch starts with an entry kernel from
`control.cu`. Its first buf and first val are those of the lowered node, so it takes all patches.

- A loop is its entry and a WHILE node, whose body ends with a kernel that decides on the next pass.
  That kernel finds the flag's address and the passes left in device memory, where the entry put
  them. Launches of one executable never overlap, so they can share that memory.
- A branch is its entry and an IF node for each body. The driver's own ELSE is not used, since it
  needs CUDA 12.8 and is reported to be faulty before 13.0.

Copies and fills in a body run as kernels. So all that a patch asks of the driver there is to update
a kernel node. The exceptions are never patched: a copy into constant memory, and the `before` and
`after` copies of a kernel.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from functools import cached_property
from pathlib import Path
from typing import NamedTuple, cast

from devgraph.backend import (
    Branch,
    Child,
    CompileError,
    Copy,
    DeviceError,
    Empty,
    Kernel,
    Loop,
    Memset,
    Node,
    UnsupportedError,
    all_nodes,
)
from devgraph_cuda.control_steps import IF, WHILE, BodyCopyStep, BodyKernelStep, ConditionalStep
from devgraph_cuda.driver import CudaDriver
from devgraph_gpu.compiler import GpuCompiler
from devgraph_gpu.executable import GpuExec
from devgraph_gpu.functions import GpuFunction
from devgraph_gpu.graphs import Draft, GpuGraphBuilder, sinks, with_transfers
from devgraph_gpu.helpers import POINTER, WORD, HelperModule, words
from devgraph_gpu.queue import GpuQueue
from devgraph_gpu.steps import FillStep, Step

CONTROL_VERSION = 12040
"""The first driver whose conditional nodes are used."""

_COOPERATIVE_VERSION = 12060
# In this version, `cuGraphAddNode` takes its arguments in the same order as the typed calls.
_ADD_NODE_VERSION = 12020
_LOOP_STATE_BYTES = 16


class _Functions(NamedTuple):
    enter_loop: GpuFunction
    end_pass: GpuFunction
    enter_branch: GpuFunction
    copy: GpuFunction
    idle: GpuFunction


class _Body(NamedTuple):
    """A conditional node, the lowered nodes that it holds, and a helper kernel to follow them."""

    step: ConditionalStep
    nodes: Sequence[Node]
    last: Kernel | None


class ControlGraphBuilder(GpuGraphBuilder):
    supports_control = True

    def __init__(self, queue: GpuQueue, compiler: GpuCompiler) -> None:
        super().__init__(queue, compiler)
        self._driver = cast(CudaDriver, queue.context.driver)
        self._module = HelperModule(queue.context, compiler, Path(__file__).with_name("control.cu"))

    def build(self, nodes: Sequence[Node]) -> GpuExec:
        try:
            return super().build(nodes)
        except (DeviceError, CompileError) as error:
            if self._context.lost or all_nodes(nodes) is nodes:
                raise
            # No status singles out a conditional node. Any other cause recurs without them.
            foreign = any(isinstance(node, Child) for node in all_nodes(nodes)[len(nodes) :])
            what = "a foreign graph in a body" if foreign else "conditional nodes"
            raise UnsupportedError(f"the driver refused {what} ({error})") from error

    def _populate(self, draft: Draft, graph: int, nodes: Sequence[Node]) -> Sequence[int]:
        everything = all_nodes(nodes)
        if everything is nodes:
            return super()._populate(draft, graph, nodes)
        context, calls, states = self._context, self._driver.calls, 0
        if loops := sum(isinstance(node, Loop) for node in everything):
            states = int(context.call(calls.allocate, loops * _LOOP_STATE_BYTES))
            draft.cleanup.callback(context.release, calls.free, states)
        return self._add_graph(draft, graph, nodes, itertools.count(states, _LOOP_STATE_BYTES))

    def _add_graph(
        self, draft: Draft, graph: int, nodes: Sequence[Node], states: Iterator[int]
    ) -> list[int]:
        """Fills a graph and then its bodies. Returns a step's index for each of `all_nodes`."""
        first = len(draft.steps)  # Only a body has steps before it.
        plain: list[Node] = []
        starts: list[int] = []
        ends: list[int] = []
        bodies: dict[int, _Body] = {}
        for node in nodes:
            own: Sequence[_Body] = ()
            deps = tuple(ends[dep] for dep in node.deps)
            if isinstance(node, Loop):
                node, own = self._loop(graph, node, next(states))
            elif isinstance(node, Branch):
                node, own = self._branch(graph, node)
            starts.append(len(plain))
            plain.append(node._replace(deps=deps))
            for body in own:
                bodies[len(plain)] = body
                plain.append(Empty((len(plain) - 1,)))  # This gives the conditional node its edge.
            ends.append(len(plain) - 1)

        expanded, moved = with_transfers(plain)
        special: dict[int, Step] = {moved[index]: body.step for index, body in bodies.items()}
        if first:
            special |= {moved[index]: self._body_step(plain[index], draft) for index in starts}
        steps = [
            special.get(index) or self._step(node, draft.pinned)
            for index, node in enumerate(expanded)
        ]
        self._add(draft, graph, expanded, steps)

        places = [first + moved[index] for index in starts]
        for step, inner, last in bodies.values():
            helpers = [last._replace(deps=sinks(inner))] if last else []
            found = self._add_graph(draft, step.body(), [*inner, *helpers], states)
            places += found[: len(inner)] + found[len(inner) + len(helpers) :]
        return places

    def _loop(self, graph: int, loop: Loop, state: int) -> tuple[Kernel, Sequence[_Body]]:
        """Returns a loop's entry kernel and its body."""
        functions, condition = self._functions, self._new_condition(graph)
        (flag,), flag_bytes = loop.bufs or (0,), loop.flag_bytes if loop.bufs else 0
        entry = _single(functions.enter_loop, (flag, state), *loop.vals, flag_bytes, condition)
        last = _single(functions.end_pass, (state,), flag_bytes, condition)
        return entry, [_Body(self._conditional(WHILE, condition), loop.bodies[0], last)]

    def _branch(self, graph: int, branch: Branch) -> tuple[Kernel, Sequence[_Body]]:
        """Returns a branch's entry kernel and its bodies, less the second if that is empty."""
        functions = self._functions
        sides = branch.bodies if branch.bodies[1] else branch.bodies[:1]
        conditions = [self._new_condition(graph) for _ in sides]
        source = (0, branch.flag_bytes) if branch.bufs else (branch.vals[0], 0)
        vals = *source, len(sides), conditions[0], conditions[-1]
        bodies = []
        for nodes, condition in zip(sides, conditions, strict=True):
            # Before CUDA 12.8, a body with no work hangs the device, and a child may be empty.
            no_work = all(isinstance(node, Empty | Child) for node in nodes)
            last = _single(functions.idle, ()) if no_work else None
            bodies.append(_Body(self._conditional(IF, condition), nodes, last))
        return _single(functions.enter_branch, branch.bufs or (0,), *vals), bodies

    def _body_step(self, node: Node, draft: Draft) -> Step:
        context = self._context
        if isinstance(node, Kernel):
            if dict(node.options.attributes).get("cooperative"):
                self._check_cooperative()
            return BodyKernelStep(context, node, self._functions.idle)
        if isinstance(node, Copy) and node.dest not in context.constants:
            return BodyCopyStep(context, node, self._functions.copy)
        if isinstance(node, Memset):
            return FillStep(self._driver, self.fills.kernel(node, draft.pinned), len(node.pattern))
        return self._step(node, draft.pinned)

    def _check_cooperative(self) -> None:
        cu, context = self._driver.api, self._context
        what = "a cooperative launch in a loop or a branch"
        if self._driver.version < _COOPERATIVE_VERSION:
            raise UnsupportedError(f"{what} needs a driver for CUDA 12.6")
        mps = cu.CUdevice_attribute.CU_DEVICE_ATTRIBUTE_MPS_ENABLED
        if context.call(cu.cuDeviceGetAttribute, mps, context.ordinal):
            raise UnsupportedError(f"CUDA does not permit {what} under MPS")

    def _new_condition(self, graph: int) -> int:
        """Returns a handle with no default value, since an entry kernel sets it before each use."""
        create, context = self._driver.api.cuGraphConditionalHandleCreate, self._context
        return int(context.call(create, graph, context.handle, 0, 0))

    def _conditional(self, kind: int, condition: int) -> ConditionalStep:
        return ConditionalStep(self._add_node, self._context, kind, condition)

    @cached_property
    def _add_node(self) -> int:
        return self._driver.find("cuGraphAddNode", _ADD_NODE_VERSION)

    @cached_property
    def _functions(self) -> _Functions:
        find = self._module.function
        return _Functions(
            enter_loop=find("enter_loop", POINTER, POINTER, WORD, WORD, WORD),
            end_pass=find("end_pass", POINTER, WORD, WORD),
            enter_branch=find("enter_branch", POINTER, WORD, WORD, WORD, WORD, WORD),
            copy=find("copy", POINTER, POINTER, WORD),
            idle=find("idle"),
        )


def _single(function: GpuFunction, bufs: tuple[int, ...], *vals: int) -> Kernel:
    """Returns the launch of a helper kernel on one thread."""
    return Kernel(function, (1, 1, 1), (1, 1, 1), bufs, words(*vals))
