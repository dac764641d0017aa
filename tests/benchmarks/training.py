"""A training step with Adam on `cpu`, beside `jax.jit` and eager PyTorch.

Usage: python -m tests.benchmarks.training [MODEL...]

Each contender has a process of its own, and they take turns. The time of a step includes the
Python call, and each round ends with a wait. All train from the same start, and must reach JAX's
losses and moments. A model whose name ends in "-numpy" is given its batch as NumPy arrays.
"""

import multiprocessing
import os
import re
import statistics
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import numpy as np

ROUNDS = 15
ROUND_SECONDS = 0.05
# Thread pools spin for a while after their work, which would slow whoever is timed next.
SETTLE_SECONDS = 0.02
CHECKED_STEPS = 5

RATE, BETAS, EPSILON = 1e-3, (0.9, 0.999), 1e-8
HEADS = 4


def normal(rng, *shape):
    return rng.standard_normal(shape, np.float32)


def dense(rng, inputs, outputs):
    return {"w": normal(rng, inputs, outputs) / inputs**0.5, "b": np.zeros(outputs, np.float32)}


def linear(layer, x):
    return x @ layer["w"] + layer["b"]


def perceptron_data(rng):
    """Three layers of width 64, and a batch of 32 in 10 classes."""
    params = [dense(rng, 64, outputs) for outputs in (64, 64, 10)]
    return params, (normal(rng, 32, 64), rng.integers(0, 10, 32, np.int32))


def perceptron(ops, params, x, labels):
    for layer in params[:-1]:
        x = ops.relu(linear(layer, x))
    return ops.cross_entropy(linear(params[-1], x), labels)


def transformer_data(rng):
    """One block of width 64, and a batch of 8 with 64 positions."""
    sizes = {"qkv": (64, 192), "out": (64, 64), "up": (64, 256), "down": (256, 64)}
    params = {name: dense(rng, *size) for name, size in sizes.items()}
    for name in ("norm1", "norm2"):
        params[name] = {"w": np.ones(64, np.float32), "b": np.zeros(64, np.float32)}
    return params, (normal(rng, 8, 64, 64), normal(rng, 8, 64, 64))


def transformer(ops, params, x, target):
    batch, positions, _ = x.shape
    qkv = linear(params["qkv"], ops.layer_norm(x, params["norm1"]["w"], params["norm1"]["b"]))
    qkv = ops.permute(qkv.reshape(batch, positions, 3, HEADS, -1), (2, 0, 3, 1, 4))
    mixed = ops.permute(ops.attention(qkv[0], qkv[1], qkv[2]), (0, 2, 1, 3))
    x = x + linear(params["out"], mixed.reshape(x.shape))
    hidden = linear(params["up"], ops.layer_norm(x, params["norm2"]["w"], params["norm2"]["b"]))
    error = x + linear(params["down"], ops.gelu(hidden)) - target
    return ops.mean(error * error)


MODELS = {
    "perceptron": (perceptron, perceptron_data),
    "perceptron-numpy": (perceptron, perceptron_data),
    "transformer": (transformer, transformer_data),
}


def mapped(function, *trees):
    if isinstance(trees[0], dict):
        return {name: mapped(function, *(tree[name] for tree in trees)) for name in trees[0]}
    if isinstance(trees[0], list | tuple):
        return [mapped(function, *children) for children in zip(*trees, strict=True)]
    return function(*trees)


def leaves(tree):
    if isinstance(tree, dict):
        tree = [tree[name] for name in sorted(tree)]
    return [leaf for each in tree for leaf in leaves(each)] if isinstance(tree, list) else [tree]


def adam_step(xp, value_and_grad, loss):
    """The step that devgraph and JAX both compile."""

    def step(params, state, batch):
        value, grads = value_and_grad(loss)(params, *batch)
        (first, second), count = BETAS, state["count"] + 1
        means = mapped(lambda m, g: first * m + (1 - first) * g, state["means"], grads)
        squares = mapped(lambda s, g: second * s + (1 - second) * g * g, state["squares"], grads)

        def updated(param, mean, square):
            size = xp.sqrt(square / (1 - second**count)) + EPSILON
            return param - RATE * (mean / (1 - first**count)) / size

        state = {"count": count, "means": means, "squares": squares}
        return mapped(updated, params, means, squares), state, value

    return step


class Functional:
    """Trains with a compiled `step`. `put` copies an array from NumPy, and `wait` finishes one."""

    def __init__(self, step, put, wait, params, batch):
        self.step, self.wait = step, wait
        zeros = mapped(np.zeros_like, params)
        state = {"count": np.zeros((), np.float32), "means": zeros, "squares": zeros}
        self.params, self.state, self.batch = mapped(put, [params, state, batch])

    def take_from_host(self, batch):
        self.batch = list(batch)

    def run(self, steps):
        step, params, state, batch = self.step, self.params, self.state, self.batch
        for _ in range(steps):
            params, state, loss = step(params, state, batch)
        self.wait(loss)
        self.params, self.state = params, state
        return loss

    def means(self):
        return [np.array(mean) for mean in leaves(self.state["means"])]


def with_lazy(model, params, batch):
    import devgraph as dg
    from devgraph import lazy

    def cross_entropy(logits, labels):
        right = lazy.take_along_axis(logits, labels[:, None], axis=1)
        return lazy.mean(lazy.logsumexp(logits) - right[:, 0])

    ops = SimpleNamespace(
        relu=lambda x: lazy.maximum(x, 0),
        gelu=lambda x: 0.5 * x * (1 + lazy.erf(x * 0.5**0.5)),
        attention=lambda q, k, v: lazy.attention(q, k, v, causal=True),
        cross_entropy=cross_entropy,
        layer_norm=lazy.layer_norm,
        permute=lazy.permute_dims,
        mean=lazy.mean,
    )
    step = adam_step(lazy, lazy.value_and_grad, lambda *args: model(ops, *args))
    step, dev = lazy.compile(step, donate=("params", "state")), dg.device("cpu")
    return Functional(step, lambda host: lazy.asarray(host, device=dev), lazy.eval, params, batch)


def with_jax(model, params, batch, overlaps):
    """With `overlaps`, which is JAX's default, another thread runs a step during the next call."""
    import jax
    import jax.numpy as jnp

    def cross_entropy(logits, labels):
        right = jnp.take_along_axis(logits, labels[:, None], axis=1)
        return jnp.mean(jax.nn.logsumexp(logits, axis=1) - right[:, 0])

    def attention(q, k, v):
        scores = q @ k.mT * q.shape[-1] ** -0.5
        return jax.nn.softmax(jnp.where(np.tri(q.shape[-2], dtype=bool), scores, -np.inf)) @ v

    ops = SimpleNamespace(
        relu=jax.nn.relu,
        gelu=lambda x: 0.5 * x * (1 + jax.lax.erf(x * 0.5**0.5)),
        attention=attention,
        cross_entropy=cross_entropy,
        layer_norm=lambda x, weight, bias: jax.nn.standardize(x) * weight + bias,
        permute=jnp.transpose,
        mean=jnp.mean,
    )
    jax.config.update("jax_platforms", "cpu")
    jax.config.update("jax_cpu_enable_async_dispatch", overlaps)
    jax.devices()
    step = adam_step(jnp, jax.value_and_grad, lambda *args: model(ops, *args))
    step = jax.jit(step, donate_argnames=("params", "state"))
    return Functional(
        step, lambda host: jax.device_put(host.copy()), jax.block_until_ready, params, batch
    )


class Eager:
    """Trains with PyTorch's own operations and its fused Adam."""

    def __init__(self, model, params, batch):
        import torch
        from torch.nn import functional

        self.ops = SimpleNamespace(
            relu=functional.relu,
            gelu=functional.gelu,
            attention=lambda *qkv: functional.scaled_dot_product_attention(*qkv, is_causal=True),
            cross_entropy=functional.cross_entropy,
            layer_norm=lambda x, weight, bias: functional.layer_norm(x, x.shape[-1:], weight, bias),
            permute=torch.permute,
            mean=torch.mean,
        )
        self.model = model
        self.tensor = torch.as_tensor
        self.batch = [torch.tensor(a.astype(np.int64) if a.dtype.kind == "i" else a) for a in batch]
        self.params = mapped(partial(torch.tensor, requires_grad=True), params)
        self.adam = torch.optim.Adam(leaves(self.params), RATE, BETAS, EPSILON, fused=True)

    def take_from_host(self, _):
        self.batch = [tensor.numpy() for tensor in self.batch]

    def run(self, steps):
        for _ in range(steps):
            self.adam.zero_grad()
            loss = self.model(self.ops, self.params, *map(self.tensor, self.batch))
            loss.backward()
            self.adam.step()
        return loss.detach()

    def means(self):
        return [self.adam.state[param]["exp_avg"].numpy() for param in leaves(self.params)]


CONTENDERS = {
    "devgraph": with_lazy,
    "jax.jit": partial(with_jax, overlaps=True),
    "jax.jit, inline": partial(with_jax, overlaps=False),
    "PyTorch": Eager,
}


def trainer(contender, name):
    model, data = MODELS[name]
    params, batch = data(np.random.default_rng(0))
    made = CONTENDERS[contender](model, params, batch)
    if name.endswith("-numpy"):
        made.take_from_host(batch)
    return made


def status_bytes(field):
    return 1024 * int(re.search(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[1])


own = None
"""The trainer of this process. The next three functions run in a contender's process."""


def begin(contender, name, cache):
    """Takes the first steps, and returns what they cost and what they give."""
    global own
    os.environ["DEVGRAPH_CACHE_DIR"] = os.environ["JAX_COMPILATION_CACHE_DIR"] = cache
    os.environ["JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS"] = "0"
    own = trainer(contender, name)
    before, start = status_bytes("VmRSS"), time.perf_counter()
    losses = [float(own.run(1))]
    seconds = time.perf_counter() - start
    losses += [float(own.run(1)) for _ in range(CHECKED_STEPS)]
    peak = status_bytes("VmHWM")
    return SimpleNamespace(
        seconds=seconds, peak=peak, added=peak - before, losses=losses, means=own.means()
    )


def timed(steps):
    """Seconds per step, after a few steps that warm the caches."""
    own.run(3)
    start = time.perf_counter()
    own.run(steps)
    return (time.perf_counter() - start) / steps


def nodes_in_one_replay():
    """Checks that a step is one replay of a native graph, with no allocation or device copy."""
    import devgraph as dg

    own.run(3)
    with ExitStack() as stack:
        spies = [
            stack.enter_context(
                mock.patch.object(owner, name, autospec=True, side_effect=getattr(owner, name))
            )
            for owner, name in [(dg.Graph, "replay"), (dg.Device, "copy"), (dg.Device, "empty")]
        ]
        own.run(4)
    assert [spy.call_count for spy in spies] == [4, 0, 0]
    graph = own.step.lower(own.params, own.state, own.batch).graph
    assert graph.stats.mode == "native"
    return len(graph.nodes)


def new_process():
    return ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))


def check_results(starts):
    expected = starts["jax.jit"]
    assert expected.losses[-1] < expected.losses[0]
    for contender, start in starts.items():
        np.testing.assert_allclose(start.losses, expected.losses, rtol=1e-4, err_msg=contender)
        for mean, wanted in zip(start.means, expected.means, strict=True):
            np.testing.assert_allclose(mean, wanted, atol=1e-3 * abs(wanted).max())


def race(processes):
    steps = {
        contender: 5 + int(ROUND_SECONDS / process.submit(timed, 5).result())
        for contender, process in processes.items()
    }
    samples = {contender: [] for contender in processes}
    for _ in range(ROUNDS):
        for contender, process in processes.items():
            time.sleep(SETTLE_SECONDS)
            samples[contender].append(process.submit(timed, steps[contender]).result())
    return samples


def measure(name):
    processes, cold, warm = {}, {}, {}
    with ExitStack() as stack:
        for contender in CONTENDERS:
            cache = stack.enter_context(tempfile.TemporaryDirectory())
            with new_process() as process:
                cold[contender] = process.submit(begin, contender, name, cache).result()
            process = processes[contender] = stack.enter_context(new_process())
            warm[contender] = process.submit(begin, contender, name, cache).result()
        check_results(warm)
        nodes = processes["devgraph"].submit(nodes_in_one_replay).result()
        samples = race(processes)
    print(f"\n{name}: one replay of {nodes} nodes")
    heads = "step, us", "x ours", "best, us", "x ours", "cold, s", "warm, s", "peak, MB", "added"
    print(f"{'':16}", *(f"{head:>9}" for head in heads))
    for contender, times in samples.items():
        cells = []
        for pick in (statistics.median, min):
            cells += 1e6 * pick(times), pick(times) / pick(samples["devgraph"])
        start = warm[contender]
        cells += cold[contender].seconds, start.seconds, start.peak / 1e6, start.added / 1e6
        print(f"{contender:16}", *(f"{cell:9.2f}" for cell in cells), flush=True)


if __name__ == "__main__":
    print("The target is the speed of jax.jit. On the perceptron the aim is twice that.")
    for name in sys.argv[1:] or MODELS:
        measure(name)
