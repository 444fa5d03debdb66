"""Running one step in this process under chosen rewrites, and seeing what ran."""

from typing import Any, NamedTuple

import pytest

import graphspan as gs

TOGGLES = {
    "arithmetic": "arithmetic_optimization",
    "shapes": "shape_optimization",
    "dependencies": "dependency_optimization",
}
PASSES = ("merge", "fold", *TOGGLES)


class Step(NamedTuple):
    result: Any
    nodes: list

    def count(self, op):
        return sum(node.op == op for node in self.nodes)

    def named(self, name):
        return next((node for node in self.nodes if node.name == name), None)

    def controls(self, name):
        return [source[1:] for source in self.named(name).input if source.startswith("^")]


def _options(passes=PASSES, max_bytes=0):
    optimizer = gs.OptimizerOptions(
        opt_level=gs.OptimizerOptions.L0,
        do_common_subexpression_elimination="merge" in passes,
        do_constant_folding="fold" in passes,
        max_folded_constant_in_bytes=max_bytes,
    )
    options = gs.GraphOptions(optimizer_options=optimizer)
    for name, toggle in TOGGLES.items():
        state = gs.RewriterConfig.ON if name in passes else gs.RewriterConfig.OFF
        setattr(options.rewrite_options, toggle, state)
    return options


def _observe(session, fetches, feed_dict=None):
    metadata = gs.RunMetadata()
    result = session.run(fetches, feed_dict, gs.RunOptions(output_partition_graphs=True), metadata)
    return Step(result, [node for graph in metadata.partition_graphs for node in graph.node])


@pytest.fixture
def options():
    """Makes the `GraphOptions` that turn on exactly these passes."""
    return _options


@pytest.fixture
def observe():
    """Runs a step in a session, and returns its result with its nodes."""
    return _observe


@pytest.fixture
def combinations():
    """Every subset of the passes."""
    bits = range(len(PASSES))
    return [[PASSES[i] for i in bits if subset >> i & 1] for subset in range(2 ** len(PASSES))]


@pytest.fixture
def run(fresh_graph):
    """Runs a step in a new session of three CPUs, after the initialisers and after `first`."""

    def run(fetches, feed_dict=None, *, passes=PASSES, max_bytes=0, first=()):
        config = gs.ConfigProto(device_count={"CPU": 3}, graph_options=_options(passes, max_bytes))
        with gs.Session(config=config) as session:
            session.run([variable.initializer for variable in gs.global_variables()])
            session.run(first)
            return _observe(session, fetches, feed_dict)

    return run
