"""Options are checked as they are set, and each does something or warns."""

import pytest
from support.clusters import WORKER1, partitions

import graphspan as gs

ON, OFF = gs.RewriterConfig.ON, gs.RewriterConfig.OFF
L0 = gs.OptimizerOptions.L0


@pytest.mark.parametrize(
    ("options", "field", "value", "error"),
    [
        (gs.GraphOptions, "enable_bfloat_sendrecv", True, AttributeError),
        (gs.GraphOptions, "infer_shapes", "yes", TypeError),
        (gs.GraphOptions, "timeline_step", -1, ValueError),
        (gs.GraphOptions, "rewrite_options", gs.OptimizerOptions(), TypeError),
        (gs.OptimizerOptions, "opt_level", 2, ValueError),
        (gs.OptimizerOptions, "max_folded_constant_in_bytes", 1.5, TypeError),
        (gs.RewriterConfig, "constant_folding", 7, ValueError),
        (gs.ConfigProto, "transport", "udp", ValueError),
        (gs.ConfigProto, "device_filters", "/job:ps", TypeError),
        (gs.ConfigProto, "device_count", {"TPU": 1}, ValueError),
        (gs.RunOptions, "timeout_in_ms", -5, ValueError),
    ],
)
def test_a_bad_field_or_value_is_an_error_at_once(options, field, value, error):
    with pytest.raises(error, match=field):
        setattr(options(), field, value)
    with pytest.raises((error, TypeError), match=field):
        options(**{field: value})


def test_nested_options_are_copied_and_know_whether_they_were_set():
    config = gs.ConfigProto()
    assert not config.HasField("graph_options")
    config.graph_options.rewrite_options.constant_folding = OFF
    assert config.HasField("graph_options")
    assert config.graph_options.HasField("rewrite_options")
    assert not config.graph_options.HasField("optimizer_options")
    assert not gs.ConfigProto().graph_options.HasField("rewrite_options")
    given = gs.OptimizerOptions()
    options = gs.GraphOptions(optimizer_options=given)
    given.opt_level = L0
    assert options.HasField("optimizer_options")
    assert options.optimizer_options.opt_level == gs.OptimizerOptions.L1
    with pytest.raises(ValueError, match="infer_shapes"):
        options.HasField("infer_shapes")


@pytest.mark.parametrize(
    ("optimizer", "rewrites", "folds"),
    [
        ({}, {}, True),
        ({}, {"constant_folding": OFF}, False),
        ({}, {"constant_folding": OFF, "disable_meta_optimizer": True}, True),
        ({"opt_level": L0}, {}, False),
        ({"opt_level": L0}, {"constant_folding": ON}, True),
        ({"opt_level": L0}, {"constant_folding": ON, "disable_meta_optimizer": True}, False),
        ({"do_constant_folding": True}, {"constant_folding": OFF}, True),
        ({"max_folded_constant_in_bytes": 4}, {}, False),
    ],
)
def test_how_the_two_sets_of_options_combine(fresh_graph, optimizer, rewrites, folds):
    x = gs.placeholder(gs.float32, [2])
    y = x + gs.sqrt(gs.constant([4.0, 9.0]))
    options = gs.GraphOptions(
        optimizer_options=gs.OptimizerOptions(**optimizer),
        rewrite_options=gs.RewriterConfig(**rewrites),
    )
    with gs.Session(config=gs.ConfigProto(graph_options=options)) as session:
        [nodes] = partitions(session, y, {x: [0, 0]}).values()
    assert ("Sqrt" not in [node.op for node in nodes]) == folds


def test_infer_shapes_annotates_every_node_of_every_partition(cluster, fresh_graph):
    x = gs.placeholder(gs.float32, [None, 3])
    with gs.device(WORKER1):
        y = gs.exp(x)
    z = gs.reduce_sum(y, axis=0, name="z")
    config = gs.ConfigProto(graph_options=gs.GraphOptions(infer_shapes=True))
    with gs.Session(cluster.target, config=config) as session:
        nodes = [n for own in partitions(session, z, {x: [[1, 2, 3]]}).values() for n in own]
        annotation = session.graph_def.node[0].attr["_output_shapes"]
    assert annotation == [gs.TensorShape(annotation.list.shape[0])] == [[None, 3]]
    shapes = {node.op: node.attr["_output_shapes"] for node in nodes}
    assert (shapes["_Recv"], shapes["Sum"], shapes["_Send"]) == ([[None, 3]], [[3]], [])


@pytest.mark.parametrize(
    ("fields", "advice"),
    [
        ({"device_count": {"CPU": 2}}, r"JobSpec\(cpu_devices"),
        ({"intra_op_parallelism_threads": 2}, r"JobSpec\(cpus"),
    ],
)
def test_an_option_without_effect_warns(cluster, fields, advice):
    with pytest.warns(UserWarning, match=advice):
        gs.Session(cluster.target, config=gs.ConfigProto(**fields)).close()
