"""The `decode` and `export` commands."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from ..api.result import Result
from ..errors import InputError, unknown
from ..files.answers import Report, check_destination, write_answers
from ..ground.problem import INFEASIBLE
from .options import (
    AccuracyOption,
    DevOption,
    ExponentOption,
    PinsOption,
    SchemaArgument,
    ScoresArgument,
    WeightingOption,
    load_job,
)
from .summary import summarise

NO_VALID_ANSWER = 3


class Addition(StrEnum):
    broken = "broken"


def decode(
    schema: SchemaArgument,
    scores: ScoresArgument,
    output: Annotated[
        Path | None,
        typer.Option(
            "--output", "-o", metavar="OUT", help="A .csv, .tsv, .parquet or .jsonl file; else standard output."
        ),
    ] = None,
    weighting: WeightingOption = "log",
    dev: DevOption = None,
    accuracy: AccuracyOption = None,
    accuracy_exponent: ExponentOption = 1.0,
    pins: PinsOption = None,
    add: Annotated[
        list[Addition] | None, typer.Option(help="Also write the soft rules that each answer breaks.")
    ] = None,
    engine: Annotated[str, typer.Option(metavar="auto|compiled|ilp", help="All are exact.")] = "auto",
    threads: Annotated[int | None, typer.Option(help="By default, one a core.")] = None,
    time_limit: Annotated[
        float | None, typer.Option(metavar="SECONDS", help="What the integer program may spend on one example.")
    ] = None,
) -> None:
    """Write the best consistent labels for each example."""
    if output:
        check_destination(output, [])
    runtime, examples, inputs = load_job(
        schema,
        scores,
        weighting=weighting,
        dev=dev,
        accuracy=accuracy,
        exponent=accuracy_exponent,
        pins=pins,
        engine=engine,
        threads=threads,
        time_limit=time_limit,
    )
    if output:
        check_destination(output, inputs)
    batch = examples.batch
    with _progress_bar(batch.size) as advance:
        parts = runtime.decode(batch, advance)
    report = Report(runtime.model, examples.ids, parts, Result(runtime, batch, parts), Addition.broken in (add or ()))
    write_answers(report, output, as_records=batch.grids is None)
    sys.stdout.flush()
    print(summarise(runtime, parts, examples.ids), file=sys.stderr)
    if any((part.answers.status >= INFEASIBLE).any() for part in parts):
        raise typer.Exit(NO_VALID_ANSWER)


def export(
    schema: SchemaArgument,
    scores: ScoresArgument,
    example: Annotated[str, typer.Option("--id", metavar="ID", help="The example.")],
    output: Annotated[Path, typer.Option("--output", "-o", metavar="OUT", help="An .lp or .mps file.")],
    weighting: WeightingOption = "log",
    dev: DevOption = None,
    accuracy: AccuracyOption = None,
    accuracy_exponent: ExponentOption = 1.0,
    pins: PinsOption = None,
) -> None:
    """Write one example's integer program, to read or to give to another solver."""
    runtime, examples, inputs = load_job(
        schema, scores, weighting=weighting, dev=dev, accuracy=accuracy, exponent=accuracy_exponent, pins=pins
    )
    check_destination(output, inputs, (".lp", ".mps"))
    ids = list(map(str, examples.ids))
    if example not in ids:
        raise InputError(unknown("id", example, ids))
    runtime.export(examples.batch, ids.index(example), output)


@contextmanager
def _progress_bar(total: int) -> Iterator[Callable[[int], object] | None]:
    if not sys.stderr.isatty():
        yield None
        return
    from rich.console import Console
    from rich.progress import MofNCompleteColumn, Progress

    columns = *Progress.get_default_columns(), MofNCompleteColumn()
    with Progress(*columns, console=Console(stderr=True), transient=True, redirect_stdout=False) as bar:
        task = bar.add_task("Decoding", total=total)
        yield lambda done: bar.advance(task, done)
