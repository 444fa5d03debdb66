"""Warning about the options of TensorFlow's training classes that graphspan cannot act on."""

from graphspan.graph.user_code import warn


def warn_ignored(reason: str, **options: object) -> None:
    """Warn about each of these options that is true."""
    for option in filter(options.get, options):
        message = f"{option} has no effect: {reason}"
        warn(message)
