"""Links that go silent, between hosts on a real network."""

import contextlib

import pytest
from support.clusters import PS, WORKER0, WORKER1, endless_loop, held, wait_until
from support.cut_network import network
from support.faults import HEARTBEAT_TIMEOUT_S, unavailable, use_route, wait_until_whole

import graphspan as gs
from graphspan.session.steps import leases


@pytest.fixture(
    scope="module", params=[HEARTBEAT_TIMEOUT_S, pytest.param(10.0, marks=pytest.mark.slow)]
)
def hosts(request):
    with network(request.param) as made:
        yield made


@pytest.fixture
def session(hosts, fresh_graph, route):
    wait_until_whole(hosts.target)
    with gs.Session(hosts.target, config=gs.ConfigProto(isolate_session_state=True)) as opened:
        yield opened


def run_once_mended(session, fetch):
    results = []

    def succeeded():
        with contextlib.suppress(gs.errors.UnavailableError):
            results.append(session.run(fetch))
        return results

    wait_until(succeeded)
    return results[0]


@pytest.mark.parametrize("others", [(), ("master",), (WORKER0,)], ids=["all", "master", "peer"])
def test_a_worker_is_cut_off(hosts, session, background, others):
    loop, passes = endless_loop(WORKER0, PS)
    with gs.device(PS):
        kept = gs.Variable(5, dtype=gs.int64)
        across = kept + passes * 0
    with gs.device(WORKER1):
        elsewhere = passes + 0
    session.run(gs.global_variables_initializer())
    running = background(session.run, loop)
    wait_until(lambda: session.run(elsewhere) > 0)
    with hosts.cut(PS, *others):
        with unavailable(PS, within_s=hosts.heartbeat_timeout_s):
            running.result()
        count = session.run(elsewhere)
        with unavailable(PS, within_s=hosts.heartbeat_timeout_s):
            session.run(across)
    assert run_once_mended(session, across) == 5
    assert session.run(passes) == count
    wait_until(lambda: held(hosts, "steps") == 0)


def test_a_client_that_is_cut_off_from_a_task_goes_on_through_the_master(
    hosts, session, monkeypatch
):
    use_route(monkeypatch, "leased")
    x = gs.placeholder(gs.int32, [])
    with gs.device(PS):
        y = x + 1
    with monkeypatch.context() as patient:
        patient.setattr(leases, "PATIENCE_S", 30)
        assert session.run(y, {x: 1}) == 2
    with hosts.cut_client(PS):
        with unavailable(PS, within_s=hosts.heartbeat_timeout_s + 1):
            session.run(y, {x: 2})
        assert [session.run(y, {x: n}) for n in range(20)] == list(range(1, 21))


def test_a_client_is_cut_off(hosts, session, background):
    loop, passes = endless_loop(WORKER0, PS)
    session.run(passes.initializer)
    running = background(session.run, loop)
    wait_until(lambda: session.run(passes) > 0)
    with hosts.cut_client(), unavailable(hosts.target, within_s=hosts.heartbeat_timeout_s):
        running.result()
    wait_until(lambda: held(hosts, "steps") == 0)
    assert session.run(gs.constant(1) + 1) == 2
