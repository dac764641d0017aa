"""The *ledger*: one buffer that the host shares with checked kernels, and their code for it.

It starts with a head and the reports of faults. The host puts the rest where it likes:

- A *row* for each launch, with two longs for each pointer parameter: its size in bytes, and its
  *watch*. That is twice the place of its marks in the ledger, or 0, plus `READ_ONLY`.
- The *marks*: a byte for each byte of memory that may be unwritten, which is 1 while it is.

A checked kernel's last two parameters are the ledger, and the place of its row, in longs.
"""

from __future__ import annotations

from enum import IntEnum
from typing import NamedTuple

from devgraph.compiler.locations import Location

READ_ONLY = 1


class Head(NamedTuple):
    """The first words of the ledger, which are all 0 until there is a fault.

    Attributes:
        failed: The row of the launch that has one.
        rank: The highest so far. It is higher for fewer barriers passed, and then for a lower id.
        reports: How many faults were the highest when they came.
        gave_up: Whether a loop was cut short. Any fault after that may just follow from it.
    """

    failed: int
    rank: int
    reports: int
    gave_up: int


class Report(NamedTuple):
    """One fault. `at` counts bytes in the region, but is the index itself for `INDEX` and `AXIS`.

    For `AXIS`, `region` is the length of the axis.
    """

    rank: int
    site: int
    fault: int
    at: int
    region: int
    x: int
    y: int
    z: int


class Fault(IntEnum):
    OUTSIDE = 0
    INDEX = 1
    READ_ONLY = 2
    UNWRITTEN = 3
    NAN = 4
    ASSERT = 5
    AXIS = 6


class Site(NamedTuple):
    """A place in a kernel where something is tested.

    Attributes:
        extent: The bytes that are accessed, or for an index, the length of its array.
        path: For an index, the members and axes that lead from the region to that array. For
            an axis of a Python kernel's array, the words that name it.
    """

    at: Location
    writes: bool = False
    extent: int = 0
    path: str = ""


class Region(NamedTuple):
    """An object that pointers lead into. Regions are numbered from 1, since 0 is a null pointer's.

    Attributes:
        unit: The size of its elements.
        nbytes: Its size, or None for a kernel's parameter, whose row has that.
        position: For a parameter, its place among them all.
    """

    name: str
    space: str
    unit: int
    nbytes: int | None
    position: int | None = None


REPORT_BYTES = 8 * len(Report._fields)
MAX_REPORTS = 127
RESERVED_BYTES = (1 + MAX_REPORTS) * REPORT_BYTES
"""The head has the room of one report, and the reports follow."""

PATIENCE = 4096
"""How many rounds a loop may have after a fault. With fewer, a lower id could miss its own."""
GLANCE = 64
"""A loop with no barrier looks at the ledger once in this many rounds."""
RANKED_PHASES = 255

_WORD = {name: f"ledger[{index}]" for index, name in enumerate(Head._fields)}
_WHO = "volatile __global uint *ledger, uint row, uint phase, int site"

SUPPORT = f"""
int dg_fault({_WHO}, int fault, long at, long region) {{
    ulong x = get_global_id(0), y = get_global_id(1), z = get_global_id(2);
    ulong item = min(x + get_global_size(0) * (y + get_global_size(1) * z), 0xffffffUL);
    uint rank = phase < {RANKED_PHASES} ? ~(phase << 24 | (uint)item) : 1;
    if (!{_WORD["gave_up"]} && {_WORD["rank"]} < rank
            && atomic_max(&{_WORD["rank"]}, rank) < rank) {{
        uint slot = atomic_inc(&{_WORD["reports"]});
        if (slot < {MAX_REPORTS}) {{
            __global long *report = (__global long *)ledger + (slot + 1) * {len(Report._fields)};
            {" ".join(f"report[{k}] = {name};" for k, name in enumerate(Report._fields))}
        }}
        atomic_xchg(&{_WORD["failed"]}, row);
    }}
    return 0;
}}

// Decides on an access that is outside its bounds, or whose pointer has a watch. The first `needed`
// bytes must have been written. If that is negative, any one byte will do.
int dg_watched({_WHO}, long at, int region, int inside, long watch,
        int bytes, int needed, int writes) {{
    int fault = !inside ? {Fault.OUTSIDE} : writes && watch & {READ_ONLY} ? {Fault.READ_ONLY} : -1;
    if (fault < 0) {{
        volatile __global uchar *marks = (volatile __global uchar *)ledger + (watch >> 1) + at;
        int unwritten = 0, first = 0;
        for (int k = bytes - 1; k >= 0; k--) {{
            if (marks[k] && (needed < 0 || k < needed)) unwritten++, first = k;
        }}
        if (needed < 0 ? unwritten < bytes : !unwritten) {{
            if (writes) for (int k = 0; k < bytes; k++) if (marks[k]) marks[k] = 0;
            return 1;
        }}
        fault = {Fault.UNWRITTEN}, at += first;
    }}
    return dg_fault(ledger, row, phase, site, fault, at, region);
}}

// Once one loop has been cut short the others follow sooner, or nested ones would take for ever.
int dg_go_on(volatile __global uint *ledger, uint rounds) {{
    if (!{_WORD["failed"]} || (rounds < {PATIENCE} && !{_WORD["gave_up"]})) return 1;
    atomic_xchg(&{_WORD["gave_up"]}, 1);
    return 0;
}}

// Comes before a barrier, and may ask the whole group to leave its loops after that barrier.
void dg_vote(volatile __global uint *ledger, volatile __local uint *last_phase, uint phase) {{
    if (phase >= {RANKED_PHASES} && {_WORD["failed"]}) {{
        atomic_xchg(&{_WORD["gave_up"]}, 1);
        atomic_min(last_phase, phase);
    }}
}}
"""
"""The functions that checked kernels call. A *phase* is the number of barriers passed."""
