"""Ops on the shape, layout and dtype of a tensor, and those that make a plain one."""
