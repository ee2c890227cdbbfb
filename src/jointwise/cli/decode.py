"""The `decode` and `export` commands."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from ..decoding.alternatives import answer
from ..decoding.runtime import Options
from ..errors import InputError, unknown
from ..files.answers import check_destination, write_answers
from ..files.fields import ADDITIONS, Fields
from ..ground.problem import INFEASIBLE
from . import options
from .inputs import Inputs, row_of
from .show import progress_bar
from .summary import summarise


def decode(
    schema: options.Schema,
    scores: options.Scores,
    output: Annotated[
        Path | None,
        typer.Option(
            "--output", "-o", metavar="OUT", help="A .csv, .tsv, .parquet or .jsonl file; else standard output."
        ),
    ] = None,
    weighting: options.Weighting = None,
    dev: options.Dev = None,
    weights: options.Weights = None,
    accuracy: options.Accuracy = None,
    accuracy_exponent: options.Exponent = 1.0,
    pins: options.Pins = None,
    add: Annotated[
        list[str] | None, typer.Option(metavar="WHAT,...", help=f"Also write any of {', '.join(ADDITIONS)}.")
    ] = None,
    top_k: Annotated[
        int | None, typer.Option(metavar="K", help="Write each example's K best answers, with their rank.")
    ] = None,
    sequential: Annotated[
        str | None,
        typer.Option(
            metavar="ORDER", help="Decode greedily: top-down, bottom-up, two-stage, stepwise, or NAME,NAME,..."
        ),
    ] = None,
    engine: options.Engine = "auto",
    threads: options.Threads = None,
    time_limit: options.TimeLimit = None,
) -> None:
    """Write the best consistent labels for each example."""
    wanted = [name.strip() for names in add or () for name in names.split(",")]
    for name in set(wanted) - set(ADDITIONS):
        raise InputError(f"--add: {unknown('addition', name, ADDITIONS)}")
    inputs = Inputs(schema, Options(engine, threads, time_limit), sequential)
    batch = inputs.scores(scores, pins=pins)
    if output:  # before a fit, which can be slow
        check_destination(output, inputs.files)
    runtime = inputs.weighted(weighting, dev, weights, accuracy, accuracy_exponent)
    if output:  # and again, now that the dev and weights files are among the inputs
        check_destination(output, inputs.files)
    with progress_bar("Decoding", batch.size) as advance:
        ranking = answer(runtime, batch, wanted, top_k, advance)
    write_answers(Fields(runtime, batch, ranking, wanted, ranked=top_k is not None), output)
    sys.stdout.flush()
    print(summarise(runtime, batch, ranking), file=sys.stderr)
    if any((part.answers.status >= INFEASIBLE).any() for part in ranking.parts):
        raise typer.Exit(options.NO_VALID_ANSWER)


def export(
    schema: options.Schema,
    scores: options.Scores,
    example: options.Id,
    output: Annotated[Path, typer.Option("--output", "-o", metavar="OUT", help="An .lp or .mps file.")],
    weighting: options.Weighting = None,
    dev: options.Dev = None,
    weights: options.Weights = None,
    accuracy: options.Accuracy = None,
    accuracy_exponent: options.Exponent = 1.0,
    pins: options.Pins = None,
) -> None:
    """Write one example's integer program, to read or to give to another solver."""
    inputs = Inputs(schema, Options())
    batch = inputs.scores(scores, pins=pins)
    runtime = inputs.weighted(weighting, dev, weights, accuracy, accuracy_exponent)
    check_destination(output, inputs.files, (".lp", ".mps"))
    runtime.export(batch, row_of(batch, example), output)
