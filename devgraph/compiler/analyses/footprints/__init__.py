"""Finds the footprints of a kernel: the bytes that one work-item may touch in each buffer.

The analysis runs through the kernel once (runs.py, expressions.py), with polynomials in the place
of numbers (forms.py, indices.py), and notes each load and store as a `Touch` (touches.py). It
*follows* the private integers and pointers whose address is never taken. What it cannot follow is
unknown, and a touch at an unknown offset makes the footprint the whole argument.

Unsigned and narrowing arithmetic wraps around here as it does in the kernel. So does signed
overflow, though a compiler may make something else of that. The analysis takes it that no access
goes through a null pointer, or leaves a private, `__local` or `__constant` variable.
"""

from __future__ import annotations

from devgraph.compiler import ir
from devgraph.compiler.analyses.footprints import indices
from devgraph.compiler.analyses.footprints.findings import Findings, points_into_buffer
from devgraph.compiler.analyses.footprints.forms import Form, Symbol
from devgraph.compiler.analyses.footprints.indices import Address, Integer, Value
from devgraph.compiler.analyses.footprints.runs import Run
from devgraph.compiler.analyses.footprints.touches import Footprint, Footprints, argument_name

# A node takes two steps, and each call of a helper is run anew. A kernel that needs more steps is
# given up: it would be slow to analyse, and it computes too much to gain from its footprints.
_MAX_STEPS = 10_000


def find_footprints(unit: ir.Unit, kernel: ir.FunctionDef) -> Footprints:
    buffers: list[int] = []
    args: list[Value] = []
    for position, param in enumerate(kernel.params):
        type = param.type
        if type.kind == "pointer" and points_into_buffer(type):
            buffers.append(position)
            args.append(Address(frozenset([position]), Integer(Form.of(0))))
        elif indices.is_index(type):
            limits = indices.span(type.bits, type.is_unsigned)
            args.append(Integer(Form.of(Symbol(argument_name(position), limits))))
        else:
            args.append(Address() if type.kind == "pointer" else None)
    findings = Findings(unit)
    tasks, result = [Run(findings, kernel, ()).call(args)], None
    for _ in range(_MAX_STEPS):
        try:
            tasks.append(tasks[-1].send(result))
            result = None
        except StopIteration as stop:
            tasks.pop()
            result = stop.value
            if not tasks:
                return findings.footprints(buffers)
    return Footprints(dict.fromkeys(buffers, Footprint(None, reads=True, writes=True)), stray=True)
