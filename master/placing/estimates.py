"""Describing a session's steps to the algorithms of `placement`, and predicting them."""

import functools
from collections.abc import Collection, Hashable, Iterator, Mapping, Sequence
from typing import NamedTuple

from graphspan import errors
from graphspan.graph.node import Node, Ref
from graphspan.graph.types.spec import Shape, compatible, format_shape
from graphspan.master.passes.order import Blocks, as_run
from graphspan.master.passes.sharding.step import Sharded, shard_step
from graphspan.master.placing.locations import VariableLocator
from graphspan.ops.control.control_flow import LoopCond
from graphspan.placement.model.hardware import Hardware
from graphspan.placement.model.memory import Resident, steps_that_fit, usage
from graphspan.placement.model.shapes import Shapes, propagate
from graphspan.placement.model.simulator import simulate
from graphspan.placement.model.timing import Measured
from graphspan.placement.model.work import Described, describe
from graphspan.placement.rules.devices import DeviceSet
from graphspan.protocol.messages import node_error
from graphspan.protocol.partition import Feed
from graphspan.protocol.parts import StoredFeed
from graphspan.protocol.placement import (
    DeviceLoad,
    FeedShapes,
    Goal,
    Prediction,
    Profile,
    TaskTraits,
)
from graphspan.protocol.settings import SessionSettings, Signature, task_of


class ShapedSignature(NamedTuple):
    """A signature, with the shapes of those of its feeds that are known."""

    signature: Signature
    fed: Mapping[Ref, Shape]
    stored: Sequence[StoredFeed] = ()


class Estimate(NamedTuple):
    """A step's work, and what that was worked out from."""

    described: Described
    hardware: Hardware
    shapes: Shapes
    # With every dynamic dimension at its bound.
    largest: Shapes


def fed_shapes(
    graph: Sequence[Node],
    feeds: Sequence[Ref],
    shapes: FeedShapes,
    stored: Sequence[StoredFeed] = (),
) -> dict[Ref, Shape]:
    """Those of the given shapes that their tensors can have."""
    by_index = dict(enumerate(shapes)) | {own.position: own.shape for own in stored}
    return {
        ref: tuple(shape)
        for ref, shape in zip(feeds, by_index.values(), strict=False)
        if shape is not None and compatible(graph[ref[0]].outputs[ref[1]].shape, shape)
    }


class Estimator:
    """One session's. `graph` is its planner's list, and grows."""

    def __init__(
        self,
        graph: Sequence[Node],
        devices: DeviceSet,
        settings: SessionSettings,
        locator: VariableLocator,
    ) -> None:
        self.goal = settings.auto_placement or Goal()
        self._graph = graph
        self._devices = devices
        self._settings = settings
        self._locator = locator

    def estimate(
        self,
        nodes: Sequence[Node],
        step: ShapedSignature,
        latest: Profile | None = None,
        setup: Collection[int] = (),
        profiled: bool = True,
    ) -> Estimate:
        """`nodes` are pruned, and have their reads. `latest` is used if it knows any of them.

        Unless `profiled`, the session's cost model counts only for the links.
        """
        measured = Measured(latest or Profile(), nodes)
        if not any(map(measured.of, nodes)):
            profile = self.goal.profile
            measured = Measured(profile if profiled else Profile(links=profile.links), nodes)
        hardware = self._hardware(measured)
        if slowness := measured.slowness(hardware):
            hardware = self._hardware(measured, slowness)
        # A fed tensor has become a Feed node.
        feeds = [(n.id, step.signature.feeds[n.op.index]) for n in nodes if isinstance(n.op, Feed)]
        fed, bounds = (
            {**given, **{(feed, 0): given[ref] for feed, ref in feeds if ref in given}}
            for given in (step.fed, self._bounds())
        )
        seen, longest = measured.shapes(), self.goal.max_dimension
        usual = largest = propagate(nodes, [fed, seen, bounds], longest)
        if bounds or longest:
            largest = propagate(nodes, [bounds] if longest else [bounds, fed, seen], longest)
        names = {
            f"_feed_{i}": self._graph[ref[0]].name for i, ref in enumerate(step.signature.feeds)
        }
        usual.assumed[:] = dict.fromkeys(names.get(name, name) for name in usual.assumed)
        named = [n._replace(name=names[n.name]) if isinstance(n.op, Feed) else n for n in nodes]
        described = describe(named, usual, largest, hardware, measured, setup)
        return Estimate(described, hardware, usual, largest)

    def sharded(
        self, nodes: Sequence[Node], step: ShapedSignature, new_ids: Iterator[int]
    ) -> tuple[Sharded, ShapedSignature]:
        """`shard_step` for placed nodes, and the signature whose feeds are those of its result."""
        feeds, narrows = step.signature.feeds, self._settings.bfloat16
        fed = {index: step.fed[ref] for index, ref in enumerate(feeds) if ref in step.fed}
        host_of = functools.cache(self.host_of)
        sharded = shard_step(nodes, fed, self._devices, host_of, narrows, new_ids)
        keys = {feeds[own.position]: () for own in step.stored}
        feeds = tuple(feeds[index] for index, _ in sharded.parts.feeds)
        return sharded, ShapedSignature(step.signature._replace(feeds=feeds), {**step.fed, **keys})

    def host_of(self, device: str) -> Hashable:
        """The same for devices on one host."""
        return self._locator.traits().get(task_of(device), TaskTraits()).host

    def at_bounds(self, step: ShapedSignature) -> ShapedSignature:
        """The step with the largest feeds that the user has said it may get."""
        fed, bounds, longest = dict(step.fed), self._bounds(), self.goal.max_dimension or None
        for ref in step.signature.feeds:
            static = self._graph[ref[0]].outputs[ref[1]].shape
            if (shape := fed.get(ref) or bounds.get(ref) or static) is not None:
                nothing = (None,) * len(shape)
                dims = zip(static or nothing, bounds.get(ref) or nothing, shape, strict=False)
                fed[ref] = tuple(own or bound or longest or given for own, bound, given in dims)
        return step._replace(fed=fed)

    def hardware(self) -> Hardware:
        """The session's devices, with nothing measured."""
        return self._hardware(Measured(Profile(), ()))

    def max_steps(self, blocks: Blocks, step: ShapedSignature) -> int | None:
        """`steps_that_fit`, for a step without automatic placement."""
        if not any(own.memory_limit for own in self._locator.traits().values()):
            return None
        (work, nodes, _), hardware, *_ = self.estimate(as_run(blocks), step)
        where, order = [hardware.index[node.device] for node in nodes], range(len(nodes))
        return steps_that_fit(work, hardware, where, order, order, {}, pausing(nodes))

    def _hardware(
        self, measured: Measured, slowness: Mapping[str, float] | None = None
    ) -> Hardware:
        traits = dict(self._locator.traits())
        if cap := self.goal.memory_limit:
            for task in map(task_of, self._devices.names):
                own = traits.get(task, TaskTraits())
                traits[task] = own._replace(memory_limit=min(own.memory_limit or cap, cap))
        return Hardware(
            self._devices.preferred,
            traits,
            share_memory=self._settings.share_memory,
            bfloat16=self._settings.bfloat16,
            on_demand=self._settings.schedule_recvs,
            slowness=slowness,
            measured=measured.links(),
        )

    def _bounds(self) -> dict[Ref, Shape]:
        if not self.goal.max_shapes:
            return {}
        by_name = {node.name: node for node in self._graph}
        bounds: dict[Ref, Shape] = {}
        for name, shape in self.goal.max_shapes:
            owner, _, port = name.rpartition(":")
            node = by_name.get(owner)
            if node is None or not port.isdecimal() or int(port) >= len(node.outputs):
                raise errors.InvalidArgumentError(
                    message=f"AutoPlacement.max_shapes names {name!r}, which is not in the graph.",
                    remedy="use the tensor itself as the key, such as model.inputs[name].",
                )
            static = node.outputs[int(port)].shape
            if static is not None and len(static) != len(shape):
                raise node_error(
                    errors.InvalidArgumentError,
                    node.id,
                    f"AutoPlacement.max_shapes bounds {name!r} by {format_shape(shape)}, but its "
                    f"shape is {format_shape(static)}.",
                    remedy="bound each dimension.",
                )
            bounds[node.id, int(port)] = tuple(shape)
        return bounds


def predict(estimate: Estimate, resident: Resident) -> Prediction:
    """Simulate a step whose nodes were placed, and given in the order in which they run."""
    (work, nodes, measured), hardware, shapes, _ = estimate
    where, order = [hardware.index[node.device] for node in nodes], range(len(nodes))
    run = simulate(work, hardware, where, order)
    used = usage(work, hardware, where, order, run.starts, resident, by_device=True)
    devices = tuple(
        DeviceLoad(
            hardware.names[device],
            run.busy_s[device],
            used[device].weight_bytes,
            used[device].peak_bytes,
            hardware.memories[hardware.memory_of[device]].limit,
        )
        for device in sorted(set(where))
    )
    return Prediction(run.step_s, run.interval_s, devices, measured, tuple(shapes.assumed))


def pausing(nodes: Sequence[Node]) -> set[int]:
    """The indices of the nodes at which a device may turn to another step."""
    return {i for i, node in enumerate(nodes) if node.op.may_wait or isinstance(node.op, LoopCond)}
