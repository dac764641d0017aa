"""`make lint` runs mypy on this. It must accept the kernel, and find each marked mistake."""

import math
from typing import assert_type

import numpy as np
from numpy.typing import NDArray

import devgraph as dg
from devgraph import lang


def norm(x: float, y: float) -> float:
    return math.sqrt(x * x + y * y)


@lang.kernel
def lengths(out: NDArray[np.float32], points: NDArray[np.float32], seed: np.uint64) -> None:
    i = assert_type(lang.global_id(0), int)
    part = lang.local_array((4, 4), np.float32)
    part[i % 4, 0] = norm(points[i, 0], points[i, 1]) + assert_type(lang.normal(seed, i), float)
    lang.barrier()
    for k in range(points.shape[1]):
        lang.atomic_add(out, k, part[k, 0])


def mistakes() -> None:
    lang.global_id("x")  # type: ignore[arg-type]
    lang.uniform(0.5, 1)  # type: ignore[arg-type]
    lang.globalid(0)  # type: ignore[attr-defined]


def record(b: dg.GraphBuilder, x: dg.Buffer) -> None:
    b.add_kernel(lengths, x, x, 1, size=4, block=4)
    b.device.launch(lengths, x, x, 1, size=4, block=4)
    dg.Kernel(lengths, bufs=(x, x), vals=(1,), size=4, block=4)
    assert_type(lengths.source(x, x, 1), str)
