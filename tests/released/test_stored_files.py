"""What users stored with a release opens whole. The folders here are never written again."""

import dataclasses
import json
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from support import stored_files

import graphspan as gs
from graphspan.cluster.spec.cluster_file import read_cluster_file

RELEASES = sorted(file.parent for file in Path(__file__).parent.glob("*/surface.json"))
each_release = pytest.mark.parametrize("release", RELEASES, ids=lambda folder: folder.name)
SAVED = stored_files.VALUES | {"table": stored_files.TABLE}


def blank(value):
    return np.full_like(value, b"" if value.dtype == object else 0)


@each_release
def test_a_checkpoint_restores_every_variable(release, fresh_graph):
    path = gs.train.latest_checkpoint(release / "checkpoints")
    assert Path(path).name == "model-7"
    variables = stored_files.variables(blank)
    with gs.Session() as session:
        gs.train.Saver(variables).restore(session, path)
        restored = session.run({name: gs.convert_to_tensor(v) for name, v in variables.items()})
    assert {name for name, _ in gs.train.list_variables(path)} == {*SAVED}
    for name, value in SAVED.items():
        assert_array_equal(restored[name], value, strict=True)
        assert_array_equal(gs.train.load_variable(path, name), value, strict=True)


def holds(new, old):
    """Whether `new` has all that `old` has. It may have gained fields."""
    if isinstance(old, dict):
        return all(key in new and holds(new[key], value) for key, value in old.items())
    if isinstance(old, list):
        return len(new) == len(old) and all(map(holds, new, old))
    return new == old


@each_release
def test_a_cost_model_keeps_every_field_and_guides_a_placement(release, cluster, fresh_graph):
    model = gs.CostModel.load(release / "costs.json")
    stored = json.loads((release / "costs.json").read_text())
    del stored["format"], stored["version"]
    assert "product" in [node["name"] for node in stored["node"]]
    assert holds(json.loads(json.dumps(dataclasses.asdict(model))), stored)
    result, feeds = stored_files.product(), {"x:0": np.ones((2, 4))}
    config = gs.ConfigProto(isolate_session_state=True)
    config.auto_placement = gs.AutoPlacement(cost_model=model)
    with gs.Session(cluster.target, config=config) as session:
        session.run(gs.global_variables_initializer())
        assert_array_equal(session.run(result, feeds), np.full((2, 8), 4))


@each_release
def test_a_cluster_file_means_the_same(release):
    described = read_cluster_file(release / "cluster.yaml")
    assert (described.name, described.ray) == ("team", "10.0.0.5:6379")
    worker = gs.JobSpec(2, 4, 0.5, 2, [2 * 10**9, 2 << 30], 8 << 30, {"ssd": 1})
    assert described.jobs == {"ps": gs.JobSpec(1), "worker": worker}
    assert described.settings == {
        "pack": True,
        "bind": "0.0.0.0",
        "port": 7470,
        "worker_ports": [7471, 7499],
        "advertise": "head.example.com:7470",
        "timeout_s": 90,
        "heartbeat_timeout_s": 2.5,
        "allow_py_func": True,
        "op_modules": ["installed.ops"],
        "runtime_env": {"env_vars": {"THREADS": "4"}},
    }
