"""Kernels that are split at their sub-group functions must give what they give on fibers."""

import numpy as np
import pytest

from devgraph.backend import Source
from devgraph_cpu.compile import groups, opencl
from devgraph_cpu.compile.compiler import header
from devgraph_cpu.run import module

FOLDS = (
    "v += sub_group_reduce_add(v) + sub_group_scan_exclusive_max(v) + sub_group_any(v % 9 == 0);"
)
BODIES = {
    "the_last_items_return": f"if (me >= n) return; {FOLDS} v += sub_group_broadcast(v, 0);",
    "some_sub_groups_skip": f"if (own % 2) {{ {FOLDS} }} else v = 5;",
    "rounds_that_differ": f"for (uint k = 0; k <= own; k++) {{ {FOLDS} }}",
    "a_break": f"for (int k = 0; k < 3; k++) {{ if (k > own) break; {FOLDS} }}",
    "a_vote": f"for (int k = 0; k < 2; k++) {{ if (own < n / 32) {{ {FOLDS} }} barrier(1); }}",
    "after_lockstep": f"for (int k = me; k < n; k += 7) v = 3 * v + k; {FOLDS}",
    "before_lockstep": f"{FOLDS} if (own) for (int k = me; k < n; k += 7) v = 3 * v + k;",
}


def kernel(name):
    return f"""kernel void {name}(global uint *out, int n) {{
        int me = get_local_id(0) + get_local_size(0) * get_local_id(1);
        int i = me + get_group_id(0) * get_local_size(0) * get_local_size(1);
        uint own = get_sub_group_id(), v = i * 2654435761u;
        {BODIES[name]}
        out[i] = v;
    }}\n"""


@pytest.mark.slow
@pytest.mark.parametrize("name", BODIES)
def test_a_split_kernel_agrees_with_fibers(cpu, name, monkeypatch):
    assert "dg_group_0" in opencl.generate(Source(kernel(name))).text
    split = cpu.compile(kernel(name))[name]
    monkeypatch.setattr(opencl, "split_at_barriers", lambda *_: None)
    # The comment keeps this program apart from the other in the caches.
    fibers = cpu.compile(f"{kernel(name)}// Never split.", options=["-O0"])[name]
    for block in (96, 1), (33, 1), (20, 5), (7, 3), (1, 1):
        for n in 200, 70, 3:
            got, expected = (cpu.zeros(3 * block[0] * block[1], np.uint32) for _ in range(2))
            cpu.launch(split, got, n, grid=3, block=block)
            cpu.launch(fibers, expected, n, grid=3, block=block)
            np.testing.assert_array_equal(got.numpy(), expected.numpy())


def test_the_arrays_of_a_group_have_room_for_the_largest_block():
    assert f"MAX_ITEMS = {groups.MAX_ITEMS};" in header("include/kernel.hpp")
    assert module._MAX_BLOCK == groups.MAX_ITEMS
