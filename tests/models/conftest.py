import pytest

import graphspan as gs


@pytest.fixture(scope="module")
def three_workers():
    with gs.LocalCluster({"worker": 3}) as started:
        yield started


@pytest.fixture
def session(three_workers):
    with gs.Session(three_workers.target, gs.Graph()) as opened:
        yield opened
