"""What PyTorch's tensors and external steps cost on `cpu`: python -m tests.benchmarks.sharing"""

import itertools

import torch

import devgraph as dg
from tests.benchmarks.cpu import race, ratio, report

SIZE = 256
SOURCE = "kernel void copy(global float *y, global const float *x) { *y = *x; }"


def replaying(cpu, values, read):
    """Returns a call that replays a graph of one kernel, with the next of `values` as its input."""
    y, b = cpu.zeros(1), dg.GraphBuilder(cpu)
    b.add_kernel(cpu.compile(SOURCE)["copy"], y, b.param("x", cpu.zeros(SIZE)), grid=1, block=1)
    graph = b.build()
    for value in itertools.islice(values, 4):
        graph.replay(x=value)
        assert y.numpy()[0] == read(value)
    return lambda: graph.replay(x=next(values))


def parameters(cpu):
    tensors = [torch.full((SIZE,), 1.0 + at) for at in range(2)]
    buffers = [cpu.asarray(tensor.numpy()) for tensor in tensors]
    for title, ours, theirs, target in [
        ("the same one", buffers[:1], tensors[:1], "at most 4"),
        ("two in turn", buffers, tensors, "at most 4"),
        ("a new view each time", buffers, tensors, ""),
    ]:
        ours, theirs = itertools.cycle(ours), itertools.cycle(theirs)
        if not target:
            ours, theirs = (each[:] for each in ours), (each[:] for each in theirs)
        times = race(
            buffer=replaying(cpu, ours, lambda x: x.numpy()[0]),
            tensor=replaying(cpu, theirs, lambda x: x[0].item()),
        )
        report(f"One kernel with a parameter: {title}", times)
        ratio(times, "tensor", "buffer", target)


def steps(cpu):
    x, y, kernel = cpu.zeros((4, 4)), cpu.zeros((4, 4)), cpu.compile(SOURCE)["copy"]
    left, out = torch.from_dlpack(x).fill_(1), torch.from_dlpack(y)

    def between(*middle):
        copy = dg.Kernel(kernel, 1, 1, (x[1], x[0]))
        return dg.build(cpu, [copy, *middle, copy]).replay

    def mm(stream, y, x):
        torch.mm(torch.from_dlpack(x), torch.from_dlpack(x), out=torch.from_dlpack(y))

    ways = {
        "no step": between(),
        "empty": between(dg.External(lambda stream: None)),
        "2 buffers": between(dg.External(lambda stream, y, x: None, (y, x))),
        "torch.mm": between(dg.External(mm, (y, dg.read_only(x)))),
    }
    ways["torch.mm"]()
    assert torch.equal(out, left @ left)
    times = race(**ways)
    report("Two kernels with an external step between them", times)
    for name in list(ways)[1:]:
        ratio(times, name, "no step")


if __name__ == "__main__":
    torch.set_num_threads(1)
    parameters(dg.device("cpu"))
    steps(dg.device("cpu"))
