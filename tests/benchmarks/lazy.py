"""Lazy arrays on `cpu` beside NumPy and `jax.jit`, from the call to the finished result.

Usage: python tests/benchmarks/lazy.py [WORD...], where words pick the cases whose names hold one.
"""

import gc
import re
import runpy
import statistics
import sys
import time
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np

import devgraph as dg
from devgraph import lazy

ROUNDS = 9
ROUND_SECONDS = 0.03
# Thread pools spin for a while after their work, which would slow whoever is timed next.
SETTLE_SECONDS = 0.02

transformer = runpy.run_path(str(Path(__file__).parents[2] / "docs/examples/transformer.py"))
rng = np.random.default_rng(0)


def arithmetic(xp, x, y):
    """56 operations, each of which waits for the one before."""
    for step in range(14):
        x = (x * y + 0.25 + step / 64) * 0.5
    return x


def mixed(xp, x, y):
    """56 operations, with two each of exp, tanh, sqrt and log."""
    for step in range(2):
        a = xp.exp(-0.5 * x * x) * (y + 1.5) - x / (y * y + 2.0)
        b = xp.tanh(a * 0.7 + y) + xp.sqrt(xp.abs(x) + 1.0 + step)
        x = xp.log(b * b + 1.25) * 0.3 + xp.maximum(a, y) * 0.1 - b / 4.0
        x = x * 0.9 - y
    return x


def softmax(xp, x):
    if xp is not np:
        return (lazy if xp is lazy else jax.nn).softmax(x)
    e = np.exp(x - x.max(-1, keepdims=True))
    return e / e.sum(-1, keepdims=True)


def layer_norm(xp, x, weight, bias):
    if xp is lazy:
        return lazy.layer_norm(x, weight, bias)
    centred = x - x.mean(-1, keepdims=True)
    scale = 1 / xp.sqrt((centred * centred).mean(-1, keepdims=True) + 1e-5)
    return centred * scale * weight + bias


def matmul(xp, a, b):
    return a @ b


def block(xp, x, weights):
    if xp is lazy:
        return transformer["block"](x, weights, 8)
    return transformer["reference"](x, weights, 8, xp)


def uniform(*shapes):
    return [rng.uniform(-1, 1, shape).astype(np.float32) for shape in shapes]


CASES = {
    "arithmetic 1,024": (arithmetic, lambda: uniform(1024, 1024)),
    "arithmetic 4M": (arithmetic, lambda: uniform(1 << 22, 1 << 22)),
    "mixed 1,024": (mixed, lambda: uniform(1024, 1024)),
    "mixed 4M": (mixed, lambda: uniform(1 << 22, 1 << 22)),
    "softmax 512x1,024": (softmax, lambda: uniform((512, 1024))),
    "layer_norm 512x1,024": (layer_norm, lambda: uniform((512, 1024), 1024, 1024)),
    "matmul 512x512x512": (matmul, lambda: uniform((512, 512), (512, 512))),
    "transformer 128x256": (
        block,
        lambda: [*uniform((128, 256)), transformer["make_weights"](rng, 256)],
    ),
}


def contenders(function, args):
    """For each library, a call that returns the finished result."""
    dev = dg.device("cpu")
    ours = lazy.compile(lambda *given: function(lazy, *given))
    theirs = jax.jit(lambda *given: function(jnp, *given))
    our_args = jax.tree.map(lambda array: lazy.asarray(array, device=dev), args)
    their_args = jax.tree.map(jax.device_put, args)

    def run_lazy():
        result = ours(*our_args)
        lazy.eval(result)
        return result

    calls = {
        "lazy": run_lazy,
        "jax": lambda: theirs(*their_args).block_until_ready(),
        "numpy": lambda: function(np, *args),
    }
    return calls, len(ours.lower(*our_args).graph.nodes)


def timed(call, repeats):
    """Seconds per call. Each result lives until the next is made, as in a user's loop."""
    start = time.perf_counter()
    for _ in range(repeats):
        _result = call()
    return (time.perf_counter() - start) / repeats


def repeats_for(call):
    repeats = 1
    while timed(call, repeats) * repeats < ROUND_SECONDS:
        repeats *= 2
    return repeats


def measure(name, function, args):
    calls, nodes = contenders(function, args)
    expected = calls["numpy"]()
    for library in ("lazy", "jax"):
        np.testing.assert_allclose(np.asarray(calls[library]()), expected, rtol=1e-3, atol=1e-4)
    samples = {}
    # NumPy comes last and alone, because the threads of its BLAS spin for long.
    for libraries, rounds in ((("lazy", "jax"), ROUNDS), (("numpy",), 3)):
        repeats = {library: repeats_for(calls[library]) for library in libraries}
        for _ in range(rounds):
            for library in libraries:
                time.sleep(SETTLE_SECONDS)
                samples.setdefault(library, []).append(timed(calls[library], repeats[library]))
    medians = {library: statistics.median(times) for library, times in samples.items()}
    cells = [
        f"{1e6 * medians[library]:10.1f} ±{(max(times) - min(times)) / medians[library] / 2:4.0%}"
        for library, times in samples.items()
    ]
    ratios = [f"{medians[library] / medians['lazy']:8.2f}" for library in ("jax", "numpy")]
    print(f"{name:22}{nodes:6}", *cells, *ratios, flush=True)


def status_bytes(field):
    return 1024 * int(re.search(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[1])


def peak_memory():
    """The resident memory that one call adds to its inputs, with its code already compiled."""
    hosts = rng.random((2, 4 << 20), np.float32)
    x, y = (lazy.asarray(host, device=dg.device("cpu")) for host in hosts)
    compiled = lazy.compile(lambda x, y: arithmetic(lazy, x, y))
    compiled.lower(x, y)
    Path("/proc/self/clear_refs").write_text("5")  # Starts the peak afresh.
    before = status_bytes("VmRSS")
    result = compiled(x, y)
    lazy.eval(result)
    added = status_bytes("VmHWM") - before
    np.testing.assert_allclose(result.numpy(), arithmetic(np, *hosts), rtol=1e-3, atol=1e-4)
    print(f"Peak memory beyond the inputs: {added / hosts[0].nbytes:.2f} times the output")


def main(words):
    jax.config.update("jax_platforms", "cpu")
    gc.disable()
    peak_memory()
    print("The target is JAX's speed, but for the last two. On 1,024 floats the aim is twice that.")
    columns = (f"{library + ', us':>16}" for library in ("lazy", "jax.jit", "NumPy"))
    print(f"{'':22}{'nodes':>6}", *columns, f"{'x jax':>8}", f"{'x NumPy':>8}")
    for name, (function, make_args) in CASES.items():
        if not words or any(word in name for word in words):
            measure(name, function, make_args())


if __name__ == "__main__":
    main(sys.argv[1:])
