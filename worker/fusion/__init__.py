"""Running a group of neighbouring nodes as one. The partition itself still lists each node."""
