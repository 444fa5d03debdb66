import pytest

import graphspan as gs


@pytest.fixture(scope="package")
def limited():
    with gs.LocalCluster({"worker": gs.JobSpec(memory_limit=50 * 10**6), "free": 1}) as cluster:
        yield cluster
