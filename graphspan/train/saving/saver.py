"""`Saver`: writing variables to checkpoints, keeping the latest few, and restoring them."""

import itertools
import operator
import os
import threading
import time
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any, NamedTuple

from graphspan._absent import explainer
from graphspan.checkpoint import files
from graphspan.checkpoint.foreign import is_foreign
from graphspan.graph.user_code import warn_ignored
from graphspan.ops.base.core import is_tensor
from graphspan.ops.variables.variable_lists import global_variables
from graphspan.session.session import Session
from graphspan.train.saving.checkpoint_state import (
    StrPath,
    checkpoint_exists,
    foreign_checkpoints,
    state_path,
    update_checkpoint_state,
)
from graphspan.train.saving.saveables import saveables
from graphspan.train.saving.saver_steps import SaverSteps


class SaverDef:
    """The values of `Saver`'s `write_version`. graphspan has one format of its own for both."""

    V1 = 1
    V2 = 2


class _Kept(NamedTuple):
    """A checkpoint that counts towards `max_to_keep`."""

    # Of two saves that overlap, the one that began later has the higher turn.
    turn: int
    # As it was given.
    path: str
    saved_at: float


class Saver:
    """Saves and restores `var_list`, by default the global variables made so far.

    `var_list` is a list of variables, which are saved under their own names, or a dict from names
    to variables. Each task writes and reads its own, so every save is `sharded`, and the folder
    must have the same path on the client and on those tasks.

    It keeps its latest `max_to_keep` checkpoints (all, for None or 0), and one older one for each
    `keep_checkpoint_every_n_hours`. With `reshape`, a variable is restored from any shape with as
    many elements. With `defer_build`, the variables are looked at only by `build`. A folder
    can always be moved, as `save_relative_paths` asks.
    """

    def __init__(
        self,
        var_list: Any = None,
        reshape: bool = False,
        sharded: bool = False,
        max_to_keep: int | None = 5,
        keep_checkpoint_every_n_hours: float = 10000.0,
        name: str | None = None,
        restore_sequentially: bool = False,
        saver_def: Any = None,
        builder: Any = None,
        defer_build: bool = False,
        allow_empty: bool = False,
        write_version: int = SaverDef.V2,
        pad_step_number: bool = False,
        save_relative_paths: bool = False,
        filename: str | None = None,
    ) -> None:
        if saver_def is not None or builder is not None:
            raise ValueError("graphspan reads no saver_def or builder; pass var_list")
        if max_to_keep is not None and operator.index(max_to_keep) < 0:
            raise ValueError(f"max_to_keep must be a count, or None for all; got {max_to_keep}")
        if defer_build and var_list:
            raise ValueError("defer_build is for variables that are made later; drop var_list")
        warn_ignored(
            "a restore reads all values before it assigns any",
            restore_sequentially=restore_sequentially,
        )
        warn_ignored("graphspan has one format", write_version=write_version != SaverDef.V2)
        warn_ignored("save and restore are given the path", filename=filename)
        self._var_list = var_list
        self._name = name
        self._reshape = reshape
        self._allow_empty = allow_empty
        self._pad_step_number = pad_step_number
        self._max_to_keep = max_to_keep
        self._milestone_every_s = 3600 * keep_checkpoint_every_n_hours
        self._next_milestone = time.time() + self._milestone_every_s
        self._kept: dict[str, _Kept] = {}  # By absolute path.
        self._turns = itertools.count()
        # The real path of the manifest of each save under way, by its turn.
        self._saving: dict[int, str] = {}
        # A signal handler may save while it is held. No step runs under it.
        self._lock = threading.RLock()
        self._built = False
        self._steps: SaverSteps | None = None
        if not defer_build:
            self.build()

    if not TYPE_CHECKING:

        def __getattr__(self, name):
            if name == "export_meta_graph":
                explainer("graphspan.train")(name)
            return object.__getattribute__(self, name)

    def build(self) -> None:
        """Add the nodes that save and restore, if that was deferred."""
        if self._built:
            return
        items = saveables(global_variables() if self._var_list is None else self._var_list)
        if items:
            self._steps = SaverSteps(items, self._name)
        elif not self._allow_empty:
            raise ValueError("No variables to save; make the Saver after the variables")
        self._built = True

    def save(
        self,
        sess: Any,
        save_path: StrPath,
        global_step: Any = None,
        latest_filename: str | None = None,
        meta_graph_suffix: str = "meta",
        write_meta_graph: bool = True,
        write_state: bool = True,
        strip_default_attrs: bool = False,
        save_debug_info: bool = False,
    ) -> str | None:
        """Write a checkpoint, and return its path: `save_path`, with `-{global_step}` if given.

        The folder is made if need be. A save that fails leaves every earlier checkpoint whole, also
        one at the same path. With `write_state`, `latest_checkpoint` finds the new one. Only values
        are saved, never a meta graph. A Saver without variables returns None.

        A signal handler may call it, also during another save. If the signal has interrupted a
        step, it first waits up to 5 seconds for that step to end.
        """
        sess = self._session(sess)
        warn_ignored(
            "graphspan writes no meta graph",
            meta_graph_suffix=meta_graph_suffix != "meta",
            strip_default_attrs=strip_default_attrs,
            save_debug_info=save_debug_info,
        )
        if latest_filename and os.path.dirname(latest_filename):
            raise ValueError(f"latest_filename must have no folder in it; got {latest_filename!r}")
        path = _local_path(save_path)
        sess._remote.await_interrupted_step()
        if global_step is not None:
            step = sess.run(global_step) if is_tensor(global_step) else global_step
            path += f"-{int(step):08d}" if self._pad_step_number else f"-{int(step)}"
        folder = os.path.dirname(path)
        if path == state_path(folder, latest_filename):
            raise ValueError(f"{path!r} is the name of the list of checkpoints; choose another")
        if self._steps is None:
            return None
        turn, real = next(self._turns), _real(files.absolute(path))
        try:
            with self._lock:
                self._saving[turn] = real
            self._steps.save(sess, path)
            if write_state:
                with self._lock:
                    self._add(turn, path)
                    self._delete(self._write_state(path, latest_filename))
        finally:
            self._saving.pop(turn, None)
        return path

    def _add(self, turn: int, path: str) -> None:
        # The same checkpoint may have been saved under another spelling of its path.
        real, kept = self._saving[turn], self._kept.copy()
        for own in [own for own in kept if _real(own) == real]:
            turn = max(turn, kept[own].turn)
            self._kept.pop(own, None)
        self._kept[files.absolute(path)] = _Kept(turn, path, time.time())

    def _oldest_first(self) -> list[tuple[str, _Kept]]:
        return sorted(self._kept.copy().items(), key=operator.itemgetter(1))

    def _write_state(self, path: str, latest_filename: str | None) -> list[str]:
        """List the checkpoints in the folder of `path`. Return those that are no longer kept."""
        folder, own = os.path.dirname(path), files.absolute(path)
        foreign = foreign_checkpoints(folder, latest_filename)
        while True:
            kept = self._oldest_first()
            paths = [path for path, _ in kept]
            first = max(len(paths) - (self._max_to_keep or len(paths)), 0)
            here = [other for other in paths if os.path.dirname(other) == os.path.dirname(own)]
            listed = [*foreign, *paths[first:]]
            update_checkpoint_state(folder, (here or [own])[-1], listed, latest_filename)
            if kept == self._oldest_first():  # Or else a signal handler has saved meanwhile.
                return paths[:first]

    def _delete(self, paths: Iterable[str]) -> None:
        for path in paths:
            if _real(path) in self._saving.values() or not (old := self._kept.pop(path, None)):
                continue
            if old.saved_at > self._next_milestone:
                self._next_milestone = old.saved_at + self._milestone_every_s
            elif not is_foreign(path):
                files.remove(path)

    def restore(self, sess: Any, save_path: StrPath | None) -> None:
        """Give the variables their saved values, by name. They need not be initialised.

        The checkpoint may be TensorFlow's. If it is object-based, a name is a key of it, or the
        name that a variable had when it was saved.

        Placement, partitioning and the number of tasks may differ from those of the save. No
        variable changes if this raises ValueError (no checkpoint there), NotFoundError (a variable
        or shard is missing), InvalidArgumentError (another shape or dtype) or DataLossError.
        """
        sess = self._session(sess)
        if self._steps is None:
            return
        if save_path is None:
            raise ValueError("Can't load save_path when it is None: no checkpoint was found")
        path = _local_path(save_path)
        if not checkpoint_exists(path):
            raise ValueError(
                f"The passed save_path is not a valid checkpoint: there is no "
                f"{files.manifest_path(path)!r}. Pass what save() or latest_checkpoint() returned."
            )
        self._steps.restore(sess, path, self._reshape)

    def _session(self, sess: Any) -> Session:
        if not self._built:
            raise RuntimeError("this Saver was made with defer_build; call build() first")
        plain = getattr(sess, "_sess", sess)  # That of a MonitoredSession, so no hook runs.
        if not isinstance(plain, Session):
            raise TypeError(f"sess must be a Session, or an open MonitoredSession; got {sess!r}")
        return plain

    @property
    def last_checkpoints(self) -> list[str]:
        """The paths of the checkpoints that count towards `max_to_keep`, oldest first."""
        return [kept.path for _, kept in self._oldest_first()]

    def set_last_checkpoints_with_time(
        self, last_checkpoints_with_time: Iterable[tuple[str, float]]
    ) -> None:
        """Replace `last_checkpoints` with these paths, each with the time of its save."""
        with self._lock:
            self._kept = {
                files.absolute(os.fspath(path)): _Kept(next(self._turns), path, when)
                for path, when in last_checkpoints_with_time
            }

    def set_last_checkpoints(self, last_checkpoints: Iterable[str]) -> None:
        """Like `set_last_checkpoints_with_time`, as if these were saved long ago."""
        self.set_last_checkpoints_with_time((path, 0.0) for path in last_checkpoints)

    def recover_last_checkpoints(self, checkpoint_paths: Iterable[str]) -> None:
        """Take over an earlier run's checkpoints, oldest first, so that `max_to_keep` holds.

        TensorFlow's are left alone.
        """
        self.set_last_checkpoints_with_time(
            (path, os.path.getmtime(files.manifest_path(path)))
            for path in checkpoint_paths
            if checkpoint_exists(path) and not is_foreign(path)
        )


def _real(path: str) -> str:
    return os.path.realpath(files.manifest_path(path))


def _local_path(path: StrPath) -> str:
    text = os.fsdecode(path)
    if "://" in text:
        raise ValueError(f"cannot use {text!r}: mount the storage on every host, and give its path")
    return text
