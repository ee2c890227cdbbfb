"""The `decode` and `export` commands."""

from pathlib import Path
from typing import Annotated

import typer

from ...decoding.output.fields import ADDITIONS
from ...decoding.questions import Drawing, export_program
from ..streaming.job import Request
from . import options
from .answering import additions, write_answers
from .inputs import CommandInputs, reading, weighting_options


def decode(
    schema: options.Schema,
    scores: options.Scores,
    output: options.Output = None,
    weighting: options.Weighting = None,
    dev: options.Dev = None,
    weights: options.Weights = None,
    accuracy: options.Accuracy = None,
    accuracy_exponent: options.Exponent = 1.0,
    pins: options.Pins = None,
    add: Annotated[
        list[str] | None, typer.Option(metavar="WHAT,...", help=f"Also write any of {', '.join(ADDITIONS)}.")
    ] = None,
    layout: options.Layout = "wide",
    top_k: Annotated[
        int | None, typer.Option(metavar="K", help="Write each example's K best answers, with their rank.")
    ] = None,
    sample: Annotated[
        int | None, typer.Option(metavar="N", help="Write N answers for each example, drawn by their probability.")
    ] = None,
    seed: Annotated[int, typer.Option(metavar="S", help="Of the draws of --sample.")] = 0,
    sequential: Annotated[
        str | None,
        typer.Option(
            metavar="ORDER", help="Decode greedily: top-down, bottom-up, two-stage, stepwise, or NAME,NAME,..."
        ),
    ] = None,
    engine: options.Engine = "auto",
    threads: options.Threads = None,
    time_limit: options.TimeLimit = None,
    tolerance: options.Tolerance = options.TOLERANCE,
    scheduler: options.Scheduler = None,
    bad_rows: options.BadRows = None,
    encoding: options.Encoding = None,
    id_column: options.IdColumn = None,
    columns: options.Columns = None,
    by_position: options.ByPosition = False,
) -> None:
    """Write the best consistent labels for each example."""
    weighted = weighting_options(weighting, dev, weights, accuracy, accuracy_exponent)
    inputs = CommandInputs(
        schema,
        reading(encoding, id_column, columns, by_position),
        **weighted,
        engine=engine,
        threads=threads,
        time_limit=time_limit,
        tolerance=tolerance,
        sequential=sequential or None,
    )
    source, held_out = inputs.scores(scores, pins=pins), inputs.dev(dev)

    def prepare(request: Request) -> Request:
        inputs.fitted(held_out)
        return request

    request = Request(additions(add), top_k, drawing=None if sample is None else Drawing(sample, seed))
    write_answers(
        inputs, source, request, prepare, output=output, layout=layout, bad_rows=bad_rows, scheduler=scheduler
    )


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
    encoding: options.Encoding = None,
    id_column: options.IdColumn = None,
    columns: options.Columns = None,
    by_position: options.ByPosition = False,
) -> None:
    """Write one example's integer program, to read or to give to another solver."""
    weighted = weighting_options(weighting, dev, weights, accuracy, accuracy_exponent)
    inputs = CommandInputs(schema, reading(encoding, id_column, columns, by_position), **weighted)
    source, held_out = inputs.scores(scores, pins=pins), inputs.dev(dev)
    inputs.check_destinations(output, suffixes=(".lp", ".mps"))
    batch, row = inputs.example(source, example)
    export_program(inputs.fitted(held_out), batch, row, output)
