"""A recurrent layer as one graph: `torch.mm` does the product, and a kernel of ours the rest.

It needs PyTorch. $DEVGRAPH_DEVICE picks the device, which may be cpu, cuda or hip.
"""

from contextlib import nullcontext

import torch

import devgraph as dg

BATCH, WIDTH, STEPS = 8, 64, 12

SOURCE = """
__kernel void activate(__global float *state, __global const float *product,
                       __global const float *input, float leak) {
    int i = get_global_id(0);
    state[i] = leak * state[i] + (1 - leak) * tanh(product[i] + input[i]);
}
"""


def mm(stream, out, left, right):
    """An external step. It gets buffers, and queues its work on the graph's stream."""
    with nullcontext() if stream is None else torch.cuda.stream(torch.cuda.ExternalStream(stream)):
        torch.mm(torch.from_dlpack(left), torch.from_dlpack(right), out=torch.from_dlpack(out))


def record(dev, weights):
    activate, b = dev.compile(SOURCE)["activate"], dg.GraphBuilder(dev)
    state, given = (b.param(name, dev.zeros((BATCH, WIDTH))) for name in ("state", "given"))
    product, leak = b.scratch((BATCH, WIDTH)), b.param("leak", 0.0)

    def step(b):
        b.add_external(mm, product, dg.read_only(state), dg.read_only(weights))
        b.add_kernel(activate, state, product, given, leak, grid=BATCH, block=WIDTH)

    b.add_repeat(STEPS, step)
    return b.build()


def main():
    dev = dg.device()
    place = "cuda" if dev.kind == "gpu" else "cpu"
    weights = torch.randn(WIDTH, WIDTH, device=place) / WIDTH
    graph = record(dev, weights)
    for leak in (0.25, 0.5):
        given = torch.randn(BATCH, WIDTH, device=place)
        state, expected = torch.zeros_like(given), torch.zeros_like(given)
        graph.replay(state=state, given=given, leak=leak)
        for _ in range(STEPS):
            expected = leak * expected + (1 - leak) * torch.tanh(expected @ weights + given)
        torch.testing.assert_close(state, expected)
    print(f"{STEPS} steps on {dev.name}; the results match PyTorch")


if __name__ == "__main__":
    main()
