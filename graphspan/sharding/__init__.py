"""How tensors are split over devices, and how an op says what it does with the parts.

Nothing here builds a node: `master/passes/sharding/` does that, from what `choose` decides.
"""
