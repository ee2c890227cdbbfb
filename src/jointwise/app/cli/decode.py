"""The `decode` and `export` commands."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from ...base.errors import InputError, needs_extra, unknown
from ...base.tabular.sheet import MOST_COLUMNS
from ...base.text_input import STANDARD_INPUT, format_of
from ...decoding.impossible import warn_of_impossible
from ...decoding.output.fields import ADDITIONS, has_fixed_columns
from ...decoding.runner import warn_of_idle
from ...schema.model import Model
from ..files.destination import Destination
from ..streaming.job import Outcome, Request, decode_chunks
from ..streaming.summary import Summary
from ..streaming.tied import decode_tied
from . import options
from .inputs import Inputs, reading, weighting_options
from .outputs import outputs
from .show import progress_bar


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
    layout: Annotated[
        str, typer.Option(metavar="wide|long", help="For a multi-label hierarchy: a column a term, or a row a term.")
    ] = "wide",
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
    scheduler: Annotated[
        str | None, typer.Option(metavar="ADDRESS", help="Decode on a running Dask cluster, such as tcp://HOST:8786.")
    ] = None,
    bad_rows: options.BadRows = None,
    encoding: options.Encoding = None,
    id_column: options.IdColumn = None,
    columns: options.Columns = None,
    by_position: options.ByPosition = False,
) -> None:
    """Write the best consistent labels for each example."""
    wanted = tuple(name.strip() for names in add or () for name in names.split(","))
    output = None if output == STANDARD_INPUT else output
    weighted = weighting_options(weighting, dev, weights, accuracy, accuracy_exponent)
    inputs = Inputs(
        schema,
        reading(encoding, id_column, columns, by_position),
        **weighted,
        engine=engine,
        threads=threads,
        time_limit=time_limit,
        sequential=sequential or None,
    )
    source, held_out = inputs.scores(scores, pins=pins), inputs.dev(dev)
    inputs.check_destinations(output, bad_rows)
    form = format_of(output) if output else ".jsonl" if source.as_lines and layout != "long" else ".csv"
    destination = Destination(output, form, has_fixed_columns(inputs.model, wanted))
    width = _columns_of_terms(inputs.model, layout, destination)
    request = Request(wanted, top_k, destination.takes_lines, bad_rows is not None, layout == "long", width)
    with _decoding(scheduler, bool(inputs.model.across)) as outcomes, source:
        runtime = inputs.fitted(held_out)
        summary, idle = Summary(), {rule.origin for rule in inputs.model.rules}
        with (
            outputs(bad_rows, lambda: summary.examples, destination) as (reject, (answers,)),
            progress_bar("Decoding", source.most_rows) as advance,
        ):
            for outcome in outcomes(runtime, source.chunks(reject), request, advance):
                answers.write(outcome.piece)
                for row in outcome.bad_rows:
                    reject(row)
                summary.add(outcome.summary)
                idle &= outcome.idle_rules
    warn_of_idle(idle if summary.examples else ())
    warn_of_impossible(summary.impossible)
    print(summary.text(runtime.weighting), file=sys.stderr)
    if summary.unanswered:
        raise typer.Exit(options.NO_VALID_ANSWER)


def _columns_of_terms(model: Model, layout: str, destination: Destination) -> int:
    if layout not in ("wide", "long"):
        raise InputError(unknown("layout", layout, ("wide", "long")))
    if layout == "long" and (not model.terms or destination.takes_lines):
        raise InputError("--layout long writes a table with a row a term, for a hierarchy of `kind: multi-label`")
    columns = len(model.terms.codes) if model.terms and layout == "wide" and not destination.takes_lines else 1
    if columns > MOST_COLUMNS:
        raise InputError(f"a column a term would make {columns:,}; use --layout long, or write JSON Lines")
    return columns


@contextmanager
def _decoding(scheduler: str | None, tied: bool) -> Iterator[Callable[..., Iterator[Outcome]]]:
    """Something that works like `decode_chunks`, here or on a cluster."""
    if scheduler is None:
        yield decode_tied if tied else decode_chunks
        return
    try:
        with needs_extra("dask"):
            from ..dask import cluster
    except ModuleNotFoundError as error:
        raise InputError(f"--scheduler: {error}") from None
    with cluster.connect(scheduler) as client:
        yield partial(cluster.decode_groups if tied else cluster.decode_chunks, client)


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
    inputs = Inputs(schema, reading(encoding, id_column, columns, by_position), **weighted)
    source, held_out = inputs.scores(scores, pins=pins), inputs.dev(dev)
    inputs.check_destinations(output, suffixes=(".lp", ".mps"))
    batch, row = inputs.example(source, example)
    inputs.fitted(held_out).export(batch, row, output)
