"""Reserving the resources of tasks on a running Ray, and giving them back.

Ray gives a placement group back only whole. So each task has its own, and can be removed alone.
"""

import collections
import contextlib
import time
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import ray
from ray._private.state import available_resources_per_node
from ray.util.placement_group import PlacementGroup
from ray.util.scheduling_strategies import PlacementGroupSchedulingStrategy

from graphspan import errors
from graphspan.cluster.shortage import explain_shortage
from graphspan.cluster.spec.jobs import TaskSpec

POLL_S = 0.05
_RELEASE_TIMEOUT_S = 10.0
_TOGETHER = "/together"


def demand(task: TaskSpec) -> dict[str, float]:
    """What a task reserves, under Ray's names."""
    return {"CPU": task.cpus or 1, **({"GPU": task.gpus} if task.gpus else {}), **task.resources}


def shortage(demands: Mapping[str, Mapping[str, float]], timeout_s: float) -> errors.OpError:
    """The error for tasks that Ray has not placed."""
    free = list(available_resources_per_node().values())  # type: ignore[no-untyped-call]
    lines = explain_shortage(demands, free) or [
        f"{', '.join(demands)} seem to fit, but Ray has not placed them together"
    ]
    return errors.ResourceExhaustedError(
        message=f"Ray could not provide the tasks within {timeout_s:g} s:"
        + "".join(f"\n  {line}" for line in lines),
        remedy="ask for less, free or add nodes, or raise the timeout if "
        "nodes are on their way. Nothing stays reserved.",
    )


class Reservations(NamedTuple):
    """Those of one cluster, whose groups' names all begin with its `claim`."""

    claim: str
    pack: bool = False
    lifetime: str | None = None

    def reserve(
        self,
        tasks: Sequence[TaskSpec],
        timeout_s: float,
        guard: Callable[[], contextlib.AbstractContextManager[Any]],
    ) -> None:
        """Raises ResourceExhaustedError, after which the caller has to `release`.

        `guard` is entered whenever a group is made, and at each poll. It may raise, or block.
        """
        demands, deadline = (
            {task.name: demand(task) for task in tasks},
            time.monotonic() + timeout_s,
        )

        def make(name: str, bundles: Iterable[dict[str, float]], how: str, **hint: Any) -> Any:
            with guard():
                return ray.util.placement_group(
                    list(bundles), how, self.claim + name, self.lifetime, **hint
                )

        def wait_for(groups: Mapping[PlacementGroup, Collection[str]]) -> None:
            while late := [own for own in groups if _table(own)["state"] != "CREATED"]:
                with guard():
                    if time.monotonic() > deadline:
                        lacking = (name for own in late for name in groups[own])
                        raise shortage({name: demands[name] for name in lacking}, timeout_s)
                time.sleep(POLL_S)

        homes: dict[int, str] = {}
        if len(tasks) > 1:
            # One group first. Ray then spreads or packs them, and holds nothing until all fit.
            together = make(_TOGETHER, demands.values(), "PACK" if self.pack else "SPREAD")
            wait_for({together: demands})
            homes = _table(together)["bundles_to_node_id"]
            remove_groups([together])
        if self.pack and (earlier := collections.Counter(self.homes().values())):
            homes = dict.fromkeys(range(len(tasks)), earlier.most_common(1)[0][0])
        groups = {
            make(name, [bundle], "STRICT_PACK", _soft_target_node_id=homes.get(index)): [name]
            for index, (name, bundle) in enumerate(demands.items())
        }
        wait_for(groups)

    def _groups(self) -> dict[str, dict[str, Any]]:
        return {
            table["name"].removeprefix(self.claim): table
            for table in ray.util.placement_group_table().values()
            if table["name"].startswith(self.claim) and table["state"] != "REMOVED"
        }

    def homes(self) -> dict[str, str]:
        """The id of each task's node."""
        return {name: own["bundles_to_node_id"][0] for name, own in self._groups().items()}

    def strategy_for(self, task: str) -> PlacementGroupSchedulingStrategy:
        """What starts a task's actor on what was reserved for it."""
        return PlacementGroupSchedulingStrategy(ray.util.get_placement_group(self.claim + task), 0)

    def release(self, keep: Collection[str] = ()) -> None:
        """Give back everything but what these tasks have."""
        names = [self.claim + name for name in self._groups() if name not in keep]
        remove_groups(list(map(ray.util.get_placement_group, names)))

    def with_threads(self, tasks: Sequence[TaskSpec], cores: Mapping[str, int]) -> list[TaskSpec]:
        """Give each task that names no `cpus` an even share of its node's `cores`."""
        homes = self.homes()
        counts = collections.Counter(homes.values())
        shares = (cores.get(homes[task.name], 1) // counts[homes[task.name]] for task in tasks)
        return [
            task._replace(threads=task.cpus or max(1, share))
            for task, share in zip(tasks, shares, strict=True)
        ]


def _table(group: PlacementGroup) -> dict[str, Any]:
    return dict(ray.util.placement_group_table(group))


def remove_groups(groups: Sequence[PlacementGroup]) -> None:
    """Return once their nodes have the resources back."""
    for group in groups:
        ray.util.remove_placement_group(group)
    # A node lists resources named after a group until it has given the bundles back.
    ids, deadline = [group.id.hex() for group in groups], time.monotonic() + _RELEASE_TIMEOUT_S
    while time.monotonic() < deadline:
        if not any(own in name for name in ray.cluster_resources() for own in ids):
            break
        time.sleep(POLL_S)
