"""Opening a session whose variables have values: restored, initialised, or waited for."""

import contextlib
import logging
import os
import re
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from graphspan import errors
from graphspan.graph.defaults import get_default_graph
from graphspan.graph.graph import Graph
from graphspan.session.options.config import ConfigProto, RunOptions
from graphspan.session.session import Session
from graphspan.train.patience import Patience
from graphspan.train.restarts import RestartWatch, is_outage
from graphspan.train.saving.checkpoint_state import StrPath, get_checkpoint_state
from graphspan.train.saving.saver import Saver

logger = logging.getLogger(__name__)


class SessionManager:
    """Opens sessions in which the model is ready.

    `ready_op` and `ready_for_local_init_op` give the names of what is not ready, as
    `report_uninitialized_variables` does. `local_init_op` runs in each new session, once the latter
    is empty. A wait looks again at least every `recovery_wait_secs`.
    """

    def __init__(
        self,
        local_init_op: Any = None,
        ready_op: Any = None,
        ready_for_local_init_op: Any = None,
        graph: Graph | None = None,
        recovery_wait_secs: float = 30,
        local_init_run_options: RunOptions | None = None,
        local_init_feed_dict: Mapping[Any, Any] | None = None,
    ) -> None:
        if ready_for_local_init_op is not None and local_init_op is None:
            raise ValueError("ready_for_local_init_op needs a local_init_op")
        self._local_init = local_init_op, local_init_feed_dict, local_init_run_options
        self._ready_op = ready_op
        self._ready_for_local_init_op = ready_for_local_init_op
        self._graph = graph or get_default_graph()
        self._recovery_wait_s = recovery_wait_secs

    def prepare_session(
        self,
        master: str,
        init_op: Any = None,
        saver: Saver | None = None,
        checkpoint_dir: StrPath | None = None,
        checkpoint_filename_with_path: StrPath | None = None,
        wait_for_checkpoint: bool = False,
        max_wait_secs: float = 7200,
        config: ConfigProto | None = None,
        init_feed_dict: Mapping[Any, Any] | None = None,
        init_fn: Callable[[Session], object] | None = None,
    ) -> Session:
        """For the chief: restore a checkpoint if there is one, or run `init_op` and `init_fn`.

        Raises RuntimeError if the model is not ready then.
        """
        checkpoints = checkpoint_dir, checkpoint_filename_with_path
        with self._opening(master, config) as session:
            if not self._restore(session, saver, *checkpoints, max_wait_secs * wait_for_checkpoint):
                if init_op is None and init_fn is None and self._local_init[0] is None:
                    raise RuntimeError("the model is not initialised; pass an init_op or init_fn")
                if init_op is not None:
                    session.run(init_op, init_feed_dict)
                if init_fn is not None:
                    init_fn(session)
            if problem := self._finish(session):
                raise RuntimeError(
                    f"Init operations did not make model ready: {problem}.\n"
                    "  fix:        cover them with the init_op and the Saver, or the local_init_op."
                )
            return session

    def recover_session(
        self,
        master: str,
        saver: Saver | None = None,
        checkpoint_dir: StrPath | None = None,
        checkpoint_filename_with_path: StrPath | None = None,
        wait_for_checkpoint: bool = False,
        max_wait_secs: float = 7200,
        config: ConfigProto | None = None,
    ) -> tuple[Session, bool]:
        """A session, and whether a checkpoint has made the model ready in it."""
        checkpoints = checkpoint_dir, checkpoint_filename_with_path
        with self._opening(master, config) as session:
            wait_s = max_wait_secs * wait_for_checkpoint
            restored = self._restore(session, saver, *checkpoints, wait_s)
            return session, not self._finish(session) and restored

    def _restore(
        self,
        session: Session,
        saver: Saver | None,
        folder: StrPath | None,
        path: StrPath | None,
        wait_s: float,
    ) -> bool:
        """Return whether there was a checkpoint."""
        if folder and path:
            raise ValueError("pass checkpoint_dir or checkpoint_filename_with_path, not both")
        if saver is not None and folder:
            path = _resume(saver, folder, Patience(wait_s, self._recovery_wait_s))
        if saver is None or not path:
            return False
        logger.info("restoring %s", path)
        saver.restore(session, path)
        return True

    def wait_for_session(
        self, master: str, config: ConfigProto | None = None, max_wait_secs: float | None = None
    ) -> Session:
        """For the others: wait until the chief has made the model ready.

        Raises DeadlineExceededError after `max_wait_secs`, and UnavailableError if the master
        cannot be reached to begin with.
        """
        patience = Patience(max_wait_secs, self._recovery_wait_s)
        with self._opening(master, config) as session:
            while problem := self._try_to_finish(session):
                if not patience.pause(problem):
                    raise errors.DeadlineExceededError(
                        message=f"Session was not ready after waiting {max_wait_secs} s: "
                        f"{problem}.",
                        remedy="start the chief, and check that it builds the same "
                        "variables on the same tasks.",
                    )
            return session

    @contextlib.contextmanager
    def _opening(self, master: str, config: ConfigProto | None) -> Iterator[Session]:
        """Close the session if the block fails, and blame a restart for the state that it lost."""
        with contextlib.ExitStack() as cleanup:
            session = Session(master, self._graph, config)
            cleanup.callback(session.close)
            watch = RestartWatch(session.sess_str)
            try:
                yield session
            except (errors.FailedPreconditionError, RuntimeError) as error:
                if not watch.saw_loss():
                    raise
                message = f"a task restarted while the model was made ready: {error}"
                raise errors.AbortedError(message=message) from None
            cleanup.pop_all()

    def _try_to_finish(self, session: Session) -> str:
        try:
            return self._finish(session)
        except errors.OpError as error:
            if not is_outage(error):
                raise
            return error.message

    def _finish(self, session: Session) -> str:
        """Run the local initialisation if it can run. Return what is not ready."""
        if problem := not_ready(session, self._ready_for_local_init_op):
            return problem
        try:
            if self._local_init[0] is not None:
                session.run(*self._local_init)
        except errors.FailedPreconditionError as error:
            return _uninitialised(error)
        return not_ready(session, self._ready_op)


def not_ready(session: Session, ready_op: Any) -> str:
    """What `ready_op` reports, in words; empty if all is ready."""
    try:
        names = None if ready_op is None else session.run(ready_op)
    except errors.FailedPreconditionError as error:
        return _uninitialised(error)
    # `assert_variables_initialized` gives ranks when all is well.
    if names is None or np.asarray(names).dtype.kind == "i" or not np.size(names):
        return ""
    listed = (name.decode() if isinstance(name, bytes) else str(name) for name in np.ravel(names))
    return f"Variables not initialized: {', '.join(listed)}"


def _uninitialised(error: errors.FailedPreconditionError) -> str:
    """The error's message, if an initialisation would mend it. Any other error is raised."""
    if not re.search("(not |un)initiali[sz]ed", error.message):
        raise error
    return error.message


def _resume(saver: Saver, folder: StrPath, patience: Patience) -> str | None:
    """Hand the folder's checkpoints to the saver, and return the latest."""
    while (state := get_checkpoint_state(folder)) is None:
        if not patience.pause(f"{folder} has no checkpoint"):
            return None
    # The list may name a checkpoint elsewhere to start from, which is not this run's to delete.
    paths, inside = state.all_model_checkpoint_paths, os.path.realpath(folder)
    saver.recover_last_checkpoints(p for p in paths if Path(p).resolve().is_relative_to(inside))
    return state.model_checkpoint_path
