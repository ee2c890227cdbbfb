"""The `decide` and `reconcile` commands."""

import math
import sys
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any

import numpy as np
from typer import Option

from ...analysis.acting.costs import by_rows, read_costs
from ...analysis.acting.deciding import Policy, policy_of
from ...base.errors import InputError
from ...base.tabular.opening import open_sheet
from ...decoding.inputs.batch import Batch
from ...decoding.weights_file import Promise, checked_share, checked_threshold
from ..files.answers import unguarded
from ..files.reading import FileOptions
from ..streaming.job import Request
from . import options
from .answering import additions, write_answers
from .inputs import CommandInputs, reading, weighting_options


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
    source, held_out = inputs.scores(scores, pins=pins), inputs.dev(dev)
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
        inputs.files.append(path := Path(file))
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
    source, held_out = inputs.scores(scores, pins=pins), inputs.dev(dev)

    def prepare(request: Request) -> Request:
        inputs.fitted(held_out, metric="log_loss")
        return request

    request = Request(("marginals",), reconciles=True)
    write_answers(
        inputs, source, request, prepare, output=output, layout=layout, bad_rows=bad_rows, scheduler=scheduler
    )
