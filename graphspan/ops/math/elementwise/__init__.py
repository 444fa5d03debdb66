"""Ops that compute each element on its own. `arithmetic` shows an op at its simplest."""
