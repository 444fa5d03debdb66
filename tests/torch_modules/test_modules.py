"""Inputs, outputs and state of an imported module, its errors, and `torch.compile`."""

import copy
import os
import signal

import numpy as np
import pytest
import torch
import transformers as hf
from safetensors.torch import save_model
from support import meshes
from support.clusters import wait_until
from support.torch_checks import DYNAMIC, Function, assert_close, randn
from torch import nn

import graphspan as gs

pytestmark = pytest.mark.usefixtures("fresh_graph")
BATCH = ({0: DYNAMIC},)


def start(session):
    session.run(gs.global_variables_initializer())
    return session


class Nested(nn.Module):
    def forward(self, pair, options, scale=None, *, shift):
        y = pair[0] * pair[1] + options["by"] * options["times"]
        return {"y": y + shift, "rest": [None, y.sum(), len(y)]}


def test_nested_and_keyword_inputs_and_outputs_are_named_in_order():
    x = randn(3)
    args = (x, x), {"by": x, "times": 2}
    model = gs.import_torch(Nested(), args, example_kwargs={"shift": x})
    assert list(model.inputs) == ["pair/0", "pair/1", "options/by", "shift"]
    assert list(model.outputs) == ["y", "rest/1", "rest/2"]
    feeds = dict(zip(model.inputs.values(), ([1] * 3, [2] * 3, [3] * 3, [4] * 3), strict=True))
    with gs.Session() as session:
        found = session.run(model.outputs, feeds)
    assert (found["y"].tolist(), found["rest/1"], found["rest/2"]) == ([12] * 3, 24, 3)


def tied_model():
    module = nn.Sequential(nn.Embedding(7, 4), nn.Linear(4, 4), nn.Linear(4, 7, bias=False))
    module[2].weight = module[0].weight
    module[1].bias.requires_grad_(False)
    module.register_buffer("unused", torch.ones(2, dtype=torch.bfloat16))
    module.register_buffer("unsaved", torch.ones(2), persistent=False)
    return module


def test_state_keeps_its_names_dtypes_and_ties_and_loads_back():
    module, ids = tied_model(), torch.tensor([1, 5, 1])
    before = copy.deepcopy(module.state_dict())
    model = gs.import_torch(module, ids, trainable=True)
    assert set(model.variables) == set(before)
    assert model.variables["0.weight"] is model.variables["2.weight"]
    assert [own.op.name for own in gs.trainable_variables()] == ["0.weight", "1.weight"]
    step = gs.train.GradientDescentOptimizer(0.1).minimize(gs.reduce_sum(model.outputs["output"]))
    with gs.Session() as session:
        start(session).run(step, {model.inputs["input"]: ids})
        trained = tied_model()
        trained.load_state_dict(model.state_dict(session), strict=True)
    torch.testing.assert_close(module.state_dict(), before)
    module(ids).sum().backward()
    torch.optim.SGD(module.parameters(), 0.1).step()
    torch.testing.assert_close(trained.state_dict(), module.state_dict())


def test_a_module_that_is_not_trained_needs_no_initialising_and_is_copied():
    module, x = nn.Linear(3, 2).bfloat16(), randn(4, 3).bfloat16()
    model, expected = gs.import_torch(module, (x,)), module(x).float()
    before = copy.deepcopy(module.state_dict())
    module.weight.data.zero_()
    with gs.Session() as session:
        y = session.run(model.outputs["output"], {model.inputs["input"]: x.requires_grad_()})
        torch.testing.assert_close(model.state_dict(), before)
    assert not model.variables and y.dtype == gs.bfloat16.as_numpy_dtype
    assert_close(y.astype(np.float32), expected, "y", 1e-2)


def test_batch_norm_follows_the_whole_batch_when_that_is_split_and_evaluates_with_it():
    module = nn.Sequential(nn.Conv2d(2, 3, 1), nn.BatchNorm2d(3))
    x, example = gs.placeholder(gs.float32, [None, 2, 4, 4]), randn(2, 2, 4, 4)
    bound = {"input": gs.shard(x, meshes.mesh_of(data=3).split("data"))}
    model = gs.import_torch(module, example, BATCH, True, input_map=bound)
    shared = {"input_map": bound, "variables": model.variables}
    evaluated = gs.import_torch(copy.deepcopy(module).eval(), example, BATCH, **shared)
    with meshes.session() as session:
        start(session)
        for seed in range(3):
            batch = randn(7, 2, 4, 4, seed=seed) + torch.arange(7)[:, None, None, None]
            assert_close(session.run(model.outputs["output"], {x: batch}), module(batch), "train")
        found = session.run(evaluated.outputs["output"], {x: batch})
        assert_close(found, module.eval()(batch), "eval")
        torch.testing.assert_close(model.state_dict(session), module.state_dict())


def attention_dropout(module, x):
    scores = x[None, None, :, :1] * 0
    values = torch.eye(len(x))[None, None] * len(x)
    return nn.functional.scaled_dot_product_attention(scores, scores, values, dropout_p=0.25)


@pytest.mark.parametrize("trainable", [False, True])
@pytest.mark.parametrize("module", [nn.Dropout(0.25), Function(attention_dropout)])
def test_dropout_draws_anew_in_each_step(module, trainable):
    model = gs.import_torch(module, torch.ones(64, 64), trainable=trainable)
    [x], [y] = model.inputs.values(), model.outputs.values()
    with gs.Session() as session:
        start(session)
        first, second = (session.run(y, {x: np.ones((64, 64))}) for _ in range(2))
    assert np.unique(first.round(3)) == pytest.approx([0, 1.333])
    assert (first == 0).mean() == pytest.approx(0.25, abs=0.04)
    assert ((first == 0) & (second == 0)).mean() == pytest.approx(0.25**2, abs=0.02)


def test_a_checkpoint_resumes_the_draws(tmp_path):
    model = gs.import_torch(nn.Sequential(nn.Dropout(), nn.Dropout()), randn(999), trainable=True)
    y, feeds, saver = (
        model.outputs["output"],
        {model.inputs["input"]: np.ones(999)},
        gs.train.Saver(),
    )
    with gs.Session() as session:
        start(session).run(y, feeds)
        path, expected = saver.save(session, tmp_path / "model"), session.run(y, feeds)
    assert (expected != 0).mean() == pytest.approx(0.25, abs=0.06)
    with gs.Session() as session:
        saver.restore(session, path)
        assert np.array_equal(session.run(y, feeds), expected)


def test_autocast_computes_in_bfloat16_over_float32_weights():
    module, x = nn.Sequential(nn.Linear(8, 8), nn.LayerNorm(8), nn.Linear(8, 2)), randn(4, 8)
    with torch.autocast("cpu", torch.bfloat16):
        model, expected = gs.import_torch(module, x, trainable=True), module(x)
    y, weight = model.outputs["output"], model.variables["0.weight"]
    assert (y.dtype, weight.dtype) == (gs.bfloat16, gs.float32)
    expected.sum().backward()
    with gs.Session() as session:
        [found] = start(session).run(gs.gradients(y, weight), {model.inputs["input"]: x})
    assert_close(found, module[0].weight.grad, "gradient", 3e-2)


def test_each_device_reads_its_own_part_of_a_module_on_the_meta_device(tmp_path):
    module, ids, mesh = tied_model(), torch.tensor([1, 5]), meshes.mesh_of(model=2)
    del module.unsaved
    save_model(module, tmp_path / "model.safetensors")
    with torch.device("meta"):
        empty = tied_model()
    with pytest.raises(ValueError, match="is on the meta device, and has no value; give"):
        gs.import_torch(empty, ids)
    with pytest.raises(ValueError, match=r"'unsaved' is on the meta device.*lacks it"):
        gs.import_torch(empty, ids, weights=tmp_path)
    empty.unsaved = torch.ones(2)
    shardings = {"2.weight": mesh.split("model"), "1.*": mesh.split("model")}
    model = gs.import_torch(empty, ids, weights=tmp_path, shardings=shardings)
    assert model.variables["0.weight"].sharding == mesh.split("model")
    with meshes.session() as session:
        assert not session.explain(model.variables["0.weight"].initializer).transfers
        found = start(session).run(model.outputs["output"], {model.inputs["input"]: ids})
    assert_close(found, module(ids), "y")


@pytest.mark.parametrize("kind", [hf.BertModel, hf.LlamaModel])
def test_a_meta_model_of_transformers_computes_the_buffers_that_no_file_has(kind, tmp_path):
    sizes = {"hidden_size": 8, "intermediate_size": 8, "num_attention_heads": 2, "vocab_size": 9}
    config = kind.config_class(num_hidden_layers=1, use_cache=False, **sizes)
    module, ids = kind(config).eval(), torch.tensor([[1, 5, 2]])
    module.save_pretrained(tmp_path)
    with torch.device("meta"):
        empty = kind(config).eval()
    model = gs.import_torch(empty, ids, weights=tmp_path)
    with gs.Session() as session:
        found = start(session).run(model.outputs, {model.inputs["input_ids"]: ids})
    assert_close(found["last_hidden_state"], module(ids).last_hidden_state, "y", 1e-5)
    assert all(own.is_meta for own in empty.buffers())
    empty.register_buffer("unknown", torch.ones(2, device="meta"), persistent=False)
    with pytest.raises(ValueError, match="'unknown' is on the meta device"):
        gs.import_torch(empty, ids, weights=tmp_path)


def test_weights_are_found_under_other_names(tmp_path):
    module, x, path = nn.Sequential(nn.Linear(3, 2)), randn(3), tmp_path / "old.safetensors"
    save_model(module, path)
    empty = nn.Linear(3, 2, device="meta")
    with pytest.raises(ValueError, match=r"lacks it and 'bias'.*`weight_names`.*'0.bias'"):
        gs.import_torch(empty, x, weights=path)
    names = {"weight": "0.weight", "bias": "0.bias"}
    model = gs.import_torch(empty, x, weights=path, weight_names=names)
    with gs.Session() as session:
        torch.testing.assert_close(model.state_dict(start(session)), module[0].state_dict())


def test_a_pattern_splits_only_the_axes_that_a_weight_has():
    mesh, module = meshes.mesh_of(data=2), nn.BatchNorm1d(4)
    rows = mesh.split("data")
    model = gs.import_torch(module, randn(3, 4), trainable=True, shardings={"*": rows})
    assert model.variables["running_mean"].sharding == rows
    assert model.variables["num_batches_tracked"].sharding == mesh.split()
    with pytest.raises(ValueError, match="num_batches_tracked"):
        gs.import_torch(module, randn(3, 4), shardings={"num_batches_tracked": rows})


def test_a_cache_is_refused_with_the_remedy():
    config = hf.GPT2Config(n_embd=4, n_layer=0, n_head=1, n_positions=2)
    with pytest.raises(RuntimeError, match="use_cache"):
        gs.import_torch(hf.GPT2Model(config), torch.tensor([[1]]))


def test_strides_that_move_elements_are_refused():
    with pytest.raises(ValueError, match="as_strided"):
        gs.import_torch(Function(lambda _, x: x.as_strided((2, 2), (1, 2))), randn(2, 2))


def test_a_length_that_the_trace_does_not_hold_for_fails_the_step():
    module = Function(lambda _, x: x + 1 if x.shape[0] > 4 else x)
    model = gs.import_torch(module, randn(6), BATCH)
    with gs.Session() as session:
        assert session.run(model.outputs, {model.inputs["x"]: [0] * 5})["output"].sum() == 5
        with pytest.raises(
            gs.errors.InvalidArgumentError, match="axis 0 of 'x' must be at least 5"
        ):
            session.run(model.outputs, {model.inputs["x"]: [0] * 4})


def branching(_, x):
    return x + 1 if x.shape[0] % 2 == 0 and x.shape[0] > x.shape[1] else x


def test_lengths_that_would_take_another_branch_fail_the_step():
    model = gs.import_torch(Function(branching), randn(6, 3), ({0: DYNAMIC, 1: DYNAMIC},))
    line = branching.__code__.co_firstlineno + 1
    with gs.Session() as session:
        run = session.make_callable(model.outputs["output"], [model.inputs["x"]])
        assert run(np.zeros((4, 1))).sum() == 4
        for shape in (5, 3), (4, 4):
            with pytest.raises(gs.errors.InvalidArgumentError, match=f"branch at .*py:{line}"):
                run(np.zeros(shape))


class Averaging(nn.Module):
    def __init__(self):
        super().__init__()
        for name in "assigned", "replaced", "changed":
            self.register_buffer(name, torch.ones(3))

    def forward(self, x):
        self.assigned = self.assigned / 2 + x
        self.replaced.data = self.replaced / 3 + x
        self.changed.data.mul_(0.25).add_(x.data)
        return self.assigned * self.replaced * self.changed


def test_buffers_follow_each_way_of_changing_them():
    module, x = Averaging(), randn(3)
    model = gs.import_torch(module, x)
    with gs.Session() as session:
        start(session)
        for _ in range(2):
            found = session.run(model.outputs["output"], {model.inputs["x"]: x})
            assert_close(found, module(x), "y")
        torch.testing.assert_close(model.state_dict(session), module.state_dict())


@pytest.mark.parametrize(
    "clip", [torch.no_grad()(lambda w: w.clamp_(0, 1)), lambda w: w.data.clamp_(0, 1)]
)
def test_a_trained_parameter_that_the_module_changes_is_refused(clip):
    module = Function(lambda own, x: clip(own.scale) * x, scale=nn.Parameter(randn(3)))
    with pytest.raises(ValueError, match="changes 'scale' in place"):
        gs.import_torch(module, randn(3), trainable=True)


class Lacking(nn.Module):
    def forward(self, x):
        y = torch.special.i0(x) + torch.special.i0(x + 1)
        return torch.lgamma(y)


def test_each_missing_op_is_listed_once_with_its_line(fresh_graph):
    line = Lacking.forward.__code__.co_firstlineno
    with pytest.raises(ValueError, match="unsupported ops") as caught:
        gs.import_torch(Lacking(), randn(3))
    assert str(caught.value).splitlines()[1:-1] == [
        f"  aten.i0.default: 2 uses, first at {__file__}:{line + 1}",
        f"  aten.lgamma.default: 1 use at {__file__}:{line + 2}",
    ]
    assert not fresh_graph.get_operations()


class Picking(nn.Module):
    def forward(self, ids):
        return nn.functional.embedding(ids, torch.ones(3, 2))


def test_a_failed_step_names_the_modules_line():
    model = gs.import_torch(Picking(), torch.tensor([1]))
    with gs.Session() as session, pytest.raises(gs.errors.InvalidArgumentError) as caught:
        session.run(model.outputs, {model.inputs["ids"]: [3]})
    assert f"test_modules.py:{Picking.forward.__code__.co_firstlineno + 1}" in caught.value.message


class Reversed(torch.autograd.Function):
    @staticmethod
    def forward(context, x):
        return x * 1

    @staticmethod
    def backward(context, gradient):
        return -gradient


def test_a_backward_of_the_modules_own_is_not_dropped_in_silence():
    with pytest.warns(UserWarning, match=r"autograd\.Function 'Reversed' is not imported"):
        gs.import_torch(Function(lambda _, x: Reversed.apply(x)), randn(3), trainable=True)


@pytest.mark.parametrize(
    ("options", "error", "match"),
    [
        ({"module": len}, TypeError, "takes a torch.nn.Module"),
        ({"input_map": {"x": 1.0}}, ValueError, "the module's inputs are 'input'"),
        ({"input_map": {"input": [1, 2]}}, ValueError, "convert it with cast"),
        ({"shardings": {"wieght": None}}, ValueError, "nearest names are 'weight'"),
        ({"weight_names": {"wieght": "w"}}, ValueError, "weight_names has 'wieght'"),
        ({"weights": "absent.safetensors"}, OSError, "absent.safetensors"),
    ],
)
def test_bad_arguments_are_named(options, error, match):
    with pytest.raises(error, match=match):
        gs.import_torch(**{"module": nn.Linear(3, 2), "example_args": randn(3), **options})


def test_torch_compile_runs_on_the_open_session_and_sends_weights_when_they_change():
    module = nn.Sequential(nn.Linear(3, 4), nn.BatchNorm1d(4), nn.ReLU())
    twin, compiled = copy.deepcopy(module), torch.compile(module, backend="graphspan")
    with gs.Session() as session, torch.no_grad():
        for rows in (2, 5, 7):
            torch.testing.assert_close(compiled(randn(rows, 3)), twin(randn(rows, 3)))
            for own in module, twin:
                own[0].weight.mul_(2)
        assert [own.shape for own in session.list_variables()].count((4, 3)) == 1
    torch.testing.assert_close(module.state_dict(), twin.state_dict())
    with pytest.raises(RuntimeError, match="is for inference"):
        compiled(randn(2, 3)).sum().backward()


def test_torch_compile_runs_on_a_cluster(cluster_session):
    module, x = nn.Linear(300, 200), randn(2, 300)
    with torch.no_grad():
        torch.testing.assert_close(torch.compile(module, backend="graphspan")(x), module(x))
    held = {own.shape: own.task for own in cluster_session.list_variables()}
    assert held[200, 300].startswith("/job:") and "localhost" not in held[200, 300]


@pytest.mark.slow
def test_torch_compile_sends_the_weights_again_to_a_task_that_has_restarted():
    module, x = nn.Linear(3, 2), randn(4, 3)
    compiled = torch.compile(module, backend="graphspan")

    def is_back():
        try:
            torch.testing.assert_close(compiled(x), module(x))
        except (gs.errors.UnavailableError, gs.errors.AbortedError):
            return False
        return True

    with gs.LocalCluster({"worker": 1}) as cluster, gs.Session(cluster.target), torch.no_grad():
        assert is_back()
        os.kill(cluster.tasks()[0].pid, signal.SIGKILL)
        wait_until(is_back)


def test_torch_compile_takes_the_fast_paths_of_attention():
    first = nn.TransformerEncoderLayer(8, 2, 8, batch_first=True).eval()
    second = nn.TransformerEncoderLayer(
        8, 2, 8, 0, "gelu", batch_first=True, norm_first=True
    ).eval()

    def encode(x, padding):
        x = second(first(x, src_key_padding_mask=padding), torch.ones(3, 3).triu(1).bool())
        return first.self_attn(x, x, x)

    given = randn(2, 3, 8), torch.tensor([[False, False, True], [False, True, True]])
    with gs.Session(), torch.no_grad():
        found = torch.compile(encode, backend="graphspan")(*given)
        torch.testing.assert_close(found, encode(*given))
