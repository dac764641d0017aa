"""A recording loaded on a backend, and the one owner of the state that keeps the two in step."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator
from copy import deepcopy
from functools import cached_property
from operator import attrgetter

from devgraph.backend import Error, Site, StateError, UpdateRefused
from devgraph.backend.locks import ReentrantLock
from devgraph.engine.ir.blocks import has_host_steps, label, walk
from devgraph.engine.ir.cells import Cell, Step, Values
from devgraph.engine.ir.ops.base import AnyOp
from devgraph.engine.ir.recording import Bound, Key, Recording
from devgraph.engine.ir.views import fixed_buffer, span_of
from devgraph.engine.passes.aliasing import Overlaps, Pattern, aliased_cells
from devgraph.engine.passes.edges import Schedule
from devgraph.engine.passes.history import History
from devgraph.engine.passes.scratch import NO_SCRATCH, Scratch, place_scratch
from devgraph.engine.replay.fast_path import FastPath, make_fast_path
from devgraph.engine.replay.loaded import Change, Loaded
from devgraph.engine.replay.schedules import Schedules
from devgraph.engine.replay.slots import NOTHING, Slots, Update
from devgraph.runtime import Buffer
from devgraph.runtime.arguments import within
from devgraph.runtime.sharing.homes import Home, homes_of

_MAX_FAST_PATHS = 64
_NO_SCHEDULE = Schedule([], (), [])
_STALE = object()


class Instance:
    """What several graphs may share. No other class writes its attributes.

    Its whole state follows from the recording and one graph's bound values. So each method that
    changes it marks it stale first, and lifts the mark last. After an interrupt or a driver's error
    in between, the next patch works it all out again. The caller holds the device's lock.

    Attributes:
        owner: The token of the bindings that it is ready to launch with. It is None if there are
            none, and `_STALE` while the other attributes may disagree with each other.
        loaded: The backend's graph. None until the first patch, and after a change that the
            backend could not make in place.
        turn: If it has host steps, a lock to hold as well as the device's. See `pausing.py`.
    """

    def __init__(self, recording: Recording) -> None:
        self.recording = recording
        self.turn = ReentrantLock() if has_host_steps(recording.block) else None
        self.values = recording.table.values
        self.owner: object = None
        self.loaded: Loaded | None = None
        self.schedule, self.scratch = _NO_SCHEDULE, NO_SCRATCH
        self.instantiations = self.spared = 0
        self.mode = "native"
        self.reason: str | None = None
        self._fast_paths: dict[tuple[str, ...], FastPath | None] = {}
        self._slots: Slots | None = None
        self._edited: set[tuple[int, int]] = set()
        self._overlaps: Overlaps | None = None
        self._pattern: Pattern | None = None  # None until the edges are checked against overlaps.
        self._schedules = Schedules()
        self._fixed: list[Buffer] | None = None
        self._homes: set[Home] | None = None
        self._open_at: int | None = None
        self._history = History() if recording.merge else None

    def _get_slots(self) -> Slots:
        if self._slots is None:
            self._slots = Slots(self.recording)
        return self._slots

    def fork(self) -> Instance:
        """Returns a copy that can be edited. It is loaded, with new scratch, when first patched."""
        twin = Instance(self.recording.clone())
        twin.mode, twin.reason, twin.scratch = self.mode, self.reason, self.scratch
        twin.instantiations, twin.spared, twin.turn = self.instantiations, self.spared, self.turn
        twin._history = deepcopy(self._history)
        twin.owner = _STALE if self.owner is _STALE else None
        return twin

    def recover(self, bound: Bound) -> None:
        """If it is stale, drops the backend's graph and computes every cell afresh."""
        if self.owner is not _STALE:
            return
        self.loaded = self._overlaps = self._pattern = None
        sources = self._differences(bound)
        for op in self.recording.block:
            sources |= op.sources()
        self._evaluate(self.values, sources | self.scratch.spans(), self._get_slots().all_steps())
        self.owner = None

    def patch(self, token: object, bound: Bound, changed: Bound) -> int:
        """Gets ready to launch with `bound | changed`, and then puts `changed` into `bound`.

        Returns the number of nodes updated in place.
        """
        if self.owner is token:
            sources = self._differences(changed)
        else:
            wanted = bound | changed
            self.recover(wanted)
            sources = self._differences(wanted)
        count = 0
        if sources:
            key, slots = tuple(sources), self._slots or self._get_slots()
            count = self._patch(sources, slots.updates.get(key) or slots.update(key))
        elif self.loaded is None or self._pattern is None:
            self._patch(sources, NOTHING)
        bound |= changed
        self.owner = token
        return count

    def patch_fast(self, bound: Bound, given: dict[str, object]) -> int | None:
        """Does `patch` for the present owner with unchecked values, or returns None."""
        fast_path = self._fast_paths.get(tuple(given))
        if fast_path is None:
            return None
        owner = self.owner
        self.owner = _STALE
        try:
            count = fast_path(self, bound, given)
        except UpdateRefused:
            return None
        self.owner = owner
        return count

    def learn(self, names: tuple[str, ...]) -> None:
        """Makes a fast path for patching these parameters, if there can be one."""
        known = self._fast_paths
        if self.loaded and names not in known and len(known) < _MAX_FAST_PATHS:
            known[names] = make_fast_path(self.recording, self._get_slots(), self.loaded, names)

    def _differences(self, wanted: Bound) -> dict[int, object]:
        """Returns the source cells that do not hold what is wanted, with their new values."""
        params, values = self.recording.params, self.values
        sources = {}
        for key, value in wanted.items():
            cell, root = params[key]
            if root is None:
                if value is not values[cell.index]:
                    sources[cell.index] = value
            elif value._core.span != values[cell.index]:
                sources[cell.index] = value._core.span
                if self._history and value._core.memory.pinned:
                    self._history.pinned.add(cell.index)
        return sources

    def _patch(self, sources: dict[int, object], update: Update) -> int:
        """Leaves the instance marked stale, unless it raises with the old values put back."""
        values, owner = self.values, self.owner
        before = update.snapshot(values)
        self.owner = _STALE
        try:
            self._evaluate(values, sources, update.steps)
        except Exception:
            self._roll_back(update, before, owner)
            raise
        for cell, place in update.clearances:
            if values[cell] != before[place]:
                self._roll_back(update, before, owner)
                return self._patch(sources, self._get_slots().full_update(sources))
        changes = []
        for cell, place, always in update.slots:
            if always or values[cell] != before[place]:
                changes.append((cell, before[place]))
        try:
            return self._write(changes, update.moved)
        except Error:
            self._overlaps = self._pattern = None
            self._roll_back(update, before, None)
            raise

    def _roll_back(self, update: Update, before: Iterable[object], owner: object) -> None:
        for cell, value in zip(update.cells, before, strict=False):
            self.values[cell] = value
        self.owner = owner

    def _evaluate(self, values: Values, sources: dict[int, object], steps: list[Step]) -> None:
        for cell, value in sources.items():
            values[cell] = value
        for cell, function, fetch in steps:
            try:
                values[cell] = function(*fetch(values))
            except Error as error:
                raise within(self._get_slots().blame(cell), error) from error.__cause__
            except Exception as error:
                error.add_note(f"in a function given to apply, for {self._get_slots().blame(cell)}")
                raise

    def _write(self, changes: list[Change], moved: Collection[int]) -> int:
        """Brings the backend's graph up to date with the values, in place if it can."""
        schedule, loaded = self.schedule, self.loaded
        if moved or self._pattern is None:
            if self._overlaps is None:
                self._overlaps = Overlaps(self.recording, self._edited)
            pattern = self._overlaps.pattern(self.values, None if self._pattern is None else moved)
            if pattern is not self._pattern and pattern != self._pattern:
                schedule = self._schedules.choose(self.recording, pattern, schedule)
                self._pattern = pattern
            if self._history and not self._plan_holds(pattern):
                loaded = self.loaded = None
        if loaded is not None and schedule is self.schedule:
            if not changes:
                return 0
            # After any exception from a write, the contract allows only closing the graph.
            self.loaded = None
            try:
                loaded.write(changes, self.values)
            except UpdateRefused:
                pass
            else:
                self.loaded = loaded
                return self._get_slots().count_nodes(next(zip(*changes, strict=True)))
        self._load(schedule)
        return 0

    def edges_hold(self, moved: Collection[int]) -> bool:
        """Tells the fast path whether the edges are known to do, now that these cells have moved.

        If not, it puts the old values back.
        """
        if self._overlaps is None:
            return False
        pattern = self._overlaps.pattern(self.values, moved)
        if pattern is self._pattern or (
            self._schedules.suffices(pattern, self.schedule) and self._plan_holds(pattern)
        ):
            self._pattern = pattern
            return True
        self._overlaps = self._pattern = None
        return False

    def _plan_holds(self, pattern: Pattern) -> bool:
        """Whether the buffer parameters are as any merged kernels take them to be."""
        plan, history = self.loaded and self.loaded.plan, self._history
        return not (plan and history) or (
            plan.apart.isdisjoint(aliased_cells(pattern))
            and plan.device_only.isdisjoint(history.pinned)
        )

    def _load(self, schedule: Schedule) -> None:
        values, scratch, history = self.values, self.scratch, self._history
        if history:
            history.aliased |= aliased_cells(self._pattern or ())
        if schedule is not self.schedule:
            scratch = place_scratch(self.recording, schedule)
            values = self.values_with(scratch)
        queue = self.recording.device._core.queue
        slots = self._get_slots()
        loaded = queue.with_room(Loaded, self.recording, slots, schedule, values, history)
        # Scratch shares memory where these edges allow it, so the two must change as one.
        self.schedule, self.scratch = schedule, scratch
        self.values[:] = values
        self.loaded, self._fast_paths = loaded, {}
        self.mode, self.reason, self.spared = loaded.mode, loaded.reason, loaded.spared
        self.instantiations += 1

    def values_with(self, scratch: Scratch) -> Values:
        """Returns what the cells would hold with other scratch."""
        slots, values = self._get_slots(), self.values
        if spans := scratch.spans():
            values = values[:]
            self._evaluate(values, spans, slots.steps(slots.downstream(spans)))
        return values

    def replace(self, index: int, op: AnyOp, in_place: bool) -> int:
        """Swaps an op for an edited clone, or raises and keeps it. Races are left to `patch`.

        It must not be stale. Returns the number of nodes updated in place.
        """
        block, table = self.recording.block, self.recording.table
        old = block[index]
        own = op.refit(table)
        rebound = op.bufs != old.bufs
        moved = _moved(old, op) if rebound else []
        # A kernel that gains or loses a mask runs another program, so it cannot change in place.
        same = len(op.packed) == len(old.packed)
        sites = op.changed_sites(old, moved, own) if same else list(op.sites())
        if self._history:
            self._history.edited.update(Site(index, field, at) for field, at, _ in sites)
        new_cells = []
        for _, _, value in sites:
            if type(value) is Cell:
                new_cells.append(value)
        if type(op.check) is Cell and op.check is not old.check:
            new_cells.append(op.check)
        if new_cells:
            table.evaluate(new_cells)  # A cell misses patches while no op uses it.
        loaded, count = self.loaded, 0
        self.owner, self.loaded = _STALE, None
        for cell, value in own.items():
            self.values[cell] = value
        if loaded is not None and in_place and same and not new_cells:
            try:
                if sites:
                    loaded.replace(index, op, sites, self.values)
                    count = 1
                self.loaded = loaded
            except UpdateRefused:
                pass
        # What `recover` keeps is dropped before the op changes, so an interrupt cannot outdate it.
        if new_cells or not same:
            self._slots = None
        if rebound:
            self._fixed = self._homes = None
        moved += op.resized(old)
        if moved or op.writes != old.writes:
            self._pattern, positions = None, {(index, position) for position in moved}
            if op.writes != old.writes or not positions <= self._edited:
                self._schedules, self._overlaps = Schedules(), None
                self._edited |= positions
        block[index] = op
        self.owner = None
        return count

    def check_open(self) -> None:
        """Raises if a buffer that is not a parameter has been closed."""
        epoch = self.recording.device._core.queue.fixed_epoch
        if epoch == self._open_at:
            return
        if any(buffer._core.memory.lease is None for buffer in self.fixed_buffers()):
            number, op, position, buffer = next(use for use in self._uses() if use[-1].closed)
            where = f"{label(self.recording.block, number)}: {op.argument('buf', position)}"
            raise StateError(f"{where}: {buffer!r} is closed")
        self._open_at = epoch

    def fixed_buffers(self) -> list[Buffer]:
        """Returns the buffers that the ops use other than through a parameter."""
        if self._fixed is None:
            self._fixed = list({id(buffer): buffer for _, _, _, buffer in self._uses()}.values())
        return self._fixed

    def fixed_homes(self) -> set[Home]:
        """Returns the homes of the tensors among `fixed_buffers`."""
        if self._homes is None:
            self._homes = homes_of(self.fixed_buffers())
        return self._homes

    @cached_property
    def recorded_dispatches(self) -> int:
        return sum(map(attrgetter("is_dispatch"), walk(self.recording.block)))

    @cached_property
    def written(self) -> set[Key]:
        """The parameters that some op may write to, which no edit can change."""
        return self.recording.written()

    def _uses(self) -> Iterator[tuple[int, AnyOp, int, Buffer]]:
        for number, op in enumerate(walk(self.recording.block)):
            for position, operand in enumerate(op.bufs):
                if (buffer := fixed_buffer(operand)) is not None:
                    yield number, op, position, buffer


def _moved(old: AnyOp, new: AnyOp) -> list[int]:
    """Returns the positions whose buffers lie elsewhere, or in another allocation."""
    return [
        position
        for position, (was, now) in enumerate(zip(old.bufs, new.bufs, strict=True))
        if was is not now and (was is None or now is None or span_of(was) != span_of(now))
    ]
