"""The part of an input pipeline that runs on one device, as a master gives it to a worker."""

from typing import NamedTuple

from graphspan.graph.node import Node

# The device of every node in a pipeline's functions: wherever the pipeline runs.
PIPELINE_DEVICE = "the pipeline's device"


class Pipeline(NamedTuple):
    """Each function is the nodes of one partition, with Feed and Fetch nodes at its ends."""

    stages: tuple[Node, ...]
    # Is fed what the starting node captured. Fetches the inputs of all stages, in order.
    arguments: tuple[Node, ...]
    # By the id of its stage. Is fed an element, and then the stage's inputs.
    functions: dict[int, tuple[Node, ...]]
