"""SmolLM2's weights in llama.cpp's format, written once into a cache outside the checkout."""

import json
import os
import subprocess
from pathlib import Path

import gguf
import ml_dtypes  # noqa: F401 (safetensors needs NumPy to know bfloat16)
import numpy as np
from safetensors.numpy import load_file

from graphspan.models.config import DecoderConfig, read_config
from graphspan.models.files import model_folder, weight_files

CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "graphspan-benchmarks")


def gguf_file(model: str, kind: str, programs: Path) -> Path:
    """`kind` is F16, or a type of llama-quantize, which makes it from F16 with its defaults."""
    folder = model_folder(model)
    # The folder's name is the Hub's revision.
    path = CACHE / f"{model.rpartition('/')[2]}-{folder.name[:8]}-{kind}.gguf"
    if not path.exists():
        CACHE.mkdir(parents=True, exist_ok=True)
        draft = path.with_suffix(".partial")
        if kind == "F16":
            _write(folder, draft)
        else:
            command = [programs / "llama-quantize", gguf_file(model, "F16", programs), draft, kind]
            subprocess.run(command, check=True, capture_output=True)
        draft.replace(path)
    return path


def _write(folder: Path, path: Path) -> None:
    config, writer = read_config(folder), gguf.GGUFWriter(path, "llama")
    _describe(writer, config)
    _add_tokenizer(writer, folder, config)
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config.num_layers)
    for file in sorted(set(weight_files(folder).values())):
        for name, value in load_file(file).items():
            if name.endswith(("q_proj.weight", "k_proj.weight")):
                # llama.cpp turns neighbouring features, and transformers the halves of a head.
                halves = value.reshape(-1, 2, config.head_dim // 2, config.hidden_size)
                value = halves.swapaxes(1, 2).reshape(value.shape)
            stored = value.astype(np.float16 if value.ndim == 2 else np.float32)
            writer.add_tensor(names.get_name(name, try_suffixes=[".weight"]), stored)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def _describe(writer: gguf.GGUFWriter, config: DecoderConfig) -> None:
    writer.add_file_type(gguf.LlamaFileType.MOSTLY_F16)
    writer.add_vocab_size(config.vocab_size)
    writer.add_context_length(config.context_length)
    writer.add_embedding_length(config.hidden_size)
    writer.add_feed_forward_length(config.intermediate_size)
    writer.add_block_count(config.num_layers)
    writer.add_head_count(config.num_heads)
    writer.add_head_count_kv(config.num_kv_heads)
    writer.add_layer_norm_rms_eps(config.norm_epsilon)
    writer.add_rope_dimension_count(config.head_dim)
    writer.add_rope_freq_base(config.rotary.frequencies[1] ** (-config.head_dim / 2))


def _add_tokenizer(writer: gguf.GGUFWriter, folder: Path, config: DecoderConfig) -> None:
    tokenizer = json.loads((folder / "tokenizer.json").read_bytes())
    ids, merges = tokenizer["model"]["vocab"], tokenizer["model"]["merges"]
    special = {token["id"] for token in tokenizer["added_tokens"]}
    kinds = gguf.TokenType
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(sorted(ids, key=ids.get))
    writer.add_token_types(
        [kinds.CONTROL if i in special else kinds.NORMAL for i in range(len(ids))]
    )
    writer.add_token_merges([pair if isinstance(pair, str) else " ".join(pair) for pair in merges])
    writer.add_eos_token_id(config.stop_tokens[0])
    writer.add_add_bos_token(False)
