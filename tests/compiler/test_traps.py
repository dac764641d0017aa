import numpy as np
import pytest

from tests.compiler import traps


@pytest.fixture(scope="module")
def answers(device):
    out = device.zeros((len(traps.TRAPS), 2), np.int64)
    kernel = device.compile(traps.source(), options=["-w"])["traps"]
    device.launch(kernel, out, device.zeros(4, np.int64), 1, grid=1, block=1)
    return dict(zip(traps.TRAPS, out.numpy().tolist(), strict=True))


def test_each_trap_has_the_value_that_opencl_gives(answers):
    assert answers == {name: [value, value] for name, (_, value) in traps.TRAPS.items()}


def test_division_never_traps_and_sizes_past_the_third_axis_are_one(translated):
    source = """kernel void divide(global int *x) {
        x[3] = x[0] / x[1] + x[0] % x[1] + x[0] / 0 + x[0] % x[2] + ((int2)x[0] / x[1]).y;
        x[0] /= x[2];
        x[3] = get_global_size(3) + get_local_size(x[1] + 4) + get_num_groups(5) + 39;
    }"""
    x = translated.asarray(np.array([-(2**31), 0, -1, 0], np.int32))
    translated.launch(translated.compile(source)["divide"], x, grid=1, block=1)
    assert x.numpy()[3] == 42
