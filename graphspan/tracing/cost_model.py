"""Measured costs of nodes and links, with the field names of TensorFlow's `CostGraphDef`."""

import os
from dataclasses import dataclass, field

from graphspan.graph.types.shape_proto import TensorShapeProto


@dataclass
class InputInfo:
    """An input: the `id` of its node in the same model, and which output of that."""

    preceding_node: int
    preceding_port: int


@dataclass
class OutputInfo:
    """An output, as it was in the latest measured step. `size` is in bytes.

    `shape` becomes a `TensorShapeProto`, so it also reads as `shape.dim[i].size`.
    """

    size: int
    shape: tuple[int, ...]
    dtype: str

    def __post_init__(self) -> None:
        self.shape = TensorShapeProto(self.shape)


@dataclass
class NodeCost:
    """One node on one device.

    compute_cost: microseconds in one step, over all its loop iterations; the median of the
        measured steps in which it ran.
    compute_cost_spread: the interquartile range of the same.
    temporary_memory_size: bytes that it newly takes for its outputs, until the step drops them.
    persistent_memory_size: bytes that it holds between steps, as a variable or a constant.
    """

    name: str
    op: str
    device: str
    id: int
    input_info: list[InputInfo] = field(default_factory=list)
    control_input: list[int] = field(default_factory=list)
    output_info: list[OutputInfo] = field(default_factory=list)
    compute_cost: int = 0
    compute_cost_spread: int = 0
    temporary_memory_size: int = 0
    persistent_memory_size: int = 0


@dataclass
class LinkCost:
    """The way from one device to another, as the measured transfers found it.

    latency_us: the time of its quickest transfer, and so too high if all were large.
    bytes_per_s: the rate of its fastest transfer, and so too low if all were small.
    """

    source: str
    target: str
    latency_us: float
    bytes_per_s: float


@dataclass
class CostModel:
    """The costs of one signature over `steps` measured steps. `node` has the slowest first."""

    node: list[NodeCost] = field(default_factory=list)
    link: list[LinkCost] = field(default_factory=list)
    steps: int = 0

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write versioned JSON. If this fails, with an `OpError`, an earlier file is left whole."""
        from graphspan.tracing import cost_file

        cost_file.save(self, path)

    @staticmethod
    def load(path: str | os.PathLike[str]) -> "CostModel":
        """Read a file that `save` wrote. Nothing in it is evaluated.

        Raises NotFoundError if there is no such file, DataLossError if it is damaged,
        InvalidArgumentError if it is other JSON, and UnimplementedError if its version is newer.
        """
        from graphspan.tracing import cost_file

        return cost_file.load(path)
