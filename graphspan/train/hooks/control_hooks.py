"""The hooks that start, feed and stop training."""

import logging
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from graphspan.session.session import Session
from graphspan.train.coordinator import Coordinator
from graphspan.train.hooks.run_hook import (
    GlobalStepHook,
    SessionRunArgs,
    SessionRunContext,
    SessionRunHook,
    SessionRunValues,
)
from graphspan.train.patience import Patience

logger = logging.getLogger(__name__)


class StopAtStepHook(GlobalStepHook):
    """Stops once the global step reaches `last_step`, or has grown by `num_steps`.

    If a restored model is there already, `should_stop` is true from the start.
    """

    def __init__(self, num_steps: int | None = None, last_step: int | None = None) -> None:
        if (num_steps is None) == (last_step is None):
            raise ValueError("give exactly one of num_steps and last_step")
        self._num_steps = num_steps or 0
        self._last_step = last_step
        self._reached = False

    def after_create_session(self, session: Session, coord: Coordinator) -> None:
        """Read the global step. `num_steps` counts from the first session's."""
        step = self._read_step(session)
        if self._last_step is None:
            self._last_step = step + self._num_steps
        self._reached = step >= self._last_step

    def after_run(self, run_context: SessionRunContext, run_values: SessionRunValues) -> None:
        """Ask to stop if the global step has reached the last one."""
        last = self._last_step
        assert last is not None
        if run_values.results + 1 >= last and self._read_step(run_context.session) >= last:
            run_context.request_stop()

    def _nothing_left_to_do(self) -> bool:
        return self._reached


class GlobalStepWaiterHook(GlobalStepHook):
    """Holds back the first step until other clients have reached `wait_until_step`."""

    def __init__(self, wait_until_step: int) -> None:
        self._awaited = wait_until_step

    def before_run(self, run_context: SessionRunContext) -> None:
        """Before the first step, block without a limit until the global step is high enough."""
        if self._awaited > 0:
            patience = Patience(None)
            while (step := self._read_step(run_context.session)) < self._awaited:
                patience.pause(f"the global step is {step}, and not yet {self._awaited}")
            self._awaited = 0


class NanLossDuringTrainingError(RuntimeError):
    """`NanTensorHook` saw a NaN."""


class NanTensorHook(SessionRunHook):
    """Raises NanLossDuringTrainingError at a NaN, or without `fail_on_nan_loss` only stops."""

    def __init__(self, loss_tensor: Any, fail_on_nan_loss: bool = True) -> None:
        self._loss = loss_tensor
        self._fail = fail_on_nan_loss

    def before_run(self, run_context: SessionRunContext) -> SessionRunArgs:
        """Ask for the loss."""
        return SessionRunArgs(self._loss)

    def after_run(self, run_context: SessionRunContext, run_values: SessionRunValues) -> None:
        """Raise, or log a warning and ask to stop, if any element of the loss is NaN."""
        if np.isnan(run_values.results).any():
            message = "NaN loss during training; lower the learning rate, or check the input"
            if self._fail:
                raise NanLossDuringTrainingError(message)
            logger.warning(message)
            run_context.request_stop()


class FeedFnHook(SessionRunHook):
    """Adds the feeds that `feed_fn()` returns to each step."""

    def __init__(self, feed_fn: Callable[[], Mapping[Any, Any]]) -> None:
        self.feed_fn = feed_fn

    def before_run(self, run_context: SessionRunContext) -> SessionRunArgs:
        """Call `feed_fn`. If anyone else feeds the same tensor, the step is a RuntimeError."""
        return SessionRunArgs(None, self.feed_fn())


class FinalOpsHook(SessionRunHook):
    """Fetches `final_ops` when the session ends, into `final_ops_values`."""

    def __init__(
        self, final_ops: Any, final_ops_feed_dict: Mapping[Any, Any] | None = None
    ) -> None:
        self._step = final_ops, final_ops_feed_dict
        self.final_ops_values: Any = None

    def end(self, session: Session) -> None:
        """Run `final_ops` as a step of their own, unless they are None."""
        if self._step[0] is not None:
            self.final_ops_values = session.run(*self._step)
