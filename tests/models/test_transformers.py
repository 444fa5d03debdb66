"""The decoder against transformers. Only this file imports torch, which takes seconds."""

import numpy as np
import pytest
import torch
import transformers
from support.decoders import write_config
from transformers.models.llama.modeling_llama import LlamaRotaryEmbedding

from graphspan.models.config import read_config

torch.set_num_threads(1)

ORIGINAL = "original_max_position_embeddings"
LONGROPE = {
    "rope_type": "longrope",
    "short_factor": np.linspace(1, 1.5, 8).tolist(),
    "long_factor": np.linspace(1, 9, 8).tolist(),
    ORIGINAL: 16,
}
YARN = {"rope_type": "yarn", "factor": 4.0, ORIGINAL: 32}
SCALINGS = {
    "default": None,
    "linear": {"type": "linear", "factor": 2.5},
    "dynamic": {"type": "dynamic", "factor": 3.0},
    "llama3": {
        **{"rope_type": "llama3", "factor": 8.0, ORIGINAL: 64},
        **{"low_freq_factor": 1.0, "high_freq_factor": 4.0},
    },
    "yarn": YARN,
    "yarn-tuned": YARN | {"beta_fast": 4, "beta_slow": 0.5, "truncate": False},
    "yarn-mscale": YARN | {"mscale": 0.7, "mscale_all_dim": 1.3},
    "yarn-attention": YARN | {"attention_factor": 0.9},
    "longrope": LONGROPE,
    "longrope-factor": LONGROPE | {"factor": 2.0},
}


@pytest.mark.parametrize("scaling", SCALINGS.values(), ids=SCALINGS)
def test_rotary_tables_match(tmp_path, scaling):
    write_config(tmp_path, rope_theta=300.0, rope_scaling=scaling)
    rotary, theirs = read_config(tmp_path).rotary, transformers.AutoConfig.from_pretrained(tmp_path)
    for length in (16, 17, 128, 200):
        expected = LlamaRotaryEmbedding(theirs)(torch.zeros(1), torch.arange(length)[None])
        tables = rotary.tables(np.arange(length), np.full(length, length))
        for table, want in zip(tables, expected, strict=True):
            np.testing.assert_allclose(table, want[0, :, :8].numpy(), atol=5e-5, strict=True)


@pytest.mark.parametrize("scaling", SCALINGS.values(), ids=SCALINGS)
@pytest.mark.parametrize("kind", ["llama", "mistral", "qwen2", "qwen3"])
def test_a_config_reads_the_same_once_transformers_has_rewritten_it(tmp_path, kind, scaling):
    window = {"use_sliding_window": True, "max_window_layers": 1} if "qwen" in kind else {}
    old = write_config(tmp_path, model_type=kind, head_dim=16, rope_scaling=scaling, **window)
    config = transformers.AutoConfig.from_pretrained(old)
    config.save_pretrained(tmp_path / "new")
    assert "rope_parameters" in (tmp_path / "new" / "config.json").read_text()
    assert read_config(tmp_path / "new") == read_config(old)
    config.to_json_file(tmp_path / "new" / "config.json", use_diff=False)
    assert read_config(tmp_path / "new") == read_config(old)
