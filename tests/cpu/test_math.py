"""The math functions that the backend replaces with its own, which vectorise."""

import numpy as np
import pytest

FUNCTIONS = ("exp", "exp2", "log", "tanh", "sin", "cos")
MAX_ULPS = 2
SPECIAL = [0.0, -0.0, np.inf, -np.inf, np.nan, 1, -1, 1e-45, 88.72, 88.73, -103.9, -104, 128, -150]
# The floats that lie closest to a multiple of pi / 2.
HARD = [
    float.fromhex(x)
    for x in ("0x1.f9cbe2p+7", "0x1.47d0fep+34", "0x1.f37c8ap+95", "0x1.f37c8ap+96")
]


@pytest.fixture(scope="module")
def program(cpu):
    kernels = [(name, name, "float") for name in FUNCTIONS] + [("wide", "exp", "double")]
    return cpu.compile(
        "".join(
            f"kernel void {name}_(global {real} *x) {{"
            f"    x[get_global_id(0)] = {function}(x[get_global_id(0)]); }}\n"
            for name, function, real in kernels
        )
        + "kernel void product(global float *x) { x[0] = x[0] * x[1] + x[2]; }"
    )


def apply(cpu, kernel, values):
    buffer = cpu.asarray(values)
    cpu.launch(kernel, buffer, grid=values.size, block=1)
    return buffer.numpy()


def check(found, exact):
    rounded = exact.astype(found.dtype)
    usual = np.isfinite(rounded) & (exact != 0)
    np.testing.assert_array_equal(found[~usual], rounded[~usual])
    np.testing.assert_array_equal(np.signbit(found[exact == 0]), np.signbit(exact[exact == 0]))
    assert (abs(found - exact)[usual] / np.spacing(abs(rounded[usual]))).max() <= MAX_ULPS


@pytest.mark.parametrize("name", FUNCTIONS)
@pytest.mark.parametrize("step", [40009, pytest.param(1009, marks=pytest.mark.slow)])
def test_floats_are_accurate_over_the_whole_range(cpu, program, name, step):
    spread = np.arange(0, 2**32, step).astype(np.uint32).view(np.float32)
    values = np.concatenate(
        [spread, np.float32(SPECIAL + HARD), np.arange(999, dtype="f4") * np.pi / 2]
    )
    with np.errstate(all="ignore"):
        check(apply(cpu, program[f"{name}_"], values), getattr(np, name)(values.astype(np.float64)))


def test_exp_of_doubles_is_accurate(cpu, program):
    values = np.concatenate([np.linspace(-750, 712, 50001), SPECIAL, [1e300, -1e300]])
    with np.errstate(all="ignore"):
        check(apply(cpu, program["wide_"], values), np.exp(values.astype(np.longdouble)))


@pytest.mark.parametrize("name", FUNCTIONS)
def test_a_result_does_not_depend_on_its_place_in_a_loop(cpu, program, name):
    values = np.random.default_rng(0).uniform(0, 20, 64).astype(np.float32)
    alone = [apply(cpu, program[f"{name}_"], value)[0] for value in values.reshape(-1, 1)]
    np.testing.assert_array_equal(apply(cpu, program[f"{name}_"], values), alone)


def test_a_product_is_rounded_before_it_is_added(cpu, program):
    buffer = cpu.asarray(np.float32([1 + 2**-12, 1 + 2**-12, -1]))
    cpu.launch(program["product"], buffer, grid=1, block=1)
    assert buffer.numpy()[0] == 2**-11
