"""The session that runs an imported model, and what it says of the split."""

import contextlib
import enum
import math
from collections.abc import Iterator, Mapping
from pathlib import Path

from graphspan import errors
from graphspan.cli.failures import without_source
from graphspan.cli.models.signature import Model
from graphspan.cli.output import warn
from graphspan.cli.workers import WorkerChoice
from graphspan.graph.op import Array
from graphspan.graph.types.spec import format_shape
from graphspan.session.options.auto_placement import AutoPlacement
from graphspan.session.options.config import ConfigProto, OptimizerOptions
from graphspan.session.session import Session
from graphspan.tracing.cost_model import CostModel
from graphspan.tracing.plan import Plan

_SOURCES = ("Const", "ExternalConst", "Placeholder")
_MAX_LISTED = 5


class JitLevel(enum.StrEnum):
    """The names of `OptimizerOptions.global_jit_level`."""

    OFF = "off"
    ON_1 = "on_1"
    ON_2 = "on_2"


class Runner:
    """The flags that all three commands share, checked. Nothing starts before `session`."""

    def __init__(
        self,
        target: str | None,
        workers: int | None,
        memory_limit: str | None,
        bfloat16: bool,
        jit_level: JitLevel,
        cost_model: Path | None,
    ) -> None:
        self._workers = chosen = WorkerChoice(target, workers, memory_limit)
        self.config = config = ConfigProto(allow_soft_placement=True)
        level = getattr(OptimizerOptions, jit_level.name)
        config.graph_options.optimizer_options.global_jit_level = level
        config.graph_options.enable_bfloat16_sendrecv = bfloat16
        if bfloat16 and (chosen.count == 1 or not chosen.distributed):
            warn("--bfloat16 has no effect: it applies between workers, and there is only one")
        self._split_flags = ["--workers"] if (workers or 1) > 1 else []
        if bfloat16 and chosen.distributed and chosen.count != 1:
            self._split_flags.append("--bfloat16")
        if chosen.distributed or cost_model:
            costs = None if cost_model is None else CostModel.load(cost_model)
            config.auto_placement = AutoPlacement("throughput", costs)
            if chosen.target and chosen.limit:
                config.auto_placement.memory_limit = chosen.limit
        config.device_filters = chosen.tasks

    def report_split(self, session: Session, model: Model, batch: Mapping[str, Array]) -> None:
        """Say what was sharded, or which flags did nothing because there was one device."""
        if not self._workers.distributed or self._workers.count == 1:
            return
        plan = plan_of(session, model, batch)
        for line in _sharded_lines(plan):
            print(line)
        if self._split_flags and len(plan.devices) < 2:
            warn(
                f"{' and '.join(self._split_flags)} had no effect: the model ran on one "
                "worker, since it fits there and a split would not be faster"
            )

    @contextlib.contextmanager
    def session(self, model: Model) -> Iterator[Session]:
        """A step that rejects its inputs is answered with what the model expects."""
        with contextlib.ExitStack() as stack:
            target = stack.enter_context(self._workers.started())
            try:
                yield stack.enter_context(Session(target, model.graph, self.config))
            except errors.InvalidArgumentError as error:
                problem = f"the model cannot take these inputs: {without_source(error.message)}"
                raise model.mismatch(problem) from None
            except errors.ResourceExhaustedError as error:
                raise errors.ResourceExhaustedError(
                    message=without_source(error._problem),
                    remedy="raise --memory-limit or --workers, or lower --batch-size.",
                ) from None


def plan_of(session: Session, model: Model, batch: Mapping[str, Array]) -> Plan:
    """Only the shapes of `batch` are read."""
    feeds = {model.inputs[name].tensor: array for name, array in batch.items()}
    return session.explain(model.fetches, feeds)


def _sharded_lines(plan: Plan) -> list[str]:
    """One for each of the largest weights and inputs that are split, or else results."""
    split = [layout for layout in plan.layouts if layout.ranges]
    sources = {node.name for node in plan.nodes if node.op in _SOURCES}
    shown = [layout for layout in split if layout.name in sources] or split
    shown.sort(key=lambda layout: -math.prod(n or 1 for n in layout.shape or ()))
    lines = [
        f"Sharded {own.name}: {own.dtype}{format_shape(own.shape)}, along axis "
        f"{min(own.ranges)} over {own.sharding.mesh.size} devices"
        for own in shown[:_MAX_LISTED]
    ]
    rest = len(shown) - _MAX_LISTED
    return lines + [f"Sharded {rest:,} more"] * (rest > 0)
