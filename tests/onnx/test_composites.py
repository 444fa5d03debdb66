"""Attention and layer normalisation are one node each, also with open dimensions."""

import pytest
from support.onnx_models import assert_agrees, normal

import graphspan as gs


def types_in(path):
    gs.import_onnx(path)
    types = [node.type for node in gs.get_default_graph().get_operations()]
    return [name for name in types if name not in ("Placeholder", "Const", "Identity")]


def test_rms_normalization_and_rotary_embedding_are_the_decoders_ops(write, fresh_graph):
    text = """g (float[N, 3, 8] x, float[8] scale, float[N, 3, 2] cos) => (y) {
        [norm] z = RMSNormalization(x, scale)
        y = RotaryEmbedding<num_heads = 2>(z, cos, cos)
    }"""
    gs.import_onnx(write(text, 23))
    assert {"gs.RmsNorm", "gs.RotaryEmbedding"} <= {op.type for op in fresh_graph.get_operations()}


def test_a_block_imports_as_two_nodes(write):
    path = write(
        """g (float[B, 4, T, 8] x, float[B, 2, T, 8] kv) => (float[B, 4, T, 8] y) {
            mixed = Attention<is_causal = 1>(x, kv, kv)
            y = LayerNormalization(mixed, gains, gains)
        }""",
        23,
        gains=normal(8),
    )
    assert types_in(path) == ["gs.Attention", "gs.LayerNorm"]
    assert_agrees(path, *({"x": normal(2, 4, n, 8), "kv": normal(2, 2, n, 8)} for n in (1, 200)))


@pytest.mark.parametrize("opset", [23, 24])
def test_joined_heads_with_a_cache_and_a_mask_of_open_lengths(write, opset):
    path = write(
        """g (float[B, T, 8] x, float[B, 2, P, 4] past, float[T, S] mask) => (y, keys, values) {
            y, keys, values = Attention<q_num_heads = 2, kv_num_heads = 2, is_causal = 1>(
                x, x, x, mask, past, past
            )
        }""",
        opset,
    )
    assert types_in(path).count("gs.Attention") == 1
    assert_agrees(path, {"x": normal(2, 3, 8), "past": normal(2, 2, 5, 4), "mask": normal(3, 8)})
