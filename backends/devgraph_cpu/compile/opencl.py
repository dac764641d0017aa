"""OpenCL C as C++: the kernel IR's C++, with an entry point around each kernel."""

from __future__ import annotations

from typing import NamedTuple

from devgraph.backend import Source
from devgraph.compiler import ir
from devgraph.compiler.analyses.interfaces import local_bytes, parameters
from devgraph.compiler.ir.builtins import BARRIERS, GROUP_COPIES
from devgraph.compiler.locations import too_deep
from devgraph.compiler.read.parser import expand, parse, self_contained
from devgraph.compiler.rewrites.formulas import with_formulas_inlined
from devgraph.compiler.rewrites.global_ids import with_global_ids
from devgraph.compiler.rewrites.inlining import with_barriers_inlined
from devgraph.compiler.rewrites.splitting import SplitKernel, split_at_barriers
from devgraph.compiler.rewrites.staging import with_collectives_staged
from devgraph.compiler.rewrites.votes import with_vote
from devgraph.compiler.write.cxx.spelling import cxx_name
from devgraph.compiler.write.cxx.target import Target
from devgraph.compiler.write.cxx.writer import OWN_LINES, CxxWriter
from devgraph_cpu.compile.compiler import header
from devgraph_cpu.compile.groups import MAX_ITEMS, GroupWriter, fits, tile_width
from devgraph_cpu.compile.lengths import is_long
from devgraph_cpu.compile.program import EntryPoint, Translation
from devgraph_cpu.compile.tiling import tile_footprints

_HEADERS = ("include/abi.hpp", "include/kernel.hpp", "include/math.hpp")
_HOOKS = """
#define DG_CONTEXT const dg::Item &
#define DG_KERNEL static inline
#define DG_HELPER static inline
// Aligned, so that no vector lies across two cache lines.
#define DG_LOCAL static thread_local __attribute__((aligned(64)))
"""
# The built-ins by which a kernel can tell where one group ends and the next begins.
_GROUP_BUILTINS = BARRIERS | GROUP_COPIES | {"get_local_id", "get_group_id"}


class UnitCode(NamedTuple):
    """A unit's C++ and its entry points. `fibers` is whether any group may have to run on those."""

    text: str
    entries: tuple[EntryPoint, ...]
    fibers: bool


def generate(source: Source) -> Translation:
    tokens = expand(source)
    unit = parse(source, tokens)
    if {"get_group_id", "get_local_id"} <= {token.text for token in tokens}:
        unit = with_global_ids(unit)
    code, entries, _ = translate_unit(unit)
    text = "".join((*map(header, _HEADERS), code))
    return Translation(text, self_contained(tokens), entries, (), unit.contract)


def translate_unit(unit: ir.Unit, first_index: int = 0) -> UnitCode:
    """Returns a unit's C++, whose entry points are numbered from `first_index`.

    The text must follow abi.hpp, kernel.hpp and math.hpp. It has a namespace of its own, so other
    units and other code may be in the same file.
    """
    unit = with_formulas_inlined(unit)
    cxx = CxxWriter(unit, Target.CPU)
    entries, entry_points = [], []
    for index, kernel in enumerate(unit.kernels, first_index):
        try:
            entries.append(_describe(cxx, kernel))
            entry_points.append(_entry_point(cxx, kernel, index))
        except RecursionError:
            raise too_deep(kernel.at) from None
    start = f"{_HOOKS}namespace dg_unit_{first_index} {{\n"
    text = "".join((start, cxx.program(), *(text for text, _ in entry_points), "}\n"))
    return UnitCode(text, tuple(entries), any(fibers for _, fibers in entry_points))


def _describe(cxx: CxxWriter, kernel: ir.FunctionDef) -> EntryPoint:
    parts = ir.statements_of(*(function.body for function in cxx.calls.reached(kernel)))
    loops = kernel.name in cxx.calls.waiting or any(isinstance(p, ir.Loop | ir.Goto) for p in parts)
    return EntryPoint(
        kernel.name,
        parameters(kernel)[: len(kernel.params) - kernel.takes_shared],
        loops,
        kernel.required_block,
        local_bytes(kernel),
        footprints=None if loops else tile_footprints(cxx.unit, kernel),
    )


def _entry_point(cxx: CxxWriter, kernel: ir.FunctionDef, index: int) -> tuple[str, bool]:
    """Returns its text, and whether it uses fibers, as it must where a kernel cannot be split."""
    kinds: list[str] = [param.kind for param in parameters(kernel)]
    local = local_bytes(kernel) or "local" in kinds
    if kernel.takes_shared:
        kinds[-1] = "shared"
    args = "".join(f", dg_arg{position}" for position in range(len(kinds)))
    item = f"[=](const dg::Item &dg_item) {{ {cxx_name(kernel.name)}(dg_item{args}); }}"
    functions, call = "", f"dg::each_fiber(dg_launch, dg_ctx, {item})"
    split, vote = _split(cxx, kernel)
    if split:
        functions = GroupWriter(cxx, split).function(f"dg_group_{index}")
    if vote:
        functions += cxx.start_function(vote, f"dg_vote_{index}") + cxx.statement(vote.body)
        ballot = f"[&](const dg::Item &dg_item) {{ return dg_vote_{index}(dg_item{args}); }}"
        test = f"const int dg_votes = dg::agreed(dg_ctx, {ballot}); dg_votes >= 0"
        call = f"if ({test}) dg_group_{index}(dg_ctx{args}, dg_votes); else {call}"
    elif split:
        call = f"dg_group_{index}(dg_ctx{args})"

    regions = [*split.regions()] if split else []
    merged = not local and cxx.calls.builtins[kernel.name].isdisjoint(_GROUP_BUILTINS)
    bounded = merged and (len(regions) > 1 or any(region.leaves for region in regions))
    merging = str(merged).lower() + ", true" * bounded
    long = any(is_long(region.statements, cxx.unit) for region in regions)
    if split and not vote and (width := tile_width(split, cxx.unit)):
        call = f"dg::usually<{width}>(dg_ctx, [&](const dg::Item &dg_ctx) DG_LAMBDA {{ {call}; }})"
    reads = "".join(
        f"    auto dg_arg{position} = dg_in.{kind}<{cxx.type(param.type.plain)}>();\n"
        for position, (kind, param) in enumerate(zip(kinds, kernel.params, strict=True))
    )
    text = f"""{functions}{OWN_LINES}{"DG_LONG_ENTRY" if long else "DG_ENTRY"}(dg_entry_{index}) {{
    dg::Arguments dg_in(dg_launch, {kinds.count("buffer")}, dg_services);
{reads}    dg::each_group<{merging}>(dg_launch, dg_first, dg_last, dg_services,
        [&](const dg::Item &dg_ctx) DG_LAMBDA {{ {call}; }});
}}
"""
    return text, bool(vote or not split)


def _split(
    cxx: CxxWriter, kernel: ir.FunctionDef
) -> tuple[SplitKernel | None, ir.FunctionDef | None]:
    """Returns the split kernel if there is one, and any vote that a group must first agree on."""
    staged, unit, calls = with_collectives_staged(kernel, cxx.unit, cxx.calls, MAX_ITEMS)
    inlined = with_barriers_inlined(staged, unit, calls)
    split, vote = split_at_barriers(inlined, calls), None
    if not split and (voted := with_vote(inlined, calls)):
        split, vote = split_at_barriers(voted.kernel, calls), voted.vote
    usable = split and (not calls.waits(inlined.body) or fits(split))
    return (split, vote) if usable else (None, None)
