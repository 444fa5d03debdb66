"""Where a step's time goes: recordings, cost models, and the ways to look at them."""
