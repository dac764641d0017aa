"""A binary of 0.1.0 holds the driver's code, which takes the offsets of views in a last struct."""

import json

import pytest

pytest.importorskip("pyopencl")

import pyopencl as cl

from tests import released
from tests.opencl.rig import binding_of

REWRITTEN = """
struct dg_offsets2 { ulong at[2]; };
typedef struct { char tag; int shift; } By;
kernel __attribute__((reqd_work_group_size(4, 1, 1))) void reverse(
    global int *y, global const int *x, local int *tile, By by, struct dg_offsets2 dg_offsets
) {
    y = (__global void *)((__global char *)y + dg_offsets.at[0]);
    x = (__global void *)((__global char *)x + dg_offsets.at[1]);
    tile[get_local_id(0)] = x[get_global_id(0)];
    barrier(CLK_LOCAL_MEM_FENCE);
    y[get_global_id(0)] = tile[3 - get_local_id(0)] + by.shift;
}
"""


@pytest.mark.filterwarnings("ignore::pyopencl.CompilerWarning")
def test_a_binary_from_the_first_release_runs_on_views(dev):
    device = binding_of(dev)
    program = cl.Program(cl.Context([device]), REWRITTEN)
    [code] = program.build(["-w", "-cl-kernel-arg-info"], cache_dir=False).binaries
    target = f"{device.name.strip()}, {device.platform.version} {device.driver_version}"
    image = f"devgraph-opencl 1\n{json.dumps([target, ['-w']])}\n".encode() + code
    released.check_reverse(dev, released.binary("opencl", "opencl", image))
