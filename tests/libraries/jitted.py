"""Triton kernels, and a way to compile them for a named target with no GPU."""

from types import SimpleNamespace
from unittest import mock

import triton
import triton.language as tl
from triton.backends.compiler import GPUTarget


class Tensor:
    """All that Triton asks of a tensor when it specialises a kernel."""

    def __init__(self, dtype="float32", address=0, nbytes=1024):
        self.dtype, self._address, self._nbytes = dtype, address, nbytes

    def data_ptr(self):
        return self._address

    def ptr_range(self):
        return self._nbytes


def gpu_target(name):
    if name.startswith("sm_"):
        return GPUTarget("cuda", int(name[3:]), 32)
    return GPUTarget("hip", name.partition(":")[0], 64)


def warm_up(target, function, *args, **options):
    """Compiles through Triton's own specialisation, with a driver that only names the target."""
    active = SimpleNamespace(
        get_current_device=lambda: target,
        get_current_stream=lambda device: 0,
        get_current_target=lambda: gpu_target(target),
    )
    with mock.patch("triton.runtime.jit.driver", SimpleNamespace(active=active)):
        return function.warmup(*args, grid=(1,), **options)


@triton.jit
def axpy(y, x: tl.const, bias, a, stride, n, BLOCK: tl.constexpr):
    i = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    total = tl.load(y + i, i < n) + a * tl.load(x + i * stride, i < n)
    if bias is not None:
        total += tl.load(bias + i, i < n)
    tl.store(y + i, total, i < n)


@triton.jit(do_not_specialize=["y", "n"])
def count(y, n):
    tl.store(y, tl.load(y) + n)


@triton.jit
def scalars(out, flag, small: tl.int8, half: tl.float16, brain: tl.bfloat16, big, wide: tl.float64):
    tl.store(out, flag.to(tl.float64))
    tl.store(out + 1, small.to(tl.float64))
    tl.store(out + 2, half.to(tl.float32).to(tl.float64))
    tl.store(out + 3, brain.to(tl.float32).to(tl.float64))
    tl.store(out + 4, big.to(tl.float64))
    tl.store(out + 5, wide)


@triton.jit
def move(dest, src):
    tl.store(dest, tl.load(src))


@triton.jit
def nested(pair, shape):
    tl.store(pair[0], tl.load(pair[1]) + shape[0] * shape[1][0] + shape[1][1])


@triton.jit
def twice(value):
    return 2 * value


@triton.jit
def apply(y, function, times, n):
    tl.store(y, function(tl.load(y)) * times + n)


@triton.jit
def talk(y):
    tl.device_print("value", tl.load(y))


@triton.jit
def described(y, n):
    tiles = tl.make_tensor_descriptor(y, [n, n], [n, 1], [32, 32])
    tiles.store([0, 0], tiles.load([32, 0]))


@triton.jit
def first_tile(tiles):
    tiles.store([0, 0], tiles.load([32, 0]))


@triton.jit
def matmul(c, a: tl.const, b: tl.const, n, k, TILE: tl.constexpr, DEPTH: tl.constexpr):
    """Adds the product of `a`, with `k` columns, and `b`, with `n` columns, to `c`."""
    rows = tl.program_id(0) * TILE + tl.arange(0, TILE)
    columns = tl.program_id(1) * TILE + tl.arange(0, TILE)
    total = tl.zeros((TILE, TILE), tl.float32)
    for start in range(0, k, DEPTH):
        inner = start + tl.arange(0, DEPTH)
        left = tl.load(a + rows[:, None] * k + inner[None, :])
        right = tl.load(b + inner[:, None] * n + columns[None, :])
        total = tl.dot(left, right, total)
    out = c + rows[:, None] * n + columns[None, :]
    tl.store(out, tl.load(out) + total)
