"""Every op against onnxruntime, on generated dtypes, shapes, attributes and declarations."""

import itertools

import pytest
from onnx import defs, helper
from support.onnx_cases.comparing import compare
from support.onnx_cases.drawing import CASES

from graphspan.onnx import schemas

# ml/test_ml_text.py compares these.
TEXT = {"StringNormalizer", "TfIdfVectorizer"}


def compare_first(count, op_type, seeds):
    """Compare `count` cases, leaving out those for which nothing gives the expected outputs."""
    compared = (seed for seed in seeds if compare(op_type, seed))
    assert len(list(itertools.islice(compared, count))) == count


@pytest.mark.parametrize("op_type", sorted(CASES))
def test_an_op_agrees_with_onnxruntime(op_type):
    compare_first(3, op_type, range(20))


@pytest.mark.slow
@pytest.mark.timeout(600)
@pytest.mark.parametrize("op_type", sorted(CASES))
def test_an_op_agrees_with_onnxruntime_on_more_seeds(op_type):
    compare_first(60, op_type, range(20, 400))


def test_every_imported_op_has_generated_cases():
    def is_imported(op_type):
        node = helper.make_node(op_type, [], [])
        return schemas._problem(node, {"": defs.onnx_opset_version()}) is None

    op_types = {schema.name for schema in defs.get_all_schemas() if not schema.domain}
    assert set(filter(is_imported, op_types)) - TEXT == set(CASES)
