"""The event loop of a master or a worker, and the threads beside it."""
