"""A script's entry point, as in `tf.app`."""

import sys
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, NoReturn

from graphspan._absent import explainer
from graphspan.compat import flags

__all__ = ["flags", "run"]

_HELP = frozenset({"-h", "--help", "--helpshort", "--helpfull"})


def run(
    main: Callable[[list[str]], Any] | None = None, argv: Sequence[str] | None = None
) -> NoReturn:
    """Parse the flags, call `main` with the other arguments, and exit with its result.

    `main` is by default the script's function of that name. `--help` lists the flags.
    """
    script = sys.modules["__main__"]
    main = main or getattr(script, "main", None)
    if main is None:
        raise AttributeError("the script has no main(); define one, or pass one to app.run()")
    arguments = list(sys.argv if argv is None else argv)
    asked = _HELP.intersection(arguments[1:])
    if any(option.lstrip("-") not in flags.FLAGS for option in asked):
        print(script.__doc__ or f"usage: {arguments[0]} [flags]", flags.FLAGS.get_help(), sep="\n")
        sys.exit(0)
    try:
        rest = flags.FLAGS(arguments, known_only=True)
    except flags.Error as error:
        sys.exit(f"{arguments[0]}: {error}\nPass --help to list the flags.")
    sys.exit(main(rest))


if not TYPE_CHECKING:
    __getattr__ = explainer(__name__)
