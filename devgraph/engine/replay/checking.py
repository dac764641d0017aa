"""Replays in which each kernel that can be read gives way to its checked twin.

Checked kernels that follow each other are queued with no wait, because they do nothing once one
has a fault. The ledger is read before anything else runs. This module loads the compiler.
"""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import partial
from operator import is_, itemgetter
from typing import Any, cast

import numpy as np

from devgraph import backend
from devgraph.backend import Error, KernelError
from devgraph.engine.ir.blocks import label, walk
from devgraph.engine.ir.cells import Cell, Values
from devgraph.engine.ir.ops.base import AnyOp, Block
from devgraph.engine.ir.ops.kernel import KernelOp
from devgraph.engine.ir.views import Operand, Root, View
from devgraph.engine.passes.marks import Marks, extent, scratch_root
from devgraph.engine.replay.fallbacks import close_all, instantiate
from devgraph.engine.replay.instance import Instance
from devgraph.engine.replay.stepping import Stepper
from devgraph.runtime.arguments import within
from devgraph.runtime.checking import Extent, Launch, Ledger, checked_twin
from devgraph.runtime.function import FunctionCore
from devgraph.runtime.layout import HostArray
from devgraph.runtime.memory import Lease
from devgraph.runtime.queue import Queue

_MIN_BATCH = 8

_Range = tuple[int, int]
"""The address of some marks, and how many there are."""


@dataclass(slots=True)
class _Step:
    """An op, with what a checked replay does around it.

    Attributes:
        fresh: The marks of the scratch that it is the first to use.
        launch: For a kernel that runs checked.
        written: For any other op, the marks of all that it may write.
        source: For a copy, the address of the marks that take the place of those.
        node: What runs, with the present values.
        batch: For a step that stands for several launches, the graph that makes them all.
        refresh: For a launch with work, makes that again from the cells and fixed values.
    """

    op: AnyOp
    fresh: list[_Range]
    bodies: list[list[_Step]]
    launch: Launch | None = None
    written: list[_Range] = field(default_factory=list)
    source: int | None = None
    node: Any = None
    batch: backend.Exec | None = None
    refresh: Callable[[Values], backend.Kernel] | None = None


class _Plan:
    """The steps and the ledger of a block. They last until an op, a size or some scratch changes.

    Attributes:
        unchecked: The top-level ops that are, or hold, a kernel that runs unchecked.
    """

    def __init__(self, queue: Queue, block: Block, values: Values, nan: bool) -> None:
        self._block, self._nan, ops = block[:], nan, walk(block)
        kernels = [op for op in ops if isinstance(op, KernelOp)]
        self._spans = [*{b.span.index for op in ops for b in op.bufs if type(b) is View}]
        sizes = [size for op in kernels for size in (op.dims, *op.packed) if type(size) is Cell]
        self._sizes = [*{size.index for size in sizes if type(values[size.index]) is not bytes}]
        self._has_scratch = any(scratch_root(each) for op in ops for each in op.bufs)
        self._key = self._key_of(values)
        self._lowered_for: Values | None = None
        self.marks = Marks(block, values)
        self.ledger = Ledger[AnyOp](queue, [op.launched for op in kernels], self.marks.count)
        self._all: list[_Step] = []
        self._fixed: Values = []
        self._single = self._steps(block, values, 0)
        self._batched: tuple[list[_Step], list[Lease]] | None = None
        self._queue = queue
        self.ledger.upload()
        plain = set(kernels).difference(step.op for step in self._all if step.launch)
        self.unchecked = [k for k, op in enumerate(block) if not plain.isdisjoint(walk([op]))]

    def _key_of(self, values: Values) -> list[object]:
        spans = [values[cell] for cell in self._spans]
        if not self._has_scratch:
            spans = [nbytes for _, nbytes, _, _ in spans]
        return spans + [values[cell] for cell in self._sizes]

    def suits(self, block: Block, values: Values) -> bool:
        return block == self._block and self._key_of(values) == self._key

    def _steps(self, block: Block, values: Values, depth: int) -> list[_Step]:
        steps, first_uses = [], self.marks.first_uses(block, depth)
        for op in block:
            fresh = [each for root in first_uses.get(op, ()) for each in self._marks(root, values)]
            steps.append(
                step := _Step(op, fresh, [self._steps(b, values, depth + 1) for b in op.blocks])
            )
            if isinstance(op, KernelOp):
                self._add_launch(step, op, values)
            for _, operand, written, limit in () if step.launch else op.touches():
                if written:
                    step.written += self._marks(operand, values, limit)
                elif op.node_type is backend.Copy and (found := self._marks(operand, values)):
                    ((step.source, _),) = found
        self._all += steps
        return steps

    def _marks(self, of: Operand | Root, values: Values, limit: int | None = None) -> list[_Range]:
        place, (_, nbytes) = self.marks.place(of), extent(of, values)
        count = nbytes if limit is None else limit
        return [(self.ledger.marks + place, count)] if count and place is not None else []

    def _add_launch(self, step: _Step, op: KernelOp, values: Values) -> None:
        extents = [
            Extent(0, True)
            if operand is None
            else Extent(
                extent(operand, values)[1], bool(op.writes >> k & 1), self.marks.place(operand)
            )
            for k, operand in enumerate(op.bufs)
        ]
        node = op.lower(values, ())
        launch = self.ledger.add(op, op.function._core, op.launched, self._nan, node, extents)
        step.launch = launch
        if launch and 0 not in node.grid:
            # Lowering each op again would cost nearly as much as running a small kernel.
            handle, grid, block, _, _, _, options = launch.node(node)
            bufs = self._fetcher([*op.addresses, *launch.bufs])
            vals = self._fetcher([*op.packed, *launch.vals])
            step.refresh = lambda known: backend.Kernel(
                handle, grid, block, bufs(known), vals(known), (), options
            )

    def _fetcher(self, items: list[Any]) -> Callable[[Values], tuple[Any, ...]]:
        """Fixed values are counted from the end, since an edit can add cells."""
        places = []
        for item in items:
            if type(item) is not Cell:
                self._fixed.append(item)
            places.append(item.index if type(item) is Cell else -len(self._fixed))
        return itemgetter(*places) if places[1:] else lambda known: (known[places[0]],)

    def steps(self, values: Values) -> list[_Step]:
        """Returns the top-level steps, with their nodes up to date. One with no work has none."""
        old = self._lowered_for
        if old is not None and len(values) == len(old) and all(map(is_, values, old)):
            self._batched = self._batched or self._in_batches()
            return self._batched[0]
        self._lowered_for = self._batched = None
        known = values + self._fixed[::-1]
        for step in self._all:
            if step.refresh:
                step.node = step.refresh(known)
            elif not step.launch:
                step.node = None if step.op.has_no_work(values) else step.op.lower(values, ())
        self._lowered_for = values[:]
        return self._single

    def _in_batches(self) -> tuple[list[_Step], list[Lease]]:
        """Makes a graph of each long run of launches, which pays if the values stay the same."""
        runs: list[list[_Step]] = []
        for step in self._single:
            follows = step.refresh and step.launch and step.launch.checked.skips and not step.fresh
            if follows and runs and runs[-1][0].refresh:
                runs[-1].append(step)
            else:
                runs.append([step])
        steps, leases, driver = [], [], self._queue.driver
        for run in runs:
            if len(run) >= _MIN_BATCH:
                nodes = [step.node._replace(deps=(k - 1,) * (k > 0)) for k, step in enumerate(run)]
                batch, parts, _, _ = instantiate(driver, driver.graphs, nodes)
                kernels = [step.launch.checked.function.lease for step in run if step.launch]
                leases.append(Lease(self._queue, partial(_close, parts, kernels)))
                run = [replace(run[0], batch=batch)]
            steps += run
        return steps, leases


def _close(parts: list[backend.Exec], kernels: object) -> None:
    """`kernels` is an argument only so that they stay loaded until the graphs have closed."""
    close_all(parts)


class Checker(Stepper):
    """Runs one graph's checked replays. It keeps no timings, and `seconds` is the host's time."""

    def __init__(self, queue: Queue, nan: bool) -> None:
        super().__init__()
        self._queue, self._nan = queue, nan
        self._plan: _Plan | None = None
        self._seen: Block = []
        self._blamed: AnyOp | None = None
        self._unread = False

    @property
    def unchecked(self) -> list[int]:
        """The indices of the nodes that the last replay could not check."""
        return self._plan.unchecked[:] if self._plan else []

    def new_kernels(self, block: Block) -> list[FunctionCore]:
        """Returns the kernels to `compile`, or none if the block is the same as last time."""
        seen, self._seen = self._seen, block[:]
        ops = walk(block) if block != seen else []
        return [*dict.fromkeys(op.launched for op in ops if isinstance(op, KernelOp))]

    def compile(self, kernels: list[FunctionCore]) -> None:
        """Does ahead what a replay would otherwise do under the device's lock."""
        for kernel in kernels:
            checked_twin(kernel, self._nan)

    def steps(self, instance: Instance) -> Iterator[AnyOp]:
        block, values, plan = instance.recording.block, instance.values, self._plan
        self._queue.synchronize()
        if plan is None or not plan.suits(block, values):
            self._plan = plan = None  # Its marks are as large as the scratch.
            self._plan = plan = _Plan(self._queue, block, values, self._nan)
        began = time.perf_counter()
        steps = plan.steps(values)
        plan.ledger.clear()
        self._blamed, self._unread = None, False
        try:
            yield from self._check(plan, steps, values)
        except Error as error:
            if self._blamed:
                within(label(block, walk(block).index(self._blamed)), error)
            raise
        self.seconds = time.perf_counter() - began

    def _check(self, plan: _Plan, steps: list[_Step], values: Values) -> Iterator[AnyOp]:
        driver = self._queue.driver
        for step in steps:
            launch, op = step.launch, step.op
            if self._unread and not (launch and launch.checked.skips):
                self._read_ledger(plan)
            self._blamed = op
            for address, count in step.fresh:
                driver.fill(address, b"\1", count)
            if step.node is None:
                continue
            if launch:
                self._unread = True
                step.batch.launch(False) if step.batch else driver.launch(step.node)
                continue
            for address, count in step.written:
                if step.source is None:
                    driver.fill(address, b"\0", count)
                else:
                    driver.copy(address, step.source, count)
            if op.on_host:
                yield op
            elif op.blocks:
                watched = cast(backend.Device, _FlagWatch(driver, plan, op, values))
                for body in op.passes(watched, step.node):
                    yield from self._check(plan, step.bodies[body], values)
                    self._blamed = op
            elif op.node_type is not backend.Empty:
                op.run(driver, step.node)
                driver.fence().wait()
        if self._unread:
            self._read_ledger(plan)

    def _read_ledger(self, plan: _Plan) -> None:
        self._unread = False
        if found := plan.ledger.fault():
            self._blamed, error = found
            raise error


class _FlagWatch:
    """Stands for the driver while a loop or a branch chooses its next body."""

    def __init__(self, driver: backend.Device, plan: _Plan, op: AnyOp, values: Values) -> None:
        self._driver, self._op = driver, op
        self._marks = {
            extent(operand, values)[0]: (position, plan.ledger.marks + place)
            for position, operand in enumerate(op.bufs)
            if operand is not None and (place := plan.marks.place(operand)) is not None
        }

    def __getattr__(self, name: str) -> object:
        return getattr(self._driver, name)

    def download(self, host: HostArray, src: int) -> None:
        if src in self._marks:
            position, address = self._marks[src]
            self._driver.download(marks := np.empty(host.nbytes, np.uint8), address)
            if marks.any():
                what = self._op.argument("buf", position)
                raise KernelError(f"its {what} is unwritten scratch, or a copy of some")
        self._driver.download(host, src)
