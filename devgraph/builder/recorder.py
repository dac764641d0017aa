"""The inside of a `GraphBuilder`: the recording so far, and the steps that its methods share."""

from __future__ import annotations

import inspect
import math
from collections.abc import Callable, Coroutine, Generator, Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from devgraph.backend import ArgumentError, Error, OutOfMemoryError, StateError
from devgraph.builder import slicing
from devgraph.builder.expressions import BufferExpr, Expr, Scope
from devgraph.engine.ir import blocks
from devgraph.engine.ir.ops.base import AnyOp, Block
from devgraph.engine.ir.recording import Bound, Parameter, Recording, check_device
from devgraph.engine.ir.views import Root, View
from devgraph.engine.replay.bindings import scalar
from devgraph.runtime import Buffer, Device
from devgraph.runtime.arguments import check_buffer, within
from devgraph.runtime.claims import Claims
from devgraph.runtime.layout import DType, HostArray, ScratchSerial, Shape, as_flag, describe
from devgraph.runtime.outlines import GenericKernel, note_recorded
from devgraph.runtime.sharing import tensors

_RESERVED_NAMES = ("wait", "deps")
# Until it is placed, each scratch buffer lies at an address of its own, past all real ones.
_UNPLACED = 1 << 62


class Node:
    """A recorded node, for use in `deps`. `index` is its place in `graph.nodes`."""

    __slots__ = ("_core", "index")

    def __init__(self, index: int, op: AnyOp) -> None:
        self.index = index
        self._core = op

    def __index__(self) -> int:
        return self.index

    def __repr__(self) -> str:
        return f"<{self._core.label(self.index)}>"


class BodyNode(Node):
    """A node of a body. `index` is its place there, so it cannot stand for a node of the graph."""

    __slots__ = ()

    def __index__(self) -> int:
        raise ArgumentError(
            f"{self!r} lies in a body, and only top-level nodes have a place in the graph; "
            "patch it through a parameter"
        )


Deps = Iterable[Node] | None


class Recorder:
    """A recording that is being made.

    Attributes:
        block: Where new ops go: the top block, unless a body is being recorded.
        outer: The blocks that lie around `block`, the top one first.
        ambient: The deps that every new op gets from the open regions.
        chains: The nodes of each recording context in `block`, by a token for the context.
        values: The first value of each parameter.
        claims: What its recording contexts' work will touch, once there is some.
    """

    def __init__(self, device: Device) -> None:
        self.recording = Recording(check_device(device))
        self.device, self.queue = device, device._core.queue
        self.scope = Scope(device, self.recording.table)
        self.block = self.recording.block
        self.ambient: tuple[int, ...] = ()
        self.outer: tuple[Block, ...] = ()
        self.chains: dict[object, list[Node]] = {}
        self._made: list[Root] = []  # The scratch that was made in `block`.
        self.values: Bound = {}
        self._immutable: set[str] = set()  # The parameters that were given lazy arrays.
        self.claims: Claims | None = None
        self._unplaced = _UNPLACED

    def param(self, name: object, value: object, resizable: bool) -> Expr | BufferExpr:
        table, params = self.scope.table, self.recording.params
        if not isinstance(name, str) or not name:
            raise ArgumentError(f"a parameter's name is a str, got {describe(name)}")
        if name in _RESERVED_NAMES:
            raise ArgumentError(f"a parameter cannot be called {name!r}, which is a keyword here")
        if name in params or name in self.recording.groups:
            raise ArgumentError(f"there is already a parameter called {name!r}")
        try:
            shared = tensors.share_argument(self.queue, value)
            held = check_buffer(shared, self.queue) if isinstance(shared, Buffer) else scalar(value)
        except Error as error:
            raise within(f"parameter {name!r}", error) from None
        self.values[name] = held
        (self._immutable.add if tensors.is_lazy(value) else self._immutable.discard)(name)
        if not isinstance(held, Buffer):
            params[name] = Parameter(table.source(held), None)
            return Expr(self.scope, params[name].cell, name)
        cell, shape, pinned = table.source(held._core.span), held.shape, held._core.memory.pinned
        root = Root(name, cell, held.dtype, shape, resizable and bool(shape), pinned)
        params[name] = Parameter(cell, root)
        view = View.whole(root, cell)
        if root.resizable:
            view.rows = table.cell(slicing.rows, (cell,))
        return BufferExpr(self.scope, view)

    def scratch(self, shape: Shape, dtype: DType, deeper: int = 0) -> View:
        """Returns new scratch for the present block, or for one that many bodies further in."""
        nbytes, limit = math.prod(shape) * dtype.itemsize, self.device._core.info.max_alloc_bytes
        if nbytes > limit:
            raise OutOfMemoryError(
                f"{self.device.name}: scratch of {nbytes:,} bytes is past the limit for one "
                f"buffer, {limit:,}"
            )
        address = self._unplaced
        self._unplaced += nbytes + -nbytes % 128
        cell = self.scope.table.source((address, nbytes, ScratchSerial(), shape[0] if shape else 1))
        root = Root(None, cell, dtype, shape, depth=len(self.outer) + deeper)
        if self.outer:
            self._made.append(root)
        return View.whole(root, cell)

    def specialized(self, kernel: Any, args: tuple[object, ...]) -> tuple[Any, tuple[object, ...]]:
        """Returns a Python kernel's outline and all its arguments, and any other as it is."""
        if not isinstance(kernel, GenericKernel):
            return kernel, args
        note_recorded(kernel)
        try:
            return kernel._core.specialize(self.device, args)
        except Error as error:
            raise within(f"kernel {kernel.name}", error) from error.__cause__

    def snapshot(self, host: HostArray) -> Buffer:
        """Returns a pinned copy of an array, for a copy node to read."""
        pinned = self.device.pinned(host.shape, host.dtype)
        np.asarray(pinned)[...] = host
        return pinned

    def add(
        self, op: AnyOp, bufs: Iterable[object], vals: Iterable[object], deps: Deps, checked: bool
    ) -> Node:
        """Checks an op's arguments, which may be expressions, and appends it."""
        table, unwrap = self.scope.table, self.scope.unwrap
        try:
            op.bind(table, self.queue, [*map(unwrap, bufs)], [*map(unwrap, vals)])
            return self.append(op, deps, checked)
        except Error as error:
            raise within(op.label(len(self.block)), error) from error.__cause__

    def add_with_bodies(
        self,
        op: AnyOp,
        bufs: Iterable[object],
        vals: Iterable[object],
        bodies: Iterable[Callable[[], object]],
        deps: Deps,
        checked: bool,
    ) -> Node:
        """Like `add`, for an op that owns a block for each of `bodies`, which record them.

        It joins the chain of each recording context that they use.
        """
        table, unwrap, label = self.scope.table, self.scope.unwrap, op.label(len(self.block))
        try:
            with self.all_or_nothing():
                op.bind(table, self.queue, [*map(unwrap, bufs)], [*map(unwrap, vals)])
                named = None if deps is None else self.nodes(deps)
                contexts = [token for body in bodies for token in self._own(op, label, body)]
                return self.chained(contexts, lambda: self.append(op, named, checked))
        except Error as error:
            raise within(label, error) from error.__cause__

    def _own(self, op: AnyOp, label: str, body: Callable[[], object]) -> Iterable[object]:
        """Gives `op` a block with the ops that `body` adds. Returns the contexts that it used."""
        blocks.check_depth(len(self.outer) + 1)
        before = self.block, self.outer, self.ambient, self.chains, self._made
        made: list[Root] = []
        try:
            self.outer = (*self.outer, self.block)
            self.block, self.ambient, self.chains, self._made = [], (), {}, made
            body()
            self.scope.check()
            op.blocks += (self.block,)
            return self.chains
        finally:
            self.block, self.outer, self.ambient, self.chains, self._made = before
            self.scope.ended.update(dict.fromkeys(made, label))

    def chained(self, contexts: Iterable[object], add: Callable[[], Node]) -> Node:
        """Calls `add`, so that its node follows the latest one of each of these contexts."""
        outer, chains = self.ambient, [self.chains.setdefault(each, []) for each in contexts]
        for chain in chains:
            # A failed region takes its nodes back.
            while chain and not self.has(chain[-1]):
                chain.pop()
        try:
            self.ambient = self.indices([chain[-1] for chain in chains if chain])
            node = add()
        finally:
            self.ambient = outer
        for chain in chains:
            chain.append(node)
        return node

    def append(self, op: AnyOp, deps: Deps, checked: bool) -> Node:
        index = len(self.block)
        if deps is None:
            blocks.append(self.block, op, self.ambient, index, checked)
        else:
            blocks.append(self.block, op, self.indices(deps), 0, checked)
        return BodyNode(index, op) if self.outer else Node(index, op)

    def nodes(self, deps: object) -> list[Node]:
        if not isinstance(deps, Iterable):
            raise ArgumentError(f"deps must be a list of nodes, got {describe(deps)}")
        nodes = list(deps)
        for node in nodes:
            if not isinstance(node, Node):
                raise ArgumentError(f"deps must hold nodes, as add_* returns, got {describe(node)}")
            if not self.has(node):
                raise ArgumentError(f"{node!r} {self._why_foreign(node._core)}")
        return nodes

    def _why_foreign(self, op: AnyOp) -> str:
        if any(op in block for block in self.outer):
            return "lies outside this body; put it in the deps of the body's own node"
        for block in (*self.outer, self.block):
            for index, owner in enumerate(block):
                if owner.blocks and op in blocks.walk([owner]):
                    return f"lies in a body of {owner.label(index)}; depend on that node"
        return "belongs to another builder, another body or a failed region"

    def has(self, node: Node) -> bool:
        return node.index < len(self.block) and self.block[node.index] is node._core

    def indices(self, deps: object) -> tuple[int, ...]:
        """Returns the indices of `deps`, together with those of the open regions."""
        return tuple(dict.fromkeys([*[node.index for node in self.nodes(deps)], *self.ambient]))

    @contextmanager
    def all_or_nothing(self) -> Iterator[None]:
        """Takes back the nodes, outputs and parameters of a `with` body that raises."""
        block, outputs, params = self.block, self.recording.outputs, self.recording.params
        had_ops, had_outputs, had_params = len(block), len(outputs), len(params)
        try:
            yield
        except BaseException:
            del block[had_ops:], outputs[had_outputs:]
            for name in list(params)[had_params:]:
                self.scope.withdrawn.add(params.pop(name).cell.index)
                self.values.pop(name, None)
            raise

    def finished(self, check_races: object, merge: object) -> Recording:
        """Returns a copy of the recording, in which scratch that is an output is a parameter."""
        self.scope.check()
        if self.outer:
            raise StateError("a graph cannot be built from inside one of its bodies")
        blocks.check_node_count(len(blocks.walk(self.block)))
        if self._immutable and (names := self._immutable & self.recording.written()):
            raise within(f"parameter {min(names)!r}", tensors.immutable_error())
        recording = self.recording.clone()
        recording.check_races = as_flag(check_races, "check_races")
        recording.merge = merge is not False and as_flag(merge, "merge")
        kept = set()
        for number, output in enumerate(recording.outputs):
            root = output.root if isinstance(output, View) else None
            if isinstance(root, Root) and root.name is None and root not in kept:
                kept.add(root)
                recording.params[number] = Parameter(root.cell, root)
        return recording

    def spend(self) -> None:
        """Refuses further use, and lets go of the buffers."""
        self.scope.spent = True
        self.values, self.claims, self.chains = {}, None, {}
        self.block.clear()


def call_recording(function: Callable[..., object], *args: object) -> None:
    """Calls a user's function of a builder."""
    try:
        result = function(*args)
    except TypeError as error:
        # With no frame below this one, it is the call itself that failed.
        if isinstance(error, Error) or (error.__traceback__ and error.__traceback__.tb_next):
            raise
        raise ArgumentError(
            f"the function cannot take a builder and {len(args) - 1} inputs: {error}"
        ) from None
    lazy = inspect.isgeneratorfunction(function) or inspect.iscoroutinefunction(function)
    if lazy and isinstance(result, Generator | Coroutine):
        result.close()
        raise ArgumentError("a generator or an async function records nothing when it is called")
