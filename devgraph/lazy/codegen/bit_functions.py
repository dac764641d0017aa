"""OpenCL C for the element-wise primitives that work on bits."""

from __future__ import annotations

from collections.abc import Sequence

from devgraph.lazy import ops
from devgraph.lazy.codegen.approximations import INLINE
from devgraph.lazy.trace.dtypes import DType

_ROTATIONS = ((13, 15, 26, 6), (17, 29, 16, 24))


def _threefry(name: str, folded: bool) -> str:
    """From Salmon and others, "Parallel random numbers: as easy as 1, 2, 3" (2011)."""
    lines = [
        "const uint k2 = k0 ^ k1 ^ 0x1bd11bdaU;",
        "uint a = (uint)(counter >> 32) + k0, b = (uint)counter + k1;",
    ]
    for turn in range(1, 6):
        lines += [f"a += b; b = rotate(b, {r}U) ^ a;" for r in _ROTATIONS[1 - turn % 2]]
        lines.append(f"a += k{turn % 3}; b += k{(turn + 1) % 3} + {turn}U;")
    lines.append("return a ^ b;" if folded else "return (ulong)a << 32 | b;")
    head = f"{INLINE} {'uint' if folded else 'ulong'} {name}(uint k0, uint k1, ulong counter)"
    return "{}\n{{\n    {}\n}}\n".format(head, "\n    ".join(lines))


def _ordinal(name: str, real: str, whole: str) -> str:
    return f"""\
{INLINE} {whole} {name}({real} x)
{{
    const {whole} top = ~(u{whole})0 >> 1, bits = as_{whole}(x), size = bits & top;
    return x != x ? top : bits < 0 ? -size : size;
}}
"""


def call(
    primitive: ops.Threefry | ops.Ordinal,
    args: Sequence[str],
    result: DType,
    helpers: dict[str, str],
) -> str:
    """The expression for `primitive` on `args`. It adds the function that it calls to `helpers`."""
    name = f"{primitive.name}_{result}"
    if isinstance(primitive, ops.Threefry):
        helpers[name] = _threefry(name, primitive.folded)
    else:
        types = ("double", "long") if result.itemsize == 8 else ("float", "int")
        helpers[name] = _ordinal(name, *types)
    return f"{name}({', '.join(args)})"
