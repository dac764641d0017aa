"""OpenCL C as C++: the shared translation, with an entry point around each kernel."""

from __future__ import annotations

import re

from devgraph.backend import Source
from devgraph.compiler import Function, Kernel, Target, Translation, render, too_deep, translate
from devgraph_cpu.compile.compiler import header
from devgraph_cpu.compile.expressions import walk
from devgraph_cpu.compile.footprints import footprints
from devgraph_cpu.compile.groups import GroupWriter
from devgraph_cpu.compile.inlining import Inliner
from devgraph_cpu.compile.plan import Plan
from devgraph_cpu.compile.program import Entry, Program

_HEADERS = ("include/abi.hpp", "include/kernel.hpp", "include/math.hpp")
_HOOKS = """
#define DG_CONTEXT const dg::Item &
#define DG_KERNEL static inline
#define DG_HELPER static inline
#define DG_LOCAL static thread_local
"""
_CALL = re.compile(r"\b(\w+)\(dg_ctx\b")
_GROUP_QUERY = re.compile(r"dg_ctx\.(?!global_id|global_size|local_size|num_groups)")


def generate(source: Source) -> Program:
    translation = translate(source, Target.CPU)
    for function in translation.functions.values():
        _use_global_ids(function)
    text = [*map(header, _HEADERS), _HOOKS, translation.text]
    entries = []
    for index, kernel in enumerate(translation.kernels):
        try:
            code, entry = _kernel(translation, index, kernel)
        except RecursionError:
            raise too_deep(translation.functions[kernel.cxx_name].body.at) from None
        text.append(code)
        entries.append(entry)
    return Program("".join(text), translation.expanded, tuple(entries), (), translation.contract)


def _kernel(translation: Translation, index: int, kernel: Kernel) -> tuple[str, Entry]:
    """Returns the C++ of a kernel's entry point, and its description."""
    function = translation.functions[kernel.cxx_name]
    reached = _reached(translation, function)
    kinds = {part.kind for callee in reached for part in walk(callee.body)}
    grouped = any(_GROUP_QUERY.search(render(callee.body)) for callee in reached)
    local = kernel.local_bytes or any(param.kind == "local" for param in kernel.params)
    merged = not (grouped or local)
    code = _entry(index, kernel, Inliner(translation.functions, function).kernel, merged)
    loops = kernel.barrier or not kinds.isdisjoint(("for", "while", "do", "goto"))
    plain = not (loops or translation.pointer_members)
    return code, Entry(
        kernel.name,
        kernel.params,
        loops,
        kernel.required_block,
        kernel.local_bytes,
        footprints=footprints(kernel, reached) if plain else None,
    )


def _use_global_ids(function: Function) -> None:
    """Spelled out, a global id is 64-bit unsigned arithmetic, which keeps its loop scalar."""
    for variable in (part.variable for part in walk(function.body)):
        if variable is None or variable.init is None or "local_id" not in variable.init:
            continue
        for axis in range(3):
            group, size, local, whole = (
                f"((dg_ulong)dg_ctx.{name}({axis}U))"
                for name in ("group_id", "local_size", "local_id", "global_id")
            )
            products = (f"{group} * {size}", f"{size} * {group}")
            sums = [text for by in products for text in (f"{by} + {local}", f"{local} + {by}")]
            if variable.init in (*sums, *(f"(({variable.type})({text}))" for text in sums)):
                variable.init = whole


def _reached(translation: Translation, function: Function) -> list[Function]:
    """Returns a function and all that it calls."""
    reached = {function.cxx_name: function}
    pending = [function]
    while pending:
        for name in set(_CALL.findall(render(pending.pop().body))) - reached.keys():
            reached[name] = translation.functions[name]
            pending.append(reached[name])
    return list(reached.values())


def _entry(index: int, kernel: Kernel, function: Function, merged: bool) -> str:
    plan = Plan(function)
    if not plan.possible:
        plan = Plan(function, eager=True)
    args = "".join(f", {param.name}" for param in function.params)
    item = f"[=](const dg::Item &dg_item) {{ {function.cxx_name}(dg_item{args}); }}"
    group, call = "", f"dg::each_fiber(dg_launch, dg_ctx, {item})"
    if plan.possible:
        name, writer = f"dg_group_{index}", GroupWriter(plan)
        group = function.head.replace(f" {function.cxx_name}(", f" {name}(", 1) + writer.body()
        split = f"{name}(dg_ctx{args})"
        fits = f"{writer.kept_bytes()} <= dg::MAX_KEPT_BYTES"
        call = f"if constexpr ({fits}) {split}; else {call}" if kernel.barrier else split
    buffers = sum(param.kind == "buffer" for param in kernel.params)
    reads = "".join(
        f"    auto {variable.name} = dg_in.{param.kind}<{variable.type}>();\n"
        for param, variable in zip(kernel.params, function.params, strict=True)
    )
    return f"""{group}#line 1 "<devgraph>"
DG_ENTRY(dg_entry_{index}) {{
    dg::Arguments dg_in(dg_launch, {buffers}, dg_services);
{reads}    dg::each_group<{str(merged).lower()}>(dg_launch, dg_first, dg_last, dg_services,
        [&](const dg::Item &dg_ctx) DG_LAMBDA {{ {call}; }});
}}
"""
