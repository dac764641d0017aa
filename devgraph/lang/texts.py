"""A Python kernel's IR as OpenCL C that can be stored, and read back on any device.

OpenCL C has no place for the tests of a checked kernel, so each stands there as a call of a helper.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from dataclasses import replace

from devgraph.backend import DeviceInfo, Source
from devgraph.compiler import ir
from devgraph.compiler.ir.builtins import AXIS_CHECK
from devgraph.compiler.read.parser import read_unit
from devgraph.compiler.write.opencl import write_opencl
from devgraph.lang.translation import may_contract

_ASSERT, _INSIDE = "dg_assert", "dg_inside"
_REAL_ATOMIC = re.compile("(atomic_[a-z]+)_(?:global|local)_")
"""How the helpers' names begin that `write_opencl` supplies for atomic updates of floats."""


def to_text(unit: ir.Unit) -> tuple[str, list[str]]:
    """Returns the text, and what messages call the axis that each `dg_inside<n>` tests."""
    axes: dict[str, int] = {}

    def as_call(node: ir.Node) -> ir.Node:
        if isinstance(node, ir.Builtin) and node.name == "assert":
            return replace(node, name=_ASSERT)
        if isinstance(node, ir.Builtin) and node.name.startswith(AXIS_CHECK):
            number = axes.setdefault(node.name.removeprefix(AXIS_CHECK), len(axes))
            return replace(node, name=f"{_INSIDE}{number}")
        return node

    text = write_opencl(replace(_rewritten(unit, as_call), contract=False))
    helpers = "".join(
        f"int {_INSIDE}{n}(long at, long length, int writes) {{ return (ulong)at < length; }}\n"
        for n in axes.values()
    )
    return f"void {_ASSERT}(int holds) {{}}\n" * (_ASSERT in text) + helpers + text, list(axes)


def from_text(text: str, axes: Sequence[str], info: DeviceInfo) -> ir.Unit:
    names = {_ASSERT: "assert"} | {
        f"{_INSIDE}{n}": AXIS_CHECK + axis for n, axis in enumerate(axes)
    }

    def restored(node: ir.Node) -> ir.Node:
        if isinstance(node, ir.Call) and node.name in names:
            return ir.Builtin(node.type, names[node.name], node.args, node.at)
        if isinstance(node, ir.Call) and (atomic := _REAL_ATOMIC.match(node.name)):
            return ir.Builtin(node.type, atomic[1], node.args, node.at)
        return replace(node, name=node.name[:-1]) if isinstance(node, ir.Member) else node

    # Writing has added a `_` to each field. Without it, the text to compile is as it first was.
    unit = read_unit(Source(text))
    for record in unit.records:
        record.fields = {name[:-1]: field for name, field in record.fields.items()}
    return replace(_rewritten(unit, restored), contract=may_contract(info))


def _rewritten(unit: ir.Unit, change: Callable[[ir.Node], ir.Node]) -> ir.Unit:
    return replace(unit, functions={k.name: ir.rewrite(k, change) for k in unit.kernels})
