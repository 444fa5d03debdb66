import pytest
from support.datasets import Gate


@pytest.fixture
def gate(tmp_path):
    closed = Gate(tmp_path)
    yield closed
    closed.open()
