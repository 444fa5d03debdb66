"""The hooks that report on training: to the log, at level INFO, and to TensorBoard."""

import logging
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np

from graphspan.graph import nest
from graphspan.graph.defaults import GraphKeys, get_collection, get_default_graph
from graphspan.graph.user_code import warn
from graphspan.session.session import Session
from graphspan.summary import FileWriter, FileWriterCache, Summary, messages
from graphspan.train.coordinator import Coordinator
from graphspan.train.hooks.run_hook import (
    GlobalStepHook,
    SecondOrStepTimer,
    SessionRunArgs,
    SessionRunContext,
    SessionRunHook,
    SessionRunValues,
)
from graphspan.train.saving.checkpoint_state import StrPath
from graphspan.train.saving.scaffold import Scaffold

logger = logging.getLogger(__name__)


class LoggingTensorHook(SessionRunHook):
    """Logs tensors `every_n_iter` of this client's steps or `every_n_secs`, and `at_end`.

    `tensors` is a list of tensors or names, or a dict from labels to those. `formatter` turns the
    dict of values into the line.
    """

    def __init__(
        self,
        tensors: Mapping[Any, Any] | Iterable[Any],
        every_n_iter: int | None = None,
        every_n_secs: float | None = None,
        at_end: bool = False,
        formatter: Callable[[dict[Any, Any]], str] | None = None,
    ) -> None:
        if every_n_iter is not None and every_n_iter <= 0:
            raise ValueError(f"every_n_iter must be positive; got {every_n_iter}")
        only_at_end = at_end and every_n_iter is None and every_n_secs is None
        self._timer = None if only_at_end else SecondOrStepTimer(every_n_secs, every_n_iter)
        self._tensors = dict(tensors) if isinstance(tensors, Mapping) else {t: t for t in tensors}
        self._at_end = at_end
        self._formatter = formatter or _format_values
        self._count = 0

    def begin(self) -> None:
        """Look the tensors up in the default graph, and count steps from zero."""
        graph = get_default_graph()
        self._fetches = {
            label: graph.as_graph_element(
                f"{tensor}:0" if isinstance(tensor, str) and ":" not in tensor else tensor
            )
            for label, tensor in self._tensors.items()
        }
        self._count = 0
        if self._timer is not None:
            self._timer.reset()

    def before_run(self, run_context: SessionRunContext) -> SessionRunArgs | None:
        """Ask for the tensors if a line is due."""
        due = self._timer is not None and self._timer.should_trigger_for_step(self._count)
        # A list, since tensors cannot be sorted as the keys of a fetched dict are.
        return SessionRunArgs(list(self._fetches.values())) if due else None

    def after_run(self, run_context: SessionRunContext, run_values: SessionRunValues) -> None:
        """Log the values, if they were asked for."""
        if self._timer is not None and run_values.results is not None:
            self._timer.update_last_triggered_step(self._count)
            self._log(run_values.results)
        self._count += 1

    def end(self, session: Session) -> None:
        """With `at_end`, fetch the tensors in a step without feeds, and log them."""
        if self._at_end:
            self._log(session.run(list(self._fetches.values())))

    def _log(self, values: list[Any]) -> None:
        with np.printoptions(suppress=True):
            logger.info("%s", self._formatter(dict(zip(self._fetches, values, strict=True))))


def _format_values(values: dict[Any, Any]) -> str:
    return ", ".join(f"{getattr(key, 'name', key)} = {value!s}" for key, value in values.items())


def can_write_summaries() -> bool:
    """Whether the `summaries` extra is installed. If not, warns if the graph has summaries."""
    if not messages.installed() and get_collection(GraphKeys.SUMMARIES):
        warn("no summary is written without graphspan[summaries]")
    return messages.installed()


class _WritingHook(GlobalStepHook):
    """Does something at an interval, and writes to `writer`, or else to the folder, if any."""

    def __init__(
        self, timer: SecondOrStepTimer, folder: StrPath | None, writer: FileWriter | None
    ) -> None:
        self._timer = timer
        self._folder = folder
        self._writer = writer

    def begin(self) -> None:
        """Open the folder's writer. Raises RuntimeError if the graph has no global step."""
        super().begin()
        if self._writer is None and self._folder:
            self._writer = FileWriterCache.get(self._folder)

    def after_create_session(self, session: Session, coord: Coordinator) -> None:
        """Begin the interval again, since a recovery takes the global step back."""
        self._timer.reset()

    def end(self, session: Session) -> None:
        """Flush the writer, which stays open."""
        if self._writer is not None:
            self._writer.flush()


class StepCounterHook(_WritingHook):
    """Logs how fast the global step grows, and writes that as the summary `global_step/sec`."""

    def __init__(
        self,
        every_n_steps: int | None = 100,
        every_n_secs: float | None = None,
        output_dir: StrPath | None = None,
        summary_writer: FileWriter | None = None,
    ) -> None:
        super().__init__(SecondOrStepTimer(every_n_secs, every_n_steps), output_dir, summary_writer)

    def after_run(self, run_context: SessionRunContext, run_values: SessionRunValues) -> None:
        """Report the rate if it is due. The first time only starts the clock."""
        if (step := self._due_step(self._timer, run_context, run_values.results)) is not None:
            report_rate(self._timer, step, self._global_step, self._writer)


def report_rate(
    timer: SecondOrStepTimer, step: int, global_step: Any, writer: FileWriter | None
) -> None:
    """Log and write the steps a second since the timer's last time."""
    seconds, steps = timer.update_last_triggered_step(step)
    if seconds and steps is not None:
        tag, rate = f"{global_step.op.name}/sec", steps / seconds
        logger.info("%s: %g", tag, rate)
        if writer is not None:
            writer.add_summary(Summary(value=[Summary.Value(tag=tag, simple_value=rate)]), step)


class SummarySaverHook(_WritingHook):
    """Writes `summary_op`, or the summaries of `scaffold`, every `save_steps` or `save_secs`.

    They are computed within a step of the program's, with its feeds.
    """

    def __init__(
        self,
        save_steps: int | None = None,
        save_secs: float | None = None,
        output_dir: StrPath | None = None,
        summary_writer: FileWriter | None = None,
        scaffold: Scaffold | None = None,
        summary_op: Any = None,
    ) -> None:
        if (scaffold is None) == (summary_op is None):
            raise ValueError("give exactly one of scaffold and summary_op")
        if not output_dir and summary_writer is None:
            raise ValueError("give output_dir or summary_writer")
        super().__init__(SecondOrStepTimer(save_secs, save_steps), output_dir, summary_writer)
        self._scaffold = scaffold
        self._summary_op = summary_op
        self._drawn = False
        self._step = 0

    def after_create_session(self, session: Session, coord: Coordinator) -> None:
        """Write the graph once, and have TensorBoard drop the summaries of later global steps."""
        super().after_create_session(session, coord)
        assert self._writer is not None
        if not self._drawn:
            self._drawn = True
            self._writer.add_graph(session.graph)
        self._step = self._read_step(session)
        self._writer._start_at(self._step + 1)

    def before_run(self, run_context: SessionRunContext) -> SessionRunArgs:
        """Ask for the global step, and for the summaries if they are due."""
        summaries = self._summary_op if self._scaffold is None else self._scaffold.summary_op
        due = summaries is not None and self._timer.should_trigger_for_step(self._step)
        return SessionRunArgs([self._global_step, *(nest.flatten(summaries) if due else ())])

    def after_run(self, run_context: SessionRunContext, run_values: SessionRunValues) -> None:
        """Write any summaries, under the global step that was fetched with them."""
        assert self._writer is not None
        step, *summaries = run_values.results
        if summaries:
            self._timer.update_last_triggered_step(self._step)
        for summary in summaries:
            self._writer.add_summary(summary, step)
        self._step = int(step)
