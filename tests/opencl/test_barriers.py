"""PoCL miscompiles some kernels with barriers."""

import itertools

import numpy as np
import pytest

pytest.importorskip("pyopencl")

from devgraph.compiler.read.tokens import tokenize
from devgraph_opencl.compile.barriers import barrier_joins
from devgraph_opencl.compile.outline import Outline
from tests.opencl.rig import driven_by

RELAX = """
void meet(void) { barrier(CLK_LOCAL_MEM_FENCE); }
void put(global int *y, int value, bool wanted) { if (wanted) *y = value; }
kernel void relax(global int *y, int steps) {
    #pragma OPENCL FP_CONTRACT OFF
    local int old[32], new[32];
    int me = get_local_id(0);
    old[me] = y[me];
    meet();
    START;
    for (int step = 1; step <= steps; step++) {
        FLAG = me >= step && me < 32 - step;
        if (FLAG) new[me] = old[me - 1] + old[me + 1];
        meet();
        LEAVE
        if (FLAG) old[me] = new[me];
        meet();
    }
    USE;
}
"""
TESTED = "if (FLAG) y[me] = new[me]"


@pytest.mark.parametrize(
    ("start", "flag", "leave", "use"),
    [
        ("bool f", "f", "if (step == steps) break;", TESTED),
        ("bool f", "f", "", TESTED),
        ("struct { bool f; } s = {true}", "s.f", "", TESTED),
        # Mesa's rusticl 22.3 crashes on an array of bool with an initialiser.
        ("bool f[1]; f[0] = true", "f[0]", "", "y[me] = FLAG ? new[me] : y[me]"),
        ("bool f = true", "f", "", "put(y + me, new[me], f)"),
    ],
)
def test_a_flag_that_is_set_between_barriers_holds_after_their_loop(dev, start, flag, leave, use):
    source = RELAX.replace("START", start).replace("LEAVE", leave).replace("USE", use)
    y = dev.asarray(np.arange(32, dtype=np.int32))
    dev.launch(dev.compile(source.replace("FLAG", flag))["relax"], y, 3, grid=1, block=32)
    assert list(y.numpy()) == [me * 8 if 3 <= me < 29 else me for me in range(32)]


@pytest.mark.parametrize(
    "marked",
    [
        "if (n) { barrier(0); } @ y();",
        "if (n) y(); else if (m) y(); else meet(); @",
        "if (n) while (m) meet(); else y(); @",
        "do if (m) meet(); while (n); @ y();",
        "do { if (m) meet(); @ } while (n); @",
        "while (n) switch (m) { case 1: for (;;) { meet(); } @ break; } @",
        "while (n) { if (f) y(); meet(); } @",
        "while (meet(), n) y(); @",
        "while (n) f = i; meet(); if (f) y();",
        "if (n { do meet( f = ",
    ],
)
def test_paths_join_after_each_loop_or_branch_with_a_barrier(marked):
    source = f"void meet(void) {{ barrier(0); }} kernel void k(void) {{ {marked} }}"
    pieces = [len(tokenize(piece, "k.cl")) for piece in source.split("@")]
    outline = Outline(tokenize(source.replace("@", ""), "k.cl"))
    assert barrier_joins(outline) == {end - 1 for end in itertools.accumulate(pieces[:-1])}


@driven_by("PoCL")
def test_the_rewriting_is_valid_in_opencl_c_1_1(dev):
    source = """kernel void k(global int *y, int axes) {
        for (int axis = 0; axis < axes; axis++) {
            *y += 1 + get_group_id(axis);
            barrier(CLK_GLOBAL_MEM_FENCE);
        }
    }"""
    y = dev.zeros(1, np.int32)
    dev.launch(dev.compile(source, options=["-cl-std=CL1.1"])["k"], y, 3, grid=1, block=1)
    assert y.numpy()[0] == 3
