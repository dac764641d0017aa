"""Marks the paths through a CUDA C++ program, so that `__activemask` knows who is on one path.

A GPU runs a warp's threads together until a branch parts them, and joins them again after it. Here
they run one by one, so each keeps a list of the calls, branches and loop passes that it is in.
"""

from __future__ import annotations

from devgraph.compiler.read.scanner.entities import Entity
from devgraph_cpu.compile.cuda_outline import CudaOutline

ACTIVE_LANES = ("__activemask", "coalesced_threads")
_NEXT_PASS = "@ if (dg_step.next()) {} else"


def mark_paths(outline: CudaOutline, outermost: list[Entity]) -> None:
    """Adds a `dg::Step` to each call, branch and loop on the way to `ACTIVE_LANES`."""
    everything = (each for outer in outermost for each in (outer, *outer.members))
    waiting = {each: body for each in everything if (body := each.declaration.body) is not None}
    reaching, marked = set(ACTIVE_LANES), dict[Entity, range]()
    while found := [e for e, body in waiting.items() if reaching.intersection(outline.texts(body))]:
        for function in found:
            marked[function] = waiting.pop(function)
            if "__global__" not in function.words:
                # An operator is called without its name, but not without its class.
                is_operator = function.names[0] == "operator" and function.owner
                reaching.add(is_operator or function.names[0])
    for function, body in marked.items():
        if "constexpr" not in function.words:
            _mark_statements(outline, body)
            is_kernel = int("__global__" in function.words)
            outline.edit(body.start - 1, f"@ dg::Step dg_call({is_kernel});")


def _mark_statements(outline: CudaOutline, body: range) -> None:
    scanner, texts = outline.scanner, outline.scanner.texts
    ends = scanner.control_statements(body)
    tails = {scanner.statement_end(at + 1, body, ends) + 1 for at in ends if texts[at] == "do"}
    for at, end in ends.items():
        if at in tails or texts[at + 1] == "constexpr":
            continue
        if scanner.kind(at - 1) == "pragma":
            outline.edit(at - 1, "")
        outline.edit(at, "{ dg::Step dg_step; @")
        outline.edit(end, "@ }")
        if texts[at] == "do":
            outline.edit(at, _NEXT_PASS)
        elif texts[at] != "switch":
            outline.edit(scanner.closer[at + 1], _NEXT_PASS)
        elif {";", "="}.isdisjoint(outline.texts(scanner.inside(at + 1))):
            outline.edit(at + 1, "(dg_step.choose(")
            outline.edit(scanner.closer[at + 1], "))")
