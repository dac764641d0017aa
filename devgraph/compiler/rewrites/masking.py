"""Makes a kernel that runs only a given number of work-items, whatever its groups add up to."""

from __future__ import annotations

from dataclasses import replace

from devgraph.compiler import ir
from devgraph.compiler.analyses.calls import CallGraph
from devgraph.compiler.analyses.interfaces import local_bytes, parameters
from devgraph.compiler.ir.builtins import BARRIERS, GROUP_COPIES, SUB_GROUP
from devgraph.compiler.ir.types import INT, UINT, ULONG
from devgraph.compiler.rewrites.queries import with_answers

_NEED_WHOLE_GROUPS = (
    (BARRIERS | GROUP_COPIES, "has a barrier"),
    (SUB_GROUP, "has a warp or sub-group operation"),
    ({"get_num_groups"}, "reads the number of groups"),
)
_GROUP_QUERIES = {"get_local_id", "get_group_id", "get_local_size"}


def why_unmaskable(unit: ir.Unit, kernel: ir.FunctionDef) -> str | None:
    """Returns what a kernel does that keeps a part of a group from being left out, if anything."""
    called = CallGraph(unit).builtins[kernel.name]
    return next((why for names, why in _NEED_WHOLE_GROUPS if not called.isdisjoint(names)), None)


def uses_group(unit: ir.Unit, kernel: ir.FunctionDef) -> bool:
    """Whether a kernel that can be masked could still tell one size of group from another."""
    local = local_bytes(kernel) or any(param.kind == "local" for param in parameters(kernel))
    return bool(local or CallGraph(unit).builtins[kernel.name] & _GROUP_QUERIES)


def masked(unit: ir.Unit, kernel: ir.FunctionDef) -> ir.Unit:
    """Gives the kernel three more `ulong` parameters, which are the size along each axis.

    The work-items beyond them return at once, and `get_global_size` gives them.
    """
    called = CallGraph(unit).builtins
    takers = {name for name in unit.functions if "get_global_size" in called[name]} | {kernel.name}
    functions = {
        name: _with_size(function, takers) if name in takers else function
        for name, function in unit.functions.items()
    }
    sized, at = functions[kernel.name], kernel.at
    x, y, z = [
        ir.Binary(
            INT,
            ">=",
            ir.Builtin(ULONG, "get_global_id", (ir.Constant(UINT, (axis,)),), at),
            ir.value_of(size),
        )
        for axis, size in enumerate(sized.params[-3:])
    ]
    # One test for y and z: behind three branches, g++ makes a slower loop over the work-items.
    test = ir.Binary(INT, "||", x, ir.Binary(INT, "|", y, z))
    guard = ir.If(at, test, ir.Compound(at, (ir.Return(at),)))
    body = ir.Compound(at, (guard, *sized.body.body))
    functions[kernel.name] = replace(sized, body=body, takes_shared=False)
    return replace(unit, functions=functions)


def _with_size(function: ir.FunctionDef, takers: set[str]) -> ir.FunctionDef:
    sizes = [ir.Variable(f"size_{axis}", ULONG, spelling="ulong") for axis in "xyz"]
    return with_answers(function, {"get_global_size": sizes}, takers)
