"""Decides which results are computed in the memory of a value that nothing needs any more."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import NamedTuple, TypeAlias

from devgraph.lazy import ops
from devgraph.lazy.codegen.fusion import Fusion
from devgraph.lazy.codegen.recipe import SOURCES, UPDATES, Input, InputBits, Nested, Recipe, Use

Lent: TypeAlias = Mapping[int, int | None]
"""The feeds whose memory may be overwritten. Each has the number of the output that must end up
there, as the state of a loop does, or None if it is donated and any output may."""


class Placement(NamedTuple):
    groups: list[Fusion]
    """In running order."""
    owners: dict[int, int]
    """For each value that takes over memory, the first value that had it."""
    late: set[int]
    """The numbers of the outputs that must reach their lent memory by a copy at the end."""


def place(recipe: Recipe, groups: list[Fusion], lent: Lent) -> Placement:
    return _Placer(recipe, groups, lent).run()


class _Placer:
    def __init__(self, recipe: Recipe, groups: list[Fusion], lent: Lent) -> None:
        self.recipe, self.steps, self.groups = recipe, recipe.steps, groups
        self.outputs = set(recipe.outputs)
        self.owners: dict[int, int] = {}
        sources = [
            (v, s.primitive) for v, s in enumerate(self.steps) if isinstance(s.primitive, Input)
        ]
        read_as_bits = {source.feed for _, source in sources if isinstance(source, InputBits)}
        self.lent = {value: lent[source.feed] for value, source in sources if source.feed in lent}
        self.writable = {
            v for v, source in sources if v in self.lent and source.feed not in read_as_bits
        }
        self.reads = {group: self.read_by(group) for group in groups}
        self.readers: dict[int, set[Fusion]] = {}
        for group, uses in self.reads.items():
            for use in uses:
                self.readers.setdefault(use.value, set()).add(group)

    def read_by(self, group: Fusion) -> list[Use]:
        made = {value for part in group.parts for value in part.members}
        made.update(() if group.root is None else (group.root,))
        return [use for value in made for use in self.steps[value].inputs if use.value not in made]

    def written_by(self, group: Fusion) -> list[int]:
        roots = () if group.root is None else self.recipe.results(group.root)
        return [*roots, *(value for part in group.parts for value in part.stored)]

    def run(self) -> Placement:
        for group in list(self.groups):
            for _, use in self.updates(group):
                self.postpone(group, self.readers[use.value])
        order = {group: at for at, group in enumerate(self.groups)}
        last_read = {value: max(order[g] for g in groups) for value, groups in self.readers.items()}
        taken = set(self.outputs)
        for at, group in enumerate(self.groups):
            for value, use in (*self.updates(group), *self.overwrites(group)):
                if (
                    last_read[use.value] == at
                    and use.value not in taken
                    and value not in self.owners
                ):
                    self.owners[value] = self.owner(use.value)
                    taken.add(use.value)
        return Placement(self.groups, self.owners, self.late(last_read))

    def owner(self, value: int) -> int:
        return self.owners.get(value, value)

    def may_take(self, use: Use) -> bool:
        step = self.steps[use.value]
        ours = use.value in self.writable or not isinstance(step.primitive, SOURCES)
        return ours and use.covers(step)

    def updates(self, group: Fusion) -> Iterator[tuple[int, Use]]:
        """Each result of the root that would otherwise start as a copy, with its original."""
        if group.root is None:
            return
        primitive, inputs, _ = self.steps[group.root]
        carried = primitive.carried if isinstance(primitive, Nested) else ()
        # An update that is read from the same memory is put aside by its kernel's writer.
        values = [use.value for at, use in enumerate(inputs) if not (at and at == group.operand)]
        for value, at in enumerate((0,) if isinstance(primitive, UPDATES) else carried, group.root):
            # A scatter adds up narrow floats in float32, for which their memory is too small.
            if at is None or inputs[at].dtype != self.steps[value].type.dtype:
                continue
            if self.may_take(inputs[at]) and values.count(inputs[at].value) == 1:
                yield value, inputs[at]

    def overwrites(self, group: Fusion) -> Iterator[tuple[int, Use]]:
        """Each element-wise output, with the lent inputs whose elements it could replace."""
        # Only these kernels compute each element of their formula once.
        reduces = group.root is not None and isinstance(
            self.steps[group.root].primitive, ops.Reduce
        )
        if not self.lent or not (group.root is None or reduces):
            return
        uses = [use for use in self.reads[group] if self.owner(use.value) in self.writable]
        moved = {u.value for u in uses if u.shape != group.shape or not self.may_take(u)}
        for value in sorted(self.outputs.intersection(group.stored)) if uses else ():
            # The nearest input is most likely the one that this output replaces in the next call.
            # If each keeps its memory, a loop of calls binds nothing anew.
            distances = self.distances(value, set(group.members))
            for use in sorted(uses, key=lambda use: distances.get(use.value, len(self.steps))):
                home = self.lent[self.owner(use.value)]
                wanted = home is None or self.recipe.outputs[home] == value
                if wanted and use.value not in moved and use.type == self.steps[value].type:
                    yield value, use

    def distances(self, value: int, members: set[int]) -> dict[int, int]:
        """How many steps back each value lies that `value` comes from through `members`."""
        found, queue = {value: 0}, [value]
        for each in queue:
            for use in self.steps[each].inputs if each in members else ():
                if use.value not in found:
                    found[use.value] = found[each] + 1
                    queue.append(use.value)
        return found

    def postpone(self, group: Fusion, readers: set[Fusion]) -> None:
        """Moves `group` behind the other `readers` of what it updates, unless they depend on it."""
        start, end = self.groups.index(group), max(map(self.groups.index, readers))
        moved, pending = [group], set(self.written_by(group))
        between = self.groups[start + 1 : end + 1]
        for later in between:
            if any(use.value in pending for use in self.reads[later]):
                if later in readers:
                    return
                moved.append(later)
                pending.update(self.written_by(later))
        self.groups[start : end + 1] = [each for each in between if each not in moved] + moved

    def late(self, last_read: Mapping[int, int]) -> set[int]:
        """An output can be written straight to its lent memory once all that lay there is dead."""
        busy: dict[int, float] = {}
        for value, at in (*last_read.items(), *((each, float("inf")) for each in self.outputs)):
            busy[self.owner(value)] = max(at, busy.get(self.owner(value), -1))
        born = {
            v: at for at, g in reversed(list(enumerate(self.groups))) for v in self.written_by(g)
        }
        for value, at in born.items():
            busy[self.owner(value)] = max(at, busy.get(self.owner(value), -1))
        return {
            home
            for value, home in self.lent.items()
            if home is not None
            and (owner := self.owner(self.recipe.outputs[home])) != value
            and born.get(owner, -1) <= busy.get(value, -1)
        }
