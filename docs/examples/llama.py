"""A Llama-style language model on lazy arrays. Each token is one replay of one graph.

    pip install huggingface_hub "safetensors>=0.8" tokenizers jinja2
    python llama.py "Why is the sky blue?"

Those four libraries are imported where files are read, so the model itself runs without them.
"""

import argparse
import itertools
import json
import math
import sys
import time
from pathlib import Path

import numpy as np

import devgraph as dg
from devgraph import lazy

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
# Each new shape is compiled, so a prompt is padded to a multiple of this many tokens.
PADDING = 32
# The values that this code can run. A setting that a model leaves out has the first of them.
REQUIRED = {
    "model_type": ["llama"],
    "hidden_act": ["silu"],
    "attention_bias": [False],
    "mlp_bias": [False],
    "quantization_config": [None],
    "partial_rotary_factor": [1],
    "rope_type": ["default", "llama3"],
}


class Llama:
    """The weights keep their dtype and their names from the checkpoint. Activations are float32."""

    def __init__(self, config, weights, device):
        self.config, self.weights, self.device = config, weights, device
        self.frequencies = lazy.asarray(rope_frequencies(config), device=device)
        self.step = lazy.compile(self.next_token, donate=("cache",))

    def new_cache(self, capacity, dtype):
        """Room for the keys, and for the values, of all the layers."""
        layers, heads = self.config["num_hidden_layers"], self.config["num_key_value_heads"]
        shape = layers, heads, capacity, self.config["head_dim"]
        return [lazy.zeros(shape, dtype=dtype, device=self.device) for _ in "kv"]

    def linear(self, x, name):
        return x @ self.weights[f"{name}.weight"].T

    def norm(self, x, name):
        return lazy.rms_norm(x, self.weights[f"{name}.weight"], eps=self.config["rms_norm_eps"])

    def attend(self, x, name, cache, index, start, cos, sin):
        """Adds the tokens `x` to layer `index` of the cache at `start`, and lets them read it."""
        count, size = x.shape[0], self.config["head_dim"]

        def heads(part):
            projected = self.linear(x, f"{name}.{part}_proj").reshape(count, -1, size)
            return lazy.permute_dims(projected, (1, 0, 2))

        def rotated(y):
            halves = y.reshape(-1, count, 2, size // 2)
            return (halves * cos + lazy.flip(halves, axis=2) * sin).reshape(y.shape)

        keys = lazy.slice_update(cache[0], rotated(heads("k")), (index, 0, start, 0))
        values = lazy.slice_update(cache[1], heads("v"), (index, 0, start, 0))
        seen, length = (keys[index], values[index]), start + count
        mixed = lazy.attention(rotated(heads("q")), *seen, causal=True, length=length)
        mixed = lazy.permute_dims(mixed, (1, 0, 2)).reshape(count, -1)
        return self.linear(mixed, f"{name}.o_proj"), [keys, values]

    def feed_forward(self, x, name):
        gate, up = self.linear(x, f"{name}.gate_proj"), self.linear(x, f"{name}.up_proj")
        return self.linear(gate * lazy.sigmoid(gate) * up, f"{name}.down_proj")

    def logits(self, cache, tokens, start, last):
        """Reads `tokens` in at `start`. Gives the scores after `tokens[last]`, and the cache."""
        x = self.weights["model.embed_tokens.weight"][tokens].astype(lazy.float32)
        positions = (start + lazy.arange(tokens.size, dtype=lazy.int32)).astype(lazy.float32)
        angles = positions[:, None, None] * self.frequencies
        cos, sin = lazy.cos(angles), lazy.sin(angles)
        for index in range(self.config["num_hidden_layers"]):
            layer = f"model.layers.{index}"
            normed = self.norm(x, f"{layer}.input_layernorm")
            mixed, cache = self.attend(normed, f"{layer}.self_attn", cache, index, start, cos, sin)
            x = x + mixed
            normed = self.norm(x, f"{layer}.post_attention_layernorm")
            x = x + self.feed_forward(normed, f"{layer}.mlp")
        x = self.norm(lazy.dynamic_slice(x, (last, 0), (1, x.shape[1])), "model.norm")
        head = "model.embed_tokens" if self.config["tie_word_embeddings"] else "lm_head"
        return self.linear(x, head)[0], cache

    def next_token(self, cache, tokens, start, last, key, temperature, top_k):
        """Draws one of the `top_k` likeliest tokens. Gives it, the new cache and the next key."""
        logits, cache = self.logits(cache, tokens, start, last)
        if top_k == 1:
            return lazy.argmax(logits)[None].astype(lazy.int32), cache, key
        key, draw = lazy.random.split(key)
        best, indices = lazy.top_k(logits, top_k)
        choice = lazy.random.categorical(draw, best / temperature)
        return indices[choice[None]].astype(lazy.int32), cache, key

    def generate(self, prompt, capacity, dtype=lazy.float32, temperature=0.0, top_k=40, seed=0):
        """Yields the tokens that follow the list `prompt`, until the cache is full."""
        if not 0 < len(prompt) <= capacity:
            raise ValueError(f"the prompt has {len(prompt)} tokens, but must have 1 to {capacity}")
        # No token sees those after it, and the answer overwrites the padding in the cache.
        padded = [*prompt, *[0] * (-len(prompt) % PADDING)][:capacity]
        tokens = lazy.asarray(padded, dtype=lazy.int32, device=self.device)
        cache, key = self.new_cache(capacity, dtype), lazy.random.key(seed).to_device(self.device)
        top_k = min(top_k, self.config["vocab_size"]) if temperature else 1
        start, last = 0, len(prompt) - 1
        while start < capacity:
            # A Python int would be compiled in as a constant. A NumPy scalar is an argument.
            place = np.int32(start), np.int32(last)
            tokens, cache, key = self.step(cache, tokens, *place, key, float(temperature), top_k)
            yield tokens.item()
            start, last = start + last + 1, 0


def rope_frequencies(config):
    """The angle by which each position turns the first half of a head, and then the second."""
    size = config["head_dim"]
    angles = config["rope_theta"] ** -(np.arange(0, size, 2) / size)
    if config["rope_type"] == "llama3":
        turns = angles * config["original_max_position_embeddings"] / (2 * math.pi)
        bounds = config["low_freq_factor"], config["high_freq_factor"]
        angles *= np.interp(turns, bounds, (1 / config["factor"], 1))
    return np.array([-angles, angles], np.float32)


def read_json(path):
    return json.loads(path.read_text(encoding="utf-8"))


def read_config(folder):
    """The model's settings in one flat dict, with the defaults of Hugging Face's Llama."""
    given = read_json(folder / "config.json")
    given |= given.get("rope_scaling") or given.get("rope_parameters") or {}
    given.setdefault("rope_type", given.get("type", "default"))
    for name, allowed in REQUIRED.items():
        if given.get(name, allowed[0]) not in allowed:
            raise ValueError(f"cannot run a model whose {name} is {given[name]!r}")
    defaults = {
        "head_dim": given["hidden_size"] // given["num_attention_heads"],
        "num_key_value_heads": given["num_attention_heads"],
        "rms_norm_eps": 1e-6,
        "rope_theta": 10000.0,
        "tie_word_embeddings": False,
    }
    return defaults | {name: value for name, value in given.items() if value is not None}


def find(name):
    """The folder of a model, which is downloaded if `name` is not one."""
    if Path(name).is_dir() or name.startswith((".", "/")):
        return Path(name)
    from huggingface_hub import hf_hub_download, snapshot_download

    read_config(Path(hf_hub_download(name, "config.json")).parent)  # Refuses before the weights.
    return Path(snapshot_download(name, allow_patterns=["*.json", "*.jinja", "model*.safetensors"]))


def load(folder, device):
    import ml_dtypes  # noqa: F401 (It teaches NumPy the name "bfloat16".)
    from safetensors import safe_open

    config, weights, index = read_config(folder), {}, folder / "model.safetensors.index.json"
    shards = read_json(index)["weight_map"].values() if index.exists() else ["model.safetensors"]
    for shard in sorted(set(shards)):
        # One tensor at a time is on the host. A mapped file would keep them all there.
        with safe_open(folder / shard, "numpy", backend="pread") as file:
            for name in file.keys():  # noqa: SIM118 (It is not a dict.)
                weights[name] = lazy.asarray(file.get_tensor(name), device=device)
    return Llama(config, weights, device)


class Chat:
    """Turns a question into tokens, and tokens into text."""

    def __init__(self, folder):
        from tokenizers import Tokenizer

        self.tokenizer = Tokenizer.from_str((folder / "tokenizer.json").read_text(encoding="utf-8"))
        if hasattr(self.tokenizer, "compile"):  # From version 1 on, it must be compiled first.
            self.tokenizer = self.tokenizer.compile()
        self.settings = read_json(folder / "tokenizer_config.json")
        if (path := folder / "chat_template.jinja").exists():
            self.settings["chat_template"] = path.read_text(encoding="utf-8")
        self.ends = set()
        for path in (folder / "config.json", folder / "generation_config.json"):
            if path.exists():
                self.ends.update(np.ravel(read_json(path).get("eos_token_id")).tolist())

    def encode(self, question):
        """A model with no chat template continues the text instead of answering it."""
        from jinja2.sandbox import ImmutableSandboxedEnvironment

        if not (template := self.settings.get("chat_template")):
            return self.tokenizer.encode(question).ids
        marks = {
            name: mark["content"] if isinstance(mark, dict) else mark
            for name, mark in self.settings.items()
            if name.endswith("_token")
        }
        jinja = ImmutableSandboxedEnvironment(trim_blocks=True, lstrip_blocks=True)
        text = jinja.from_string(template).render(
            marks, messages=[{"role": "user", "content": question}], add_generation_prompt=True
        )
        return self.tokenizer.encode(text, add_special_tokens=False).ids

    def stream(self, tokens):
        """Yields a string for each token up to the end. It is empty within a character."""
        answer, shown = [], 0
        for token in tokens:
            if token in self.ends:
                yield ""
                return
            answer.append(token)
            text = self.tokenizer.decode(answer).rstrip("\N{REPLACEMENT CHARACTER}")[shown:]
            shown += len(text)
            yield text


def arguments():
    parser = argparse.ArgumentParser(description="Answers a question with a Llama-style model.")
    add = parser.add_argument
    add("prompt", nargs="?", default="Why is the sky blue?")
    add("--model", default=MODEL, help="a name on Hugging Face, or a folder")
    add("--device", help="such as cpu or cuda:0")
    add("--tokens", type=int, default=256, help="the most tokens in the answer")
    add("--capacity", type=int, default=2048, help="the positions that the cache holds")
    add("--cache-dtype", choices=["float32", "float16", "bfloat16"], default="float32")
    add("--temperature", type=float, default=0.6, help="0 always takes the likeliest token")
    add("--top-k", type=int, default=40, help="draw from this many of the likeliest tokens")
    add("--seed", type=int, default=0)
    args = parser.parse_args()
    if min(args.tokens, args.capacity, args.top_k) < 1 or not args.temperature >= 0:
        parser.error("--tokens, --capacity and --top-k must be 1 or more, --temperature 0 or more")
    return args


def answer(args):
    device, folder = dg.device(args.device), find(args.model)
    model, chat = load(folder, device), Chat(folder)
    prompt, dtype = chat.encode(args.prompt), getattr(lazy, args.cache_dtype)
    tokens = model.generate(prompt, args.capacity, dtype, args.temperature, args.top_k, args.seed)
    times = [time.perf_counter()]
    for text in chat.stream(itertools.islice(tokens, args.tokens)):
        print(text, end="", flush=True)
        times.append(time.perf_counter())
    # The first token waits for the prompt's graph to compile, and the second for its own.
    first, later = times[1] - times[0], np.diff(times[2:])
    print(f"\n\n{len(prompt)} tokens of prompt on {device.name}: {first:.2f} s, with compiling")
    if later.size:
        print(f"{len(times) - 1} tokens of answer: {1 / later.mean():.1f} a second, once compiled")


if __name__ == "__main__":
    try:
        answer(arguments())
    except KeyboardInterrupt:
        sys.exit(130)
    except (OSError, ValueError, dg.Error) as error:
        sys.exit(f"llama.py: {error}")
