"""An imported module on a `LocalCluster` of two workers, with the default options."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

import graphspan as gs
from benchmarks.training import jobs


@contextmanager
def start(
    cluster: gs.LocalCluster, model: str, splits_variables: bool = False, dropout: bool = True
) -> Iterator[Callable[[], float]]:
    """Yields a function that takes a step, and gives the loss."""
    module, batch = jobs.build(model, dropout)
    mesh = gs.Mesh({"data": 2})
    with gs.Graph().as_default() as graph:
        fed = {name: gs.placeholder(x.numpy().dtype, x.shape) for name, x in batch.items()}
        loss = gs.import_torch(
            module,
            batch,
            trainable=True,
            input_map={name: gs.shard(x, mesh.split("data")) for name, x in fed.items()},
            shardings={"*": mesh.split("data") if splits_variables else mesh.split()},
        ).outputs["loss"]
        update = gs.train.AdamWOptimizer(jobs.LEARNING_RATE).minimize(loss)
        initializer = gs.global_variables_initializer()
    feeds = {fed[name]: x.numpy() for name, x in batch.items()}
    session = gs.Session(cluster.target, graph)
    try:
        session.run(initializer)
        yield lambda: float(session.run([loss, update], feeds)[0])
    finally:
        session.close()
