"""The hook that saves checkpoints."""

import logging
import os
from collections.abc import Iterable

from graphspan.graph.defaults import GraphKeys
from graphspan.session.session import Session
from graphspan.train.coordinator import Coordinator
from graphspan.train.hooks.run_hook import (
    GlobalStepHook,
    SecondOrStepTimer,
    SessionRunContext,
    SessionRunValues,
)
from graphspan.train.saving.checkpoint_state import StrPath
from graphspan.train.saving.saver import Saver
from graphspan.train.saving.scaffold import Scaffold

logger = logging.getLogger(__name__)


class CheckpointSaverListener:
    """Is told of each save of a `CheckpointSaverHook`. A subclass overrides what it needs."""

    def begin(self) -> None:
        """Called once, before the graph is finalized."""

    def before_save(self, session: Session, global_step_value: int) -> None:
        """Called before each save."""

    def after_save(self, session: Session, global_step_value: int) -> bool | None:
        """Called after each save. Returning True stops training."""

    def end(self, session: Session, global_step_value: int) -> None:
        """Called after the last save."""


class CheckpointSaverHook(GlobalStepHook):
    """Saves to `checkpoint_dir` at the start, every `save_secs` or `save_steps`, and at the end.

    It uses `saver`, or that of `scaffold`, or that of the session's scaffold. It saves only values,
    whatever `save_graph_def` says.
    """

    def __init__(
        self,
        checkpoint_dir: StrPath,
        save_secs: float | None = None,
        save_steps: int | None = None,
        saver: Saver | None = None,
        checkpoint_basename: str = "model.ckpt",
        scaffold: Scaffold | None = None,
        listeners: Iterable[CheckpointSaverListener] | None = None,
        save_graph_def: bool = True,
    ) -> None:
        if saver is not None and scaffold is not None:
            raise ValueError("pass saver or scaffold, not both")
        self._path = os.path.join(checkpoint_dir, checkpoint_basename)
        self._timer = SecondOrStepTimer(save_secs, save_steps)
        self._saver = saver
        self._scaffold = scaffold
        self._listeners = list(listeners or ())

    def begin(self) -> None:
        """Tell the listeners. Raises RuntimeError if the graph has no global step."""
        super().begin()
        for listener in self._listeners:
            listener.begin()

    def after_create_session(self, session: Session, coord: Coordinator) -> None:
        """Save the model as the session finds it."""
        self._save(session, self._read_step(session))

    def after_run(self, run_context: SessionRunContext, run_values: SessionRunValues) -> None:
        """Save if it is due, and stop training if a listener then asks for that."""
        step = self._due_step(self._timer, run_context, run_values.results)
        if step is not None and self._save(run_context.session, step):
            run_context.request_stop()

    def _before_stop(self, session: Session) -> None:
        if (step := self._read_step(session)) != self._timer.last_triggered_step():
            self._save(session, step)

    def end(self, session: Session) -> None:
        """Save, unless the last save was at this global step, and tell the listeners."""
        self._before_stop(session)
        for listener in self._listeners:
            listener.end(session, self._timer.last_triggered_step() or 0)

    def _save(self, session: Session, step: int) -> bool:
        """Return whether a listener wants training to stop."""
        for listener in self._listeners:
            listener.before_save(session, step)
        logger.info("saved %s", self._find_saver(session).save(session, self._path, step))
        self._timer.update_last_triggered_step(step)
        answers = [listener.after_save(session, step) for listener in self._listeners]
        return any(answers)

    def _find_saver(self, session: Session) -> Saver:
        given = self._saver or (self._scaffold and self._scaffold.saver)
        savers: list[Saver] = [given] if given else session.graph.get_collection(GraphKeys.SAVERS)
        if len(savers) != 1:
            raise RuntimeError("CheckpointSaverHook cannot tell which Saver to use; pass saver")
        return savers[0]
