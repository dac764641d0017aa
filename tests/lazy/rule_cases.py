"""A small function for each rule of each primitive, with the inputs to try it on."""

from typing import NamedTuple

import numpy as np

from devgraph import lazy
from devgraph.lazy import graph
from devgraph.lazy.graph import BinaryOp, FastOp, Fused, FusedRef, Primitive, UnaryOp


class Reals(NamedTuple):
    shape: tuple
    low: float = -2
    high: float = 2

    def draw(self, rng, batch=()):
        return rng.uniform(self.low, self.high, batch + self.shape)


class Ints(Reals):
    def draw(self, rng, batch=()):
        return rng.integers(self.low, self.high, batch + self.shape, endpoint=True)


class Case:
    """`function` takes an array for each of `inputs`. A plain tuple is the shape of some reals.

    `alone` is an input for which `vmap` takes another path if no other input is mapped.
    """

    def __init__(self, function, *inputs, reverse=True, alone=None):
        self.function = function
        self.inputs = [each if isinstance(each, Reals) else Reals(each) for each in inputs]
        self.reverse = reverse
        self.alone = alone


_POSITIVE = "log log1p log2 log10 sqrt reciprocal pow remainder floor_divide divide"
_DOMAINS = dict.fromkeys(_POSITIVE.split(), (0.3, 3)) | {"acosh": (1.2, 3)}
_DOMAINS |= dict.fromkeys(["acos", "asin", "atanh", "tan"], (-0.9, 0.9))


def _elementwise(family, count):
    return {
        op.value: Case(getattr(lazy, op.value), *[Reals((5,), *_DOMAINS.get(op.value, ()))] * count)
        for op in family
        if not op.value.startswith(("bitwise", "logical"))
    }


def _fused(x, y):
    steps = [
        (UnaryOp.SIN, [FusedRef.Input(1)]),
        (BinaryOp.MULTIPLY, [FusedRef.Step(0), FusedRef.Input(0)]),
    ]
    return graph.from_primitive(Fused(2, steps, [0, 1]), [x, y])


def _norm_down_columns(x, eps, weight):
    return graph.from_primitive(Primitive.Fast(FastOp.RMS_NORM, 0), [x, eps, weight])


def _scan(name, **options):
    return Case(lambda x: getattr(lazy, f"cumulative_{name}")(x, axis=-1, **options), (2, 5))


def _branch(p, x, w):
    return lazy.cond(p > 0, lambda: (lazy.sin(x) * w, p), lambda: (x, p + 1))


def _loop(count, x, w):
    def body(state):
        i, a, b, c = state
        return i + 1, lazy.sin(b), c, a * w

    zeros = lazy.zeros_like(x)
    return lazy.while_loop(lambda state: state[0] < count, body, (0, x, zeros, zeros))


def _nested(count, x):
    def body(state):
        return state[0] + 1, lazy.cond(state[1] > 0, lazy.cos, lazy.exp, state[1])

    return lazy.while_loop(lambda state: state[0] < count, body, (0, x))[1]


_INDEX, _HEADS, _KEYS = Ints((2, 6), -6, 5), (2, 3, 2), (1, 4, 2)

FAMILIES = {
    "elementwise": {
        **_elementwise(UnaryOp, 1),
        **_elementwise(BinaryOp, 2),
        "where": Case(lambda c, a, b: lazy.where(c > 0, a, b), Ints((5,), 0, 1), (5,), (5,)),
        "astype": Case(lambda x: x.astype(lazy.float64), (5,)),
        "ints beside floats": Case(lazy.pow, Reals((5,), 0.3, 3), Ints((5,), -2, 3)),
        "broadcasts": Case(lazy.multiply, (2, 1, 3), (4, 1)),
        "fused": Case(_fused, (2, 3), (3,)),
    },
    "views": {
        "full": Case(lambda x: lazy.full((2, 4, 3), x), (4, 1)),
        "broadcast": Case(lambda x: lazy.broadcast_to(x, (2, 3)), ()),
        "transpose": Case(lambda x: lazy.permute_dims(x, (1, 2, 0)).reshape(-1), (2, 3, 4)),
        "slice": Case(lambda x: x[1, 6:0:-2], (3, 8)),
        "concat": Case(lambda a, b, c: lazy.concat([a, b, c], axis=-1), (2, 3), (2, 0), (2, 1)),
    },
    "reductions": {
        "sum": Case(lambda x: lazy.sum(x, axis=(0, 2)), (2, 3, 4)),
        "prod": Case(lambda x: lazy.prod(x, axis=(0, 2)), (2, 3, 2)),
        "max": Case(lambda x: lazy.max(x, axis=0), (3, 4)),
        "min": Case(lazy.min, (3, 4)),
        "argmax": Case(lambda x: (lazy.argmax(x, axis=0), lazy.any(x > 1)), (3, 4)),
        "top_k": Case(lambda x: lazy.top_k(x, 2), (2, 5)),
    },
    "scans": {
        "sum": _scan("sum", exclusive=True),
        "prod": _scan("prod", reverse=True, exclusive=True),
        "max": _scan("max"),
        "min": _scan("min", reverse=True),
    },
    "indices": {
        "gather": Case(lazy.take_along_axis, (2, 4), _INDEX),
        "gather from one line": Case(lazy.take_along_axis, (1, 4), _INDEX),
        "take": Case(lambda x, i: lazy.take(x, i, axis=0), (4, 3), _INDEX),
        "replace": Case(lazy.scatter, (2, 4), _INDEX, (2, 6)),
        "add": Case(lambda *a: lazy.scatter(*a, reduce="sum"), (2, 4), Ints((1, 6), -6, 5), (6,)),
        "dynamic_slice": Case(
            lambda x, i: lazy.dynamic_slice(x, i, (2, 3)), (7, 3), Ints((2,), -1, 7), alone=0
        ),
        "slice_update": Case(lazy.slice_update, (6, 8), (2, 3), Ints((2,), -1, 6), alone=1),
    },
    "products": {
        "matrices": Case(lazy.matmul, (2, 3), (3, 4)),
        "a batch and a matrix": Case(lazy.matmul, (2, 2, 3), (3, 4)),
        "broadcast batches": Case(lazy.matmul, (2, 1, 2, 3), (3, 3, 2)),
        "a matrix and a vector": Case(lazy.matmul, (2, 3), (3,), alone=1),
        "a vector and a batch": Case(lazy.matmul, (3,), (2, 3, 4)),
        "a batch and a vector": Case(lazy.matmul, (2, 4, 3), (3,)),
        "vectors": Case(lazy.matmul, (3,), (3,)),
    },
    "rows": {
        "softmax": Case(lambda x: lazy.softmax(x, axis=0), (3, 4)),
        "logsumexp": Case(lazy.logsumexp, (3, 4)),
        "rms_norm": Case(_norm_down_columns, (3, 4), Reals((), 0.1, 1), (3, 1)),
        "layer_norm": Case(lazy.layer_norm, (3, 4), (4,), (4,)),
    },
    "attention": {
        "causal": Case(lambda *qkv: lazy.attention(*qkv, causal=True), _HEADS, _KEYS, _KEYS),
        "length and scale": Case(
            lambda q, k, v, n, s: lazy.attention(q, k, v, causal=True, length=n, scale=s),
            *((2, *_HEADS), _KEYS, _KEYS, Ints((2,), -1, 5), ()),
        ),
    },
    "control": {
        "cond": Case(_branch, Ints((), 0, 1), (3,), (), alone=1),
        "while_loop": Case(_loop, Ints((), 0, 5), (3,), (), reverse=False, alone=2),
        "a branch in a loop": Case(_nested, Ints((), 0, 3), (), reverse=False),
    },
}


def is_real(array):
    return np.dtype(array.dtype).kind == "f"
