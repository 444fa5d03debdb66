"""Importing PyTorch modules. PyTorch is loaded by the first import of one."""

import dataclasses
import importlib.util
import os
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any

from graphspan.graph.tensor import Tensor
from graphspan.ops.variables.variable import Variable
from graphspan.sharding.mesh import Sharding

if TYPE_CHECKING:
    from graphspan.session.session import Session

__all__ = ["TorchModel", "import_torch"]


@dataclasses.dataclass(frozen=True, eq=False)
class TorchModel:
    """What `import_torch` added to the graph.

    `inputs` are placeholders, or the tensors that `input_map` gave, by the names of `forward`'s
    arguments. `outputs` go by the keys of what it returns, or are called "output". Both are in
    order, and a tensor inside a list or a dict has a name such as "states/0". `variables` goes by
    PyTorch's names, and tied names have the same one.
    """

    inputs: dict[str, Tensor]
    outputs: dict[str, Tensor]
    variables: dict[str, Variable]
    # Each entry of the module's state dict: a variable, or what it was when it was imported.
    _state: dict[str, Any] = dataclasses.field(repr=False)

    def state_dict(self, session: "Session | None" = None) -> dict[str, Any]:
        """The current values, for `module.load_state_dict`. By default from the default session."""
        from graphspan.torch.state import fetch_state

        return fetch_state(self._state, session)


def import_torch(
    module: Any,
    example_args: Any = (),
    dynamic_shapes: Any = None,
    trainable: bool = False,
    *,
    example_kwargs: Mapping[str, Any] | None = None,
    input_map: Mapping[str, Any] | None = None,
    shardings: Mapping[str, Sharding] | None = None,
    weights: str | os.PathLike[str] | None = None,
    weight_names: Mapping[str, str] | None = None,
    variables: Mapping[str, Variable] | None = None,
    recompute: str | Iterable[str] = (),
    name: str | None = None,
) -> TorchModel:
    """Add what a `torch.nn.Module` computes to the graph, as ordinary nodes.

    `torch.export` traces the module in its current mode, training or evaluation, and under the
    current `torch.autocast`. The module is left as it is.

    example_args: a tuple of arguments for `forward`, one tensor, or a dict of keyword arguments.
        `example_kwargs` has more of those. Any that is not a tensor is fixed in the graph.
    dynamic_shapes: the lengths that may differ from the examples', as `torch.export` takes them.
    trainable: makes the parameters and buffers variables, which then need initialising. Frozen
        parameters and buffers are not trained. Otherwise they are constants, unless they change.
    input_map: binds inputs, by name, to existing tensors, such as a sharded batch.
    shardings: lays weights out on a mesh. A key is a name, or a pattern such as `"*.fc1.weight"`.
    weights: a safetensors file or a Hugging Face folder, from which each task reads its own part
        of the tensors that are on the `meta` device. Those are always variables.
    weight_names: for a tensor that those files have under another name, that name.
    variables: those of an earlier import, for this one to share.
    recompute: names or patterns of submodules, as `"encoder.layer.*"`. Gradients compute the
        activations of each again, and do not keep them.
    name: a name scope for the new nodes.

    Raises ValueError if the module has ops that graphspan lacks. Nothing has then been added.
    """
    if importlib.util.find_spec("torch") is None:
        raise ImportError(
            "import_torch needs PyTorch, which is in graphspan's extra `torch`: "
            "in graphspan's folder, run pip install '.[torch]'",
            name="torch",
        )
    import torch

    from graphspan.torch import exporting, modules
    from graphspan.torch.state import Sources

    if not isinstance(module, torch.nn.Module):
        raise TypeError(f"import_torch takes a torch.nn.Module; got {type(module).__name__}")
    sources = Sources(module, shardings or {}, weights, variables or {}, weight_names or {})
    blocks = modules.submodules_named(module, recompute)
    program = exporting.export(module, example_args, example_kwargs, dynamic_shapes, trainable)
    return modules.import_program(program, sources, trainable, input_map or {}, name, blocks).model
