"""Ops that read data files, and decode what is in them. Their kernels import the parsers."""
