"""The levels that soak.py measures after each round, and what counts as growth."""

import ctypes
import gc
import math
import os
import sys
from collections import Counter, deque
from pathlib import Path

from devgraph.lazy.trace.storage import Loan
from devgraph.runtime import merging
from tests.drivers import control

# An interrupt may leak what was being made or released. So only the first rounds have interrupts,
# and the rest must be flat with no allowance for that.
ROUNDS, INTERRUPTED_ROUNDS = 12, 6
COLUMNS = {
    "rss_kib": "RSS KiB",
    "python_objects": "objects",
    "python_blocks": "blocks",
    "allocation": "allocations",
    "threads": "threads",
    "files": "files",
    "mappings": "mappings",
}

# How far a level may rise from early rounds to late ones. Other levels may not rise. Bounded caches
# fill slowly, compiled functions keep the buffers of their last calls, and a device makes some
# things on first need, which may come late: pooled events, its fill kernels.
SLACK = {"rss_kib": 24 << 10, "python_objects": 2000, "python_blocks": 8000}
SLACK |= {"allocation": 16, "device_bytes": 16 * 512, "event": 32}
SLACK |= {"threads": 2, "mappings": 40, "module": 2, "function": 4}
# In a short run, a lasting graph may be instantiated late, or again after an error has dropped it.
SLACK |= {"exec": 6, "graph": 6, "node": 48}

# One interrupt in this many may leak one of anything, which for some levels is this much.
INTERRUPTS_FOR_A_LEAK = 20
LEAK_SIZE = {"rss_kib": 16, "python_objects": 10, "python_blocks": 40, "device_bytes": 512}

# Each kernel that is compiled for the first time raises these, which goes on for about a minute.
# A run that is shorter than this does not judge them.
SETTLING, SECONDS_TO_SETTLE = {"rss_kib", "mappings", "python_objects", "python_blocks"}, 120


def allocations(device):
    """Counts those of `cpu` and `opencl`. A stand-in counts its own."""
    driver = device._core.queue.driver
    owner = driver._parts.memory if device.name.startswith("opencl") else driver
    return len(getattr(owner, "_allocations", ()))


def empty_bounded_caches():
    """How full these are is a matter of chance, which would pass for a leak or hide one."""
    merging._compiled.cache_clear()
    gc.collect()
    for each in gc.get_objects():
        if type(each) is deque and each.maxlen and each and type(each[0]) is Loan:
            each.clear()  # These are the spare results of a lazy function.


def levels(commons):
    empty_bounded_caches()
    for _ in range(2):
        for common in commons:
            common.settle()
        gc.collect()
    # glibc keeps what a compiler has freed, in an arena for each thread that has compiled.
    if trim := getattr(ctypes.CDLL(None), "malloc_trim", None):
        trim(0)
    driver = control.active()
    found = driver.handles() if driver else Counter()
    # HIP's leak rises and falls with the age of the lasting graph; `soak` bounds it.
    found["device_bytes"] -= found["update_bytes"]
    found["allocation"] += sum(allocations(common.device) for common in commons)
    found["files_left_by_saves"] = sum(len(os.listdir(common.folder.name)) for common in commons)
    resident_pages = int(Path("/proc/self/statm").read_text().split()[1])
    found["rss_kib"] = resident_pages * os.sysconf("SC_PAGE_SIZE") // 1024
    # The collector does not list leases, strings or numbers, and the count of blocks has them all.
    found["python_objects"], found["python_blocks"] = (
        len(gc.get_objects()),
        sys.getallocatedblocks(),
    )
    found["files"], found["threads"] = (len(os.listdir(f"/proc/self/{d}")) for d in ("fd", "task"))
    found["mappings"] = Path("/proc/self/maps").read_text().count("\n")
    return found


def growth(history, interrupts, seconds):
    """Yields the levels whose lowest late value is too far above their highest early one."""
    calm, leaks = history[INTERRUPTED_ROUNDS - 1 :], math.ceil(interrupts / INTERRUPTS_FOR_A_LEAK)
    names = set().union(*history) - {"update_bytes"}
    for name in sorted(names - SETTLING if seconds < SECONDS_TO_SETTLE else names):
        for early, late, allowed, when in (
            (calm[:2], calm[-2:], 0, "after the interrupts ended"),
            (history[:3], history[-3:], leaks * LEAK_SIZE.get(name, 1), "over the whole run"),
        ):
            before, after = max(each[name] for each in early), min(each[name] for each in late)
            if after > before + SLACK.get(name, 0) + allowed:
                yield f"{name} grew from {before:,} to {after:,} {when}"
