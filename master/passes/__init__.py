"""The passes that turn a graph into a partition for each device."""
