"""Symbolic reverse-mode differentiation. Each op's own rule is its `Op.gradient`."""

from graphspan.autodiff.backprop import AggregationMethod, UnconnectedGradients, gradients
from graphspan.autodiff.recomputation import recomputed

__all__ = ["AggregationMethod", "UnconnectedGradients", "gradients", "recomputed"]
