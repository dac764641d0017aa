"""What docs/examples/llama.py refuses. tests/libraries/test_llama.py runs it on checkpoints."""

import json
import runpy
from pathlib import Path

import pytest

import devgraph as dg

llama = runpy.run_path(str(Path(__file__).resolve().parents[2] / "docs/examples/llama.py"))


def config_with(folder, settings):
    sizes = {"model_type": "llama", "hidden_size": 8, "num_attention_heads": 2}
    (folder / "config.json").write_text(json.dumps(sizes | settings))
    return llama["read_config"](folder)


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"model_type": "gpt2"}, "model_type is 'gpt2'"),
        ({"attention_bias": True}, "attention_bias is True"),
        ({"quantization_config": {"bits": 4}}, "quantization_config is"),
        ({"rope_scaling": {"type": "linear", "factor": 2}}, "type is 'linear'"),
        ({"rope_parameters": {"rope_type": "yarn"}}, "rope_type is 'yarn'"),
    ],
)
def test_a_model_that_would_run_wrongly_is_refused(tmp_path, settings, cause):
    with pytest.raises(ValueError, match=cause):
        config_with(tmp_path, settings)


@pytest.mark.parametrize("length", [0, 5])
def test_a_prompt_must_fit_the_cache(tmp_path, length):
    model = llama["Llama"](config_with(tmp_path, {"head_dim": None}), {}, dg.device("cpu"))
    with pytest.raises(ValueError, match=f"has {length} tokens, but must have 1 to 4"):
        next(model.generate([1] * length, capacity=4))


def test_a_missing_folder_is_not_taken_for_a_name_to_download(tmp_path):
    with pytest.raises(FileNotFoundError, match="missing"):
        llama["read_config"](llama["find"](str(tmp_path / "missing")))
