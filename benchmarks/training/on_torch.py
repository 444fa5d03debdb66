"""PyTorch's DistributedDataParallel on gloo, in two processes of one thread."""

import itertools
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import torch
from torch import distributed

from benchmarks.mpi import ranks
from benchmarks.mpi.jobs import Program
from benchmarks.runner import KEEP_FREED_MEMORY
from benchmarks.training import jobs

# DDP arranges its buckets anew in its second step.
WARM_UP_STEPS, TRIED_STEPS = 2, 3


class Options(NamedTuple):
    channels_last: bool
    gradient_as_bucket_view: bool


def trainer(model: str, options: Options, dropout: bool = True) -> Callable[[], float]:
    """A function that takes a step, and gives this rank's loss."""
    module, batch = jobs.build(model, dropout)
    own = jobs.part_of(batch, distributed.get_rank(), 2)
    if options.channels_last:
        module = module.to(memory_format=torch.channels_last)
        own["pixel_values"] = own["pixel_values"].contiguous(memory_format=torch.channels_last)
    parallel = torch.nn.parallel.DistributedDataParallel(
        module, forward_sync_buffers=False, gradient_as_bucket_view=options.gradient_as_bucket_view
    )
    optimizer = torch.optim.AdamW(parallel.parameters(), jobs.LEARNING_RATE, fused=True)

    def step() -> float:
        optimizer.zero_grad()
        loss = parallel(**own).loss
        loss.backward()
        optimizer.step()
        return loss.item()

    return step


def _fastest_s(step: Callable[[], float]) -> float:
    """It is the same on both ranks."""
    durations_s = []
    for _ in range(WARM_UP_STEPS + TRIED_STEPS):
        start = time.perf_counter()
        step()
        durations_s.append(time.perf_counter() - start)
    both = torch.tensor(durations_s[WARM_UP_STEPS:])
    distributed.all_reduce(both)
    return both.min().item()


def main(model: str, store: str, rank: int) -> None:
    ranks.take_core(rank)
    torch.set_num_threads(1)
    distributed.init_process_group("gloo", f"file://{store}", world_size=2, rank=rank)
    choices = itertools.product({False, model == "resnet"}, (False, True))
    steps = {options: trainer(model, options) for options in map(Options._make, choices)}
    best = min(steps, key=lambda options: _fastest_s(steps[options]))
    step = steps[best]
    steps.clear()
    if rank == 0:
        print(f"  PyTorch is fastest with {best}", flush=True)

    def first_losses() -> list[list[float]]:
        checked = trainer(model, best, dropout=False)
        return [[checked() for _ in range(jobs.CHECKED_STEPS)]]

    ranks.serve(rank, Program(lambda count: [step() for _ in range(count)], first_losses))
    distributed.destroy_process_group()


@contextmanager
def start(model: str, scratch: Path) -> Iterator[Program]:
    """Its result has each rank's losses in the first steps without dropout."""
    store = str(scratch / "store")
    commands = [[sys.executable, "-m", __name__, model, store, rank] for rank in "01"]
    settings = {"GLOO_SOCKET_IFNAME": "lo", "GLIBC_TUNABLES": KEEP_FREED_MEMORY}
    with ranks.start(commands, settings | {"OMP_NUM_THREADS": "1"}, scratch) as program:
        yield program


if __name__ == "__main__":
    main(sys.argv[1], sys.argv[2], int(sys.argv[3]))
