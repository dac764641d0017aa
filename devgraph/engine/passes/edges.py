"""A block's edges while they are worked out, and the finished schedule."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from itertools import takewhile

_MAX_SCAN = 8


@dataclass(frozen=True)
class Schedule:
    """A block's edges. Two schedules are equal when their edges are.

    A *join* is a node with no work that the engine adds, so that many ops can follow many others
    with few edges.

    Attributes:
        deps: The predecessors of each op, and after them those of each join.
        order: All indices, each after its deps, and the ops' in recorded order.
        floors: For each op, an index below which every other op is known to precede it.
        inner: The schedules of the blocks that the ops own, in order.
    """

    deps: list[tuple[int, ...]]
    order: Sequence[int] = field(compare=False)
    floors: list[int] = field(compare=False)
    inner: tuple[Schedule, ...] = ()

    def places(self) -> Sequence[int]:
        """Returns each node's place in `order`."""
        if isinstance(self.order, range):
            return self.order
        places = [0] * len(self.order)
        for place, index in enumerate(self.order):
            places[index] = place
        return places

    def merged(self, other: Schedule) -> Schedule:
        """Returns a schedule with the edges and joins of both."""
        count, shift = len(self.floors), len(self.deps) - len(self.floors)
        theirs = [tuple(d + shift if d >= count else d for d in deps) for deps in other.deps]
        pairs = zip(self.deps[:count], theirs, strict=False)
        deps = [tuple(dict.fromkeys(mine + more)) for mine, more in pairs]
        deps += self.deps[count:] + theirs[count:]
        order: list[int] = []
        remaining = iter(other.order)
        for index in self.order:
            if index < count:
                order += [join + shift for join in takewhile(count.__le__, remaining)]
            order.append(index)
        floors = list(map(max, self.floors, other.floors))
        inner = tuple(map(Schedule.merged, self.inner, other.inner))
        return Schedule(deps, order if len(deps) > count else range(count), floors, inner)


class Edges:
    """Nodes are numbered from 0 and joins from `count`. Nodes get their edges in order.

    Attributes:
        floors: As in `Schedule`. It answers most questions of order at once.
        tops: The highest recorded node that a node or join stands for.
    """

    def __init__(self, count: int) -> None:
        self.count = count
        self.deps: list[tuple[int, ...]] = [()] * count
        self.floors = [0] * count
        self.tops = list(range(count))
        self.order: list[int] = []

    def join(self, members: list[int]) -> int:
        deps = tuple(dict.fromkeys(members))
        join = len(self.deps)
        self.order.append(join)
        self.deps.append(deps)
        self.floors.append(self._floor(deps))
        self.tops.append(max([self.tops[member] for member in deps]))
        return join

    def connect(self, node: int, named: tuple[int, ...], inferred: set[int]) -> None:
        """Gives a node its named edges, and those inferred ones that are not plainly implied."""
        deps = named
        if inferred:
            inferred.update(named)
            if len(inferred) > 1:
                inferred -= self._implied(inferred).difference(named)
            deps = tuple(sorted(inferred))
        floor = self._floor(deps)
        self.deps[node] = deps
        self.floors[node] = floor + 1 if floor == node else floor
        self.order.append(node)

    def _implied(self, deps: set[int]) -> set[int]:
        best = max(deps, key=self.floors.__getitem__)
        floor = self.floors[best]
        implied = {dep for dep in deps if self.tops[dep] < floor and dep != best}
        latest = max(deps - implied, key=self.tops.__getitem__)
        if len(self.deps[latest]) <= _MAX_SCAN:
            implied.update(self.deps[latest])
        return implied

    def _floor(self, deps: Collection[int]) -> int:
        floor = max(map(self.floors.__getitem__, deps), default=0)
        direct = set(deps) if len(deps) > _MAX_SCAN else deps
        while floor < self.count and floor in direct:
            floor += 1
        return floor

    def schedule(self) -> Schedule:
        """Keeps only the joins that several nodes share."""
        count = self.count
        if len(self.deps) == count:
            return Schedule(self.deps, range(count), self.floors)
        users = Counter(dep for deps in self.deps[:count] for dep in deps if dep >= count)
        for join in reversed(range(count, len(self.deps))):
            if users[join]:
                users.update(dep for dep in self.deps[join] if dep >= count)
        shared = [join for join in range(count, len(self.deps)) if users[join] > 1]
        number = {join: count + place for place, join in enumerate(shared)}
        deps = [self._flatten(index, number) for index in (*range(count), *shared)]
        order = [
            number.get(index, index) for index in self.order if index < count or index in number
        ]
        return Schedule(deps, order if shared else range(count), self.floors[:count])

    def _flatten(self, index: int, number: dict[int, int]) -> tuple[int, ...]:
        if max(self.deps[index], default=0) < self.count:
            return self.deps[index]
        found = set()
        todo = list(self.deps[index])
        while todo:
            dep = todo.pop()
            if dep < self.count or dep in number:
                found.add(number.get(dep, dep))
            else:
                todo.extend(self.deps[dep])
        return tuple(sorted(found))
