"""The random numbers of an imported module, as for its dropout."""

import itertools
from typing import Any

import torch

from graphspan.graph.defaults import get_default_graph, init_scope
from graphspan.graph.tensor import Tensor
from graphspan.graph.types import dtypes
from graphspan.onnx.values import as_tensor
from graphspan.ops.base.core import constant
from graphspan.ops.random.distributions import random_normal, random_uniform
from graphspan.ops.random.stateless import stateless_normal, stateless_uniform
from graphspan.ops.variables.variable import Variable


class Draws:
    """They follow the graph's seed, or without one PyTorch's.

    If they are `resumable`, they depend on nothing but a variable that counts the steps. A run that
    goes on from a checkpoint then draws what an undisturbed one does.
    """

    def __init__(self, resumable: bool) -> None:
        self._resumable = resumable
        self._step: Tensor | None = None
        self._graph = graph = get_default_graph()
        # Each draw adds a node, so these also differ from those of every other import.
        self._numbers = itertools.count(graph.version)
        self._seed = (torch.initial_seed() if graph.seed is None else graph.seed) % 2**31
        self._scope = f"{scope}/" if (scope := graph.get_name_scope()) else ""

    def draw(self, shape: Any, kind: str) -> Tensor:
        """float32 numbers that are "uniform" or "normal"."""
        own, shape = self._seed << 32 | next(self._numbers), as_tensor(shape)
        if not self._resumable:
            return (random_uniform if kind == "uniform" else random_normal)(shape, seed=own)
        if self._step is None:
            with init_scope(), self._graph.name_scope(self._scope):
                self._step = Variable(constant(0, dtypes.int64), False, name="draws").assign_add(1)
        seed = as_tensor([own, self._step])
        return (stateless_uniform if kind == "uniform" else stateless_normal)(shape, seed)
