"""The options of a session and of a step, with TensorFlow's field names."""

from dataclasses import dataclass, field

from graphspan.graph.graph_def import GraphDef
from graphspan.session.fields import (
    Options,
    count,
    device_counts,
    device_names,
    flag,
    instance_of,
    one_of,
    option,
)


@dataclass(kw_only=True)
class GraphOptions(Options):
    """How a session's graph is planned.

    place_pruned_graph: place only the nodes that each step needs, so that a node that cannot be
        placed fails only those steps.
    """

    place_pruned_graph: bool = option(False, flag)


@dataclass(kw_only=True)
class ConfigProto(Options):
    """The options of a `Session`, which takes a copy of them.

    allow_soft_placement: give a node whose device cannot be had a CPU of the same task.
    device_count: how many devices an in-process session has, such as `{"CPU": 2}`.
    device_filters: use only the default task and the devices that match one of these names.
    isolate_session_state: keep this session's variables apart from those shared on the cluster.
    operation_timeout_in_ms: the timeout of each step whose `RunOptions` set none; 0 is no limit.
    transport: "auto" uses shared memory on one host; "tcp" never does.
    """

    allow_soft_placement: bool = option(False, flag)
    device_count: dict[str, int] = option({}, device_counts)
    device_filters: list[str] = option([], device_names)
    graph_options: GraphOptions = option(GraphOptions(), instance_of(GraphOptions))
    isolate_session_state: bool = option(False, flag)
    operation_timeout_in_ms: int = option(0, count)
    transport: str = option("auto", one_of("auto", "tcp"))


@dataclass(kw_only=True)
class RunOptions(Options):
    """The options of one step.

    timeout_in_ms: stop the step with DeadlineExceededError after this long; 0 is the session's.
    output_partition_graphs: fill `RunMetadata.partition_graphs`.
    """

    timeout_in_ms: int = option(0, count)
    output_partition_graphs: bool = option(False, flag)


@dataclass(slots=True)
class RunMetadata:
    """What a step reports about itself, if its `RunOptions` ask.

    partition_graphs: the nodes that each device ran, in order, Send and Recv included.
    """

    partition_graphs: list[GraphDef] = field(default_factory=list)
