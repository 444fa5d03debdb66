"""The one function of `tf.sparse` that a `VarLenFeature` needs."""

from typing import TYPE_CHECKING

from graphspan._absent import explainer
from graphspan.ops.io.inputs.sparse import sparse_tensor_to_dense as to_dense

__all__ = ["to_dense"]

if not TYPE_CHECKING:
    __getattr__ = explainer(__name__)
