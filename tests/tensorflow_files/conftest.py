import shutil
from pathlib import Path

import pytest
from support.training import sess  # noqa: F401


@pytest.fixture
def data(tmp_path):
    """A copy of the files that TensorFlow wrote."""
    return shutil.copytree(Path(__file__).parent / "data", tmp_path / "data")
