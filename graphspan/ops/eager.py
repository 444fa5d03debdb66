"""What TensorFlow programs call to make sure that they are building a graph."""


def disable_eager_execution() -> None:
    """Ask for graph mode. graphspan has no other, so there is nothing to switch."""


def executing_eagerly() -> bool:
    """False: an op function always adds a node to a graph."""
    return False
