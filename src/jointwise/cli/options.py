"""The arguments and options that several commands share."""

from pathlib import Path
from typing import Annotated, NamedTuple

import typer

from ..api.schema import load_model
from ..decoding.runtime import Runtime
from ..errors import InputError
from ..files.scores import Examples, read_known, read_scores
from ..weighting import Weighting

SchemaArgument = Annotated[Path, typer.Argument(metavar="SCHEMA", help="The decisions and rules, as YAML or JSON.")]
ScoresArgument = Annotated[
    list[str], typer.Argument(metavar="SCORES...", help="A folder with a table a decision, NAME=FILE, or JSON Lines.")
]
WeightingOption = Annotated[
    str, typer.Option(metavar="W", help="log, raw, or any of entropy, prior and accuracy joined with +.")
]
DevOption = Annotated[
    list[str] | None,
    typer.Option(
        "--dev", metavar="DEV", help="Scores with gold, on which to measure accuracy. Takes the forms of SCORES."
    ),
]
AccuracyOption = Annotated[
    list[str] | None, typer.Option(metavar="NAME=FRACTION", help="A model's accuracy, in place of measuring it.")
]
ExponentOption = Annotated[float, typer.Option(help="The power to which accuracies are raised.")]
PinsOption = Annotated[
    Path | None, typer.Option(metavar="FILE", help="A table like the output, whose filled cells are known labels.")
]


class Job(NamedTuple):
    runtime: Runtime
    examples: Examples
    files: list[Path]  # every input


def load_job(
    schema: Path,
    scores: list[str],
    *,
    weighting: str = "log",
    dev: list[str] | None = None,
    accuracy: list[str] | None = None,
    exponent: float = 1,
    pins: Path | None = None,
    engine: str = "auto",
    threads: int | None = None,
    time_limit: float | None = None,
    with_gold: bool = False,
) -> Job:
    model = load_model(schema)
    weights = Weighting.parse(weighting, model.decisions, dict(map(_accuracy, accuracy or ())), exponent)
    runtime = Runtime(model, weights, engine, threads, time_limit)
    files = list(model.files)
    if dev:
        held_out = read_scores(model, runtime.keys, dev, with_gold=True)
        runtime.fit(held_out.batch, weights.accuracy)
        files += held_out.files
    runtime.weighting.require_accuracy(model.decisions)
    examples = read_scores(model, runtime.keys, scores, with_gold)
    if pins:
        if examples.batch.pins:
            raise InputError('give pins either with --pins or in the records\' "pins", not both')
        examples.batch.pins = read_known(model, pins, examples.ids, strict=True)
        files.append(pins)
    return Job(runtime, examples, files + examples.files)


def _accuracy(argument: str) -> tuple[str, float]:
    name, _, share = argument.rpartition("=")
    try:
        return name, float(share)
    except ValueError:
        raise InputError(f"--accuracy takes NAME=FRACTION, such as level1=0.9, not {argument!r}") from None
