"""Whole models of onnxruntime's ops decode as they do there, on one device and on a mesh."""

import json
from pathlib import Path

import ml_dtypes
import numpy as np
import onnxruntime
import pytest
from huggingface_hub import hf_hub_download
from numpy.testing import assert_allclose, assert_array_equal
from safetensors.numpy import load_file
from support import meshes
from support.onnx_contrib import Llama, Weight, write_node
from support.onnx_models import assert_agrees, feeds_for, normal, reference, save

import graphspan as gs

CONFIG = {"hidden_size": 256, "num_attention_heads": 8, "num_key_value_heads": 4}
CONFIG |= {"num_hidden_layers": 2, "max_position_embeddings": 32}
CONFIG |= {"rms_norm_eps": 1e-5, "rope_theta": 100.0}


def random_tensors():
    shapes = {"model.embed_tokens": (100, 256), "model.norm": (256,)}
    for layer in "model.layers.0", "model.layers.1":
        shapes |= {f"{layer}.{own}_layernorm": (256,) for own in ("input", "post_attention")}
        shapes |= {f"{layer}.self_attn.{own}_proj": (256, 256) for own in "qo"}
        shapes |= {f"{layer}.self_attn.{own}_proj": (128, 256) for own in "kv"}
        shapes |= {f"{layer}.mlp.{own}_proj": (1280, 256) for own in ("gate", "up")}
        shapes[f"{layer}.mlp.down_proj"] = 256, 1280
    return {
        f"{name}.weight": normal(*shape, seed=seed) / np.sqrt(np.prod(shape[1:]))
        for seed, (name, shape) in enumerate(shapes.items())
    }


def shardings_on(mesh):
    return {
        "*.o_proj.codes": mesh.split(None, "model"),
        "*.down_proj.codes": mesh.split(None, "model"),
        "*.codes": mesh.split("model"),
    }


def on_onnxruntime(path):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    session = onnxruntime.InferenceSession(path, options)
    return lambda feeds: session.run(None, feeds)


def stepping(session, model):
    outputs = list(model.outputs.values())
    return lambda feeds: session.run(outputs, feeds_for(model, feeds))


@pytest.mark.parametrize(
    ("devices", "dtype", "symmetric", "external"),
    [
        (1, "f4", True, False),
        (1, "f2", False, True),
        (2, "f4", False, True),
        (3, "f4", True, False),
    ],
)
def test_a_llama_decodes_as_on_onnxruntime(
    fresh_graph, tmp_path, devices, dtype, symmetric, external
):
    llama, prompts = Llama(random_tensors(), CONFIG, dtype, symmetric), [[5, 9, 2], [7, 7, 1]]
    path = save(llama.model, tmp_path / "model.onnx", save_as_external_data=external)
    shardings = shardings_on(meshes.mesh_of(model=devices)) if devices > 1 else {}
    model = gs.import_onnx(path, shardings=shardings)
    with meshes.session() as session:
        ours = llama.decode(stepping(session, model), prompts, 3)
    theirs = llama.decode(on_onnxruntime(path), prompts, 3)
    assert_allclose(ours, theirs, 0, 1e-4 if dtype == "f4" else 3e-2, strict=True)


def test_each_worker_holds_half_of_the_weights_and_only_activations_cross(
    cluster, fresh_graph, tmp_path
):
    llama = Llama(random_tensors(), CONFIG, symmetric=False)
    path = save(llama.model, tmp_path / "model.onnx", save_as_external_data=True)
    model = gs.import_onnx(path, shardings=shardings_on(gs.Mesh({"model": 2})))
    outputs, plans = list(model.outputs.values()), []

    def step(feeds):
        plans.append(session.explain(outputs, feeds_for(model, feeds)))
        return session.run(outputs, feeds_for(model, feeds))

    with gs.Session(cluster.target) as session:
        ours = llama.decode(step, [[5, 9, 2]], 3, room=8)
    assert_allclose(ours, llama.decode(on_onnxruntime(path), [[5, 9, 2]], 3), 0, 1e-4)
    assert [collective.kind for collective in plans[-1].collectives] == ["all-reduce"] * 4
    assert max(transfer.wire_bytes for transfer in plans[-1].transfers) == 256 * 4
    # Each block has 16 bytes of codes, 4 of a scale, and 1 of a zero point.
    blocks = sum(x.size for x in random_tensors().values() if x.ndim == 2) // 32
    least, most = sorted(load.weight_bytes for load in plans[-1].devices)
    assert 21 * blocks / 2 <= least <= most < 0.6 * 21 * blocks


@pytest.mark.parametrize("kind", ["int4", "uint8"])
def test_a_table_of_codes_is_split_by_rows_and_only_those_asked_for_cross(
    fresh_graph, tmp_path, kind
):
    values = np.random.default_rng(0).integers(-8, 8, (4000, 64 if kind == "int4" else 32))
    table, scales = Weight(values.astype(getattr(ml_dtypes, kind, kind))), Weight(normal(4000, 2))
    node = "GatherBlockQuantized", table, np.int64([[3999, 0, 2000]]), scales
    feeds = write_node(path := tmp_path / "model.onnx", *node, block_size=32)
    model = gs.import_onnx(path, shardings={"x[02]": meshes.mesh_of(model=2).split("model")})
    with meshes.session() as session:
        assert_array_equal(stepping(session, model)(feeds), reference(path, feeds)[0], strict=True)
        plan = session.explain(model.outputs["y"], feeds_for(model, feeds))
    assert max(transfer.wire_bytes for transfer in plan.transfers) < 1000
    assert max(load.weight_bytes for load in plan.devices) < 0.51 * 4000 * (32 + 8)


def test_a_branch_reads_quantised_weights_from_outside(write):
    text = """g (bool c, int64[N] ids) => (y) {
        y = If(c) <then_branch = t () => (r) {
            x = com.microsoft.GatherBlockQuantized<block_size = 32>(table, ids, steps)
            r = com.microsoft.MatMulNBits<K = 32, N = 2, block_size = 16>(x, codes, scales, zeros)
        }, else_branch = e () => (r) { r = Identity(steps) }>
    }"""
    weights = {"table": normal(3, 32).astype(ml_dtypes.int4), "steps": normal(3, 1)}
    weights |= {"codes": np.arange(32, dtype="u1").reshape(2, 2, 8), "scales": normal(4)}
    path = write(text, 21, zeros=np.uint8([0x37, 0xA1]), **weights)
    assert_agrees(path, {"c": True, "ids": [2, 0]}, {"c": False, "ids": [1]})


def test_training_leaves_scales_and_angles_alone(fresh_graph, tmp_path):
    llama = Llama(random_tensors(), CONFIG | {"num_hidden_layers": 1})
    model = gs.import_onnx(save(llama.model, tmp_path / "model.onnx"), trainable=True)
    assert {name.rpartition(".")[2] for name in model.variables} == {
        *("embed_tokens", "input_layernorm", "post_attention_layernorm", "norm")
    }
    assert None not in gs.gradients(model.outputs["logits"], list(model.variables.values()))


@pytest.mark.slow
@pytest.mark.timeout(600)
@pytest.mark.parametrize("workers", [1, 2])
@pytest.mark.parametrize(("dtype", "tolerance"), [("f4", 2e-3), ("f2", 0.25)])
def test_smollm2_in_int4_gives_onnxruntimes_tokens(
    cluster, fresh_graph, tmp_path, dtype, tolerance, workers
):
    config, weights = (
        hf_hub_download("HuggingFaceTB/SmolLM2-135M-Instruct", name)
        for name in ("config.json", "model.safetensors")
    )
    llama = Llama(load_file(weights), json.loads(Path(config).read_text()), dtype)
    path, prompts = save(llama.model, tmp_path / "model.onnx"), [[504, 3575, 282, 4649, 314]]
    shardings = shardings_on(gs.Mesh({"model": 2})) if workers > 1 else {}
    model = gs.import_onnx(path, shardings=shardings)
    with gs.Session(cluster.target) as session:
        ours = llama.decode(stepping(session, model), prompts, 16, room=32)
    theirs = llama.decode(on_onnxruntime(path), prompts, 16)
    assert_array_equal(ours.argmax(-1), theirs.argmax(-1))
    assert_allclose(ours, theirs, 0, tolerance)
