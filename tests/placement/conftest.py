import pytest


@pytest.fixture(autouse=True)
def _own_graph(fresh_graph):
    pass
