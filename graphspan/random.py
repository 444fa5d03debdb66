"""Random tensors, as in `tf.random`."""

from typing import TYPE_CHECKING

from graphspan._absent import explainer
from graphspan.ops.random.distributions import random_normal as normal
from graphspan.ops.random.distributions import random_shuffle as shuffle
from graphspan.ops.random.distributions import random_uniform as uniform
from graphspan.ops.random.distributions import set_random_seed, truncated_normal
from graphspan.ops.random.sampling import (
    categorical,
    fixed_unigram_candidate_sampler,
    log_uniform_candidate_sampler,
    multinomial,
    uniform_candidate_sampler,
)
from graphspan.ops.random.stateless import (
    stateless_normal,
    stateless_truncated_normal,
    stateless_uniform,
)

__all__ = [
    "categorical",
    "fixed_unigram_candidate_sampler",
    "log_uniform_candidate_sampler",
    "multinomial",
    "normal",
    "set_random_seed",
    "shuffle",
    "stateless_normal",
    "stateless_truncated_normal",
    "stateless_uniform",
    "truncated_normal",
    "uniform",
    "uniform_candidate_sampler",
]

if not TYPE_CHECKING:
    __getattr__ = explainer(__name__)
