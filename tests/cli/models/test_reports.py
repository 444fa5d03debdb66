"""`graphspan explain` and `profile` in one process, and `--shape`."""

import json
from pathlib import Path

import numpy as np
import pytest

import graphspan as gs

TOKENS = """m (int64[batch, length] ids, float[batch, length] mask, float[2] table)
    => (float[batch, length] y) { rows = Gather(table, ids)  y = Mul(rows, mask) }"""


@pytest.mark.parametrize(
    "flags",
    [
        "--shape ids=4,7",
        "--shape mask=4x7",
        "--shape ids=[4,7] --shape mask=?,-1",
        "--shape 4,7",
        "--shape batch=4 --shape length=7",
        "--shape ids=batch,7 --shape batch=4",
        "--shape length=7 --batch-size 4",
        "--shape ids=100,7 --batch-size 4",
        "--input ids.npy",
    ],
)
def test_shapes_follow_from_each_other(model, command, flags):
    model(TOKENS, ids=np.zeros((4, 7), np.int32))
    result = command(f"explain m.onnx {flags}")
    assert "ids int64[4, 7], mask float32[4, 7], table float32[2]\n" in result.stdout
    assert result.stderr == ""


def test_open_dimensions_are_assumed_aloud(model, command):
    model(TOKENS)
    assert "assuming the shape [1, 32] for 'ids'" in command("explain m.onnx").stderr


@pytest.mark.parametrize(
    ("shape", "problem"),
    [
        ("idz=4,7", "no input or dimension 'idz'"),
        ("ids=4", "has the shape [4], but must have [batch, length]"),
        ("table=3", "has the shape [3], but must have [2]"),
        ("ids=4,many", "cannot read --shape"),
        ("ids=4,-2", "cannot read --shape"),
        ("batch=4,7", "takes one length"),
        ("1,2,3", "no input is left"),
        ("ids=1,1 --shape ids=1,1", "given twice"),
    ],
)
def test_a_wrong_shape_is_explained(model, command, shape, problem):
    model(TOKENS)
    assert problem in command(f"explain m.onnx --shape {shape}", 2).stderr


def test_explain_prints_the_plan_without_making_the_inputs(model, command):
    model(TOKENS)
    line = "explain m.onnx --shape 1000000,1000000"
    printed = command(f"{line} -o plan.html").stdout
    assert "(Mul)" in printed and "Predicted step time" in printed and " TB" in printed
    assert "<html" in Path("plan.html").read_text()
    assert "(Mul)" not in command(f"{line} --summary").stdout


def test_profile_writes_a_report_a_trace_and_costs_that_explain_uses(layers, command):
    printed = command("profile m.onnx --shape 64,512 --trace t.json --save-costs c.json").stdout
    assert "h0 float32[64, 512]" in printed and "profile.html" in printed
    assert "MatMul" in Path("profile.html").read_text()
    assert json.loads(Path("t.json").read_text())["traceEvents"]
    assert [node.op for node in gs.CostModel.load("c.json").node].count("MatMul") == 4
    line = "explain m.onnx -i x.npy --batch-size 64"
    assert "From estimated costs" in command(line).stdout
    assert "From measured costs" in command(f"{line} --cost-model c.json").stdout


def test_made_up_integers_are_valid_indices(model, command):
    model(TOKENS)
    command("profile m.onnx --shape 3,5 -o report.html")
    assert "Gather" in Path("report.html").read_text()
