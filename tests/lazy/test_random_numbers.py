"""`lazy.random`. tests/libraries compares it with JAX, which the pinned values come from."""

import math

import numpy as np
import pytest

import devgraph as dg
from devgraph import lazy
from devgraph.lazy import graph, ops, random
from tests.lazy.checks import assert_same, check, kernel_count

COUNT = 20_000


def run(function, *arrays):
    """The results of `function` on a key and `arrays`."""
    given = [lazy.asarray(array, device="cpu") for array in (random.key(7), *arrays)]
    return [np.asarray(result) for result in lazy.compile(function)(*given)]


def distance(samples, cdf):
    """The Kolmogorov-Smirnov statistic, which exceeds 1.95 once in a thousand fair samples."""
    expected = np.vectorize(cdf)(np.sort(samples.astype(float)))
    return np.abs(expected - np.arange(0.5, samples.size) / samples.size).max() * samples.size**0.5


@pytest.mark.parametrize("shaped", ["usual"], indirect=True)
def test_the_bits_are_the_same_on_every_device(shaped):
    # The first case holds the known answers that Threefry's authors publish with Random123.
    words = np.array([[0, 2**32 - 1, 0x13198A2E], [0, 2**32 - 1, 0x03707344]], np.uint32)
    counters = np.array([0, 2**64 - 1, 0x243F6A8885A308D3], np.uint64)
    answers = np.array([0x6B20015999BA4EFE, 0x1CB996FCBB002BE7, 0xC4923A9C483DF7A0], np.uint64)
    key, logits = np.array([0, 42], np.uint32), np.arange(5, dtype=np.float32) / 4

    def threefry(words, counters):
        return graph.from_primitive(ops.Threefry(False), [words[0], words[1], counters])[0]

    def scaled(dtype, digits):
        return lambda key: (random.uniform(key, 3, dtype).astype("f4") * 2**digits).astype("i4")

    keys = [[1832780943, 270669613], [64467757, 2916123636]]
    cases = [
        ("threefry", threefry, (words, counters), answers),
        ("split", random.split, (key,), np.array(keys, np.uint32)),
        ("float32", scaled("float32", 23), (key,), np.int32([4099593, 5702552, 5169660])),
        ("float16", scaled("float16", 10), (key,), np.int32([78, 195, 999])),
        ("bfloat16", scaled("bfloat16", 7), (key,), np.int32([81, 108, 124])),
        ("bernoulli", lambda k: random.bernoulli(k, shape=3), (key,), [True, False, False]),
        (
            "draws",
            lambda k, x: random.categorical(k, x, shape=6),
            (key, logits),
            [3, 4, 2, 4, 3, 4],
        ),
    ]
    check(shaped, cases)


def test_a_seed_gives_the_same_key_as_a_number_and_as_an_array():
    seeds = {
        np.int64(-2): [2**32 - 1, 2**32 - 2],
        np.uint64(5 << 32 | 6): [5, 6],
        np.int8(9): [0, 9],
    }
    for seed, words in seeds.items():
        assert_same(random.key(int(seed)), np.uint32(words))
    seeds[np.int32(-3)] = [0, 2**32 - 3]
    check(None, [(s, random.key, (np.array(s),), np.uint32(words)) for s, words in seeds.items()])


@pytest.mark.slow
@pytest.mark.parametrize("dtype", ["bfloat16", "float32", "float64"])
def test_the_numbers_follow_their_distributions(dtype):
    logits = np.array([0, -np.inf, 1, 2, -np.inf, -1], np.float32)

    def draw(key, logits):
        keys = random.split(key, 4)
        return (
            random.uniform(keys[0], COUNT, dtype, -1, 3),
            random.normal(keys[1], COUNT, dtype),
            random.bernoulli(keys[2], lazy.full((), 0.25, dtype=dtype), COUNT),
            random.categorical(keys[3], logits.astype(dtype), shape=COUNT),
        )

    uniform, normal, coins, choices = run(draw, logits)
    assert uniform.dtype.name == normal.dtype.name == dtype
    limit = 1.95 + (dtype == "bfloat16")  # It has only 128 uniform values.
    assert distance(uniform, lambda x: (x + 1) / 4) < limit
    assert distance(normal, lambda x: (1 + math.erf(x / 2**0.5)) / 2) < limit
    assert abs(np.corrcoef(normal[1:].astype(float), normal[:-1].astype(float))[0, 1]) < 0.03
    assert abs(coins.mean() - 0.25) < 0.012
    shares = np.bincount(choices, minlength=6) / COUNT
    np.testing.assert_allclose(shares, np.exp(logits) / np.exp(logits).sum(), atol=0.012)
    assert shares[1] == shares[4] == 0


@pytest.mark.parametrize("dtype", ["float32", pytest.param("float16", marks=pytest.mark.slow)])
def test_uniform_stays_below_its_upper_bound_after_rounding(dtype):
    step = 2.0 ** -np.finfo(dtype).nmant
    huge = 2.0 ** (np.finfo(dtype).maxexp - 1)
    low, high = np.float32([[1, -1 - 2 * step, -huge, 5], [1 + step, -1, huge, 5]])
    (drawn,) = run(lambda k, a, b: [random.uniform(k, (500, 4), dtype, a, b)], low, high)
    drawn = drawn.astype(float)
    assert [set(drawn[:, at]) for at in (0, 1, 3)] == [{1}, {-1 - 2 * step, -1 - step}, {5}]
    assert -huge <= drawn[:, 2].min() < -huge / 2 and huge / 2 < drawn[:, 2].max() < huge


@pytest.mark.slow
@pytest.mark.parametrize("bits", [0, 2**32 - 1])
def test_the_least_and_the_greatest_bits_give_sound_numbers(bits, monkeypatch):
    def hashes(name, key, shape, folded):
        return lazy.full(shape, bits, dtype="u4" if folded else "u8")

    def draw(key, logits):
        return random.normal(key), random.uniform(key), random.categorical(key, logits)

    monkeypatch.setattr(random, "_hashes", hashes)
    normal, uniform, choice = run(draw, np.float32([-np.inf, -3e38, -np.inf]))
    assert np.isfinite(normal) and 0 <= uniform < 1 and choice == 1


def test_generation_fuses_into_what_uses_it():
    dropout = lazy.compile(lambda key, x, p: lazy.where(random.bernoulli(key, p, x.shape), x, 0))
    key, x = random.key(0), lazy.asarray(np.ones((30, 70), np.float32))
    assert kernel_count(dropout, key, x, 0.5) == 1
    assert [np.asarray(dropout(key, x, p)).mean() for p in (0.0, 1.0)] == [0, 1]


def test_shapes_and_dtypes():
    key, logits = random.key(0), lazy.zeros((2, 5, 3), dtype="bfloat16")
    for result, shape, dtype in [
        (random.split(key, (3, 0)), (3, 0, 2), "uint32"),
        (random.uniform(key), (), "float32"),
        (random.normal(key, (0, 2)), (0, 2), "float32"),
        (random.bernoulli(key, logits), (2, 5, 3), "bool"),
        (random.categorical(key, logits, 1), (2, 3), "int64"),
        (random.categorical(key, logits[:1], -2, (7, 4, 3)), (7, 4, 3), "int64"),
    ]:
        assert (result.shape, result.dtype.name) == (shape, dtype)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("key(1.5)", "one integer"),
        ("key(True)", "one integer"),
        ("key([1, 2])", "one integer"),
        ("key(2**64)", "does not fit 64 bits"),
        ("split(0)", "expected a key"),
        ("split(k, -1)", "negative size"),
        ("normal(random.split(k))", r"got uint32 of shape \(2, 2\)"),
        ("normal(k, (2.0,))", "expected an int"),
        ("uniform(k, (), 'int32')", "floating-point dtype"),
        ("uniform(k, (), maxval=[1.0, 2.0])", "does not broadcast"),
        ("bernoulli(k, k)", "floating-point p"),
        ("bernoulli(k, [0.5, 0.5], (3,))", "do not broadcast"),
        ("categorical(k, k)", "floating-point dtype for the logits"),
        ("categorical(k, 1.0)", "out of range"),
        ("categorical(k, lazy.zeros((2, 0)))", "nothing to choose"),
        ("categorical(k, lazy.zeros((2, 3)), shape=())", "does not broadcast"),
    ],
)
def test_bad_input_is_named(text, cause):
    with pytest.raises(dg.ArgumentError, match=f"random.{text.partition('(')[0]}: .*{cause}"):
        eval(f"random.{text}", globals() | {"k": random.key(0)})
