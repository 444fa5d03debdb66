"""The programs whose files each release leaves in `tests/released/`, for later ones to open."""

import numpy as np

import graphspan as gs

NUMBERS = ["bool", "float16", "float32", "float64"]
NUMBERS += [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]
VALUES = {name: np.arange(6).reshape(2, 3).astype(name) for name in NUMBERS} | {
    "größe/scalar": np.float32(-2.5),
    "empty": np.zeros((0, 4), np.float32),
    "words": np.array([b"", b"one", b"\xff\x00"], object),
}
TABLE = np.arange(20, dtype=np.float32).reshape(5, 4)


def variables(fill):
    """A variable for each of `VALUES`, and then a table in two parts."""
    made = [gs.Variable(fill(value), name=f"v{i}") for i, value in enumerate(VALUES.values())]
    initializer = gs.constant_initializer(fill(TABLE))
    parts = gs.fixed_size_partitioner(2)
    table = gs.get_variable("table", TABLE.shape, initializer=initializer, partitioner=parts)
    return dict(zip(VALUES, made, strict=True)) | {"table": table}


def product():
    with gs.device("/job:ps/task:0"):
        weights = gs.Variable(gs.ones([4, 8]), name="weights")
    with gs.device("/job:worker/task:0"):
        return gs.matmul(gs.placeholder(gs.float32, [2, 4], name="x"), weights, name="product")


def write(folder):
    """Write a checkpoint with a shard from each of two tasks, and a cost model."""
    with gs.LocalCluster({"ps": 2, "worker": 1}) as cluster:
        with gs.Graph().as_default(), gs.Session(cluster.target) as session:
            with gs.device(gs.train.replica_device_setter(2)):
                saver = gs.train.Saver(variables(lambda value: value), save_relative_paths=True)
            session.run(gs.global_variables_initializer())
            saver.save(session, str(folder.absolute() / "checkpoints" / "model"), global_step=7)
        config = gs.ConfigProto(graph_options=gs.GraphOptions(build_cost_model=1))
        with gs.Graph().as_default(), gs.Session(cluster.target, config=config) as session:
            result = product()
            session.run(gs.global_variables_initializer())
            for _ in range(3):
                session.run(result, {"x:0": np.ones((2, 4))})
            session.cost_model.save(folder / "costs.json")
