"""Starting, finding and stopping clusters, from a process that does not import Ray."""
