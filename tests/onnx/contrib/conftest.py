import functools

import pytest
from support.onnx_contrib import assert_node_agrees, write_node

import graphspan as gs


@pytest.fixture
def agrees(tmp_path):
    """Compares one node with onnxruntime."""
    return functools.partial(assert_node_agrees, tmp_path / "node.onnx")


@pytest.fixture
def refused(tmp_path, fresh_graph):
    """Checks the message with which the import of one node fails."""

    def check(problem, *node, **attributes):
        write_node(tmp_path / "node.onnx", *node, **attributes)
        with pytest.raises(ValueError, match=problem):
            gs.import_onnx(tmp_path / "node.onnx")

    return check
