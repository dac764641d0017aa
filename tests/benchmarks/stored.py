"""How much sooner the language model's step gives a result when it is loaded than when it is built.

Each side is a new process on cpu, with nothing but that backend's runtime in its compile cache. Its
time runs from the start of the process to the first token. The model's files and the stored graph
are in the system's file cache.
"""

import os
import runpy
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

EXAMPLE = Path(__file__).parents[2] / "docs/examples/llama.py"
ONLY_THE_RUNTIME = """
import devgraph as dg
dg.build(cpu := dg.device("cpu"), [dg.Memset(cpu.empty(1), 0)]).replay()
"""
CAPACITY, TOKEN, ROUNDS = 256, 9690, 3


def built(folder):
    import numpy as np

    import devgraph as dg
    from devgraph import lazy

    dev = dg.device("cpu")
    model, b = runpy.run_path(str(EXAMPLE))["load"](Path(folder), dev), dg.GraphBuilder(dev)
    cache = [dev.zeros(each.shape) for each in model.new_cache(CAPACITY, lazy.float32)]
    tokens, start = b.param("tokens", dev.asarray(np.int32([TOKEN]))), b.param("start", 0)
    last = dev.zeros((), np.int32)

    def step(cache, tokens, start, last):
        token, cache, _ = model.next_token(cache, tokens, start, last, None, 0.0, 1)
        return token, cache

    b.add_memset(position := b.scratch((), np.int32), start)
    lazy.compile(step).record(b, cache, tokens, position, last, out=(tokens, cache))
    return b.build()


def loaded(path):
    import devgraph as dg

    return dg.load(path, dg.device("cpu"))


def child(deed, where, save_to=None):
    graph = {"build": built, "load": loaded}[deed](where)
    if save_to:
        began = time.perf_counter()
        graph.save(save_to)
        seconds, size = time.perf_counter() - began, os.path.getsize(save_to)
        return print(f"{len(graph.nodes)} nodes, {size / 1e6:.0f} MB, saved in {seconds:.2f} s")
    tokens, first = [], None
    for start in range(8):
        graph.replay(start=start)
        tokens.append(graph.params["tokens"].numpy().item())
        first = first or time.time()
    return print(first, *tokens)


def run(cache, *args):
    environment = os.environ | {"DEVGRAPH_CACHE_DIR": str(cache)}
    command = [sys.executable, *map(str, args)]
    return subprocess.run(
        command, env=environment, check=True, stdout=subprocess.PIPE, text=True
    ).stdout


def main():
    example, times, answers = runpy.run_path(str(EXAMPLE)), {"build": [], "load": []}, set()
    model, this = example["find"](example["MODEL"]), ("-m", __spec__.name)
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        runtime, file = folder / "runtime", folder / "step.dgraph"
        run(runtime, "-c", ONLY_THE_RUNTIME)
        for number in range(ROUNDS):
            for deed, where in (("build", model), ("load", file)):
                cache = shutil.copytree(runtime, folder / f"{deed}-{number}")
                began = time.time()
                first, *tokens = run(cache, *this, deed, where).split()
                times[deed].append(float(first) - began)
                answers.add(tuple(tokens))
                if not file.exists():
                    print(run(cache, *this, deed, where, file), end="")
        began = time.time()
        warm = float(run(folder / "build-0", *this, "build", model).split()[0]) - began
    assert len(answers) == 1, f"the tokens differ: {answers}"
    build, load = map(statistics.median, times.values())
    print(f"to the first token: {build:.2f} s when built, {load:.2f} s when loaded")
    print(f"loading against building: {build / load:.1f} times as soon (target: at least 5)")
    print(f"against building with a warm compile cache: {warm / load:.1f} times as soon")


if __name__ == "__main__":
    child(*sys.argv[1:]) if sys.argv[1:] else main()
