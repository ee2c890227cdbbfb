"""The `explain` command."""

from typing import Annotated

import typer

from ...analysis.diagnosis import explain as diagnosis
from ...analysis.diagnosis.wording import describe
from ...base.errors import InputError
from . import options
from .inputs import Inputs, reading, weighting_options
from .show import print_json


def explain(
    schema: options.Schema,
    scores: options.Scores,
    example: options.Id,
    why_not: Annotated[
        list[str] | None,
        typer.Option(metavar="DECISION=LABEL", help="Also give the best answer with this label, or what excludes it."),
    ] = None,
    as_json: options.Json = False,
    weighting: options.Weighting = None,
    dev: options.Dev = None,
    weights: options.Weights = None,
    accuracy: options.Accuracy = None,
    accuracy_exponent: options.Exponent = 1.0,
    pins: options.Pins = None,
    engine: options.Engine = "auto",
    time_limit: options.TimeLimit = None,
    encoding: options.Encoding = None,
    id_column: options.IdColumn = None,
    columns: options.Columns = None,
    by_position: options.ByPosition = False,
) -> None:
    """Say what changed in one example, which rules forced it, and how close the call was."""
    wishes = dict(map(_wish, why_not or ()))
    if len(wishes) < len(why_not or ()):
        raise InputError("--why-not labels are wanted together, so each must be for a different decision")
    weighted = weighting_options(weighting, dev, weights, accuracy, accuracy_exponent)
    inputs = Inputs(
        schema, reading(encoding, id_column, columns, by_position), **weighted, engine=engine, time_limit=time_limit
    )
    source, held_out = inputs.scores(scores, pins=pins), inputs.dev(dev)
    batch, row = inputs.example(source, example)
    found = diagnosis.explain(inputs.fitted(held_out), batch, row, wishes)
    if as_json:
        print_json(found)
    else:
        print(describe(found))
    if found["decisions"] is None:
        raise typer.Exit(options.NO_VALID_ANSWER)


def _wish(argument: str) -> tuple[str, str]:
    # A label may hold "=", and so may the label in the brackets of a multi-label cell.
    indexed = "[" in argument.partition("=")[0]
    cell, _, label = argument.partition("]=" if indexed else "=")
    if not label:
        raise InputError(f"--why-not takes DECISION=LABEL, such as leaf=cat or tag[3]=B, not {argument!r}")
    return cell.strip() + "]" * indexed, label.strip()
