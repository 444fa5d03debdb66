"""Planning for devices that are only described."""

import graphspan as gs
from graphspan.master.placing.locations import VariableLocator
from graphspan.master.planning.planner import Planner
from graphspan.placement.rules.devices import DeviceSet
from graphspan.protocol.codec import decode_nodes, encode_nodes
from graphspan.protocol.placement import TaskTraits
from graphspan.protocol.settings import device_name, task_name
from graphspan.session.settings import session_settings
from graphspan.session.steps.constants import for_master
from graphspan.session.steps.explain import explain
from graphspan.session.steps.signature import ResolvedSignature


def worker(index, kind="CPU"):
    return device_name(task_name("worker", index), kind, 0)


def workers(count, **traits):
    return [TaskTraits(**traits)] * count


class Described:
    """A session of the default graph that can explain and plan, but has nowhere to run."""

    def __init__(self, tasks, objective="latency", config=None, gpus=(), **options):
        """`tasks` are the traits of the workers. Without an `objective`, placement is by hand."""
        config = config or gs.ConfigProto()
        config.auto_placement = objective and gs.AutoPlacement(objective, **options)
        traits = {task_name("worker", index): task for index, task in enumerate(tasks)}
        names = [*map(worker, range(len(tasks))), *(worker(index, "GPU") for index in gpus)]
        devices = DeviceSet(names, task_name("worker", 0), config.device_filters)
        self._planner = Planner(
            devices, session_settings("", config), VariableLocator(lambda: traits)
        )
        self._graph = gs.get_default_graph()

    def explain(self, fetches, shapes=None):
        """`shapes` has a shape in place of each fed value."""
        kind, shapes = self._kind(fetches, shapes)
        return explain(self, kind, map(_Shaped, shapes), (), None)

    def plan(self, fetches, shapes=None):
        """What a first run does. Returns the names of each device's nodes."""
        kind, shapes = self._kind(fetches, shapes)
        routes = self._planner.plan(kind.signature, feed_shapes=shapes)
        partitions = (p for route in routes.values() for p in route.plan.partitions)
        return {device: [node.name for node in nodes] for device, nodes in partitions}

    def ask(self, make):
        request = make(0)
        return self._planner.preview(request.signature, request.shapes, request.profile)

    def _kind(self, fetches, shapes):
        nodes = (for_master(operation, 0, {}) for operation in self._graph.get_operations())
        self._planner.extend(decode_nodes(encode_nodes(nodes)), True)
        fetches = fetches if isinstance(fetches, list) else [fetches]
        return ResolvedSignature(self._graph, fetches, shapes or {}), tuple((shapes or {}).values())


class _Shaped:
    def __init__(self, shape):
        self.shape = shape


def dense(x, width, name=None):
    """A tanh layer with a variable of its own, which takes no memory until it is initialised."""
    with gs.name_scope(name, "dense") as scope:
        rows = int(x.shape[-1])
        weights = gs.Variable(gs.random_normal([rows, width], stddev=rows**-0.5, seed=1), name="w")
        return gs.tanh(gs.matmul(x, weights, name="product"), name=scope)


def perceptron(widths, rows=None):
    """The input, and each layer's output. Layer `i` has the name scope `li`."""
    layers = [gs.placeholder(gs.float32, [rows, widths[0]], name="x")]
    for index, width in enumerate(widths[1:]):
        layers.append(dense(layers[-1], width, f"l{index}"))
    return layers[0], layers[1:]


def used(plan):
    return set(plan.placement.values())
