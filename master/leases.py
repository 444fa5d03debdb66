"""Leases, under which a client starts a plan's steps itself, one at a time.

The master hears of none of those steps, unless one fails. It then aborts the whole lease.
"""

import itertools
from collections.abc import Mapping

from graphspan import errors
from graphspan.master.plans import MasterSession, RegisteredPlan
from graphspan.master.steps import Step, Steps
from graphspan.master.tasks import RemoteTask
from graphspan.protocol import messages
from graphspan.protocol.relays import FIRST_LEASED_STEP, LEASE_NUMBERS, STEPS_IN_A_LEASE
from graphspan.wire.framing.link import Link
from graphspan.wire.loop.event_loop import Coroutine, wait_for


class Leases:
    """Used only on the loop. A plan has one lease at most."""

    def __init__(
        self,
        tasks: Mapping[str, RemoteTask],
        steps: Steps,
        plans: Mapping[messages.PlanId, RegisteredPlan],
    ) -> None:
        self._tasks = tasks
        self._steps = steps
        self._plans = plans
        self._numbers = itertools.count()

    def grant(
        self, client: Link, request: messages.TakeLease
    ) -> Coroutine[messages.LeaseTerms | None]:
        """Return None if the plan's steps have to go through the master."""
        plan, leases = self._plans.get(request.plan), self._steps.leases
        if plan is None or plan.leased_trees is None or plan.missing:
            return None
        if any(lease.plan is plan for lease in leases.values()):
            return None
        first = FIRST_LEASED_STEP + next(self._numbers) % LEASE_NUMBERS * STEPS_IN_A_LEASE
        leases[first] = Step(first, plan, client)
        [(entry, feeds)], [exit], branches = plan.leased_trees
        answers = []
        for task in plan.tasks:
            branch = branches[task.name]
            peers = {name: self._tasks[name].address for name in branch.peers}
            answers.append(task.ask(messages.Grant(plan.id, first, branch, peers)))
        try:
            yield from wait_for(answers)
        except errors.OpError:
            return None  # The client then hangs up, which ends the lease.
        if first not in leases:
            return None
        entry_address, exit_address = self._tasks[entry].address, self._tasks[exit].address
        if entry_address is None or exit_address is None:
            return None
        return messages.LeaseTerms(
            first, entry, entry_address, exit, exit_address, feeds, client.origin
        )

    def end(self, client: Link, request: messages.EndLease) -> None:
        """Abort a lease whose step has failed, unless that is already under way."""
        if (lease := self._steps.leases.get(request.lease)) is not None:
            if request.lost is None:
                self._steps.time_out(lease)
            else:
                self._steps.abort(lease, lost_link("the client", *request.lost))
        if ended := self._steps.outcomes.ended_leases.pop(client, None):
            self._steps.outcomes.note_failure(*ended)

    def end_between(self, task: str, peer: str, error: errors.OpError) -> None:
        """Abort the leases whose starts or reports go from `task` to `peer`."""
        for lease in list(self._steps.leases.values()):
            assert lease.plan.leased_trees is not None
            branch = lease.plan.leased_trees.branches.get(task)
            if branch is not None and peer in branch.peers:
                self._steps.abort(lease, error)

    def running_steps(self, session: MasterSession) -> Coroutine[dict[messages.StepId, Step]]:
        """Its open steps, and those that have begun at a lease's entry and not left its exit.

        If one of those two is stuck, the lease stands for the step that it may be stuck in.
        """
        running = {}
        for lease in [own for own in self._steps.leases.values() if own.plan.session is session]:
            assert lease.plan.leased_trees is not None
            [(entry, _)], [exit], _ = lease.plan.leased_trees
            progress, tasks = (
                messages.Progress(lease.plan.id),
                {t.name: t for t in lease.plan.tasks},
            )
            try:
                begun, _ = yield tasks[entry].ask_briefly(progress)
                _, reported = yield tasks[exit].ask_briefly(progress)
            except errors.UnavailableError:
                begun, reported = lease.id, 0  # The lease is over, unless a task is only stuck.
            if begun > reported and lease.id in self._steps.leases:
                running[begun] = lease
        return running | {k: s for k, s in self._steps.open.items() if s.plan.session is session}


def lost_link(observer: str, task: str, cause: str | None) -> errors.OpError:
    """The error for a step that needs a connection which has ended."""
    return errors.UnavailableError(
        message=f"{task} is down or cut off: {observer} lost its connection to it"
        f"{f' ({cause})' if cause else ''}.",
        remedy="run the step again once the task is back.",
    )
