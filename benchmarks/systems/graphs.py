"""The workloads as TensorFlow 1 graphs. `tf` is either `tensorflow.compat.v1` or `graphspan`."""

from dataclasses import dataclass, field
from types import ModuleType
from typing import Any, assert_never

from benchmarks import perceptron
from benchmarks.workloads import WORKERS, Embed, Fetch, Move, Relay, Train, Workload, large_value

PS = "/job:ps/task:0"


@dataclass(frozen=True)
class Endpoints:
    """What one step fetches and feeds, and the variables that it updates."""

    fetch: Any
    placeholders: list[Any] = field(default_factory=list)
    variables: list[Any] = field(default_factory=list)


def build(tf: ModuleType, workload: Workload) -> Endpoints:
    """Add the workload to the default graph."""
    match workload:
        case Relay():
            return _relay(tf, workload)
        case Move():
            variable = _large_variable(tf)
            with tf.device(_worker(1)):
                return Endpoints(tf.reduce_max(variable))
        case Fetch():
            return Endpoints(_large_variable(tf))
        case Train():
            return _train(tf, workload)
        case Embed():
            return _embed(tf, workload)
        case _:
            assert_never(workload)


def _worker(index: int) -> str:
    return f"/job:worker/task:{index}"


def _relay(tf: ModuleType, workload: Relay) -> Endpoints:
    with tf.device(_worker(0)):
        value = placeholder = tf.placeholder(tf.float32, [workload.width])
    for hop in range(workload.hops):
        with tf.device(_worker(hop % WORKERS)):
            value = tf.tanh(value)
    return Endpoints(value, [placeholder])


def _large_variable(tf: ModuleType) -> Any:
    with tf.device(_worker(0)):
        return tf.Variable(large_value())


def _train(tf: ModuleType, workload: Train) -> Endpoints:
    with tf.device(PS):
        variables = [tf.Variable(part) for part in perceptron.unpack(workload.initial_weights())]
    placeholders, gradients = [], []
    for index in range(WORKERS):
        with tf.device(_worker(index)):
            rows = tf.placeholder(tf.float32, [workload.rows, perceptron.WIDTHS[0]])
            labels = tf.placeholder(tf.int32, [workload.rows])
            placeholders += [rows, labels]
            gradients.append(tf.gradients(_loss(tf, variables, rows, labels), variables))
    with tf.device(PS):
        sums = [tf.add_n(list(terms)) for terms in zip(*gradients, strict=True)]
        optimizer = tf.train.GradientDescentOptimizer(workload.learning_rate)
        update = optimizer.apply_gradients(list(zip(sums, variables, strict=True)))
    return Endpoints(update, placeholders, variables)


def _embed(tf: ModuleType, workload: Embed) -> Endpoints:
    with tf.device(PS):
        starts = tf.cast(tf.range(workload.table_rows) % workload.period, tf.float32)
        columns = tf.range(workload.width, dtype=tf.float32)
        table = tf.Variable((starts[:, None] + columns) / workload.period)
        checked = tf.gather(table, workload.checked_ids())
    with tf.device(_worker(0)):
        ids = tf.placeholder(tf.int32, [workload.rows])
        loss = tf.reduce_sum(tf.square(tf.nn.embedding_lookup(table, ids)))
        update = tf.train.GradientDescentOptimizer(workload.learning_rate).minimize(loss)
    return Endpoints(update, [ids], [checked])


def _loss(tf: ModuleType, variables: list[Any], rows: Any, labels: Any) -> Any:
    *hidden_layers, (last_matrix, last_bias) = zip(variables[::2], variables[1::2], strict=True)
    for matrix, bias in hidden_layers:
        rows = tf.nn.relu(tf.nn.bias_add(tf.matmul(rows, matrix), bias))
    logits = tf.nn.bias_add(tf.matmul(rows, last_matrix), last_bias)
    return tf.reduce_mean(
        tf.nn.sparse_softmax_cross_entropy_with_logits(labels=labels, logits=logits)
    )
