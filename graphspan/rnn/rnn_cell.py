"""Recurrent cells, as in `tf.nn.rnn_cell`."""

from typing import TYPE_CHECKING

from graphspan._absent import explainer
from graphspan.rnn.base import LSTMStateTuple, RNNCell
from graphspan.rnn.cells import BasicLSTMCell, BasicRNNCell, GRUCell, LSTMCell
from graphspan.rnn.wrappers import DeviceWrapper, DropoutWrapper, MultiRNNCell, ResidualWrapper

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
]

if not TYPE_CHECKING:
    __getattr__ = explainer(__name__)
