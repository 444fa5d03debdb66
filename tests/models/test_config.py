"""What a config.json is read as, and what is refused. test_transformers.py checks the angles."""

import dataclasses
import json

import pytest
from support.decoders import write_config

from graphspan.models.config import read_config

FULL, SLIDING = "full_attention", "sliding_attention"
QWEN_WINDOW = {"model_type": "qwen2", "use_sliding_window": True, "sliding_window": 8}


@pytest.fixture
def read(tmp_path):
    return lambda **changes: read_config(write_config(tmp_path, **changes))


def test_absent_keys_have_the_defaults_of_transformers(read):
    config = read(num_key_value_heads=..., max_position_embeddings=..., eos_token_id=...)
    assert {key: value for key, value in vars(config).items() if key != "rotary"} == {
        **{"vocab_size": 101, "hidden_size": 64, "intermediate_size": 160, "num_layers": 2},
        **{"num_heads": 4, "num_kv_heads": 4, "head_dim": 16, "context_length": 2048},
        **dict.fromkeys(["tied_embeddings", "qkv_bias", "output_bias", "mlp_bias"], False),
        **{"qk_norm": False, "norm_epsilon": 1e-6, "windows": (None, None), "stop_tokens": (2,)},
    }
    assert config.rotary.frequencies[4] == pytest.approx(0.01)
    with pytest.raises(dataclasses.FrozenInstanceError):
        config.num_heads = 1


@pytest.mark.parametrize(
    ("changes", "expected"),
    [
        ({"attention_bias": True}, {"qkv_bias": True, "output_bias": True, "mlp_bias": False}),
        ({"mlp_bias": True, "head_dim": 6}, {"qkv_bias": False, "mlp_bias": True, "head_dim": 6}),
        ({"model_type": "qwen2"}, {"qkv_bias": True, "output_bias": False, "qk_norm": False}),
        ({"model_type": "qwen3"}, {"qkv_bias": False, "qk_norm": True, "head_dim": 128}),
        ({"model_type": "mistral", "num_key_value_heads": None}, {"num_kv_heads": 4}),
        ({"model_type": "mistral"}, {"windows": (4096, 4096)}),
        ({"model_type": "mistral", "sliding_window": None}, {"windows": (None, None)}),
        ({"model_type": "mistral", "layer_types": [SLIDING, FULL]}, {"windows": (4096, None)}),
        (QWEN_WINDOW, {"windows": (None, None)}),
        (QWEN_WINDOW | {"max_window_layers": 1}, {"windows": (None, 8)}),
        (QWEN_WINDOW | {"layer_types": [SLIDING, FULL]}, {"windows": (8, None)}),
        (
            QWEN_WINDOW | {"use_sliding_window": False, "max_window_layers": 0},
            {"windows": (None, None)},
        ),
        ({"eos_token_id": [5, 0]}, {"stop_tokens": (5, 0)}),
        ({"rope_scaling": {"type": "linear", "factor": 2}}, {"context_length": 256}),
        ({"rope_scaling": {"type": "dynamic", "factor": 3}}, {"context_length": 384}),
        ({"rope_scaling": {"type": "yarn", "factor": 4}}, {"context_length": 512}),
    ],
)
def test_the_families_are_read_into_the_same_words(read, changes, expected):
    config = read(**changes)
    assert {key: getattr(config, key) for key in expected} == expected


def test_old_and_new_spellings_agree(read):
    old = read(rope_theta=500, rope_scaling={"type": "linear", "factor": 2.0})
    assert old == read(rope_parameters={"rope_type": "linear", "factor": 2, "rope_theta": 500.0})
    assert old != read(rope_scaling={"type": "linear", "factor": 2.0})


def test_keys_that_cannot_change_the_result_are_accepted(read):
    assert read() == read(
        **{"_name_or_path": "x", "transformers_version": "4.1", "torch_dtype": "float16"},
        **{"attention_dropout": 0.1, "pad_token_id": -1, "use_cache": False, "pretraining_tp": 2},
        **{"architectures": ["LLaMAForCausalLM"], "rope_interleaved": False, "anything": None},
    )


@pytest.mark.parametrize(
    ("key", "changes"),
    [
        ("model_type", {"model_type": "gemma2"}),
        ("model_type", {"model_type": ...}),
        ("model_type", {"model_type": ["llama"]}),
        ("architectures", {"architectures": ["LlamaForSequenceClassification"]}),
        ("quantization_config", {"quantization_config": {"quant_method": "gptq"}}),
        ("auto_map", {"auto_map": {"AutoModel": "own.Model"}}),
        ("hidden_act", {"hidden_act": "gelu"}),
        ("final_logit_softcapping", {"final_logit_softcapping": 30.0}),
        ("rope_interleaved", {"rope_interleaved": True}),
        ("partial_rotary_factor", {"partial_rotary_factor": 0.5}),
        ("sliding_window", {"sliding_window": 8}),
        ("sliding_window", {"model_type": "mistral", "sliding_window": 0}),
        ("sliding_window", QWEN_WINDOW | {"sliding_window": 0}),
        ("attention_bias", {"model_type": "mistral", "attention_bias": True}),
        ("mlp_bias", {"model_type": "qwen3", "mlp_bias": True}),
        ("layer_types", QWEN_WINDOW | {"layer_types": [FULL, "linear_attention"]}),
        ("layer_types", QWEN_WINDOW | {"layer_types": [FULL]}),
        ("layer_types", {"model_type": "qwen3", "layer_types": [FULL, SLIDING]}),
        ("hidden_size", {"hidden_size": ...}),
        ("hidden_size", {"hidden_size": "64"}),
        ("num_hidden_layers", {"num_hidden_layers": True}),
        ("num_key_value_heads", {"num_key_value_heads": 3}),
        ("head_dim", {"head_dim": 7}),
        ("rms_norm_eps", {"rms_norm_eps": float("nan")}),
        ("tie_word_embeddings", {"tie_word_embeddings": "false"}),
        ("eos_token_id", {"eos_token_id": "</s>"}),
        ("rope_theta", {"rope_theta": 1}),
        ("rope_scaling", {"rope_scaling": "linear"}),
        ("rope_scaling", {"rope_scaling": {"type": "default"}, "rope_parameters": {}}),
        ("rope_scaling.type", {"rope_scaling": {"type": "mrope"}}),
        ("rope_scaling.factor", {"rope_scaling": {"type": "linear"}}),
        ("rope_scaling.factor", {"rope_scaling": {"factor": 2}}),
        ("rope_scaling.factor", {"rope_scaling": {"type": "yarn", "factor": 0.5}}),
        ("rope_scaling.alpha", {"rope_scaling": {"type": "dynamic", "factor": 1, "alpha": 9}}),
        ("rope_scaling.short_factor", {"rope_scaling": {"type": "longrope", "short_factor": [1]}}),
        ("rope_parameters.rope_type", {"rope_parameters": {"rope_type": "proportional"}}),
        ("rope_parameters.full_attention", {"rope_parameters": {FULL: {"rope_theta": 5}}}),
    ],
)
def test_anything_else_is_refused_by_its_key(read, key, changes):
    with pytest.raises(ValueError, match=rf"config\.json: '{key}' is .*, but "):
        read(**changes)


def test_the_generation_config_has_the_last_word_on_stop_tokens(read, tmp_path):
    (tmp_path / "generation_config.json").write_text('{"eos_token_id": [7, 9], "top_k": 20}')
    assert read(eos_token_id=3).stop_tokens == (7, 9)
    (tmp_path / "generation_config.json").write_text("{}")
    assert read(eos_token_id=3).stop_tokens == (3,)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_config_saved_on_windows_reads_the_same(read, tmp_path, encoding):
    expected, path = read(), tmp_path / "config.json"
    path.write_text(json.dumps(json.loads(path.read_text()), indent=1), encoding, newline="\r\n")
    assert read_config(tmp_path) == expected


@pytest.mark.parametrize("text", ["", '{"a": 1,}', "[]"])
def test_a_file_that_is_no_json_object_is_named(tmp_path, text):
    (tmp_path / "config.json").write_text(text)
    with pytest.raises(ValueError, match=r"config\.json .*JSON"):
        read_config(tmp_path)
