"""What users run on the cluster of tests/cluster/test_operations.py."""

import json
import sys

import numpy as np

import graphspan as gs

START = np.arange(6000.0).reshape(600, 10)


def model(workers):
    rows = gs.Mesh({"rows": workers}).split("rows")
    weights = gs.Variable(START, sharding=rows, name="weights")
    return weights, weights.assign_add(gs.ones_like(weights)).op


def work(target, workers, first, then=None):
    """Add 1 to the weights, and move them to `then` workers. Prints what has been added so far."""
    weights, update = model(int(workers))
    with gs.Session(target) as session:
        if first == "initialise":
            session.run(weights.initializer)
        session.run(update)
        print(json.dumps(np.unique(session.run(weights) - START).tolist()))
        if then:
            session.reshard(gs.Mesh({"rows": int(then)}))


def relay(target, steps):
    """Steps that soon skip the master, with 4,000 bytes from one worker to the other; two fail."""
    x = gs.placeholder(gs.float32, [1000])
    with gs.device("/job:worker/task:0"):
        y = gs.sqrt(x)
    with gs.device("/job:worker/task:1"):
        total = gs.reduce_sum(gs.check_numerics(y, "root"))
    with gs.Session(target) as session:
        for _ in range(int(steps)):
            assert session.run(total, {x: np.ones(1000)}) == 1000
        for _ in range(2):
            try:
                session.run(total, {x: -np.ones(1000)})
            except gs.errors.InvalidArgumentError:
                print("failed")


def job():
    with gs.Cluster({"worker": 1}) as cluster:
        work(cluster.target, 1, "initialise")
        cluster.resize({"worker": 2})
        with gs.Graph().as_default():
            work(cluster.target, 1, "continue", 2)
        with gs.Graph().as_default():
            work(cluster.target, 2, "continue")


if __name__ == "__main__":
    globals()[sys.argv[1] if sys.argv[1:] else "job"](*sys.argv[2:])
