"""The decoder against transformers. Only this file imports torch, which takes seconds."""

import ml_dtypes
import numpy as np
import pytest
import torch
import transformers
from support.decoders import SMOLLM, random_tokens, write_config, write_model
from transformers.models.llama.modeling_llama import LlamaRotaryEmbedding

import graphspan as gs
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


QWEN_WINDOW = {"use_sliding_window": True, "sliding_window": 6, "max_window_layers": 1}
# Three workers outnumber TINY's two heads of keys, and neither two nor three divide its columns.
FAMILIES = {
    "llama": {"stored": ml_dtypes.bfloat16, "shards": 3, "tie_word_embeddings": True},
    "mistral": {
        **{"model_type": "mistral", "stored": np.float16, "sliding_window": 5},
        **{"num_attention_heads": 5, "num_key_value_heads": 5, "head_dim": 12},
    },
    "qwen2": {
        **{"model_type": "qwen2", "intermediate_size": 102, **QWEN_WINDOW},
        **{"hidden_size": 72, "num_attention_heads": 9, "num_key_value_heads": 3},
    },
    "qwen3": {
        **{"model_type": "qwen3", "stored": ml_dtypes.bfloat16, "head_dim": 24},
        **{"attention_bias": True, "num_key_value_heads": 1, "rms_norm_eps": 0.01},
    },
    "llama-biased": {"attention_bias": True, "mlp_bias": True, "vocab_size": 103},
}
PROMPT, NEW_TOKENS = random_tokens(11), 12


def reference(folder, prompt, count):
    """transformers' greedy tokens in float32, and its logits for the prompt followed by them."""
    model = transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
    with torch.no_grad():
        given = torch.tensor([prompt])
        whole = model.generate(given, attention_mask=given >= 0, max_new_tokens=count)
        return whole[0, len(prompt) :].tolist(), model(whole).logits[0].numpy()


def check(session, folder, workers, prompt, expected):
    tokens, logits = expected
    with gs.models.load_decoder(folder, session, gs.Mesh({"model": workers})) as decoder:
        actual = decoder.logits(prompt + tokens)
        np.testing.assert_allclose(actual, logits, atol=1e-4 * abs(logits).max(), strict=True)
        assert list(decoder.generate(prompt, len(tokens))) == tokens


@pytest.mark.parametrize("workers", [pytest.param(n, marks=pytest.mark.slow) for n in (1, 2)] + [3])
@pytest.mark.parametrize("changes", FAMILIES.values(), ids=FAMILIES)
def test_each_family_gives_the_same_logits_and_tokens(session, tmp_path, changes, workers):
    write_model(tmp_path, **changes)
    check(session, tmp_path, workers, PROMPT, reference(tmp_path, PROMPT, NEW_TOKENS))


@pytest.mark.parametrize("name", ["linear", "dynamic", "llama3", "yarn", "longrope"])
def test_each_scaling_does_too(session, tmp_path, name):
    """Dynamic and longrope scaling change their angles at 16 tokens, which is after the prompt."""
    length = 16 if name == "dynamic" else 128
    write_model(
        tmp_path, rope_scaling=SCALINGS[name], rope_theta=300.0, max_position_embeddings=length
    )
    check(session, tmp_path, 2, PROMPT, reference(tmp_path, PROMPT, NEW_TOKENS))


def test_a_prompt_of_several_chunks_does_too(session, tmp_path):
    write_model(tmp_path, model_type="qwen2", max_position_embeddings=1024, **QWEN_WINDOW)
    prompt = random_tokens(600)
    check(session, tmp_path, 2, prompt, reference(tmp_path, prompt, 4))


def test_a_folder_that_transformers_saved_does_too(session, tmp_path):
    old, new = write_model(tmp_path / "old", **FAMILIES["qwen3"]), tmp_path / "new"
    transformers.AutoModelForCausalLM.from_pretrained(old).save_pretrained(
        new, max_shard_size="50KB"
    )
    assert len(list(new.glob("*.safetensors"))) > 1
    check(session, new, 2, PROMPT, reference(old, PROMPT, NEW_TOKENS))


@pytest.fixture(scope="module")
def smollm():
    chat = [{"role": "user", "content": "Why is the sky blue?"}]
    prompt = gs.models.Tokenizer(SMOLLM).encode_chat(chat)
    theirs = transformers.AutoTokenizer.from_pretrained(SMOLLM)
    assert prompt == theirs.apply_chat_template(chat, add_generation_prompt=True)["input_ids"]
    return prompt, reference(SMOLLM, prompt, 16)


@pytest.mark.parametrize("workers", [pytest.param(n, marks=pytest.mark.slow) for n in (1, 3)] + [2])
def test_a_real_model_does_too(session, smollm, workers):
    check(session, SMOLLM, workers, *smollm)
