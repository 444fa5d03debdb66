"""`make_template`: a function whose calls all share the variables that the first one made."""

import functools
from collections.abc import Callable
from typing import Any

from graphspan.ops.variables.variable import Variable
from graphspan.ops.variables.variable_lists import trainable_variables
from graphspan.ops.variables.variable_scope import VariableScope, variable_scope


class Template:
    """What `make_template` returns. `variable_scope` is None until the scope has been opened."""

    def __init__(
        self,
        name: str,
        func: Callable[..., Any],
        create_scope_now: bool,
        unique_name: str | None,
        custom_getter: Callable[..., Any] | None,
    ) -> None:
        self.name = name
        self.func = func
        self.variable_scope: VariableScope | None = None
        self._built = False
        self._new_scope = functools.partial(
            variable_scope, unique_name, name, custom_getter=custom_getter
        )
        if create_scope_now:
            with self._new_scope(auxiliary_name_scope=False) as scope:
                self.variable_scope = scope

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        """Call the function. Raises ValueError if a later call makes a trainable variable."""
        if self.variable_scope is None:
            with self._new_scope() as self.variable_scope:
                return self._call(args, kwargs)
        with variable_scope(self.variable_scope, reuse=self._built):
            return self._call(args, kwargs)

    def _call(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        count = len(trainable_variables())
        result = self.func(*args, **kwargs)
        if self._built and (unshared := trainable_variables()[count:]):
            raise ValueError(
                f"a later call of the template {self.name!r} made the trainable variable "
                f"{unshared[0].name!r}; to share it, make it with get_variable, not Variable"
            )
        self._built = True
        return result

    @property
    def variable_scope_name(self) -> str | None:
        """The prefix of the variables' names, with its last slash."""
        return None if self.variable_scope is None else f"{self.variable_scope.name}/"

    @property
    def global_variables(self) -> list[Variable]:
        """The global variables that the function made."""
        return self.variable_scope.global_variables() if self.variable_scope else []

    @property
    def local_variables(self) -> list[Variable]:
        """The local variables that the function made."""
        return self.variable_scope.local_variables() if self.variable_scope else []

    @property
    def trainable_variables(self) -> list[Variable]:
        """The trainable variables that the function made."""
        return self.variable_scope.trainable_variables() if self.variable_scope else []

    @property
    def variables(self) -> list[Variable]:
        """The global variables, and then the local ones."""
        return self.global_variables + self.local_variables


def make_template(
    name_: str,
    func_: Callable[..., Any],
    create_scope_now_: bool = False,
    unique_name_: str | None = None,
    custom_getter_: Callable[..., Any] | None = None,
    **kwargs: Any,
) -> Template:
    """Wrap `func_`, with `kwargs` bound, so that all its calls share one set of variables.

    They are in a scope called `unique_name_`, or else `name_` made unique. It is inside the scope
    of the first call or, with `create_scope_now_`, inside the current one.
    """
    if not isinstance(name_, str):
        raise ValueError(f"a template needs a name; got {name_!r}")
    func = functools.partial(func_, **kwargs) if kwargs else func_
    return Template(name_, func, create_scope_now_, unique_name_, custom_getter_)
