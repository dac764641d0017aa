"""Recording a graph node by node."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from numbers import Number
from typing import Any

import numpy as np

from devgraph.backend import ArgumentError, Error
from devgraph.builder.context import RecordingContext
from devgraph.builder.expressions import BufferExpr, Expr
from devgraph.builder.graph import Graph, graph_of, locked
from devgraph.builder.inlining import Inliner
from devgraph.builder.recorder import BodyNode, Deps, Node, Recorder, call_recording
from devgraph.engine.ir import blocks
from devgraph.engine.ir.ops.base import caller
from devgraph.engine.ir.ops.control import IfOp, RepeatOp, WhileOp
from devgraph.engine.ir.ops.copy import CopyOp
from devgraph.engine.ir.ops.empty import EmptyOp
from devgraph.engine.ir.ops.external import ExternalOp
from devgraph.engine.ir.ops.foreign import Foreign, ForeignOp
from devgraph.engine.ir.ops.host import HostOp
from devgraph.engine.ir.ops.kernel import KernelOp, kernel_op
from devgraph.engine.ir.ops.memset import MemsetOp
from devgraph.engine.ir.recording import Bound, Recording
from devgraph.engine.ir.views import Root, View, is_operand, usable
from devgraph.engine.replay.bindings import Bindings
from devgraph.engine.replay.edits import commit_all
from devgraph.runtime import Device, Function, launch, layout
from devgraph.runtime.arguments import within
from devgraph.runtime.function import check_function
from devgraph.runtime.layout import describe
from devgraph.runtime.outlines import GenericKernel
from devgraph.runtime.sharing import tensors

Body = Callable[["GraphBuilder"], object]


class GraphBuilder:
    """Records kernels, copies, memsets, loops, branches and other libraries' work for one device.

    With `deps` left out, a node follows every earlier node whose bytes conflict with its own.
    `deps=[...]` gives exactly those predecessors, and a conflict that they leave unordered is a
    `RaceError` unless either node, or the build, has `check_races=False`.
    """

    def __init__(self, device: Device) -> None:
        self._core = Recorder(device)

    @property
    def device(self) -> Device:
        return self._core.device

    @property
    def num_outputs(self) -> int:
        return len(self._core.recording.outputs)

    def param(self, name: str, value: object) -> Any:
        """Returns a named parameter, a scalar or a buffer, that `replay` can patch."""
        return self._core.param(name, value, resizable=True)

    def scratch(self, shape: int | Iterable[int], dtype: object = np.float32) -> Any:
        """Returns a temporary of fixed size, whose contents are undefined when a replay starts.

        One that is made in a body is undefined when each pass starts, and is for that body alone.
        """
        view = self._core.scratch(layout.as_shape(shape), layout.as_dtype(dtype))
        return BufferExpr(self._core.scope, view)

    def add_kernel(
        self,
        kernel: Function | GenericKernel,
        /,
        *args: object,
        grid: object = None,
        block: object = None,
        size: object = None,
        deps: Deps = None,
        name: str | None = None,
        check_races: bool = True,
        shared_bytes: int = 0,
        cluster: object = None,
        attributes: Mapping[str, int] | None = None,
        constants: Mapping[str, Any] | None = None,
    ) -> Node:
        """Records a launch: `grid` counts work-groups and `block` work-items per group.

        In place of `grid`, `size` gives the exact number of work-items. Each of `constants`
        becomes a copy node just before it, from a snapshot of the array.
        """
        core, origin = self._core, caller()
        table, unwrap, device = core.scope.table, core.scope.unwrap, core.device
        try:
            if type(kernel) is Function:
                op = KernelOp(name, origin, check_function(kernel, device))
            else:
                kernel, args = core.specialized(kernel, args)
                op = kernel_op(name, origin, check_function(kernel, device))
        except Error as error:
            raise within(blocks.before_op(len(core.block), origin), error) from None
        function = op.function._core
        try:
            if function.spreads_tuples:
                args = launch.flattened(args)
            function.check_count(len(args))
            op.options = launch.launch_options(
                device.name, device._core.info, shared_bytes, cluster, attributes
            )
            bufs = [unwrap(args[pointer.argument]) for pointer in function.pointers]
            vals = [unwrap(args[value.argument]) for value in function.values]
            op.bind(table, core.queue, bufs, vals)
            sizes = op.choose(grid, size) + launch.three(block, "block")
            op.set_dims(table, tuple([s if type(s) is int else unwrap(s) for s in sizes]))
            if constants is None:
                return core.append(op, deps, check_races)
            return self._append_with_constants(op, deps, check_races, constants)
        except Error as error:
            raise within(op.label(len(core.block)), error) from error.__cause__

    def _append_with_constants(
        self, op: KernelOp, deps: Deps, check_races: bool, constants: object
    ) -> Node:
        core = self._core
        named = None if deps is None else core.nodes(deps)
        with core.all_or_nothing():
            copies = [
                self.add_copy(variable, core.snapshot(data), deps=named, check_races=check_races)
                for variable, data in op.function._core.constants(constants)
            ]
            return core.append(op, None if named is None else named + copies, check_races)

    def add_copy(
        self,
        dest: object,
        src: object,
        *,
        deps: Deps = None,
        name: str | None = None,
        check_races: bool = True,
    ) -> Node:
        """Records a copy between buffers of equal dtype and size. Either may be pinned."""
        return self._core.add(CopyOp(name, caller()), (dest, src), (None,), deps, check_races)

    def add_memset(
        self,
        dest: object,
        value: object,
        *,
        deps: Deps = None,
        name: str | None = None,
        check_races: bool = True,
    ) -> Node:
        """Records setting every element of `dest` to `value`."""
        return self._core.add(MemsetOp(name, caller()), (dest,), (value,), deps, check_races)

    def add_empty(self, *, deps: Deps = None, name: str | None = None) -> Node:
        """Records a node with no work, which joins `deps`."""
        return self._core.add(EmptyOp(name, caller()), (), (), deps, True)

    def add_while(
        self,
        flag: object,
        body: Body,
        max_iterations: object = None,
        *,
        deps: Deps = None,
        name: str | None = None,
        check_races: bool = True,
    ) -> Node:
        """Records `while flag[0]: body`, where `flag` is a buffer with one bool or integer.

        `body(self)` is called once, now. Reaching `max_iterations` ends the loop with no error.
        """
        op, bodies = WhileOp(name, caller()), [self._body(body)]
        return self._core.add_with_bodies(op, [flag], [max_iterations], bodies, deps, check_races)

    def add_if(
        self,
        flag: object,
        then: Body,
        otherwise: Body | None = None,
        *,
        deps: Deps = None,
        name: str | None = None,
        check_races: bool = True,
    ) -> Node:
        """Records a branch on a number, an expression, or a buffer with one bool or integer.

        `then(self)` and `otherwise(self)` are each called once, now.
        """
        op = IfOp(name, caller(), _is_memory(flag))
        bodies = self._body(then), self._body(_nothing if otherwise is None else otherwise)
        return self._core.add_with_bodies(op, *op.sort(flag), bodies, deps, check_races)

    def add_repeat(
        self,
        count: object,
        body: Body,
        *,
        deps: Deps = None,
        name: str | None = None,
        check_races: bool = True,
    ) -> Node:
        """Records `count` passes of `body`, which is called once, now, as `body(self)`."""
        op, bodies = RepeatOp(name, caller()), [self._body(body)]
        return self._core.add_with_bodies(op, [], [count], bodies, deps, check_races)

    def _body(self, work: Body) -> Callable[[], None]:
        def record() -> None:
            if not callable(work):
                raise ArgumentError(f"a body is a function of the builder, got {describe(work)}")
            call_recording(work, self)

        return record

    def add_host(
        self,
        function: Callable[..., object],
        /,
        *args: object,
        deps: Deps = None,
        name: str | None = None,
        check_races: bool = True,
    ) -> Node:
        """Records a call of `function(*args)`, which each replay makes on its own thread.

        A buffer arrives as a NumPy array that is valid during the call, and an expression as its
        value. Anything else arrives unchanged.
        """
        return self._add_step(HostOp, function, args, deps, name, check_races)

    def add_external(
        self,
        function: Callable[..., object],
        /,
        *args: object,
        deps: Deps = None,
        name: str | None = None,
        check_races: bool = True,
    ) -> Node:
        """Records a call of `function(stream, *args)`, which queues its work on that stream.

        `stream` is the vendor's handle, or None on `cpu`. Nothing waits for the device. Buffers
        arrive as buffers, which are valid for the call and the work that it queues.
        """
        return self._add_step(ExternalOp, function, args, deps, name, check_races)

    def _add_step(
        self,
        kind: type[HostOp],
        function: Callable[..., object],
        args: tuple[object, ...],
        deps: Deps,
        name: str | None,
        check_races: bool,
    ) -> Node:
        core, origin = self._core, caller()
        try:
            kind.check_device(core.device)
            op = kind(name, origin, function, [*map(_is_memory, args)])
        except Error as error:
            raise within(blocks.before_op(len(core.block), origin), error) from None
        bufs, vals = op.sort(args)
        try:
            # `add` would make a tuple of a list with expressions, so they are refused before it.
            for position, value in enumerate(vals):
                if not _is_expression(value):
                    op.set_val(core.scope.table, position, value)
        except Error as error:
            raise within(op.label(len(core.block)), error) from None
        return core.add(op, bufs, vals, deps, check_races)

    def add_foreign(
        self,
        graph: object,
        /,
        reads: Sequence[object] = (),
        writes: Sequence[object] = (),
        *,
        owner: object = None,
        deps: Deps = None,
        name: str | None = None,
        check_races: bool = True,
    ) -> Node:
        """Records a graph that PyTorch, CuPy or cuda.core has captured, and keeps it alive.

        `reads` and `writes` list the memory that it has in common with other nodes. A vendor's raw
        handle needs an `owner`, which is kept alive in its place.
        """
        core, record = self._core, Foreign(graph, reads, writes, owner=owner, name=name)
        core.scope.check()
        try:
            op = ForeignOp(record, core.queue)
        except Error as error:
            raise within(blocks.before_op(len(core.block), record._core), error) from None
        return core.add(op, (*reads, *writes), (), deps, check_races)

    def region(self, work: Body, *, deps: Deps = None) -> Node:
        """Calls `work(self)` and adds `deps` to each new node's own. Returns a node after them all.

        If `work` raises, its nodes and parameters are taken back.
        """
        if not callable(work):
            raise ArgumentError(f"region takes a function of the builder, got {describe(work)}")
        core = self._core
        core.scope.check()
        block, start, outer = core.block, len(core.block), core.ambient
        try:
            core.ambient = core.indices(() if deps is None else deps)
            with core.all_or_nothing():
                call_recording(work, self)
                core.scope.check()
                added = tuple(range(start, len(block)))
                if len(added) != 1:
                    blocks.append(block, EmptyOp(None, caller()), added or core.ambient, 0, True)
        finally:
            core.ambient = outer
        return (BodyNode if core.outer else Node)(len(block) - 1, block[-1])

    def add_graph(self, child: Graph, /, *, deps: Deps = None, **bindings: object) -> Node:
        """Inlines a built graph like a region, with fresh scratch.

        Parameters that are not bound keep their present values, as constants. The child keeps
        its inner edges, and its edges to the outside are inferred.
        """
        if not isinstance(child, Graph):
            raise ArgumentError(f"add_graph takes a built graph, got {describe(child)}")
        if child.device is not self.device:
            raise ArgumentError(f"the child is on {child.device.name}, not on {self.device.name}")
        self._core.scope.check()
        inliner = Inliner(self._core, *locked(child, _snapshot))
        inliner.bind(bindings)
        return self.region(lambda _: inliner.record(), deps=deps)

    def add_output(self, buffer: object) -> None:
        """Adds a buffer to `graph.outputs`. Scratch given here is never shared."""
        self._core.scope.check()
        try:
            given = tensors.share_argument(self._core.queue, self._core.scope.unwrap(buffer))
            output = usable(given, self._core.queue, pinned_too=True)
            if isinstance(output, View) and isinstance(output.root, Root) and output.root.depth:
                raise ArgumentError("scratch that was made in a body cannot be an output")
        except Error as error:
            raise within("add_output", error) from None
        self._core.recording.outputs.append(output)

    def recording_context(self) -> Device:
        """Returns a stand-in for the device, whose work becomes a chain of nodes here."""
        self._core.scope.check()
        return RecordingContext(self, self._core)

    def build(self, *, check_races: bool = True, merge: bool = False) -> Graph:
        """Checks and instantiates the graph. The builder is then spent, unless this raises.

        With `merge`, runs of nodes become one kernel each, where that pays and changes no bit.
        """
        graph = graph_of(self._core.finished(check_races, merge), self._core.values)
        self._core.spend()
        return graph


def _is_memory(argument: object) -> bool:
    return isinstance(argument, BufferExpr) or is_operand(argument)


def _is_expression(argument: object) -> bool:
    """A tuple of expressions and numbers, such as a shape, counts as one."""
    items = argument if type(argument) is tuple else (argument,)
    return all(isinstance(item, Expr | Number) for item in items)


def _nothing(builder: GraphBuilder) -> None:
    """The body that records no node."""


def _snapshot(bindings: Bindings) -> tuple[Recording, Bound]:
    commit_all(bindings)
    return bindings.instance.recording.clone(), dict(bindings.values)
