"""`MonitoredTrainingSession`: a `MonitoredSession` with the usual hooks."""

from collections.abc import Iterable
from typing import Any

from graphspan.session.options.config import ConfigProto
from graphspan.train.hooks.checkpoint_hook import CheckpointSaverHook
from graphspan.train.hooks.logging_hooks import (
    StepCounterHook,
    SummarySaverHook,
    can_write_summaries,
)
from graphspan.train.hooks.run_hook import SessionRunHook
from graphspan.train.monitored.monitored_session import MonitoredSession
from graphspan.train.saving.checkpoint_state import StrPath
from graphspan.train.saving.scaffold import ChiefSessionCreator, Scaffold, WorkerSessionCreator

_DEFAULT: Any = object()
_CHECKPOINT_EVERY_S = 600
_SUMMARIES_EVERY_STEPS = 100


def MonitoredTrainingSession(
    master: str = "",
    is_chief: bool = True,
    checkpoint_dir: StrPath | None = None,
    scaffold: Scaffold | None = None,
    hooks: Iterable[SessionRunHook] | None = None,
    chief_only_hooks: Iterable[SessionRunHook] | None = None,
    save_checkpoint_secs: float | None = _DEFAULT,
    save_summaries_steps: int | None = _DEFAULT,
    save_summaries_secs: float | None = _DEFAULT,
    config: ConfigProto | None = None,
    stop_grace_period_secs: float = 120,
    log_step_count_steps: int | None = 100,
    max_wait_secs: float = 7200,
    save_checkpoint_steps: int | None = _DEFAULT,
    summary_dir: StrPath | None = None,
    save_graph_def: bool = True,
) -> MonitoredSession:
    """A `MonitoredSession` for one client of a training run.

    The chief restores from `checkpoint_dir` or initialises. It saves there every 600 s, and writes
    summaries to `summary_dir`, by default the same, every 100 steps; None for an interval turns
    that off. Any other client waits up to `max_wait_secs` for the chief, and runs only `hooks`.
    Checkpoints hold only values, whatever `save_graph_def` says.
    """
    scaffold = scaffold or Scaffold()
    if not is_chief:
        waiting = WorkerSessionCreator(scaffold, master, config, max_wait_secs)
        return MonitoredSession(waiting, hooks, stop_grace_period_secs)
    own = list(chief_only_hooks or ())
    if folder := summary_dir or checkpoint_dir:
        writable = can_write_summaries()
        if log_step_count_steps:
            own.append(StepCounterHook(log_step_count_steps, None, folder if writable else None))
        steps, seconds = _interval(
            save_summaries_steps, save_summaries_secs, _SUMMARIES_EVERY_STEPS
        )
        if writable and (steps or seconds):
            own.append(SummarySaverHook(steps, seconds, folder, scaffold=scaffold))
    seconds, steps = _interval(save_checkpoint_secs, save_checkpoint_steps, _CHECKPOINT_EVERY_S)
    if checkpoint_dir and (seconds or steps):
        own.append(CheckpointSaverHook(checkpoint_dir, seconds, steps, scaffold=scaffold))
    chief = ChiefSessionCreator(scaffold, master, config, checkpoint_dir)
    return MonitoredSession(chief, [*own, *(hooks or ())], stop_grace_period_secs)


def _interval(usual: Any, other: Any, default: int) -> tuple[Any, Any]:
    """One interval can be given in two units. With neither, it is `default` in the usual one."""
    if usual is _DEFAULT and other is _DEFAULT:
        return default, None
    usual, other = (None if own is _DEFAULT or not own else own for own in (usual, other))
    return usual, other
