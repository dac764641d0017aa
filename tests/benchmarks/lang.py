"""Kernels written in Python beside the same in OpenCL C, in Warp and in Numba.

Run `python -m tests.benchmarks.lang [c] [peers] [first] [calls] [BACKEND...] [KERNEL...]`. Every
result is checked, and a missing peer is left out. To give every side one thread, as Warp has, set
DEVGRAPH_CPU_THREADS and NUMBA_NUM_THREADS to 1.
"""

import os
import subprocess
import sys
import tempfile
import time
from functools import partial
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path

import numpy as np

import devgraph as dg
from tests.benchmarks import cpu
from tests.benchmarks.lang_kernels import CASES, DEFINES, SOURCE, saxpy

ROUNDS, ROUND_SECONDS, MAX_SECONDS = 20, 0.02, 4
# Numba's idle threads spin for some milliseconds, and would take a core from the next side.
PAUSE_SECONDS = 0.02
PEERS = [name for name in ("warp", "numba") if find_spec(name)]


def best_seconds(ways, pause=0):
    """The ways take turns. Returns the least time of one call of each."""
    best, limit = dict.fromkeys(ways, np.inf), time.perf_counter() + MAX_SECONDS
    for _ in range(ROUNDS):
        if time.perf_counter() > limit:
            break
        for name, way in ways.items():
            time.sleep(pause)
            end = time.perf_counter() + ROUND_SECONDS
            while (start := time.perf_counter()) < end:
                way()
                best[name] = min(best[name], time.perf_counter() - start)
    return best


def replay_of(dev, kernel, args, case):
    b = dg.GraphBuilder(dev)
    b.add_kernel(kernel, *args, size=case.size, block=case.block)
    return partial(b.build().replay, wait=True)


def on_device(dev, case):
    """All sides use these same buffers, since where they lie can change the time by half."""
    given = (np.zeros_like(case.expected), *case.args)
    return [dev.asarray(arg) if isinstance(arg, np.ndarray) else arg for arg in given]


def check(ways, dev, out, expected):
    for name, way in ways.items():
        dev.memset(out, 0)
        way()
        slack = 1e-5 * abs(expected).max()
        np.testing.assert_allclose(out.numpy(), expected, rtol=0, atol=slack, err_msg=name)


def beside_c(devices, names):
    for dev in devices:
        print(f"Milliseconds in Python and in C, on {dev}  (target: at most 1.1 times)")
        program = dev.compile(SOURCE, defines=DEFINES, kernels=names)
        for name in names:
            case = CASES[name]()
            args = on_device(dev, case)
            ways = {
                "Python": replay_of(dev, case.kernel, args, case),
                "C": replay_of(dev, program[name], [*args, *case.lengths], case),
            }
            check(ways, dev, args[0], case.expected)
            ours, theirs = best_seconds(ways).values()
            print(f"  {name:<12}{1e3 * ours:9.3f}{1e3 * theirs:9.3f}   ratio {ours / theirs:.2f}")


def beside_peers(names):
    dev = dg.device("cpu")
    peers = {name: import_module(f"tests.benchmarks.lang_{name}").prepare for name in PEERS}
    if "numba" in peers:
        peers["fastmath"] = partial(peers["numba"], fastmath=True)
        peers["in blocks"] = partial(peers["numba"], in_blocks=True)
    print("Milliseconds on cpu, and our speed against each peer  (target: at least 1)")
    print("There is no target against Numba with fastmath, which changes the results.")
    print("'in blocks' is Numba with a loop over the work-items of a group, written out.")
    for name in names:
        case = CASES[name]()
        args = on_device(dev, case)
        arrays = [np.from_dlpack(arg) if isinstance(arg, dg.Buffer) else arg for arg in args]
        ways = {"cpu": replay_of(dev, case.kernel, args, case)}
        for peer, prepare in peers.items():
            if way := prepare(name, arrays, case.size):
                ways[peer] = way
        check(ways, dev, args[0], case.expected)
        best = best_seconds(ways, PAUSE_SECONDS)
        ours = best.pop("cpu")
        beside = "".join(f"{peer:>10}{1e3 * t:8.3f}{t / ours:7.2f}" for peer, t in best.items())
        print(f"  {name:<12}{1e3 * ours:8.3f}{beside}")


# For each library: how to import it, start it, and define and run the kernel that adds {a} * x.
STEPS = {
    "devgraph": (
        "import devgraph as dg\nfrom devgraph import lang",
        "dev = dg.device('cpu')\nx, y = dev.asarray(x), dev.asarray(y)",
        """
@lang.kernel
def add_{a}(y, x):
    i = lang.global_id(0)
    y[i] += {a} * x[i]
dev.launch(add_{a}, y, x, size=len(x))
result = y.numpy()""",
    ),
    "warp": (
        "import warp as wp",
        "wp.init()\nx, y = wp.array(x, device='cpu'), wp.array(y, device='cpu')",
        """
@wp.kernel(module="unique", enable_backward=False)
def add_{a}(y: wp.array(dtype=float), x: wp.array(dtype=float)):
    i = wp.tid()
    y[i] = y[i] + {a}.0 * x[i]
wp.launch(add_{a}, len(x), [y, x], device="cpu")
result = y.numpy()""",
    ),
    "numba": (
        "import numba",
        "numba.get_num_threads()",
        """
@numba.njit(parallel=True, cache=True)
def add_{a}(y, x):
    for i in numba.prange(len(y)):
        y[i] += np.float32({a}) * x[i]
add_{a}(y, x)
result = y""",
    ),
}
SCRIPT = """
import time
import numpy as np
x, y = np.ones(256, np.float32), np.zeros(256, np.float32)
marks = [time.perf_counter()]
{}
assert (result == 5).all()
print(*np.diff(marks))
"""
CACHES = ("DEVGRAPH_CACHE_DIR", "WARP_CACHE_PATH", "NUMBA_CACHE_DIR")


def cold_and_warm(library):
    """Returns the seconds of each step in a new process with empty caches, and in the next one."""
    imports, start, kernel = STEPS[library]
    steps = (imports, start, kernel.format(a=2), kernel.format(a=3))
    timed = "".join(f"{step}\nmarks.append(time.perf_counter())\n" for step in steps)
    with tempfile.TemporaryDirectory() as folder:
        script = Path(folder, "first.py")
        script.write_text(SCRIPT.format(timed))
        env = os.environ | dict.fromkeys(CACHES, folder)
        # Every side's modules have bytecode, as they do once installed.
        env.pop("PYTHONDONTWRITEBYTECODE", None)
        run = partial(subprocess.run, [sys.executable, script], env=env, capture_output=True)
        outputs = [run(check=True).stdout.splitlines()[-1] for _ in range(2)]
    return [list(map(float, output.split())) for output in outputs]


def first_results():
    libraries = ["devgraph", *PEERS]
    rounds = [[cold_and_warm(library) for library in libraries] for _ in range(2)]
    print("Milliseconds in a new process: import, start-up, a first kernel's result, a second's")
    for library, pair in zip(libraries, np.min(rounds, axis=0), strict=True):
        for cache, seconds in zip(("cold", "warm"), pair, strict=True):
            print(f"  {library:<10}{cache}" + "".join(f"{1e3 * each:9.1f}" for each in seconds))


def calls(dev, nodes=100):
    x, y = dev.asarray(np.ones(256, np.float32)), dev.zeros(256, np.float32)
    in_c = dev.compile(SOURCE, defines=DEFINES, kernels=["saxpy"])["saxpy"]

    def launch(kernel):
        for _ in range(nodes):
            dev.launch(kernel, y, x, 2.0, size=256)
        dev.synchronize()

    def record(kernel):
        b = dg.GraphBuilder(dev)
        for _ in range(nodes):
            b.add_kernel(kernel, y, x, 2.0, size=256)
        return b.build()

    for kernel in (saxpy, in_c):
        launch(kernel)
        record(kernel).replay()
    np.testing.assert_array_equal(y.numpy(), 8 * nodes)
    for title, way in (("One eager launch", launch), ("Recording and building a node", record)):
        times = cpu.race(Python=partial(way, saxpy), C=partial(way, in_c))
        cpu.report(f"{title}, on {dev.name}", times, per=nodes)
        cpu.ratio(times, "Python", "C")


def main(words):
    def chosen(names):
        return [name for name in names if name in words] or list(names)

    parts, names, status = chosen(["c", "peers", "first", "calls"]), chosen(CASES), dg.backends()
    backends = [name for name in status if name in words]
    backends = backends or [name for name in ("cpu", "opencl") if status[name].available]
    devices = [dg.device(name) for name in backends]
    if "c" in parts:
        beside_c(devices, names)
    if "peers" in parts:
        beside_peers(names)
    if "first" in parts:
        first_results()
    if "calls" in parts:
        calls(devices[0])


if __name__ == "__main__":
    main(sys.argv[1:])
