"""`pad` against NumPy. It has no kernels of its own, so the default device is enough."""

from functools import partial

import numpy as np
import pytest

import devgraph as dg
from devgraph import lazy
from tests.lazy.checks import assert_same, check, sample

MODES = ["constant", "edge", "reflect", "symmetric", "wrap"]


def case(x, width, mode="constant", **options):
    function = partial(lazy.pad, pad_width=width, mode=mode, **options)
    return (x.shape, width, mode, options), function, (x,), np.pad(x, width, mode, **options)


def test_each_mode():
    x = sample(4)
    check(None, [case(x, (2, 3), mode) for mode in MODES], tolerance=0)


@pytest.mark.slow
def test_every_form_of_widths_and_constants():
    x = sample((2, 3), np.int16)
    forms = [1, (1,), (1, 2), [[1, 2]], [[1], [2]], np.array([[0, 2], [1, 0]])]
    cases = [case(x, form, constant_values=form) for form in forms]
    cases += [case(x, 0), case(x[:0], 1, constant_values=2.5), case(x[:0], [[0], [1]], "edge")]
    cases.append(("dict", lambda x: lazy.pad(x, {-1: (1, 2)}), (x,), np.pad(x, [(0, 0), (1, 2)])))
    check(None, cases)


@pytest.mark.slow
@pytest.mark.skipif(np.__version__ < "2", reason="NumPy 1 repeats the array wrongly in wide pads")
def test_random_widths_that_may_exceed_the_array():
    rng, cases = np.random.default_rng(0), []
    for mode, dtype in zip(MODES, ["?", "u1", "i8", "f2", "f4"], strict=True):
        x = sample(rng.integers(1, 5, 2), dtype)
        cases.append(case(x, rng.integers(0, 12, (2, 2)).tolist(), mode))
    check(None, cases, tolerance=0)


def test_the_constants_may_be_arguments_of_a_compiled_function():
    padded = lazy.compile(lambda x, after: lazy.pad(x, 1, constant_values=(x[1], after)))
    x = lazy.asarray(np.float32([1, 2]))
    for after in (0.5, -np.inf):
        assert_same(padded(x, after), np.float32([2, 1, 2, after]))


@pytest.mark.parametrize(
    ("width", "options", "cause"),
    [
        (-1, {}, "negative width"),
        (1.0, {}, "expected an int"),
        ((1, 2, 3), {}, "a pair for each of 2 axes"),
        ([(1, 2)] * 3, {}, "a pair for each of 2 axes"),
        ({2: 1}, {}, "axis 2 is out of range"),
        (2**62, {}, "more than"),
        (1, {"mode": "mean"}, "expected a mode among"),
        (1, {"mode": "wrap"}, "axis 1, which is empty"),
        (1, {"mode": "edge", "constant_values": 1}, "takes no constant_values"),
        (1, {"constant_values": "a"}, "expected an array or a number"),
        (1, {"constant_values": [[[1, 2]]]}, "expected numbers"),
    ],
)
def test_bad_input_is_named(width, options, cause):
    with pytest.raises(dg.ArgumentError, match=f"pad: .*{cause}"):
        lazy.pad(lazy.zeros((2, 0)), width, **options)
