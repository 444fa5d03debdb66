"""`run`, `explain` and `profile`."""

import contextlib
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Annotated

import numpy as np
import typer

from graphspan._wording import duration, quoted
from graphspan.cli.destination import Destination
from graphspan.cli.failures import ending_in_order
from graphspan.cli.flags import (
    Batched,
    BatchSize,
    Bfloat16,
    Costs,
    Fetches,
    Inputs,
    Jit,
    MemoryLimit,
    ModelFile,
    Shapes,
    Target,
    Workers,
    option,
)
from graphspan.cli.models.batches import Batches
from graphspan.cli.models.feeding import feeds_for
from graphspan.cli.models.given_inputs import read_inputs, split_input
from graphspan.cli.models.made_up_inputs import fill_in
from graphspan.cli.models.model_session import JitLevel, Runner, plan_of
from graphspan.cli.models.results import Joined, holds_one_array, write_results
from graphspan.cli.models.signature import Model, load_model, model_files
from graphspan.cli.output import warn
from graphspan.cli.progress import row_progress
from graphspan.graph.op import Array
from graphspan.graph.types.spec import format_shape
from graphspan.session.options.config import RunMetadata, RunOptions
from graphspan.timeline import Timeline

# Steps that `profile` runs before the one that it reports: unmeasured, and then for a cost model.
_WARM_UP_STEPS, _COST_STEPS = 2, 5

_Signature = Annotated[str | None, option("NAME", "Which signature of a SavedModel to use.")]


def run(
    model: ModelFile,
    output: Annotated[
        Path, option("FILE", "An .npz file, or .npy for one output.", "--output", "-o")
    ],
    inputs: Inputs = None,
    fetches: Fetches = None,
    batch_size: BatchSize = None,
    batched: Batched = None,
    target: Target = None,
    workers: Workers = None,
    memory_limit: MemoryLimit = None,
    bfloat16: Bfloat16 = False,
    jit_level: Jit = JitLevel.ON_1,
    cost_model: Costs = None,
    signature: _Signature = None,
) -> None:
    """Run an ONNX or TensorFlow model on arrays, and write its outputs."""
    destination = Destination(output, [model, cost_model])
    runner = Runner(target, workers, memory_limit, bfloat16, jit_level, cost_model)
    loaded = _load(model, fetches, signature, inputs, [destination])
    if holds_one_array(destination) and len(loaded.outputs) != 1:
        raise ValueError(
            f"a .npy file holds one array, but the outputs are {quoted(loaded.outputs)}; "
            "write an .npz file, or name one with --fetch"
        )
    batches = Batches(loaded, read_inputs(loaded, inputs or [], complete=True), batch_size, batched)
    if batch_size is None and (workers or 1) > 1:
        warn(
            "without --batch-size there is one step, so the workers take turns unless it is sharded"
        )
    with ending_in_order(), contextlib.ExitStack() as scratch:
        results: Mapping[str, Array | Joined]
        if batches.in_one_piece:
            with runner.session(loaded) as session:
                values = session.run(loaded.fetches, feeds_for(loaded, batches.first()))
                runner.report_split(session, loaded, batches.first())
            results = {name: np.asarray(value) for name, value in values.items()}
        else:
            results = _run_batches(runner, loaded, batches, destination, scratch)
        write_results(destination, results)
    print(f"Wrote {output}:")
    for name, result in results.items():
        print(f"  {name}: {loaded.outputs[name].tensor.dtype.name}{format_shape(result.shape)}")


def _run_batches(
    runner: Runner,
    model: Model,
    batches: Batches,
    destination: Destination,
    scratch: contextlib.ExitStack,
) -> dict[str, Joined]:
    axes = {name: batches.output_axis(port) for name, port in model.outputs.items()}
    joined = {
        name: Joined(name, axis, scratch.enter_context(destination.scratch()))
        for name, axis in axes.items()
    }
    with runner.session(model) as session, row_progress(batches.rows) as advance:
        # A batch at work on each device, and one waiting for it.
        window = 2 * len(session.list_devices())
        feeds = (feeds_for(model, batch) for batch in batches)
        steps = session.map(model.fetches, feeds, max_in_flight=window)
        for count, values in zip(batches.row_counts(), steps, strict=True):
            for name, port in model.outputs.items():
                rows = batches.output_rows(port, np.asarray(values[name]), axes[name], count)
                with destination.naming_errors():
                    joined[name].append(rows)
            advance(count)
        runner.report_split(session, model, batches.first())
    return joined


def explain(
    model: ModelFile,
    inputs: Inputs = None,
    shapes: Shapes = None,
    output: Annotated[
        Path | None, option("FILE", "Also write the plan as an HTML page.", "--output", "-o")
    ] = None,
    summary: Annotated[
        bool, typer.Option("--summary", help="Leave out the line for each node.")
    ] = False,
    fetches: Fetches = None,
    batch_size: BatchSize = None,
    batched: Batched = None,
    target: Target = None,
    workers: Workers = None,
    memory_limit: MemoryLimit = None,
    bfloat16: Bfloat16 = False,
    jit_level: Jit = JitLevel.ON_1,
    cost_model: Costs = None,
    signature: _Signature = None,
) -> None:
    """Print how `run` would place a model, with the predicted time and memory, and the cuts."""
    page = None if output is None else Destination(output, [model, cost_model])
    runner = Runner(target, workers, memory_limit, bfloat16, jit_level, cost_model)
    loaded = _load(model, fetches, signature, inputs, [page])
    given = read_inputs(loaded, inputs or [], complete=False)
    arrays = fill_in(loaded, given, shapes or [], batch_size, with_values=False)
    batch = Batches(loaded, arrays, batch_size, batched).first()
    with ending_in_order():
        with runner.session(loaded) as session:
            plan = plan_of(session, loaded, batch)
        if page is not None:
            page.write_text(plan.to_html())
    # The summary comes last, where a terminal leaves it in sight.
    if not summary:
        print(*plan.nodes, "", sep="\n")
    print(_step_inputs(loaded, batch), plan.summary(), sep="\n")


def profile(
    model: ModelFile,
    inputs: Inputs = None,
    shapes: Shapes = None,
    output: Annotated[
        Path, typer.Option("--output", "-o", metavar="FILE", help="The HTML report.")
    ] = Path("profile.html"),
    trace: Annotated[Path | None, option("FILE", "Also write a trace for Perfetto.")] = None,
    save_costs: Annotated[
        Path | None, option("FILE", "Also measure costs, for --cost-model.")
    ] = None,
    fetches: Fetches = None,
    batch_size: BatchSize = None,
    batched: Batched = None,
    target: Target = None,
    workers: Workers = None,
    memory_limit: MemoryLimit = None,
    bfloat16: Bfloat16 = False,
    jit_level: Jit = JitLevel.ON_1,
    cost_model: Costs = None,
    signature: _Signature = None,
) -> None:
    """Trace one warm step of a model, and write the HTML report of where its time goes."""
    report = Destination(output, [model, cost_model])
    trace_file = None if trace is None else Destination(trace, [model, cost_model, output])
    costs_file = None if save_costs is None else Destination(save_costs, [model, output, trace])
    runner = Runner(target, workers, memory_limit, bfloat16, jit_level, cost_model)
    loaded = _load(model, fetches, signature, inputs, [report, trace_file, costs_file])
    given = read_inputs(loaded, inputs or [], complete=False)
    arrays = fill_in(loaded, given, shapes or [], batch_size, with_values=True)
    batch = Batches(loaded, arrays, batch_size, batched).first()
    feeds, metadata = feeds_for(loaded, batch), RunMetadata()
    cost_steps = _COST_STEPS if costs_file else 0
    runner.config.graph_options.build_cost_model = cost_steps
    runner.config.graph_options.build_cost_model_after = _WARM_UP_STEPS if costs_file else 0
    with ending_in_order():
        with runner.session(loaded) as session:
            # Traced steps have a plan of their own, so those that warm up are traced too.
            traced = RunOptions(trace_level=RunOptions.FULL_TRACE)
            for _ in range(_WARM_UP_STEPS + max(cost_steps, 1)):
                session.run(loaded.fetches, feeds, traced, metadata)
            timeline, costs = Timeline(metadata.step_stats), session.cost_model
        report.write_text(timeline.to_html())
        if trace_file is not None:
            trace_file.write_text(timeline.to_chrome_trace())
        if costs_file is not None and costs is not None:
            costs.save(costs_file.path)
    written = ", ".join(str(path) for path in (output, trace, save_costs) if path)
    print(_step_inputs(loaded, batch))
    print(f"The step took {duration(timeline.duration_us)}. Wrote {written}")


def _load(
    path: Path,
    fetches: list[str] | None,
    signature: str | None,
    inputs: list[str] | None,
    destinations: Iterable[Destination | None],
) -> Model:
    model = load_model(path, fetches, signature)
    for destination in filter(None, destinations):
        destination.spare(model_files(path))
        destination.spare(split_input(model, argument)[1] for argument in inputs or ())
    return model


def _step_inputs(model: Model, batch: Mapping[str, Array]) -> str:
    listed = (
        f"{name} {model.inputs[name].tensor.dtype.name}{format_shape(array.shape)}"
        for name, array in batch.items()
    )
    return f"Inputs of one step: {', '.join(listed) or 'none'}"
