"""Launching kernels that report their own faults, and putting a report into words.

This module loads the compiler, so import it only where it is needed.
"""

from __future__ import annotations

import math
import struct
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cache
from typing import Generic, NamedTuple, TypeVar

import numpy as np

from devgraph import backend
from devgraph.backend import ArgumentError, Dims, KernelError, Source
from devgraph.compiler import ir
from devgraph.compiler.read.parser import read_unit
from devgraph.compiler.rewrites.checking import Unfollowable, ledger, with_checks
from devgraph.compiler.rewrites.checking.ledger import Fault, Head, Region, Report, Site
from devgraph.runtime.arguments import ReadOnly
from devgraph.runtime.buffer import Buffer
from devgraph.runtime.function import FunctionCore
from devgraph.runtime.launch import check_local_total
from devgraph.runtime.memory import allocate
from devgraph.runtime.messages import warn
from devgraph.runtime.queue import Queue
from devgraph.runtime.rewriting import REFUSALS, kernel_ir

_Tag = TypeVar("_Tag")
_LONG = 8


class Checked(NamedTuple):
    """A kernel's checked twin. `CheckedUnit` describes the attributes that they share."""

    function: FunctionCore
    sites: list[Site]
    regions: list[Region]
    skips: bool
    takes_shared: bool


class Extent(NamedTuple):
    """One of a launch's bufs. `marks` is where its own start among the ledger's, if it has any."""

    nbytes: int
    writable: bool
    marks: int | None = None


@dataclass(frozen=True, slots=True)
class _Variant:
    """Makes a checked twin. With a `block`, a GPU's compiler keeps to the registers for that."""

    nan: bool
    block: Dims | None = None

    def __call__(self, function: FunctionCore) -> Checked | None:
        if (read := kernel_ir(function)) is None:
            return None
        unit = read.to_check() if read.to_check else read.unit
        kernel = unit.functions[read.kernel.name]
        kernel = replace(kernel, required_block=kernel.required_block or self.block)
        unit = replace(unit, functions={**unit.functions, kernel.name: kernel})
        try:
            made = with_checks(unit, kernel.name, _support(), self.nan)
            return Checked(read.compile(made.unit), *made[1:], kernel.takes_shared)
        except Unfollowable:
            return None
        except (*REFUSALS, RecursionError) as error:
            warn(f"kernel {function.name} runs unchecked, as its checks do not compile: {error}")
            return None


@cache
def _support() -> ir.Unit:
    return read_unit(Source(ledger.SUPPORT, name="<devgraph's checks>"))


def checked_twin(function: FunctionCore, nan: bool) -> Checked | None:
    """The first call for a kernel compiles, so it should come without the device's lock."""
    return function.derive(_Variant(nan))


class Launch(NamedTuple):
    """A launch that has a row in a ledger.

    Attributes:
        given: The user's kernel, which names the arguments.
        sizes: Of what each pointer parameter points to, by the parameter's place.
        bufs: With `vals`, what the checked kernel takes after the node's own.
    """

    checked: Checked
    given: FunctionCore
    sizes: dict[int, int]
    bufs: tuple[int, ...]
    vals: tuple[bytes | int, ...]

    def node(self, node: backend.Kernel) -> backend.Kernel:
        """Returns what runs in place of a node, which has the sizes that the row was made for."""
        _, grid, block, bufs, vals, deps, options = node
        if options.shared_bytes and self.checked.takes_shared:
            options = options._replace(shared_bytes=0)
        handle = self.checked.function.info.handle
        bufs, vals = bufs + self.bufs, vals + self.vals
        return backend.Kernel(handle, grid, block, bufs, vals, deps, options)


class Ledger(Generic[_Tag]):
    """A ledger in device memory. The caller holds the device's lock.

    Attributes:
        marks: The address of the marks.
    """

    def __init__(self, queue: Queue, kernels: Iterable[FunctionCore], marks: int) -> None:
        """It has room for a launch of each of `kernels`, and for that many marks."""
        self._queue, self._rows = queue, list[int]()
        self._launches: dict[int, tuple[_Tag, Launch]] = {}
        self._head = np.zeros(len(Head._fields), np.uint32)
        longs = sum(2 * len(kernel.info.params) + 3 for kernel in kernels)
        self._marks_at, self._mark_count = ledger.RESERVED_BYTES + _LONG * longs, marks
        self._memory, self._address = allocate(queue, self._marks_at + marks, False)
        self.marks = self._address + self._marks_at

    def add(
        self,
        tag: _Tag,
        given: FunctionCore,
        launched: FunctionCore,
        nan: bool,
        node: backend.Kernel,
        extents: Sequence[Extent],
    ) -> Launch | None:
        """Gives a launch its row, or returns None if it has to run unchecked."""
        checked = checked_twin(launched, nan)
        if checked and math.prod(node.block) > checked.function.info.max_block:
            checked = launched.derive(_Variant(nan, node.block))
        if checked is None or math.prod(node.block) > checked.function.info.max_block:
            return None
        function, shared = checked.function, node.options.shared_bytes
        values = zip(function.values, (*node.vals, *[shared] * checked.takes_shared), strict=False)
        sizes = {value.argument: size for value, size in values if isinstance(size, int)}
        fixed = function.info.local_bytes + shared * (not checked.takes_shared)
        try:
            check_local_total(
                function.max_local_bytes, fixed, function.local_aligns, *sizes.values()
            )
        except ArgumentError:
            return None
        watches = {}
        for pointer, (nbytes, writable, marks) in zip(launched.pointers, extents, strict=True):
            watch = 0 if marks is None else 2 * (self._marks_at + marks)
            sizes[pointer.argument] = nbytes
            watches[pointer.argument] = watch if writable else watch + ledger.READ_ONLY
        row = ledger.RESERVED_BYTES // _LONG + len(self._rows)
        self._rows += [n for k in sorted(sizes) for n in (sizes[k], watches.get(k, 0))] or [0]
        vals: tuple[bytes | int, ...] = (max(shared, 1),) * checked.takes_shared
        vals += (struct.pack("=I", row),)
        launch = Launch(checked, given, sizes, (self._address,), vals)
        self._launches[row] = tag, launch
        return launch

    def upload(self) -> None:
        """Call it once, when all the rows have been added."""
        if self._rows:
            rows = np.array(self._rows, np.int64)
            self._queue.driver.upload(self._address + ledger.RESERVED_BYTES, rows)

    def clear(self) -> None:
        """Forgets any fault, and marks all memory as written."""
        self._queue.driver.fill(self._address, b"\0", self._head.nbytes)
        if self._mark_count:
            self._queue.driver.fill(self.marks, b"\0", self._mark_count)

    def fault(self) -> tuple[_Tag, KernelError] | None:
        """Waits for the work so far, and returns its first fault with the tag of that launch."""
        driver = self._queue.driver
        if not self._queue.synchronous:
            driver.fence().wait()
        driver.download(self._head, self._address)
        head = Head(*self._head.tolist())
        if not head.failed:
            return None
        found = np.empty((min(head.reports, ledger.MAX_REPORTS), len(Report._fields)), np.int64)
        driver.download(found, self._address + ledger.REPORT_BYTES)
        tag, launch = self._launches[head.failed]
        return tag, KernelError(_describe(launch, Report(*max(found.tolist()))))


def launch_checked(
    given: FunctionCore, launched: FunctionCore, args: Sequence[object], node: backend.Kernel
) -> None:
    """Makes an eager launch, waits, and raises its fault. The caller holds the device's lock."""
    queue, launch = given.queue, None
    if checked_twin(launched, False):
        extents = []
        for pointer in given.pointers:
            arg = args[pointer.argument]
            buffer = arg.buffer if type(arg) is ReadOnly else arg
            nbytes = buffer.nbytes if isinstance(buffer, Buffer) else 0
            extents.append(Extent(nbytes, buffer is arg and not pointer.const))
        book = Ledger[None](queue, [launched], 0)
        launch = book.add(None, given, launched, False, node, extents)
    if launch is None:
        return queue.driver.launch(node)
    book.upload()
    book.clear()
    queue.driver.launch(launch.node(node))
    if found := book.fault():
        raise found[1]


def _describe(launch: Launch, report: Report) -> str:
    site = launch.checked.sites[report.site]
    item = tuple((report.x, report.y, report.z)[axis] for axis in launch.given.axes)
    who = f"{site.at.file}:{site.at.line}: work-item {item}"
    if report.fault == Fault.ASSERT:
        return f"{who} fails an assert"
    verb = "writes" if site.writes else "reads"
    if report.fault == Fault.AXIS:
        return f"{who} {verb} index {report.at} of {site.path}, outside its {_count(report.region)}"
    if not report.region:
        return f"{who} {verb} through a null pointer"
    region = launch.checked.regions[report.region - 1]
    name = f"the {region.space} array {region.name!r}" if region.name else "a literal"
    if region.position is not None:
        is_given = region.position < len(launch.given.info.params)
        name = launch.given.argument(region.position) if is_given else "the dynamic shared memory"
    if report.fault == Fault.INDEX:
        inner = f"{region.name}{site.path} in " * bool(site.path)
        return f"{who} {verb} index {report.at} of {inner}{name}, outside its {_count(site.extent)}"
    nbytes = launch.sizes[region.position or 0] if region.nbytes is None else region.nbytes
    at, why = report.at, "outside the member array that its pointer came from"
    if report.fault == Fault.NAN:
        verb, why = "stores a NaN at", "though it had loaded none and was given none"
    elif report.fault == Fault.READ_ONLY:
        why = "which is read-only"
    elif report.fault == Fault.UNWRITTEN:
        why = "which is unwritten scratch, or a copy of some"
    elif not 0 <= at <= nbytes - site.extent:
        why = f"outside its {_count(nbytes // region.unit)}" if nbytes else "which is empty or None"
        at = max(at, nbytes) if at >= 0 else at
    if site.extent != region.unit and report.fault == Fault.OUTSIDE:
        why += f" (the access is to {site.extent} bytes, from byte {report.at})"
    return f"{who} {verb} index {at // region.unit} of {name}, {why}"


def _count(elements: int) -> str:
    return f"{elements} element{'s' * (elements != 1)}"
