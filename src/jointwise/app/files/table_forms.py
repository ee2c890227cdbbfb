"""Open tables of scores, each in the form that its header shows: one decision's, wide, long, or a factor's."""

import warnings
from collections.abc import Mapping
from contextlib import ExitStack
from pathlib import Path

import numpy as np

from ...base.arrays import Floats
from ...base.errors import InputError, JointwiseWarning
from ...base.names import folded, respelt
from ...base.tabular.sheet import Sheet
from ...decoding.inputs.frames import join_order
from ...decoding.inputs.headers import decision_table, long_columns, wide_table
from ...decoding.inputs.sources import without_scores
from ...schema.language.vocabulary import DecisionSpec
from ...schema.model import Model
from .finding import Found
from .long_tables import LongTable
from .reading import Reading
from .score_table import ScoreTable
from .spool import concatenate


class TableForms:
    def __init__(self, model: Model, found: Found, reading: Reading, stack: ExitStack) -> None:
        self._model, self._found, self._reading, self._stack = model, found, reading, stack

    def decisions(self) -> list[ScoreTable | LongTable]:
        """With the first decision's table first."""
        model, named = self._model, self._found.named
        dedicated = [self._dedicated(named[name], spec) for name, spec in model.sources.items() if name in named]
        shared = [self._shared(path) for path in self._found.unnamed]
        wanted = self._reading.id_column
        if wanted is not None and all(table.sheet.find([wanted]) is None for table in (*dedicated, *shared)):
            warnings.warn(
                f"{self._found.asked}: no table has the column {wanted!r}, so ids are `id`", JointwiseWarning, 2
            )
        holders: dict[str, ScoreTable | LongTable] = {}
        for table in (*dedicated, *shared):
            for name in table.labels if isinstance(table, ScoreTable) else ():
                if holders.setdefault(name, table) is not table:
                    raise InputError(f"both {holders[name].path} and {table.path} hold {name}")
        if not any(isinstance(table, LongTable) for table in shared):
            for name in without_scores(model, {*holders, *named}):
                column = name if model.sources[name].votes else f"{name}.LABEL"
                raise self._lacking(name, f", and no columns such as {column}" * bool(shared))
        return sorted([*dedicated, *shared], key=lambda table: table is not holders.get(next(iter(model.sources))))

    def _lacking(self, name: str, more: str = "") -> InputError:
        return InputError(f"{self._found.asked}: there is no table for {name} ({name}.csv, .tsv or .parquet){more}")

    def _dedicated(self, path: Path, spec: DecisionSpec) -> ScoreTable | LongTable:
        sheet, key = self._reading.open(path, self._stack)
        # A full table may also have columns called `label` and `score`, for its gold or its best label.
        long = [sheet.find(names) for names in long_columns(spec.name)[1:]]
        others = [folded(name) for name in sheet.columns if name not in (key, *long)]
        if all(long) and not any(name in spec.spellings for name in others) and not spec.codes.keys() & long:
            return LongTable(sheet, key, spec.name)
        return _one_decision(sheet, key, spec)

    def _shared(self, path: Path) -> ScoreTable | LongTable:
        sheet, key = self._reading.open(path, self._stack)
        only = next(iter(self._model.sources)) if len(self._model.sources) == 1 else None
        try:
            columns = wide_table(self._model, [name for name in sheet.columns if name != key], sheet.holds_numbers)
        except InputError as error:
            raise InputError(f"{path}, header: {error}") from None
        needed = long_columns(only)[only is not None :]
        if all(source.votes for source in self._model.sources.values()):
            needed = needed[:-1]  # a vote has no score
        if not columns and all(map(sheet.find, needed)):
            return LongTable(sheet, key, only)
        if columns := {name: score_columns for name, score_columns in columns.items() if name not in self._found.named}:
            return ScoreTable(sheet, key, columns)
        raise InputError(
            f"{path}: it has no columns such as DECISION.LABEL for a decision that needs them, and is not a long "
            f"table of id, decision, label and score; if it is one decision's, name that as NAME={path}"
        )

    def factor(self, name: str, labels: Mapping[str, tuple[str, ...]]) -> Floats:
        """A factor on two one-of decisions, as a matrix whose `id` column holds the first one's labels."""
        if (path := self._found.named.get(name)) is None:
            raise self._lacking(name)
        specs = [self._model.decisions[cell.decision] for cell in self._model.factors[name].cells]
        orders = [spec.spelt(labels.get(spec.name) or spec.codes) for spec in specs]
        if len(specs) != 2 or any(spec.multi_label for spec in specs) or not all(orders):
            raise InputError(f"{path}: only a factor on two one-of decisions can be a table; use JSON Lines")
        (down, across), second = orders, specs[1].name
        table = _one_decision(*self._reading.by_id().open(path, self._stack), DecisionSpec(second, tuple(across)))
        rows = concatenate(list(table.rows(len(down))))
        for at in np.flatnonzero(rows.get("fault", ()))[:1]:
            raise InputError(table.complaint(at, rows["fault"][at]))
        ids = respelt(rows["id"].to_pylist() if rows else (), down)
        order = join_order(ids, str(path), down, f"the labels of {specs[0].name}")
        columns = respelt(table.labels[second], across)
        values: Floats = rows[second,][slice(None) if order is None else order]
        return values[:, [columns.index(label) for label in across]]


def _one_decision(sheet: Sheet, key: str, spec: DecisionSpec) -> ScoreTable:
    try:
        columns = decision_table(spec, sheet.columns, key, sheet.holds_numbers)
    except InputError as error:
        raise InputError(f"{sheet.path}, header: {error}") from None
    return ScoreTable(sheet, key, {spec.name: columns})
