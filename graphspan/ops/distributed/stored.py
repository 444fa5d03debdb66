"""Values that stay on the workers from one step to the next, as those of Arrays do.

Each has a key, which its client chooses and feeds. So one plan serves any values that lie alike.
"""

import functools
from typing import Any, Protocol, cast

from graphspan.graph.op import Array, Kernel, KernelContext, Op, op_base, register_op
from graphspan.graph.types.dtypes import DType
from graphspan.graph.types.spec import Spec
from graphspan.sharding.layout import Layout
from graphspan.sharding.mesh import Encoded

# For `takes`: whether a step may overwrite a value that nothing will read again. One that then ran
# out of memory would have lost it, so under a limit only a step that needs no more memory does.
NEVER, UNLESS_LIMITED, ALWAYS = range(3)


class Store(Protocol):
    """One session's stored values on one task."""

    def read(self, key: int, part: int, takes: int) -> Array:
        """Return a part, without a copy. If it `takes`, the store lets go of it."""

    def keep(self, key: int, part: int, value: Array) -> None:
        """Hold the value, or a copy of it."""


class StoreContext(KernelContext, Protocol):
    """What a worker offers to these ops."""

    store: Store


@op_base
class ReadStored(Op):
    """The master puts it in place of a feed. Its input is the key."""

    dtype: DType
    shape: tuple[int, ...]
    # None for a value that is on no mesh, and so on this node's device.
    layout: Layout | None
    takes: int

    type = "_ReadStored"
    stateful = True

    def infer(self, key: Spec) -> Spec:
        return Spec(self.dtype, self.shape)

    def for_part(self, part: int, spec: Spec) -> Op:
        """The op that runs on the device that has this part."""
        return ReadPart(self.dtype, cast(tuple[int, ...], spec.shape), part, self.takes)


@register_op("gs.ReadArray")
class ReadPart(Op):
    dtype: DType
    shape: tuple[int, ...]
    part: int
    takes: int

    stateful = True
    constant_time = True
    host_inputs = (0,)

    def infer(self, key: Spec) -> Spec:
        return Spec(self.dtype, self.shape)

    def bind(self, context: KernelContext) -> Kernel:
        read = cast(StoreContext, context).store.read
        return lambda key: read(int(key), self.part, self.takes)

    def is_view_of(self, source: Op) -> bool:
        return False


@register_op("gs.KeepArray")
class Keep(Op):
    """Stores its first input as it lies, under the key that is its second input plus `offset`."""

    offset: int
    # How to split a value that would otherwise be on one device, or be a sum that all get whole.
    sharding: Encoded | None
    part: int = 0

    stateful = True
    host_inputs = (1,)

    def infer(self, value: Spec, first_key: Spec) -> list[Spec]:
        return []

    def bind(self, context: KernelContext) -> Kernel:
        return functools.partial(self._keep, cast(StoreContext, context).store)

    def _keep(self, store: Store, value: Array, first_key: Array) -> tuple[Any, ...]:
        store.keep(int(first_key) + self.offset, self.part, value)
        return ()
