"""Times greedy decoding by docs/examples/llama.py on a GPU, beside the same model in eager PyTorch.

The model has SmolLM2-135M's shape and random bfloat16 weights, so nothing is downloaded. PyTorch
in float32 checks each of our tokens. tests/hardware/run starts this.
"""

import importlib.util
import itertools
import runpy
import statistics
import time
from functools import partial
from pathlib import Path

import numpy as np

import devgraph as dg
from devgraph import lazy
from tests.drivers import control

example = runpy.run_path(str(Path(__file__).parents[2] / "docs/examples/llama.py"))
PROMPT, CAPACITY = [*range(32)], 256


def random_model(layers, width, hidden, heads, key_heads, size, words):
    config = {
        "num_hidden_layers": layers,
        "num_key_value_heads": key_heads,
        "head_dim": size,
        "vocab_size": words,
        "rms_norm_eps": 1e-5,
        "rope_type": "default",
        "rope_theta": 1e5,
        "tie_word_embeddings": True,
    }
    parts = {
        "input_layernorm": (width,),
        "self_attn.q_proj": (heads * size, width),
        "self_attn.k_proj": (key_heads * size, width),
        "self_attn.v_proj": (key_heads * size, width),
        "self_attn.o_proj": (width, heads * size),
        "post_attention_layernorm": (width,),
        "mlp.gate_proj": (hidden, width),
        "mlp.up_proj": (hidden, width),
        "mlp.down_proj": (width, hidden),
    }
    shapes = {f"layers.{i}.{part}": shape for i in range(layers) for part, shape in parts.items()}
    shapes |= {"embed_tokens": (words, width), "norm": (width,)}
    rng, weights = np.random.default_rng(0), {}
    for name, shape in shapes.items():
        values = rng.standard_normal(shape, np.float32) * shape[-1] ** -0.5 + (len(shape) == 1)
        weights[f"model.{name}.weight"] = values.astype(lazy.bfloat16)
    return config, weights


class InPyTorch:
    """The model with PyTorch's own norm and attention, and a cache that is written in place."""

    def __init__(self, config, weights, device, dtype):
        import torch

        self.torch, self.config, self.device = torch, config, device
        place = {"device": device, "dtype": getattr(torch, dtype)}
        self.weights = {k: torch.tensor(w.astype(np.float32), **place) for k, w in weights.items()}
        size = config["head_dim"]
        angles = np.outer(range(CAPACITY), config["rope_theta"] ** -(np.arange(0, size, 2) / size))
        self.cos = torch.tensor(np.cos(np.hstack([angles, angles])), **place)
        self.sin = torch.tensor(np.sin(np.hstack([-angles, angles])), **place)
        shape = config["num_hidden_layers"], 2, 1, config["num_key_value_heads"], CAPACITY, size
        self.cache = [tuple(layer) for layer in torch.zeros(shape, **place)]

    def logits(self, tokens, start):
        """The scores after each token. Several tokens must start at position 0."""
        f, size, end = self.torch.nn.functional, self.config["head_dim"], start + len(tokens)
        cos, sin, table = self.cos[start:end], self.sin[start:end], "model.embed_tokens.weight"

        def linear(x, name):
            return f.linear(x, self.weights[f"model.{name}.weight"])

        def norm(x, name):
            weight = self.weights[f"model.{name}.weight"]
            return f.rms_norm(x, weight.shape, weight, self.config["rms_norm_eps"])

        x = self.weights[table][self.torch.tensor(tokens, device=self.device)]
        for index, (keys, values) in enumerate(self.cache):
            layer = f"layers.{index}"
            h = norm(x, f"{layer}.input_layernorm")
            q, k, v = (linear(h, f"{layer}.self_attn.{part}_proj") for part in "qkv")
            q, k, v = (y.view(1, len(tokens), -1, size).transpose(1, 2) for y in (q, k, v))
            q, k = (y * cos + y.roll(size // 2, -1) * sin for y in (q, k))
            keys[:, :, start:end], values[:, :, start:end] = k, v
            h = f.scaled_dot_product_attention(
                q, keys[:, :, :end], values[:, :, :end], is_causal=not start, enable_gqa=True
            )
            x = x + linear(h.transpose(1, 2).reshape(len(tokens), -1), f"{layer}.self_attn.o_proj")
            h = norm(x, f"{layer}.post_attention_layernorm")
            h = f.silu(linear(h, f"{layer}.mlp.gate_proj")) * linear(h, f"{layer}.mlp.up_proj")
            x = x + linear(h, f"{layer}.mlp.down_proj")
        return linear(norm(x, "norm"), "embed_tokens")

    def generate(self):
        tokens, start = PROMPT, 0
        while True:
            tokens, start = [self.logits(tokens, start)[-1].argmax().item()], start + len(tokens)
            yield tokens[0]


def decode(generate, count):
    """The tokens, and the seconds for each but the first two, which compile."""
    tokens = generate()
    answer, start = [next(tokens), next(tokens)], time.perf_counter()
    answer += itertools.islice(tokens, count)
    return answer, (time.perf_counter() - start) / count


def main():
    gpu, rehearsal = dg.device("cuda"), control.active()
    sizes = (2, 32, 48, 4, 2, 8, 100) if rehearsal else (30, 576, 1536, 9, 3, 64, 49152)
    config, weights = random_model(*sizes)
    on_gpu = {name: lazy.asarray(weight, device=gpu) for name, weight in weights.items()}
    contenders = {
        "devgraph": partial(example["Llama"](config, on_gpu, gpu).generate, PROMPT, CAPACITY)
    }
    count = 4 if rehearsal else 32
    answer, _ = decode(contenders["devgraph"], count)
    if importlib.util.find_spec("torch"):
        peer = partial(InPyTorch, config, weights, "cpu" if rehearsal else "cuda")
        exact = peer("float32")
        # Random weights give near ties, so a token is right if it scores nearly the most.
        scores = exact.logits(PROMPT + answer[:-1], 0)[len(PROMPT) - 1 :].cpu().numpy()
        np.testing.assert_allclose(scores[range(len(answer)), answer], scores.max(-1), atol=1e-3)
        print("PyTorch chooses the same tokens.")
        contenders["PyTorch eager, float32"] = exact.generate
        contenders["PyTorch eager, bfloat16"] = peer("bfloat16").generate
    else:
        print("PyTorch is missing, so the tokens are not checked.")
    rounds = [[decode(each, count)[1] for each in contenders.values()] for _ in range(3)]
    if rehearsal:
        return print("Times on the stand-in mean nothing and are left out.")
    medians = [statistics.median(times) for times in zip(*rounds, strict=True)]
    print(f"{gpu.description:34}{'tokens/s':>10}{'ours/this':>11}")
    for name, seconds in zip(contenders, medians, strict=True):
        print(f"  {name:32}{1 / seconds:10.1f}{seconds / medians[0]:11.2f}")


if __name__ == "__main__":
    main()
