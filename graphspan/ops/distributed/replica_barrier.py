"""The state with which synchronous replicas meet. It lives beside the global step.

Training goes in rounds. A replica tags its gradients with the round that it last heard of, adds
them to the accumulators, and arrives here. Once enough have arrived for the current round, the
chief applies their mean and starts the next. Rounds have ids that never repeat, unlike global
steps, which a restore takes back.
"""

import dataclasses
import threading
import time
from collections.abc import Callable, Hashable
from typing import NamedTuple

from graphspan import errors


class Rules(NamedTuple):
    """What the replicas agree on."""

    to_aggregate: int
    total: int
    # How long others wait for a replica whose session has ended without notice.
    lost_wait_s: float
    # How long they wait for one that has not started yet, or has said that it is recovering.
    absent_wait_s: float


@dataclasses.dataclass
class _Replica:
    task: str
    sessions: set[Hashable] = dataclasses.field(default_factory=set)
    # One of "training", "finished", "recovering" and "halted".
    state: str = "training"
    # Whether it will say that it has finished. Only the hook does.
    gives_notice: bool = False
    # Whether it has gone on once without those who may only have finished.
    excused: bool = False

    @property
    def present(self) -> bool:
        return bool(self.sessions) and self.state == "training"


class Barrier:
    """Call its methods under `lock`. None of them blocks."""

    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.round = time.time_ns()
        # The global step of this round; None until a chief has come.
        self.step: int | None = None
        # Each is called, and then dropped, at the next change.
        self.wakers: set[Callable[[], None]] = set()
        self._replicas: dict[str, _Replica] = {}
        self._chief: str | None = None
        self._arrived = 0
        self._waiting = 0
        self._applying = False
        # Each lets a replica go on within a round, and so add another gradient to it.
        self._tokens = 0
        self._taken = 0
        self._lockstep = True
        # Whether a replica that was cut off may have left some of a gradient in this round.
        self._doubtful = False

    def _changed(self) -> None:
        while self.wakers:
            self.wakers.pop()()

    # Who takes part

    def join(self, replica: str, task: str, session: Hashable) -> None:
        """Note that the replica uses this session. A new one takes the place of those that left."""
        if replica not in self._replicas:
            gone = {key: own for key, own in self._replicas.items() if not own.sessions}
            chief = gone.pop(self._chief or "", None)
            if chief is not None and chief.state == "finished":  # So this is another run.
                self._forget([*gone, self._chief or ""])
            else:
                replaced = [key for key, own in gone.items() if own.task == task][:1]
                self._doubtful |= any(gone[key].state != "finished" for key in replaced)
                self._forget(replaced)
            self._replicas[replica] = _Replica(task, {session})
            self._changed()
        own = self._replicas[replica]
        if session not in own.sessions:
            self._doubtful |= own.state != "finished"
            own.sessions.add(session)
            own.state = "training"
            self._changed()

    def promise_notice(self, replica: str) -> None:
        """Note that if this replica goes without a word, it has not finished."""
        if replica in self._replicas:
            self._replicas[replica].gives_notice = True

    def clear_doubt(self) -> bool:
        """Begin the round again if a replica has come back, or it would count twice in it.

        Returns False while that has to wait for an update.
        """
        if self._doubtful and self.step is not None:
            chief = self._replicas.get(self._chief or "")
            if self._applying:
                return chief is None or not chief.present
            self.next_round(self.step, self._tokens + self._waiting + self._taken)
        return True

    def _forget(self, replicas: list[str]) -> None:
        for key in replicas:
            self._replicas.pop(key, None)
        if self._chief in replicas:
            self._chief = None

    def leave(self, replica: str, state: str) -> None:
        """Note why the replica stops arriving. Only "halted", which says least, is replaced."""
        own = self._replicas.get(replica)
        if own is not None and own.state in ("training", "halted"):
            own.state = state
            self._changed()

    def end_session(self, replica: str, session: Hashable, master_lost: bool) -> None:
        """Note that a session has closed, or lost its client or its master."""
        with self.lock:
            if replica in self._replicas:
                self._replicas[replica].sessions.discard(session)
                if master_lost:  # Its client had no way to say so.
                    self.leave(replica, "recovering")
                self._changed()

    # The chief

    def open(self, chief: str, step: int) -> None:
        """Begin training at this global step, dropping what has arrived for an earlier chief."""
        if chief != self._chief:
            self._forget([key for key, own in self._replicas.items() if not own.sessions])
        self._chief = chief
        if self.step is not None:
            self.next_round(step, 0)
        self.step, self._doubtful = step, False
        self._changed()

    def led_by(self, chief: str) -> bool:
        """Whether this chief was the last to open it."""
        return self._chief == chief

    def add_tokens(self, count: int) -> None:
        """Let replicas go on this many times without an update."""
        self._tokens += count
        self._lockstep = not count
        self._changed()

    def start_update(self, chief: str, rules: Rules) -> bool:
        """Whether enough gradients have arrived. Raises OutOfRangeError if the chief must stop."""
        if chief != self._chief or not self._replicas[chief].present:
            raise errors.OutOfRangeError(message="this chief has stopped applying updates")
        self._applying = self._arrived >= rules.to_aggregate
        return self._applying

    def end_update(self, step: int, rules: Rules) -> None:
        """Begin the next round, at this global step."""
        # The token of a replica that has stopped waiting would let another give two gradients.
        exact = self._lockstep and rules.to_aggregate == rules.total
        self.next_round(step, 0 if exact else max(rules.to_aggregate, rules.total))

    def next_round(self, step: int, tokens: int) -> None:
        """Release all who wait, each with one of the tokens."""
        self.round += 1
        self.step = step
        self._tokens = max(tokens - self._waiting, 0)
        self._arrived = self._waiting = self._taken = 0
        self._applying = self._doubtful = False
        self._changed()

    # A replica's step

    def arrive(self, round_id: int, rules: Rules) -> bool:
        """Count a gradient, and return True; or return False for a stale one."""
        if round_id != self.round:
            # The tokens without which this round could not be completed stay.
            needed = max(rules.to_aggregate - rules.total, 0)
            self._tokens = max(self._tokens - 1, min(self._tokens, needed))
            return False
        self._arrived += 1
        self._waiting += 1
        if self._arrived >= rules.to_aggregate:
            self._changed()
        return True

    def stop_waiting(self, round_id: int) -> None:
        """Undo the wait that `arrive` began. Its gradient still counts."""
        self._waiting -= round_id == self.round

    def may_go_on(self, replica: str, round_id: int, rules: Rules, waited_s: float) -> bool:
        """Whether a wait is over. `waited_s` is for how long `short_handed` has been true.

        Raises OutOfRangeError or UnavailableError if no update can come.
        """
        if round_id != self.round:
            return True
        away = self._away(rules)
        lost = [own for own in away if own.state != "finished"]
        if self._tokens and not lost:
            self._tokens -= 1
            self._taken += 1
            return True
        own = self._replicas.get(replica)
        if own is None or not own.present:
            raise errors.OutOfRangeError(message="this replica was asked to stop")
        if self._update_is_coming(rules):
            return False
        if away and not lost:
            raise errors.OutOfRangeError(
                message=f"training has ended, since {self._names(away)} has finished"
            )
        if lost and not (self._lockstep or own.excused or any(o.gives_notice for o in lost)):
            # They may have seen the last global step, and gone. This step sees it too.
            own.excused = True
            return True
        if waited_s < rules.lost_wait_s:
            return False
        silent = [own for own in lost if own.state != "recovering"]
        if silent or (self.short_handed(rules) and waited_s >= rules.absent_wait_s):
            cause = f"{self._names(lost)} is lost" if lost else "not all replicas have started"
            raise errors.UnavailableError(
                message=f"{cause}, so the update of global step {self.step}, which needs the chief "
                f"and {rules.to_aggregate} gradients, cannot be made.",
                remedy="start the clients again. With total_num_replicas above "
                "replicas_to_aggregate, training outlasts the loss of a replica.",
            )
        return False

    def short_handed(self, rules: Rules) -> bool:
        """Whether the replicas that are here cannot make an update by themselves."""
        present = [key for key, own in self._replicas.items() if own.present]
        return self._chief not in present or len(present) < min(rules.to_aggregate, rules.total)

    def _away(self, rules: Rules) -> list[_Replica]:
        """Those who have left, if too many have, or the chief."""
        away = {key: own for key, own in self._replicas.items() if not own.present}
        spare = max(rules.total - rules.to_aggregate, 0)
        if self._chief in away:
            return [away[self._chief]]
        return list(away.values()) if len(away) > spare and self.short_handed(rules) else []

    def _update_is_coming(self, rules: Rules) -> bool:
        chief = self._replicas.get(self._chief or "")
        if chief is None or not chief.sessions:
            return False
        complete = self._arrived >= rules.to_aggregate
        return (complete and chief.present) or (self._applying and chief.state == "finished")

    def _names(self, replicas: list[_Replica]) -> str:
        chief = self._replicas.get(self._chief or "")
        return " and ".join(
            f"the {'chief' if own is chief else 'replica'} on {own.task}" for own in replicas
        )
