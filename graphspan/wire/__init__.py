"""Moving messages and tensors between processes: frames, sockets, shared memory, the loop."""
