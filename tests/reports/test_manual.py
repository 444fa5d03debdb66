"""The example that opens the manual page on profiling, on a real cluster."""

import json
import re
from pathlib import Path

import pytest

import graphspan as gs


@pytest.mark.slow
def test_the_example_writes_pages_a_trace_and_a_cost_model(tmp_path, monkeypatch, fresh_graph):
    page = (Path(__file__).parents[2] / "docs" / "profiling.md").read_text()
    example = re.search(r"```python\n(.*?)```", page, re.DOTALL)[1]
    monkeypatch.chdir(tmp_path)
    exec(example, {})

    # The weights, 512 x 512 float32, are all that goes between the two tasks.
    assert "<dd>1.05 MB</dd>" in Path("step.html").read_text()
    assert "<dd>1.05 MB</dd>" in Path("plan.html").read_text()
    events = json.loads(Path("step.json").read_text())["traceEvents"]
    assert 4 * 512 * 512 in [e["args"]["wire_bytes"] for e in events if e.get("cat") == "transfer"]
    model = gs.CostModel.load("costs.json")
    assert model.steps == 5
    assert next(node for node in model.node if node.op == "MatMul").compute_cost > 0
