import itertools

import pytest
from support.onnx_models import build, save


@pytest.fixture
def write(tmp_path, fresh_graph):
    """Saves what `build` makes of its arguments, and returns the path."""
    paths = (tmp_path / f"model{index}.onnx" for index in itertools.count())
    return lambda *args, **weights: save(build(*args, **weights), next(paths))
