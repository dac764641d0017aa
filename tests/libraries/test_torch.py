"""Real PyTorch tensors on `cpu`."""

import gc
import runpy
import subprocess
import sys
import weakref
from pathlib import Path

import numpy as np
import pytest

import devgraph as dg
from tests.builder.test_tensors import SOURCE as ADD
from tests.builder.test_tensors import ways

pytestmark = pytest.mark.slow

SOURCE = """
kernel void scale(global float *y, const global float *x, float a) {
    y[get_global_id(0)] = a * x[get_global_id(0)];
}
kernel void cube(global double *y, const global double *x) {
    int i = get_global_id(0);
    y[i] = x[i] * x[i] * x[i];
}
kernel void slope(global double *dx, const global double *x, const global double *dy) {
    int i = get_global_id(0);
    dx[i] = 3 * x[i] * x[i] * dy[i];
}"""


@pytest.fixture(scope="module")
def torch():
    return pytest.importorskip("torch")


@pytest.fixture(scope="module")
def cpu():
    return dg.device("cpu")


@pytest.fixture(scope="module")
def program(cpu):
    return cpu.compile(SOURCE)


@pytest.fixture
def doubled(cpu, program, torch):
    """Returns twice the floats in `x`, by a replay."""
    out, b = torch.zeros(64), dg.GraphBuilder(cpu)
    x = b.param("x", cpu.zeros(1))
    b.add_kernel(program["scale"], out, x, 2.0, grid=x.size, block=1)
    graph = b.build()

    def doubled(x=None):
        out.zero_()
        graph.replay(**({} if x is None else {"x": x}))
        return out[out != 0].tolist()

    return doubled


def test_importing_devgraph_imports_no_library(torch):
    code = """
import sys, devgraph as dg, devgraph.lazy
dg.build(dg.device("cpu"), [dg.Memset(dg.device("cpu").empty(1), 0)]).replay()
assert not {"torch", "triton", "cupy", "cuda.core"} & sys.modules.keys()"""
    subprocess.run([sys.executable, "-c", code], check=True, timeout=60)


def test_every_way_writes_the_tensors_own_memory(cpu, torch):
    for _, use in ways(cpu, cpu.compile(ADD)["add"]):
        use(tensor := torch.zeros(1, dtype=torch.int32))
        assert tensor.item() == 2


def test_bad_tensors_are_refused_by_name_with_the_cure(cpu, torch):
    for dtype in (torch.int32, torch.float, torch.cfloat):  # Later ones may then pass by DLPack.
        cpu.memset(torch.ones(1, dtype=dtype), 0)
    freed, shrunk = (torch.zeros(9, dtype=torch.int32)[8:] for _ in range(2))
    freed.untyped_storage().resize_(0)
    shrunk.untyped_storage().resize_(32)
    for tensor, cure in [
        (freed, "no memory"),
        (shrunk, "no memory"),
        (torch.zeros(4, dtype=torch.int32)[::2], r"contiguous\(\)"),
        (torch.zeros(1, dtype=torch.int32, device="meta"), "meta"),
        (torch.zeros(1, requires_grad=True), "detach"),
        (torch.zeros(1, dtype=torch.cfloat).conj().imag, "resolve_neg"),
        (torch.zeros(1, dtype=torch.cfloat).conj(), "conjugate"),
        (torch.zeros(1).to_sparse(), "strided"),
        (torch._efficientzerotensor(1, dtype=torch.int32), "no memory"),
    ]:
        for name, use in ways(cpu, cpu.compile(ADD)["add"]):
            with pytest.raises(dg.ArgumentError, match=f"{name}.*{cure}"):
                use(tensor)


CHANGES = {
    "resized": lambda torch, x: x.resize_(50).fill_(3),
    "shortened": lambda torch, x: x.resize_(2),
    "given new data": lambda torch, x: setattr(x, "data", torch.full((4,), 5.0)),
    "set to a part": lambda torch, x: x.set_(x.untyped_storage(), 1, (3,)),
    "moved to shared memory": lambda torch, x: x.share_memory_().add_(1),
    "swapped": lambda torch, x: torch.utils.swap_tensors(x, torch.full((4,), 5.0)),
}


@pytest.mark.parametrize("change", CHANGES)
def test_a_tensor_that_has_changed_is_seen_as_it_is_now(torch, doubled, change):
    x = torch.arange(1.0, 5.0)
    assert doubled(x) == doubled(x) == [2, 4, 6, 8]
    CHANGES[change](torch, x)
    assert doubled(x) == (2 * x).tolist()


def test_a_tensor_that_has_become_unfit_is_refused(torch, doubled):
    for spoil, words in [
        (lambda x: x.as_strided_((4,), (0,)), "contiguous"),
        (lambda x: setattr(x, "data", x.view(torch.int32)), "int32"),
        (lambda x: x.unsqueeze_(0), "shape"),
        (lambda x: x.requires_grad_(), "detach"),
        (lambda x: setattr(x, "data", x._neg_view()), "resolve_neg"),
    ]:
        doubled(x := torch.ones(4))
        spoil(x)
        with pytest.raises(dg.ArgumentError, match=f"parameter 'x'.*{words}"):
            doubled(x)


def test_a_parameter_is_taken_while_autograd_is_off(torch, doubled):
    weights = torch.nn.Parameter(torch.ones(2))
    with torch.no_grad():
        assert doubled(weights) == [2, 2]
    with pytest.raises(dg.ArgumentError, match="detach"):
        doubled(weights)
    with torch.inference_mode():
        assert doubled(torch.ones(1)) == [2]


def test_memory_lives_while_it_is_bound_and_no_longer(torch, doubled):
    array = np.ones(3, np.float32)
    alive, tensor = weakref.ref(array), torch.from_numpy(array)
    doubled(tensor)
    del array, tensor
    gc.collect()
    assert alive() is not None and doubled() == [2, 2, 2]
    doubled(torch.ones(1))
    assert alive() is None


def test_views_of_one_tensor_are_ordered_by_their_overlap(cpu, torch):
    x, b = torch.zeros(6), dg.GraphBuilder(cpu)
    b.add_memset(b.param("first", x[:3]), 1.0, deps=[])
    b.add_memset(b.param("second", x[3:]), 2.0, deps=[])
    with pytest.raises(dg.RaceError):
        b.build().replay(second=x[2:])


def test_a_cached_graph_follows_the_tensors_storage(cpu, torch):
    x, cache = torch.zeros(2), dg.GraphCache()
    for _ in range(2):
        x.data = torch.zeros(2)
        for _ in range(2):
            dg.Graph.create(cpu, lambda b, x: b.add_memset(x, 1.0), x, cache=cache).replay()
        assert x.tolist() == [1, 1]
    assert cache.stats.hits == 2


def test_a_cached_graph_does_not_hide_work_from_autograd(cpu, torch):
    def record(b, x):
        b.add_memset(x, 1.0)

    x, cache = torch.zeros(2, requires_grad=True), dg.GraphCache()
    with torch.no_grad():
        dg.Graph.create(cpu, record, x, cache=cache)
    with pytest.raises(dg.ArgumentError, match="detach"):
        dg.Graph.create(cpu, record, x, cache=cache)


def test_an_external_step_runs_torch_mm_in_a_loop(cpu, program, torch):
    def square(stream, y, x):
        torch.mm(torch.from_dlpack(x), torch.from_dlpack(x), out=torch.from_dlpack(y))

    def body(b):
        y = b.scratch((2, 2))
        b.add_external(square, y, dg.read_only(x))
        b.add_kernel(program["scale"], x, y, 1.5, grid=4, block=1)

    b = dg.GraphBuilder(cpu)
    x = b.param("x", torch.zeros(2, 2))
    b.add_repeat(2, body)
    b.build().replay(x=(given := torch.ones(2, 2)))
    assert given.tolist() == [[27, 27]] * 2


def test_an_autograd_function_has_graphs_for_both_passes(cpu, program, torch):
    def graph_of(kernel, *names):
        b = dg.GraphBuilder(cpu)
        args = [b.param(name, cpu.empty(1, np.float64)) for name in names]
        b.add_kernel(program[kernel], *args, grid=args[0].size, block=1)
        return b.build()

    forward, backward = graph_of("cube", "y", "x"), graph_of("slope", "dx", "x", "dy")

    class Cube(torch.autograd.Function):
        @staticmethod
        def forward(context, x):
            context.save_for_backward(x)
            forward.replay(x=x, y=(y := torch.empty_like(x)))
            return y

        @staticmethod
        def backward(context, dy):
            (x,) = context.saved_tensors
            backward.replay(x=x, dy=dy.contiguous(), dx=(dx := torch.empty_like(x)))
            return dx

    x = torch.linspace(-1, 2, 7, dtype=torch.float64, requires_grad=True)
    assert torch.autograd.gradcheck(lambda x: Cube.apply(Cube.apply(x).sin()).sum(), (x,))
    assert (forward.stats.instantiations, backward.stats.instantiations) == (1, 1)


def test_the_example_matches_pytorch(torch, monkeypatch, capsys):
    monkeypatch.setenv("DEVGRAPH_DEVICE", "cpu")
    runpy.run_path(
        str(Path(__file__).parents[2] / "docs/examples/torch_mm.py"), run_name="__main__"
    )
    assert "cpu:0; the results match PyTorch" in capsys.readouterr().out
