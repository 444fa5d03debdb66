"""Input pipelines that run on the workers, as in `tf.data`."""

from typing import TYPE_CHECKING

from graphspan._absent import explainer
from graphspan.data import experimental
from graphspan.data.dataset import (
    Dataset,
    get_output_shapes,
    get_output_types,
    make_initializable_iterator,
    make_one_shot_iterator,
)
from graphspan.data.iterator import Iterator
from graphspan.data.records import FixedLengthRecordDataset, TextLineDataset, TFRecordDataset
from graphspan.ops.io.datasets import AUTOTUNE

__all__ = [
    "AUTOTUNE",
    "Dataset",
    "FixedLengthRecordDataset",
    "Iterator",
    "TFRecordDataset",
    "TextLineDataset",
    "experimental",
    "get_output_shapes",
    "get_output_types",
    "make_initializable_iterator",
    "make_one_shot_iterator",
]


if not TYPE_CHECKING:
    __getattr__ = explainer(__name__)
