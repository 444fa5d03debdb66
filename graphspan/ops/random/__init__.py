"""Random tensors, and sampling of classes."""
