"""Times what sharing costs on a GPU, and allocation beside the driver's and PyTorch's.

The graphs have one kernel, and their results are checked. tests/hardware/run starts this.
"""

import importlib.util

import numpy as np
from cuda.bindings import driver as cu

import devgraph as dg
from tests.drivers import control
from tests.hardware.raw import STEP, Raw
from tests.hardware.replay import Contender, N, measure, report

SIZE = {"grid": 1, "block": N}


def with_argument(gpu, step, x, read):
    b = dg.GraphBuilder(gpu)
    b.add_kernel(step, b.param("x", x), 1.0, N, **SIZE)
    graph = b.build()
    return Contender(lambda turn: graph.replay(x=x), gpu.synchronize, read)


def with_step(gpu, step, add):
    """Two kernels that add 1 between them, with what `add` records in the middle."""
    x, b = gpu.zeros(N), dg.GraphBuilder(gpu)
    b.add_kernel(step, x, 3.0, N, **SIZE)
    add(b, x)
    b.add_kernel(step, x, -2.0, N, **SIZE)
    graph = b.build()
    return Contender(lambda turn: graph.replay(), gpu.synchronize, x.numpy)


def torch_graph(torch, keep_graph):
    def add(b, x):
        tensor, graph = torch.from_dlpack(x).mul_(1.0), torch.cuda.CUDAGraph(keep_graph=keep_graph)
        with torch.cuda.graph(graph):
            tensor.mul_(1.0)
        b.add_foreign(graph, writes=[x])

    return add


def allocating(gpu, allocate):
    return Contender(allocate, gpu.synchronize, lambda: [0], lambda turn: 0)


def main():
    gpu, rehearsal = dg.device("cuda"), control.active()
    Raw()
    step, x = gpu.compile(STEP, language="cuda")["step"], gpu.zeros(N)
    arguments = {"devgraph": with_argument(gpu, step, x, x.numpy)}
    steps = {
        "devgraph": with_step(gpu, step, lambda b, x: None),
        "an empty external step": with_step(gpu, step, lambda b, x: b.add_external(min, x.size)),
    }
    memory = {
        "devgraph": allocating(gpu, lambda turn: gpu.empty(1 << 20, np.float32)),
        "cuMemAlloc, cuMemFree": allocating(gpu, lambda _: cu.cuMemFree(cu.cuMemAlloc(4 << 20)[1])),
    }
    if not rehearsal and importlib.util.find_spec("torch") and importlib.util.find_spec("cupy"):
        import cupy
        import torch

        tensor, array = torch.zeros(N, device="cuda"), cupy.zeros(N, cupy.float32)
        arguments["a PyTorch tensor"] = with_argument(gpu, step, tensor, tensor.tolist)
        arguments["a CuPy array"] = with_argument(gpu, step, array, array.get)
        steps["a PyTorch graph as a child"] = with_step(gpu, step, torch_graph(torch, True))
        steps["a PyTorch graph, launched"] = with_step(gpu, step, torch_graph(torch, False))
        memory["torch.empty"] = allocating(gpu, lambda _: torch.empty(1 << 20, device="cuda"))
    tables = {"a buffer as the parameter": arguments, "between two kernels": steps}
    for title, contenders in (tables | {"allocating and dropping 4 MiB": memory}).items():
        samples = measure(contenders, 1)
        print(f"{title}: right results.") if rehearsal else report(title, samples)


if __name__ == "__main__":
    main()
