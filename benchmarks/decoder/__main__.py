"""Time SmolLM2 on two workers against llama.cpp on the same two cores, and take its perplexity.

The first round runs each of llama.cpp's variants, and the later rounds its quickest. The exit
status is 1 if a run fails, or if the two systems' perplexities with 16-bit weights disagree.
"""

import argparse
import contextlib
import math
import os
import statistics
import sys
from pathlib import Path

import numpy as np
from safetensors import safe_open

import graphspan as gs
from benchmarks import machine
from benchmarks.decoder import jobs, on_graphspan, on_llama_cpp
from benchmarks.decoder.bandwidth import read_bytes_per_s
from benchmarks.decoder.gguf_files import gguf_file
from benchmarks.runner import exit_on_signals
from benchmarks.systems import GRAPHSPAN
from graphspan.models.files import model_folder, weight_files

LLAMA_CPP = "llama.cpp"
# For each timed job: the workload that graphspan runs, and the ratio that it must reach.
TIMED = {"decode": ("decode", 0.9), "decode-split": ("decode", 1.15), "prefill": ("prefill", 1.0)}
JOBS = [*TIMED, "perplexity"]
AGREEMENT = 0.005


def parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog=f"python -m {__package__}", description=__doc__)
    parser.add_argument("--jobs", nargs="+", choices=JOBS, default=JOBS)
    parser.add_argument("--weights", nargs="+", choices=jobs.FORMATS, default=list(jobs.FORMATS))
    systems = [GRAPHSPAN, LLAMA_CPP]
    parser.add_argument("--systems", nargs="+", choices=systems, default=systems)
    parser.add_argument("--rounds", type=int, choices=range(1, 10), default=2, metavar="N")
    parser.add_argument(
        "--llama-cpp",
        type=Path,
        default=os.environ.get("LLAMA_CPP"),
        metavar="FOLDER",
        help=f"holds {', '.join(on_llama_cpp.PROGRAMS)} (default: $LLAMA_CPP)",
    )
    parser.add_argument("--text", type=Path, metavar="FILE", help="for the perplexity, in UTF-8")
    parser.add_argument(
        "--windows", type=int, default=jobs.WINDOWS, metavar="N", help=f"of {jobs.WINDOW} tokens"
    )
    options = parser.parse_args()
    if options.windows < 2:
        parser.error("--windows must be at least 2")
    if LLAMA_CPP not in options.systems:
        options.llama_cpp = None
    elif options.llama_cpp is None:
        if GRAPHSPAN not in options.systems:
            parser.error("give the folder of llama.cpp's programs as --llama-cpp or $LLAMA_CPP")
        print(
            "llama.cpp is skipped: give the folder of its programs as --llama-cpp or $LLAMA_CPP. "
            "docs/guides/language-models.md says how to build them."
        )
    elif absent := [own for own in on_llama_cpp.PROGRAMS if not (options.llama_cpp / own).exists()]:
        parser.error(f"{options.llama_cpp} lacks {', '.join(absent)}")
    else:
        options.llama_cpp = options.llama_cpp.absolute()
    return options


def parameter_count(model: str) -> int:
    count = 0
    for name, path in weight_files(model_folder(model)).items():
        with safe_open(path, "numpy") as file:
            count += math.prod(file.get_slice(name).get_shape())
    return count


def race(
    entrants: dict[tuple[str, str], jobs.Variants], rounds: int
) -> dict[tuple[str, str], tuple[str, list[float]]]:
    """Each entrant's best variant, and its tokens a second in each round."""
    results = {}
    for key, variants in entrants.items():
        rates = {name: run() for name, run in variants.items()}
        best = max(rates, key=rates.__getitem__)
        results[key] = best, [rates[best]]
    for _ in range(1, rounds):
        for key, (best, own) in results.items():
            own.append(entrants[key][best]())
    return results


def compare_speeds(options: argparse.Namespace, target: str | None, weights: str) -> None:
    form, programs = jobs.FORMATS[weights], options.llama_cpp
    chosen = [job for job in TIMED if job in options.jobs]
    entrants: dict[tuple[str, str], jobs.Variants] = {}
    with contextlib.ExitStack() as stack:
        if target:
            decoder = stack.enter_context(on_graphspan.loaded(target, jobs.SPEED_MODEL, form.ours))
        if programs:
            file = gguf_file(jobs.SPEED_MODEL, form.theirs, programs)
        for job in chosen:
            workload = TIMED[job][0]
            if target and (workload, GRAPHSPAN) not in entrants:
                entrants[workload, GRAPHSPAN] = getattr(on_graphspan, workload)(decoder)
            if programs and job == "decode-split":
                servers = stack.enter_context(on_llama_cpp.rpc_servers(programs))
                entrants[job, LLAMA_CPP] = on_llama_cpp.decode_split(programs, file, servers)
            elif programs:
                entrants[job, LLAMA_CPP] = getattr(on_llama_cpp, job)(programs, file)
        bandwidth = read_bytes_per_s()
        results = race(entrants, options.rounds)
        bandwidth = max(bandwidth, read_bytes_per_s())

    for job in chosen:
        workload, must = TIMED[job]
        print(f"{job}, {weights}: the median of tokens a second")
        medians = []
        for key, label in (
            ((workload, GRAPHSPAN), GRAPHSPAN),
            ((job, LLAMA_CPP), f"{LLAMA_CPP} {form.theirs}"),
        ):
            if key in results:
                variant, rates = results[key]
                medians.append(statistics.median(rates))
                spread = f"{min(rates):.1f} to {max(rates):.1f}"
                print(f"  {label:16} {medians[-1]:7.1f}  ({spread}) {variant}".rstrip())
        if workload == "decode":
            nbytes = parameter_count(jobs.SPEED_MODEL) * form.bits / 8
            reason = f"{nbytes / 1e6:.0f} MB at {bandwidth / 1e9:.1f} GB/s"
            print(f"  {'memory bound':16} {bandwidth / nbytes:7.1f}  ({reason})")
        if len(medians) == 2:
            ratio = medians[0] / medians[1]
            verdict = "met" if ratio >= must else "missed"
            print(f"  graphspan is {ratio:.2f}x as fast (must reach {must:g}x: {verdict})")


def compare_perplexities(options: argparse.Namespace, target: str | None) -> bool:
    """Return whether the systems agree where neither quantises."""
    model, programs = jobs.PERPLEXITY_MODEL, options.llama_cpp
    text = options.text.read_text("utf-8-sig") if options.text else jobs.default_text()
    tokens, count = gs.models.Tokenizer(model).encode(text), options.windows * jobs.WINDOW
    if len(tokens) <= count:
        sys.exit(f"the text has {len(tokens):,} tokens, but the windows need more than {count:,}")
    windows = np.reshape(tokens[:count], (-1, jobs.WINDOW))
    print(f"perplexity of {model}, on {len(windows)} windows of {jobs.WINDOW} tokens")
    found: dict[str, float] = {}

    def note(label: str, value: float) -> None:
        found[label] = value
        first, base = next(iter(found.items()))
        change = "" if label == first else f"  ({value / base - 1:+.2%})"
        print(f"  {label:18} {value:8.4f}{change}")

    for weights, form in jobs.FORMATS.items():
        if target and weights in options.weights:
            with on_graphspan.loaded(target, model, form.ours) as decoder:
                note(f"{GRAPHSPAN} {weights}", on_graphspan.perplexity(decoder, windows))
        if programs and weights in options.weights:
            file = gguf_file(model, form.theirs, programs)
            value = on_llama_cpp.perplexity(programs, file, text, windows)
            note(f"{LLAMA_CPP} {form.theirs}", value)
    ours, theirs = found.get(f"{GRAPHSPAN} bfloat16"), found.get(f"{LLAMA_CPP} F16")
    if ours and theirs and not math.isclose(ours, theirs, rel_tol=AGREEMENT):
        print("  the two systems disagree with 16-bit weights")
        return False
    return True


def main() -> int:
    options = parse()
    exit_on_signals()
    sys.stdout.reconfigure(line_buffering=True)
    # Every process inherits these cores.
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[: jobs.CORES])
    print(", ".join(f"{key}: {value}" for key, value in machine.hardware().items()))
    with contextlib.ExitStack() as stack:
        target = None
        if GRAPHSPAN in options.systems:
            target = stack.enter_context(gs.LocalCluster({"worker": jobs.CORES})).target
        if set(TIMED) & set(options.jobs):
            for weights in dict.fromkeys(options.weights):
                compare_speeds(options, target, weights)
        agreed = "perplexity" not in options.jobs or compare_perplexities(options, target)
    return 0 if agreed else 1


if __name__ == "__main__":
    sys.exit(main())
