"""Generated kernels, and a table of the operators, against Python on NumPy's scalars."""

import random
import runpy
from functools import cache

import numpy as np
import pytest

import devgraph as dg
from devgraph import lang
from tests.lang.generating import Program
from tests.lang.tables import Table, all_cases, with_constant

each_float_type = pytest.mark.parametrize("real", [np.float32, np.float64])
program = cache(Program)


def load(source, folder):
    path = folder / "generated.py"
    path.write_text("import math\nimport numpy as np\nfrom devgraph import lang\n" + source.text)
    return lang.kernel(runpy.run_path(str(path))["kernel"])


def compare(dev, source, folder, run=dg.Graph.replay, merge=False):
    if source.real is np.float64 and not dev._core.info.float64:
        pytest.skip("the device has no float64")
    buffers = {name: dev.asarray(array) for name, array in source.arrays.items()}
    b = dg.GraphBuilder(dev)
    b.add_kernel(load(source, folder), *buffers.values(), *source.scalars, size=source.size)
    run(b.build(merge=merge))
    wrong = list(source.differences({name: each.numpy() for name, each in buffers.items()}))
    assert not wrong, "\n".join([f"{len(wrong)} differences in {folder}/generated.py", *wrong[:40]])


@each_float_type
def test_a_generated_kernel_gives_what_python_gives(devgraph_device, tmp_path, real):
    compare(devgraph_device, program(0, real, 12), tmp_path)


@cache
def table(real, share, part):
    """One of `share` parts of the whole table, and a third as many cases with a constant."""
    rng, cases = random.Random(part), [case for case in all_cases(real) if case.is_valid()]
    random.Random(0).shuffle(cases)
    cases = cases[part::share]
    return Table(cases + [with_constant(case, real, rng) for case in cases[::3]], real)
