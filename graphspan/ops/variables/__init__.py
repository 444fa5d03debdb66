"""`Variable`, its initial values, and sharing variables by name."""
