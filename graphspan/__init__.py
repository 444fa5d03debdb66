"""Run one tensor graph across a Ray cluster.

The public interface is `__all__`, here and in the modules that it lists. Every other module is
internal and can change in any release.
"""

from graphspan import errors
from graphspan._version import VERSION as __version__
from graphspan.graph.defaults import (
    GraphKeys,
    add_to_collection,
    add_to_collections,
    colocate_with,
    container,
    control_dependencies,
    device,
    get_collection,
    get_collection_ref,
    get_default_graph,
    init_scope,
    name_scope,
    reset_default_graph,
)
from graphspan.graph.device_spec import DeviceSpec
from graphspan.graph.dtypes import (
    DType,
    as_dtype,
    bool,
    float16,
    float32,
    float64,
    int8,
    int16,
    int32,
    int64,
    string,
    uint8,
    uint16,
    uint32,
    uint64,
)
from graphspan.graph.graph import Graph
from graphspan.graph.tensor import Operation, Tensor
from graphspan.graph.tensor_shape import Dimension, TensorShape
from graphspan.ops.control_flow import cond, while_loop
from graphspan.ops.core import (
    constant,
    convert_to_tensor,
    group,
    identity,
    is_tensor,
    no_op,
    placeholder,
    placeholder_with_default,
    stop_gradient,
)

__all__ = [
    "DType",
    "DeviceSpec",
    "Dimension",
    "Graph",
    "GraphKeys",
    "Operation",
    "Tensor",
    "TensorShape",
    "__version__",
    "add_to_collection",
    "add_to_collections",
    "as_dtype",
    "bool",
    "colocate_with",
    "cond",
    "constant",
    "container",
    "control_dependencies",
    "convert_to_tensor",
    "device",
    "errors",
    "float16",
    "float32",
    "float64",
    "get_collection",
    "get_collection_ref",
    "get_default_graph",
    "group",
    "identity",
    "init_scope",
    "int8",
    "int16",
    "int32",
    "int64",
    "is_tensor",
    "name_scope",
    "no_op",
    "placeholder",
    "placeholder_with_default",
    "reset_default_graph",
    "stop_gradient",
    "string",
    "uint8",
    "uint16",
    "uint32",
    "uint64",
    "while_loop",
]
