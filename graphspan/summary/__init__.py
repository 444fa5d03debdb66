"""Summaries of tensors, and the files from which TensorBoard shows them."""

from typing import TYPE_CHECKING

from graphspan._absent import explainer
from graphspan.summary.messages import Summary
from graphspan.summary.nodes import histogram, image, merge, merge_all, scalar
from graphspan.summary.writer import FileWriter, FileWriterCache

__all__ = [
    "FileWriter",
    "FileWriterCache",
    "Summary",
    "histogram",
    "image",
    "merge",
    "merge_all",
    "scalar",
]

if not TYPE_CHECKING:
    __getattr__ = explainer(__name__)
