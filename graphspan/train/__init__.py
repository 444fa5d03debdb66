"""Optimizers, the global step, and placing variables on parameter servers."""

from graphspan.train.checkpoint_reader import (
    NewCheckpointReader,
    list_variables,
    load_checkpoint,
    load_variable,
)
from graphspan.train.checkpoint_state import (
    CheckpointState,
    checkpoint_exists,
    get_checkpoint_state,
    latest_checkpoint,
    remove_checkpoint,
    update_checkpoint_state,
)
from graphspan.train.device_setter import replica_device_setter
from graphspan.train.optimizer import Optimizer
from graphspan.train.optimizers import AdamOptimizer, GradientDescentOptimizer, MomentumOptimizer
from graphspan.train.saver import Saver, SaverDef
from graphspan.train.step_counter import (
    create_global_step,
    get_global_step,
    get_or_create_global_step,
    global_step,
)

__all__ = [
    "AdamOptimizer",
    "CheckpointState",
    "GradientDescentOptimizer",
    "MomentumOptimizer",
    "NewCheckpointReader",
    "Optimizer",
    "Saver",
    "SaverDef",
    "checkpoint_exists",
    "create_global_step",
    "get_checkpoint_state",
    "get_global_step",
    "get_or_create_global_step",
    "global_step",
    "latest_checkpoint",
    "list_variables",
    "load_checkpoint",
    "load_variable",
    "remove_checkpoint",
    "replica_device_setter",
    "update_checkpoint_state",
]
