"""Where each node may go: device names, colocation and soft placement."""
