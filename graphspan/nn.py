"""Activations and losses for neural networks, as in `tf.nn`."""

from typing import TYPE_CHECKING

from graphspan._absent import explainer
from graphspan.ops.math.elementwise.transcendental import tanh
from graphspan.ops.math.ranking import in_top_k
from graphspan.ops.math.sorting import top_k
from graphspan.ops.math.statistics import l2_loss, l2_normalize, moments
from graphspan.ops.nn.activations import (
    bias_add,
    elu,
    leaky_relu,
    relu,
    relu6,
    selu,
    sigmoid,
    softplus,
    softsign,
)
from graphspan.ops.nn.dropout import dropout
from graphspan.ops.nn.embedding import embedding_lookup
from graphspan.ops.nn.helpers import (
    relu_layer,
    swish,
    weighted_cross_entropy_with_logits,
    xw_plus_b,
    zero_fraction,
)
from graphspan.ops.nn.key_value_cache import KeyValueCache
from graphspan.ops.nn.normalization import (
    batch_normalization,
    fused_batch_norm,
    local_response_normalization,
    rms_norm,
)
from graphspan.ops.nn.normalization import local_response_normalization as lrn
from graphspan.ops.nn.rotary import rotary_embedding
from graphspan.ops.nn.sampled_losses import nce_loss, sampled_softmax_loss
from graphspan.ops.nn.softmax import (
    log_softmax,
    sigmoid_cross_entropy_with_logits,
    softmax,
    softmax_cross_entropy_with_logits,
    softmax_cross_entropy_with_logits_v2,
    sparse_softmax_cross_entropy_with_logits,
)
from graphspan.ops.nn.windows.nn_convolution import (
    atrous_conv2d,
    conv1d,
    conv2d,
    conv2d_transpose,
    conv3d,
    depthwise_conv2d,
    separable_conv2d,
)
from graphspan.ops.nn.windows.nn_pooling import (
    avg_pool,
    avg_pool1d,
    avg_pool2d,
    avg_pool3d,
    max_pool,
    max_pool1d,
    max_pool2d,
    max_pool3d,
)
from graphspan.ops.random.sampling import (
    fixed_unigram_candidate_sampler,
    log_uniform_candidate_sampler,
    uniform_candidate_sampler,
)

__all__ = [
    "KeyValueCache",
    "atrous_conv2d",
    "avg_pool",
    "avg_pool1d",
    "avg_pool2d",
    "avg_pool3d",
    "batch_normalization",
    "bias_add",
    "bidirectional_dynamic_rnn",
    "conv1d",
    "conv2d",
    "conv2d_transpose",
    "conv3d",
    "depthwise_conv2d",
    "dropout",
    "dynamic_rnn",
    "elu",
    "embedding_lookup",
    "fixed_unigram_candidate_sampler",
    "fused_batch_norm",
    "in_top_k",
    "l2_loss",
    "l2_normalize",
    "leaky_relu",
    "local_response_normalization",
    "log_softmax",
    "log_uniform_candidate_sampler",
    "lrn",
    "max_pool",
    "max_pool1d",
    "max_pool2d",
    "max_pool3d",
    "moments",
    "nce_loss",
    "relu",
    "relu6",
    "relu_layer",
    "rms_norm",
    "rnn_cell",
    "rotary_embedding",
    "sampled_softmax_loss",
    "selu",
    "separable_conv2d",
    "sigmoid",
    "sigmoid_cross_entropy_with_logits",
    "softmax",
    "softmax_cross_entropy_with_logits",
    "softmax_cross_entropy_with_logits_v2",
    "softplus",
    "softsign",
    "sparse_softmax_cross_entropy_with_logits",
    "static_bidirectional_rnn",
    "static_rnn",
    "swish",
    "tanh",
    "top_k",
    "uniform_candidate_sampler",
    "weighted_cross_entropy_with_logits",
    "xw_plus_b",
    "zero_fraction",
]

if TYPE_CHECKING:
    from graphspan.rnn import rnn_cell
    from graphspan.rnn.loops import (
        bidirectional_dynamic_rnn,
        dynamic_rnn,
        static_bidirectional_rnn,
        static_rnn,
    )
else:
    __getattr__ = explainer(
        __name__,
        {
            "graphspan.rnn": "rnn_cell",
            "graphspan.rnn.loops": """
                bidirectional_dynamic_rnn dynamic_rnn static_bidirectional_rnn static_rnn""",
        },
    )
