"""The `fit` and `evaluate` commands."""

import sys
import textwrap
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any

import typer

from ..decoding.runtime import Options
from ..errors import InputError
from ..evaluation.comparison import BASELINE, compare
from ..evaluation.truth import Truth
from ..files.answers import check_destination
from ..report import tables
from ..report.page import page
from ..safe_write import replacing
from ..weighting import Learned, Weighting
from ..weights_file import save_weights
from . import options
from .inputs import Inputs, parse_accuracy
from .show import print_json, print_table, progress_bar


def fit(
    schema: options.Schema,
    dev: Annotated[
        list[str], typer.Argument(metavar="DEV...", help="Scores with gold: a folder, NAME=FILE, or JSON Lines.")
    ],
    output: Annotated[Path, typer.Option("--output", "-o", metavar="OUT", help="The .json file for the weights.")],
    metric: options.Metric = "set_correctness",
    penalties: options.Penalties = False,
    none: options.NoneLabels = None,
    time_limit: options.TimeLimit = None,
) -> None:
    """Learn how far to trust each model and label, for `decode --weights`."""
    inputs = Inputs(schema, Options(time_limit=time_limit))
    batch = inputs.scores(dev, with_gold=True)
    check_destination(output, inputs.files, (".json",))
    learned = inputs.learn(batch, metric, penalties, none)
    save_weights(inputs.model, learned, output)
    print(_how_it_went(learned), file=sys.stderr)


def _how_it_went(learned: Learned) -> str:
    notes = learned.notes
    plain, fitted = (tables.percent(notes["cross_validated"][name]) for name in ("log", "learned"))
    lines = [
        f"fitted on {notes['examples']:,} examples"
        + f", leaving out {notes['left_out']:,} whose gold is missing or breaks a hard rule" * (notes["left_out"] > 0),
        f"cross-validated {notes['metric'].replace('_', ' ')}: {plain}% with log, {fitted}% with learned",
    ]
    return "\n".join(lines if notes["kept"] else [*lines, "the fit did not help, so the weights are those of log"])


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
) -> None:
    """Compare the models alone, sequential decoding and every weighting, against gold."""
    if (penalties or metric != "set_correctness") and (weights or not dev):
        raise InputError("--metric and --penalties steer the fit on --dev, and there is none to do")
    inputs = Inputs(schema, Options(engine, threads, time_limit))
    batch, held_out = inputs.scores(scores, with_gold=True), dev and inputs.scores(dev, with_gold=True)
    known = Weighting.parse("accuracy", inputs.model.decisions, parse_accuracy(accuracy), accuracy_exponent)
    known = replace(known, learned=inputs.weights(weights) if weights else None)
    if report:
        check_destination(report, inputs.files, (".html", ".htm"))
    if held_out:
        measured = {**Truth(inputs.runtime, held_out).own_accuracy(), **known.accuracy}
        known = replace(
            known, accuracy=measured, learned=known.learned or inputs.learn(held_out, metric, penalties, none)
        )
    with progress_bar("Evaluating", None):
        comparison = compare(inputs.runtime, batch, known, none)
        if report:
            with replacing(report) as scratch:
                text = page(comparison, batch, f"Joint decoding with {schema.name}")
                scratch.write_text(text, encoding="utf-8", errors="backslashreplace")
    if as_json:
        print_json(comparison.figures)
    else:
        _print_decisions(comparison.figures)
        print_overall(comparison.figures)
    if any(method.get("unanswered") for method in comparison.figures["methods"].values()):
        raise typer.Exit(options.NO_VALID_ANSWER)


def _print_decisions(figures: Mapping[str, Any]) -> None:
    for decision in figures["methods"][BASELINE]["decisions"]:
        print_table(tables.of_decision(figures, decision))
        print()
    print(textwrap.fill(tables.DECISION_LEGEND, 80), end="\n\n")


def print_overall(figures: Mapping[str, Any]) -> None:
    print_table(tables.overall(figures))
    print()
    for note in (tables.LEGEND, *tables.notes(figures)):
        print(textwrap.fill(note, 80))
