"""The `demo` command."""

import shlex
import shutil
import textwrap
from pathlib import Path
from typing import Annotated

import numpy as np
import typer

from ...analysis.evaluation.truth import Truth
from ...base.arrays import Ints
from ...base.errors import InputError
from ...decoding.questions import answer
from ...decoding.weighting import Weighting
from ..files.reading import FileOptions
from ..report.tables import TextTable
from ..streaming.job import Summary
from .evaluate import print_overall
from .inputs import CommandInputs
from .show import print_table, progress_bar

_INTRODUCTION = (
    "Three models looked at the same Fashion-MNIST pictures. One names the department, one the item, and one the "
    "weather that it suits. These are the first pictures on which they contradict each other:"
)
DEMO = Path(__file__).parent.parent / "demo"
_SHOWN = 6


def demo(
    copy: Annotated[
        Path | None, typer.Option(metavar="FOLDER", help="Copy the schema and scores to a new folder, to start from.")
    ] = None,
) -> None:
    """Reconcile three real models that describe pictures of clothes."""
    if copy:
        _copy_to(copy)
        return
    inputs = CommandInputs(DEMO / "schema.yaml", FileOptions())
    batch, dev = (inputs.whole(inputs.scores([str(DEMO / split)], with_gold=True)) for split in ("test", "dev"))
    print(textwrap.fill(_INTRODUCTION, 80), end="\n\n", flush=True)
    with progress_bar("Decoding (the first run compiles its kernels)", None):
        unfitted = inputs.runtime
        ranking = answer(unfitted, batch, ())
        accuracies = Weighting("accuracy", Truth(inputs.runtime, dev).argmax_accuracy())
        inputs.decoder._fit(dev)
        comparison = inputs.decoder._comparison(accuracies=accuracies, dev=dev)
        judged = comparison.add(batch)

    (part,), (labelled,) = ranking.parts, judged.truth.groups
    layouts, joint = part.layouts.values(), part.answers.codes

    def labels(codes: Ints) -> str:
        return ", ".join(layout.labels[code] for layout, code in zip(layouts, codes, strict=True))

    changed = np.flatnonzero((labelled.argmax != joint).any(axis=1))[:_SHOWN]
    ids = batch.ids or ()
    rows = [[ids[row], *(labels(codes[row]) for codes in (labelled.argmax, joint, labelled.gold))] for row in changed]
    print_table(TextTable(["id", "each model alone", "jointwise", "gold"], rows))
    print("", Summary.of(unfitted, batch, ranking).text(unfitted.weighting), sep="\n", end="\n\n")
    print("To start from this schema and these scores: jointwise demo --copy FOLDER")
    print("Here is every method, with accuracies and `learned` fitted on the dev split:\n")
    print_overall(comparison.figures())


def _copy_to(folder: Path) -> None:
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise InputError(f"{folder} is already there; name a new or empty folder")
    for source in filter(Path.is_file, DEMO.rglob("*")):
        target = folder / source.relative_to(DEMO)
        target.parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(source, target)  # not its mode: the install may be read-only
    command = ["jointwise", "decode", str(folder / "schema.yaml"), str(folder / "test"), "-o", "answers.csv"]
    print(f"Copied the demo to {folder}. Try:\n  {shlex.join(command)}")
