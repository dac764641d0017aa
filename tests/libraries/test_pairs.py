"""PyTorch's tensors together with gradients, recorded functions and stored graphs, on `cpu`."""

import pytest

import devgraph as dg
from devgraph import lazy

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def torch():
    return pytest.importorskip("torch")


def loss(tanh, weights, x, y):
    errors = tanh(x @ weights["w"] + weights["b"]) - y
    return errors @ errors


@lazy.compile
def step(weights, x, y, rate):
    gradient = lazy.grad(loss, 1)(lazy.tanh, weights, x, y)
    return {name: weights[name] - rate * gradient[name] for name in weights}


@pytest.mark.parametrize(("dtype", "tolerance"), [("float32", 1e-5), ("bfloat16", 0.03)])
def test_tensors_through_a_recorded_gradient(torch, tmp_path, dtype, tolerance):
    torch.manual_seed(0)
    w, bias, x, y = (torch.randn(s, dtype=getattr(torch, dtype)) for s in (3, (), (8, 3), 8))
    weights = {"w": w, "b": bias}
    theirs = {name: each.double().requires_grad_() for name, each in weights.items()}
    descent = torch.optim.SGD(theirs.values(), lr=0.02)
    for _ in range(4):
        descent.zero_grad()
        loss(torch.tanh, theirs, x.double(), y.double()).backward()
        descent.step()

    b = dg.GraphBuilder(cpu := dg.device("cpu"))
    params, rate = {name: b.param(name, each) for name, each in weights.items()}, b.param("r", 0.0)
    b.add_repeat(2, lambda b: step.record(b, params, x, y, rate, out=params))
    graph = b.build(merge=True)
    graph.replay(r=0.02)
    graph.save(tmp_path / "step.dgraph")
    again = dg.load(tmp_path / "step.dgraph", cpu)
    assert torch.equal(torch.from_dlpack(again.params["w"]), w)
    again.replay(**weights)
    for name, ours in weights.items():
        torch.testing.assert_close(ours.double(), theirs[name].detach(), atol=tolerance, rtol=0)


def test_bfloat16_keeps_its_dtype_in_fills_and_external_steps(torch):
    x, b = torch.zeros(2, dtype=torch.bfloat16), dg.GraphBuilder(dg.device("cpu"))
    b.add_memset(x, 3)
    b.add_external(lambda _, x: torch.from_dlpack(x).mul_(0.5), x)
    b.build().replay()
    assert x.tolist() == [1.5, 1.5]
