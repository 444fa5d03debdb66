"""The groups of ops that are the engine's own structure. Any other op is known by its traits."""

from graphspan.graph.node import Node
from graphspan.ops.base.core import Const
from graphspan.ops.base.waiting import BlockingOp, WaitingOp
from graphspan.ops.control.control_flow import Exit, If, Merge, While
from graphspan.ops.distributed.replica_barrier import Rules
from graphspan.ops.distributed.replicas import Arrive
from graphspan.ops.io.checkpoints import RestoreShard, SaveShard
from graphspan.ops.state.variable_ops import VariableOp
from graphspan.protocol.partition import LargeConst
from graphspan.wire.limits import MAX_STEPS

# The ops that own regions, and those that carry an owner's results out of them.
OWNERS, RESULTS = (If, While), (Merge, Exit)
CONSTANTS = (Const, LargeConst)
# A device holds their values from step to step, and a step does nothing for them.
WEIGHTS = (*CONSTANTS, VariableOp)


def may_wait_for_others(node: Node) -> bool:
    """Whether it may wait for work that no edge names, which must then never be held back."""
    only_blocks = isinstance(node.op, BlockingOp | SaveShard | RestoreShard)
    return isinstance(node.op, WaitingOp) and not only_blocks


def steps_that_meet(node: Node) -> int:
    """How many steps of one plan may have to reach such a node before any of them goes on."""
    return Rules(*node.op.rules).to_aggregate if isinstance(node.op, Arrive) else MAX_STEPS
