"""Times replay on a GPU beside raw cuGraphLaunch, torch.cuda.CUDAGraph and CuPy's capture.

Each replays a chain of kernels that add to 256 floats, and its result is checked. "host" is the
time in the call; "total" runs until the GPU has finished. tests/hardware/run starts this.
"""

import importlib.util
import statistics
import time
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from cuda.bindings import driver as cu

import devgraph as dg
from tests.drivers import control
from tests.hardware.raw import STEP, Raw, Step, chain

N = 256
ROUNDS = 15


class Contender(NamedTuple):
    """`replay(turn)` adds `added(turn)` to the data at each node."""

    replay: Callable
    wait: Callable
    read: Callable
    added: Callable = lambda turn: 1


def alternating(turn):
    return 1.0 + turn % 2


def ours(gpu, nodes, patched):
    x = gpu.zeros(N, np.float32)
    step = gpu.compile(STEP, language="cuda")["step"]
    b = dg.GraphBuilder(gpu)
    a = b.param("a", 1.0)
    for _ in range(nodes):
        b.add_kernel(step, x, a, N, grid=1, block=N)
    graph = b.build()
    if patched:
        return Contender(
            lambda turn: graph.replay(a=alternating(turn)), gpu.synchronize, x.numpy, alternating
        )
    return Contender(lambda turn: graph.replay(), gpu.synchronize, x.numpy)


def bindings(raw, nodes, patched):
    x = raw.zeros(N)
    step = Step(raw, x, 1, N)
    executable, handles = chain([step] * nodes)
    launch, update, stream = cu.cuGraphLaunch, cu.cuGraphExecKernelNodeSetParams, raw.stream

    def patch(turn):
        step.a.value, params = alternating(turn), step.params
        for node in handles:
            update(executable, node, params)
        launch(executable, stream)

    if patched:
        return Contender(patch, raw.synchronize, lambda: raw.read(x, N), alternating)
    return Contender(
        lambda turn: launch(executable, stream), raw.synchronize, lambda: raw.read(x, N)
    )


def with_torch(nodes):
    import torch

    x = torch.zeros(N, device="cuda")
    x.add_(0.0)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        for _ in range(nodes):
            x.add_(1.0)
    return Contender(lambda turn: graph.replay(), torch.cuda.synchronize, lambda: x.cpu().numpy())


def with_cupy(nodes):
    import cupy

    step = cupy.RawKernel(STEP, "step")
    with cupy.cuda.Stream(non_blocking=True) as stream:
        x = cupy.zeros(N, cupy.float32)
        step((1,), (N,), (x, np.float32(0), np.int32(N)))
        stream.synchronize()
        stream.begin_capture()
        for _ in range(nodes):
            step((1,), (N,), (x, np.float32(1), np.int32(N)))
        graph = stream.end_capture()
    return Contender(lambda turn: graph.launch(stream), stream.synchronize, x.get)


def measure(contenders, nodes):
    """Returns each one's samples of (host, total) seconds a replay. They take turns."""
    replays = 20 if nodes <= 256 else 2
    samples = {name: [] for name in contenders}
    for _ in range(ROUNDS + 1):
        for name, (replay, wait, *_) in contenders.items():
            start = time.perf_counter()
            for turn in range(replays):
                replay(turn)
            queued = time.perf_counter()
            wait()
            end = time.perf_counter()
            samples[name].append(((queued - start) / replays, (end - start) / replays))
    for name, contender in contenders.items():
        expected = (ROUNDS + 1) * nodes * sum(map(contender.added, range(replays)))
        assert set(contender.read()) == {expected}, f"{name} gave a wrong result"
    return {name: times[1:] for name, times in samples.items()}


def report(title, samples):
    print(
        f"\n{title:34}{'host us':>10}{'spread':>8}{'total us':>10}{'spread':>8}{'total/ours':>12}"
    )
    base = statistics.median(total for _, total in samples["devgraph"])
    for name, times in samples.items():
        row = f"  {name:32}"
        for column in zip(*times, strict=True):
            low, middle, high = statistics.quantiles(column)
            row += f"{1e6 * middle:10.1f}{(high - low) / middle:8.0%}"
        print(f"{row}{middle / base:12.2f}")


def main():
    gpu, raw, rehearsal = dg.device("cuda"), Raw(), control.active()
    peers = {"torch": ("torch.cuda.CUDAGraph", with_torch), "cupy": ("CuPy capture", with_cupy)}
    for module in list(peers):
        if rehearsal or not importlib.util.find_spec(module):
            print(f"left out, as it cannot run here: {peers.pop(module)[0]}")
    if not rehearsal:
        print(f"{gpu.description}; medians, and the interquartile range over the median")
    for nodes in (1, 10) if rehearsal else (1, 10, 256, 10_000):
        for patched in (False, True):
            contenders = {
                "devgraph": ours(gpu, nodes, patched),
                "cuda-bindings, prebuilt structs": bindings(raw, nodes, patched),
            }
            if not patched:
                contenders |= {name: make(nodes) for name, make in peers.values()}
            title = f"{nodes} nodes, {'all patched' if patched else 'unchanged'}"
            samples = measure(contenders, nodes)
            if rehearsal:
                print(
                    f"{title}: right results. Times on the stand-in mean nothing and are left out."
                )
            else:
                report(title, samples)


if __name__ == "__main__":
    main()
