"""A decoder's shape, from the `config.json` of a Hugging Face folder."""

import fnmatch
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from graphspan.models.rotary import Rotary, read_rotary
from graphspan.models.settings import Settings, is_integer, read_json


@dataclass(frozen=True)
class DecoderConfig:
    """The sizes and options of a decoder, in the same words for every family."""

    vocab_size: int
    hidden_size: int
    intermediate_size: int
    num_layers: int
    num_heads: int
    num_kv_heads: int
    head_dim: int
    context_length: int
    """The most tokens in a sequence, prompt included."""
    norm_epsilon: float
    tied_embeddings: bool
    qkv_bias: bool
    output_bias: bool
    """Whether attention's output projection has a bias."""
    mlp_bias: bool
    qk_norm: bool
    """Whether each head's query and key are RMS-normalised before they are rotated."""
    windows: tuple[int | None, ...]
    """For each layer, how many tokens a token attends to, itself included; None for all."""
    stop_tokens: tuple[int, ...]
    rotary: Rotary


class _Family(NamedTuple):
    """The class that transformers has for a `model_type`, and its values for absent keys."""

    architecture: str
    context_length: int
    num_kv_heads: int | None = None
    head_dim: int | None = None
    stop_tokens: tuple[int, ...] = ()


_FAMILIES = {
    "llama": _Family("LlamaForCausalLM", 2048, stop_tokens=(2,)),
    "mistral": _Family("MistralForCausalLM", 131_072, num_kv_heads=8, stop_tokens=(2,)),
    "qwen2": _Family("Qwen2ForCausalLM", 32_768, num_kv_heads=32),
    "qwen3": _Family("Qwen3ForCausalLM", 32_768, num_kv_heads=32, head_dim=128),
}
_DEFAULT_WINDOW, _DEFAULT_FULL_LAYERS = 4096, 28

# Options of related models, each with the values that leave these four families as they are.
_NEUTRAL: dict[str, list[Any]] = {
    "hidden_act": ["silu", "swish"],
    "add_cross_attention": [False],
    "is_causal": [True],
    "is_encoder_decoder": [False],
    "pruned_heads": [{}],
    "rope_interleaved": [False],
    "use_mrope": [False],
}

# Keys that cannot change the logits: bookkeeping, training, and transformers' own ways to run a
# model and to sample from it, which its older releases wrote into every config.
_HARMLESS = """
    _* *_version *_token_id *dropout* *_pdrop dtype torch_dtype name_or_path model_name
    tokenizer_class is_llama_config transformers.js_config unsloth_* initializer_range init_std
    pretraining_tp gradient_checkpointing use_cache cache_implementation attn_implementation
    use_flash_attention* max_sequence_length chunk_size_feed_forward is_decoder tie_encoder_decoder
    original_max_position_embeddings cross_attention_hidden_size
    return_dict* output_attentions output_hidden_states output_scores output_past torchscript
    use_bfloat16 tf_legacy_loss id2label label2id num_labels problem_type finetuning_task prefix
    task_specific_params max_length min_length do_sample early_stopping num_beams num_beam_groups
    temperature top_k top_p typical_p *_penalty *no_repeat_ngram_size bad_words_ids
    num_return_sequences remove_invalid_values *suppress_tokens
""".split()  # noqa: SIM905


def read_config(folder: str | os.PathLike[str]) -> DecoderConfig:
    """Read a model's `config.json`, and the end tokens of its `generation_config.json`.

    Raises ValueError, with the key's name, for anything that the decoder would not compute.
    """
    path = Path(folder, "config.json")
    config = Settings(path, read_json(path))
    kind = config.choice("model_type", _FAMILIES)
    family = _FAMILIES[kind]
    config.get(
        "architectures",
        lambda names: str(names).lower() in ("[]", str([family.architecture.lower()])),
        f'["{family.architecture}"]; nothing else is supported',
        [],
    )
    if "quantization_config" in config:
        raise config.refusal(
            "quantization_config",
            "quantised files are not supported; load the original model with int8 or int4 weights",
        )
    for key, values in _NEUTRAL.items():
        config.choice(key, values, values[0])

    hidden_size, num_layers = config.integer("hidden_size"), config.integer("num_hidden_layers")
    num_heads, num_kv_heads, head_dim = _heads(config, family, hidden_size)
    length = config.integer("max_position_embeddings", family.context_length, minimum=2)
    rotary = read_rotary(config, head_dim, length)
    qkv_bias, output_bias, mlp_bias = _biases(config, kind)
    result = DecoderConfig(
        vocab_size=config.integer("vocab_size"),
        hidden_size=hidden_size,
        intermediate_size=config.integer("intermediate_size"),
        num_layers=num_layers,
        num_heads=num_heads,
        num_kv_heads=num_kv_heads,
        head_dim=head_dim,
        context_length=rotary.context_length,
        norm_epsilon=config.number("rms_norm_eps", 1e-6),
        tied_embeddings=config.flag("tie_word_embeddings"),
        qkv_bias=qkv_bias,
        output_bias=output_bias,
        mlp_bias=mlp_bias,
        qk_norm=kind == "qwen3",
        windows=_windows(config, kind, num_layers),
        stop_tokens=_stop_tokens(config, family, path.with_name("generation_config.json")),
        rotary=rotary,
    )
    config.refuse_unread(
        f"graphspan's {kind} has no such setting. If it does not change what the model computes, "
        "remove it from a copy of the folder",
        harmless=lambda key: any(fnmatch.fnmatchcase(key, pattern) for pattern in _HARMLESS),
    )
    return result


def _heads(config: Settings, family: _Family, hidden_size: int) -> tuple[int, int, int]:
    heads, key = config.integer("num_attention_heads"), "num_key_value_heads"
    kv_heads = config.integer(key, heads if config.is_null(key) else family.num_kv_heads or heads)
    if heads % kv_heads:
        raise config.refusal(key, f"it must divide 'num_attention_heads', which is {heads}")
    head_dim = config.integer("head_dim", family.head_dim or hidden_size // heads)
    if head_dim % 2 or not head_dim:
        raise config.refusal("head_dim", f"a head's features turn in pairs, and it has {head_dim}")
    return heads, kv_heads, head_dim


def _biases(config: Settings, kind: str) -> tuple[bool, bool, bool]:
    """Those of the query, key and value projections, of attention's output, and of the MLP."""
    mlp = config.flag("mlp_bias") if kind == "llama" else config.choice("mlp_bias", [False], False)
    if kind in ("llama", "qwen3"):
        attention = config.flag("attention_bias")
        return attention, attention, bool(mlp)
    always = kind == "qwen2"
    config.choice("attention_bias", [always], always)
    return always, False, False


def _windows(config: Settings, kind: str, num_layers: int) -> tuple[int | None, ...]:
    window, full_layers = None, 0
    if kind != "llama" and not config.is_null("sliding_window"):
        window = config.integer("sliding_window", _DEFAULT_WINDOW, minimum=int(kind == "mistral"))
    if kind.startswith("qwen"):
        full_layers = config.integer("max_window_layers", _DEFAULT_FULL_LAYERS, minimum=0)
        if not config.flag("use_sliding_window"):
            window = None
        elif window == 0:
            raise config.refusal("sliding_window", "it must be an integer of at least 1")
    full, sliding = "full_attention", "sliding_attention"
    allowed = [full, sliding] if window else [full]
    types = config.get(
        "layer_types",
        lambda x: isinstance(x, list) and len(x) == num_layers and all(t in allowed for t in x),
        f"{' or '.join(allowed)} for each of the {num_layers} layers"
        + ("" if window else ", since no sliding window is in use"),
        [full if layer < full_layers else sliding for layer in range(num_layers)],
    )
    return tuple(window if own == sliding else None for own in types)


def _stop_tokens(config: Settings, family: _Family, generation: Path) -> tuple[int, ...]:
    def listed(value: Any) -> list[Any]:
        return value if isinstance(value, list) else [value]

    def valid(value: Any) -> bool:
        return all(is_integer(token, 0) for token in listed(value))

    key = "eos_token_id"
    sources = [Settings(generation, read_json(generation))] if generation.exists() else []
    for source in [*sources, config]:
        if key in source:
            return tuple(listed(source.get(key, valid, "a token id or a list of them")))
    return () if config.is_null(key) else family.stop_tokens
