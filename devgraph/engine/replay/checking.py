"""Replays in which each kernel that can be read gives way to its checked twin.

Checked kernels that follow each other are queued with no wait, because they do nothing once one
has a fault. The ledger is read before anything else runs. This module loads the compiler.
"""

from __future__ import annotations

import time
from collections.abc import Iterator
from dataclasses import dataclass, field
from operator import is_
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
from devgraph.engine.replay.chains import Chain
from devgraph.engine.replay.instance import Instance
from devgraph.engine.replay.stepping import Stepper
from devgraph.runtime.arguments import within
from devgraph.runtime.checking import Extent, Launch, Ledger, checked_twin
from devgraph.runtime.layout import HostArray
from devgraph.runtime.queue import Queue

_Range = tuple[int, int]
"""The address of some marks, and how many there are."""


@dataclass(slots=True)
class _Step:
    """An op, with what a checked replay does around it.

    Attributes:
        fresh: The marks of the scratch that it is the first to use.
        chain: For a kernel that runs checked, its launch and perhaps those of the next ops.
        skips: Whether that does nothing after an earlier fault.
        written: For any other op, the marks of all that it may write.
        source: For a copy, the address of the marks that take the place of those.
        node: For any other op with work, what runs with the present values.
    """

    op: AnyOp
    fresh: list[_Range]
    bodies: list[list[_Step]]
    chain: Chain | None = None
    skips: bool = False
    written: list[_Range] = field(default_factory=list)
    source: int | None = None
    node: Any = None


class _Plan:
    """The steps and the ledger of a block. They last until an op, a size or some scratch changes.

    Attributes:
        steps: Those of the top level.
        unchecked: The top-level ops that are, or hold, a kernel that runs unchecked.
    """

    def __init__(self, queue: Queue, block: Block, values: Values, nan: bool) -> None:
        self._queue, self._block, self._nan, ops = queue, block[:], nan, walk(block)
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
        self.steps = self._steps(block, values, 0)
        self.ledger.upload()
        plain = {step.op for step in self._all if isinstance(step.op, KernelOp) and not step.chain}
        self.unchecked = [k for k, op in enumerate(block) if not plain.isdisjoint(walk([op]))]

    def _key_of(self, values: Values) -> list[object]:
        spans = [values[cell] for cell in self._spans]
        if not self._has_scratch:
            spans = [nbytes for _, nbytes, _, _ in spans]
        return spans + [values[cell] for cell in self._sizes]

    def suits(self, block: Block, values: Values) -> bool:
        return block == self._block and self._key_of(values) == self._key

    def _steps(self, block: Block, values: Values, depth: int) -> list[_Step]:
        steps: list[_Step] = []
        first_uses = self.marks.first_uses(block, depth)
        for op in block:
            fresh = [each for root in first_uses.get(op, ()) for each in self._marks(root, values)]
            step = _Step(op, fresh, [self._steps(body, values, depth + 1) for body in op.blocks])
            if isinstance(op, KernelOp) and (launch := self._launch(op, values)):
                step.skips = launch.checked.skips
                chain = steps[-1].chain if steps and step.skips and not fresh else None
                if chain is None:
                    step.chain = chain = Chain(self._queue)
                    steps.append(step)
                if not op.has_no_work(values):
                    chain.launches.append((op, launch))
                continue
            for _, operand, written, limit in op.touches():
                if written:
                    step.written += self._marks(operand, values, limit)
                elif op.node_type is backend.Copy and (found := self._marks(operand, values)):
                    ((step.source, _),) = found
            steps.append(step)
        self._all += steps
        return steps

    def _marks(self, of: Operand | Root, values: Values, limit: int | None = None) -> list[_Range]:
        place, (_, nbytes) = self.marks.place(of), extent(of, values)
        count = nbytes if limit is None else limit
        return [(self.ledger.marks + place, count)] if count and place is not None else []

    def _launch(self, op: KernelOp, values: Values) -> Launch | None:
        extents = [
            Extent(0, True)
            if operand is None
            else Extent(
                extent(operand, values)[1], bool(op.writes >> k & 1), self.marks.place(operand)
            )
            for k, operand in enumerate(op.bufs)
        ]
        node = op.lower(values, ())
        return self.ledger.add(op, op.function._core, op.launched, self._nan, node, extents)

    def update(self, values: Values) -> None:
        """Brings the steps up to date with values that the plan `suits`."""
        old = self._lowered_for
        if old is not None and len(values) == len(old) and all(map(is_, values, old)):
            return
        self._lowered_for = None
        for step in self._all:
            if step.chain:
                step.chain.update(values)
            else:
                step.node = None if step.op.has_no_work(values) else step.op.lower(values, ())
        self._lowered_for = values[:]


class Checker(Stepper):
    """Runs one graph's checked replays. It keeps no timings, and `seconds` is the host's time."""

    def __init__(self, queue: Queue, nan: bool) -> None:
        super().__init__()
        self._queue, self._nan = queue, nan
        self._plan: _Plan | None = None
        self._seen: Block = []
        self._blamed: AnyOp | None = None
        self._launched = 0  # Since the start of the blamed op.
        self._unread = False

    @property
    def unchecked(self) -> list[int]:
        """The indices of the nodes that the last replay could not check."""
        return self._plan.unchecked[:] if self._plan else []

    def prepare(self, block: Block) -> None:
        """Compiles ahead what a replay would otherwise compile under the device's lock."""
        if block != self._seen:
            for op in walk(block):
                if isinstance(op, KernelOp):
                    checked_twin(op.launched, self._nan)
            self._seen = block

    def steps(self, instance: Instance) -> Iterator[AnyOp]:
        block, values, plan = instance.recording.block, instance.values, self._plan
        self._queue.synchronize()
        if plan is None or not plan.suits(block, values):
            self._plan = plan = None  # Its marks are as large as the scratch.
            self._plan = plan = _Plan(self._queue, block, values, self._nan)
        began = time.perf_counter()
        plan.update(values)
        plan.ledger.clear()
        self._blamed, self._unread = None, False
        try:
            yield from self._check(plan, plan.steps, values)
        except Error as error:
            if self._blamed:
                # A driver's error may come from any launch that had not been waited for.
                later = ", or a kernel after it" * (self._launched > 1)
                within(label(block, walk(block).index(self._blamed)) + later, error)
            raise
        self.seconds = time.perf_counter() - began

    def _check(self, plan: _Plan, steps: list[_Step], values: Values) -> Iterator[AnyOp]:
        driver = self._queue.driver
        for step in steps:
            op = step.op
            if self._unread and not step.skips:
                self._read_ledger(plan)
            if not self._unread:
                self._blamed, self._launched = op, 0
            self._launched += len(step.chain.launches) if step.chain else 0
            for address, count in step.fresh:
                driver.fill(address, b"\1", count)
            if step.chain and step.chain.exec:
                self._unread = True
                step.chain.exec.launch(False)
            if step.node is None:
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
                    self._blamed, self._launched = op, 0
            elif op.node_type is not backend.Empty:
                op.run(driver, step.node)
                driver.fence().wait()
        if self._unread:
            self._read_ledger(plan)

    def _read_ledger(self, plan: _Plan) -> None:
        self._unread = False
        if found := plan.ledger.fault():
            (self._blamed, error), self._launched = found, 0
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
