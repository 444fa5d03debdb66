"""Declaring flags, and the ones that the commands on models share."""

from pathlib import Path
from typing import Annotated, Any

import typer

from graphspan.cli.models.model_session import JitLevel


def option(metavar: str, text: str, *names: str) -> Any:
    """A flag with a value, whose help does not show its default."""
    return typer.Option(*names, metavar=metavar, help=text, show_default=False)


ModelFile = Annotated[
    Path,
    typer.Argument(
        metavar="MODEL", help="An ONNX file, a SavedModel or a frozen graph.", show_default=False
    ),
]
Inputs = Annotated[
    list[str] | None,
    option("[NAME=]FILE", "A .npy file, or an .npz of inputs. Repeatable.", "--input", "-i"),
]
Shapes = Annotated[
    list[str] | None,
    option("NAME=DIMS", "Make up an input, as x=8,128, or set a dimension, as batch=8.", "--shape"),
]
Fetches = Annotated[
    list[str] | None, option("NAME", "Compute only this output. Repeatable.", "--fetch")
]
BatchSize = Annotated[
    int | None, typer.Option(min=1, metavar="ROWS", help="The rows of one step; by default all.")
]
Batched = Annotated[
    list[str] | None, option("NAME", "Cut only this input into batches. Repeatable.")
]
Target = Annotated[
    str | None, option("CLUSTER", "Split it over a running cluster: its target or its name.")
]
Workers = Annotated[
    int | None,
    typer.Option(min=1, metavar="N", help="Split it over N local workers, or N of --target's."),
]
MemoryLimit = Annotated[str | None, option("SIZE", "For each worker's tensors, such as 1.3GB.")]
Bfloat16 = Annotated[
    bool, typer.Option("--bfloat16", help="Send float32 between workers as bfloat16.")
]
Jit = Annotated[
    JitLevel,
    typer.Option(case_sensitive=False, help="Fusion. on_2 is faster, but its last bits can vary."),
]
Costs = Annotated[Path | None, option("FILE", "Plan by the costs from `profile --save-costs`.")]
