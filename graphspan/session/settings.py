"""Working out what a `ConfigProto` means for the master and for this process."""

from graphspan.config.runtime import runtime
from graphspan.graph.user_code import warn
from graphspan.protocol.client import ClusterConnector, Connector, split_target
from graphspan.protocol.settings import Client, Optimizations, SessionSettings
from graphspan.session.options.auto_placement import goal_of
from graphspan.session.options.config import (
    ConfigProto,
    GraphOptions,
    OptimizerOptions,
    RewriterConfig,
)

_IDLE_GPU_OPTIONS = (
    "allocator_type",
    "deferred_deletion_bytes",
    "force_gpu_compatible",
    "polling_active_delay_usecs",
    "polling_inactive_delay_msecs",
)


def default_config() -> ConfigProto:
    """The options of a session that is given none."""
    return ConfigProto(
        allow_soft_placement=runtime.soft_placement, log_device_placement=runtime.log_placement
    )


def connector(target: str, config: ConfigProto) -> Connector:
    """Where the session runs. Warns of the options that do not apply there."""
    if not target:
        # It brings in the master and the worker, which the client of a cluster does without.
        from graphspan.session.in_process import InProcessConnector, session_gpus

        configured_cpus = runtime.start()
        cpus = config.device_count.get("CPU", configured_cpus) if configured_cpus else 0
        if not cpus:
            raise ValueError(
                "an in-process session needs a CPU, but config.set_visible_devices or "
                "ConfigProto.device_count leaves it none"
            )
        return InProcessConnector(cpus, config.intra_op_parallelism_threads, session_gpus(config))
    if config.device_count:
        warn("ConfigProto.device_count does not apply on a cluster; use JobSpec(cpu_devices=...)")
    if config.intra_op_parallelism_threads:
        warn(
            "ConfigProto.intra_op_parallelism_threads does not apply on a cluster; "
            "use JobSpec(cpus=...)"
        )
    if config.gpu_options.visible_device_list or config.gpu_options.per_process_gpu_memory_fraction:
        warn(
            "ConfigProto.gpu_options does not apply on a cluster; "
            "use JobSpec(gpus=..., gpu_memory_limits=...)"
        )
    return ClusterConnector(target, share_memory=config.transport == "auto")


def session_settings(target: str, config: ConfigProto) -> SessionSettings:
    """What the master is told. Warns of the options that graphspan cannot act on."""
    options = config.graph_options
    jit_level = options.optimizer_options.global_jit_level or OptimizerOptions.ON_1
    if config.inter_op_parallelism_threads:
        warn("ConfigProto.inter_op_parallelism_threads has no effect: each device has one thread")
    for name in _IDLE_GPU_OPTIONS:
        if getattr(config.gpu_options, name):
            warn(f"ConfigProto.gpu_options.{name} has no effect")
    return SessionSettings(
        isolate=config.isolate_session_state,
        share_memory=config.transport == "auto",
        soft_placement=config.allow_soft_placement,
        place_pruned_graph=options.place_pruned_graph,
        device_filters=tuple(config.device_filters),
        bfloat16=options.enable_bfloat16_sendrecv,
        schedule_recvs=options.enable_recv_scheduling,
        optimizations=_optimizations(options),
        default_task=split_target(target)[1],
        auto_placement=goal_of(config.auto_placement),
        jit_level=max(jit_level, 0),
        client=Client.here(),
    )


def _optimizations(options: GraphOptions) -> Optimizations:
    optimizer, rewrites = options.optimizer_options, options.rewrite_options
    level_1 = optimizer.opt_level == OptimizerOptions.L1

    def rewrite(toggle: int, when_disabled: bool = False) -> bool:
        if rewrites.disable_meta_optimizer:
            return when_disabled
        return level_1 if toggle == RewriterConfig.DEFAULT else toggle != RewriterConfig.OFF

    return Optimizations(
        merge_duplicates=level_1 or optimizer.do_common_subexpression_elimination,
        fold_constants=optimizer.do_constant_folding or rewrite(rewrites.constant_folding, level_1),
        max_folded_bytes=optimizer.max_folded_constant_in_bytes or Optimizations().max_folded_bytes,
        simplify_arithmetic=rewrite(rewrites.arithmetic_optimization),
        simplify_shapes=rewrite(rewrites.shape_optimization),
        simplify_dependencies=rewrite(rewrites.dependency_optimization),
        inline_functions=optimizer.do_function_inlining,
    )
