"""Starting, describing and stopping clusters of Ray actors."""
