"""Warnings for TensorFlow options that graphspan accepts but cannot act on."""

from graphspan.graph.user_code import warn_once

_REASONS = {
    "aggregation": "it belongs to distribution strategies, which graphspan does not have",
    "caching_device": "a step already sends each read once to each device that uses it",
    "clear_after_read": "a TensorArray is freed as a whole, after its last use",
    "swap_memory": "the values that a gradient needs stay on the device that made them",
    "synchronization": "it belongs to distribution strategies, which graphspan does not have",
    "tensor_array_name": "a TensorArray is a plain tensor, which no name shares",
    "trainable": "get_local_variable never makes a trainable variable",
    "use_resource": "graphspan has one kind of variable, whose reads and updates are atomic",
}


def warn_if_set(**options: object) -> None:
    """Warn, once in a process, about each of these options that is not None."""
    for option, value in options.items():
        if value is not None:
            warn_once(f"{option} has no effect: {_REASONS[option]}")
