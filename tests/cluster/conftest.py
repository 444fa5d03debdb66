import contextlib

import pytest
from support.clusters import wait_until
from support.rays import RunningRay
from typer.testing import CliRunner

from graphspan.cli import app
from graphspan.cluster.launch import detached, records


@pytest.fixture(scope="module")
def _running_ray():
    with contextlib.ExitStack() as stack:
        yield RunningRay(stack)


@pytest.fixture
def running_ray(_running_ray, monkeypatch):
    """A Ray that this process may join. Each test must leave nothing reserved."""
    for name, value in _running_ray.variables.items():
        monkeypatch.setenv(name, value)
    yield _running_ray
    wait_until(lambda: (_running_ray.free("CPU"), _running_ray.free("ssd")) == (6, 1), 10)


@pytest.fixture
def graphspan(tmp_path, monkeypatch):
    """Runs the command in this process, for a user with a new home. Returns typer's result."""
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.delenv("GRAPHSPAN_TOKEN", raising=False)

    def run(*arguments, status=0):
        result = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
        assert result.exit_code == status, result.output
        return result

    yield run
    for name in records.names():
        detached.down(name, None)
