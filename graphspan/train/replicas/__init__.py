"""Training with several clients: their places in a cluster, and synchronous updates."""
