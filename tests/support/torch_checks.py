"""Comparing an imported module with PyTorch, in outputs and in gradients."""

import numpy as np
import torch
from numpy.testing import assert_allclose
from torch.utils import _pytree as pytree

import graphspan as gs

DYNAMIC = torch.export.Dim.DYNAMIC


class Function(torch.nn.Module):
    def __init__(self, function, **members):
        super().__init__()
        self.function = function
        for name, member in members.items():
            setattr(self, name, member)

    def forward(self, x):
        return self.function(self, x)


def randn(*shape, seed=0, dtype=torch.float32):
    return torch.randn(shape, generator=torch.Generator().manual_seed(seed), dtype=dtype)


def tensors_in(nested):
    return [own for own in pytree.tree_leaves(nested) if isinstance(own, torch.Tensor)]


def weighting(value):
    """What an output is multiplied by in the loss whose gradients are compared."""
    return randn(*value.shape, seed=1).to(value.dtype)


def assert_close(actual, expected, label, tolerance=1e-4):
    expected = expected.detach().numpy()
    scale = np.abs(expected[np.isfinite(expected)].astype(float)).max(initial=1)
    assert_allclose(actual, expected, tolerance, tolerance * scale, err_msg=label, strict=True)


def dense_gradients(loss, sources):
    found = gs.gradients(loss, sources, unconnected_gradients="zero")
    return [gs.convert_to_tensor(gradient) for gradient in found]
