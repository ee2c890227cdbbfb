"""The `check` command."""

from collections.abc import Iterator, Mapping
from contextlib import nullcontext
from typing import Annotated, Any

import typer

from ...analysis.diagnosis import check as diagnosis
from ...base.errors import InputError, printable
from ..report.tables import TextTable
from . import options
from .inputs import Inputs, reading
from .show import print_json, print_table, progress_bar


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
    inputs = Inputs(schema, reading(encoding, id_column, columns, by_position), engine=engine, time_limit=time_limit)
    with inputs.scores(scores, with_gold=True) if scores else nullcontext() as source, progress_bar("Checking", None):
        batches = inputs.batches(source) if source else ()
        found = diagnosis.check(inputs.runtime, batches, {axis: int(number) for axis, number in sizes.items()})
    if as_json:
        print_json(found)
    else:
        print(*map(printable, _overview(found)), sep="\n")
        if found.get("rules"):
            print(f"\nOf {found['examples']:,} examples, how many break each rule:")
            print_table(_rule_table(found))
        print(
            "",
            *(printable(f"warning: {each}") for each in found["warnings"]),
            sep="\n",
            end="\n" * bool(found["warnings"]),
        )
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
    keys = ["instances", "left_out", "examples_broken_by_models", "examples_broken_by_gold"][
        : 3 + bool(found["examples_with_gold"])
    ]
    rows = [[rule["rule"], *(f"{rule[key]:,}" for key in keys)] for rule in found["rules"]]
    return TextTable(["rule", "instances", "left out", "by models", "by gold"][: 1 + len(keys)], rows)
