"""Fixtures for all tests, and the conformance cases that graphspan does not pass yet."""

import pytest

import graphspan as gs

# By the start of the case's id within tests/conformance, which is kept as TensorFlow passes it.
NOT_BUILT = {
    "test_variables.py::test_saver": "train.Saver",
    "test_variables.py::test_restore": "train.Saver",
}


def pytest_collection_modifyitems(items):
    for item in items:
        case = item.nodeid.partition("conformance/")[2]
        for prefix, feature in NOT_BUILT.items():
            if case.startswith(prefix):
                item.add_marker(pytest.mark.xfail(reason=f"not built: {feature}", strict=True))


@pytest.fixture(scope="session")
def cluster():
    """One real cluster for all tests that leave it healthy."""
    with gs.LocalCluster({"ps": 1, "worker": gs.JobSpec(tasks=2, cpu_devices=2)}) as started:
        yield started


@pytest.fixture
def fresh_graph():
    with gs.Graph().as_default() as graph:
        yield graph


@pytest.fixture(params=["auto", "tcp"])
def cluster_session(request, cluster, fresh_graph):
    """A session on `cluster` with private variables, once for each transport."""
    config = gs.ConfigProto(isolate_session_state=True, transport=request.param)
    with gs.Session(cluster.target, config=config) as session:
        yield session
