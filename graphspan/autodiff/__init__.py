"""Symbolic reverse-mode differentiation. Each op's own rule is its `Op.gradient`."""

from graphspan.autodiff.backprop import AggregationMethod, UnconnectedGradients, gradients

__all__ = ["AggregationMethod", "UnconnectedGradients", "gradients"]
