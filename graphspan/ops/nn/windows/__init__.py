"""Convolution and pooling: ops that slide a window over spatial axes."""
