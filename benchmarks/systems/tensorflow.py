"""TensorFlow: a gRPC session, and a `tf.train.Server` process for each task."""

import multiprocessing
import socket
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import tensorflow.compat.v1 as tf
from tensorflow.core.protobuf import config_pb2

from benchmarks import isolation
from benchmarks.systems import graphs
from benchmarks.workloads import WORKERS, Move, Program, Relay, Workload

Addresses = dict[str, list[str]]


@contextmanager
def start(workload: Workload, scratch: Path) -> Iterator[Program]:
    if not isolation.has_only_loopback():
        raise RuntimeError(
            "TensorFlow's servers would accept anyone, on every interface, and no private network "
            "could be made for them. Run where `unshare --map-root-user --net --mount true` "
            "succeeds, or in a container started with `--network none`."
        )
    config = _config(workload)
    with _servers(config) as addresses, tf.Graph().as_default():
        endpoints = graphs.build(tf, workload)
        # A master on worker 0 shares a process with the relay's feed and the fetched variable.
        with tf.Session(f"grpc://{addresses['worker'][0]}", config=config) as session:
            session.run(tf.global_variables_initializer())
            yield Program(_callable(session, endpoints), lambda: session.run(endpoints.variables))


def _config(workload: Workload) -> Any:
    config = tf.ConfigProto(device_count={"GPU": 0})
    if isinstance(workload, Relay):
        # A relay has nothing to run in parallel, and is quickest with the smallest pools.
        config.intra_op_parallelism_threads = config.inter_op_parallelism_threads = 1
    if isinstance(workload, Relay | Move):
        # The optimiser would fuse nodes across devices, and send nothing.
        config.graph_options.optimizer_options.opt_level = tf.OptimizerOptions.L0
        config.graph_options.rewrite_options.disable_meta_optimizer = True
    return config


def _callable(session: Any, endpoints: graphs.Endpoints) -> Callable[..., Any]:
    """Register the step once. Given feeds, `make_callable` only wraps `run`."""
    options = config_pb2.CallableOptions(feed=[tensor.name for tensor in endpoints.placeholders])
    if isinstance(endpoints.fetch, tf.Operation):
        options.target.append(endpoints.fetch.name)
        return session._make_callable_from_options(options)
    options.fetch.append(tf.convert_to_tensor(endpoints.fetch).name)
    run = session._make_callable_from_options(options)
    return lambda *feed: run(*feed)[0]


@contextmanager
def _servers(config: Any) -> Iterator[Addresses]:
    ps, *workers = _free_addresses(1 + WORKERS)
    addresses = {"ps": [ps], "worker": workers}
    # Forking saves three imports of TensorFlow. It is safe until the runtime starts its threads.
    context = multiprocessing.get_context("fork")
    with ExitStack() as stack:
        for job, tasks in addresses.items():
            for task in range(len(tasks)):
                server = context.Process(target=_serve, args=(addresses, job, task, config))
                server.start()
                stack.callback(server.kill)
        for address in (ps, *workers):
            _wait_until_listening(address)
        yield addresses


def _serve(addresses: Addresses, job: str, task: int, config: Any) -> None:
    cluster = tf.train.ClusterSpec(addresses)
    tf.train.Server(cluster, job_name=job, task_index=task, config=config).join()


def _free_addresses(count: int) -> list[str]:
    with ExitStack() as stack:
        sockets = [
            stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)
        ]
        return [f"127.0.0.1:{listener.getsockname()[1]}" for listener in sockets]


def _wait_until_listening(address: str) -> None:
    """gRPC backs off for seconds after a refused connection. The runner limits this wait."""
    host, port = address.split(":")
    while True:
        with socket.socket() as probe:
            if probe.connect_ex((host, int(port))) == 0:
                return
        time.sleep(0.05)
