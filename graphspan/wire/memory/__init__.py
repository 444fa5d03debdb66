"""Private and shared memory for tensors and small messages."""
