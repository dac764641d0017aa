"""Kernels written in Python. A backend needs nothing for them but to compile OpenCL C."""

import numpy as np
import pytest
from hypothesis import given

from devgraph import lang
from devgraph.testing.conformance.law import checks
from devgraph.testing.conformance.law.strategies import CONTROL, GROUPS, PLAIN, cases, seeded
from devgraph.testing.conformance.support import assert_holds, skip_without


@pytest.fixture(scope="module", autouse=True)
def _needs_opencl_c(dev):
    if "opencl" not in dev.languages:
        skip_without("OpenCL C")


@lang.kernel
def fold(dest, src, src_factor, dest_factor, salt):
    """The `fold` of kernels.cl, with the lengths that its arrays have at each replay."""
    if lang.global_id(0) == 0:
        digest = np.uint32(salt + lang.global_size(0))
        for i in range(len(src)):
            digest = digest * src_factor + src[i]
        for i in range(len(dest)):
            dest[i] = dest[i] * dest_factor + digest + i


class PythonCalls:
    """Stands for `support.Calls`. The law's edits find `salt` at the same position in both."""

    def fold(self, launch, dest, src, salt, grid, **options):
        return launch(fold, dest, src, 31, 3, salt, size=grid, block=1, **options)


@lang.kernel
def stamp(out, step):
    i, j = lang.global_id(0), lang.global_id(1)
    out[i, j] += (i * out.shape[1] - j) // step


@pytest.mark.quick
def test_a_python_kernel_follows_shapes_sizes_and_parameters(dev, b):
    out, block = dev.zeros((5, 7), np.int32), (2, 4)
    size = b.param("rows", 5), b.param("columns", 7)
    b.add_kernel(stamp, out, b.param("step", 2), size=size, block=block)
    graph = b.build()
    for shape, rows, columns, step in [((5, 7), 5, 7, 2), ((9, 4), 8, 3, -3), ((1, 11), 1, 9, 4)]:
        out, expected = dev.zeros(shape, np.int32), np.zeros(shape, np.int32)
        graph.set_buf(0, 0, out)
        graph.replay(rows=rows, columns=columns, step=step)
        i, j = np.indices((rows, columns))
        expected[:rows, :columns] = (i * shape[1] - j) // step
        assert_holds(out, expected)


@seeded(20)
@given(cases(PLAIN * 3 + CONTROL + GROUPS, PLAIN, length=(3, 7)))
def test_python_kernels_keep_the_law(dev, case):
    checks.check_builder(dev, PythonCalls(), case)
