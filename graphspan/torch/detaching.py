"""Where a module stops gradients. An exported graph keeps only the calls of `detach`."""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any
from unittest import mock

import torch
from torch.fx.experimental.proxy_tensor import get_proxy_mode
from torch.utils import _pytree as pytree
from torch.utils.checkpoint import CheckpointFunction

_DATA: Any = torch.Tensor.data


@contextlib.contextmanager
def explicit_detaching() -> Iterator[None]:
    """Trace `no_grad`, `inference_mode` and `.data` as calls of `detach`."""
    # A reentrant checkpoint runs its function under `no_grad`, and again in the backward pass.
    with mock.patch.object(CheckpointFunction, "apply", _call_plainly), _Detaching():
        yield


def _call_plainly(function: Callable[..., Any], keeps_seed: bool, *args: Any) -> Any:
    return function(*args)


def _detached(values: Any, kept: Any = ()) -> Any:
    def detach(x: torch.Tensor) -> torch.Tensor:
        return x.detach() if x.is_floating_point() and not any(x is own for own in kept) else x

    return pytree.tree_map_only(torch.Tensor, detach, values)


class _Detaching(torch.overrides.TorchFunctionMode):  # type: ignore[misc]
    def __init__(self) -> None:
        super().__init__()
        self._began_in_inference = torch.is_inference_mode_enabled()

    def _has_no_gradient(self) -> bool:
        if torch.is_inference_mode_enabled():
            return not self._began_in_inference
        # The `forward` of an `autograd.Function` has a gradient, and runs with both kinds off.
        return not torch.is_grad_enabled() and bool(torch._C._is_fwd_grad_enabled())

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if torch.compiler.is_dynamo_compiling() or get_proxy_mode() is None:
            return func(*args, **kwargs)
        if func == _DATA.__get__:
            return args[0].detach()
        if func == _DATA.__set__:
            return args[0].detach().copy_(args[1].detach())
        if not self._has_no_gradient():
            return func(*args, **kwargs)
        if func.__name__.endswith("_"):  # It may write the others into its first argument.
            args = (*args[:1], *_detached(args[1:]))
        result = func(*args, **kwargs)
        if not isinstance(result, torch.Size):
            result = _detached(result, pytree.tree_leaves((args, kwargs)))
        return result
