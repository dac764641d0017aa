"""Generated kernels, and a table of the operators, against Python on NumPy's scalars.

Each kernel costs a compile, so these are samples. `fuzz.py` runs more seeds and the whole table.
"""

from functools import cache

import numpy as np
import pytest

import devgraph as dg
from devgraph import lang
from tests.lang.fuzz import differences, load
from tests.lang.generating import Program
from tests.lang.tables import CORNERS, Case, Table, all_cases, with_constants

program = cache(Program)
SIGNED = [(np.int8, np.int8), (np.int32, np.int32), (int, int)]
MIXED = [(np.uint32, np.int16), (np.int8, np.uint16), (np.uint8, int), (np.uint64, np.uint64)]
# Each meets the least and the greatest value of its kinds, 0, -1, and counts around the width.
HARDEST = [
    *(Case(f"{{}} {op} {{}}", pair) for op in ("//", "%", "<<", ">>") for pair in SIGNED + MIXED),
    *(Case(f"{{}} {op} {{}}", (np.uint64, np.int64)) for op in ("<", "==", "+")),
    *(Case(f"{{}} {op} {{}}", (np.uint16, np.uint16)) for op in ("*", "-", "**")),
    *(Case(f"{{}} {op} {{}}", (np.float32, np.int32)) for op in ("//", "%", "<")),
    *(Case(form, (np.int32,)) for form in ("-{}", "abs({})", "np.float16({})")),
    Case("{} * {}", (np.float16, float)),
    Case("min({}, {})", (np.uint8, int)),
    Case("max({}, {})", (np.float32, np.float32)),
    Case("{} and {}", (bool, int)),
    Case("{} or {}", (int, bool), fixed=(1, CORNERS - 2)),
]


def float_type(dev, wanted):
    return wanted if dev._core.info.float64 else np.float32


@cache
def sample(real):
    """Between them, the two float types give each operator every kind, and each pair two."""
    cases, half = [*filter(Case.is_valid, all_cases(real))], int(real is np.float64)
    alike = [case for case in cases if len(set(case.kinds)) == 1]
    mixed = [case for case in cases if len(set(case.kinds)) == 2]
    return with_constants(alike[half::2] + mixed[half::17], real, seed=0)


def test_a_generated_kernel_gives_what_python_gives(devgraph_device, tmp_path):
    # This seed has each kind of loop and jump, a private array, a row, a swap and side effects.
    assert differences(devgraph_device, program(1230, np.float32, 10, 2), tmp_path) == []


def test_the_hardest_operators_give_numpys_values(devgraph_device, tmp_path):
    # Oclgrind cannot run `llvm.abs`, which its own compiler makes.
    simulated = "Oclgrind" in devgraph_device.description
    cases = [case for case in HARDEST if not (simulated and case.form == "abs({})")]
    table = Table(cases, float_type(devgraph_device, np.float64))
    assert differences(devgraph_device, table, tmp_path) == []


def test_an_operator_that_numpy_refuses_is_refused(tmp_path):
    refused = [case for case in all_cases(np.float32) if not case.is_valid()]
    dev, table = dg.device("cpu"), Table([], np.float32)
    head, buffers = table.text, [dev.empty(a.shape, a.dtype) for a in table.arrays.values()]
    for number, case in enumerate(refused[::37]):
        (folder := tmp_path / str(number)).mkdir()
        table.text = f"{head}    {case.text(np.float32)}\n"
        with pytest.raises(dg.CompileError, match="does not work on"):
            load(table, folder).source(*buffers)


def test_a_huge_step_of_range_does_not_overflow():
    @lang.kernel
    def count(rounds, stop, step):
        for _ in range(stop // 2, stop, step):
            rounds[0] += 1
            if rounds[0] == 9:
                break

    dev = dg.device("cpu")
    for stop, step in [(6, 2**63 - 1), (-6, -(2**63)), (6, -(2**63)), (2**61, 2**59)]:
        dev.launch(count, rounds := dev.zeros(1, np.int32), stop, step, size=1)
        assert rounds.numpy()[0] == len(range(stop // 2, stop, step))


def test_an_element_cannot_be_a_loops_variable():
    @lang.kernel
    def count(out):
        for out[0] in range(3):
            pass

    with pytest.raises(dg.CompileError, match="must be a name"):
        count.source(dg.device("cpu").empty(1))


@pytest.mark.slow
@pytest.mark.parametrize("real", [np.float32, np.float64])
def test_operators_casts_and_functions_give_numpys_values(devgraph_device, tmp_path, real):
    assert differences(devgraph_device, sample(float_type(devgraph_device, real)), tmp_path) == []


@pytest.mark.slow
@pytest.mark.parametrize(("way", "length"), [("merge", (10, 2)), ("check", (3, 0))])
def test_merged_and_checked_kernels_give_what_python_gives(devgraph_device, tmp_path, way, length):
    if way == "merge" and "llvmpipe" in devgraph_device.description:
        pytest.skip("nothing merges on llvmpipe")
    source = program(25, float_type(devgraph_device, np.float64), *length, mergeable=way == "merge")
    assert differences(devgraph_device, source, tmp_path, **{way: True}) == []
