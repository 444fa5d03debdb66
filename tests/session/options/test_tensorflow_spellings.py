"""Options and device settings, written in the other ways that TensorFlow accepts."""

import warnings

import pytest

import graphspan as gs
from graphspan.config.runtime import Runtime, runtime


@pytest.fixture
def new_runtime(fresh_graph, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    monkeypatch.setattr(runtime, "__dict__", vars(Runtime()))


def test_nested_options_may_be_dicts_and_enum_values_names():
    config = gs.ConfigProto(
        graph_options={
            "optimizer_options": {"opt_level": "L0", "global_jit_level": "OFF"},
            "rewrite_options": {"constant_folding": "OFF"},
        }
    )
    assert config.graph_options == gs.GraphOptions(
        optimizer_options=gs.OptimizerOptions(opt_level=-1, global_jit_level=-1),
        rewrite_options=gs.RewriterConfig(constant_folding=2),
    )
    assert gs.ConfigProto(graph_options={}).HasField("graph_options")
    assert gs.RunOptions(trace_level="FULL_TRACE").trace_level == 3
    with pytest.raises(ValueError, match=r"opt_level cannot be 'OFF'.*'L0' \(-1\), 'L1' \(0\)$"):
        gs.OptimizerOptions(opt_level="OFF")
    with pytest.raises(ValueError, match="RewriterConfig has no field 'folding'"):
        gs.GraphOptions(rewrite_options={"folding": "OFF"})


@pytest.mark.parametrize("name", ["timeout", "FULL_TRACE"])
def test_constants_are_not_fields(name):
    with pytest.raises(AttributeError, match=r"has timeout_in_ms, output_partition_graphs, trace_"):
        setattr(gs.RunOptions(), name, 1)


def test_options_with_constants_can_be_copied_from():
    rewrites = gs.RewriterConfig()
    rewrites.CopyFrom(gs.RewriterConfig(shape_optimization="ON"))
    assert rewrites.shape_optimization == 1


@pytest.mark.parametrize(
    ("fields", "names"),
    [
        ({}, []),
        ({"inter_op_parallelism_threads": -1}, ["inter_op_parallelism_threads"]),
        ({"gpu_options": gs.GPUOptions(allocator_type="BFC")}, ["gpu_options.allocator_type"]),
    ],
)
def test_an_option_without_effect_warns_once(new_runtime, fields, names):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("default")
        warnings.simplefilter("ignore", ResourceWarning)  # From what earlier tests dropped.
        for _ in range(2):
            with gs.Session(config=gs.ConfigProto(**fields)) as session:
                assert session.run(gs.constant(1)) == 1
    said = [str(warning.message).partition(":")[0] for warning in caught]
    assert said == [f"ConfigProto.{name} has no effect" for name in names]


@pytest.mark.parametrize(
    ("field", "value", "error"),
    [("per_process_gpu_memory_fraction", -0.5, ValueError), ("visible_device_list", 0, TypeError)],
)
def test_gpu_options_are_checked(field, value, error):
    with pytest.raises(error, match=field):
        setattr(gs.ConfigProto().gpu_options, field, value)


def test_the_older_names_configure_devices(new_runtime):
    old = gs.config.experimental
    [cpu] = old.list_physical_devices("CPU")
    old.set_visible_devices([], "CPU")
    assert old.get_visible_devices() == []
    old.set_visible_devices(cpu)
    old.set_virtual_device_configuration(cpu, [old.VirtualDeviceConfiguration()] * 2)
    assert len(old.get_virtual_device_configuration(cpu)) == 2
    assert [d.name for d in old.list_logical_devices()] == ["/device:CPU:0", "/device:CPU:1"]


def test_placement_is_logged_for_sessions_without_a_config(new_runtime, capsys):
    y = gs.exp(gs.placeholder_with_default(1.0, []), name="logged")

    def logs(config):
        with gs.Session(config=config) as session:
            session.run(y)
        return "logged" in "".join(capsys.readouterr())

    assert (gs.debugging.get_log_device_placement(), logs(None)) == (False, False)
    gs.debugging.set_log_device_placement(True)
    assert (gs.debugging.get_log_device_placement(), logs(None)) == (True, True)
    assert not logs(gs.ConfigProto())


def test_colocation_groups(fresh_graph):
    a, b, v = gs.constant(1.0, name="a"), gs.constant(1.0, name="b"), gs.Variable(1.0, name="v")
    with gs.colocate_with(b), gs.colocate_with(a):
        both = gs.exp(a)
    with gs.colocate_with(both):
        chained = gs.exp(a)
    with gs.colocate_with(v):
        beside = gs.exp(a)
    assert a.op.colocation_groups() == [b"loc:@a"]
    assert both.op.colocation_groups() == chained.op.colocation_groups() == [b"loc:@a", b"loc:@b"]
    assert beside.op.colocation_groups() == v.op.colocation_groups() == [b"loc:@v"]
