"""Initializers for `get_variable`, as in `tf.initializers`."""

from typing import TYPE_CHECKING

from graphspan._absent import explainer
from graphspan.ops.variables.initializers import Constant as constant
from graphspan.ops.variables.initializers import GlorotNormal as glorot_normal
from graphspan.ops.variables.initializers import GlorotUniform as glorot_uniform
from graphspan.ops.variables.initializers import Identity as identity
from graphspan.ops.variables.initializers import Ones as ones
from graphspan.ops.variables.initializers import Orthogonal as orthogonal
from graphspan.ops.variables.initializers import RandomNormal as random_normal
from graphspan.ops.variables.initializers import RandomUniform as random_uniform
from graphspan.ops.variables.initializers import TruncatedNormal as truncated_normal
from graphspan.ops.variables.initializers import UniformUnitScaling as uniform_unit_scaling
from graphspan.ops.variables.initializers import VarianceScaling as variance_scaling
from graphspan.ops.variables.initializers import Zeros as zeros
from graphspan.ops.variables.initializers import he_normal, he_uniform, lecun_normal, lecun_uniform
from graphspan.ops.variables.variable_lists import global_variables_initializer as global_variables
from graphspan.ops.variables.variable_lists import local_variables_initializer as local_variables
from graphspan.ops.variables.variable_lists import tables_initializer
from graphspan.ops.variables.variable_lists import variables_initializer as variables

__all__ = [
    "constant",
    "global_variables",
    "glorot_normal",
    "glorot_uniform",
    "he_normal",
    "he_uniform",
    "identity",
    "lecun_normal",
    "lecun_uniform",
    "local_variables",
    "ones",
    "orthogonal",
    "random_normal",
    "random_uniform",
    "tables_initializer",
    "truncated_normal",
    "uniform_unit_scaling",
    "variables",
    "variance_scaling",
    "zeros",
]

if not TYPE_CHECKING:
    __getattr__ = explainer(__name__)
