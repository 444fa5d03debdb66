"""Functions from higher layers that tensors and operations call.

Imports run one way, so the ops fill in `operators` and the session fills in `run`.
"""

from collections.abc import Callable
from typing import Any

# By the name of the special method without underscores, such as "add" or "getitem". A reflected
# operator calls the same function with the operands in their written order.
operators: dict[str, Callable[..., Any]] = {}

# (fetch, feed_dict, session or None for the default one) -> result
run: Callable[[Any, Any, Any], Any]
