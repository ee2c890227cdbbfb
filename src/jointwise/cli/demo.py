"""The `demo` command."""

import shlex
import shutil
from pathlib import Path
from typing import Annotated

import numpy as np
import typer

from ..errors import InputError
from ..inputs.known import code_known
from .options import load_job
from .summary import summarise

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
    from rich import box
    from rich.console import Console
    from rich.table import Table

    runtime, (batch, ids, _), _ = load_job(DEMO / "schema.yaml", [str(DEMO / "test")], with_gold=True)
    (part,) = runtime.decode(batch)
    own, joint = part.answers.own, part.answers.codes
    gold = code_known(runtime.planner.problem(part.shape), batch.groups[0], batch.gold, batch.locate, strict=False)

    examples = Table("id", "each model alone", "jointwise", "right?", box=box.SIMPLE_HEAD)
    for row in np.flatnonzero((own != joint).any(axis=1))[:_SHOWN]:
        before, after = (
            [layout.labels[code] for layout, code in zip(part.layouts.values(), codes[row], strict=True)]
            for codes in (own, joint)
        )
        marked = [new if new == old else f"[bold]{new}[/bold]" for old, new in zip(before, after, strict=True)]
        examples.add_row(ids[row], ", ".join(before), ", ".join(marked), "yes" if (joint == gold)[row].all() else "no")
    shares = Table("share right", *part.layouts, "all three", box=box.SIMPLE_HEAD)
    for name, right in (("each model alone", own == gold), ("jointwise", joint == gold)):
        shares.add_row(name, *(f"{share:.1%}" for share in (*right.mean(axis=0), right.all(axis=1).mean())))

    console = Console(highlight=False)
    console.print(
        "Three models looked at the same Fashion-MNIST pictures. One names the department, one the item, and one "
        "the weather that it suits. These are the first pictures on which they contradict each other:"
    )
    console.print(examples)
    console.print(summarise(runtime, [part], ids))
    console.print(shares)
    console.print("To start from this schema and these scores: jointwise demo --copy FOLDER")


def _copy_to(folder: Path) -> None:
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise InputError(f"{folder} is already there; name a new or empty folder")
    for source in filter(Path.is_file, DEMO.rglob("*")):
        target = folder / source.relative_to(DEMO)
        target.parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(source, target)  # not its mode: the install may be read-only
    command = ["jointwise", "decode", str(folder / "schema.yaml"), str(folder / "test"), "-o", "answers.csv"]
    print(f"Copied the demo to {folder}. Try:\n  {shlex.join(command)}")
