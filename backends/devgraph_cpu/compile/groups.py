"""Writes a plan as a C++ function that runs one work-group."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from devgraph.compiler import Statement, Variable, render
from devgraph_cpu.compile.expressions import codes_of, reads, words_of
from devgraph_cpu.compile.guards import WHOLE_ROW, Guards
from devgraph_cpu.compile.plan import Control, Plan, Region, Step


class GroupWriter:
    """A work-item's variable that outlives its region is computed again if it can be, else kept
    in an array with a place for each work-item."""

    def __init__(self, plan: Plan) -> None:
        self._plan = plan
        self._guards = Guards(plan.variables, plan.uniform - self._shared())
        self._home: dict[str, Region] = {}
        self._mentions: dict[Region, set[str]] = {}
        regions = list(plan.regions())
        for region in regions:
            codes = (code for statement in region.statements for code in codes_of(statement))
            own = {part.variable.name for part in region.statements if part.variable}
            self._home.update(dict.fromkeys(own, region))
            self._mentions[region] = own.union(word for code in codes for word in words_of(code))
        uses = Counter(name for mentions in self._mentions.values() for name in mentions)
        self._recomputed: dict[str, frozenset[str]] = {}
        self._kept: dict[str, Variable] = {}
        for name, variable in plan.variables.items():
            if name not in self._home or len(regions) == 1:
                continue
            if (inputs := self._inputs(variable)) is not None:
                self._recomputed[name] = inputs
            elif uses[name] > 1 or variable.addressed:
                self._kept[name] = variable

    def body(self) -> str:
        given = [f"auto &dg_given_{param.name} = {param.name};\n" for param in self._plan.copied]
        arrays = [
            f"static thread_local dg::Kept<{variable.type}{_alignment(variable)}> dg_kept_{name};\n"
            for name, variable in self._kept.items()
        ]
        return "".join(("{\n", *given, *arrays, self._block(self._plan.steps), "}\n"))

    def kept_bytes(self) -> str:
        """Returns C++ for the bytes that each work-item keeps across barriers."""
        return " + ".join(f"sizeof({variable.type})" for variable in self._kept.values()) or "0"

    def _shared(self) -> set[str]:
        return {name for name, variable in self._plan.variables.items() if variable.shared}

    def _inputs(self, variable: Variable) -> frozenset[str] | None:
        """Returns the work-item's variables from which this one follows, if it never changes."""
        if variable.init is None or variable.writes or variable.addressed:
            return None
        found = reads(words_of(variable.init), self._plan.variables)
        if found is None or found.memory:
            return None
        inputs = found.variables - self._home[variable.name].steady - self._shared()
        if not inputs <= self._recomputed.keys():
            return None
        return inputs.union(*(self._recomputed[name] for name in inputs))

    def _block(self, steps: Sequence[Step]) -> str:
        return "".join(("{\n", *map(self._step, steps), "}\n"))

    def _step(self, step: Step) -> str:
        if isinstance(step, Region):
            return self._region(step)
        if isinstance(step, Statement):
            return render(step)
        return self._control(step)

    def _control(self, control: Control) -> str:
        kind, code = control.statement.kind, control.statement.code
        blocks = [self._block(block) for block in control.blocks]
        if kind == "for":
            return f"for (; {code}; [&]() DG_LAMBDA {self._block(control.step)}())\n{blocks[0]}"
        if kind == "do":
            return f"do\n{blocks[0]}while ({code});\n"
        return f"{kind} ({code})\n" + "else\n".join(blocks)

    def _region(self, region: Region) -> str:
        mentions = self._mentions[region]
        needed = mentions.union(*(self._recomputed.get(name, ()) for name in mentions))
        before, after = [], []
        for name in self._recomputed:
            if name in needed and self._home[name] is not region:
                variable = self._plan.variables[name]
                before.append(f"{variable.type} {name} = {variable.init};\n")
        statements, span = self._guards.lift(region.statements)
        for name, variable in self._kept.items():
            if name not in mentions:
                continue
            place, declared_here = f"dg_kept_{name}[dg_item].value", self._home[name] is region
            if variable.addressed:
                before.append(f"auto &{name} = {place};\n")
                continue
            # A copy stays in a register, and the compiler drops it where it is not changed.
            if not declared_here:
                before.append(f"{variable.type} {name} = {place};\n")
            if variable.writes or declared_here:
                after.append(f"{place} = {name};\n")
        guarded = "false" if span == WHOLE_ROW else "true"
        return "".join(
            (
                f"dg::each_item<{guarded}>(dg_ctx, {span}, ",
                "[&](const dg::Item &dg_ctx, int dg_item, auto dg_inside) DG_LAMBDA {\n",
                *before,
                *map(self._statement, statements),
                *after,
                "});\n",
            )
        )

    def _statement(self, statement: Statement) -> str:
        variable = statement.variable
        if variable is None or not variable.addressed or variable.name not in self._kept:
            return render(statement)
        if variable.init is None:
            return ""
        first = replace(variable, name="dg_first", prefix="")
        copy = f"__builtin_memcpy((void *)&{variable.name}, (void *)&dg_first, sizeof dg_first);"
        return f"{{\n{render(replace(statement, variable=first))}{copy}\n}}\n"


def _alignment(variable: Variable) -> str:
    """Returns the alignment that the user asked for, as a further template argument."""
    return "".join(f", {word}" for word in words_of(variable.prefix) if word.isdigit())
