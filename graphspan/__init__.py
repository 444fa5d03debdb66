"""Run one tensor graph across a Ray cluster.

The public interface is `__all__`, here and in the modules that it lists. Every other module is
internal and can change in any release.
"""

from typing import Any as _Any

import lazy_loader as _lazy_loader

from graphspan._absent import explainer as _explainer
from graphspan._version import VERSION as __version__  # noqa: F401

# The names are in `__init__.pyi`. A process loads only the parts that it uses.
_load, __dir__, __all__ = _lazy_loader.attach_stub(__name__, __file__)


def __getattr__(name: str) -> _Any:
    return (_load if name in __all__ else _explainer(__name__))(name)
