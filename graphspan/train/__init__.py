"""Optimizers, the global step, and placing variables on parameter servers."""

from graphspan.train.device_setter import replica_device_setter
from graphspan.train.optimizer import Optimizer
from graphspan.train.optimizers import AdamOptimizer, GradientDescentOptimizer, MomentumOptimizer
from graphspan.train.step_counter import (
    create_global_step,
    get_global_step,
    get_or_create_global_step,
    global_step,
)

__all__ = [
    "AdamOptimizer",
    "GradientDescentOptimizer",
    "MomentumOptimizer",
    "Optimizer",
    "create_global_step",
    "get_global_step",
    "get_or_create_global_step",
    "global_step",
    "replica_device_setter",
]
