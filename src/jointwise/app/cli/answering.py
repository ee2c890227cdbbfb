"""The commands that write an answer for each example: `decode`, `decide` and `reconcile`; and `export`."""

import math
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import typer
from typer import Option

from ...analysis.acting.costs import by_rows, read_costs
from ...analysis.acting.deciding import Policy, policy_of
from ...base.errors import InputError, needs_extra, printable, unknown
from ...base.files import STANDARD_INPUT, format_of
from ...base.tabular.opening import open_sheet
from ...base.tabular.sheet import MOST_COLUMNS
from ...decoding.caveats import warn_of_given_up, warn_of_impossible
from ...decoding.inputs.batch import Batch
from ...decoding.output.fields import ADDITIONS, has_fixed_columns
from ...decoding.questions import Drawing, export_program
from ...decoding.runner import warn_of_idle
from ...decoding.weights_file import Promise, checked_share, checked_threshold
from ...schema.model import Model
from ..files.answers import BadRows, Destination, Output, bad_rows_destination, unguarded, writing
from ..files.chunks import Reject, stop_at
from ..files.reading import FileOptions
from ..files.scores import Scores
from ..streaming.job import ChunkOutcome, Request, Summary, decode_chunks
from ..streaming.tied import decode_tied
from . import options
from .inputs import CommandInputs, reading, weighting_options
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
    like_the_input = ".jsonl" if source.as_lines and layout != "long" else ".csv"
    form = format_of(output) if output else like_the_input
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
        runtime = inputs.runtime
        summary = Summary()
        idle = {rule.origin for rule in inputs.model.rules}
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
    source = inputs.scores(scores, pins=pins)
    held_out = inputs.dev(dev)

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
    source = inputs.scores(scores, pins=pins)
    held_out = inputs.dev(dev)
    inputs.check_destinations(output, suffixes=(".lp", ".mps"))
    batch, row = inputs.example(source, example)
    export_program(inputs.fitted(held_out), batch, row, output)


def decide(
    schema: options.Schema,
    scores: options.Scores,
    output: options.Output = None,
    threshold: Annotated[
        float | None, Option(metavar="P", help="Withhold each label whose probability is under this.")
    ] = None,
    precision: Annotated[
        float | None, Option(metavar="P", help="Find the lowest threshold that --dev proves to have this precision.")
    ] = None,
    confidence: Annotated[float, Option(metavar="P", help="How sure the proof of --precision is to be.")] = 0.9,
    costs: Annotated[
        list[str] | None,
        Option(metavar="NAME=FILE", help="A decision's costs: a row a true label, and a column a chosen one."),
    ] = None,
    dev: options.Dev = None,
    weights: options.Weights = None,
    save_weights: Annotated[
        Path | None, Option(metavar="FILE", help="Also write the weights and the threshold, for --weights.")
    ] = None,
    weighting: options.Weighting = None,
    accuracy: options.Accuracy = None,
    accuracy_exponent: options.Exponent = 1.0,
    pins: options.Pins = None,
    add: Annotated[
        list[str] | None,
        Option(metavar="WHAT,...", help="Also write any of changed, broken, probability, marginals, error."),
    ] = None,
    layout: options.Layout = "wide",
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
    """Write the labels of least expected cost, leaving out those that are not likely enough."""
    if precision is not None:
        if threshold is not None or not dev:
            raise InputError("--precision finds the threshold on --dev, so it needs --dev and takes no --threshold")
        checked_share(precision, "--precision"), checked_share(confidence, "--confidence")
    only_calibrates = precision is not None and weights
    weighted = weighting_options(weighting, None if only_calibrates else dev, weights, accuracy, accuracy_exponent)
    how = reading(encoding, id_column, columns, by_position)
    inputs = CommandInputs(
        schema, how, **weighted, engine=engine, threads=threads, time_limit=time_limit, tolerance=tolerance
    )
    decoder = inputs.decoder
    if threshold is None and precision is None and decoder.threshold is None and not costs:
        raise InputError("give --threshold, or --precision with --dev, or --weights that hold a threshold, or --costs")
    threshold = None if threshold is None else checked_threshold(threshold)
    tables = read_costs(inputs.model, _cost_files(inputs, costs or [], how))
    source = inputs.scores(scores, pins=pins)
    held_out = inputs.dev(dev)
    inputs.check_destinations(save_weights, suffixes=(".json",))
    if save_weights and decoder.weighting not in ("log", "learned"):
        raise InputError("--save-weights goes with the weighting 'log' or 'learned'")

    def prepare(request: Request) -> Request:
        if precision is None:
            inputs.fitted(held_out, **({"metric": "log_loss"} if decoder.weighting == "learned" else {}))
        else:
            assert held_out
            decoder._calibrate(_left_by_a_fit(inputs, inputs.whole(held_out)), precision, confidence, tables)
        if threshold is not None:
            decoder.threshold = threshold
        if decoder._promise:
            print(_described(decoder._promise), file=sys.stderr)
        if save_weights:
            decoder.save_weights(save_weights)
        return replace(request, policy=policy_of(decoder._promise, tables))

    request = Request(additions(add), policy=Policy())
    write_answers(
        inputs, source, request, prepare, output=output, layout=layout, bad_rows=bad_rows, scheduler=scheduler
    )


def _left_by_a_fit(inputs: CommandInputs, dev: Batch) -> Batch:
    """Fit on half of the rows, if there is anything to fit: they cannot also prove the precision."""
    weighting = inputs.runtime.weighting
    learns = weighting.name == "learned" and not weighting.learned
    if not learns and not weighting.unmeasured(inputs.model.decisions):
        return dev
    fitting, proving = map(np.sort, np.array_split(np.random.default_rng(0).permutation(dev.size), 2))
    inputs.fit(dev.take(fitting), **({"metric": "log_loss"} if learns else {}))
    return dev.take(proving)


def _described(promise: Promise) -> str:
    if promise.threshold == math.inf:
        return "threshold: none was proved, so every label is withheld"
    if promise.precision is None:
        return f"threshold: {promise.threshold:.6g}"
    return (
        f"threshold: {promise.threshold:.6g}, for a precision of {promise.precision:g} with confidence "
        f"{promise.confidence:g} on rows like those of the calibration"
    )


def _cost_files(inputs: CommandInputs, arguments: list[str], how: FileOptions) -> dict[str, Any]:
    tables = {}
    for name, _, file in (argument.partition("=") for argument in arguments):
        if not file or name in tables:
            raise InputError("--costs takes NAME=FILE, once a decision")
        path = Path(file)
        inputs.files.append(path)
        with open_sheet(path, encodings=how.encodings) as sheet:
            header = sheet.columns if sheet.find([""]) is None else ["", *sheet.columns]  # pandas leaves it unnamed
            true, *cells = sheet.text(header)
        chosen = dict(zip(map(unguarded, header[1:]), cells, strict=True))
        tables[name] = by_rows(list(map(unguarded, true)), chosen, str(path))
    return tables


def reconcile(
    schema: options.Schema,
    scores: options.Scores,
    output: options.Output = None,
    dev: options.Dev = None,
    weights: options.Weights = None,
    pins: options.Pins = None,
    layout: options.Layout = "wide",
    engine: options.Engine = "auto",
    threads: options.Threads = None,
    time_limit: options.TimeLimit = None,
    scheduler: options.Scheduler = None,
    bad_rows: options.BadRows = None,
    encoding: options.Encoding = None,
    id_column: options.IdColumn = None,
    columns: options.Columns = None,
    by_position: options.ByPosition = False,
) -> None:
    """Write the probabilities that keep the rules and are nearest to the models' own."""
    inputs = CommandInputs(
        schema,
        reading(encoding, id_column, columns, by_position),
        **weighting_options(None, dev, weights, None, 1),
        engine=engine,
        threads=threads,
        time_limit=time_limit,
    )
    inputs.runtime.refuse_across("`reconcile`")
    source = inputs.scores(scores, pins=pins)
    held_out = inputs.dev(dev)

    def prepare(request: Request) -> Request:
        inputs.fitted(held_out, metric="log_loss")
        return request

    request = Request(("marginals",), reconciles=True)
    write_answers(
        inputs, source, request, prepare, output=output, layout=layout, bad_rows=bad_rows, scheduler=scheduler
    )
