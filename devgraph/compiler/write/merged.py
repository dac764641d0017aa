"""Writes a merged kernel, which walks a table of steps and runs each as its own kernel would.

The kernel takes the table, a flag, a number of passes, and then some pointers and 64-bit words. Its
groups along y are *strands*, each with rows of its own, and those along x share out the tiles.

The table is made of 64-bit words. It has the flag's size in bytes, the place of each strand's first
row, and the rows. A strand ends with a 0. A row has its kernel's number from 1, how many times in a
row it runs, the axis and the thickness of a tile or 0, the block, and *entries*: for the size along
each axis, and for each parameter or each 8 bytes of it. An entry is the number of an argument and a
constant to add to it. The words count from 1, and word 0 is zero. A `__local` pointer is a word,
which gives an offset in an arena.

A compiler cannot know the table. So it cannot pass one step's product on to the next step's sum.
"""

from __future__ import annotations

import re
from collections.abc import Sequence

from devgraph.compiler import ir
from devgraph.compiler.ir.builtins import NEVER_INLINED
from devgraph.compiler.rewrites.items import Functions, Limit
from devgraph.compiler.write.opencl import OpenCLWriter

NAME = "dg_merged"
ARENA_BYTES = 16384
ARENA_ALIGN = 128
_HEAD = 7
_OWN_LINES = '#line 1 "<merged kernel>"\n'
_BARRIER = "barrier(CLK_LOCAL_MEM_FENCE | CLK_GLOBAL_MEM_FENCE);"

_KERNEL = """\
kernel void {name}(global const ulong *table, global const volatile uchar *flag, ulong passes,
                   {params}) {{
    global char *pointers[] = {{{pointers}}};
    ulong words[] = {{0, {words}}};
    {arena}
    long tile = get_group_id(0);
    int strand = get_group_id(1), tiles = get_num_groups(0);
{walk}}}
"""

# In a kernel whose group is one work-item, PoCL 7.1 compiles these loops so that each pass runs
# twice. It leaves a function of their own alone.
_APART = """\
__attribute__((noinline)) void {name}(
        global const ulong *table, global const volatile uchar *flag, ulong passes,
        global char **pointers, ulong *words, long tile, int strand, int tiles{arena}) {{
{walk}}}
"""
_CALL = "    {name}(table, flag, passes, pointers, words, tile, strand, tiles{arena});\n"

_WALK = """\
    global const ulong *rows = table + table[1 + strand];
    int lane = {lane};
    for (int flag_bytes = table[0], more = 1; more; tile += tiles) {{
        more = 0;
        for (ulong pass = 0; pass < passes; pass++) {{
            int goes_on = !flag_bytes;
            for (int at = 0; at < flag_bytes; at++) goes_on |= flag[at];
            if (!goes_on) break;
            {barrier}
            for (global const ulong *row = rows; row[0];) {{
                switch ((int)row[0]) {{
{cases}                }}
                {barrier}
            }}
        }}
    }}
"""

# The step's work-items are those from x0, y0 and z0 up to x1, y1 and z1.
_BOX = """\
int sx = {}, sy = {}, sz = {}, bx = row[4], by = row[5], bz = row[6];
int times = row[1], x0 = 0, y0 = 0, z0 = 0, x1 = sx, y1 = sy, z1 = sz;
if (row[3]) {{
    long axis = {}, thick = row[3], size = axis == 0 ? sx : axis == 1 ? sy : sz;
    int first = min(tile * thick, size), end = min(tile * thick + thick, size);
    more |= (tile + tiles) * thick < size;
    if (axis == 0) x0 = first, x1 = end;
    if (axis == 1) y0 = first, y1 = end;
    if (axis == 2) z0 = first, z1 = end;
}}"""

_SHARED_ITEMS = """\
for (int at = lane, w = x1 - x0, h = y1 - y0; at < w * h * (z1 - z0); at += {width}) {{
    int x = x0 + at % w, y = y0 + at / w % h, z = z0 + at / (w * h);
    {main};
}}
"""

_GROUPS = """\
for (int z = z0; z < z1; z += bz) for (int y = y0; y < y1; y += by)
    for (int x = x0; x < x1; x += bx) {main};
"""

# The work-items from `low` to `high` have work, and those from `from` to `to` pass every limit.
_ROWS = """\
for (int z = z0; z < z1 && x0 < x1; z++) for (int y = y0; y < y1; y++) {{
    int low = max(x0, 0), high = x1, from = low, to = high, count = x1 - x0, sound = 1;
{limits}    if (!sound) low = max(x0, 0), high = x1, to = 0;
    from = max(from, low), to = min(to, high);
{starts}    {loop}
}}
"""
_PLAIN = "for (int x = from; x < to; x++) {fast};"
_WITH_EDGES = """for (int x = low; x < high; x++) {{
        if (x == from) for (; x < to; x++) {fast};
        if (x < high) {main};
    }}"""

# `below` counts the work-items of the row whose index is less than the bound, or is at most that.
_LIMIT = """\
    {{
        {of} first = {first}, last = {last}, bound = {bound};
        {check}
        int below = bound {under} first ? 0
            : bound {over} last ? count : (int)(bound - first){more};
        {change};
    }}
"""
_NO_WRAP = "sound &= last >= first && (ulong)last - (ulong)first == (ulong)(count - 1);"
_START = """\
    long d{index} = {distance};
    if (from < to && (long){last} - (long){first} != to - 1 - from) to = 0;
"""


def write_merged(
    kernels: Sequence[tuple[Functions, bool]], width: int, pointers: int, words: int
) -> str:
    """Returns the program for groups of `width`, which takes that many pointers and words.

    Each kernel comes with whether all its launches are along x alone.
    """
    steps = [_Step(*each, number) for number, each in enumerate(kernels, 1)]
    by_groups = any(each.by_groups for each, _ in kernels)
    arena = f"local char arena[{ARENA_BYTES}] __attribute__((aligned({ARENA_ALIGN})));"
    cases, helper = "".join(step.case(width) for step in steps), ""
    walk = _WALK.format(
        lane="get_local_id(0)" if width > 1 else 0, barrier=_BARRIER * (width > 1), cases=cases
    )
    if width == 1:
        name = f"{NEVER_INLINED}walk"
        helper = _APART.format(name=name, arena=", local char *arena" * by_groups, walk=walk)
        walk = _CALL.format(name=name, arena=", arena" * by_groups)
    bufs, vals = [f"p{at}" for at in range(pointers)], [f"w{at}" for at in range(words)]
    kernel = _KERNEL.format(
        name=NAME,
        params=", ".join([*map("global char *{}".format, bufs), *map("ulong {}".format, vals)]),
        pointers=", ".join(bufs),
        words=", ".join(vals),
        arena=arena * by_groups,
        walk=walk,
    )
    return "".join((*(step.functions for step in steps), _OWN_LINES, helper, kernel))


def _word(place: int) -> str:
    return f"words[row[{place}]] + row[{place + 1}]"


class _Step:
    """The text for one kernel: its `functions`, and its case in the merged kernel."""

    def __init__(self, functions: Functions, is_flat: bool, number: int) -> None:
        self._functions, self._is_flat, self._number = functions, is_flat, number
        unit = functions.finished()
        self._writer = OpenCLWriter(unit, f"k{number}")
        for name in unit.functions:
            self._writer.name(name, name.rstrip())
        self.functions = self._adapted(self._writer.program())

    def _adapted(self, text: str) -> str:
        """Takes back the promises that other steps may break. No name or string has these words.

        A kernel with `__constant` parameters must have no other data in that space.
        """
        text = re.sub(r"\brestrict\b", "", text)
        types = (param.type for param in self._functions.main.params)
        if any(of.kind == "pointer" and of.target.leaf.space == "constant" for of in types):
            return text.replace("__constant ", "__global ")
        return text

    def case(self, width: int) -> str:
        functions, place = self._functions, _HEAD + 6
        sx, sy, sz = (_word(_HEAD + 2 * axis) for axis in range(3))
        lines = [_BOX.format(sx, *((1, 1, 0) if self._is_flat else (sy, sz, "row[2]")))]
        for index, param in enumerate(functions.main.params):
            of, count = param.type.plain, -(-param.type.size // 8)
            if of.kind != "pointer":
                words = ", ".join(_word(place + 2 * word) for word in range(count))
                union = f"union {{ ulong words[{count}]; {self._writer.spell(of, 'value')}; }}"
                lines.append(f"{union} u{index} = {{{{{words}}}}};")
                value = f"u{index}.value"
            elif of.target.leaf.space == "local":
                value = f"({self._writer.spell(of)})(arena + {_word(place)})"
            else:
                value = (
                    f"({self._writer.spell(of)})(pointers[row[{place}]] + (long)row[{place + 1}])"
                )
            lines.append(f"{self._writer.spell(of, f'a{index}')} = {value};")
            place += 2 * count
        lines.append(f"row += {place};")
        lines.append("for (; times; times--)" * (width == 1))
        main = self._call(functions.main)
        if functions.by_groups:
            loops = _GROUPS.format(main=main)
        else:
            loops = self._rows() if width == 1 else _SHARED_ITEMS.format(width=width, main=main)
        return self._adapted(
            "\n".join((f"case {self._number}: {{", *lines, f"{loops}break;\n}}\n"))
        )

    def _rows(self) -> str:
        functions = self._functions
        has_edges = functions.starts or any(x.wraps or not x.clips for x in functions.limits)
        loop = (_WITH_EDGES if has_edges else _PLAIN).format(
            fast=self._call(functions.fast or functions.main), main=self._call(functions.main)
        )
        starts = "".join(
            _START.format(
                index=index,
                distance=self._call(distance, "from"),
                first=self._call(value, "from"),
                last=self._call(value, "(to - 1)"),
            )
            for index, (value, distance) in enumerate(functions.starts)
        )
        limits = "".join(map(self._limit, functions.limits))
        return _ROWS.format(limits=limits, starts=starts, loop=loop)

    def _limit(self, limit: Limit) -> str:
        low, high = ("low", "high") if limit.clips else ("from", "to")
        bound = self._call(limit.bound, "x0")
        if limit.rising is None:
            return f"    if (!{bound}) {high} = 0;\n"
        inclusive = limit.op in ("<=", ">")
        side, pick = (high, "min") if limit.op in ("<", "<=") else (low, "max")
        return _LIMIT.format(
            of=limit.bound.result.plain,
            first=self._call(limit.rising, "x0"),
            last=self._call(limit.rising, "(x1 - 1)"),
            bound=bound,
            check=_NO_WRAP * limit.wraps,
            under="<" if inclusive else "<=",
            over=">=" if inclusive else ">",
            more=" + 1" * inclusive,
            change=f"{side} = {pick}({side}, x0 + below)",
        )

    def _call(self, function: ir.FunctionDef, x: str = "x") -> str:
        """Calls a function for the work-item, or the group that starts, at `x`, `y` and `z`."""
        answers = {
            "get_global_id": "{id}",
            "get_local_id": "lane" if self._functions.by_groups else "{id} % b{axis}",
            "get_group_id": "{id} / b{axis}",
            "get_global_size": "s{axis}",
            "get_local_size": "b{axis}",
            "get_num_groups": "s{axis} / b{axis}",
        }
        given = len(self._functions.main.params)
        args = [f"a{at}" if at < given else f"d{at - given}" for at in range(len(function.params))]
        for query in self._functions.answers:
            args += (answers[query].format(id=x if a == "x" else a, axis=a) for a in "xyz")
        return f"{self._writer.name(function.name, function.name)}({', '.join(args)})"
