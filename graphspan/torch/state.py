"""A module's parameters and buffers, as variables and constants of the graph."""

import os
from collections.abc import Mapping
from typing import Any

import torch

from graphspan._wording import quoted
from graphspan.graph.defaults import init_scope
from graphspan.graph.tensor import Tensor
from graphspan.onnx.scope import node_name
from graphspan.onnx.shardings import by_name
from graphspan.ops.base.core import constant
from graphspan.ops.distributed.sharded import shard
from graphspan.ops.variables.variable import Variable
from graphspan.session.default import get_default_session
from graphspan.session.session import Session
from graphspan.sharding.mesh import Sharding
from graphspan.torch.meta import Stored, rebuilt_buffers
from graphspan.torch.tensors import spec_of, to_torch


class Sources:
    """Where each of a module's tensors comes from. Making one raises ValueError or OSError."""

    def __init__(
        self,
        module: torch.nn.Module,
        shardings: Mapping[str, Sharding],
        weights: str | os.PathLike[str] | None,
        shared: Mapping[str, Variable],
        weight_names: Mapping[str, str],
    ) -> None:
        self.tensors: dict[str, torch.Tensor] = {
            **dict(module.named_parameters(remove_duplicate=False)),
            **dict(module.named_buffers(remove_duplicate=False)),
        }
        self.saved = module.state_dict(keep_vars=True)
        self._shardings, self._shared = by_name(list(self.tensors), shardings), shared
        for name in self._shardings.keys() - shardings.keys():
            # A pattern also matches tensors of fewer axes, such as batch norm's count.
            own = self._shardings[name]
            self._shardings[name] = own.mesh.split(*own.axes[: self.tensors[name].ndim])
        # The names of each tensor, of which a tied one has several.
        self.ties: dict[torch.Tensor, list[str]] = {}
        for name, tensor in self.tensors.items():
            self.ties.setdefault(tensor, []).append(name)
        if unknown := [name for name in weight_names if name not in self.tensors]:
            raise ValueError(f"weight_names has {quoted(unknown)}, which the module does not")
        self._rebuilt = rebuilt_buffers(module, self.saved)
        empty = {
            tensor: names
            for tensor, names in self.ties.items()
            if tensor.is_meta and tensor not in self._rebuilt and not self._first(shared, tensor)
        }
        self._stored = Stored(module, empty, weights, weight_names)
        if weights is not None and not any(tensor.is_meta for tensor in self.ties):
            raise ValueError(
                "weights is for tensors on the meta device, and the module has none; "
                "build it under `with torch.device('meta')`"
            )

    def _first(self, by_name: Mapping[str, Any], tensor: torch.Tensor) -> Any:
        return next((by_name[name] for name in self.ties[tensor] if name in by_name), None)

    def make(self, tensor: torch.Tensor, is_variable: bool, trainable: bool) -> Variable | Tensor:
        """One that is on the meta device, or is shared, is a variable in any case."""
        name, spec = self.ties[tensor][0], spec_of(tensor)
        if (shared := self._first(self._shared, tensor)) is not None:
            if (shared.dtype, shared.shape) != spec[:2]:
                raise ValueError(f"{name!r} is {spec}, and so cannot share {shared!r}")
            return shared  # type: ignore[no-any-return]

        real = self._rebuilt.get(tensor, tensor)

        def value() -> Tensor:
            return self._stored.read(real) if real.is_meta else constant(real, name=node_name(name))

        sharding = self._first(self._shardings, tensor)
        with init_scope():
            if is_variable or real.is_meta:
                is_trained = trainable and tensor.requires_grad
                return Variable(value, is_trained, name=node_name(name), sharding=sharding)
            return value() if sharding is None else shard(value(), sharding)


def fetch_state(state: Mapping[str, Any], session: Session | None) -> dict[str, Any]:
    """Fetch the variables and constants of a state dict. Tied entries are one tensor."""
    if (session := session or get_default_session()) is None:
        raise ValueError("state_dict needs a session; pass one, or open one with `with`")
    ours = {id(own): own for own in state.values() if isinstance(own, Variable | Tensor)}
    fetched = {key: to_torch(value) for key, value in session.run(ours).items()}
    return {name: fetched.get(id(own), own) for name, own in state.items()}
