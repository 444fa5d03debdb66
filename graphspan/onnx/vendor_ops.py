"""Definitions of the ops from outside ONNX that graphspan converts. Exporters use them freely.

They list only what the converters implement. A node that uses anything else is refused by its name.
"""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from onnx import NodeProto, helper
from onnx.defs import OpSchema


class _Definition(NamedTuple):
    # Names in order. "?" ends one that may be left out, and "!" one that must be.
    inputs: str
    outputs: str
    attributes: str = ""
    # Attributes that may be there only with this value, which is their default.
    fixed: Mapping[str, Any] = {}


_SKIP_OUTPUTS = "output mean! inv_std_var! input_skip_bias_sum?"
_MICROSOFT = {
    "Attention": _Definition(
        "input weights bias? mask_index? past! attention_bias? past_sequence_length!",
        "output present!",
        "num_heads scale mask_filter_value qkv_hidden_sizes unidirectional",
        {"do_rotary": 0, "rotary_embedding_dim": 0, "past_present_share_buffer": 0},
    ),
    "BiasGelu": _Definition("A B", "C"),
    "CDist": _Definition("A B", "C", "metric"),
    "EmbedLayerNormalization": _Definition(
        "input_ids segment_ids? word_embedding position_embedding segment_embedding? gamma beta "
        "mask? position_ids?",
        "output mask_index? embedding_sum?",
        "epsilon mask_index_type",
    ),
    "FastGelu": _Definition("X bias?", "Y"),
    "FusedMatMul": _Definition(
        "A B", "Y", "alpha transA transB", {"transBatchA": 0, "transBatchB": 0}
    ),
    "GatherBlockQuantized": _Definition(
        "data indices scales zero_points?", "output", "bits block_size gather_axis quantize_axis"
    ),
    "Gelu": _Definition("X", "Y"),
    "GroupQueryAttention": _Definition(
        "query key? value? past_key? past_value? seqlens_k total_sequence_length cos_cache? "
        "sin_cache? position_ids? attention_bias? head_sink! k_scale! v_scale! q_norm_weight! "
        "k_norm_weight! query_seqlens!",
        "output present_key? present_value? output_qk!",
        "num_heads kv_num_heads scale softcap causal local_window_size do_rotary "
        "rotary_interleaved",
        {
            **{"smooth_softmax": 0, "qk_output": 0, "sliding_window_cache": 0},
            **{"k_quant_type": b"NONE", "v_quant_type": b"NONE", "kv_cache_bit_width": 0},
        },
    ),
    "MatMulNBits": _Definition(
        "A B scales zero_points? g_idx! bias?",
        "Y",
        "K N bits block_size accuracy_level",
        {"weight_prepacked": 0},
    ),
    "MultiHeadAttention": _Definition(
        "query key value bias? key_padding_mask? attention_bias? past_key? past_value? "
        "past_sequence_length! cache_indirection!",
        "output present_key? present_value? qk!",
        "num_heads scale mask_filter_value unidirectional",
    ),
    "MurmurHash3": _Definition("X", "Y", "positive seed"),
    "QuickGelu": _Definition("X", "Y", "alpha"),
    "RotaryEmbedding": _Definition(
        "input position_ids cos_cache sin_cache",
        "output",
        "interleaved num_heads rotary_embedding_dim",
        {"is_packed_batching": 0, "scale": 1.0},
    ),
    "SkipLayerNormalization": _Definition("input skip gamma beta? bias?", _SKIP_OUTPUTS, "epsilon"),
    "SkipSimplifiedLayerNormalization": _Definition(
        "input skip gamma bias?", _SKIP_OUTPUTS, "epsilon"
    ),
    "Tokenizer": _Definition("X", "Y", "mark mincharnum pad_value separators tokenexp"),
}
_DEFINITIONS = {("com.microsoft", name): own for name, own in _MICROSOFT.items()}
# onnxruntime puts these in ONNX's own domain, the first also in the opsets before ONNX had it.
_DEFINITIONS["", "LayerNormalization"] = _Definition(
    "X Scale B?", "Y Mean? InvStdDev?", "axis epsilon stash_type"
)
_DEFINITIONS["", "SimplifiedLayerNormalization"] = _Definition(
    "X scale", "Y inv_std_var!", "axis epsilon", {"stash_type": 1}
)


def vendor_schema(op_type: str, domain: str) -> OpSchema | None:
    """The op's inputs and outputs, if it is one of these. Its converter checks the rest."""
    if (definition := _DEFINITIONS.get((domain, op_type))) is None:
        return None
    inputs, outputs = (list(map(_parameter, names.split())) for names in definition[:2])
    types: list[tuple[str, list[str], str]] = [(own.name, [], "") for own in (*inputs, *outputs)]
    return OpSchema(op_type, domain, 1, inputs=inputs, outputs=outputs, type_constraints=types)


def _parameter(marked: str) -> OpSchema.FormalParameter:
    name, options = marked.rstrip("?!"), OpSchema.FormalParameterOption
    option = options.Single if name == marked else options.Optional
    return OpSchema.FormalParameter(name, name, param_option=option)


def unsupported_parts(node: NodeProto, domain: str) -> Iterator[str]:
    """Yield what a node of one of these ops has that its converter would not heed."""
    if (definition := _DEFINITIONS.get((domain, node.op_type))) is None:
        return
    for side, given, names in (
        ("input", node.input, definition.inputs),
        ("output", node.output, definition.outputs),
    ):
        for own, name in zip(given, names.split(), strict=False):
            if own and name.endswith("!"):
                yield f"the {side} {name[:-1]}"
    for attribute in node.attribute:
        name = attribute.name
        if name in definition.fixed and not attribute.ref_attr_name:
            if (value := helper.get_attribute_value(attribute)) != definition.fixed[name]:
                yield f"{name}={value.decode(errors='replace') if type(value) is bytes else value}"
        elif name not in definition.attributes.split():
            yield f"the attribute {name}"
