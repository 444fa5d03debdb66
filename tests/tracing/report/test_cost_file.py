"""Cost models in files."""

import errno
import json
import os
import re
from pathlib import Path

import pytest
from support.recordings import PS, worker

from graphspan import errors
from graphspan.tracing.cost_model import CostModel, InputInfo, LinkCost, NodeCost, OutputInfo

# As version 1 wrote it. It must keep loading, so it is never written again.
VERSION_1 = Path(__file__).with_name("cost_model_v1.json")


@pytest.fixture
def model():
    product = NodeCost("größe/MatMul", "MatMul", worker(0), 2, [InputInfo(0, 0)], [1])
    product.output_info = [OutputInfo(5120, (128, 10), "float32")]
    product.compute_cost, product.compute_cost_spread = 840, 35
    product.temporary_memory_size = 5120
    weights = NodeCost("weights", "VariableV2", PS, 0, persistent_memory_size=2**33)
    skipped = NodeCost("skipped", "Neg", PS, 1, output_info=[OutputInfo(0, (-1, 3), "int32")])
    return CostModel([product, weights, skipped], [LinkCost(PS, worker(0), 61.25, 1.1e9)], steps=20)


def test_a_model_comes_back_as_it_was_saved(model, tmp_path):
    path = tmp_path / "costs.json"
    CostModel().save(path)
    assert CostModel.load(path) == CostModel()
    model.save(str(path))
    assert CostModel.load(str(path)) == model
    assert os.listdir(tmp_path) == ["costs.json"]


def test_version_1_loads(model):
    assert CostModel.load(VERSION_1) == model


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_that_an_editor_saved_again_loads(model, tmp_path, encoding):
    document = json.loads(VERSION_1.read_text()) | {"steps": 20.0, "comment": "mine"}
    path = tmp_path / "costs.json"
    text = json.dumps(document, indent="\t", sort_keys=True, ensure_ascii=False)
    path.write_text(text, encoding, newline="\r\n")
    assert CostModel.load(path) == model


def test_a_failed_save_leaves_the_old_file(model, tmp_path, monkeypatch):
    def disk_full(descriptor):
        raise OSError(errno.ENOSPC, "No space left on device")

    path = tmp_path / "costs.json"
    model.save(path)
    with pytest.raises(errors.InvalidArgumentError, match=r"link\[0\].latency_us .* but is NaN"):
        CostModel(link=[LinkCost("a", "b", float("nan"), 1)]).save(path)
    monkeypatch.setattr(os, "fsync", disk_full)
    with pytest.raises(errors.FailedPreconditionError, match=r"costs\.json: No space left"):
        CostModel().save(path)
    assert CostModel.load(path) == model
    assert os.listdir(tmp_path) == ["costs.json"]


def test_saving_through_a_link_keeps_the_link(model, tmp_path):
    (tmp_path / "latest.json").symlink_to("costs.json")
    model.save(tmp_path / "latest.json")
    assert CostModel.load(tmp_path / "costs.json") == model


def test_a_path_that_is_not_a_file_is_named(model, tmp_path):
    with pytest.raises(errors.NotFoundError, match=r"absent\.json: No such file"):
        CostModel.load(tmp_path / "absent.json")
    with pytest.raises(errors.NotFoundError, match=r"absent/costs\.json: No such file"):
        model.save(tmp_path / "absent" / "costs.json")
    with pytest.raises(errors.FailedPreconditionError, match="Is a directory"):
        CostModel.load(tmp_path)


def edited(old, new):
    return VERSION_1.read_bytes().replace(old.encode(), new.encode(), 1)


BAD_FILES = [
    (b"", errors.DataLossError, "cut off, damaged or not JSON"),
    (VERSION_1.read_bytes()[:400], errors.DataLossError, "cut off, damaged or not JSON"),
    (b"\x80\x04\x95\xff", errors.DataLossError, "not JSON"),
    (b"[" * 100_000, errors.DataLossError, "not JSON"),
    (b"[]", errors.InvalidArgumentError, "some other JSON file"),
    (b'{"traceEvents": []}', errors.InvalidArgumentError, "some other JSON file"),
    (b'{"format": "graphspan-cost-model", "version": 2}', errors.UnimplementedError, "version 2"),
    (edited('"version": 1', '"version": 0'), errors.DataLossError, "version should be 1 or more"),
    (edited('"version": 1', '"version": true'), errors.DataLossError, "version should be a whole"),
    (edited('"op"', '"po"'), errors.DataLossError, "node[0].op is missing"),
    (
        edited('"MatMul"', "[]"),
        errors.DataLossError,
        "node[0].op should be a string, but is a list",
    ),
    (edited("840", '"840"'), errors.DataLossError, "node[0].compute_cost should be a whole"),
    (edited("840", "-840"), errors.DataLossError, "0 or more, but is -840"),
    (edited("840", "840.5"), errors.DataLossError, "but is 840.5"),
    (edited("128", "-2"), errors.DataLossError, "a dimension of node[0].output_info[0].shape"),
    (edited("61.25", "1e999"), errors.DataLossError, "link[0].latency_us should be a finite"),
    (edited('"link": [', '"link": [3,'), errors.DataLossError, "link[0] should be an object"),
    (edited('"id": 2', '"id": 1'), errors.DataLossError, "node[2].id is 1, as an earlier"),
    (edited('"id": 0', '"id": 9'), errors.DataLossError, "node[0] has node 0 as an input"),
]


@pytest.mark.parametrize(("content", "error", "cause"), BAD_FILES, ids=[c for *_, c in BAD_FILES])
def test_a_bad_file_gets_an_error_with_its_name_and_the_cause(tmp_path, content, error, cause):
    path = tmp_path / "costs.json"
    path.write_bytes(content)
    with pytest.raises(error, match=f"{re.escape(str(path))}: .*{re.escape(cause)}"):
        CostModel.load(path)
