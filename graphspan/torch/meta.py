"""Where the tensors of a module on the `meta` device get their values."""

import copy
import os
from collections.abc import Collection, Mapping
from pathlib import Path

import torch

from graphspan._wording import quoted
from graphspan.graph.tensor import Tensor
from graphspan.models.files import weight_files
from graphspan.ops.array.casting import cast
from graphspan.ops.io.safetensors import list_safetensors, load_safetensor
from graphspan.torch.tensors import spec_of

_MOST_LISTED = 5


class Stored:
    """The files of `import_torch`'s `weights`. Making one raises ValueError or OSError."""

    def __init__(
        self,
        module: torch.nn.Module,
        names: Mapping[torch.Tensor, list[str]],
        weights: str | os.PathLike[str] | None,
        weight_names: Mapping[str, str],
    ) -> None:
        """`names` are those of each tensor that is to be read."""
        self._names, self._weights = names, weights
        self._files = {} if weights is None else _files_of(Path(weights).expanduser())
        prefix = f"{getattr(module, 'base_model_prefix', '')}."
        self._keys: dict[torch.Tensor, str] = {}
        for tensor, own in names.items():
            keys = [weight_names[name] for name in own if name in weight_names] or own
            # Hugging Face stores a model with its base's prefix or without, whatever loads it.
            others = [other for key in keys for other in (prefix + key, key.removeprefix(prefix))]
            if key := next((key for key in (*keys, *others) if key in self._files), None):
                self._keys[tensor] = key
        if lacking := [own[0] for tensor, own in names.items() if tensor not in self._keys]:
            raise ValueError(self._lack_of(lacking))

    def _lack_of(self, names: list[str]) -> str:
        problem = f"{names[0]!r} is on the meta device, and has no value"
        if self._weights is None:
            return f"{problem}; give import_torch the model's safetensors as `weights`"
        problem += f"; {self._weights} lacks it" + (f" and {_some(names[1:])}" * (len(names) > 1))
        remedy = "Give the module a real tensor in the place of each"
        if unused := sorted(self._files.keys() - self._keys.values()):
            remedy += f", or map its name in `weight_names` to one of {_some(unused)}"
        return f"{problem}. {remedy}"

    def read(self, tensor: torch.Tensor) -> Tensor:
        """Add the nodes that read its value."""
        key, spec = self._keys[tensor], spec_of(tensor)
        stored = load_safetensor(self._files[key], key)
        if stored.spec.shape != spec.shape:
            name = self._names[tensor][0]
            raise ValueError(f"{name!r} is {spec}, but {self._files[key]} has {stored.spec}")
        return cast(stored, spec.dtype)


def _files_of(path: Path) -> dict[str, Path]:
    return weight_files(path) if path.is_dir() else dict.fromkeys(list_safetensors(path), path)


def _some(names: list[str]) -> str:
    more = len(names) - _MOST_LISTED
    return quoted(names[:_MOST_LISTED]) + f" and {more} more" * (more > 0)


def rebuilt_buffers(
    module: torch.nn.Module, saved: Collection[str]
) -> dict[torch.Tensor, torch.Tensor]:
    """Real values for the meta buffers that no file has, where the module can compute them.

    A model of transformers does that in `_init_weights`, for rotary frequencies and the like.
    """
    found = {}
    for name, buffer in module.named_buffers():
        if not buffer.is_meta or name in saved:
            continue
        *path, own = name.split(".")
        outer = [module.get_submodule(".".join(path[:end])) for end in range(len(path), -1, -1)]
        if models := [model for model in outer if hasattr(model, "base_model_prefix")]:
            first, second = (_initialised(models[0], outer[0], own, fill) for fill in (0, 1))
            if not first.is_meta and first.equal(second):  # Or it was left alone, or is random.
                found[buffer] = first
    return found


def _initialised(
    model: torch.nn.Module, owner: torch.nn.Module, name: str, fill: int
) -> torch.Tensor:
    twin = copy.deepcopy(owner)
    for key, buffer in twin.named_buffers(recurse=False):
        setattr(twin, key, torch.full_like(buffer, fill, device="cpu"))
    with torch.no_grad(), torch.device("cpu"), torch.random.fork_rng([]):
        model._init_weights(twin)
    return twin.get_buffer(name)
