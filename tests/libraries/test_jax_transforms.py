"""Random programs under random stacks of transforms, in lazy arrays and in JAX."""

import random
from types import SimpleNamespace

import numpy as np
import pytest

from devgraph import lazy

jax = pytest.importorskip("jax")
jnp = jax.numpy

SIDE = 4
PLACES = np.array([[1, 1, 0, 3], [2, -1, 2, 2], [0, 1, 2, 3], [3, 3, 3, 3]])
ROWS = np.arange(SIDE)[:, None]


def _jax_attention(q, k, v):
    scores = jnp.where(np.tri(SIDE, dtype=bool), q @ k.T / SIDE**0.5, -np.inf)
    return jax.nn.softmax(scores) @ v


OURS = SimpleNamespace(
    **vars(lazy),
    xp=lazy,
    running_max=lambda x: lazy.cumulative_max(x, axis=1),
    put=lambda x, y: lazy.scatter(x, PLACES, y),
    put_sum=lambda x, y: lazy.scatter(x, PLACES, y, reduce="sum"),
    attend=lambda q, k, v: lazy.attention(q[None], k[None], v[None], causal=True)[0],
)
THEIRS = SimpleNamespace(
    **{name: getattr(jax, name) for name in ("grad", "jvp", "vjp", "vmap")},
    **{
        name: getattr(jax.lax, name) for name in ("cond", "dynamic_slice", "stop_gradient", "top_k")
    },
    **{name: getattr(jax.nn, name) for name in ("softmax", "sigmoid", "logsumexp")},
    xp=jnp,
    erf=jax.lax.erf,
    slice_update=jax.lax.dynamic_update_slice,
    running_max=lambda x: jax.lax.cummax(x, axis=1),
    put=lambda x, y: x.at[ROWS, PLACES].set(y),
    put_sum=lambda x, y: x.at[ROWS, PLACES].add(y),
    attend=_jax_attention,
    layer_norm=lambda x, w, b: (
        (x - x.mean(1)[:, None]) / jnp.sqrt(x.var(1)[:, None] + 1e-5) * w + b
    ),
    rms_norm=lambda x, w: x / jnp.sqrt((x * x).mean(1)[:, None] + 1e-5) * w,
)

# Each takes two square matrices and gives one. These keep small integers exact, so ties stay ties.
EXACT = """
    a * b; a - b[0]; xp.abs(a); xp.maximum(a, b); xp.minimum(a, b[:, :1]); xp.clip(a, -1, 1); a @ b
    a + xp.max(b, axis=0); a * xp.min(b); xp.where(a > 0, a, b); a.T + xp.flip(b, axis=0)
    xp.prod(a, axis=1, keepdims=True) + b; xp.cumulative_prod(a, axis=0); m.running_max(a)
    xp.cumulative_sum(a, axis=1); xp.take_along_axis(a, PLACES, axis=1); m.put(a, b)
    m.put_sum(a, b); xp.concat([a[::2], b[:0], b[:0:-2]]); a + xp.sum(b[:0], axis=0)
    m.slice_update(a, m.dynamic_slice(b, (xp.argmax(a[0]), 1), (2, 2)), (1, xp.argmin(b[1])))
    m.cond(a[0, 0] > 0, lambda: a * b, lambda: xp.abs(b)); m.top_k(a, SIDE)[0]
    a * m.stop_gradient(b); xp.copysign(a, b + 9)
"""
SMOOTH = """
    xp.tanh(a) * b; xp.exp(xp.sin(a)); xp.log1p(a * a); m.sigmoid(a) / (2 + xp.cos(b)); m.erf(a)
    m.softmax(a) + b; b * m.logsumexp(a, axis=0); m.layer_norm(a, b[0], b[1]); m.rms_norm(a, b)
    m.attend(a, b, a); xp.sqrt(1 + a * a) ** xp.tanh(b); xp.atan2(a, 1 + b * b); xp.logaddexp(a, b)
    xp.var(a, axis=0) + b; xp.hypot(a, 9.1 + b * b)
"""


def split(text):
    return [each.strip() for line in text.strip().splitlines() for each in line.split(";")]


def program(m, steps):
    def function(x, y):
        values = [x, y]
        for text, other in steps:
            names = {"m": m, "xp": m.xp, "a": values[-1], "b": values[other], **globals()}
            values.append(eval(text, names))
        return values[-1]

    return function


def by_grad(m, f):
    weights = np.arange(1.0, SIDE * SIDE + 1).reshape(SIDE, SIDE)
    gradients = m.grad(lambda x, y: m.xp.sum(f(x, y) * weights), (0, 1))
    return lambda x, y: m.xp.subtract(*gradients(x, y))


def by_jvp(m, f):
    return lambda x, y: m.jvp(f, (x, y), (y + 3, x - 3))[1]


def by_vjp(m, f):
    return lambda x, y: m.vjp(lambda y: f(x, y), y)[1](x + 3)[0] + f(x, y)


def by_vmap(m, f):
    return lambda x, y: m.xp.sum(m.vmap(f, (None, 2), 1)(x, m.xp.stack([x, y], axis=2)), axis=1)


STACKS = [
    (by_grad, by_grad),
    (by_grad, by_jvp),
    (by_grad, by_vmap),
    (by_jvp, by_vjp),
    (by_vmap, by_grad),
]


@pytest.mark.parametrize("seed", range(len(STACKS)))
def test_random_compositions_have_the_derivatives_of_jax(seed):
    # Each round of the stacks deals out every operation.
    deal, turn = divmod(seed, len(STACKS))
    texts, rng = [], random.Random(deal)
    for family in map(split, (EXACT, SMOOTH)):
        texts += rng.sample(family, len(family))[turn :: len(STACKS)]
    rng = random.Random(seed)
    steps = [(text, rng.randrange(2 + at)) for at, text in enumerate(texts)]
    ours, theirs = program(OURS, steps), program(THEIRS, steps)
    for transform in STACKS[turn]:
        ours, theirs = transform(OURS, ours), transform(THEIRS, theirs)
    ours, theirs = lazy.compile(ours), jax.jit(theirs)
    with jax.enable_x64():
        for x, y in np.random.default_rng(seed).integers(-2, 3, (8, 2, SIDE, SIDE)) / 2:
            expected = np.asarray(theirs(x, y))
            assert np.isfinite(expected).all() and expected.any()
            margin = 1e-9 * np.abs(expected).max()
            np.testing.assert_allclose(ours(x, y), expected, 0, margin, err_msg=str(steps))
