"""devgraph's own cost on CUDA, beside cuda-bindings: tests/drivers/run cuda python THIS_FILE

The stand-in driver does no work while the clock runs. These are host overheads, not GPU times.
"""

import itertools
import statistics
import sys
import time
import timeit
from pathlib import Path

import numpy as np

import devgraph as dg

sys.path.insert(0, str(Path(__file__).resolve().parents[2]))

from tests.drivers import control

N = 256
ROUNDS = 41


def compare(title, ours, theirs, names, number, target):
    """Times two statements in turns, and prints their medians and the median of their ratios."""
    # Nothing here blocks, so this thread's CPU time is the wall time less other programs' turns.
    timers = [timeit.Timer(code, timer=time.thread_time, globals=names) for code in (ours, theirs)]
    with control.active().setting(idle=1):
        rounds = [[timer.timeit(number) / number for timer in timers] for _ in range(ROUNDS)]
        names["gpu"].synchronize()
    low, ratio, high = statistics.quantiles(a / b for a, b in rounds)
    a, b = (1e6 * statistics.median(column) for column in zip(*rounds, strict=True))
    verdict = "met" if ratio <= target else "MISSED"
    print(f"{title:28}{a:10.2f}{b:10.2f}{ratio:7.2f} ({low:.2f}-{high:.2f})  {target:4} {verdict}")


def prepare(nodes):
    """Builds one chain both ways and checks it. Returns the names that the statements use."""
    from cuda.bindings import driver as cu

    from tests.hardware.raw import STEP, Raw, Step, chain

    gpu, raw = dg.device("cuda"), Raw()
    x, y = gpu.zeros(N, np.float32), raw.zeros(N)
    kernel = gpu.compile(STEP, language="cuda")["step"]
    b = dg.GraphBuilder(gpu)
    a = b.param("a", 1.0)
    for _ in range(nodes):
        b.add_kernel(kernel, x, a, N, grid=1, block=N)
    graph = b.build()
    # One struct serves every node, which spares the loop a store for each.
    step = Step(raw, y, 2, N)
    executable, handles = chain([step] * nodes)
    gpu.synchronize()  # This releases the graph of the run before.
    with control.active().counting() as calls:
        graph.replay(a=2.0)
        graph.replay()
    graph_calls = {name: count for name, count in calls.items() if "Graph" in name}
    assert graph_calls == {"cuGraphLaunch": 2, "cuGraphExecKernelNodeSetParams": nodes}, calls
    raw.launch(executable)
    assert set(x.numpy()) == set(2 * raw.read(y, N)) == {4 * nodes}
    return {
        "gpu": gpu,
        "graph": graph,
        "values": map(float, itertools.count()),
        "launch": cu.cuGraphLaunch,
        "update": cu.cuGraphExecKernelNodeSetParams,
        "executable": executable,
        "stream": raw.stream,
        "handles": handles,
        "step": step,
    }


PYTHON_PATCH = """
step.a.value, params = next(values), step.params
for node in handles:
    update(executable, node, params)
launch(executable, stream)
"""


def main():
    if not control.active() or control.active().vendor != "cuda":
        sys.exit("run this as: tests/drivers/run cuda python tests/benchmarks/gpu.py")
    print("Host overhead on a stand-in driver that does no work. No GPU is involved.")
    print(f"{'microseconds':28}{'devgraph':>10}{'bindings':>10}{'ratio (quartiles)':>19}  target")
    for nodes in (10, 10_000):
        title = f"replay {nodes:,} nodes"
        compare(title, "graph.replay()", "launch(executable, stream)", prepare(nodes), 10_000, 3.0)
    title = "patch 256 nodes and replay"
    compare(title, "graph.replay(a=next(values))", PYTHON_PATCH, prepare(256), 200, 0.5)


if __name__ == "__main__":
    main()
