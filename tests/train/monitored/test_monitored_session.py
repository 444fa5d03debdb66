"""Monitored sessions, supervisors and servers, beyond what the conformance suite says."""

import logging
import threading
import uuid
from concurrent.futures import ThreadPoolExecutor

import pytest
from support.clusters import PS, WORKER1, wait_until

import graphspan as gs
from graphspan.train.replicas import server
from graphspan.train.saving import session_manager

SPEC = {"ps": ["a:1"], "worker": ["b:1", "c:1"]}


@pytest.fixture
def increment(fresh_graph):
    with gs.container(uuid.uuid4().hex), gs.device(PS):
        return gs.train.get_or_create_global_step().assign_add(1)


def test_a_non_chief_waits_for_the_chief_and_initialises_nothing(cluster, increment, monkeypatch):
    waiting, pause = threading.Event(), session_manager.Patience.pause
    monkeypatch.setattr(session_manager.Patience, "pause", lambda *a: waiting.set() or pause(*a))
    graph = increment.graph

    def follow():
        with (
            graph.as_default(),
            gs.train.MonitoredTrainingSession(cluster.target, is_chief=False) as session,
        ):
            return session.run(increment)

    scaffold = gs.train.Scaffold(init_op=gs.train.get_global_step().assign(40))
    with ThreadPoolExecutor(1) as pool:
        following = pool.submit(follow)
        assert waiting.wait(60)
        with gs.train.MonitoredTrainingSession(cluster.target, scaffold=scaffold):
            assert following.result() == 41


def test_the_programs_own_errors_are_not_taken_for_a_lost_task(cluster, increment):
    element = gs.data.make_initializable_iterator(gs.data.Dataset.range(3)).get_next()
    with gs.train.MonitoredTrainingSession(cluster.target) as session:
        assert session.run(increment) == 1
        with pytest.raises(gs.errors.FailedPreconditionError, match="iterator"):
            session.run(element)
        assert session.run(increment) == 2


def test_only_a_singular_session_fails_when_its_variables_are_gone(cluster, increment):
    containers = [increment.op.inputs[0].op.get_attr("container")]
    with gs.train.MonitoredTrainingSession(cluster.target) as session:
        assert session.run(increment) == 1
        gs.Session.reset(cluster.target, containers)
        assert session.run(increment) == 1
    with gs.train.SingularMonitoredSession(master=cluster.target) as session:
        gs.Session.reset(cluster.target, containers)
        with pytest.raises(gs.errors.FailedPreconditionError):
            session.run(increment)


def test_a_finished_run_takes_no_further_step_and_still_keeps_only_a_few(tmp_path):
    def train(last_step):
        with gs.Graph().as_default():
            increment = gs.train.get_or_create_global_step().assign_add(1)
            with gs.train.MonitoredTrainingSession(
                checkpoint_dir=tmp_path,
                scaffold=gs.train.Scaffold(saver=gs.train.Saver(max_to_keep=2)),
                hooks=[gs.train.StopAtStepHook(last_step=last_step)],
                save_checkpoint_steps=1,
            ) as session:
                return [session.run(increment) for _ in iter(session.should_stop, True)]

    assert [train(3), train(3), train(5)] == [[1, 2, 3], [], [4, 5]]
    assert sorted(file.stem for file in tmp_path.glob("*.index")) == [
        "model.ckpt-4",
        "model.ckpt-5",
    ]


def test_a_listener_hears_of_each_save_and_can_stop_training(fresh_graph, tmp_path):
    increment, heard = gs.train.get_or_create_global_step().assign_add(1), []

    class Listener(gs.train.CheckpointSaverListener):
        def after_save(self, session, global_step_value):
            heard.append(gs.train.load_variable(tmp_path, "global_step"))
            return global_step_value >= 4

    hook = gs.train.CheckpointSaverHook(tmp_path, save_steps=2, listeners=[Listener()])
    with gs.train.MonitoredSession(hooks=[hook]) as session:
        while not session.should_stop():
            session.run(increment)
    assert heard == [0, 2, 4]


def test_hooks_log_feed_and_merge_their_options(fresh_graph, caplog):
    x, traces = gs.placeholder(gs.int32, [], name="x"), []

    class Tracing(gs.train.SessionRunHook):
        def before_run(self, run_context):
            return gs.train.SessionRunArgs(None, options=gs.RunOptions(trace_level=1))

        def after_run(self, run_context, run_values):
            traced = run_values.run_metadata.HasField("step_stats")
            traces.append((traced, run_values.options.timeout_in_ms))

    doubled = gs.multiply(x, 2, name="doubled")
    logs = gs.train.LoggingTensorHook(["doubled", x], every_n_iter=1)
    hooks = [Tracing(), gs.train.FeedFnHook(lambda: {x: 4}), logs]
    with caplog.at_level(logging.INFO, "graphspan"), gs.train.MonitoredSession(None, hooks) as s:
        assert s.run(doubled, options=gs.RunOptions(timeout_in_ms=60_000)) == 8
        with pytest.raises(RuntimeError, match="fed by a hook"):
            s.run(doubled, {x: 1})
    assert (caplog.messages, traces) == (["doubled = 8, x:0 = 4"], [(True, 60_000)])


def test_the_error_of_a_hooks_thread_stops_the_session_and_is_raised(fresh_graph):
    class Failing(gs.train.SessionRunHook):
        def after_create_session(self, session, coord):
            gs.train.LooperThread.loop(coord, None, {}.pop, ["absent"])

    with pytest.raises(KeyError), gs.train.MonitoredSession(hooks=[Failing()]) as session:
        wait_until(session.should_stop)


def test_a_coordinator_names_a_thread_that_does_not_stop():
    coord, release = gs.train.Coordinator(), threading.Event()
    thread = threading.Thread(target=release.wait, name="stubborn")
    thread.start()
    coord.request_stop()
    try:
        with pytest.raises(RuntimeError, match="stubborn"):
            coord.join([thread], stop_grace_period_secs=0)
    finally:
        release.set()


def test_a_supervisor_saves_in_the_background_and_raises_the_blocks_error(fresh_graph, tmp_path):
    increment = gs.train.get_or_create_global_step().assign_add(1)
    supervisor = gs.train.Supervisor(logdir=tmp_path, save_model_secs=0.01)
    with pytest.raises(KeyError), supervisor.managed_session() as session:
        session.run(increment)
        wait_until(lambda: gs.train.latest_checkpoint(tmp_path).endswith("model.ckpt-1"))
        raise KeyError


def test_a_supervisor_waits_only_for_what_its_ready_op_asks(cluster, increment):
    step = gs.train.get_global_step()
    with gs.container(uuid.uuid4().hex):
        gs.Variable(0, name="never_initialised")
        local = gs.Variable(step + 1, collections=[gs.GraphKeys.LOCAL_VARIABLES])
    ready = gs.report_uninitialized_variables([step])
    supervisor = gs.train.Supervisor(is_chief=False, ready_op=ready, recovery_wait_secs=0.01)
    assert supervisor.ready_for_local_init_op is None
    with pytest.raises(gs.errors.DeadlineExceededError, match="global_step"):
        supervisor.prepare_or_wait_for_session(cluster.target, max_wait_secs=0.05)
    with gs.Session(cluster.target) as chief:
        chief.run(step.initializer)
    with supervisor.prepare_or_wait_for_session(cluster.target, max_wait_secs=20) as session:
        assert session.run([increment, local]) == [1, 1]


def test_a_supervisor_takes_the_first_item_of_a_collection(fresh_graph):
    gs.Variable(0)
    savers = [gs.train.Saver(), gs.train.Saver()]
    for saver in savers:
        gs.add_to_collection(gs.GraphKeys.SAVERS, saver)
    assert gs.train.Supervisor().saver is savers[0]


def test_a_servers_target_makes_its_task_the_default(cluster, fresh_graph, monkeypatch):
    monkeypatch.setenv("GRAPHSPAN_TARGET", cluster.target)
    doubled = gs.placeholder(gs.int32, []) * 2
    with gs.Session(gs.train.Server(gs.train.ClusterSpec(SPEC), "worker", 1).target) as session:
        assert (
            "/job:worker/replica:0/task:1/" in session.explain(doubled).placement[doubled.op.name]
        )
    assert gs.train.Server(SPEC, "ps").target == cluster.target + PS
    assert gs.train.Server({"worker": {1: "c:1"}}).target == cluster.target + WORKER1


def test_a_server_checks_its_spec_against_the_cluster(cluster, monkeypatch):
    monkeypatch.delenv("GRAPHSPAN_TARGET", raising=False)
    with pytest.raises(ValueError, match="GRAPHSPAN_TARGET is not set"):
        gs.train.Server(SPEC, "ps")
    monkeypatch.setenv("GRAPHSPAN_TARGET", cluster.target)
    with pytest.raises(ValueError, match="lacks /job:ps/task:1, /job:chief/task:0"):
        gs.train.Server({**SPEC, "ps": ["a:1", "a:2"], "chief": ["d:1"]}, "worker", 0)
    with pytest.raises(gs.errors.InvalidArgumentError, match="no task 2"):
        gs.train.Server(SPEC, "worker", 2)
    with pytest.raises(ValueError, match="task_index"):
        gs.train.Server(SPEC, "worker")
    with pytest.warns(UserWarning, match="uses 1 of the 2 tasks of 'worker'"):
        gs.train.Server({"worker": ["b:1"]})


@pytest.mark.slow
def test_a_local_server_shares_variables_and_join_ends_with_it(fresh_graph, monkeypatch):
    monkeypatch.setattr(server, "_local_clusters", started := [])
    monkeypatch.setattr(server, "_POLL_S", 0.01)
    monkeypatch.setattr(server, "_GONE_AFTER_S", 0.2)
    local, v = gs.train.Server.create_local_server(), gs.Variable(3)
    with ThreadPoolExecutor(1) as pool, started[0]:
        joining = pool.submit(local.join)
        with gs.Session(local.target) as first, gs.Session(local.target) as second:
            first.run(v.initializer)
            assert second.run(v) == 3
        assert not joining.done()
    assert joining.result() is None


def test_use_locking_loses_no_update_of_concurrent_clients(cluster):
    container = uuid.uuid4().hex

    def client(task, steps):
        with gs.Graph().as_default(), gs.container(container):
            with gs.device(gs.train.replica_device_setter(cluster=gs.train.ClusterSpec(SPEC))):
                step = gs.train.get_or_create_global_step()
                v = gs.Variable(gs.zeros([1 << 17]), name="v")
                optimizer = gs.train.GradientDescentOptimizer(1.0, use_locking=True)
                train = optimizer.minimize(gs.reduce_sum(v), step)
            with gs.Session(f"{cluster.target}/job:worker/task:{task % 2}") as session:
                for _ in range(steps):
                    session.run(train)
                if task < 0:
                    session.run(gs.global_variables_initializer())
                return session.run(step), set(session.run(v))

    client(-1, 0)
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(client, range(4), [50] * 4))
    assert client(0, 0) == (200, {-200})
