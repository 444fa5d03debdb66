"""Published models give what onnxruntime gives."""

from pathlib import Path

import numpy as np
import onnx
import pytest
from huggingface_hub import hf_hub_download
from support import meshes
from support.onnx_models import assert_agrees, feeds_for, normal, reference, run, save

import graphspan as gs

LIGHT = Path(onnx.__file__).parent / "backend" / "test" / "data" / "light"


def minilm(name="model"):
    return hf_hub_download("Xenova/all-MiniLM-L6-v2", f"onnx/{name}.onnx")


def tokens(batch, length):
    rng = np.random.default_rng(length)
    ids = rng.integers(1000, 30000, (batch, length))
    mask = np.arange(length) < rng.integers(length // 2 + 1, length + 1, (batch, 1))
    return {"input_ids": ids, "attention_mask": mask * 1, "token_type_ids": ids * 0}


def test_minilm_at_several_batch_sizes_and_lengths():
    assert_agrees(minilm(), tokens(1, 1), tokens(1, 12), tokens(5, 33), tokens(2, 128))


@pytest.mark.slow
def test_minilm_as_onnxruntimes_optimizer_fuses_it(tmp_path):
    from onnxruntime.transformers import optimizer

    fused = optimizer.optimize_model(minilm(), "bert", 12, 384, opt_level=0).model
    wanted = {"Attention", "BiasGelu", "EmbedLayerNormalization", "SkipLayerNormalization"}
    assert {node.op_type for node in fused.graph.node if node.domain} == wanted
    assert_agrees(save(fused, tmp_path / "fused.onnx"), tokens(3, 12))


def test_quantized_minilm_is_as_near_to_the_float_model_as_on_onnxruntime():
    # A last bit can round an activation to another integer, so elements cannot be compared.
    inputs, quantized = tokens(3, 20), minilm("model_quantized")
    [[exact]], [[theirs]] = reference(minilm(), inputs), reference(quantized, inputs)
    [[ours]] = run(quantized, inputs)
    assert ours.dtype == exact.dtype
    assert np.linalg.norm(ours - exact) < 1.1 * np.linalg.norm(theirs - exact)
    assert np.corrcoef(ours.ravel(), exact.ravel())[0, 1] > 0.97


def test_minilm_keeps_its_names_and_shapes_and_can_be_fine_tuned(fresh_graph):
    model = gs.import_onnx(minilm(), trainable=True)
    hidden = model.outputs["last_hidden_state"]
    assert hidden.shape.as_list() == [None, None, 384]
    assert model.input_dims["input_ids"] == ("batch_size", "sequence_length")
    assert (
        fresh_graph.get_operation_by_name("encoder/layer.0/attention/self/Softmax").type
        == "Softmax"
    )
    loss = gs.reduce_mean(gs.square(hidden[:, 0] - 1))
    assert None not in gs.gradients(loss, list(model.variables.values()))
    step, feeds = (
        gs.train.GradientDescentOptimizer(0.01).minimize(loss),
        feeds_for(model, tokens(2, 6)),
    )
    with gs.Session() as session:
        session.run(gs.global_variables_initializer())
        losses = [session.run([loss, step], feeds)[0] for _ in range(3)]
    assert losses[2] < losses[1] < losses[0]


def with_random_weights(name):
    """The graph with seeded weights in place of its constant ones, and its logits as an output."""
    model, rng = onnx.load(LIGHT / f"light_{name}.onnx"), np.random.default_rng(0)
    # Residual sums grow by themselves. Elsewhere the weights make up for what each ReLU drops.
    graph, gain = model.graph, 0.7 if name in ("resnet50", "shufflenet") else 2
    stored = {tensor.name: onnx.numpy_helper.to_array(tensor) for tensor in graph.initializer}
    roles = {name: (n.op_type, at) for n in graph.node for at, name in enumerate(n.input)}
    for node in [node for node in graph.node if node.op_type == "ConstantOfShape"]:
        shape, role = stored[node.input[0]], roles[node.output[0]]
        if role in [("BatchNormalization", 1), ("BatchNormalization", 4), ("Unsqueeze", 0)]:
            value = rng.uniform(0.8, 1.1, shape)
        else:
            terms = max(shape[1:].prod(), 100 if len(shape) == 1 else 1)
            value = rng.standard_normal(shape, np.float32) * np.sqrt(gain / terms)
        graph.initializer.append(onnx.numpy_helper.from_array(np.float32(value), node.output[0]))
        graph.node.remove(node)
    graph.output.add(name=graph.node[-1].input[0])
    model.ir_version = 4
    return model


@pytest.mark.parametrize(
    "name",
    [
        *("resnet50", "inception_v1", "inception_v2"),
        *(
            pytest.param(name, marks=pytest.mark.slow)
            for name in ("bvlc_alexnet", "densenet121", "shufflenet", "squeezenet")
        ),
    ],
)
def test_image_classifiers_with_random_weights(name, tmp_path):
    model = with_random_weights(name)
    path = save(model, tmp_path / "model.onnx")
    stored = {tensor.name for tensor in model.graph.initializer}
    [key] = [info.name for info in model.graph.input if info.name not in stored]
    images = [{key: normal(1, 3, 224, 224, seed=seed) * (seed + 1)} for seed in range(2)]
    [_, first], [_, second] = assert_agrees(path, *images)
    assert np.abs(first - second).max() > 1e-2, "the input hardly matters, so this proves little"


def collectives_when_split(path, inputs, *axes):
    """Their kinds, with one annotation on the first input. The results have to stay the same."""
    [expected], (key, value) = run(path, inputs), next(iter(inputs.items()))
    with gs.Graph().as_default(), meshes.session() as session:
        fed = gs.placeholder(value.dtype, [None] * value.ndim)
        model = gs.import_onnx(
            path, input_map={key: gs.shard(fed, meshes.mesh_of(m=2).split(*axes))}
        )
        feeds = {fed if name == key else model.inputs[name]: x for name, x in inputs.items()}
        outputs = list(model.outputs.values())
        for ours, theirs in zip(session.run(outputs, feeds), expected, strict=True):
            np.testing.assert_allclose(ours, theirs, atol=1e-4)
        plan = session.explain(outputs, feeds)
    assert min(load.busy_s for load in plan.devices) > 0.3 * sum(d.busy_s for d in plan.devices)
    assert len(plan.devices) == 2
    return meshes.kinds(plan)


def test_minilm_stays_split_by_its_batch():
    assert collectives_when_split(minilm(), tokens(5, 12), "m") == set()


def test_a_convolutional_network_stays_split_by_its_rows(tmp_path):
    path = save(with_random_weights("squeezenet"), tmp_path / "model.onnx")
    kinds = collectives_when_split(path, {"data_0": normal(1, 3, 224, 224)}, None, None, "m")
    assert kinds == {"halo exchange", "all-reduce"}


@pytest.mark.slow
def test_a_speech_synthesizer():
    path = hf_hub_download(
        "rhasspy/piper-voices", "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"
    )
    phonemes = np.random.default_rng(0).integers(1, 100, (1, 30))
    without_noise = np.float32([0, 1, 0])
    assert_agrees(path, {"input": phonemes, "input_lengths": [30], "scales": without_noise})
