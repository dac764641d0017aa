"""One transformer block on lazy arrays, compiled to a single graph and checked against NumPy.

Run it as `python transformer.py`. $DEVGRAPH_DEVICE picks the device.
"""

import math
import time

import numpy as np

import devgraph as dg
from devgraph import lazy

TOKENS, WIDTH, HEADS = 64, 128, 4


@lazy.compile
def block(x, w, heads):
    """Causal attention, then a GELU feed-forward layer, each with a residual connection."""
    tokens, width = x.shape
    qkv = lazy.layer_norm(x, w["gain1"], w["bias1"]) @ w["qkv"]
    q, k, v = lazy.permute_dims(qkv.reshape(tokens, 3, heads, -1), (1, 2, 0, 3))
    position = lazy.arange(tokens)
    scores = q @ k.mT / math.sqrt(width // heads)
    attention = lazy.softmax(lazy.where(position <= position[:, None], scores, -math.inf))
    x = x + lazy.permute_dims(attention @ v, (1, 0, 2)).reshape(tokens, width) @ w["project"]
    h = lazy.layer_norm(x, w["gain2"], w["bias2"]) @ w["up"]
    h = 0.5 * h * (1 + lazy.tanh(math.sqrt(2 / math.pi) * (h + 0.044715 * h * h * h)))
    return x + h @ w["down"]


def reference(x, w, heads, xp=np):
    """The same block in NumPy, or in a library `xp` that mimics it."""

    def layer_norm(x, gain, bias):
        centred = x - x.mean(-1, keepdims=True)
        return centred / xp.sqrt(x.var(-1, keepdims=True) + 1e-5) * gain + bias

    tokens, width = x.shape
    qkv = layer_norm(x, w["gain1"], w["bias1"]) @ w["qkv"]
    q, k, v = qkv.reshape(tokens, 3, heads, -1).transpose(1, 2, 0, 3)
    scores = q @ k.swapaxes(1, 2) / math.sqrt(width // heads)
    scores = xp.where(xp.tri(tokens, dtype=bool), scores, -math.inf)
    attention = xp.exp(scores - scores.max(-1, keepdims=True))
    attention = attention / attention.sum(-1, keepdims=True)
    x = x + (attention @ v).transpose(1, 0, 2).reshape(tokens, width) @ w["project"]
    h = layer_norm(x, w["gain2"], w["bias2"]) @ w["up"]
    h = 0.5 * h * (1 + xp.tanh(math.sqrt(2 / math.pi) * (h + 0.044715 * h * h * h)))
    return x + h @ w["down"]


def make_weights(rng, width):
    shapes = {
        "qkv": (width, 3 * width),
        "project": (width, width),
        "up": (width, 4 * width),
        "down": (4 * width, width),
    }
    weights = {name: rng.normal(0, shape[0] ** -0.5, shape) for name, shape in shapes.items()}
    for norm in "12":
        weights["gain" + norm] = rng.normal(1, 0.1, width)
        weights["bias" + norm] = rng.normal(0, 0.1, width)
    return {name: weight.astype(np.float32) for name, weight in weights.items()}


def main():
    dev = dg.device()
    rng = np.random.default_rng(0)
    host_weights = make_weights(rng, WIDTH)
    weights = {name: lazy.asarray(weight, device=dev) for name, weight in host_weights.items()}
    for call in ("first call, which compiles", "second call"):
        host_x = rng.normal(size=(TOKENS, WIDTH)).astype(np.float32)
        x = lazy.asarray(host_x, device=dev)
        start = time.perf_counter()
        result = block(x, weights, HEADS).numpy()
        print(f"{call}: {1e3 * (time.perf_counter() - start):.2f} ms")
        expected = reference(host_x, host_weights, HEADS)
        np.testing.assert_allclose(result, expected, rtol=1e-4, atol=1e-4)
    graph = block.lower(x, weights, HEADS).graph
    print(
        f"{len(graph.nodes)} nodes and {graph.stats.scratch_bytes} bytes of scratch on {dev.name}; "
        "the results match NumPy"
    )


if __name__ == "__main__":
    main()
