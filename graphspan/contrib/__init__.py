"""The few names of `tf.contrib` that are other spellings of what graphspan has."""

from typing import TYPE_CHECKING

from graphspan._absent import explainer
from graphspan.contrib import framework, layers, rnn, slim

__all__ = ["framework", "layers", "rnn", "slim"]

if not TYPE_CHECKING:
    __getattr__ = explainer(__name__)
