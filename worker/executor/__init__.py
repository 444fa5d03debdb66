"""Lowering a `while_loop` of fixed shapes to a program for the native core, and running it."""
