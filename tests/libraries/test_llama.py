"""docs/examples/llama.py gives the logits and the tokens that transformers gives in float32."""

import json
import runpy
import sys
from pathlib import Path

import numpy as np
import pytest

import devgraph as dg
from devgraph import lazy

pytestmark = pytest.mark.slow

EXAMPLE = str(Path(__file__).resolve().parents[2] / "docs" / "examples" / "llama.py")
llama = runpy.run_path(EXAMPLE)
ROPE = {
    "rope_type": "llama3",
    "rope_theta": 500.0,
    "factor": 8.0,
    "low_freq_factor": 1.0,
    "high_freq_factor": 4.0,
    "original_max_position_embeddings": 32,
}


@pytest.fixture
def torch():
    return pytest.importorskip("torch")


@pytest.fixture
def transformers(torch):
    return pytest.importorskip("transformers")


def their_run(transformers, torch, folder, prompt, count):
    """The `count` greedy tokens after `prompt`, and the logits that each was chosen from."""
    model = transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
    done = model.generate(
        torch.tensor([prompt]),
        max_new_tokens=count,
        do_sample=False,
        output_logits=True,
        return_dict_in_generate=True,
    )
    return done.sequences[0, len(prompt) :].tolist(), torch.cat(done.logits).numpy()


def our_logits(model, prompt, answer, capacity, dtype):
    """The logits before each token of `answer`: from a padded prompt, then a token at a time."""
    step = lazy.compile(model.logits, donate=("cache",))
    padded = np.pad(np.int32(prompt), (0, -len(prompt) % llama["PADDING"]))
    cache = model.new_cache(capacity, dtype)
    logits, cache = step(cache, padded, np.int32(0), np.int32(len(prompt) - 1))
    rows = [logits.numpy()]
    for start, token in enumerate(answer[:-1], len(prompt)):
        logits, cache = step(cache, np.int32([token]), np.int32(start), np.int32(0))
        rows.append(logits.numpy())
    return np.array(rows)


def test_smollm2_has_transformers_logits(transformers, torch):
    folder, question = llama["find"](llama["MODEL"]), "Why is the sky blue?"
    tokenizer, chat = transformers.AutoTokenizer.from_pretrained(folder), llama["Chat"](folder)
    messages = [{"role": "user", "content": question}]
    prompt = tokenizer.apply_chat_template(messages, add_generation_prompt=True, return_dict=False)
    assert chat.encode(question) == prompt
    answer, expected = their_run(transformers, torch, folder, prompt, 16)
    model = llama["load"](folder, dg.device("cpu"))
    assert {weight.dtype for weight in model.weights.values()} == {np.dtype(lazy.bfloat16)}
    logits = our_logits(model, prompt, answer, 64, lazy.float32)
    np.testing.assert_allclose(logits, expected, atol=1e-3)
    assert logits.argmax(-1).tolist() == answer

    # Each of these characters takes several tokens, and nothing is printed after the end.
    tokens = [*tokenizer.encode("🦙 鲸"), tokenizer.eos_token_id, *answer]
    pieces = [*chat.stream(tokens)]
    assert "".join(pieces) == "🦙 鲸" and pieces[0] == ""


def test_smollm2_prints_transformers_answer(transformers, torch, monkeypatch, capsys):
    folder, question = llama["find"](llama["MODEL"]), "What is the capital of France?"
    chat = llama["Chat"](folder)
    answer, _ = their_run(transformers, torch, folder, chat.encode(question), 32)
    assert answer[-1] in chat.ends
    monkeypatch.setattr(sys, "argv", ["llama.py", question, "--device=cpu", "--temperature=0"])
    runpy.run_path(EXAMPLE, run_name="__main__")
    text, _, speeds = capsys.readouterr().out.rpartition("\n\n")
    assert text == chat.tokenizer.decode(answer) and "Paris" in text
    assert f"{len(answer)} tokens of answer" in speeds


def test_a_tiny_untied_model_in_shards_matches_transformers(transformers, torch, tmp_path):
    config = transformers.LlamaConfig(
        vocab_size=97,
        hidden_size=40,
        intermediate_size=56,
        num_hidden_layers=2,
        num_attention_heads=4,
        num_key_value_heads=2,
        head_dim=16,
        rope_parameters=dict(ROPE),
        eos_token_id=None,
    )
    torch.manual_seed(0)
    theirs = transformers.LlamaForCausalLM(config)
    for weight in theirs.parameters():
        torch.nn.init.normal_(weight, mean=float(weight.ndim == 1), std=0.2)
    theirs.half().save_pretrained(tmp_path, max_shard_size="20KB")
    assert len([*tmp_path.glob("*.safetensors")]) > 1
    prompt = [*range(3, 24)]
    answer, expected = their_run(transformers, torch, tmp_path, prompt, 20)
    model = llama["load"](tmp_path, dg.device("cpu"))
    logits = our_logits(model, prompt, answer, 40, lazy.float32)
    np.testing.assert_allclose(logits, expected, atol=1e-4)

    # The last of the 20 tokens comes from the last of the 40 positions.
    def drawn(temperature, seed):
        return [*model.generate(prompt, 40, lazy.float16, temperature, top_k=3, seed=seed)]

    assert drawn(1e-6, 0) == answer
    assert drawn(5, 1) == drawn(5, 1) != drawn(5, 2)
    firsts = (model.generate(prompt, 40, lazy.float16, 5, 3, seed) for seed in range(30))
    assert set(map(next, firsts)) == set(np.argsort(expected[0])[-3:])

    # Files from before transformers 5 spell the rope's settings in this way.
    saved = json.loads((tmp_path / "config.json").read_text())
    saved["rope_scaling"] = saved.pop("rope_parameters")
    saved["rope_theta"] = saved["rope_scaling"].pop("rope_theta")
    (tmp_path / "config.json").write_text(json.dumps(saved))
    older = llama["rope_frequencies"](llama["read_config"](tmp_path))
    np.testing.assert_allclose(older[1], theirs.model.rotary_emb.inv_freq.float(), rtol=1e-3)
