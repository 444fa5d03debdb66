"""JAX on two CPU devices: in two processes over gloo, or in one. Each loop is one `shard_map`."""

import socket
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax._src import distributed, xla_bridge
from jax._src.lib import _jax
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from benchmarks.mpi import jobs, ranks

AXIS = "ranks"
LOOPBACK = "127.0.0.1"

jax.config.update("jax_platforms", "cpu")
jax.config.update("jax_enable_x64", True)


def hop(x: Any, count: Any) -> Any:
    def there_and_back(_: Any, x: Any) -> Any:
        there = lax.ppermute(jnp.tanh(x), AXIS, [(0, 1)])
        return lax.ppermute(jnp.tanh(there), AXIS, [(1, 0)])

    return lax.fori_loop(0, count // 2, there_and_back, x)


def all_reduce(x: Any, count: Any) -> Any:
    weight = jnp.asarray(jobs.WEIGHTS)[lax.axis_index(AXIS)]
    return lax.fori_loop(0, count, lambda _, x: lax.psum(x * weight, AXIS), x)


def cg(b: Any, count: Any) -> Any:
    is_first = lax.axis_index(AXIS) == 0

    def dot(u: Any, v: Any) -> Any:
        return lax.psum(jnp.vdot(u, v), AXIS)

    def laplacian(u: Any) -> Any:
        halo = lax.ppermute(jnp.where(is_first, u[-1:], u[:1]), AXIS, [(0, 1), (1, 0)])
        tall = jnp.concatenate([jnp.where(is_first, 0, halo), u, jnp.where(is_first, halo, 0)])
        wide = jnp.pad(u, [(0, 0), (1, 1)])
        return 4 * u - tall[:-2] - tall[2:] - wide[:, :-2] - wide[:, 2:]

    def step(_: Any, state: Any) -> Any:
        x, r, p, rr = state
        q = laplacian(p)
        alpha = rr / dot(p, q)
        r = r - alpha * q
        next_rr = dot(r, r)
        return x + alpha * p, r, r + next_rr / rr * p, next_rr

    return lax.fori_loop(0, count, step, (jnp.zeros_like(b), b, b, dot(b, b)))[0]


def build(job: str) -> jobs.Program:
    """Its result is that of this process's devices."""
    workload, mesh, rows = jobs.WORKLOADS[job], Mesh(jax.devices(), AXIS), PartitionSpec(AXIS)
    loop, data = {"hop": hop, "all_reduce": all_reduce, "cg": cg}[workload.loop], workload.data()
    if loop is not cg:
        data = np.tile(data, 2) if loop is hop else data.ravel()
    first = last = jax.make_array_from_callback(
        data.shape, NamedSharding(mesh, rows), data.__getitem__
    )
    specs = {"in_specs": (rows, PartitionSpec()), "out_specs": rows}
    compiled = jax.jit(jax.shard_map(loop, mesh=mesh, check_vma=False, **specs))

    def run(count: int) -> None:
        nonlocal last
        last = compiled(first, count).block_until_ready()

    def result() -> jobs.Array:
        # The value that hops ends on the first device.
        return np.concatenate(
            [
                np.asarray(shard.data)[: 0 if loop is hop and shard.index[0].start else None]
                for shard in last.addressable_shards
            ]
        )

    return jobs.Program(run, result)


@contextmanager
def start(job: str, variant: str, scratch: Path) -> Iterator[jobs.Program]:
    if variant == "gloo":
        with socket.create_server((LOOPBACK, 0)) as probe:
            address = f"{LOOPBACK}:{probe.getsockname()[1]}"
        commands = [[sys.executable, "-m", __name__, job, address, rank] for rank in "01"]
        with ranks.start(commands, {}, scratch) as program:
            yield program
    else:
        jax.config.update("jax_num_cpu_devices", 2)
        yield build(job)


def loopback_backend() -> Any:
    """No public option chooses gloo's address, which is otherwise that of the host's name."""
    gloo = _jax.make_gloo_tcp_collectives(distributed.global_state.client, hostname=LOOPBACK)
    return xla_bridge.make_cpu_client(gloo)


def main(job: str, address: str, rank: int) -> None:
    ranks.take_core(rank)
    # Detecting a cluster can query a cloud's metadata service.
    jax.distributed.initialize(
        address, 2, rank, cluster_detection_method="deactivate", coordinator_bind_address=address
    )
    xla_bridge.register_backend_factory("cpu", loopback_backend, fail_quietly=False)
    ranks.serve(rank, build(job))


if __name__ == "__main__":
    main(sys.argv[1], sys.argv[2], int(sys.argv[3]))
