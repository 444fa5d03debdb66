"""The names of `tf.contrib.rnn` that `nn` and `nn.rnn_cell` have too."""

from typing import TYPE_CHECKING

from graphspan._absent import explainer
from graphspan.rnn.loops import static_bidirectional_rnn, static_rnn
from graphspan.rnn.rnn_cell import (
    BasicLSTMCell,
    BasicRNNCell,
    DeviceWrapper,
    DropoutWrapper,
    GRUCell,
    LSTMCell,
    LSTMStateTuple,
    MultiRNNCell,
    ResidualWrapper,
    RNNCell,
)

__all__ = [
    "BasicLSTMCell",
    "BasicRNNCell",
    "DeviceWrapper",
    "DropoutWrapper",
    "GRUCell",
    "LSTMCell",
    "LSTMStateTuple",
    "MultiRNNCell",
    "RNNCell",
    "ResidualWrapper",
    "static_bidirectional_rnn",
    "static_rnn",
]

if not TYPE_CHECKING:
    __getattr__ = explainer(__name__)
