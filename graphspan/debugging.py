"""Checks on the values in a step, and the log of placement, as in `tf.debugging`."""

from typing import TYPE_CHECKING

from graphspan._absent import explainer
from graphspan.config.runtime import runtime
from graphspan.ops.control.checks import (
    Assert,
    assert_equal,
    assert_greater,
    assert_greater_equal,
    assert_less,
    assert_less_equal,
    assert_near,
    assert_negative,
    assert_non_negative,
    assert_non_positive,
    assert_none_equal,
    assert_positive,
    assert_rank,
    assert_rank_at_least,
    check_numerics,
)
from graphspan.ops.math.elementwise.logic import is_finite, is_inf, is_nan

__all__ = [
    "Assert",
    "assert_equal",
    "assert_greater",
    "assert_greater_equal",
    "assert_less",
    "assert_less_equal",
    "assert_near",
    "assert_negative",
    "assert_non_negative",
    "assert_non_positive",
    "assert_none_equal",
    "assert_positive",
    "assert_rank",
    "assert_rank_at_least",
    "check_numerics",
    "get_log_device_placement",
    "is_finite",
    "is_inf",
    "is_nan",
    "set_log_device_placement",
]


def get_log_device_placement() -> bool:
    """Whether sessions that are given no `ConfigProto` print each node's device."""
    return runtime.log_placement


def set_log_device_placement(enabled: bool) -> None:
    """Set `log_device_placement` for later sessions that are given no `ConfigProto`."""
    runtime.log_placement = bool(enabled)


if not TYPE_CHECKING:
    __getattr__ = explainer(__name__)
