"""One worker of an asynchronous actor-critic with an LSTM, which earns 1 for naming a colour."""

import numpy as np

import graphspan.compat.v1 as tf
import graphspan.contrib.rnn as rnn

UNITS, ROLLOUT = 6, 8


class Policy:
    def __init__(self):
        self.frames = tf.placeholder(tf.float32, [None, 4, 4, 1])
        seen = tf.contrib.layers.conv2d(self.frames, 4, 3, stride=2, activation_fn=tf.nn.elu)
        cell = rnn.BasicLSTMCell(UNITS, state_is_tuple=True)
        self.first_state = [np.zeros((1, size), np.float32) for size in cell.state_size]
        self.state = rnn.LSTMStateTuple(*(tf.placeholder(tf.float32, [1, UNITS]) for _ in "ch"))
        outputs, self.next_state = tf.nn.dynamic_rnn(
            cell,
            tf.expand_dims(tf.contrib.layers.flatten(seen), [0]),
            initial_state=self.state,
            sequence_length=tf.shape(self.frames)[:1],
        )
        self.logits = tf.layers.dense(outputs[0], 2)
        self.value = tf.layers.dense(outputs[0], 1)[:, 0]
        self.action = tf.multinomial(self.logits, 1)[0, 0]
        self.weights = tf.trainable_variables(tf.get_variable_scope().name)


def work(task, logdir):
    """Returns the mean reward of each rollout."""
    assert tuple(map(int, tf.VERSION.split("."))) >= (1, 0, 0)
    spec = tf.train.ClusterSpec({"ps": ["a:1"], "worker": ["b:1", "c:1"]}).as_cluster_def()
    server = tf.train.Server(spec, job_name="worker", task_index=task)
    device = f"/job:worker/task:{task}/cpu:0"
    tf.set_random_seed(task)
    with tf.device(tf.train.replica_device_setter(1, worker_device=device)):
        with tf.variable_scope("global"):
            shared = Policy()
        step = tf.get_variable("frames", [], tf.int32, tf.zeros_initializer(), trainable=False)
    with tf.device(device):
        with tf.variable_scope("local"):
            own = Policy()
        actions, rewards = tf.placeholder(tf.int32, [None]), tf.placeholder(tf.float32, [None])
        surprise = tf.nn.sparse_softmax_cross_entropy_with_logits(labels=actions, logits=own.logits)
        advantage = rewards - own.value
        loss = tf.reduce_sum(surprise * tf.stop_gradient(advantage)) + tf.nn.l2_loss(advantage)
        gradients, _ = tf.clip_by_global_norm(tf.gradients(loss, own.weights), 40.0)
        update = tf.train.AdamOptimizer(0.02).apply_gradients(
            zip(gradients, shared.weights, strict=True)
        )
        update = tf.group(update, step.assign_add(tf.shape(own.frames)[0]))
        sync = tf.group(*map(tf.assign, own.weights, shared.weights))
        frames_shown = tf.summary.image("frames", own.frames)
    saved = [v for v in tf.global_variables() if not v.name.startswith("local")]
    supervisor = tf.train.Supervisor(
        is_chief=task == 0,
        logdir=logdir,
        saver=tf.train.Saver(saved),
        summary_op=None,
        init_op=tf.variables_initializer(saved),
        ready_op=tf.report_uninitialized_variables(saved),
        global_step=step,
        recovery_wait_secs=0.1,
    )
    rng, earned = np.random.default_rng(task), []
    with supervisor.managed_session(server.target) as sess:
        for _ in range(30):
            sess.run(sync)
            colours = rng.integers(2, size=ROLLOUT)
            frames = np.ones((1, 4, 4, 1)) * (2 * colours - 1).reshape(-1, 1, 1, 1)
            state, taken = own.first_state, []
            for frame in frames:
                feeds = {own.frames: [frame], own.state: state}
                action, state = sess.run([own.action, own.next_state], feeds)
                taken.append(action)
            feeds = {own.frames: frames, own.state: own.first_state, actions: taken}
            sess.run(update, {**feeds, rewards: taken == colours})
            earned.append(np.mean(taken == colours))
        assert len(tf.Summary.FromString(sess.run(frames_shown, feeds)).value) == 3
    return earned
