"""The names of `tf.contrib.framework` that are now elsewhere."""

from typing import TYPE_CHECKING

from graphspan._absent import explainer
from graphspan.compat import nest
from graphspan.train.global_steps import (
    create_global_step,
    get_global_step,
    get_or_create_global_step,
)

__all__ = ["create_global_step", "get_global_step", "get_or_create_global_step", "nest"]

if not TYPE_CHECKING:
    __getattr__ = explainer(__name__)
