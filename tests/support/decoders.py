"""Tiny decoders with random weights, written as Hugging Face folders."""

import json

import numpy as np
import tokenizers
from safetensors.numpy import save_file

SMOLLM = "HuggingFaceTB/SmolLM2-135M-Instruct"
WORD, START, END = 256, 257, 258  # The ids of `write_tokenizer` that are no bytes.
TINY = {
    "model_type": "llama",
    "vocab_size": 101,
    "hidden_size": 64,
    "intermediate_size": 160,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "max_position_embeddings": 128,
    "eos_token_id": None,
}


def write_config(folder, **changes):
    """TINY with these keys changed, and without those given as `...`."""
    config = {key: value for key, value in (TINY | changes).items() if value is not ...}
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "config.json").write_text(json.dumps(config, indent=2))
    return folder


def tensor_shapes(config):
    """Worked out here from the JSON, so that a fault in the product's reader cannot hide."""
    kind, hidden, inner = config["model_type"], config["hidden_size"], config["intermediate_size"]
    heads = config["num_attention_heads"]
    head_dim = config.get("head_dim", hidden // heads)
    queries, keys = heads * head_dim, config["num_key_value_heads"] * head_dim
    attention_bias, mlp_bias = config.get("attention_bias"), config.get("mlp_bias")
    projections = {
        "self_attn.q_proj": (queries, hidden, attention_bias or kind == "qwen2"),
        "self_attn.k_proj": (keys, hidden, attention_bias or kind == "qwen2"),
        "self_attn.v_proj": (keys, hidden, attention_bias or kind == "qwen2"),
        "self_attn.o_proj": (hidden, queries, attention_bias),
        "mlp.gate_proj": (inner, hidden, mlp_bias),
        "mlp.up_proj": (inner, hidden, mlp_bias),
        "mlp.down_proj": (hidden, inner, mlp_bias),
    }
    layer = {"input_layernorm.weight": (hidden,), "post_attention_layernorm.weight": (hidden,)}
    for name, (rows, columns, biased) in projections.items():
        layer[f"{name}.weight"] = (rows, columns)
        if biased:
            layer[f"{name}.bias"] = (rows,)
    if kind == "qwen3":
        layer |= {f"self_attn.{name}_norm.weight": (head_dim,) for name in "qk"}
    table = (config["vocab_size"], hidden)
    shapes = {"model.embed_tokens.weight": table, "model.norm.weight": (hidden,)}
    if not config.get("tie_word_embeddings"):
        shapes["lm_head.weight"] = table
    for index in range(config["num_hidden_layers"]):
        shapes |= {f"model.layers.{index}.{name}": shape for name, shape in layer.items()}
    return shapes


def write_model(folder, stored=np.float32, shards=1, **changes):
    """The weights are large enough that every one of them, and every position, shows."""
    write_config(folder, **changes)
    rng, tensors = np.random.default_rng(0), {}
    for name, shape in tensor_shapes(json.loads((folder / "config.json").read_text())).items():
        noise = rng.standard_normal(shape, np.float32)
        value = noise * 1.5 / shape[1] ** 0.5 if len(shape) == 2 else noise / 4 + ("norm" in name)
        tensors[name] = value.astype(stored)
    if shards == 1:
        save_file(tensors, folder / "model.safetensors", {"format": "pt"})
        return folder
    files = {
        name: f"model-{index % shards + 1:05}-of-{shards:05}.safetensors"
        for index, name in enumerate(tensors)
    }
    for file in set(files.values()):
        own = {name: value for name, value in tensors.items() if files[name] == file}
        save_file(own, folder / file, {"format": "pt"})
    index = {"metadata": {}, "weight_map": files}
    (folder / "model.safetensors.index.json").write_text(json.dumps(index))
    return folder


def random_tokens(count, seed=0, vocab_size=TINY["vocab_size"]):
    return np.random.default_rng(seed).integers(vocab_size, size=count).tolist()


def write_tokenizer(folder, **settings):
    """A token for each byte, in the style of SentencePiece, and then "▁a", "<s>" and "</s>"."""
    vocabulary = {f"<0x{byte:02X}>": byte for byte in range(256)} | {"▁a": 256}
    tokenizer = tokenizers.Tokenizer(tokenizers.models.BPE(vocabulary, [], byte_fallback=True))
    tokenizer.add_special_tokens(["<s>", "</s>"])
    tokenizer.post_processor = tokenizers.processors.TemplateProcessing(
        single="<s> $A", special_tokens=[("<s>", START)]
    )
    steps = tokenizers.decoders
    tokenizer.decoder = steps.Sequence(
        [steps.Replace("▁", " "), steps.ByteFallback(), steps.Fuse(), steps.Strip(" ", 1, 0)]
    )
    tokenizer.enable_truncation(4)
    tokenizer.save(str(folder / "tokenizer.json"))
    special = {"bos_token": "<s>", "eos_token": {"content": "</s>"}}
    (folder / "tokenizer_config.json").write_text(json.dumps(special | settings))
    return folder
