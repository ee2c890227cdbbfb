"""What the commands that answer share: stream scores through a request, into one output and a file of bad rows."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path

import typer

from ...base.errors import InputError, needs_extra, printable, unknown
from ...base.tabular.sheet import MOST_COLUMNS
from ...base.text_input import STANDARD_INPUT, format_of
from ...decoding.estimates import warn_of_given_up
from ...decoding.extremes import warn_of_impossible
from ...decoding.output.fields import has_fixed_columns
from ...decoding.runner import warn_of_idle
from ...schema.model import Model
from ..files.answers import BadRows, Destination, Output, bad_rows_destination, writing
from ..files.chunks import Reject, stop_at
from ..files.scores import Scores
from ..streaming.job import ChunkOutcome, Request, decode_chunks
from ..streaming.summary import Summary
from ..streaming.tied import decode_tied
from . import options
from .inputs import CommandInputs
from .show import progress_bar


@contextmanager
def outputs(
    bad: Path | None, good: Callable[[], int], *destinations: Destination
) -> Iterator[tuple[Reject, list[Output]]]:
    """What to do with a bad row, and an output for each destination. At the end, `good` counts the other rows."""
    if bad is None:
        with writing(destinations) as opened:
            yield stop_at, opened
        return
    with writing([bad_rows_destination(bad), *destinations]) as (first, *opened):
        aside = BadRows(bad, first)
        yield aside.add, opened
        aside.require_some_good(good())
        aside.flush()
    print(printable(aside.text()), file=sys.stderr)


def additions(arguments: list[str] | None) -> tuple[str, ...]:
    return tuple(name.strip() for names in arguments or () for name in names.split(","))


def write_answers(
    inputs: CommandInputs,
    source: Scores,
    request: Request,
    prepare: Callable[[Request], Request],
    *,
    output: Path | None,
    layout: str,
    bad_rows: Path | None,
    scheduler: str | None,
) -> None:
    """`prepare` does what is slow, such as a fit, once the outputs are known to be sound."""
    output = None if output == STANDARD_INPUT else output
    inputs.check_destinations(output, bad_rows)
    form = format_of(output) if output else ".jsonl" if source.as_lines and layout != "long" else ".csv"
    destination = Destination(output, form, has_fixed_columns(inputs.model, request.wanted))
    request = replace(
        request,
        as_lines=destination.takes_lines,
        tolerant=bad_rows is not None,
        long=layout == "long",
        columns=_columns_of_terms(inputs.model, layout, destination),
    )
    with _decoding(scheduler, bool(inputs.model.across)) as outcomes, source:
        request = prepare(request)
        runtime, summary, idle = inputs.runtime, Summary(), {rule.origin for rule in inputs.model.rules}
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
    warn_of_given_up(summary.given_up_names, summary.given_up, runtime.options.tolerance)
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
def _decoding(scheduler: str | None, tied: bool) -> Iterator[Callable[..., Iterator[ChunkOutcome]]]:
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
