# The public names. `__init__.py` reads this file, and imports each name at its first use.
# isort: skip_file

from . import (
    compat as compat,
    config as config,
    contrib as contrib,
    data as data,
    debugging as debugging,
    errors as errors,
    image as image,
    initializers as initializers,
    io as io,
    layers as layers,
    linalg as linalg,
    losses as losses,
    math as math,
    models as models,
    nn as nn,
    numpy as numpy,
    python_io as python_io,
    queue as queue,
    random as random,
    sparse as sparse,
    strings as strings,
    summary as summary,
    timeline as timeline,
    train as train,
)
from .autodiff import (
    AggregationMethod as AggregationMethod,
    UnconnectedGradients as UnconnectedGradients,
    gradients as gradients,
    recomputed as recomputed,
)
from .cluster.clusters import Cluster as Cluster, LocalCluster as LocalCluster
from .cluster.spec.jobs import JobSpec as JobSpec
from .cluster.status import TaskInfo as TaskInfo
from .compat import (
    app as app,
    dtypes as dtypes,
    flags as flags,
    gfile as gfile,
    logging as logging,
    metrics as metrics,
    nest as nest,
)
from .compat.logging import get_logger as get_logger
from .compat.spellings import (
    VERSION as VERSION,
    all_variables as all_variables,
    arg_max as arg_max,
    arg_min as arg_min,
    cholesky as cholesky,
    cholesky_solve as cholesky_solve,
    disable_eager_execution as disable_eager_execution,
    disable_resource_variables as disable_resource_variables,
    disable_v2_behavior as disable_v2_behavior,
    double as double,
    executing_eagerly as executing_eagerly,
    half as half,
    initialize_all_tables as initialize_all_tables,
    initialize_all_variables as initialize_all_variables,
    initialize_local_variables as initialize_local_variables,
    initialize_variables as initialize_variables,
    matrix_band_part as matrix_band_part,
    matrix_determinant as matrix_determinant,
    matrix_diag as matrix_diag,
    matrix_diag_part as matrix_diag_part,
    matrix_inverse as matrix_inverse,
    matrix_solve as matrix_solve,
    matrix_solve_ls as matrix_solve_ls,
    matrix_triangular_solve as matrix_triangular_solve,
    qr as qr,
    self_adjoint_eig as self_adjoint_eig,
    self_adjoint_eigvals as self_adjoint_eigvals,
    svd as svd,
    to_double as to_double,
    to_float as to_float,
    to_int32 as to_int32,
    to_int64 as to_int64,
    verify_tensor_all_finite as verify_tensor_all_finite,
)
from .errors import OpError as OpError
from .graph.defaults import (
    GraphKeys as GraphKeys,
    add_to_collection as add_to_collection,
    add_to_collections as add_to_collections,
    colocate_with as colocate_with,
    container as container,
    control_dependencies as control_dependencies,
    device as device,
    exact_transfers as exact_transfers,
    get_collection as get_collection,
    get_collection_ref as get_collection_ref,
    get_default_graph as get_default_graph,
    init_scope as init_scope,
    name_scope as name_scope,
    reset_default_graph as reset_default_graph,
)
from .graph.device_spec import DeviceSpec as DeviceSpec
from .graph.types.dtypes import (
    DType as DType,
    as_dtype as as_dtype,
    bfloat16 as bfloat16,
    bool as bool,
    complex64 as complex64,
    complex128 as complex128,
    float16 as float16,
    float32 as float32,
    float64 as float64,
    int8 as int8,
    int16 as int16,
    int32 as int32,
    int64 as int64,
    string as string,
    uint8 as uint8,
    uint16 as uint16,
    uint32 as uint32,
    uint64 as uint64,
)
from .graph.graph import Graph as Graph
from .graph.graph_def import GraphDef as GraphDef, NodeDef as NodeDef
from .graph.indexed_slices import (
    IndexedSlices as IndexedSlices,
    IndexedSlicesValue as IndexedSlicesValue,
)
from .graph.op import Op as Op, register_op as register_op
from .graph.types.spec import Spec as Spec
from .graph.tensor import Operation as Operation, Tensor as Tensor
from .graph.types.tensor_shape import Dimension as Dimension, TensorShape as TensorShape
from .graph.tensor_spec import TensorSpec as TensorSpec
from .image.geometry import random_crop as random_crop
from .onnx import OnnxModel as OnnxModel, import_onnx as import_onnx
from .ops.nn.activations import log_sigmoid as log_sigmoid, sigmoid as sigmoid
from .ops.math.elementwise.arithmetic import (
    abs as abs,
    add as add,
    add_n as add_n,
    ceil as ceil,
    clip_by_value as clip_by_value,
    floor as floor,
    maximum as maximum,
    minimum as minimum,
    multiply as multiply,
    negative as negative,
    pow as pow,
    round as round,
    scalar_mul as scalar_mul,
    sign as sign,
    square as square,
    squared_difference as squared_difference,
    subtract as subtract,
)
from .numpy.core.array import Array as Array
from .numpy.transforms.grad import grad as grad, value_and_grad as value_and_grad
from .numpy.transforms.jit import jit as jit
from .ops.array.broadcast import broadcast_to as broadcast_to
from .ops.control.case import case as case
from .ops.array.casting import cast as cast
from .ops.control.checks import (
    Assert as Assert,
    assert_equal as assert_equal,
    assert_greater as assert_greater,
    assert_greater_equal as assert_greater_equal,
    assert_less as assert_less,
    assert_less_equal as assert_less_equal,
    assert_near as assert_near,
    assert_negative as assert_negative,
    assert_non_negative as assert_non_negative,
    assert_non_positive as assert_non_positive,
    assert_none_equal as assert_none_equal,
    assert_positive as assert_positive,
    assert_rank as assert_rank,
    assert_rank_at_least as assert_rank_at_least,
    check_numerics as check_numerics,
)
from .ops.linalg.global_norms import (
    clip_by_global_norm as clip_by_global_norm,
    global_norm as global_norm,
)
from .ops.math.clipping import clip_by_norm as clip_by_norm
from .ops.distributed.collectives import all_reduce as all_reduce
from .ops.math.elementwise.complex_numbers import (
    angle as angle,
    complex as complex,
    conj as conj,
    imag as imag,
    real as real,
)
from .ops.control.control_flow import cond as cond, while_loop as while_loop
from .ops.base.core import (
    constant as constant,
    convert_to_tensor as convert_to_tensor,
    group as group,
    identity as identity,
    is_tensor as is_tensor,
    no_op as no_op,
    placeholder as placeholder,
    placeholder_with_default as placeholder_with_default,
    stop_gradient as stop_gradient,
)
from .ops.indexing.counting import bincount as bincount, confusion_matrix as confusion_matrix
from .ops.array.creation import (
    fill as fill,
    ones as ones,
    ones_like as ones_like,
    zeros as zeros,
    zeros_like as zeros_like,
)
from .ops.distributed.sharded import shard as shard
from .sharding.mesh import Mesh as Mesh
from .sharding.mesh import Sharding as Sharding
from .ops.base.composite import Composite as Composite
from .ops.base.custom import apply_op as apply_op
from .ops.math.elementwise.base import Elementwise as Elementwise
from .ops.math.elementwise.division import (
    div as div,
    divide as divide,
    floordiv as floordiv,
    floormod as floormod,
    mod as mod,
    realdiv as realdiv,
    reciprocal as reciprocal,
    truediv as truediv,
    truncatediv as truncatediv,
    truncatemod as truncatemod,
)
from .ops.linalg.einsum import einsum as einsum
from .ops.math.elementwise.erf import erf as erf
from .ops.control.functional import foldl as foldl, foldr as foldr, map_fn as map_fn, scan as scan
from .ops.indexing.gathering import (
    gather as gather,
    gather_nd as gather_nd,
    scatter_nd as scatter_nd,
)
from .ops.array.grids import meshgrid as meshgrid
from .ops.control.grouping import identity_n as identity_n, shape_n as shape_n, tuple as tuple
from .ops.variables.initializers import (
    constant_initializer as constant_initializer,
    glorot_normal_initializer as glorot_normal_initializer,
    glorot_uniform_initializer as glorot_uniform_initializer,
    ones_initializer as ones_initializer,
    orthogonal_initializer as orthogonal_initializer,
    random_normal_initializer as random_normal_initializer,
    random_uniform_initializer as random_uniform_initializer,
    truncated_normal_initializer as truncated_normal_initializer,
    uniform_unit_scaling_initializer as uniform_unit_scaling_initializer,
    variance_scaling_initializer as variance_scaling_initializer,
    zeros_initializer as zeros_initializer,
)
from .ops.array.joining import concat as concat, split as split, stack as stack, unstack as unstack
from .ops.math.elementwise.logic import (
    equal as equal,
    greater as greater,
    greater_equal as greater_equal,
    is_finite as is_finite,
    is_inf as is_inf,
    is_nan as is_nan,
    less as less,
    less_equal as less_equal,
    logical_and as logical_and,
    logical_not as logical_not,
    logical_or as logical_or,
    logical_xor as logical_xor,
    not_equal as not_equal,
)
from .ops.array.masking import boolean_mask as boolean_mask
from .ops.linalg.matmul import matmul as matmul, tensordot as tensordot
from .ops.linalg.matrices import (
    diag as diag,
    diag_part as diag_part,
    matrix_transpose as matrix_transpose,
    trace as trace,
)
from .ops.math.elementwise.no_nan import div_no_nan as div_no_nan
from .ops.linalg.norms import norm as norm
from .ops.io.inputs.decoding import decode_raw as decode_raw
from .ops.io.inputs.files import matching_files as matching_files, read_file as read_file
from .ops.io.inputs.parsing import (
    FixedLenFeature as FixedLenFeature,
    FixedLenSequenceFeature as FixedLenSequenceFeature,
    VarLenFeature as VarLenFeature,
    parse_example as parse_example,
    parse_single_example as parse_single_example,
    parse_single_sequence_example as parse_single_sequence_example,
)
from .ops.io.inputs.sparse import sparse_tensor_to_dense as sparse_tensor_to_dense
from .ops.io.npy import load_npy as load_npy
from .ops.io.safetensors import (
    list_safetensors as list_safetensors,
    load_safetensor as load_safetensor,
)
from .ops.array.padding import pad as pad
from .ops.variables.partitioned import (
    fixed_size_partitioner as fixed_size_partitioner,
    min_max_variable_partitioner as min_max_variable_partitioner,
    variable_axis_size_partitioner as variable_axis_size_partitioner,
)
from .ops.io.printing import Print as Print
from .ops.io.py_func import numpy_function as numpy_function, py_func as py_func
from .ops.random.distributions import (
    random_normal as random_normal,
    random_shuffle as random_shuffle,
    random_uniform as random_uniform,
    set_random_seed as set_random_seed,
    truncated_normal as truncated_normal,
)
from .ops.math.ranges import (
    eye as eye,
    linspace as linspace,
    one_hot as one_hot,
    range as range,
    sequence_mask as sequence_mask,
)
from .ops.math.ranking import argmax as argmax, argmin as argmin
from .ops.array.rearranging import reverse as reverse, roll as roll, tile as tile
from .ops.math.reductions import (
    count_nonzero as count_nonzero,
    reduce_all as reduce_all,
    reduce_any as reduce_any,
    reduce_logsumexp as reduce_logsumexp,
    reduce_max as reduce_max,
    reduce_mean as reduce_mean,
    reduce_min as reduce_min,
    reduce_prod as reduce_prod,
    reduce_sum as reduce_sum,
)
from .ops.random.sampling import multinomial as multinomial
from .ops.math.scans import cumprod as cumprod, cumsum as cumsum
from .ops.state.scattering import (
    scatter_add as scatter_add,
    scatter_div as scatter_div,
    scatter_max as scatter_max,
    scatter_min as scatter_min,
    scatter_mul as scatter_mul,
    scatter_nd_add as scatter_nd_add,
    scatter_nd_sub as scatter_nd_sub,
    scatter_nd_update as scatter_nd_update,
    scatter_sub as scatter_sub,
    scatter_update as scatter_update,
)
from .ops.indexing.segments import (
    unsorted_segment_mean as unsorted_segment_mean,
    unsorted_segment_sum as unsorted_segment_sum,
)
from .ops.math.elementwise.selection import where as where, where_v2 as where_v2
from .ops.array.shapes import (
    ensure_shape as ensure_shape,
    expand_dims as expand_dims,
    rank as rank,
    reshape as reshape,
    shape as shape,
    size as size,
    squeeze as squeeze,
    transpose as transpose,
)
from .ops.variables.shared_variables import (
    get_local_variable as get_local_variable,
    get_variable as get_variable,
)
from .ops.array.slicing import newaxis as newaxis, slice as slice, strided_slice as strided_slice
from .ops.math.sorting import argsort as argsort, sort as sort
from .ops.state.variable_ops import (
    SESSION_CONTAINER as SESSION_CONTAINER,
    assign as assign,
    assign_add as assign_add,
    assign_sub as assign_sub,
    is_variable_initialized as is_variable_initialized,
)
from .ops.array.strings import (
    as_string as as_string,
    string_join as string_join,
    string_to_number as string_to_number,
)
from .ops.variables.template import make_template as make_template
from .ops.control.tensor_array import TensorArray as TensorArray
from .ops.math.elementwise.transcendental import (
    acos as acos,
    acosh as acosh,
    asin as asin,
    asinh as asinh,
    atan as atan,
    atan2 as atan2,
    atanh as atanh,
    cos as cos,
    cosh as cosh,
    exp as exp,
    expm1 as expm1,
    log as log,
    log1p as log1p,
    rsqrt as rsqrt,
    sin as sin,
    sinh as sinh,
    sqrt as sqrt,
    tan as tan,
    tanh as tanh,
)
from .ops.indexing.unique import unique as unique
from .ops.variables.variable_lists import (
    assert_variables_initialized as assert_variables_initialized,
    global_variables as global_variables,
    global_variables_initializer as global_variables_initializer,
    local_variables as local_variables,
    local_variables_initializer as local_variables_initializer,
    report_uninitialized_variables as report_uninitialized_variables,
    tables_initializer as tables_initializer,
    trainable_variables as trainable_variables,
    variables_initializer as variables_initializer,
)
from .ops.variables.variable_scope import (
    AUTO_REUSE as AUTO_REUSE,
    VariableScope as VariableScope,
    get_variable_scope as get_variable_scope,
    variable_scope as variable_scope,
)
from .ops.variables.variable import Variable as Variable
from .protocol.inventory import VariableInfo as VariableInfo
from .queue.queues import (
    FIFOQueue as FIFOQueue,
    PaddingFIFOQueue as PaddingFIFOQueue,
    QueueBase as QueueBase,
    RandomShuffleQueue as RandomShuffleQueue,
)
from .queue.readers import (
    FixedLengthRecordReader as FixedLengthRecordReader,
    ReaderBase as ReaderBase,
    TFRecordReader as TFRecordReader,
    TextLineReader as TextLineReader,
    WholeFileReader as WholeFileReader,
)
from .rnn.sequences import reverse_sequence as reverse_sequence
from .session.options.auto_placement import AutoPlacement as AutoPlacement
from .session.default import get_default_session as get_default_session
from .session.interactive import InteractiveSession as InteractiveSession
from .session.options.config import (
    ConfigProto as ConfigProto,
    GPUOptions as GPUOptions,
    GraphOptions as GraphOptions,
    OptimizerOptions as OptimizerOptions,
    RewriterConfig as RewriterConfig,
    RunMetadata as RunMetadata,
    RunOptions as RunOptions,
)
from .session.session import Session as Session
from .summary import Summary as Summary
from .tensorflow.graphs import (
    TensorFlowModel as TensorFlowModel,
    import_graph_def as import_graph_def,
    import_tensorflow as import_tensorflow,
)
from .torch import TorchModel as TorchModel, import_torch as import_torch
from .tracing.cost_model import CostModel as CostModel
from .tracing.plan import Plan as Plan
from .train.optimizers.moving_averages import moving_average_variables as moving_average_variables

__version__: str
