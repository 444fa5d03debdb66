"""Modules that no one worker has room for."""

import pytest
import torch
from safetensors.torch import save_model
from support.torch_checks import randn

import graphspan as gs

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("fresh_graph")]
# Each layer has 1 MiB of weights.
WIDTH, LIMIT = 512, 24 << 20


@pytest.fixture(scope="module")
def target():
    with gs.LocalCluster({"worker": gs.JobSpec(tasks=2, memory_limit=LIMIT)}) as cluster:
        yield cluster.target


def layers(count):
    torch.manual_seed(0)
    return torch.nn.Sequential(*[torch.nn.Linear(WIDTH, WIDTH) for _ in range(count)])


def test_torch_compile_spreads_the_weights_under_automatic_placement(target):
    module = layers(32)
    compiled = torch.compile(module, backend="graphspan")
    config = gs.ConfigProto(isolate_session_state=True, auto_placement=gs.AutoPlacement())
    with gs.Session(target, config=config) as session, torch.no_grad():
        for x in randn(4, WIDTH), randn(6, WIDTH):
            torch.testing.assert_close(compiled(x), module(x))
        assert len({own.task for own in session.list_variables()}) == 2


def first_losses(target, folder, x, *weight_axes):
    with torch.device("meta"):
        empty = layers(10)
    mesh, config = gs.Mesh({"data": 2}), gs.ConfigProto(isolate_session_state=True)
    with gs.Graph().as_default(), gs.Session(target, config=config) as session:
        fed = gs.placeholder(gs.float32, x.shape)
        model = gs.import_torch(
            empty,
            x,
            trainable=True,
            input_map={"input": gs.shard(fed, mesh.split("data"))},
            shardings={"*": mesh.split(*weight_axes)},
            weights=folder,
        )
        loss = gs.reduce_mean((model.outputs["output"] - 1) ** 2)
        step = gs.train.AdamWOptimizer(1e-3).minimize(loss)
        session.run(gs.global_variables_initializer())
        return [session.run([loss, step], {fed: x})[0] for _ in range(3)]


def test_weights_and_slots_that_exceed_a_worker_train_if_they_are_split(target, tmp_path):
    module, x, expected = layers(10), randn(300, WIDTH), []
    save_model(module, tmp_path / "model.safetensors")
    optimizer = torch.optim.AdamW(module.parameters(), 1e-3)
    for _ in range(3):
        optimizer.zero_grad()
        (loss := (module(x) - 1).square().mean()).backward()
        optimizer.step()
        expected.append(loss.item())
    assert first_losses(target, tmp_path, x, "data") == pytest.approx(expected, rel=1e-4)
    with pytest.raises(gs.errors.ResourceExhaustedError):
        first_losses(target, tmp_path, x)
