"""Training an imported transformer on real workers."""

import copy
import functools
import os
import random
import signal
import subprocess
import sys

import pytest
import torch
import transformers as hf
from support import meshes
from support.clusters import wait_until
from support.manual import ROOT
from support.torch_checks import Function, assert_close, randn

import graphspan as gs

PRIVATE = gs.ConfigProto(isolate_session_state=True)
STEPS, WARM_UP, RATE = 20, 4, 0.01


def bert(dropout):
    torch.manual_seed(0)
    sizes = {
        "hidden_size": 16,
        "num_hidden_layers": 2,
        "num_attention_heads": 2,
        "intermediate_size": 24,
    }
    rates = {"hidden_dropout_prob": dropout, "attention_probs_dropout_prob": dropout}
    return hf.BertForMaskedLM(
        hf.BertConfig(vocab_size=40, max_position_embeddings=8, **sizes, **rates)
    )


def batch(step):
    ids = randn(5, 6, seed=step % 3).mul(99).long() % 40
    return {"input_ids": ids, "labels": ids.where(ids % 4 > 0, -100)}


class Trainer:
    def __init__(self, module, *weight_axes, **options):
        mesh = gs.Mesh({"data": 2})
        self.fed = {key: gs.placeholder(gs.int64, x.shape) for key, x in batch(0).items()}
        split = {key: gs.shard(x, mesh.split("data")) for key, x in self.fed.items()}
        shardings = {"*": mesh.split(*weight_axes)}
        self.model = gs.import_torch(
            module, batch(0), None, True, input_map=split, shardings=shardings, **options
        )
        self.loss, self.count = self.model.outputs["loss"], gs.train.get_or_create_global_step()
        decay = functools.partial(gs.train.cosine_decay, RATE, decay_steps=STEPS - WARM_UP)
        optimizer = gs.train.AdamWOptimizer(gs.train.linear_warmup(decay, self.count, WARM_UP))
        gradients, variables = zip(*optimizer.compute_gradients(self.loss), strict=True)
        clipped, _ = gs.clip_by_global_norm(gradients, 0.5, sum_duplicates=True)
        self.update = optimizer.apply_gradients(zip(clipped, variables, strict=True), self.count)

    def step(self, session, number):
        feeds = {self.fed[key]: x for key, x in batch(number).items()}
        return session.run([self.loss, self.update], feeds)[0]


@pytest.mark.parametrize(("axes", "recompute"), [((), ()), (("data",), "bert.encoder.layer.*")])
def test_twenty_steps_of_adamw_follow_pytorch(axes, recompute, cluster, fresh_graph):
    module = bert(0.0)
    trainer, trained = Trainer(module, *axes, recompute=recompute), copy.deepcopy(module)
    with gs.Session(cluster.target, config=PRIVATE) as session:
        session.run(gs.global_variables_initializer())
        losses = [trainer.step(session, number) for number in range(STEPS)]
        trained.load_state_dict(trainer.model.state_dict(session), strict=True)
    norms = [own for own in fresh_graph.get_operations() if own.type == "gs.LayerNorm"]
    assert len(norms) == 6 + 4 * bool(recompute)

    optimizer, expected = torch.optim.AdamW(module.parameters(), RATE), []
    schedule = hf.get_cosine_schedule_with_warmup(optimizer, WARM_UP, STEPS)
    for number in range(STEPS):
        optimizer.zero_grad()
        (loss := module(**batch(number)).loss).backward()
        torch.nn.utils.clip_grad_norm_(module.parameters(), 0.5)
        optimizer.step()
        schedule.step()
        expected.append(loss.item())
    assert losses == pytest.approx(expected, rel=1e-4) and losses[-1] < 0.8 * losses[0]
    torch.testing.assert_close(
        trained(**batch(0)).logits, module(**batch(0)).logits, atol=1e-3, rtol=0
    )


@pytest.mark.slow
def test_dropout_masks_do_not_depend_on_how_the_weights_lie(cluster, fresh_graph):
    losses = []
    for axes in (), ("data",):
        with gs.Graph().as_default(), gs.Session(cluster.target, config=PRIVATE) as session:
            trainer = Trainer(bert(0.3), *axes)
            session.run(gs.global_variables_initializer())
            losses.append([trainer.step(session, number) for number in range(3)])
    assert losses[0] == pytest.approx(losses[1], rel=1e-4)


@pytest.mark.parametrize("rows", [2, 512])
def test_split_weights_are_gathered_one_at_a_time_if_the_batch_is_larger(
    cluster, fresh_graph, rows
):
    layers = 4
    module = torch.nn.Sequential(*[torch.nn.Linear(200, 200, bias=False) for _ in range(layers)])
    mesh, x = gs.Mesh({"data": 2}), gs.placeholder(gs.float32, [rows, 200])
    # Its sum arrives after every weight has.
    centred = gs.shard(x, mesh.split("data"))
    centred -= gs.reduce_mean(centred, 0)
    options = {"input_map": {"input": centred}, "shardings": {"*": mesh.split("data")}}
    model = gs.import_torch(module, (randn(rows, 200),), trainable=True, **options)
    step = gs.train.GradientDescentOptimizer(0.1).minimize(gs.nn.l2_loss(model.outputs["output"]))
    metadata = gs.RunMetadata()
    with gs.Session(cluster.target, config=PRIVATE) as session:
        session.run(gs.global_variables_initializer())
        options = gs.RunOptions(output_partition_graphs=True)
        session.run(step, {x: randn(rows, 200)}, options, metadata)
        plan = session.explain(step)
    if rows == 2:
        assert sum(own.wire_bytes for own in plan.collectives) < 200 * 200 * 4
        return
    for partition in metadata.partition_graphs:
        ops = [node.op for node in partition.node]
        order = [op for op in ops if op in ("gs.AllGather", "MatMul")]
        assert order[: 2 * layers] == ["gs.AllGather", "MatMul"] * layers
        counts = [ops.count(op) for op in ("gs.AllGather", "gs.ReduceScatter", "gs.AllReduce")]
        assert counts == [2 * layers - 1, layers, 1]


def _head_on_first_tokens(own, x):
    return own.head(own.norm(own.body(x))[:, 0]).tanh()


def _transposed(own, x):
    return own.norm(x @ own.body.weight.T) @ own.head.weight.T


def _gated(own, x):
    hidden = own.body(x)
    return own.head(torch.nn.functional.silu(hidden) * hidden)


@pytest.mark.parametrize(
    ("forward", "autocast"),
    [(_head_on_first_tokens, False), (_transposed, False), (_gated, False), (_gated, True)],
)
def test_only_weights_travel_if_they_are_split_like_a_larger_batch(forward, autocast, fresh_graph):
    torch.manual_seed(0)
    layers = {"body": torch.nn.Linear(48, 48), "head": torch.nn.Linear(48, 48)}
    module, x = Function(forward, norm=torch.nn.LayerNorm(48), **layers), randn(4, 9, 48)
    mesh, fed = meshes.mesh_of(data=2), gs.placeholder(gs.float32, x.shape)
    split = mesh.split("data")
    options = {"input_map": {"x": gs.shard(fed, split)}, "shardings": {"*": split}}
    with torch.autocast("cpu", torch.bfloat16, enabled=autocast):
        model = gs.import_torch(module, x, trainable=True, **options)
        module(x).float().square().sum().backward()
    loss = gs.reduce_sum(gs.cast(model.outputs["output"], gs.float32) ** 2)
    weights = [model.variables[f"{name}.weight"] for name in layers]
    step = gs.train.GradientDescentOptimizer(1).minimize(loss, var_list=weights)
    with meshes.session() as session:
        session.run(gs.global_variables_initializer())
        plan = session.explain(step)
        session.run(step, {fed: x})
        for layer, found in zip(layers.values(), session.run(weights), strict=True):
            wanted = layer.weight - layer.weight.grad
            assert_close(found, wanted, "weight", 3e-2 if autocast else 1e-4)
    large = {own.kind for own in plan.collectives if own.wire_bytes >= x.nbytes / 4}
    gathered = [own for own in plan.collectives if own.kind == "all-gather"]
    assert large == {"all-gather", "reduce-scatter"}
    assert {"body.weight", "head.weight"} <= {own.name.partition("/")[0] for own in gathered}
    # The gradient needs the results of these too, and does not keep them.
    again = [own.type for own in fresh_graph.get_operations() if own.name.endswith("_again")]
    assert ("Mul" in again) == (forward is _gated)


@pytest.mark.slow
def test_training_under_random_kills_ends_with_the_same_weights(fresh_graph, tmp_path):
    trainer, saver = Trainer(bert(0.1), "data"), gs.train.Saver()
    initializer, rng = gs.global_variables_initializer(), random.Random(0)
    doomed = set(rng.sample(range(4, STEPS), 3))
    with gs.LocalCluster({"worker": 2}) as cluster, gs.Session(cluster.target) as session:
        session.run(initializer)
        for number in range(STEPS):
            trainer.step(session, number)
        expected, number, failures = trainer.model.state_dict(session), 0, 0
        session.run(initializer)
        while number < STEPS:
            try:
                if number % 3 == 0:
                    saver.save(session, tmp_path / "model", number)
                if number in doomed:
                    doomed.remove(number)
                    os.kill(rng.choice(cluster.tasks()).pid, signal.SIGKILL)
                trainer.step(session, number)
                number += 1
            except (gs.errors.UnavailableError, gs.errors.AbortedError):
                failures += 1
                wait_until(functools.partial(is_restored, saver, session, tmp_path))
                number = int(session.run(trainer.count))
        assert failures == 3
        torch.testing.assert_close(trainer.model.state_dict(session), expected, atol=0, rtol=0)


def is_restored(saver, session, folder):
    try:
        saver.restore(session, gs.train.latest_checkpoint(folder))
    except gs.errors.UnavailableError:
        return False
    return True


@pytest.mark.slow
def test_the_example_learns():
    command = [sys.executable, ROOT / "examples" / "fine_tune.py"]
    lines = subprocess.check_output(command, text=True).splitlines()
    assert [line.split(":")[0].strip() for line in lines[-3:]] == ["cooking", "sport", "computers"]
