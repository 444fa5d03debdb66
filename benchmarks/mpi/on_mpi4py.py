"""Two ranks of MPICH over shared memory, with preallocated buffers and updates in place.

Requests are persistent, so that mpi4py does not inspect a buffer again for each message.
"""

import sys
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any

import mpi4py
import numpy as np

from benchmarks.mpi import jobs, ranks
from benchmarks.mpi.on_numpy import Rows

# The trial imports this module too, and is no rank.
mpi4py.rc.initialize = False
from mpi4py import MPI  # noqa: E402

SHARED_MEMORY_ONLY = {"MPIR_CVAR_CH4_NETMOD": "ucx", "UCX_TLS": "self,sm"}
# By variant: MPICH's own shared memory, or UCX's, which is quicker for some sizes.
SETTINGS = {"": SHARED_MEMORY_ONLY, "ucx": SHARED_MEMORY_ONLY | {"MPIR_CVAR_NOLOCAL": "1"}}
# A persistent all-reduce is the quicker for a few numbers, and a blocking one for megabytes.
MAX_PERSISTENT_BYTES = 4096


def hop(world: Any, data: jobs.Array) -> jobs.Program:
    x, tanh, rank = np.empty_like(data), np.tanh, world.rank
    send, receive = world.Send_init(x, 1 - rank), world.Recv_init(x, 1 - rank)

    def first(count: int) -> None:
        x[:] = data
        for _ in range(count // 2):
            tanh(x, x)
            send.Start()
            send.Wait()
            receive.Start()
            receive.Wait()

    def second(count: int) -> None:
        for _ in range(count // 2):
            receive.Start()
            receive.Wait()
            tanh(x, x)
            send.Start()
            send.Wait()

    return jobs.Program(second, lambda: x[:0]) if rank else jobs.Program(first, lambda: x)


def all_reduce(world: Any, vectors: jobs.Array) -> jobs.Program:
    data, weight = vectors[world.rank], np.array(jobs.WEIGHTS[world.rank])
    x, multiply = np.empty_like(data), np.multiply
    request = world.Allreduce_init(MPI.IN_PLACE, x) if x.nbytes <= MAX_PERSISTENT_BYTES else None

    def persistent(count: int) -> None:
        x[:] = data
        for _ in range(count):
            multiply(x, weight, x)
            request.Start()
            request.Wait()

    def blocking(count: int) -> None:
        x[:] = data
        for _ in range(count):
            multiply(x, weight, x)
            world.Allreduce(MPI.IN_PLACE, x)

    return jobs.Program(blocking if request is None else persistent, lambda: x)


def cg(world: Any, b: jobs.Array) -> jobs.Program:
    rows, other = Rows(np.split(b, 2)[world.rank]), 1 - world.rank
    edge, halo = (rows.framed[row] for row in ((1, 0) if world.rank else (-2, -1)))
    receive, send = world.Recv_init(halo, other), world.Send_init(edge, other)
    total = np.empty(())
    summing = world.Allreduce_init(MPI.IN_PLACE, total)

    def exchange_edges() -> None:
        receive.Start()
        send.Start()
        send.Wait()
        receive.Wait()

    def dot(u: jobs.Array, v: jobs.Array) -> float:
        u.dot(v, total)
        summing.Start()
        summing.Wait()
        return total.item()

    return jobs.Program(lambda count: rows.solve(count, dot, exchange_edges), rows.solution)


def start(job: str, variant: str, scratch: Path) -> AbstractContextManager[jobs.Program]:
    # The wheel installs it beside the interpreter.
    mpiexec = [str(Path(sys.executable).with_name("mpiexec")), "-launcher", "fork", "-iface", "lo"]
    command = [*mpiexec, "-n", "2", sys.executable, "-m", __name__, job]
    return ranks.start([command], SETTINGS[variant], scratch)


def main(job: str) -> None:
    MPI.Init_thread(MPI.THREAD_SINGLE)
    world, workload = MPI.COMM_WORLD, jobs.WORKLOADS[job]
    ranks.take_core(world.rank)
    build = {"hop": hop, "all_reduce": all_reduce, "cg": cg}[workload.loop]
    ranks.serve(world.rank, build(world, workload.data()))
    MPI.Finalize()


if __name__ == "__main__":
    main(sys.argv[1])
