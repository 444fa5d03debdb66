"""The ops that hold, read and change a variable."""

from graphspan.graph.dtypes import DType
from graphspan.graph.op import Op, register_op
from graphspan.graph.spec import Shape, Spec


@register_op("VariableV2")
class VariableOp(Op):
    """A variable, known on its task by its container and its node's name.

    It has no kernel. Its output can be an input like any other: the master gives each use a
    `ReadVariable`, except where the op takes the variable itself (`Op.variable_inputs`).
    """

    dtype: DType
    shape: Shape
    container: str

    stateful = True

    def infer(self) -> Spec:
        return Spec(self.dtype, self.shape)


@register_op("_ReadVariable")
class ReadVariable(Op):
    """Added by the master. The compiler writes its code, since it may have to wait for a lock."""

    stateful = True
    variable_inputs = 1
    constant_time = True

    def infer(self, variable: Spec) -> Spec:
        return variable
