"""The order of a data-parallel step: gradients travel early, and large tensors are made late."""

import numpy as np
import pytest

import graphspan as gs

TASKS = ["/job:worker/task:0", "/job:worker/task:1", "/job:ps/task:0"]
LAYERS = 3


@pytest.mark.parametrize(
    ("tasks", "prepare", "clips"),
    [(2, gs.identity, False), (2, gs.transpose, True), (3, gs.transpose, False)],
    ids=["plain", "prepared first and clipped", "three tasks"],
)
def test_each_layers_gradient_is_sent_before_the_next_is_begun(
    cluster_session, tasks, prepare, clips
):
    mesh = gs.Mesh({"data": tasks}, TASKS[:tasks])
    x = gs.placeholder(gs.float32, [6, 200])
    weights = [gs.Variable(gs.ones([200, 200]), sharding=mesh.split()) for _ in range(LAYERS)]
    y = gs.shard(x, mesh.split("data"))
    for weight in [prepare(weight) for weight in weights]:
        y = gs.tanh(y @ weight)
    grads = gs.gradients(gs.reduce_mean(y), weights)
    if clips:
        grads, _ = gs.clip_by_global_norm(grads, 1.0)
    step = gs.train.AdamWOptimizer().apply_gradients(zip(grads, weights, strict=True))
    cluster_session.run(gs.global_variables_initializer())
    metadata, options = gs.RunMetadata(), gs.RunOptions(output_partition_graphs=True)
    cluster_session.run(step, {x: np.ones(x.shape)}, options, metadata)

    assert len(metadata.partition_graphs) == tasks
    expected = ["TanhGrad", *["_Send"] * (tasks - 1)] * LAYERS + ["_Recv"]
    for partition in metadata.partition_graphs:
        order = [node.op for node in partition.node if node.op in expected]
        assert order[: len(expected)] == expected


def test_a_mask_is_widened_only_when_its_layer_is_due(cluster_session):
    mesh = gs.Mesh({"data": 2}, TASKS[:2])
    x, masks = gs.placeholder(gs.float32, [200, 200]), gs.placeholder(gs.bool, [LAYERS, 200, 200])
    y = gs.shard(x, mesh.split("data"))
    y -= gs.reduce_mean(y, 0)  # The layers wait for this sum, and the masks do not.
    for layer in range(LAYERS):
        y = gs.tanh(y * gs.cast(gs.shard(masks[layer], mesh.split("data")), gs.float32))
    metadata, options = gs.RunMetadata(), gs.RunOptions(output_partition_graphs=True)
    cluster_session.run(y, {x: np.ones(x.shape), masks: np.ones(masks.shape)}, options, metadata)
    for partition in metadata.partition_graphs:
        order = [node.op for node in partition.node if node.op in ("Cast", "Tanh")]
        assert order == ["Cast", "Tanh"] * LAYERS
