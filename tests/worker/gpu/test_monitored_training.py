"""Variables on a GPU are trained synchronously, saved and restored."""

import numpy as np

import graphspan as gs


def test_training_on_a_gpu_goes_on_from_its_checkpoint(gpu, tmp_path):
    def train(steps):
        with gs.Graph().as_default():
            with gs.device("/gpu:0"):
                step, v = gs.train.get_or_create_global_step(), gs.Variable(np.zeros(3), name="v")
                optimizer = gs.train.SyncReplicasOptimizer(gs.train.GradientDescentOptimizer(1), 1)
                train_op = optimizer.minimize(gs.reduce_sum(v), step)
            gs.summary.histogram("weights", v)
            hooks = [optimizer.make_session_run_hook(True, 0), gs.train.StopAtStepHook(steps)]
            with gs.train.MonitoredTrainingSession("", True, tmp_path, hooks=hooks) as session:
                while not session.should_stop():
                    session.run(train_op)
        return gs.train.load_variable(tmp_path, "v").tolist()

    assert [train(2), train(3)] == [[-2] * 3, [-5] * 3]
