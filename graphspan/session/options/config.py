"""The options of a session and of a step, with TensorFlow's field names."""

import operator
from dataclasses import dataclass, field
from typing import ClassVar

from graphspan.graph.graph_def import GraphDef
from graphspan.session.options.auto_placement import AutoPlacement, optional_auto_placement
from graphspan.session.options.fields import (
    Options,
    amount,
    count,
    device_counts,
    device_names,
    enum,
    flag,
    nested,
    one_of,
    option,
    text,
)
from graphspan.tracing.cost_model import CostModel
from graphspan.tracing.step_stats import StepStats

# Timers overflow on much more than this.
_LONGEST_TIMEOUT_MS = 2**31 - 10_000


def timeout_s(milliseconds: int) -> float | None:
    """A timeout option in seconds, or None for no limit."""
    return milliseconds / 1000 if 0 < milliseconds <= _LONGEST_TIMEOUT_MS else None


@dataclass(kw_only=True)
class OptimizerOptions(Options):
    """Merging and folding. `L1` does both; `L0` does only what the two flags ask for.

    do_function_inlining: optimise across the calls of an ONNX model's functions.
    global_jit_level: `ON_1`, which `DEFAULT` means, fuses elementwise chains, and gives the same
        bits at every step. `ON_2` lets their native loops round otherwise, and fuses on a GPU.
    max_folded_constant_in_bytes: fold nothing into a larger constant; 0 means 10 MiB.
    """

    L0: ClassVar[int] = -1
    L1: ClassVar[int] = 0
    OFF: ClassVar[int] = -1
    DEFAULT: ClassVar[int] = 0
    ON_1: ClassVar[int] = 1
    ON_2: ClassVar[int] = 2

    opt_level: int = option(L1, enum(L0=L0, L1=L1))
    do_common_subexpression_elimination: bool = option(False, flag)
    do_constant_folding: bool = option(False, flag)
    max_folded_constant_in_bytes: int = option(0, count)
    do_function_inlining: bool = option(False, flag)
    global_jit_level: int = option(DEFAULT, enum(OFF=OFF, DEFAULT=DEFAULT, ON_1=ON_1, ON_2=ON_2))


@dataclass(kw_only=True)
class RewriterConfig(Options):
    """A toggle for each rewrite. `DEFAULT` follows `OptimizerOptions.opt_level`.

    disable_meta_optimizer: ignore the toggles, and do only what `OptimizerOptions` asks for.
    """

    DEFAULT: ClassVar[int] = 0
    ON: ClassVar[int] = 1
    OFF: ClassVar[int] = 2
    AGGRESSIVE: ClassVar[int] = 3  # The same as ON.
    _toggle = enum(DEFAULT=DEFAULT, ON=ON, OFF=OFF, AGGRESSIVE=AGGRESSIVE)

    disable_meta_optimizer: bool = option(False, flag)
    constant_folding: int = option(DEFAULT, _toggle)
    arithmetic_optimization: int = option(DEFAULT, _toggle)
    shape_optimization: int = option(DEFAULT, _toggle)
    dependency_optimization: int = option(DEFAULT, _toggle)


@dataclass(kw_only=True)
class GraphOptions(Options):
    """How a session's graph is planned.

    build_cost_model: build a cost model at every so-many-th step; 0 is never.
    build_cost_model_after: skip this many steps first.
    timeline_step: record a timeline of every so-many-th step; 0 is never. Like the two above, it
        counts the steps of each set of feeds and fetches apart.
    enable_bfloat16_sendrecv: float32 tensors travel between processes as bfloat16.
    enable_recv_scheduling: large tensors are sent just ahead of their use, not as soon as made.
    infer_shapes: annotate the nodes of `graph_def` and of partition graphs with `_output_shapes`.
    place_pruned_graph: place only the nodes that each step needs, so that a node that cannot be
        placed fails only those steps.
    """

    enable_bfloat16_sendrecv: bool = option(False, flag)
    enable_recv_scheduling: bool = option(False, flag)
    infer_shapes: bool = option(False, flag)
    place_pruned_graph: bool = option(False, flag)
    optimizer_options: OptimizerOptions = nested(OptimizerOptions)
    rewrite_options: RewriterConfig = nested(RewriterConfig)
    build_cost_model: int = option(0, count)
    build_cost_model_after: int = option(0, count)
    timeline_step: int = option(0, count)


@dataclass(kw_only=True)
class GPUOptions(Options):
    """The GPUs of an in-process session.

    allow_growth: memory is always taken as it is needed.
    per_process_gpu_memory_fraction: the share of each card's memory that may be used.
    visible_device_list: the cards to use, in order, such as "1,0".

    The others have no effect, and a session warns of that.
    """

    allocator_type: str = option("", text)
    allow_growth: bool = option(False, flag)
    deferred_deletion_bytes: int = option(0, count)
    force_gpu_compatible: bool = option(False, flag)
    per_process_gpu_memory_fraction: float = option(0.0, amount)
    polling_active_delay_usecs: int = option(0, count)
    polling_inactive_delay_msecs: int = option(0, count)
    visible_device_list: str = option("", text)


@dataclass(kw_only=True)
class ConfigProto(Options):
    """The options of a `Session`, which takes a copy of them.

    allow_soft_placement: give a node whose device cannot be had a CPU of the same task.
    auto_placement: place the nodes from their costs, within what they asked for.
    device_count: how many devices an in-process session has, such as `{"CPU": 2}`. For "GPU"
        it is an upper bound.
    device_filters: use only the default task and the devices that match one of these names.
    inter_op_parallelism_threads: no effect; a session warns if it is set.
    intra_op_parallelism_threads: the BLAS threads of this process while an in-process session is
        open; 0 leaves them alone.
    isolate_session_state: keep this session's variables apart from those shared on the cluster.
    log_device_placement: print each node's device, and the reason, when a step first uses it.
    operation_timeout_in_ms: the timeout of each step whose `RunOptions` set none; 0 is no limit.
    transport: "auto" uses shared memory on one host; "tcp" never does.
    """

    allow_soft_placement: bool = option(False, flag)
    auto_placement: AutoPlacement | None = option(None, optional_auto_placement)
    device_count: dict[str, int] = option({}, device_counts)
    device_filters: list[str] = option([], device_names)
    gpu_options: GPUOptions = nested(GPUOptions)
    graph_options: GraphOptions = nested(GraphOptions)
    inter_op_parallelism_threads: int = option(0, operator.index)
    intra_op_parallelism_threads: int = option(0, count)
    isolate_session_state: bool = option(False, flag)
    log_device_placement: bool = option(False, flag)
    operation_timeout_in_ms: int = option(0, count)
    transport: str = option("auto", one_of("auto", "tcp"))


@dataclass(kw_only=True)
class RunOptions(Options):
    """The options of one step.

    timeout_in_ms: stop the step with DeadlineExceededError after this long; 0 is the session's.
    output_partition_graphs: fill `RunMetadata.partition_graphs`.
    trace_level: any but `NO_TRACE` fills `RunMetadata.step_stats`, and all record the same.
    """

    NO_TRACE: ClassVar[int] = 0
    SOFTWARE_TRACE: ClassVar[int] = 1
    HARDWARE_TRACE: ClassVar[int] = 2
    FULL_TRACE: ClassVar[int] = 3

    timeout_in_ms: int = option(0, count)
    output_partition_graphs: bool = option(False, flag)
    trace_level: int = option(
        NO_TRACE,
        enum(
            NO_TRACE=NO_TRACE,
            SOFTWARE_TRACE=SOFTWARE_TRACE,
            HARDWARE_TRACE=HARDWARE_TRACE,
            FULL_TRACE=FULL_TRACE,
        ),
    )


@dataclass(slots=True)
class RunMetadata:
    """What a step reports about itself. Each step replaces all of it.

    partition_graphs: the nodes of each device, in order, Send and Recv included.
    step_stats: the measurements of a traced step.
    cost_graph: the cost model, if this step built one.
    """

    partition_graphs: list[GraphDef] = field(default_factory=list)
    step_stats: StepStats = field(default_factory=StepStats)
    cost_graph: CostModel = field(default_factory=CostModel)

    def HasField(self, field_name: str) -> bool:
        """Whether the step filled `step_stats`, or `cost_graph`."""
        if field_name == "step_stats":
            return bool(self.step_stats._recording.spans)
        if field_name == "cost_graph":
            return self.cost_graph != CostModel()
        raise ValueError(f"HasField takes 'step_stats' or 'cost_graph'; got {field_name!r}")
