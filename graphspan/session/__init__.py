"""Sessions: the client side of a step."""
