"""The `fit` and `evaluate` commands."""

import sys
import textwrap
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any

import typer

from ...analysis.evaluation.comparison import BASELINE, NO_GOLD, WITHOUT_GOLD, Evaluation, Judged
from ...analysis.evaluation.truth import Truth
from ...base.errors import InputError
from ...base.files import replacing
from ...decoding.inputs.batch import Batch
from ...decoding.runner import Runtime, warn_of_idle
from ...decoding.weighting import Weighting
from ..files.chunks import Reject, stop_at
from ..files.scores import Scores
from ..report import tables
from ..report.page import Page
from ..streaming.job import read_chunk
from ..streaming.tied import whole_groups
from . import options
from .answering import outputs
from .inputs import CommandInputs, parse_accuracy, reading
from .show import print_json, print_table, progress_bar


def fit(
    schema: options.Schema,
    dev: Annotated[
        list[str],
        typer.Argument(metavar="DEV...", help="Scores, with gold or without, in any form that `decode` reads."),
    ],
    output: Annotated[Path, typer.Option("--output", "-o", metavar="OUT", help="The .json file for the weights.")],
    no_gold: Annotated[bool, typer.Option("--no-gold", help="Fit on the scores alone, even if there is gold.")] = False,
    metric: options.Metric = "set_correctness",
    penalties: options.Penalties = False,
    none: options.NoneLabels = None,
    time_limit: options.TimeLimit = None,
    tolerance: options.Tolerance = options.TOLERANCE,
    encoding: options.Encoding = None,
    id_column: options.IdColumn = None,
    columns: options.Columns = None,
    by_position: options.ByPosition = False,
) -> None:
    """Learn how far to trust each model and label, for `decode --weights`."""
    inputs = CommandInputs(
        schema, reading(encoding, id_column, columns, by_position), time_limit=time_limit, tolerance=tolerance
    )
    source = inputs.scores(dev, with_gold=not no_gold)
    inputs.check_destinations(output, suffixes=(".json",))
    batch = inputs.whole(source)
    inputs.fit(replace(batch, gold={}) if no_gold else batch, metric=metric, penalties=penalties, none=none)
    inputs.decoder.save_weights(output)
    print(_how_it_went(inputs.runtime.weighting), file=sys.stderr)


def _how_it_went(weighting: Weighting) -> str:
    assert weighting.learned
    notes = weighting.learned.notes
    if notes.get("gold") is False:
        return _how_it_went_without_gold(notes)
    figures = (notes["cross_validated"][name] for name in ("log", "learned"))
    plain, fitted = (f"{each:.4f}" if notes["metric"] == "log_loss" else f"{tables.percent(each)}%" for each in figures)
    lines = [
        f"fitted on {notes['examples']:,} examples"
        + f", leaving out {notes['left_out']:,} whose gold is missing or breaks a hard rule" * (notes["left_out"] > 0),
        f"cross-validated {notes['metric'].replace('_', ' ')}: {plain} with log, {fitted} with learned",
    ]
    return "\n".join(lines if notes["kept"] else [*lines, "the fit did not help, so the weights are those of log"])


def _how_it_went_without_gold(notes: Mapping[str, Any]) -> str:
    line = f"fitted on {notes['examples']:,} examples with no gold"
    if notes["left_out"]:
        line += f", leaving out {notes['left_out']:,} that have no valid answer or are too hard"
    return line if notes["kept"] else f"{line}\nthere was nothing to correct, so the weights are those of log"


def evaluate(
    schema: options.Schema,
    scores: options.Scores,
    dev: options.Dev = None,
    weights: options.Weights = None,
    as_json: options.Json = False,
    report: Annotated[Path | None, typer.Option(metavar="FILE.html", help="Also write one page with charts.")] = None,
    accuracy: options.Accuracy = None,
    accuracy_exponent: options.Exponent = 1.0,
    metric: options.Metric = "set_correctness",
    penalties: options.Penalties = False,
    none: options.NoneLabels = None,
    engine: options.Engine = "auto",
    threads: options.Threads = None,
    time_limit: options.TimeLimit = None,
    tolerance: options.Tolerance = options.TOLERANCE,
    bad_rows: options.BadRows = None,
    encoding: options.Encoding = None,
    id_column: options.IdColumn = None,
    columns: options.Columns = None,
    by_position: options.ByPosition = False,
) -> None:
    """Compare the models alone, sequential decoding and every weighting, against gold."""
    if (penalties or metric != "set_correctness") and (weights or not dev):
        raise InputError("--metric and --penalties steer the fit on --dev, and there is none to do")
    inputs = CommandInputs(
        schema,
        reading(encoding, id_column, columns, by_position),
        weights=weights,
        engine=engine,
        threads=threads,
        time_limit=time_limit,
        tolerance=tolerance,
    )
    source = inputs.scores(scores, with_gold=True)
    held_out = inputs.dev(dev)
    inputs.check_destinations(report, suffixes=(".html", ".htm"))
    inputs.check_destinations(bad_rows)
    known = Weighting.parse("accuracy", inputs.model.decisions, parse_accuracy(accuracy), accuracy_exponent)
    unfitted = inputs.runtime
    with source:
        if not source.may_have_gold:
            raise InputError(NO_GOLD)
        batch = inputs.whole(held_out) if held_out else None
        if batch and not batch.gold:
            if penalties or metric != "set_correctness":
                raise InputError("--metric and --penalties are for a fit with gold, and --dev has none")
            print(f"note: --dev has no gold, so it serves only for `{WITHOUT_GOLD}`", file=sys.stderr)
        elif batch:
            known = replace(known, accuracy={**Truth(unfitted, batch).argmax_accuracy(), **known.accuracy})
            if not weights:
                inputs.fit(batch, metric=metric, penalties=penalties, none=none)
        comparison = inputs.decoder._comparison(none, known, batch)
        page = Page()
        with outputs(bad_rows, lambda: comparison.examples) as (reject, _):
            for judged in _judged(unfitted, comparison, source, reject):
                if report:
                    page.add(judged)
            if comparison.examples:
                comparison.figures()  # gold that cannot be used fails the run before the bad rows replace a file
    figures = comparison.figures()
    if report:
        with replacing(report) as scratch:
            text = page.html(figures, comparison, f"Joint decoding with {schema.name}")
            scratch.write_text(text, encoding="utf-8", errors="backslashreplace")
    if as_json:
        print_json(figures)
        for note in tables.notes(figures):
            print(f"note: {note}", file=sys.stderr)
    else:
        _print_decisions(figures)
        _print_probabilities(figures)
        print_overall(figures)
    if any(method.get("unanswered") for method in figures["methods"].values()):
        raise typer.Exit(options.NO_VALID_ANSWER)


def _batches(runtime: Runtime, source: Scores, reject: Reject) -> Iterator[Batch]:
    tolerant = reject is not stop_at
    if runtime.model.across:
        yield from whole_groups(runtime, source.chunks(reject), reject if tolerant else None, with_gold=True)
        return
    for chunk in source.chunks(reject):
        batch, bad_rows = read_chunk(runtime, chunk, tolerant, with_gold=True)
        for row in bad_rows:
            reject(row)
        yield batch


def _judged(runtime: Runtime, comparison: Evaluation, source: Scores, reject: Reject) -> Iterator[Judged]:
    idle = {rule.origin for rule in runtime.model.rules}
    with progress_bar("Evaluating", source.most_rows) as advance:
        for batch in comparison.prepared(_batches(runtime, source, reject)):
            yield comparison.add(batch)
            idle &= runtime.idle_rules(batch)
            advance(batch.size)
    warn_of_idle(idle if comparison.examples else ())


def _print_decisions(figures: Mapping[str, Any]) -> None:
    if "models" in figures:
        print_table(tables.models(figures))
        print()
    for decision in figures["methods"][BASELINE]["decisions"]:
        print_table(tables.of_decision(figures, decision))
        print()
    print(textwrap.fill(tables.DECISION_LEGEND, 80), end="\n\n")


def _print_probabilities(figures: Mapping[str, Any]) -> None:
    if "probabilities" in figures:
        print_table(tables.probabilities(figures))
        print("", textwrap.fill(tables.PROBABILITY_LEGEND, 80), sep="\n", end="\n\n")


def print_overall(figures: Mapping[str, Any]) -> None:
    if "rankings" in figures:
        print_table(tables.rankings(figures))
        print()
    print_table(tables.overall(figures))
    print()
    for note in (tables.LEGEND, *tables.notes(figures)):
        print(textwrap.fill(note, 80))
