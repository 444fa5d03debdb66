"""What a node that runs on each device of a mesh is on one of them."""

import dataclasses
import zlib

from graphspan.graph.node import Node
from graphspan.master.passes.sharding.expansion.wiring import Wiring
from graphspan.master.passes.sharding.infer import Decision
from graphspan.ops.base.core import Identity
from graphspan.ops.control.control_flow import LoopVariable, NextIteration
from graphspan.ops.control.stacks import Pop
from graphspan.ops.distributed.sharded import ShardOp
from graphspan.ops.distributed.stored import Keep, ReadStored
from graphspan.ops.state.variable_ops import ShardedVariable, VariablePart


def on_device(wiring: Wiring, node: Node, decision: Decision, index: int) -> Node:
    """The node with the op, name and outputs that it has on one device."""
    op, name = node.op, f"{node.name}/_part_{index}"
    specs = tuple(
        [
            layout.part_spec(wiring.specs[node.id, output], index)
            for output, layout in enumerate(decision.outputs)
            if layout is not None
        ]
    )
    if isinstance(op, ShardedVariable):
        # A graph that splits it in another way must not find these parts.
        assert decision.on is not None
        how = wiring.devices_of(decision.on.mesh), op.shape, decision.on.cuts
        whole = op.shared_name or node.name
        name = f"{whole}/_part_{index}_{zlib.crc32(repr(how).encode()):08x}"
        op = VariablePart(op.dtype, specs[0].shape, op.container, whole)
    elif isinstance(op, LoopVariable):
        op = LoopVariable(specs[0].shape)
    elif isinstance(op, NextIteration):
        op = NextIteration(wiring.values[op.variable, 0].parts[index].ref[0])
    elif isinstance(op, Pop):
        saved = wiring.values[op.saved].parts[index].ref
        op = dataclasses.replace(op, saved=saved, shape=specs[0].shape)
    elif isinstance(op, ShardOp):
        op = Identity()
    elif isinstance(op, ReadStored):
        op = op.for_part(index, specs[0])
    elif isinstance(op, Keep):
        op = Keep(op.offset, None, index)
    return node._replace(op=op, name=name, outputs=specs)
