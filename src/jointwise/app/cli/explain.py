"""The `explain` and `check` commands."""

from collections.abc import Iterator, Mapping
from contextlib import nullcontext
from typing import Annotated, Any

import typer

from ...analysis.diagnosis import explain as diagnosis
from ...analysis.diagnosis.check import check as check_schema
from ...analysis.diagnosis.wording import describe
from ...base.errors import InputError, printable
from ..report.tables import TextTable
from . import options
from .inputs import CommandInputs, reading, weighting_options
from .show import print_json, print_table, progress_bar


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
    inputs = CommandInputs(
        schema, reading(encoding, id_column, columns, by_position), **weighted, engine=engine, time_limit=time_limit
    )
    source = inputs.scores(scores, pins=pins)
    held_out = inputs.dev(dev)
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


def check(
    schema: options.Schema,
    scores: Annotated[
        list[str] | None,
        typer.Argument(metavar="[SCORES...]", help="Scores, with gold if there is any, to try the rules on."),
    ] = None,
    as_json: options.Json = False,
    size: Annotated[
        list[str] | None, typer.Option(metavar="AXIS=N", help="The size at which to check an axis, without scores.")
    ] = None,
    engine: options.Engine = "auto",
    time_limit: options.TimeLimit = 30,
    encoding: options.Encoding = None,
    id_column: options.IdColumn = None,
    columns: options.Columns = None,
    by_position: options.ByPosition = False,
) -> None:
    """Look for contradictions, impossible labels and idle rules; with scores, count what breaks each rule."""
    sizes = {axis: number for axis, _, number in (argument.rpartition("=") for argument in size or ())}
    if not all(number.isdecimal() for number in sizes.values()) or (sizes and scores):
        raise InputError("--size takes AXIS=N, such as step=8, and only without scores")
    inputs = CommandInputs(
        schema, reading(encoding, id_column, columns, by_position), engine=engine, time_limit=time_limit
    )
    with inputs.scores(scores, with_gold=True) if scores else nullcontext() as source, progress_bar("Checking", None):
        batches = inputs.batches(source) if source else ()
        found = check_schema(inputs.runtime, batches, {axis: int(number) for axis, number in sizes.items()})
    if as_json:
        print_json(found)
    else:
        print(*map(printable, _overview(found)), sep="\n")
        if found.get("rules"):
            print(f"\nOf {found['examples']:,} examples, how many break each rule:")
            print_table(_rule_table(found))
        if found["warnings"]:
            print("", *(printable(f"warning: {each}") for each in found["warnings"]), sep="\n")
    if found["conflict"]:
        raise typer.Exit(options.NO_VALID_ANSWER)


def _overview(found: Mapping[str, Any]) -> Iterator[str]:
    plan = found["plan"]
    if found["axes"]:
        yield "For an example with " + ", ".join(f"{axis} = {size}" for axis, size in found["axes"].items()) + ":"
    yield f"decisions: {plan['decisions']:,}; rule instances: {plan['rule_instances']:,}"
    yield f"independent components: {plan['components']:,}; decisions in the largest: {plan['largest_component']:,}"
    size = ", ".join(f"{count:,} {unit}" for unit, count in plan["size"].items())
    yield f"engine: {plan['engine']}, as {plan['why']} ({size})"
    if found["conflict"]:
        yield f"contradiction: no answer can keep {' and '.join(map(repr, found['conflict']))}"
    elif found["log10_valid_answers"] is None:
        yield "valid answers: too entangled to count"
    else:
        power = found["log10_valid_answers"]
        yield "valid answers: " + (
            f"{found['valid_answers']:,}" if power < 15 else f"about {10 ** (power % 1):.1f}e{int(power)}"
        )


def _rule_table(found: Mapping[str, Any]) -> TextTable:
    headings = {"instances": "instances", "left_out": "left out", "examples_broken_by_models": "by models"}
    if found["examples_with_gold"]:
        headings["examples_broken_by_gold"] = "by gold"
    rows = [[rule["rule"], *(f"{rule[key]:,}" for key in headings)] for rule in found["rules"]]
    return TextTable(["rule", *headings.values()], rows)
