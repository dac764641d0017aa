"""Decides how a work-item's variables get from one region of a split kernel to the next."""

from __future__ import annotations

from collections import Counter

from devgraph.compiler import ir
from devgraph.compiler.analyses.usage import inputs_of
from devgraph.compiler.rewrites.splitting import Region, SplitKernel


class CarriedVariables:
    """A variable that outlives its region is computed again if it can be, and is otherwise kept.

    Attributes:
        home: The region that declares each variable, for those declared at a region's top level.
        kept: The variables that need an array with a place for each work-item.
    """

    def __init__(self, split: SplitKernel) -> None:
        self._usage = split.usage
        self.home: dict[ir.Variable, Region] = {}
        self.kept: list[ir.Variable] = []
        self._mentions: dict[Region, set[ir.Variable]] = {}
        # For each variable that can be computed again, all those that must be computed before it.
        self._recomputed: dict[ir.Variable, frozenset[ir.Variable]] = {}
        regions = list(split.regions())
        if len(regions) == 1:
            return
        for region in regions:
            own = {part.variable for part in region.statements if isinstance(part, ir.Declare)}
            self.home.update(dict.fromkeys(own, region))
            nodes = ir.walk(*region.statements)
            self._mentions[region] = own | {
                n.variable for n in nodes if isinstance(n, ir.Reference)
            }
        uses = Counter(variable for mentions in self._mentions.values() for variable in mentions)
        for variable in filter(self.home.__contains__, self._usage.variables):
            if (sources := self._sources(variable)) is not None:
                self._recomputed[variable] = sources
            elif uses[variable] > 1 or variable in self._usage.addressed:
                self.kept.append(variable)

    def stays_in_array(self, variable: ir.Variable) -> bool:
        """Whether a variable is kept, and regions must use it where it is instead of a copy."""
        fixed = variable in self._usage.addressed or variable.type.volatile
        return fixed and variable in self.kept

    def kept_in(self, region: Region) -> list[ir.Variable]:
        """Returns the kept variables that a region names."""
        return [variable for variable in self.kept if variable in self._mentions[region]]

    def recomputed_in(self, region: Region) -> list[ir.Declare]:
        """Returns the declarations from other regions that must be repeated at a region's start."""
        mentions = self._mentions.get(region, set())
        needed = mentions.union(*(self._recomputed.get(variable, ()) for variable in mentions))
        return [
            ir.Declare(region.statements[0].at, variable, self._usage.variables[variable])
            for variable in self._recomputed
            if variable in needed and self.home[variable] is not region
        ]

    def _sources(self, variable: ir.Variable) -> frozenset[ir.Variable] | None:
        definition = self._usage.definition(variable)
        found = inputs_of(definition) if definition else None
        if found is None or found.memory:
            return None
        sources = found.variables - self.home[variable].steady
        if not sources <= self._recomputed.keys():
            return None
        return sources.union(*(self._recomputed[source] for source in sources))
