"""The `link` and `cluster` commands."""

import sys
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Annotated, Any

import numpy as np
from typer import Argument, Option

from ...analysis.pairs.solving import Resolved, gold_columns, resolve
from ...analysis.pairs.table import find_columns, read_pairs
from ...base.arrays import Ints
from ...base.errors import InputError
from ...base.files import STANDARD_INPUT, format_of
from ...base.ids import ArrowIds
from ...base.tabular.opening import SUFFIXES, open_sheet
from ...base.tabular.sheet import Sheet, as_numpy
from ...decoding.output.columns import Column, Columns
from ...decoding.runner import Options
from ..files.answers import Destination, check_destination, writing
from . import options
from .inputs import reading

_ROWS_AT_A_TIME = 100_000

Pairs = Annotated[Path, Argument(metavar="PAIRS", help="A table of left, right and probability; or Splink's.")]
Output = Annotated[
    Path | None, Option("--output", "-o", metavar="OUT", help="A .csv, .tsv or .parquet file; else standard output.")
]
Threshold = Annotated[float, Option(metavar="P", help="The probability at which a pair neither gains nor loses.")]
Gold = Annotated[
    Path | None, Option(metavar="ENTITIES", help="A table of record and entity, which chooses the threshold by F1.")
]
Left = Annotated[str, Option(metavar="NAME", help="The column of one record's id.")]
Right = Annotated[str, Option(metavar="NAME", help="The column of the other's.")]
Score = Annotated[str, Option(metavar="NAME", help="The column of the probability that they match.")]
Source = Annotated[
    str | None,
    Option(metavar="NAME", help="The columns NAME_l and NAME_r, or LEFT,RIGHT, say which table a record is from."),
]


def link(
    pairs: Pairs,
    output: Output = None,
    threshold: Annotated[
        str, Option(metavar="P", help="The probability at which a pair neither gains nor loses; auto chooses one.")
    ] = "0.5",
    gold: Gold = None,
    left: Left = "left",
    right: Right = "right",
    score: Score = "probability",
    source: Source = None,
    encoding: options.Encoding = None,
) -> None:
    """Keep the best pairs that link two tables' records one to one."""
    _run(pairs, output, _as_number(threshold), gold, (left, right, score), source, encoding, True, Options(threads=1))


def _as_number(text: str) -> float | str:
    """Other text stays as it is, to be checked with the number."""
    try:
        return float(text)
    except ValueError:
        return text


def cluster(
    pairs: Pairs,
    output: Output = None,
    threshold: Threshold = 0.5,
    gold: Gold = None,
    left: Left = "left",
    right: Right = "right",
    score: Score = "probability",
    source: Source = None,
    one_per_source: Annotated[
        bool, Option("--one-per-source", help="A cluster has at most one record of each source.")
    ] = False,
    threads: options.Threads = None,
    time_limit: Annotated[
        float | None, Option(metavar="SECONDS", help="For each set of records that likely pairs join.")
    ] = None,
    encoding: options.Encoding = None,
) -> None:
    """Write the clusters of records that agree best with the pairs."""
    chosen = Options(threads=threads, time_limit=time_limit)
    _run(pairs, output, threshold, gold, (left, right, score), source, encoding, False, chosen, one_per_source)


def _run(
    path: Path,
    output: Path | None,
    threshold: float | str,
    gold: Path | None,
    names: tuple[str, str, str],
    source: str | None,
    encoding: list[str] | None,
    linking: bool,
    chosen: Options,
    one_per_source: bool = False,
) -> None:
    output = None if output == STANDARD_INPUT else output
    encodings = reading(encoding, None, None, False).encodings
    if output:
        check_destination(output, [path, *filter(None, [gold])], SUFFIXES)
    with ExitStack() as stack:
        sheet = stack.enter_context(open_sheet(path, [names[0], "unique_id_l"], encodings))
        sources = [name.strip() for name in source.split(",")] if source and "," in source else source
        columns = find_columns(sheet.columns, *names, sources)
        table = _whole(sheet, columns.names, columns.numbers)
        pairs = read_pairs(table, columns, linking, lambda row: f"{path}, row {row + 1}")
        known = gold and stack.enter_context(open_sheet(gold, ["record"], encodings))
        entities = _whole(known, gold_columns(pairs, known.columns), ()) if known else None
        found = resolve(pairs, linking, threshold, entities, chosen, one_per_source)
        with writing([Destination(output, format_of(output) if output else ".csv")]) as (out,):
            for piece in _kept(sheet, found.kept_rows()) if linking else _clusters(found):
                out.write(piece)
    count = f"{len(found.kept_rows()):,} links" if linking else f"{len(np.unique(found.together)):,} clusters"
    quality = "" if found.f1 is None else f", chosen for an F1 of {found.f1:.1%} on the gold"
    sizes = f"{len(pairs.rows):,} pairs of {len(pairs.records):,} records"
    print(f"{sizes}: {count} at the threshold {found.threshold:.4g}{quality}", file=sys.stderr)


def _pieces(sheet: Sheet, columns: Sequence[str], numbers: Sequence[str]) -> Iterator[Any]:
    """As Arrow tables of text, but for these columns of numbers and for those that the file stores as integers."""
    import pyarrow as pa

    read = [
        sheet.as_numbers([name])[0] if name in numbers else sheet.as_whole_number(name) or sheet.as_text(name)
        for name in columns
    ]
    done = 0
    for batch in sheet.stream([sheet.ragged, *read], _ROWS_AT_A_TIME):
        ragged, *values = batch.columns
        for row in np.flatnonzero(as_numpy(ragged))[:1].tolist():
            raise InputError(f"{sheet.path}, row {done + row + 1}: {sheet.misfit(ragged[row].as_py())}")
        done += len(batch)
        cells = zip(columns, values, strict=True)
        yield pa.table({name: sheet.as_matrix([column])[:, 0] if name in numbers else column for name, column in cells})
    if not done:
        yield pa.table({name: pa.array([], pa.string()) for name in columns})


def _whole(sheet: Sheet, columns: Sequence[str], numbers: Sequence[str]) -> Any:
    import pyarrow as pa

    return pa.concat_tables(_pieces(sheet, columns, numbers))


def _as_columns(table: Any) -> Columns:
    return {name: Column(ArrowIds(table[name].combine_chunks())) for name in table.column_names}


def _kept(sheet: Sheet, rows: Ints) -> Iterator[Columns]:
    typed = format_of(sheet.path) == ".parquet" or sheet.path.is_dir()
    floats = [n for n in sheet.columns if typed and not sheet.as_whole_number(n) and sheet.holds_numbers(n, False)]
    done = 0
    for table in _pieces(sheet, sheet.columns, floats):
        first, last = np.searchsorted(rows, [done, done + len(table)])
        yield _as_columns(table.take(rows[first:last] - done))
        done += len(table)


def _clusters(found: Resolved) -> Iterator[Columns]:
    table = found.clusters()
    return (_as_columns(table.slice(at, _ROWS_AT_A_TIME)) for at in range(0, len(table) or 1, _ROWS_AT_A_TIME))
