"""Writes a kernel that is split at its barriers as a C++ function that runs one work-group."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from devgraph.compiler import ir
from devgraph.compiler.analyses.ids import Row, only_stores_last, query_axis
from devgraph.compiler.analyses.usage import inputs_of
from devgraph.compiler.ir.builtins import ITEM_QUERIES
from devgraph.compiler.ir.types import VOID
from devgraph.compiler.rewrites.guards import INSIDE, Cut, lift_guards
from devgraph.compiler.rewrites.indices import WideIndices, without_overflow, wrapping_parts
from devgraph.compiler.rewrites.interiors import with_interior
from devgraph.compiler.rewrites.lockstep import WIDTH
from devgraph.compiler.rewrites.splitting import Control, Region, SplitKernel, Step
from devgraph.compiler.rewrites.storage import CarriedVariables
from devgraph.compiler.write.cxx.writer import CxxWriter
from devgraph_cpu.compile.lengths import is_long

# The most work-items in a group, as in kernel.hpp.
MAX_ITEMS = 1024
# For each work-item of the largest group, whatever the block. Fibers take only what they touch.
_MAX_KEPT_BYTES = 4096
# Compilers take more than linear time over one function. With more regions, each gets its own.
_MAX_INLINE_REGIONS = 32
# To read this variable is to take a work-item out of the later regions.
_GONE = ir.Variable("gone", VOID)
# To read this one in a loop keeps the compiler from vectorising that loop, and those around it.
_SCALAR = ir.Variable("scalar", VOID)


def fits(split: SplitKernel) -> bool:
    """Whether there is room for what the work-items keep across barriers."""
    return sum(variable.type.size for variable in CarriedVariables(split).kept) <= _MAX_KEPT_BYTES


def tile_width(split: SplitKernel, unit: ir.Unit) -> int | None:
    """Guesses a short kernel's block along x from the rows of its tiles in local memory."""
    body, lengths = split.function.body, set[int]()
    if is_long([body], unit) or all(query_axis(n, "get_local_id") != 1 for n in ir.walk(body)):
        return None
    for node in ir.walk(body):
        if isinstance(node, ir.Element) and node.type.leaf.space == "local":
            products = (n for n in ir.walk(node.index) if isinstance(n, ir.Binary) and n.op == "*")
            factors = (each for product in products for each in (product.left, product.right))
            lengths.update(int(n.lanes[0]) for n in factors if isinstance(n, ir.Constant))
            lengths.add(node.type.length or 0)
    # A row often has spare elements, for a border or to keep a GPU's banks of memory apart.
    return min({length // 8 * 8 for length in lengths} & {16, 32}, default=None)


class GroupWriter:
    """Each region becomes a loop over rows and a `dg::along_row`, from include/kernel.hpp."""

    def __init__(self, cxx: CxxWriter, split: SplitKernel) -> None:
        self._cxx, self._split = cxx, split
        self._storage = CarriedVariables(split)
        self._apart = len(list(split.regions())) > _MAX_INLINE_REGIONS
        # The declaration of each thread-local variable, by its name.
        self._arrays: dict[str, str] = {}
        self._has_ids = not ITEM_QUERIES.isdisjoint(cxx.calls.builtins[split.function.name])
        self._rows = "dg_live.rows(dg_ctx)" if split.leaves else "dg::Rows(dg_ctx)"
        cxx.names[INSIDE] = "dg_inside"
        cxx.names[WIDTH] = "dg_ctx.width"
        cxx.names[_SCALAR] = '__asm__ volatile("")'
        cxx.names[_GONE] = "dg_live.note(dg_item, true)"

    def function(self, name: str) -> str:
        cxx = self._cxx
        head = cxx.start_function(self._split.function, name)
        for variable in self._storage.kept:
            of = f"{cxx.type(variable.type)}{f', {variable.align}' if variable.align else ''}"
            kept = f"dg_kept_{cxx.name(variable)}"
            aligned = f"alignas(64) alignas(dg::Kept<{of}>)"
            self._arrays[kept] = f"{aligned} static thread_local dg::Kept<{of}> {kept};\n"
        live = "dg::LiveRows<dg::MAX_ITEMS> dg_live(dg_ctx);\n" * self._split.leaves
        body = self._compound(self._split.steps)
        located = "".join(f"DG_LOCATE({name})\n" for name in self._arrays if not self._apart)
        return "".join((head, "{\n", *self._arrays.values(), "{\n", located, live, body, "}\n}\n"))

    def _compound(self, steps: Sequence[Step]) -> str:
        return "".join(("{\n", *map(self._step, steps), "}\n"))

    def _step(self, step: Step) -> str:
        if isinstance(step, Region):
            text = self._region(step)
            if text and self._apart:
                captures = "=, &dg_live" if self._split.leaves else "="
                head = f"[{captures}](const dg::Item &dg_ctx) DG_LAMBDA"
                text = f"dg::apart(dg_ctx, {head} {{\n{text}}});\n"
            return text + "if (!dg_live.update(dg_ctx)) return;\n" * step.leaves
        if isinstance(step, ir.Declare) and step.variable.shared:
            self._arrays[self._cxx.name(step.variable)] = self._cxx.statement(step)
            return ""
        if not isinstance(step, Control):
            return self._cxx.statement(step)
        body, other = self._compound(step.body), self._compound(step.other)
        if isinstance(step.statement, ir.If):
            return f"if ({self._cxx.test(step.statement.test)})\n{body}else\n{other}"
        return self._cxx.loop(step.statement, f"[&]() DG_LAMBDA {other}()", body)

    def _region(self, region: Region) -> str:
        """Runs each row in pieces. A piece ends where an index would wrap around, or where a
        quotient such as `id / 32` changes. Within it, guards become the bounds of the loop.
        """
        split, storage = self._split, self._storage
        if all(map(self._is_idle, region.statements)):
            return ""
        statements = [*storage.recomputed_in(region), *region.statements]
        if region.leaves:
            statements = [ir.rewrite(statement, _with_return_noted) for statement in statements]
        row = Row(statements, split.usage, split.uniform)
        lifted = lift_guards(statements, row, storage.kept)
        if self._has_ids and not is_long(statements, self._cxx.unit):
            lifted = with_interior(lifted, row, split.usage)
        wide = WideIndices(row, statements[0].at)
        widened = map(wide.statement, lifted.statements) if self._has_ids else lifted.statements
        body = self._item(region, [*widened])

        cuts = lifted.clips + lifted.span
        indices = [cut.rising for cut in cuts if cut.rising]
        sums = [*wide.indices, *(part for index in indices for part in wrapping_parts(index, row))]
        values = [*sums, *indices, *(cut.bound for cut in cuts)]
        declared = [*row.declarations(values), *wide.starts]
        divisions = row.divisions(*values, *(each.value for each in declared))
        piece = "".join(f".unwrapped({self._guess(part)})" for part in sums)
        piece += "".join(f".within({self._guess(id_)}, {period})" for id_, period in divisions)
        in_memory = any(map(storage.stays_in_array, storage.kept_in(region)))
        functions = self._cxx.unit.functions
        unordered = not in_memory and only_stores_last(lifted.statements, row, functions)
        tiny = bool(storage.kept_in(region)) and _is_tiny(lifted.statements)
        clips, span = ("".join(map(self._cut, some)) for some in (lifted.clips, lifted.span))
        return "".join(
            (
                f"DG_EACH_PIECE({self._rows}) {{\n",
                *(self._cxx.statement(ir.rewrite(each, without_overflow)) for each in declared),
                f"const dg::Span dg_piece = dg_at.rest(){piece}, dg_work = dg_piece{clips};\n",
                f"dg::along_row<{int(bool(span))}, {int(unordered)}, {int(tiny)}>",
                f"(dg_ctx, dg_at.first, dg_work, dg_work{span}, ",
                "[&](const dg::Item &dg_ctx, long dg_item, auto dg_inside) DG_LAMBDA {\n",
                body,
                "});\ndg_at.item.local.x = dg_piece.to;\n}\n",
            )
        )

    def _is_idle(self, statement: ir.Statement) -> bool:
        if not isinstance(statement, ir.Declare):
            return False
        kept = statement.value and statement.variable in self._storage.kept
        return not kept and bool(inputs_of(statement.value))

    def _item(self, region: Region, statements: Sequence[ir.Statement]) -> str:
        """Returns what one work-item runs in a region."""
        cxx, after = self._cxx, []
        before = ["dg_live.note(dg_item, false);\n"] * region.leaves
        nodes = ir.walk(*statements) if self._storage.kept else ()
        written = {ir.owner(n.target) for n in nodes if isinstance(n, (ir.Assign, ir.Increment))}
        for variable in self._storage.kept_in(region):
            name, declared_here = cxx.name(variable), self._storage.home[variable] is region
            place = f"dg_kept_{name}[dg_item].value"
            if self._storage.stays_in_array(variable):
                before.append(f"auto &{name} = {place};\n")
                continue
            # A copy stays in a register.
            if not declared_here:
                before.append(f"{cxx.type(variable.type)} {name} = {place};\n")
            if variable in written or declared_here:
                after.append(f"{place} = {name};\n")
        if any(isinstance(part, ir.Loop) for part in ir.statements_of(*statements)):
            statements = [ir.rewrite(each, _with_slow_vectors_barred) for each in statements]
        return "".join((*before, *map(self._statement, statements), *after))

    def _guess(self, value: ir.Expression) -> str:
        """Returns a value for the first work-item of a piece, which may never compute it itself."""
        code = self._cxx.expression(ir.rewrite(value, without_overflow))
        return f"({self._cxx.type(value.type)})({code})"

    def _cut(self, cut: Cut) -> str:
        """Returns the call that narrows a `dg::Span`."""
        if cut.rising is None:
            return f".only_if({self._guess(cut.bound)})"
        of, values = self._cxx.type(cut.bound.type), map(self._guess, (cut.rising, cut.bound))
        equal = "true" if cut.op in ("<=", ">") else "false"
        side = "below" if cut.op in ("<", "<=") else "above"
        return f".{side}(dg::Span::cut<{of}, {equal}>(dg_ctx, {', '.join(values)}))"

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


def _is_tiny(statements: Sequence[ir.Statement]) -> bool:
    """Whether they touch one element of memory, with no loop or call, as a round of a sum does."""
    kinds = [type(node) for node in ir.walk(*statements)]
    return kinds.count(ir.Element) == 1 and not {ir.Loop, ir.Call, ir.If}.intersection(kinds)


def _with_return_noted(node: ir.Node) -> ir.Node:
    if not isinstance(node, ir.Return):
        return node
    note = [ir.Evaluate(node.at, value) for value in (node.value, ir.value_of(_GONE)) if value]
    return ir.Compound(node.at, (*note, ir.Return(node.at)))


def _with_slow_vectors_barred(node: ir.Node) -> ir.Node:
    if not (isinstance(node, ir.Loop) and _is_slower_as_vectors(node)):
        return node
    bar = ir.Evaluate(node.at, ir.value_of(_SCALAR))
    return replace(node, body=ir.Compound(node.at, (bar, *node.body.body)))


def _is_slower_as_vectors(loop: ir.Loop) -> bool:
    """g++ vectorises two kinds of sum that it may not reorder, and they run slower for it.

    One is a sum of vectors, which it takes apart. The other is a sum of values at indices that are
    themselves loaded, unless there is some function to compute.
    """
    if any(isinstance(part, ir.Loop) for part in ir.statements_of(loop.body)):
        return False
    nodes = list(ir.walk(loop.body))
    sums = [n for n in nodes if isinstance(n, ir.Assign) and n.type.is_real and ir.owner(n.target)]
    if not sums or any(each.type.is_vector for each in sums):
        return bool(sums)
    indices = ir.walk(*(n.index for n in nodes if isinstance(n, ir.Element)))
    computes = any(isinstance(n, (ir.Builtin, ir.Call)) and n.type.is_real for n in nodes)
    return not computes and any(isinstance(n, ir.Element) for n in indices)
