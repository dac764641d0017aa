"""Writes a kernel that is split at its barriers as a C++ function that runs one work-group."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from devgraph.compiler import ir
from devgraph.compiler.rewrites.guards import INSIDE, Cut, lift_guard
from devgraph.compiler.rewrites.splitting import Control, Region, SplitKernel, Step
from devgraph.compiler.rewrites.storage import CarriedVariables
from devgraph.compiler.write.cxx.writer import CxxWriter


class GroupWriter:
    """Each region becomes a call of `dg::each_item`, which include/kernel.hpp defines."""

    def __init__(self, cxx: CxxWriter, split: SplitKernel) -> None:
        self._cxx, self._split = cxx, split
        self._storage = CarriedVariables(split)
        cxx.names[INSIDE] = "dg_inside"

    def function(self, name: str) -> str:
        cxx = self._cxx
        head = cxx.start_function(self._split.function, name)
        arrays = [
            f"static thread_local dg::Kept<{cxx.type(v.type)}{f', {v.align}' if v.align else ''}> "
            f"dg_kept_{cxx.name(v)};\n"
            for v in self._storage.kept
        ]
        return "".join((head, "{\n", *arrays, self._compound(self._split.steps), "}\n"))

    def kept_bytes(self) -> str:
        """Returns C++ for the bytes that each work-item keeps across barriers."""
        return str(sum(variable.type.size for variable in self._storage.kept))

    def _compound(self, steps: Sequence[Step]) -> str:
        return "".join(("{\n", *map(self._step, steps), "}\n"))

    def _step(self, step: Step) -> str:
        if isinstance(step, Region):
            return self._region(step)
        if not isinstance(step, Control):
            return self._cxx.statement(step)
        body, other = self._compound(step.body), self._compound(step.other)
        if isinstance(step.statement, ir.If):
            return f"if ({self._cxx.test(step.statement.test)})\n{body}else\n{other}"
        return self._cxx.loop(step.statement, f"[&]() DG_LAMBDA {other}()", body)

    def _region(self, region: Region) -> str:
        cxx, usage = self._cxx, self._split.usage
        before, after = [*map(cxx.statement, self._storage.recomputed_in(region))], []
        for variable in self._storage.kept_in(region):
            name, declared_here = cxx.name(variable), self._storage.home[variable] is region
            place = f"dg_kept_{name}[dg_item].value"
            if self._storage.stays_in_array(variable):
                before.append(f"auto &{name} = {place};\n")
                continue
            # A copy stays in a register, and the compiler drops it where it is not changed.
            if not declared_here:
                before.append(f"{cxx.type(variable.type)} {name} = {place};\n")
            if variable in usage.writes or declared_here:
                after.append(f"{place} = {name};\n")
        statements, cuts = lift_guard(region, self._split)
        span = "dg::Span{0, dg_ctx.width}" + "".join(map(self._cut, cuts))
        return "".join(
            (
                f"dg::each_item<{str(bool(cuts)).lower()}>(dg_ctx, {span}, ",
                "[&](const dg::Item &dg_ctx, int dg_item, auto dg_inside) DG_LAMBDA {\n",
                *before,
                *map(self._statement, statements),
                *after,
                "});\n",
            )
        )

    def _cut(self, cut: Cut) -> str:
        """Returns the call that narrows a `dg::Span`."""
        of, bound = self._cxx.type(cut.bound.type), self._cxx.expression(cut.bound)
        first = "dg_ctx.origin.x" if cut.query == "get_global_id" else "0"
        equal = "true" if cut.op in ("<=", ">") else "false"
        side = "below" if cut.op in ("<", "<=") else "above"
        return f".{side}(dg::Span::cut<{of}, {equal}>(dg_ctx, {first}, {bound}))"

    def _statement(self, statement: ir.Statement) -> str:
        """A variable that stays in its array is not declared, and gets its first value there."""
        cxx = self._cxx
        stays = self._storage.stays_in_array
        if not (isinstance(statement, ir.Declare) and stays(statement.variable)):
            return cxx.statement(statement)
        if statement.value is None:
            return ""
        first = ir.Variable("first", statement.variable.type)
        dest, source = cxx.name(statement.variable), cxx.name(first)
        copy = f"__builtin_memcpy((void *)&{dest}, (void *)&{source}, sizeof {source});"
        return f"{{\n{cxx.statement(replace(statement, variable=first))}{copy}\n}}\n"
