"""Variables whose values stay in a GPU's memory."""

from graphspan.graph.node import Node
from graphspan.graph.op import Array
from graphspan.worker.gpu.device import Gpu
from graphspan.worker.memory.variables import Variable, VariableStore


class GpuVariable(Variable):
    """Its value may be used only under its GPU's `computing`.

    Launches are in the order of the lock, and so are the kernels. So the lock is held only for a
    launch, and a reader needs its lease only until it has launched what reads the value.
    """

    def __init__(self, store: VariableStore, node: Node, planned_ns: int, gpu: Gpu) -> None:
        super().__init__(store, node, planned_ns)
        self._gpu: Gpu = gpu
        self._xp = gpu.xp
        # The same variable, for code that runs on NumPy, on any thread.
        self.on_host = Variable(store, node, planned_ns)

    def _from_elsewhere(self) -> Array:
        cell = self._cell
        value = cell.value
        if cell.gpu is not None:
            with cell.gpu.computing():
                value = cell.gpu.offer(value)
        cell.value, cell.gpu = self._gpu.to_device(value), self._gpu
        return cell.value

    def _may_overwrite(self, value: Array) -> bool:
        return self._cell.gpu is self._gpu and value.base is None

    def _empty(self, shape: tuple[int, ...]) -> Array:
        return self._xp.empty(shape, self._dtype)
