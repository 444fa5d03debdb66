"""The `graphspan` command. Each group of commands is a module of plain typer functions."""

from collections.abc import Callable
from typing import Annotated

import typer

from graphspan._version import VERSION
from graphspan.cli import clusters, generating, operating
from graphspan.cli.failures import reporting_failures
from graphspan.cli.models import commands as models

# In the order of `--help`.
_COMMANDS: dict[str, Callable[..., None]] = {
    "up": clusters.up,
    "list": operating.list_clusters,
    "status": clusters.status,
    "devices": clusters.devices,
    "sessions": operating.sessions,
    "logs": operating.logs,
    "resize": operating.resize,
    "down": clusters.down,
    "run": models.run,
    "explain": models.explain,
    "profile": models.profile,
    "generate": generating.generate,
}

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


for _name, _command in _COMMANDS.items():
    app.command(_name)(reporting_failures(_command))


def main() -> None:
    """Run the command line, and exit."""
    app(prog_name="graphspan")
