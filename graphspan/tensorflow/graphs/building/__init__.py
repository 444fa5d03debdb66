"""Building graphspan nodes for a graph's nodes, in order, with their names, devices and regions."""
