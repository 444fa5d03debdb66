"""The error for a step that fits nowhere."""

from collections.abc import Sequence

from graphspan import errors
from graphspan._wording import size
from graphspan.placement.model.memory import usage
from graphspan.placement.search.evaluator import Outcome
from graphspan.placement.search.problem import Problem

_LARGEST = 5


def shortage(
    problem: Problem,
    best: Outcome,
    assumed: Sequence[str] = (),
    sharded_excess: float | None = None,
) -> errors.OpError:
    """Say by how much the best placement is over its limits, and what is largest there.

    `assumed` names the nodes whose shapes are a guess. `sharded_excess` is the least that any
    sharding was over, if some were tried.
    """
    work, hardware = problem.work, problem.hardware
    used = usage(work, hardware, best.where, best.order, best.run.starts, problem.resident)
    over = [index for index, excess in enumerate(best.excess) if excess]
    over.sort(key=lambda index: -best.excess[index])
    lines = [
        "the step does not fit in memory: the best placement found is "
        f"{size(sum(best.excess))} over the limits."
    ]
    items = set()
    for index in over[:_LARGEST]:
        memory, own = hardware.memories[index], used[index]
        lines.append(
            f"  {memory.name} needs {size(own.peak_bytes)}, which is "
            f"{size(best.excess[index])} more than its limit of {size(memory.limit or 0)}: "
            f"{size(own.weight_bytes)} of weights, and "
            f"{size(own.peak_bytes - own.weight_bytes)} of live tensors."
        )
        items |= {(weight.nbytes, f"weight {weight.name!r}") for weight in own.weights}
        items |= {
            (v.max_bytes, f"tensor {v.name!r}") for v in map(work.values.__getitem__, own.live)
        }
    largest = sorted(items, key=lambda item: (-item[0], item[1]))[:_LARGEST]
    lines += [
        f"  largest:    {'; '.join(f'{name}, {size(nbytes)}' for nbytes, name in largest)}",
    ]
    remedy = "raise the memory_limit, add tasks, pin fewer nodes, or use smaller batches or bounds."
    if sharded_excess is not None:
        lines.append(f"  sharded:    still {size(sharded_excess)} over the limits")
    elif largest and largest[0][0] > max(problem.limits()):
        remedy = (
            f"the {largest[0][1]} fits no device, so shard it over enough tasks. AutoPlacement "
            "does that if shard=True and the node's device allows several; so do gs.shard and "
            "Variable(sharding=...). Or raise the memory_limit."
        )
    if assumed:
        names, rest = ", ".join(map(repr, assumed[:_LARGEST])), len(assumed) - _LARGEST
        lines.append(f"  guessed:    the shapes of {names}{f' and {rest:,} more' * (rest > 0)}")
        remedy = f"give those shapes in AutoPlacement(max_shapes=...). If they are right, {remedy}"
    return errors.ResourceExhaustedError(message="\n".join(lines), remedy=remedy)
