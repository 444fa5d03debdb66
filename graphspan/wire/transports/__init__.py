"""Links over sockets or within one process, and the heartbeats that watch them."""
