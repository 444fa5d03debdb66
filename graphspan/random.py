"""Random tensors, as in `tf.random`."""

from graphspan.ops.random import random_normal as normal
from graphspan.ops.random import random_shuffle as shuffle
from graphspan.ops.random import random_uniform as uniform
from graphspan.ops.random import set_random_seed, truncated_normal

__all__ = ["normal", "set_random_seed", "shuffle", "truncated_normal", "uniform"]
