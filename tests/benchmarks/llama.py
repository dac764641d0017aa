"""The Llama example with SmolLM2-135M on `cpu`, beside PyTorch, llama.cpp and the memory's limit.

Usage: python -m tests.benchmarks.llama [decode] [prompt] [capacity] [layout] [process]

Contenders take turns. A figure is the median of its rounds, with half their range, and a ratio is
the median of the ratios in each round. llama.cpp is the `llama-bench` on the PATH, or those that
$LLAMA_BENCH lists. Build it for this CPU: a generic build, such as conda-forge's, is far slower.
"""

import itertools
import os
import re
import runpy
import subprocess
import sys
import tempfile
import time
from functools import cached_property, partial
from pathlib import Path

import numpy as np

import devgraph as dg
from devgraph import lazy
from tests.benchmarks import llama_peers as peers

ROUNDS = 5
TOKENS = 32
# Thread pools spin for a while after their work, which would slow whoever is timed next.
SETTLE_SECONDS = 0.05
QUESTION = "Count from one to twenty in words."

example = runpy.run_path(str(Path(__file__).parents[2] / "docs/examples/llama.py"))
cpu = dg.device("cpu")


def race(contenders, rounds=ROUNDS):
    """The seconds that each contender reports in each round."""
    samples = {name: [] for name in contenders}
    for _ in range(rounds):
        for name, seconds in contenders.items():
            time.sleep(SETTLE_SECONDS)
            samples[name].append(seconds())
    return {name: np.array(times) for name, times in samples.items()}


def report(title, samples):
    """Prints speeds, and how many times as fast as each contender the first one is."""
    ours = next(iter(samples.values()))
    print(f"\n{title:52}{'tokens/s':>15}{'first/this':>12}")
    for name, times in samples.items():
        middle = np.median(times)
        speed = f"{1 / middle:9.1f} ±{np.ptp(times) / middle / 2:4.0%}"
        print(f"  {name:50}{speed}{np.median(times / ours):12.2f}", flush=True)


class Transposed(example["Llama"]):
    """The same model with each matrix stored as (in, out)."""

    def __init__(self, model):
        super().__init__(model.config, model.weights, cpu)
        self.matrices = {
            name: lazy.asarray(weight.numpy().T.copy(), device=cpu)
            for name, weight in model.weights.items()
            if weight.ndim == 2
        }

    def linear(self, x, name):
        return x @ self.matrices[f"{name}.weight"]


class Benchmark:
    def __init__(self, work):
        self.work, self.folder = work, example["find"](example["MODEL"])
        self.model, self.chat = example["load"](self.folder, cpu), example["Chat"](self.folder)
        self.weight_bytes = sum(w.size * w.dtype.itemsize for w in self.model.weights.values())
        self.question = self.chat.encode(QUESTION)
        self.pytorch = peers.pytorch(self.folder)
        self.answer = [*itertools.islice(self.pytorch(self.question), TOKENS + 2)]

    @cached_property
    def builds(self):
        """Each build of llama.cpp, once it has given the same answer as PyTorch."""
        if not (programs := peers.LlamaCpp.programs()):
            print("\nllama.cpp is left out: there is no llama-bench on the PATH or in $LLAMA_BENCH")
            return {}
        peers.write_gguf(self.work / "model.gguf", self.model, self.chat)
        builds, text = {}, self.chat.tokenizer.decode(self.question, skip_special_tokens=False)
        for number, program in enumerate(programs, 1):
            build = builds[f"llama.cpp {number}"] = peers.LlamaCpp(
                program, self.work / "model.gguf"
            )
            answer, features = build.complete(text, 8)
            assert answer == self.chat.tokenizer.decode(self.answer[:8]).strip(), answer
            print(f"\nllama.cpp {number} is {program}, with {features}")
        return builds

    def tuned(self, settings, *test):
        """For each build of llama.cpp, a contender with the fastest of `settings` for this test."""
        contenders = {}
        for name, build in self.builds.items():
            trials = {each: partial(build.seconds, *test, *each.split()) for each in settings}
            samples = race(trials, rounds=2)
            best = min(settings, key=lambda each: samples[each].min())
            contenders[f"{name}, bfloat16, {best}"] = trials[best]
        return contenders

    def decoding(self, generate):
        """The seconds for each token of the answer. The first two, which compile, do not count."""
        tokens = generate(self.question)
        answer, start = [next(tokens), next(tokens)], time.perf_counter()
        answer += itertools.islice(tokens, TOKENS)
        seconds = time.perf_counter() - start
        assert answer == self.answer, self.chat.tokenizer.decode(answer)
        return seconds / TOKENS

    def ours(self, model, capacity=256):
        return partial(self.decoding, partial(model.generate, capacity=capacity))

    def decode(self):
        test = "-p", 0, "-n", TOKENS, "-d", len(self.question) + 1
        contenders = {
            "devgraph, bfloat16": self.ours(self.model),
            "only reading the weights (target: 0.60 or more)": peers.reader(
                self.weight_bytes, self.work
            ),
            "PyTorch eager, float32 (target: 5 or more)": partial(self.decoding, self.pytorch),
        }
        samples = race(contenders | self.tuned(["-fa 0", "-fa 1"], *test))
        report(f"Decoding from position {len(self.question) + 1}", samples)
        rates = self.weight_bytes / [*samples.values()][1] / 1e9
        print(f"  Memory is read at {np.median(rates):.1f} GB/s, and {rates.max():.1f} at best.")

    def prompt(self):
        def reading(generate, prompt, firsts):
            start = time.perf_counter()
            firsts.add(next(generate(prompt)))
            assert len(firsts) == 1
            return (time.perf_counter() - start) / len(prompt)

        for size in (128, 512):
            prompt, firsts = np.resize(self.question + self.answer, size).tolist(), set()
            ours = partial(reading, partial(self.model.generate, capacity=size), prompt, firsts)
            ours()
            contenders = {
                "devgraph, bfloat16": ours,
                "PyTorch eager, float32": partial(reading, self.pytorch, prompt, firsts),
            }
            contenders |= self.tuned(["-fa 0", "-fa 1"], "-p", size, "-n", 0)
            samples = race(contenders, rounds=3)
            report(f"A prompt of {size} tokens", samples)
            waits = (f"{1e3 * size * np.median(times):.0f} ms" for times in samples.values())
            print("  The time to the first token, once compiled, in that order:", ", ".join(waits))

    def capacity(self):
        contenders = {
            "256 positions": self.ours(self.model, 256),
            "8,192 positions (target: 1.1 or less)": self.ours(self.model, 8192),
        }
        report("The capacity of the cache", race(contenders))

    def layout(self):
        contenders = {
            "x @ W.T": self.ours(self.model),
            "x @ W (target: 1.25 or less)": self.ours(Transposed(self.model)),
        }
        report("Decoding with either layout", race(contenders))
        print("\nout x in      weights   rows  x @ W.T, GB/s   x @ W  ratio")
        shapes = sorted({w.shape for w in self.model.weights.values() if w.ndim == 2})
        for shape, dtype in itertools.product(shapes, (lazy.float32, lazy.bfloat16)):
            products(shape, np.dtype(dtype), self.weight_bytes)

    def process(self):
        def run(*args):
            command = [sys.executable, "-m", "tests.benchmarks.llama_process", *args]
            env = os.environ | {"DEVGRAPH_CACHE_DIR": str(self.work / "cache")}
            start = time.perf_counter()
            out = subprocess.check_output(command, env=env, text=True)
            return out, int(out.split()[-1]), time.perf_counter() - start

        config, capacity, (_, idle, _) = self.model.config, 256, run()
        row = config["num_key_value_heads"] * config["head_dim"] * 4
        needed = self.weight_bytes + 2 * config["num_hidden_layers"] * capacity * row
        options = f"--model={self.folder}", f"--capacity={capacity}", "--device=cpu"
        print(f"\nThe example in a new process, with {needed / 1e6:.0f} MB of weights and cache")
        for state in ("cold", "warm"):
            out, peak, seconds = run(QUESTION, *options, "--tokens=8", "--temperature=0")
            assert out.startswith(self.chat.tokenizer.decode(self.answer[:8])), out
            first = re.search(r"([\d.]+) s, with compiling", out)[1]
            print(
                f"  {state} disk cache: {first} s from loaded to the first token, "
                f"{seconds:.2f} s from start to exit with 8 tokens"
            )
        # Sampling has more kernels than the greedy choice.
        peak = max(peak, run(QUESTION, *options, "--tokens=200")[1])
        print(f"  Peak memory over an idle interpreter: {(peak - idle) / needed:.2f} times that")
        print("  (target: 1.2 or less). The C++ compiler is another process, and is not counted.")
        text = self.chat.tokenizer.decode(self.question, skip_special_tokens=False)
        for name, build in self.builds.items():
            start = time.perf_counter()
            build.complete(text, 8)
            print(f"  {name}: {time.perf_counter() - start:.2f} s from start to exit with 8 tokens")


def products(shape, dtype, total_bytes):
    """Times one graph of products with so many matrices of `shape` that no cache holds them."""
    rng = np.random.default_rng(0)
    host = rng.standard_normal(shape, np.float32).astype(dtype)
    count = -(-total_bytes // host.nbytes)
    stored = {"W.T": host, "W": host.T.copy()}
    weights = {
        way: [lazy.asarray(w, device=cpu) for _ in range(count)] for way, w in stored.items()
    }
    ways = {
        "W.T": lazy.compile(lambda x: [x @ w.T for w in weights["W.T"]]),
        "W": lazy.compile(lambda x: [x @ w for w in weights["W"]]),
    }

    def seconds(function, x):
        start = time.perf_counter()
        lazy.eval(*function(x))
        return time.perf_counter() - start

    for rows in (1, 4):
        x = lazy.asarray(rng.standard_normal((rows, shape[1]), np.float32), device=cpu)
        expected = np.einsum("ri,oi->ro", x.numpy(), host.astype(np.float32))
        for function in ways.values():
            np.testing.assert_allclose(function(x)[-1].numpy(), expected, atol=1e-3)
        samples = np.array([[seconds(each, x) for each in ways.values()] for _ in range(15)])
        rates = count * host.nbytes / np.median(samples, axis=0) / 1e9
        ratio, name = np.median(samples[:, 1] / samples[:, 0]), f"{shape[0]} x {shape[1]}"
        print(
            f"{name:14}{dtype.name:10}{rows:4}{rates[0]:15.1f}{rates[1]:8.1f}{ratio:7.2f}",
            flush=True,
        )


def main(words):
    parts = ["decode", "prompt", "capacity", "layout", "process"]
    if not set(words) <= set(parts):
        sys.exit(__doc__)
    print(f"{example['MODEL']} on {cpu.description}. The peers get as many threads.")
    with tempfile.TemporaryDirectory() as work:
        benchmark = Benchmark(Path(work))
        for part in words or parts:
            getattr(benchmark, part)()


if __name__ == "__main__":
    main(sys.argv[1:])
