import pytest


@pytest.fixture(autouse=True)
def _own_graph(fresh_graph):
    """Each test builds in a graph of its own."""
