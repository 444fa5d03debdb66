"""Making plans, registering them with their tasks, and dropping them again."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import Future

from graphspan import errors
from graphspan.master.placing.locations import News, VariableLocator
from graphspan.master.plans import MasterSession, RegisteredPlan
from graphspan.master.steps import Step, Steps
from graphspan.master.tasks import RemoteTask
from graphspan.protocol import messages
from graphspan.protocol.codec import decode_nodes, encode_task_plan
from graphspan.protocol.collector import collector_paused
from graphspan.protocol.placement import FeedShapes
from graphspan.protocol.requests import ErrorRecord
from graphspan.protocol.settings import PlanKey, task_of
from graphspan.wire.framing.frames import Arrays
from graphspan.wire.loop.event_loop import Coroutine
from graphspan.wire.loop.threads import WorkThread

MAX_PLANS_PER_SESSION = 256
# An initializer that runs more often than this is part of a loop, and so keeps its constants.
_RARE_RUNS = 2

# Adds to a task's error what the master knows.
Explain = Callable[[errors.OpError, RemoteTask], Coroutine[errors.OpError]]


class PlanRegistry:
    """Used only on the loop. A plan is dropped as soon as any of its tasks or links is lost."""

    def __init__(
        self,
        tasks: Mapping[str, RemoteTask],
        steps: Steps,
        planning: WorkThread,
        locator: VariableLocator,
    ) -> None:
        self._locator = locator
        self.registered: dict[messages.PlanId, RegisteredPlan] = {}
        self._registering: set[RegisteredPlan] = set()
        self._tasks = tasks
        self._steps = steps
        self._planning = planning
        steps.on_initialized = self._drop_initial_values

    def prepare(
        self,
        session: MasterSession,
        key: PlanKey,
        feed_shapes: FeedShapes = (),
        program: Arrays = (),
    ) -> Coroutine[RegisteredPlan]:
        """Return the session's plan for this signature, making and registering it if need be."""
        if (shaped := key._replace(shapes=feed_shapes)) in session.plans:
            return session.plans[shaped]
        if key not in session.plans:
            plan = yield self._planning.submit(self._make, session, key, feed_shapes, program)
            key = plan.key
            yield from self._register(plan)
            # A request that its client gave up on may have got there in the meantime.
            if key in session.plans:
                self._tell_tasks_to_drop(plan)
            else:
                self._make_room(session)
                plan.last_step = self._steps.next_id
                self.registered[plan.id] = session.plans[key] = plan
        return session.plans[key]

    @collector_paused()
    def _make(
        self, session: MasterSession, key: PlanKey, feed_shapes: FeedShapes, program: Arrays
    ) -> RegisteredPlan:
        routes, planner = {}, session.planner
        if key.program:
            planner = planner.for_program(decode_nodes(*program))
        for name, route in planner.plan(key.signature, key.costs, feed_shapes, key.stored).items():
            if key.traced:  # The master hears from every task, and so can place it in time.
                plan = route.plan._replace(starts_on_tensor=False, ends_silently=False)
                route = route._replace(plan=plan)
            routes[self._tasks[name]] = route
        encoded = {task: encode_task_plan(route.plan) for task, route in routes.items()}
        if any(route.parts for route in routes.values()):
            key = key._replace(shapes=feed_shapes)
        return RegisteredPlan(session, key, routes, encoded)

    def _register(self, plan: RegisteredPlan) -> Coroutine[None]:
        for task in plan.tasks:
            if task.link is None or task.removed_by is not None:
                raise task.unavailable()
        self._registering.add(plan)
        failure: errors.OpError | None = None
        # Every answer is awaited, so that a message to drop the plan cannot overtake it.
        for task, answer in [(task, self._ask_to_register(task, plan)) for task in plan.tasks]:
            try:
                for digest in (yield answer):
                    plan.missing.setdefault(digest, []).append(task)
            except errors.OpError as error:
                failure = failure or error
        if plan.assigned and failure is None and plan in self._registering:
            assignment = plan.session.planner, plan.assigned, plan.planned_ns
            news = self._planning.submit(self._locator.assign, *assignment)
            yield from self.spread(news, self._tasks.values())
        if plan.session.closed is not None:
            failure = ErrorRecord.of(plan.session.closed).exception()
            for task in plan.tasks:
                task.tell(messages.DropSession(plan.session.id))
        elif plan not in self._registering:
            names = ", ".join(task.name for task in plan.tasks)
            failure = failure or errors.UnavailableError(
                message=f"a connection among {names} was lost, or a variable there has moved.",
                remedy="run the step again.",
            )
        self._registering.discard(plan)
        if failure is not None:
            self._tell_tasks_to_drop(plan)
            raise failure

    def _ask_to_register(self, task: RemoteTask, plan: RegisteredPlan) -> Future[Sequence[bytes]]:
        request = messages.Register(
            plan.id,
            plan.planned_ns,
            plan.session.id,
            plan.session.settings._replace(auto_placement=None),  # A cost model can be large.
            {name: self._tasks[name].address for name in plan.peers[task]},
            plan.key.traced,
            plan.branches.get(task.name),
            arrays=[plan.encoded[task]],
        )
        return task.ask(request, share=False)

    def upload(self, part: messages.Upload, explain: Explain) -> Coroutine[None]:
        """Pass a part of a large constant on to the tasks that lack it."""
        if (plan := self.registered.get(part.plan)) is not None:
            tasks = plan.missing.get(part.digest, ())
            for task, answer in [(task, task.ask(part, plan.share)) for task in tasks]:
                try:
                    yield answer
                except errors.OpError as error:
                    raise (yield from explain(error, task)) from None
            if part.last:
                plan.missing.pop(part.digest, None)

    def spread(self, news: Future[News], tasks: Iterable[RemoteTask]) -> Coroutine[None]:
        """Tell these tasks of copies of variables, and drop the plans that use stale ones."""
        locations, moves = yield news
        if locations:
            for task in tasks:
                task.tell(messages.Assigned(locations))

        def is_stale(plan: RegisteredPlan) -> bool:
            return any(
                moves.get((plan.session.planner, node_id)) not in (None, task_of(device))
                for node_id, device in plan.locations
            )

        if moves:
            moved = errors.AbortedError(
                message="another session has assigned one of this step's shared variables on "
                "another task.",
                remedy="run the step again, or set ConfigProto(isolate_session_state=True).",
            )
            self.drop_where(is_stale, moved)

    def drop_where(self, doomed: Callable[[RegisteredPlan], bool], error: errors.OpError) -> None:
        """Drop every plan that matches, and fail its open steps with `error`."""
        self._steps.abort_where(lambda step: doomed(step.plan), error)
        self._registering = {plan for plan in self._registering if not doomed(plan)}
        for plan in list(filter(doomed, self.registered.values())):
            self._drop(plan)

    def _drop_initial_values(self, step: Step) -> None:
        """The constants go with the plan. If the step runs again, its client sends them again."""
        plan, runs = step.plan, step.plan.session.initialized
        busy = any(other.plan is plan for other in self._steps.open.values() if other is not step)
        if not busy and min(runs[node_id] for node_id in plan.initializers) < _RARE_RUNS:
            runs.update(plan.initializers)
            self._drop(plan)

    def _make_room(self, session: MasterSession) -> None:
        excess = len(session.plans) + 1 - MAX_PLANS_PER_SESSION
        if excess > 0:
            idle = set(session.plans.values()) - {step.plan for step in self._steps.in_flight()}
            for plan in sorted(idle, key=lambda plan: plan.last_step)[:excess]:
                self._drop(plan)

    def _drop(self, plan: RegisteredPlan) -> None:
        del self.registered[plan.id], plan.session.plans[plan.key]
        self._tell_tasks_to_drop(plan)

    def _tell_tasks_to_drop(self, plan: RegisteredPlan) -> None:
        for task in plan.tasks:
            task.tell(messages.DropPlan(plan.id))
