"""A signal handler can save, run steps and stop things, wherever the signal lands."""

import contextlib
import itertools
import signal
import threading

import numpy as np
import pytest
from support.clusters import PS, WORKER0, endless_loop
from support.faults import Gate
from support.reentered import at_every_place
from tensorboard.compat.proto.event_pb2 import Event
from tensorboard.compat.tensorflow_stub.pywrap_tensorflow import PyRecordReader_New

import graphspan as gs
from graphspan.session.steps import remote

pytestmark = pytest.mark.usefixtures("fresh_graph")
ISOLATED = gs.ConfigProto(isolate_session_state=True)


@pytest.fixture
def session(breakable):
    with gs.Session(breakable.target, config=ISOLATED) as session:
        yield session


@pytest.fixture
def on_signal():
    """Sets a handler, and returns the function that sends its signal."""
    before = signal.getsignal(signal.SIGUSR1)

    def on_signal(handler):
        signal.signal(signal.SIGUSR1, lambda *_: handler())
        return lambda: signal.pthread_kill(threading.main_thread().ident, signal.SIGUSR1)

    yield on_signal
    signal.signal(signal.SIGUSR1, before)


def test_a_save_during_a_save_is_whole_and_is_not_lost(tmp_path, monkeypatch):
    monkeypatch.setattr("os.fsync", lambda file: None)  # It would take most of the time.
    v = gs.Variable(0)
    bump, saver, steps = v.assign_add(1), gs.train.Saver(max_to_keep=1), itertools.count()

    @contextlib.contextmanager
    def scene():
        values = []

        def handler():
            values.append(session.run(bump))
            saver.save(session, tmp_path / "last", next(steps))

        yield lambda: saver.save(session, tmp_path / "model", next(steps)), handler
        assert [gs.train.load_variable(tmp_path, v.op.name)] == values
        assert len(list(tmp_path.glob("*.index"))) <= 2

    with gs.Session() as session:
        session.run(v.initializer)
        saver.save(session, tmp_path / "model")
        assert at_every_place(scene) > 200


def test_another_thread_can_plan_while_a_handler_interrupts_a_first_step(breakable):
    x = gs.placeholder(gs.float32)
    y, feeds = x + gs.constant(np.arange(20_000, dtype=np.float32)), {x: np.ones(20_000)}

    @contextlib.contextmanager
    def scene():
        results = []
        with gs.Session(breakable.target) as session:
            yield (
                lambda: results.append(session.run(y, feeds)),
                lambda: results.append(session.submit(y, feeds).result()),
            )
        assert [result[-1] for result in results] == [20_000] * 2

    assert at_every_place(scene, ["steps/remote.py", "memory/pool.py"]) > 40


@pytest.mark.parametrize("call", ["run", "submit"])
def test_a_handler_can_run_steps_and_close_the_session(call):
    x = gs.placeholder(gs.uint8)
    y, feeds = x + 1, {x: np.ones(1 << 16, np.uint8)}

    @contextlib.contextmanager
    def scene():
        def step():
            with contextlib.suppress(gs.errors.CancelledError, RuntimeError):
                session.run(y, feeds) if call == "run" else session.submit(y, feeds).result()

        def handler():
            assert (session.run(y, feeds) + session.submit(y, feeds).result() == 4).all()
            session.close()

        with gs.Session() as session:
            session.run(y, feeds)
            yield step, handler

    assert at_every_place(scene) > 40


def test_a_save_holds_all_the_updates_of_the_step_that_it_interrupts(
    session, tmp_path, on_signal, background, monkeypatch
):
    with gs.device(PS):
        first, second = gs.Variable(0.0, name="first"), gs.Variable(0.0, name="second")
    with gs.control_dependencies([first.assign_add(1.0)]):
        gate = Gate(tmp_path, WORKER0)
    train, saver = second.assign_add(gate.zero + 1), gs.train.Saver()
    session.run(gs.global_variables_initializer())
    send = on_signal(lambda: saver.save(session, tmp_path / "last", gs.cast(second, gs.int32)))
    ask = session._remote.ask
    # The step goes on only once the handler has found it running.
    monkeypatch.setattr(session._remote, "ask", lambda make: (ask(make), gate.open())[0])
    background(lambda: (gate.wait_until_reached(), send()))
    assert session.run(train) == 1
    path = str(tmp_path / "last-1")
    assert [gs.train.load_variable(path, name) for name in ("first", "second")] == [1, 1]


def test_a_save_does_not_wait_for_ever_for_the_step_that_it_interrupts(
    session, tmp_path, on_signal, background, monkeypatch, caplog
):
    monkeypatch.setattr(remote, "_INTERRUPTED_STEP_WAIT_S", 0.05)
    loop, passes = endless_loop(PS, WORKER0)
    saver = gs.train.Saver()
    session.run(passes.initializer)

    def preempted():
        saver.save(session, tmp_path / "last")
        raise SystemExit

    def send_once_running():
        while not session.run(passes):
            pass
        send()

    send = on_signal(preempted)
    background(send_once_running)
    with pytest.raises(SystemExit):
        session.run(loop)
    assert gs.train.load_variable(tmp_path, passes.op.name) > 0
    assert "only some of its updates" in caplog.text


def test_a_handler_can_add_nodes_while_a_node_is_added():
    @contextlib.contextmanager
    def scene():
        with gs.Graph().as_default(), gs.Session() as session:
            made = {}
            yield lambda: made.update(a=gs.constant(1)), lambda: made.update(b=gs.constant(2))
            assert session.run(made) == {"a": 1, "b": 2}

    assert at_every_place(scene) > 20


@pytest.mark.parametrize(
    "call",
    [
        lambda coord: coord.wait_for_stop(0.001),
        lambda coord: coord.request_stop(),
        lambda coord: coord.register_thread(threading.Thread()),
    ],
)
def test_a_handler_can_stop_a_coordinators_threads(call):
    @contextlib.contextmanager
    def scene():
        coord = gs.train.Coordinator()
        thread = gs.train.LooperThread.loop(coord, 1000, lambda: None)
        yield lambda: call(coord), lambda: (coord.request_stop(), coord.join())
        assert coord.wait_for_stop() and not thread.is_alive()

    assert at_every_place(scene) > 1


def test_a_handler_can_write_summaries_while_one_is_written(tmp_path):
    folders = (tmp_path / str(index) for index in itertools.count())

    def steps_in(folder):
        steps = set()
        for file in folder.iterdir():
            reader = PyRecordReader_New(str(file))
            with pytest.raises(Exception, match="No more events"):
                while True:
                    reader.GetNext()
                    steps.add(Event.FromString(reader.record()).step)
        return steps - {0}

    @contextlib.contextmanager
    def scene():
        def write(step):
            writers.append(gs.summary.FileWriterCache.get(folder))
            writers[-1].add_summary(gs.Summary(), step)
            gs.summary.FileWriterCache.get(folder).flush()
            assert step in steps_in(folder)

        folder, writers = next(folders), []
        yield lambda: write(1), lambda: write(2)
        assert steps_in(folder) == {1, 2}

    assert at_every_place(scene) > 30
