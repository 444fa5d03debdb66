"""Making each device's nodes, and the collectives between them, from the inferred layouts."""
