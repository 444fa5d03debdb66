"""Monitored sessions, hooks, coordinators, supervisors and cluster specs."""

import threading

import pytest


def counter(tf):
    step = tf.train.get_or_create_global_step()
    return step, tf.assign_add(step, 1)


def run_to_the_end(sess, train):
    values = []
    while not sess.should_stop():
        values.append(sess.run(train))
    return values


def test_hooks_are_called_in_order_and_add_fetches_and_feeds(tf):
    x, calls = tf.placeholder(tf.int32, []), []

    class Hook(tf.train.SessionRunHook):
        def begin(self):
            self.doubled = x * 2
            calls.append("begin")

        def after_create_session(self, session, coord):
            calls.append(("created", session.graph.finalized, coord.should_stop()))

        def before_run(self, run_context):
            calls.append(run_context.original_args.fetches is x)
            return tf.train.SessionRunArgs({"doubled": self.doubled}, {x: 4})

        def after_run(self, run_context, run_values):
            calls.append(run_values.results)
            run_context.request_stop()

        def end(self, session):
            calls.append("end")

    with tf.train.MonitoredSession(hooks=[Hook()]) as sess:
        assert run_to_the_end(sess, x) == [4]
        with pytest.raises(RuntimeError):
            sess.run(x)
        with pytest.raises(RuntimeError):
            tf.constant(1)
    assert calls == ["begin", ("created", True, False), True, {"doubled": 8}, "end"]
    assert sess.should_stop()
    assert not tf.get_default_graph().finalized


def test_training_goes_on_from_its_checkpoint(tf, tmp_path):
    def train(**stop):
        with tf.Graph().as_default():
            _, increment = counter(tf)
            with tf.train.MonitoredTrainingSession(
                checkpoint_dir=str(tmp_path),
                hooks=[tf.train.StopAtStepHook(**stop)],
                save_checkpoint_steps=2,
            ) as sess:
                return run_to_the_end(sess, increment)

    assert train(last_step=3) == [1, 2, 3]
    assert train(num_steps=2) == [4, 5]
    kept = tf.train.get_checkpoint_state(str(tmp_path)).all_model_checkpoint_paths
    assert list(kept) == [str(tmp_path / f"model.ckpt-{step}") for step in (0, 2, 3, 5)]


def test_the_end_of_the_input_ends_the_block_and_other_errors_skip_the_hooks(tf):
    element = tf.data.make_one_shot_iterator(tf.data.Dataset.range(3)).get_next()
    total = tf.Variable(0, dtype=tf.int64)
    add, final = total.assign_add(element), tf.train.FinalOpsHook(total)
    with pytest.raises(KeyError), tf.train.MonitoredSession(hooks=[final]):
        raise KeyError
    assert final.final_ops_values is None
    with tf.train.MonitoredSession(hooks=[final]) as sess:
        run_to_the_end(sess, add)
    assert final.final_ops_values == 3


def test_a_scaffold_initialises_and_checks_the_model(tf):
    start = tf.placeholder(tf.int32, [])
    v, other = tf.Variable(start, name="v"), tf.Variable(1, name="other")
    local = tf.Variable(5, collections=[tf.GraphKeys.LOCAL_VARIABLES])
    bump = v.assign_add(10)
    scaffold = tf.train.Scaffold(init_feed_dict={start: 2}, init_fn=lambda _, s: s.run(bump))
    with tf.train.MonitoredTrainingSession(scaffold=scaffold) as sess:
        assert sess.run([v, local]) == [12, 5]
        assert sess.run_step_fn(lambda step_context: step_context.run_with_hooks(v)) == 12
    with pytest.raises(RuntimeError, match=r"\bv\b"):
        tf.train.MonitoredTrainingSession(scaffold=tf.train.Scaffold(init_op=other.initializer))


def test_logging_and_nan_hooks(tf):
    _, increment = counter(tf)
    loss = tf.sqrt(5.0 - tf.cast(increment, tf.float32))
    logged = []
    hooks = [
        tf.train.LoggingTensorHook({"n": increment}, 2, formatter=lambda v: str(logged.append(v))),
        tf.train.NanTensorHook(loss),
    ]
    diverges = pytest.raises(tf.train.NanLossDuringTrainingError)
    with diverges, tf.train.MonitoredSession(hooks=hooks) as sess:
        run_to_the_end(sess, increment)
    assert logged == [{"n": 1}, {"n": 3}, {"n": 5}]
    for make in (tf.train.StopAtStepHook, lambda: tf.train.LoggingTensorHook([loss])):
        with pytest.raises(ValueError):
            make()


def test_a_non_chief_gives_up_without_a_chief(tf, target):
    with tf.device("/job:ps/task:0"):
        tf.Variable(1, name="never_initialised")
    with pytest.raises(tf.errors.DeadlineExceededError):
        tf.train.MonitoredTrainingSession(target, is_chief=False, max_wait_secs=0)


def test_a_coordinator_reports_the_first_error(tf):
    coord = tf.train.Coordinator()

    def fail(error):
        with coord.stop_on_exception():
            raise error

    waiting = threading.Thread(target=coord.wait_for_stop)
    waiting.start()
    assert not coord.should_stop()
    fail(KeyError())
    fail(IndexError())
    with pytest.raises(KeyError):
        coord.join([waiting])
    assert coord.joined and not waiting.is_alive()
    coord.clear_stop()
    fail(tf.errors.OutOfRangeError(None, None, "the end"))
    assert coord.should_stop()
    coord.join()


def test_a_supervisor_restores_or_initialises(tf, tmp_path):
    def train():
        with tf.Graph().as_default():
            step, increment = counter(tf)
            supervisor = tf.train.Supervisor(logdir=str(tmp_path), save_model_secs=0)
            with supervisor.managed_session() as sess:
                assert not supervisor.should_stop()
                value = sess.run(increment)
                supervisor.saver.save(sess, supervisor.save_path, global_step=step)
            assert supervisor.should_stop()
            return value

    assert [train(), train()] == [1, 2]


def test_a_cluster_spec_describes_jobs_and_deals_out_variables(tf):
    spec = tf.train.ClusterSpec({"ps": ["a:1", "b:1"], "worker": {2: "c:1"}})
    assert sorted(spec.jobs) == ["ps", "worker"]
    assert spec.as_dict() == {"ps": ["a:1", "b:1"], "worker": {2: "c:1"}}
    assert (spec.num_tasks("ps"), spec.task_indices("worker")) == (2, [2])
    assert (spec.task_address("ps", 1), spec.job_tasks("worker")) == ("b:1", [None, None, "c:1"])
    assert spec == tf.train.ClusterSpec(spec)
    assert not tf.train.ClusterSpec({})
    with pytest.raises(ValueError):
        spec.num_tasks("chief")
    with pytest.raises(TypeError):
        tf.train.ClusterSpec({"ps": "a:1"})
    with tf.device(tf.train.replica_device_setter(cluster=spec)):
        devices = [tf.Variable(0).device for _ in range(3)]
    assert devices == [f"/job:ps/task:{task}" for task in (0, 1, 0)]
