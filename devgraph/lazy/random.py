"""Random numbers as pure functions of a key, with JAX's arguments and JAX's bits.

A key is an array of two uint32. The same key gives the same numbers, so `split` it for each use.
"""

from __future__ import annotations

import math

import numpy as np

from devgraph.backend import ArgumentError
from devgraph.lazy.ops import elementwise as each
from devgraph.lazy.ops.creation import Arange, asarray
from devgraph.lazy.ops.hashing import UINT32, Threefry
from devgraph.lazy.ops.manipulation import reshape
from devgraph.lazy.ops.reductions import argmax
from devgraph.lazy.trace import dtypes
from devgraph.lazy.trace.array import Array, Operand, operand, record
from devgraph.lazy.trace.dtypes import FLOAT32, UINT64, DType, DTypeLike
from devgraph.lazy.trace.layout import Ints, Shape, as_axis, as_shape, broadcast
from devgraph.runtime.layout import describe

__all__ = ["bernoulli", "categorical", "key", "normal", "split", "uniform"]

_DIGITS = {"bfloat16": (8, 7), "float16": (16, 10), "float32": (32, 23), "float64": (64, 52)}
"""How many random bits JAX draws for a float, and how many of the highest it keeps."""


def _hashes(name: str, key: Operand, shape: Shape, folded: bool) -> Array:
    """The hash of each element's position in C order."""
    words = operand(key, name)
    if (words.shape, words.dtype) != ((2,), UINT32):
        raise ArgumentError(
            f"{name}: expected a key from random.key or random.split, which is uint32 of shape "
            f"(2,), got {words.dtype} of shape {words.shape}"
        )
    counters = reshape(record(Arange(math.prod(shape))), shape)
    return record(Threefry(folded), words[0], words[1], counters)


def _keys(pairs: Array) -> Array:
    """Each uint64 as its high word and its low word, along a new last axis."""
    shifts = each.astype(32 - 32 * record(Arange(2)), UINT64)
    return each.astype(pairs[..., None] >> shifts, UINT32)


def _unit(name: str, key: Operand, shape: Shape, dtype: DType) -> Array:
    """Evenly spaced numbers of `dtype` in [0, 1), held in the dtype that it is computed in."""
    drawn, kept = _DIGITS[dtype.name]
    bits = _hashes(name, key, shape, folded=drawn < 64)
    # Processors convert signed integers to floats faster than unsigned ones.
    whole = each.astype(bits >> (drawn - kept) & (2**kept - 1), f"i{bits.dtype.itemsize}")
    return each.astype(whole, dtypes.computed(dtype)) * 2.0**-kept


def _float(name: str, dtype: DTypeLike, what: str = "dtype") -> DType:
    found = FLOAT32 if dtype is None else dtypes.as_dtype(dtype)
    if dtypes.kind_of(found) != "f":
        raise ArgumentError(f"{name}: expected a floating-point {what}, got {found}")
    return found


def _covering(name: str, shape: Ints, *others: Shape) -> Shape:
    """`shape`, which the shapes of a distribution's parameters must broadcast to."""
    sizes = as_shape(shape, name)
    for other in others:
        if broadcast(name, sizes, other) != sizes:
            raise ArgumentError(f"{name}: shape {other} does not broadcast to shape {sizes}")
    return sizes


def key(seed: Operand) -> Array:
    """The key for an integer of up to 64 bits, which may be a 0-d array."""
    if isinstance(seed, int) and not isinstance(seed, bool):
        if not -(2**63) <= seed < 2**64:
            raise ArgumentError(f"random.key: the seed {describe(seed)} does not fit 64 bits")
        return asarray(np.array(divmod(seed % 2**64, 2**32), UINT32))
    given = operand(seed, "random.key")
    if given.shape or given.dtype.kind not in "iu":
        raise ArgumentError(
            f"random.key: expected one integer, got {given.dtype} of shape {given.shape}"
        )
    # As in JAX, the sign of a narrower seed does not reach the high word.
    bits = each.astype(given, UINT32) if given.dtype.itemsize < 8 else given
    return _keys(each.astype(bits, UINT64))


def split(key: Operand, num: Ints = 2) -> Array:
    """`num` independent keys, as the rows of an array. `num` may also be a shape."""
    return _keys(_hashes("random.split", key, as_shape(num, "random.split"), folded=False))


def uniform(
    key: Operand,
    shape: Ints = (),
    dtype: DTypeLike = None,
    minval: Operand = 0.0,
    maxval: Operand = 1.0,
) -> Array:
    """Numbers from `minval` up to `maxval`, which is left out. The default dtype is float32."""
    name = "random.uniform"
    dtype = _float(name, dtype)
    low, high = (
        each.astype(each.astype(operand(bound, name, dtype), dtype), dtypes.computed(dtype))
        for bound in (minval, maxval)
    )
    unit = _unit(name, key, _covering(name, shape, low.shape, high.shape), dtype)
    # The distance between halves cannot overflow.
    result = each.astype((unit * (high * 0.5 - low * 0.5) + low * 0.5) * 2, dtype)
    # Rounding takes half a step's share from the low bound, and gives it to the high one.
    return each.where((low <= result) & (result < high), result, each.astype(low, dtype))


def normal(key: Operand, shape: Ints = (), dtype: DTypeLike = None) -> Array:
    """Finite numbers of mean 0 and variance 1. The default dtype is float32."""
    name = "random.normal"
    dtype, shape = _float(name, dtype), as_shape(shape, name)
    # This is the Box-Muller transform of two uniform numbers.
    first, second = (
        _unit(name, part, shape, dtypes.computed(dtype))
        for part in _keys(_hashes(name, key, (2,), folded=False))
    )
    radius = each.sqrt(-2 * each.log(1 - first))
    return each.astype(radius * each.cos(2 * math.pi * second), dtype, copy=False)


def bernoulli(key: Operand, p: Operand = 0.5, shape: Ints | None = None) -> Array:
    """Bools that are true with probability `p`. The default shape is that of `p`."""
    name = "random.bernoulli"
    chance = operand(p, name, FLOAT32)
    dtype = dtypes.computed(_float(name, chance.dtype, "p"))
    sizes = _covering(name, chance.shape if shape is None else shape, chance.shape)
    return _unit(name, key, sizes, dtype) < chance


def categorical(key: Operand, logits: Operand, axis: int = -1, shape: Ints | None = None) -> Array:
    """int64 positions along `axis`, drawn with the probabilities `softmax(logits, axis)`.

    The default shape is that of `logits` without `axis`.
    """
    name = "random.categorical"
    scores = operand(logits, name)
    dtype = dtypes.computed(_float(name, scores.dtype, "dtype for the logits"))
    axis = as_axis(axis, scores.ndim, name)
    if not scores.shape[axis]:
        raise ArgumentError(f"{name}: axis {axis} of shape {scores.shape} has nothing to choose")
    batch = scores.shape[:axis] + scores.shape[axis + 1 :]
    sizes = _covering(name, batch if shape is None else shape, batch)
    place = axis + len(sizes) - len(batch)
    unit = _unit(name, key, (*sizes[:place], scores.shape[axis], *sizes[place:]), dtype)
    # The largest logit after adding Gumbel noise is a fair draw. The noise is always finite.
    above_zero = unit + float(np.finfo(dtype).tiny)
    noisy = scores - each.log(-each.log(above_zero))
    # argmax reads its input twice, so that is stored anyway. The new axis gives it a kernel of its
    # own, which a CPU runs in stages, and faster than as a part of a reduction.
    return argmax(noisy[None], axis=place + 1)[0]
