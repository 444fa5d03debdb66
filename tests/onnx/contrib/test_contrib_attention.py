"""onnxruntime's attention and rotary embedding give what they give there."""

import numpy as np
import pytest
from support.onnx_contrib import Weight, write_node
from support.onnx_models import normal, reference, run

import graphspan as gs

ANGLES = normal(20, 8, seed=9) * 3
COS, SIN = Weight(np.cos(ANGLES)), Weight(np.sin(ANGLES))
GROUPED = {"num_heads": 4, "kv_num_heads": 2, "outputs": "y key value"}


@pytest.mark.parametrize("interleaved", [0, 1])
@pytest.mark.parametrize("positions", [[5], [[0, 1, 2], [7, 3, 19]]])
@pytest.mark.parametrize(
    ("shape", "attributes"),
    [
        ((2, 3, 64), {}),
        ((2, 4, 3, 16), {"scale": 1.0}),
        ((2, 3, 48), {"num_heads": 2, "rotary_embedding_dim": 16}),
    ],
)
def test_rotary_embedding(agrees, shape, attributes, positions, interleaved):
    inputs = normal(*shape), np.int64(positions), COS, SIN
    agrees("RotaryEmbedding", *inputs, interleaved=interleaved, **attributes)


def grouped(count, room, lengths, depth=16, dtype="f4"):
    """The inputs for `count` new tokens, after which the examples have these lengths."""
    batch = len(lengths)
    new = [normal(batch, count, n * depth, seed=seed) for seed, n in enumerate([4, 2, 2])]
    past = [normal(batch, 2, room or 0, depth, seed=seed) for seed in (3, 4)]
    floats = [x.astype(dtype) for x in (*new, *past)]
    floats[3:] = [None, None] if room is None else floats[3:]
    return [*floats, np.int32(lengths) - 1, np.int32(max(lengths))]


STEPS = {
    "no past": (5, None, [5, 5]),
    "empty past": (5, 0, [5, 5]),
    "one token": (1, 6, [7, 7]),
    "uneven pasts": (1, 6, [3, 7]),
    "later prompt": (3, 4, [7]),
    "room to spare": (1, 9, [4, 6]),
}


@pytest.mark.parametrize("step", STEPS)
@pytest.mark.parametrize(
    "attributes",
    [
        {},
        {"do_rotary": 1, "scale": 0.5, "softcap": 2.0},
        {"do_rotary": 1, "rotary_interleaved": 1, "local_window_size": 2},
        {"causal": 0, "smooth_softmax": 0},
    ],
)
def test_group_query_attention(agrees, step, attributes):
    agrees("GroupQueryAttention", *grouped(*STEPS[step]), COS, SIN, **GROUPED, **attributes)


@pytest.mark.parametrize("step", ["empty past", "uneven pasts", "later prompt", "room to spare"])
def test_packed_heads_that_turn_in_part_with_given_positions_and_a_bias(agrees, step):
    count, _, lengths = STEPS[step]
    inputs = grouped(*STEPS[step], depth=32)
    inputs[:3] = np.concatenate(inputs[:3], -1), None, None
    positions = np.arange(count) + np.int64([[9], [2]])[: len(lengths)]
    bias = normal(len(lengths), 1, count, max(lengths))
    inputs += [COS, SIN, positions, bias]
    agrees("GroupQueryAttention", *inputs, do_rotary=1, softcap=3.0, **GROUPED)


def test_group_query_attention_in_float16(agrees):
    agrees("GroupQueryAttention", *grouped(1, 6, [7, 5], dtype="f2"), tolerance=2e-3, **GROUPED)


def test_the_tokens_of_a_padded_prompt_are_those_of_the_prompt(tmp_path):
    node = "GroupQueryAttention", *grouped(5, 0, [3, 5]), COS, SIN
    feeds = write_node(path := tmp_path / "node.onnx", *node, do_rotary=1, **GROUPED)
    for ours, theirs in zip(run(path, feeds)[0], reference(path, feeds)[0], strict=True):
        np.testing.assert_allclose(ours[0, ..., :3, :], theirs[0, ..., :3, :], atol=1e-5)
        np.testing.assert_allclose(ours[1], theirs[1], atol=1e-5)


def test_a_length_that_the_past_does_not_have_fails_the_step(tmp_path):
    node = "GroupQueryAttention", *grouped(1, 3, [6])
    feeds = write_node(tmp_path / "node.onnx", *node, **GROUPED)
    with pytest.raises(gs.errors.InvalidArgumentError, match="5 rows of a past of 3"):
        run(tmp_path / "node.onnx", feeds)


@pytest.mark.parametrize(
    ("problem", "more", "attributes"),
    [
        ("with the input head_sink", [None] * 4 + [normal(4)], {}),
        ("with smooth_softmax=1", [], {"smooth_softmax": 1}),
        ("with k_quant_type=PER_TENSOR", [], {"k_quant_type": "PER_TENSOR"}),
        ("with the output output_qk", [], {"outputs": "y key value scores"}),
        ("do_rotary needs cos_cache", [], {"do_rotary": 1}),
        ("local_window_size must be", [], {"local_window_size": 0}),
        ("cannot be cut into 5 heads", [], {"num_heads": 5}),
    ],
)
def test_grouped_attention_that_is_not_implemented_is_refused(refused, problem, more, attributes):
    refused(problem, "GroupQueryAttention", *grouped(1, 3, [4]), *more, **GROUPED | attributes)


PADDINGS = {
    "none": lambda keys: None,
    "lengths": lambda keys: np.int32([keys, 2]),
    "keys": lambda keys: np.int32(np.arange(keys) % [[2], [3]] == 0),
    "pairs": lambda keys: np.int32(normal(2, 3, keys) > 0) | np.int32(np.arange(keys) == 0),
}


@pytest.mark.parametrize("padding", PADDINGS)
@pytest.mark.parametrize("form", ["plain", "causal", "past", "split"])
def test_multi_head_attention(agrees, form, padding):
    count = 3 if form in ("causal", "past") else 5
    inputs = [normal(2, 3, 16), normal(2, count, 16, seed=1), normal(2, count, 16, seed=2)]
    if form == "split":
        inputs[1:] = (x.reshape(2, 2, count, 8) for x in inputs[1:])
    past = [normal(2, 2, 4, 8, seed=seed) for seed in (3, 4) if form == "past"]
    keys, outputs = count + 4 * bool(past), "y key value" if past else "y"
    inputs += [normal(48), PADDINGS[padding](keys), normal(1, 2, 3, keys), *past]
    causal = int(count == 3)
    agrees("MultiHeadAttention", *inputs, num_heads=2, unidirectional=causal, outputs=outputs)


def test_a_mask_adds_its_filter_value_to_scores_of_a_given_scale(agrees):
    inputs = normal(2, 3, 16), normal(2, 5, 16), normal(2, 5, 8), None, PADDINGS["keys"](5)
    agrees("MultiHeadAttention", *inputs, num_heads=2, scale=0.1, mask_filter_value=-1.0)


@pytest.mark.parametrize("padding", PADDINGS)
@pytest.mark.parametrize(
    "attributes", [{"unidirectional": 1}, {"qkv_hidden_sizes": [20, 20, 8], "scale": 0.1}]
)
def test_attention_with_its_projections(agrees, attributes, padding):
    inputs = normal(2, 3, 6), Weight(normal(6, 48) / 3), Weight(normal(48)), PADDINGS[padding](3)
    agrees("Attention", *inputs, num_heads=2, **attributes)


def test_other_forms_are_refused(refused):
    x, positions = normal(2, 3, 16), np.int64([0])
    refused("lacks the input key", "MultiHeadAttention", x, None, x, num_heads=2)
    shared = x, x, x, None, None, None, x, x, np.int32([1])
    refused("with the input past_sequence_length", "MultiHeadAttention", *shared, num_heads=2)
    refused("is_packed_batching=1", "RotaryEmbedding", x, positions, COS, SIN, is_packed_batching=1)
    refused("needs num_heads", "RotaryEmbedding", x, positions, COS, SIN, rotary_embedding_dim=16)
