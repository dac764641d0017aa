"""What this computer offers: its processor, threads and memory."""

from __future__ import annotations

import math
import os
from contextlib import suppress
from functools import cache
from pathlib import Path

from devgraph.backend import UnavailableError

ARCHITECTURE = {"arm64": "aarch64", "amd64": "x86_64"}.get(os.uname().machine, os.uname().machine)


@cache
def _processor() -> dict[str, str]:
    fields = {}
    with suppress(OSError), open("/proc/cpuinfo") as lines:
        for line in lines:
            key, colon, value = line.partition(":")
            if not colon:
                break
            fields[key.strip()] = value.strip()
    return fields


def processor_name() -> str:
    return _processor().get("model name", ARCHITECTURE)


def features() -> str:
    """Returns the processor's instruction sets, or nothing where the system does not tell."""
    fields = _processor()
    return fields.get("flags") or fields.get("Features", "")


def system() -> str:
    """Names the architecture, the operating system and its C library."""
    try:
        library = os.confstr("CS_GNU_LIBC_VERSION")
    except (OSError, ValueError):
        library = None
    return f"{ARCHITECTURE} {os.uname().sysname} {library}"


def memory_bytes() -> int:
    return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")


def thread_count() -> int:
    """Returns `$DEVGRAPH_CPU_THREADS`, or else the cores that this process may use."""
    if chosen := os.environ.get("DEVGRAPH_CPU_THREADS"):
        if not chosen.isdecimal() or not 1 <= int(chosen) <= 256:
            raise UnavailableError(
                f"$DEVGRAPH_CPU_THREADS must be a number from 1 to 256, not {chosen!r}"
            )
        return int(chosen)
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    # A container may see every core and yet be throttled to the time of a few.
    with suppress(OSError, ValueError):
        quota, period = Path("/sys/fs/cgroup/cpu.max").read_text().split()
        cores = min(cores or 1, math.ceil(int(quota) / int(period)))
    return min(cores or 1, 256)
