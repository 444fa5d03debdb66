"""Every Python block of the manual runs. Those of one page run in order, as a notebook's cells."""

import json
import os
import re
import subprocess
import sys
import textwrap

import pytest
from support.manual import PAGES, ROOT, blocks

import graphspan as gs

# What a block leaves to the reader, by its page and its first words: the code before it, and what
# must hold after it.
AROUND = {
    ("guides/custom-ops.md", "# my_ops.py"): (
        "",
        """
        x = gs.constant(2.0)
        y = power(x, 3)
        assert gs.Session().run([y, gs.gradients(y, x)[0]]) == [8, 12]
        """,
    ),
    ("reference/ops.md", "with gs.control_dependencies"): (
        """
        loss = gs.reduce_sum(gs.layers.batch_normalization(gs.ones([4, 1]), training=True))
        optimizer = gs.train.GradientDescentOptimizer(0.1)
        """,
        """
        session = gs.Session()
        session.run(gs.global_variables_initializer())
        session.run(step)
        assert session.run("batch_normalization/moving_mean:0") > 0
        """,
    ),
    ("guides/tensorflow-models.md", "import graphspan"): (
        f"""
        import pathlib, shutil
        data = pathlib.Path({str(ROOT / "tests" / "tensorflow_graphs" / "data")!r})
        shutil.copytree(data / "lstm", "saved_model")
        shutil.copy(data / "loop.pb", "frozen.pb")
        for file in data.glob("adam.*"):
            shutil.copy(file, f"model.ckpt{{file.suffix}}")
        """,
        "assert outputs['output_0'].shape == (1, 2)",
    ),
    ("guides/onnx.md", "from graphspan.onnx"): ("", "assert outputs[0].tolist() == [11]"),
    ("guides/replicas.md", "cluster = gs.train.ClusterSpec"): (
        """
        gs.reset_default_graph()
        index = 0
        def build_model():
            global x, weights, loss, global_step
            x = gs.placeholder_with_default(1.0, [])
            weights = gs.Variable(0.0, name="weights_of_the_manual")
            loss, global_step = (weights - x) ** 2, gs.train.get_or_create_global_step()
            return gs.train.GradientDescentOptimizer(0.5).minimize(loss, global_step)
        """,
        "assert '/job:ps' in weights.device",
    ),
    ("guides/replicas.md", "def one_step"): (
        """
        gs.reset_default_graph()
        train, batches = build_model(), [7.0, 8.0]
        sess = gs.train.MonitoredTrainingSession()
        """,
        "assert sess.run(weights) == 7",
    ),
    ("guides/replicas.md", "optimizer = gs.train.Sync"): (
        "gs.reset_default_graph(); build_model(); is_chief = True",
        "assert isinstance(hooks[0], gs.train.SessionRunHook)",
    ),
    ("guides/replicas.md", "gs.summary.scalar"): (
        """
        gs.reset_default_graph()
        build_model()
        sess, step = gs.Session(), 0
        sess.run(weights.initializer)
        """,
        "import os; assert os.listdir('logs')",
    ),
}
# Such as `print(x)  # 3.0`. A comment that ends as a sentence does is no output.
PROMISED = re.compile(r"^ *print\(.*\)  # (.*[^.\n])$", re.MULTILINE)


def run_page(name, folder, **variables):
    cells = []
    for block in blocks(name, "python"):
        found = [
            v for (page, start), v in AROUND.items() if page == name and block.startswith(start)
        ]
        before, after = map(textwrap.dedent, found[0] if found else ("", ""))
        cells += [before, block, after]
    (folder / "example.py").write_text("\n".join(cells))
    environment = os.environ | {"PYTHONPATH": str(ROOT), **variables}
    result = subprocess.run(
        [sys.executable, "example.py"], cwd=folder, env=environment, capture_output=True, text=True
    )
    assert result.returncode == 0, result.stderr
    assert set(PROMISED.findall("".join(cells))) <= set(result.stdout.splitlines())
    return result


def test_each_context_belongs_to_one_block():
    for page, start in AROUND:
        assert sum(block.startswith(start) for block in blocks(page, "python")) == 1, (page, start)


@pytest.mark.parametrize(
    "name",
    [
        n
        for n in PAGES
        if blocks(n, "python")
        and n not in ("README.md", "tutorial.md")
        and n not in ("guides/graphs.md", "guides/profiling.md", "guides/replicas.md")
    ],
)
def test_the_page_runs(name, tmp_path):
    run_page(name, tmp_path)


def test_the_readme_prints_its_result_and_nothing_else(tmp_path):
    result = run_page("README.md", tmp_path)
    assert (result.stdout, result.stderr) == ("1.76\n", "")


def test_the_tutorial_warns_of_nothing_and_reports_on_both_workers(tmp_path):
    assert run_page("tutorial.md", tmp_path).stderr == ""

    report = (tmp_path / "step.html").read_text()
    assert "worker:0" in report and "worker:1" in report


def test_the_page_on_graphs_reports_on_all_three_tasks_and_saves_what_it_learnt(tmp_path):
    assert run_page("guides/graphs.md", tmp_path).stderr == ""

    report = (tmp_path / "step.html").read_text()
    assert all(task in report for task in ("ps:0", "worker:0", "worker:1"))
    weights = gs.train.load_variable(tmp_path / "checkpoints", "weights")
    assert weights.ravel() == pytest.approx([1, -2, 3], abs=1e-3)


def test_the_page_on_replicas_runs_against_a_cluster(cluster, tmp_path, request):
    request.addfinalizer(lambda: cluster.free_variables(["weights_of_the_manual", "global_step"]))
    run_page("guides/replicas.md", tmp_path, GRAPHSPAN_TARGET=cluster.target)


def test_the_page_on_profiling_writes_pages_a_trace_and_a_cost_model(tmp_path):
    run_page("guides/profiling.md", tmp_path)

    # The weights, 512 x 512 float32, are all that goes between the two tasks.
    assert "<dd>1.05 MB</dd>" in (tmp_path / "step.html").read_text()
    assert "<dd>1.05 MB</dd>" in (tmp_path / "plan.html").read_text()
    events = json.loads((tmp_path / "step.json").read_text())["traceEvents"]
    assert 4 * 512 * 512 in [e["args"]["wire_bytes"] for e in events if e.get("cat") == "transfer"]
    model = gs.CostModel.load(tmp_path / "costs.json")
    assert model.steps == 5
    assert next(node for node in model.node if node.op == "MatMul").compute_cost > 0
