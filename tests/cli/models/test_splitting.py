"""`--workers`, `--target`, `--memory-limit`, `--bfloat16` and `--jit-level`."""

import contextlib
import re
import types

import numpy as np
import pytest
from numpy.testing import assert_allclose
from support.onnx_models import build, normal, save

from graphspan.cli import workers
from graphspan.cli.models import model_session

# The four weights need 4.2 MB, so this takes two workers.
SPLIT = "-i x.npy --batch-size 16 --workers 2 --memory-limit 3MB"


def test_local_workers_run_a_model_that_fits_on_none_alone(layers, run):
    assert_allclose(run(SPLIT)["h4"], layers, atol=1e-5)


@pytest.mark.slow
def test_a_memory_limit_alone_starts_one_worker(layers, run):
    message = run("-i x.npy --memory-limit 3MB", 1)
    assert "more than its limit of 3 MB" in message and "raise --memory-limit" in message


def test_bfloat16_rounds_what_crosses_the_cut_of_a_running_cluster(layers, run, cluster):
    flags = f"{SPLIT} --target {cluster.target}"
    assert_allclose(run(flags)["h4"], layers, atol=1e-5)
    assert 1e-4 < np.abs(run(f"{flags} --bfloat16")["h4"] - layers).max() < 2e-2


def test_explain_shows_time_memory_and_cuts(layers, command, cluster):
    line = f"explain m.onnx {SPLIT} --target {cluster.target} --summary"
    for flag, volume in (("", "32.8 kB"), ("--bfloat16", "16.4 kB")):
        printed = command(f"{line} {flag}").stdout
        assert "Predicted step time" in printed and "ps" not in printed.split("Predicted")[1]
        assert re.search(r"worker:1 CPU:\d: busy .* peak memory .* of 3 MB", printed)
        assert re.search(rf"worker:(\d) CPU:\d -> worker:(?!\1)\d CPU:\d, {volume}", printed)


def test_workers_counts_the_tasks_of_a_running_cluster(layers, run, cluster):
    flags = f"-i x.npy --target {cluster.target} --memory-limit 3MB"
    assert "does not fit in memory" in run(f"{flags} --workers 1", 1)
    assert "the cluster has only" in run(f"{flags} --workers 4", 2)


def test_a_target_can_be_a_name(layers, run, cluster, monkeypatch):
    monkeypatch.setattr(workers.records, "names", lambda: ["mine"])
    monkeypatch.setattr(workers.detached, "find", lambda name, ray: {"mine": cluster}[name])
    assert_allclose(run("-i x.npy --target mine")["h4"], layers, atol=1e-5)


def test_profile_shows_each_worker(layers, command, cluster, tmp_path):
    command(f"profile m.onnx {SPLIT} --target {cluster.target}")
    page = (tmp_path / "profile.html").read_text()
    assert "worker:0" in page and "worker:1" in page


def test_flags_that_cannot_work_say_so(layers, run):
    assert "--memory-limit: 'lots' is not a size" in run("-i x.npy --memory-limit lots", 2)
    assert "--workers" in run("-i x.npy --workers 0", 2)
    assert "graphspan://host" in run("-i x.npy --target localhost:7470", 2)
    run("-i x.npy --bfloat16")
    assert "--bfloat16 has no effect" in run.stderr


@pytest.mark.parametrize(
    ("flag", "level"), [("", 1), ("--jit-level OFF", -1), ("--jit-level on_2", 2)]
)
def test_jit_level_reaches_the_session(layers, run, monkeypatch, flag, level):
    levels, session = [], model_session.Session

    def recording(target, graph, config):
        levels.append(config.graph_options.optimizer_options.global_jit_level)
        return session(target, graph, config)

    monkeypatch.setattr(model_session, "Session", recording)
    assert_allclose(run(f"-i x.npy {flag}")["h4"], layers, atol=1e-5)
    assert levels == [level]


def test_a_model_that_stays_whole_says_which_flags_did_nothing(layers, run, monkeypatch):
    one_device = contextlib.nullcontext(types.SimpleNamespace(target=""))
    monkeypatch.setattr(workers, "LocalCluster", lambda *args, **kwargs: one_device)
    for batches in ("", "--batch-size 16"):
        assert_allclose(run(f"-i x.npy --workers 2 --bfloat16 {batches}")["h4"], layers, atol=1e-5)
        assert "--workers and --bfloat16 had no effect" in run.stderr


def test_no_output_replaces_the_cost_model_but_new_costs(layers, command):
    command("profile m.onnx -i x.npy --save-costs k.json")
    for line in ("run -o", "explain -o", "profile -o", "profile --trace"):
        refused = command(f"{line} k.json m.onnx -i x.npy --cost-model k.json", 2)
        assert "also uses k.json" in refused.stderr
    command("profile m.onnx -i x.npy --cost-model k.json --save-costs k.json")


def test_a_weight_that_exceeds_the_limit_is_sharded_and_named(command):
    weight, x = normal(500, 2000), normal(6, 500)
    text = "m (float[n, 500] x) => (float[n, 2000] y) { y = MatMul(x, w) }"
    save(build(text, w=weight), "m.onnx")
    np.save("x", x)
    printed = command("run m.onnx -i x.npy -o y.npy --workers 2 --memory-limit 3MB").stdout
    assert_allclose(np.load("y.npy"), x @ weight, atol=1e-3)
    assert "Sharded w: float32[500, 2000], along axis 1 over 2 devices" in printed
