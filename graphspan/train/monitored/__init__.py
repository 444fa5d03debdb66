"""Sessions that call hooks, and recover from the loss of a task."""
