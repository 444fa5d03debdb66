"""Plans against the best of all placements, as the simulator times them.

The graphs differ in shape, in the cost of transfers against that of nodes, and in their devices:
alike or of unequal speed, on one host or several, with and without tight memory limits.
"""

import itertools
import random
import statistics

from benchmarks.placement import verdict
from graphspan.placement.model.hardware import Hardware
from graphspan.placement.model.work import Value, Weight, Work, WorkUnit
from graphspan.placement.search.choose import search
from graphspan.placement.search.evaluator import Evaluator
from graphspan.placement.search.problem import Problem
from graphspan.protocol.placement import TaskTraits
from graphspan.protocol.settings import device_name, task_name

GRAPHS = 40
# The jobs of a graph, for each number of devices.
JOBS = {2: 11, 3: 8}
LIMIT = 1.1


def random_problem(seed: int, devices: int, count: int) -> Problem:
    rng = random.Random(seed)
    typical_bytes = rng.choice([1e4, 1e6, 1e7])
    sizes = [int(typical_bytes * 10 ** rng.uniform(-1, 0.5)) for _ in range(count)]
    weights = [int(1e8 * rng.random()) for _ in range(count)]
    limit = int(1.5 * sum(weights) / devices + 4 * max(sizes)) if rng.random() < 0.3 else None
    unequal, one_host = rng.random() < 0.4, rng.random() < 0.3
    tasks = [task_name("worker", index) for index in range(devices)]
    traits = {
        task: TaskTraits("" if one_host else task, rng.randint(1, 3) if unequal else 1, limit)
        for task in tasks
    }
    hardware = Hardware([device_name(task, "CPU", 0) for task in tasks], traits)
    jobs = []
    for index in range(count):
        seconds = 1e-3 * 10 ** rng.uniform(0, 1.3)
        inputs = rng.sample(range(index), min(index, rng.choice([0, 1, 1, 2, 2, 3])))
        times = tuple(seconds / kind.threads for kind in hardware.kinds)
        own = Weight(index, f"w{index}", weights[index])
        jobs.append(WorkUnit(f"n{index}", times, tuple(inputs), (index,), (own,)))
    values = [Value(f"n{index}", index, size, size) for index, size in enumerate(sizes)]
    return Problem(Work(jobs, values), hardware, range(count), [tuple(range(devices))] * count)


def ratio(problem: Problem, objective: str) -> float | None:
    """The plan's time over the best. None if nothing fits; infinite if only the plan does not."""
    evaluator = Evaluator(problem, objective, problem.limits())
    outcomes = (evaluator.outcome(list(where)) for where in itertools.product(*problem.allowed))
    best = min((outcome.seconds for outcome in outcomes if not any(outcome.excess)), default=None)
    if best is None:
        return None
    plan = search(problem, objective)
    return float("inf") if any(plan.excess) else plan.seconds / best


def main() -> None:
    for objective in ("latency", "throughput"):
        sizes = zip(range(GRAPHS), itertools.cycle(JOBS.items()))
        found = (ratio(random_problem(seed, *size), objective) for seed, size in sizes)
        ratios = [value for value in found if value is not None]
        mean = statistics.fmean(ratios)
        print(
            f"exhaustive, {objective}: {mean:.3f}x the best on average {verdict(mean, LIMIT)}, "
            f"and {max(ratios):.2f}x at worst, over {len(ratios)} graphs"
        )
