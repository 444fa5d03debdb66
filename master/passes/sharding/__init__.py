"""The sharding pass: from a few annotations to a node on each device, joined by collectives.

`specs` works out the step's shapes, and `infer` a layout for every tensor. `expansion` then makes
each device's nodes, with conversions between them. It runs on placed nodes whose reads are
explicit. A node that it does not split keeps its device.
"""
