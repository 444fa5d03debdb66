"""Sharded tensors: their speed, their memory, and the time to plan them."""
