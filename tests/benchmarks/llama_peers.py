"""What llama.py is measured against: PyTorch, llama.cpp and the speed at which memory is read."""

import ctypes
import itertools
import json
import os
import re
import shutil
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import gguf
import numpy as np
import torch
import transformers

THREADS = int(os.environ.get("DEVGRAPH_CPU_THREADS") or len(os.sched_getaffinity(0)))


def pytorch(folder):
    """A function that yields greedy tokens: eager, in float32, with transformers' own cache.

    It calls the model directly, which is faster than `generate`.
    """
    torch.set_num_threads(THREADS)
    transformers.logging.disable_progress_bar()
    model = transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)

    @torch.inference_mode()
    def generate(prompt):
        tokens, cache = torch.tensor([prompt]), None
        while True:
            out = model(tokens, cache=cache, use_cache=True, logits_to_keep=1)
            tokens, cache = out.logits.argmax(-1), out.cache
            yield tokens.item()

    return generate


READ = """
typedef unsigned long long word;
typedef word line __attribute__((vector_size(64)));
template <int streams> word sum(const line *data, long lines, long ahead) {
    line total = {};
    long each = lines / streams;
    for (long i = 0; i < each; i++)
        for (int s = 0; s < streams; s++) {
            if (ahead) __builtin_prefetch(data + s * each + i + ahead, 0, 2);
            total += data[s * each + i];
        }
    word result = 0;
    for (int i = 0; i < 8; i++) result += total[i];
    return result;
}
extern "C" word read_all(const line *data, long lines, long streams, long ahead, long passes) {
    auto way = streams == 1 ? sum<1> : streams == 4 ? sum<4> : streams == 8 ? sum<8> : sum<16>;
    word result = 0;
    while (passes--) {
        result += way(data, lines, ahead);
        asm volatile("" ::: "memory");
    }
    return result;
}"""


def reader(size, work):
    """A function that gives the seconds in which all threads read `size` bytes.

    It is plain C++ on huge pages, if NumPy can get them. A core reads faster from several places
    at once, or with prefetching, so the fastest of twelve ways is used.
    """
    compiler = os.environ.get("CXX", "c++").split()
    flags = ["-O3", "-march=native", "-shared", "-fPIC", "-x", "c++", "-"]
    subprocess.run([*compiler, *flags, "-o", work / "read.so"], input=READ, text=True, check=True)
    read_all = ctypes.CDLL(work / "read.so").read_all
    read_all.argtypes, read_all.restype = [ctypes.c_long] * 5, ctypes.c_uint64
    # An odd number of lines in each stream keeps the streams in different sets of the cache.
    lines = 16 * (size // (64 * 16 * THREADS) + 1 | 1)
    memory = np.arange(8 * lines * THREADS + 8, dtype=np.uint64)
    parts = memory[-memory.ctypes.data % 64 // 8 :][: 8 * lines * THREADS].reshape(THREADS, -1)
    sums, pool = parts.sum(1).tolist(), ThreadPoolExecutor(THREADS)

    def seconds(way, passes):
        start = time.perf_counter()
        found = [*pool.map(lambda part: read_all(part.ctypes.data, lines, *way, passes), parts)]
        elapsed = time.perf_counter() - start
        assert found == [passes * each % 2**64 for each in sums]
        return elapsed / passes

    ways = [*itertools.product((1, 4, 8, 16), (0, 16, 64))]
    best = min((seconds(way, 4), way) for way in ways * 3)[1]
    return lambda: seconds(best, 32)


def write_gguf(path, model, chat):
    """Writes the model for llama.cpp: bfloat16 matrices, and the float32 norms that it requires."""
    config, writer = model.config, gguf.GGUFWriter(path, "llama")
    writer.add_file_type(gguf.LlamaFileType.MOSTLY_BF16)
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_rope_freq_base(config["rope_theta"])

    words = [chat.tokenizer.id_to_token(token) for token in range(config["vocab_size"])]
    added, kinds = chat.tokenizer.get_added_tokens_decoder(), gguf.TokenType
    merges = json.loads(chat.tokenizer.to_str())["model"]["merges"]
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(words)
    writer.add_token_types(
        [kinds.CONTROL if i in added else kinds.NORMAL for i in range(len(words))]
    )
    writer.add_token_merges([" ".join(pair) for pair in merges])
    writer.add_eos_token_id(config["eos_token_id"])
    writer.add_add_bos_token(False)

    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    for name, weight in model.weights.items():
        data, theirs = weight.numpy(), names.get_name(name, try_suffixes=[".weight"])
        if "q_proj" in name or "k_proj" in name:
            # Its rope turns neighbouring features together, and ours the two halves of a head.
            halves = data.reshape(-1, 2, config["head_dim"] // 2, data.shape[1])
            data = halves.swapaxes(1, 2).reshape(data.shape)
        if data.ndim == 1:
            writer.add_tensor(theirs, data.astype(np.float32))
        else:
            writer.add_tensor(theirs, data.view(np.uint8), raw_dtype=gguf.GGMLQuantizationType.BF16)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


class LlamaCpp:
    """One build of llama.cpp. `llama-completion` must lie beside its `llama-bench`."""

    def __init__(self, bench, weights):
        self.bench, self.options = Path(bench), ["-m", weights, "-t", THREADS]

    @staticmethod
    def programs():
        """The `llama-bench` of each build: those in $LLAMA_BENCH, or the one on the PATH."""
        named = os.environ.get("LLAMA_BENCH") or shutil.which("llama-bench")
        return named.split(os.pathsep) if named else []

    def run(self, program, *options):
        command = [self.bench.with_name(program), *map(str, [*self.options, *options])]
        done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done

    def complete(self, text, count):
        """Its greedy continuation of `text`, and the CPU features that the build uses."""
        quiet = ["-no-cnv", "--no-display-prompt", "--no-warmup"]
        done = self.run("llama-completion", "-p", text, "-n", count, "-c", 256, "--temp", 0, *quiet)
        features = re.findall(r"(\w+) = 1 \|", re.search(r"CPU : .*", done.stderr)[0])
        return done.stdout.strip(), " ".join(features)

    def seconds(self, *options):
        """The time for each token of one test of `llama-bench`, which warms up first."""
        (test,) = json.loads(self.run("llama-bench", *options, "-r", 1, "-o", "json").stdout)
        return 1 / test["avg_ts"]
