"""`SyncReplicasOptimizer`: one update from the mean gradient of several clients."""

import operator
from collections.abc import Iterable
from typing import Any

from graphspan.graph.defaults import name_scope
from graphspan.graph.indexed_slices import IndexedSlices
from graphspan.graph.tensor import Operation, Tensor
from graphspan.ops.base.core import add_node, constant, emit
from graphspan.ops.distributed import accumulators, replicas
from graphspan.ops.distributed.replica_barrier import Rules
from graphspan.ops.state.variable_ops import sharding_of, variable_tensor
from graphspan.ops.variables.variable import Variable
from graphspan.ops.variables.variable_lists import global_variables, report_uninitialized_variables
from graphspan.session.options.config import RunOptions
from graphspan.session.session import Session
from graphspan.train.coordinator import Coordinator
from graphspan.train.hooks.run_hook import SessionRunHook
from graphspan.train.optimizers.optimizer import Optimizer, pairs_with_gradients
from graphspan.train.replicas.replica import NOTICE_TIMEOUT_MS, Replica, UpdateRunner

# See `Rules`.
_LOST_WAIT_S = 10.0
_ABSENT_WAIT_S = 600.0


class SyncReplicasOptimizer(Optimizer):
    """Has `opt` apply the mean of `replicas_to_aggregate` gradients of the same global step.

    Each of `total_num_replicas` clients builds one, and passes `make_session_run_hook` to its
    session. A gradient of an earlier global step is dropped. If too few replicas are left, the
    others' steps raise UnavailableError, or OutOfRangeError if those had finished. After each
    update, `variable_averages` is applied to `variables_to_average`.

    For a `Supervisor`, `apply_gradients` sets `ready_for_local_init_op`, and a local init op for
    the chief, `chief_init_op`, and for the others, `local_step_init_op`.
    """

    def __init__(
        self,
        opt: Optimizer,
        replicas_to_aggregate: int,
        total_num_replicas: int | None = None,
        variable_averages: Any = None,
        variables_to_average: Iterable[Variable] | None = None,
        use_locking: bool = False,
        name: str = "sync_replicas",
    ) -> None:
        super().__init__(use_locking, name)
        if not isinstance(opt, Optimizer):
            raise TypeError(f"opt must be the optimizer that applies the updates; got {opt!r}")
        total = replicas_to_aggregate if total_num_replicas is None else total_num_replicas
        counts = operator.index(replicas_to_aggregate), operator.index(total)
        if min(counts) < 1:
            raise ValueError(f"the numbers of replicas must be positive; got {counts}")
        self._opt = opt
        self._rules = Rules(*counts, _LOST_WAIT_S, _ABSENT_WAIT_S)
        self._averages = variable_averages, variables_to_average
        self._replica: Replica | None = None

    def compute_gradients(self, *args: Any, **kwargs: Any) -> list[tuple[Any, Any]]:
        """This replica's gradients, as `opt` computes them."""
        return self._opt.compute_gradients(*args, **kwargs)

    def apply_gradients(
        self,
        grads_and_vars: Iterable[tuple[Any, Variable]],
        global_step: Any = None,
        name: str | None = None,
    ) -> Any:
        """A tensor that hands in this replica's gradients, and waits for the update or a token.

        Its value is the global step that the replica goes on with. `global_step` is required.
        """
        pairs = pairs_with_gradients(grads_and_vars)
        if global_step is None:
            raise ValueError("SyncReplicasOptimizer needs global_step, to tell stale gradients")
        if self._replica is not None:
            raise ValueError("a SyncReplicasOptimizer can apply gradients only once in a graph")
        step = variable_tensor(global_step)
        # A replica's step would wait for the update while it holds the variable's lock.
        for variable in (step, *(variable for _, variable in pairs)):
            if sharding_of(variable) is not None:
                raise ValueError(
                    f"SyncReplicasOptimizer cannot update the sharded variable {variable.name!r}; "
                    "use the plain optimizer from one client and split the batch with gs.shard, "
                    "which is synchronous too, or make the variable with a partitioner instead"
                )
        with step.graph.as_default():
            self._replica = replica = Replica(step, self._rules)
            with name_scope(name, self._name):
                added = [replica.add_gradient(grad, variable) for grad, variable in pairs]
                with step.graph.control_dependencies(added):
                    train_op = replica.note(replica.meet(replicas.Arrive, replica.round))
            with replica.apart(), name_scope(None, f"{self._name}_chief"):
                self._runner = UpdateRunner(self._add_update(replica, pairs), replica)
                self.chief_init_op = replica.note(replica.meet(replicas.Open, step)).op
                self.local_step_init_op = replica.join(by_hook=False)
                with step.graph.device("/cpu:0"):
                    ready = report_uninitialized_variables(global_variables())
                self.ready_for_local_init_op = ready
        return train_op

    def _add_update(self, replica: Replica, pairs: list[tuple[Any, Variable]]) -> Operation:
        step, graph = replica.global_step, replica.global_step.graph
        complete = replica.meet(replicas.AwaitGradients, step)
        means = [(_mean_gradient(grad, var, complete.outputs[0]), var) for grad, var in pairs]
        # On the global step's task, so that the update needs no replica's.
        with graph.device(step.device or None), graph.control_dependencies([complete]):
            done = self._opt.apply_gradients(means, step)
            averages, averaged = self._averages
            if averages is not None:
                with graph.name_scope(None), graph.control_dependencies([done]):
                    done = averages.apply(averaged)
        with graph.control_dependencies([done]):
            return replica.meet(replicas.NextRound, step)

    def _applied(self) -> Replica:
        if self._replica is None:
            raise ValueError("call apply_gradients or minimize on the SyncReplicasOptimizer first")
        return self._replica

    def make_session_run_hook(self, is_chief: bool, num_tokens: int = -1) -> SessionRunHook:
        """The hook that every replica needs. On the chief, its thread applies the updates.

        See `get_init_tokens_op` for `num_tokens`.
        """
        return _SyncReplicasHook(self, is_chief, num_tokens)

    def get_init_tokens_op(self, num_tokens: int = -1) -> Operation:
        """An operation that the chief runs once, to let that many steps return before an update.

        The default is `replicas_to_aggregate`. With 0, and as many replicas as that, all go in
        lockstep, and each update has exactly one gradient from each.
        """
        replica, rules = self._applied(), self._rules
        count = rules.to_aggregate if num_tokens == -1 else operator.index(num_tokens)
        if count < (needed := max(rules.to_aggregate - rules.total, 0)):
            raise ValueError(f"Too few tokens to finish the first step: {count}, not {needed}")
        with replica.apart():
            return replica.meet(replicas.AddTokens, constant(count), replica.global_step)

    def get_chief_queue_runner(self) -> Any:
        """What the chief passes to `Supervisor.start_queue_runners`, to apply the updates."""
        self._applied()
        return self._runner

    def get_slot(self, var: Variable, name: str) -> Variable | None:
        """The slot of `opt`."""
        return self._opt.get_slot(var, name)

    def get_slot_names(self) -> list[str]:
        """The slot names of `opt`."""
        return self._opt.get_slot_names()

    def variables(self) -> list[Variable]:
        """The variables of `opt`."""
        return self._opt.variables()


def _mean_gradient(like: Any, variable: Variable, round_id: Tensor) -> Any:
    inputs = [variable.value(), round_id]
    with variable.graph.colocate_with(variable, ignore_existing=True):
        if isinstance(like, IndexedSlices):
            return IndexedSlices(*add_node(accumulators.TakeRows(), inputs).outputs)
        return emit(accumulators.TakeGradient(), *inputs)


class _SyncReplicasHook(SessionRunHook):
    def __init__(self, optimizer: SyncReplicasOptimizer, is_chief: bool, num_tokens: int) -> None:
        self._optimizer = optimizer
        self._is_chief = is_chief
        self._num_tokens = num_tokens

    def begin(self) -> None:
        optimizer = self._optimizer
        self._replica = optimizer._applied()
        self._start = [self._replica.join(by_hook=True)]
        if self._is_chief:
            tokens = optimizer.get_init_tokens_op(self._num_tokens)
            self._start[:0] = optimizer.chief_init_op, tokens

    def after_create_session(self, session: Session, coord: Coordinator) -> None:
        for step in self._start:
            session.run(step)
        if self._is_chief:
            runner = self._optimizer.get_chief_queue_runner()
            runner.create_threads(session, coord, daemon=True, start=True)

    def end(self, session: Session) -> None:
        session.run(self._replica.leave["finished"])

    def _before_recovery(self, session: Session) -> None:
        options = RunOptions(timeout_in_ms=NOTICE_TIMEOUT_MS)
        session.run(self._replica.leave["recovering"], options=options)
