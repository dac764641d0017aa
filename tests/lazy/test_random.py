"""Random programs against NumPy: compiled and fused, compiled and unfused, and uncompiled."""

import numpy as np
import pytest
from hypothesis import HealthCheck, Phase, given, settings
from hypothesis import strategies as st

from devgraph import lazy
from tests.lazy.checks import DTYPES, NARROW, assert_same, assert_same_bits, corners

pytestmark = pytest.mark.skipif(
    not hasattr(np, "cumulative_sum"), reason="the oracle needs NumPy 2.1 for the standard's names"
)

SHAPES = [(), (1,), (3,), (17,), (0, 3), (3, 1), (3, 17), (17, 3), (2, 3, 17)]
# {a} and {b} are earlier values, {axis} is an axis of {a}, and {axes} a tuple of its axes.
FORMS = [
    *(
        f"{{a}} {op} {{b}}"
        for op in [
            "+",
            "-",
            "*",
            "+",
            "-",
            "*",
            "//",
            "%",
            "&",
            "|",
            "^",
            "<<",
            ">>",
            "<",
            "==",
            ">=",
        ]
    ),
    *("-{a}", "abs({a})", "~{a}", "xp.sign({a})", "xp.square({a})", "xp.isnan({a})"),
    *("{a} * 3", "1 - {a}", "{a} + 0.25", "xp.where({a} > 1, {a}, {b})"),
    # Adding zero settles the sign of a zero, which NumPy leaves to the processor here.
    *("xp.maximum({a}, {b}) + 0", "xp.min({a}, axis={axes}) + 0"),
    *("xp.astype({a}, xp.float32)", "xp.astype({a} != 0, xp.int16)"),
    *("{a}.T", "{a}[::-1]", "{a}[..., 1::2]", "{a}[..., -1]", "{a}[None]", "{a}.reshape(-1)"),
    *("xp.broadcast_to({a}, (2, *{a}.shape))", "xp.concat([{a}, {b}], axis={axis})"),
    *("xp.any({a}, axis={axes}, keepdims=True)", "xp.argmax({a}, axis={axis})"),
    "xp.take_along_axis({a}, xp.argmin({a}, axis={axis}, keepdims=True), axis={axis})",
]
# With floats these round differently from NumPy, so nothing more is computed from them.
ROUNDING = [
    *("{a} / {b}", "xp.exp(xp.astype({a}, xp.float32))", "xp.tanh(xp.astype({a}, xp.float64))"),
    *("xp.sum({a}, axis={axes})", "xp.sum({a} * {b}, axis=-1, keepdims=True)"),
    *("xp.cumulative_sum({a}, axis={axis})", "{a} @ {b}.T"),
]
# ml_dtypes promotes a Python number in its own way, so these forms have none.
NARROW_FORMS = [
    *(f"{{a}} {op} {{b}}" for op in "+-*/" * 3),
    *("-{a}", "abs({a})", "xp.square({a})", "xp.sqrt({a})", "xp.floor({a})"),
    *("xp.where({a} > {b}, {a}, {b})", "xp.concat([{a}, {b}], axis={axis})"),
    *("{a}.T", "{a}[::-1]", "{a}[..., 1::2]", "{a}.reshape(-1)"),
]


@st.composite
def programs(draw, narrow=None):
    """Input arrays, the text of each step, the expected values, and which of them to compute.

    With a `narrow` dtype, all floats have that dtype and every step is exact.
    """
    rng = np.random.default_rng(draw(st.integers(0, 2**32)))
    inputs = []
    for _ in range(3):
        dtype, shape = DTYPES[rng.integers(len(DTYPES))], SHAPES[rng.integers(len(SHAPES))]
        dtype = np.dtype("f4") if rng.random() < 0.3 else dtype
        dtype = np.dtype("?") if rng.random() < 0.15 else dtype
        dtype = dtype if narrow is None else narrow
        values = corners(dtype)
        if narrow is not None:
            values = np.concatenate([values, rng.normal(size=60).astype(dtype)])
        elif dtype.kind == "f":  # No huge values, whose sums would depend on the order.
            values = np.concatenate([values[np.abs(values) != 1e20], np.arange(40, dtype=dtype)])
        if dtype.kind == "b":  # Any byte but zero is true.
            values = np.array([0, 0, 0, 1, 2, 255], np.uint8).view(bool)
        inputs.append(np.asarray(rng.choice(values, shape)))
    # Some of NumPy's own loops trust a bool to be 0 or 1, so it gets them that way.
    plain = [np.asarray(a.view(np.uint8) != 0) if a.dtype == bool else a for a in inputs]
    values = {f"v{number}": array for number, array in enumerate(plain)}
    usable, steps, unread = list(values), [], set()
    length = draw(st.integers(6, 14))
    while len(steps) < length:
        form = rng.choice(FORMS + ROUNDING if narrow is None else NARROW_FORMS)
        a, b = usable[-1] if rng.random() < 0.6 else rng.choice(usable), rng.choice(usable)
        ndim = values[a].ndim
        axes = tuple(axis for axis in range(ndim) if rng.random() < 0.5)
        text = form.format(a=a, b=b, axis=rng.integers(ndim or 1), axes=axes)
        if not ndim and ("{axis}" in form or "axis=-1" in form):
            continue
        try:
            result = np.asarray(eval(text, {"xp": np, **values}))
        except (TypeError, ValueError, IndexError):
            continue
        if result.size > 5000 or (narrow is None and result.dtype == np.float16):
            continue
        name = f"v{len(values)}"
        values[name] = result
        steps.append((name, text))
        unread = unread - {used for used in (a, b) if used in text} | {name}
        if result.dtype.kind != "f" or form not in ROUNDING:
            usable.append(name)
    return inputs, steps, values, sorted(unread | {rng.choice(usable).item()})


def check(dev, program, ways):
    inputs, steps, expected, wanted = program
    rounded = {name for name, text in steps if any(word in text for word in ("sum", "/ ", "@"))}
    rounded |= {name for name, text in steps if "exp" in text or "tanh" in text}

    def function(*arrays):
        values = {f"v{number}": array for number, array in enumerate(arrays)}
        for name, text in steps:
            values[name] = eval(text, {"xp": lazy, **values})
        return [values[name] for name in wanted]

    runs = {
        "fused": lazy.compile(function),
        "unfused": lazy.compile(function, fuse=False),
        "uncompiled": function,
    }
    for way in ways:
        results = runs[way](*(lazy.asarray(array, device=dev) for array in inputs))
        lazy.eval(results)
        for name, result in zip(wanted, results, strict=True):
            if inputs[0].dtype in NARROW:
                assert_same_bits(result, expected[name], (way, name, steps))
            else:
                assert_same(result, expected[name], (way, name, steps), 1e-4 * (name in rounded))


def seeded(examples):
    return settings(
        max_examples=examples,
        derandomize=True,
        database=None,
        deadline=None,
        phases=[Phase.generate],
        suppress_health_check=list(HealthCheck),
    )


@seeded(3)
@given(program=programs())
def test_a_few_random_programs_match_numpy(dev, program):
    check(dev, program, ["fused", "unfused"])


@pytest.mark.slow
@seeded(12)
@given(program=programs())
def test_random_programs_match_numpy(shaped, program):
    check(shaped, program, ["fused", "unfused", "uncompiled"])


@pytest.mark.slow
@pytest.mark.parametrize("dtype", NARROW, ids=str)
@seeded(2)
@given(data=st.data())
def test_random_programs_on_narrow_floats_have_the_models_bits(dtype, data):
    check("cpu", data.draw(programs(dtype)), ["fused", "unfused"])
