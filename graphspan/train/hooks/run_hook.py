"""`SessionRunHook`, and what a `MonitoredSession` passes to one."""

import time
from collections.abc import Mapping
from typing import Any, NamedTuple

from graphspan.session.options.config import RunMetadata, RunOptions
from graphspan.session.session import Session
from graphspan.train.coordinator import Coordinator
from graphspan.train.global_steps import get_global_step


class SessionRunArgs(NamedTuple):
    """The arguments of a step, or what a hook adds to them."""

    fetches: Any
    feed_dict: Mapping[Any, Any] | None = None
    options: RunOptions | None = None


class SessionRunValues(NamedTuple):
    """The values of a hook's own fetches, with the step's options and metadata."""

    results: Any
    options: RunOptions
    run_metadata: RunMetadata


class SessionRunContext:
    """One call of `run`: its `original_args`, and the plain `session` that runs it."""

    def __init__(self, original_args: SessionRunArgs, session: Session) -> None:
        self.original_args = original_args
        self.session = session
        self.stop_requested = False

    def request_stop(self) -> None:
        """Make `should_stop` true after this step."""
        self.stop_requested = True


class SessionRunHook:
    """Extends a `MonitoredSession`. A subclass overrides the methods that it needs."""

    def begin(self) -> None:
        """Called once, before the graph is finalized, so it may add nodes."""

    def after_create_session(self, session: Session, coord: Coordinator) -> None:
        """Called once the model is ready: at the start, and after each recovery."""

    def before_run(self, run_context: SessionRunContext) -> SessionRunArgs | None:
        """Called before each step. What it returns is added to the step."""

    def after_run(self, run_context: SessionRunContext, run_values: SessionRunValues) -> None:
        """Called after each step that succeeded."""

    def end(self, session: Session) -> None:
        """Called before the session closes, unless for an error other than the end of the input."""

    def _nothing_left_to_do(self) -> bool:
        """Whether the model, as the session found it, was already where training stops."""
        return False

    def _before_stop(self, session: Session) -> None:
        """Called after the last step, while losing a task still makes training go on."""

    def _before_recovery(self, session: Session) -> None:
        """Called with a session that has lost a task, and is about to be replaced."""


class SecondOrStepTimer:
    """Says when something is due: at first, and then `every_secs` or `every_steps`."""

    def __init__(self, every_secs: float | None = None, every_steps: int | None = None) -> None:
        if (every_secs is None) == (every_steps is None):
            raise ValueError("give exactly one interval: a number of seconds, or of steps")
        self._every_s = every_secs
        self._every_steps = every_steps
        self._last: tuple[float, int] | None = None

    def reset(self) -> None:
        """Forget the last time."""
        self._last = None

    def should_trigger_for_step(self, step: int) -> bool:
        """Whether it is due at this step."""
        if self._last is None:
            return True
        last_time, last_step = self._last
        if self._every_s is not None:
            return step != last_step and time.monotonic() >= last_time + self._every_s
        return bool(step >= last_step + max(self._every_steps or 0, 1))

    def update_last_triggered_step(self, step: int) -> tuple[float, int] | tuple[None, None]:
        """Note that it was done. Returns the seconds and steps since the last time, if any."""
        last, self._last = self._last, (time.monotonic(), step)
        return (None, None) if last is None else (self._last[0] - last[0], step - last[1])

    def last_triggered_step(self) -> int | None:
        """The step of the last time, if any."""
        return None if self._last is None else self._last[1]


class GlobalStepHook(SessionRunHook):
    """A hook that fetches the global step with each step."""

    _global_step: Any = None

    def begin(self) -> None:
        """Raises RuntimeError if the graph has no global step."""
        self._global_step = get_global_step()
        if self._global_step is None:
            raise RuntimeError(
                f"Global step should be created to use {type(self).__name__}; call "
                "train.get_or_create_global_step(), and pass it to minimize()"
            )

    def before_run(self, run_context: SessionRunContext) -> SessionRunArgs | None:
        """Ask for the global step. It may be one behind, if another step applies the update."""
        return SessionRunArgs(self._global_step)

    def _read_step(self, session: Session) -> int:
        return int(session.run(self._global_step))

    def _due_step(
        self, timer: SecondOrStepTimer, context: SessionRunContext, fetched: Any
    ) -> int | None:
        """The current global step, if the timer is due at it."""
        if not timer.should_trigger_for_step(int(fetched) + 1):
            return None
        step = self._read_step(context.session)
        return step if timer.should_trigger_for_step(step) else None
