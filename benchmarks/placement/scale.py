"""The time to plan a large graph for 64 devices on 8 hosts, which are only described.

It is all of the master's planning: shapes, costs, placement, optimising and partitioning.
"""

import time

import numpy as np

import graphspan as gs
from benchmarks.placement import verdict
from graphspan.master.placing.locations import VariableLocator
from graphspan.master.planning.planner import Planner
from graphspan.placement.rules.devices import DeviceSet
from graphspan.protocol.collector import collector_paused
from graphspan.protocol.placement import Goal, TaskTraits
from graphspan.protocol.settings import SessionSettings, Signature, device_name, task_name
from graphspan.session.steps.signature import ResolvedSignature

DEVICES, HOSTS = 64, 8
SMALL, LARGE = 10_000, 20_000
WIDTH, SIDE = 50, 512
LIMIT_S, GROWTH = 10, 1.3


def layers(nodes: int) -> tuple[gs.Tensor, gs.Tensor]:
    """Layers of `WIDTH` cells, each with a variable and two random cells of the layer before."""
    rng = np.random.default_rng(0)
    x = gs.placeholder(gs.float32, [None, SIDE])
    cells, graph = [x] * WIDTH, gs.get_default_graph()
    while graph.version < nodes:
        pairs = rng.integers(WIDTH, size=(WIDTH, 2))
        cells = [gs.tanh((cells[a] + cells[b]) @ _variable()) for a, b in pairs]
    return x, gs.add_n(cells)


def chain(nodes: int) -> tuple[gs.Tensor, gs.Tensor]:
    x = y = gs.placeholder(gs.float32, [None, SIDE])
    for _ in range(nodes // 2):
        y = gs.sin(gs.tanh(y))
    return x, y


def _variable() -> gs.Variable:
    return gs.Variable(gs.random_normal([SIDE, SIDE]))


def plan_s(x: gs.Tensor, y: gs.Tensor, objective: str) -> tuple[float, int]:
    """The CPU time of planning, and the devices that the plan uses."""
    tasks = [task_name("worker", index) for index in range(DEVICES)]
    traits = {t: TaskTraits(f"host{i % HOSTS}", 1 + i % 2, 4 << 30) for i, t in enumerate(tasks)}
    devices = DeviceSet([device_name(task, "CPU", 0) for task in tasks], tasks[0])
    settings = SessionSettings(auto_placement=Goal(objective))
    planner = Planner(devices, settings, VariableLocator(lambda: traits))
    nodes = [operation._as_node() for operation in y.graph.get_operations()]
    signature = Signature(*ResolvedSignature(y.graph, [y], [x]).signature)
    start = time.process_time()
    with collector_paused():
        planner.extend(nodes, True)
        routes = planner.plan(signature, feed_shapes=((SIDE, SIDE),))
    return time.process_time() - start, len(routes)


def main() -> None:
    for build in (layers, chain):
        graphs = []
        for nodes in (SMALL, LARGE):
            with gs.Graph().as_default():
                graphs.append(build(nodes))
        for objective in ("latency", "throughput"):
            (small_s, used), (large_s, _) = (plan_s(*ends, objective) for ends in graphs)
            growth = large_s / small_s * SMALL / LARGE
            print(
                f"scale, {build.__name__}, {objective}: {small_s:.1f} s for {SMALL} nodes "
                f"{verdict(small_s, LIMIT_S)}, on {used} of {DEVICES} devices; at {LARGE} nodes, "
                f"{growth:.2f}x the time for each {verdict(growth, GROWTH)}"
            )
