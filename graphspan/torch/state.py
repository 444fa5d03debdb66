"""A module's parameters and buffers, as variables and constants of the graph."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch

from graphspan.graph.defaults import init_scope
from graphspan.graph.tensor import Tensor
from graphspan.models.files import weight_files
from graphspan.onnx.scope import node_name
from graphspan.onnx.shardings import by_name
from graphspan.ops.array.casting import cast
from graphspan.ops.base.core import constant
from graphspan.ops.distributed.sharded import shard
from graphspan.ops.io.safetensors import list_safetensors, load_safetensor
from graphspan.ops.variables.variable import Variable
from graphspan.session.default import get_default_session
from graphspan.session.session import Session
from graphspan.sharding.mesh import Sharding
from graphspan.torch.tensors import spec_of, to_torch


class Sources:
    """Where each of a module's tensors comes from. Making one raises ValueError or OSError."""

    def __init__(
        self,
        module: torch.nn.Module,
        shardings: Mapping[str, Sharding],
        weights: str | os.PathLike[str] | None,
        shared: Mapping[str, Variable],
    ) -> None:
        self.tensors: dict[str, torch.Tensor] = {
            **dict(module.named_parameters(remove_duplicate=False)),
            **dict(module.named_buffers(remove_duplicate=False)),
        }
        self.saved = module.state_dict(keep_vars=True)
        self._shardings, self._shared = by_name(list(self.tensors), shardings), shared
        # The names of each tensor, of which a tied one has several.
        self.ties: dict[torch.Tensor, list[str]] = {}
        for name, tensor in self.tensors.items():
            self.ties.setdefault(tensor, []).append(name)
        self._files = {} if weights is None else _files_of(Path(weights).expanduser())
        self._prefix = getattr(module, "base_model_prefix", "")
        self._keys = {
            tensor: self._key_of(tensor, weights)
            for tensor in self.ties
            if tensor.is_meta and not self._first(shared, tensor)
        }
        if weights is not None and not any(tensor.is_meta for tensor in self.ties):
            raise ValueError(
                "weights is for tensors on the meta device, and the module has none; "
                "build it under `with torch.device('meta')`"
            )

    def _first(self, by_name: Mapping[str, Any], tensor: torch.Tensor) -> Any:
        return next((by_name[name] for name in self.ties[tensor] if name in by_name), None)

    def _key_of(self, tensor: torch.Tensor, weights: object) -> str:
        """Hugging Face stores a model with its base's prefix or without, whatever loads it."""
        names, prefix = self.ties[tensor], f"{self._prefix}."
        others = [other for own in names for other in (prefix + own, own.removeprefix(prefix))]
        if key := next((own for own in (*names, *others) if own in self._files), None):
            return key
        remedy = "give import_torch the model's safetensors as `weights`"
        if weights is not None:
            remedy = f"{weights} lacks it, so give the module a real tensor in its place"
        raise ValueError(f"{names[0]!r} is on the meta device, and has no value; {remedy}")

    def make(self, tensor: torch.Tensor, is_variable: bool, trainable: bool) -> Variable | Tensor:
        """One that is on the meta device, or is shared, is a variable in any case."""
        name, spec = self.ties[tensor][0], spec_of(tensor)
        if (shared := self._first(self._shared, tensor)) is not None:
            if (shared.dtype, shared.shape) != spec[:2]:
                raise ValueError(f"{name!r} is {spec}, and so cannot share {shared!r}")
            return shared  # type: ignore[no-any-return]

        def value() -> Tensor:
            if not tensor.is_meta:
                return constant(tensor, name=node_name(name))
            key = self._keys[tensor]
            stored = load_safetensor(self._files[key], key)
            if stored.spec.shape != spec.shape:
                raise ValueError(f"{name!r} is {spec}, but {self._files[key]} has {stored.spec}")
            return cast(stored, spec.dtype)

        sharding = self._first(self._shardings, tensor)
        with init_scope():
            if is_variable or tensor.is_meta:
                is_trained = trainable and tensor.requires_grad
                return Variable(value, is_trained, name=node_name(name), sharding=sharding)
            return value() if sharding is None else shard(value(), sharding)


def _files_of(path: Path) -> dict[str, Path]:
    return weight_files(path) if path.is_dir() else dict.fromkeys(list_safetensors(path), path)


def fetch_state(state: Mapping[str, Any], session: Session | None) -> dict[str, Any]:
    """Fetch the variables and constants of a state dict. Tied entries are one tensor."""
    if (session := session or get_default_session()) is None:
        raise ValueError("state_dict needs a session; pass one, or open one with `with`")
    ours = {id(own): own for own in state.values() if isinstance(own, Variable | Tensor)}
    fetched = {key: to_torch(value) for key, value in session.run(ours).items()}
    return {name: fetched.get(id(own), own) for name, own in state.items()}
