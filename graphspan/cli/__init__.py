"""The `graphspan` command. Each group of commands is a module of plain typer functions."""

from collections.abc import Callable
from typing import Annotated

import typer

from graphspan._version import VERSION
from graphspan.cli import clusters, generating
from graphspan.cli.failures import reporting_failures
from graphspan.cli.models import commands as models

# In the order of `--help`. A function's name is its command's.
_COMMANDS: list[Callable[..., None]] = [
    clusters.up,
    clusters.status,
    clusters.devices,
    clusters.down,
    models.run,
    models.explain,
    models.profile,
    generating.generate,
]

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)


def _show_version(asked: bool) -> None:
    if asked:
        print(f"graphspan {VERSION}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool,
        typer.Option("--version", help="Print the version.", is_eager=True, callback=_show_version),
    ] = False,
) -> None:
    """Run one tensor graph across a Ray cluster."""


for _command in _COMMANDS:
    app.command()(reporting_failures(_command))


def main() -> None:
    """Run the command line, and exit."""
    app(prog_name="graphspan")
