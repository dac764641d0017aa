"""Kernels written in Python: `kernel`, and the functions that a kernel's body can call."""

from devgraph.lang.intrinsics import (
    atomic_add,
    atomic_cas,
    atomic_max,
    atomic_min,
    barrier,
    global_id,
    global_size,
    group_id,
    local_array,
    local_id,
    local_size,
    num_groups,
    private_array,
)
from devgraph.lang.kernels import kernel
from devgraph.lang.library import normal, uniform

__all__ = [
    "atomic_add",
    "atomic_cas",
    "atomic_max",
    "atomic_min",
    "barrier",
    "global_id",
    "global_size",
    "group_id",
    "kernel",
    "local_array",
    "local_id",
    "local_size",
    "normal",
    "num_groups",
    "private_array",
    "uniform",
]
