"""The public result."""

from collections import Counter
from collections.abc import Callable, Sequence
from functools import partial
from itertools import islice
from typing import Any, Literal

import numpy as np

from ..base.arrays import Array, Floats, Ints
from ..base.errors import InputError
from ..decoding.caveats import ERROR, errors_of
from ..decoding.decoded import COMPLETE, Decoded, Ranking
from ..decoding.entities import spans_of
from ..decoding.inputs.batch import Batch
from ..decoding.inputs.skips import Skips
from ..decoding.naming import (
    BrokenRule,
    as_matrix,
    broken_rules,
    cell_labels,
    nested_labels,
    padded,
    terms_that_hold,
    unpadded,
    user_codes,
    withheld_cells,
    withheld_terms,
)
from ..decoding.output.columns import arrow_table, as_native
from ..decoding.output.fields import Fields
from ..decoding.runner import Runtime
from ..decoding.spans import Span, tags_of
from ..ground.problem import INFEASIBLE, STATUS_NAMES
from ..schema.language.vocabulary import DecisionSpec
from ..schema.taxonomy.graph import Sparse
from .stored import cached_property, current, public_values, versioned

_NO_CODE = np.array(-1, np.int32)


def _as_marks(parts: Sequence[Decoded], spec: DecisionSpec) -> Sparse:
    terms = withheld_terms(parts, spec)
    return terms._replace(values=np.ones(len(terms.rows), bool))


class Result:
    """The answers for a batch, in its order. `Decoder.decode` and `Decoder.decide` make it."""

    def __init__(self, runtime: Runtime, parts: Sequence[Decoded], batch: Batch, example: int | None = None) -> None:
        """The rows are the batch's examples, or the answers of one `example`. It copies the scores, for spans."""
        self._batch, self._example = batch.outline(), example
        self._with_scores = batch.snapshot() if runtime.has_spans else None
        self._runtime, self._parts, self._columns = runtime, parts, batch.columns
        self._size = len(parts[0].rows) if len(parts) == 1 else sum(len(part.rows) for part in parts)
        # The decisions that come back as arrays. Those of records that differ in size come back as lists.
        self._grids: dict[str, tuple[int, ...]] = batch.grids or {
            name: () for name, spec in runtime.model.decisions.items() if not spec.axes and not spec.multi_label
        }

    def __len__(self) -> int:
        return self._size

    @property
    def _examples(self) -> Ints:
        return np.arange(self._size) if self._example is None else np.full(self._size, self._example)

    @cached_property
    def ids(self) -> list[Any] | None:
        """Each example's id: a record's, or from the `id` column or else the index of the scores' frames; or None."""
        batch = vars(self).get("_batch")
        if batch is None or (known := batch.index if batch.ids is None else batch.ids) is None:
            return None
        return list(known) if self._example is None else [next(islice(known, self._example, None))] * self._size

    def spans(self, decision: str) -> list[list[Span]]:
        """For each example, the entities that a decision's tags spell out. Tags that are ill formed spell none."""
        self._require_parts("spans")
        tags_of(self._runtime.model, decision)
        assert self._with_scores
        batch = self._with_scores()
        return spans_of(self._runtime, batch, self._parts, None if self._example is None else self._examples, decision)

    def to_frame(self, library: Literal["pandas", "polars", "pyarrow"] | None = None) -> Any:
        """The answers with the columns of `jointwise decode`. By default it is a frame like the scores', or pandas'."""
        return as_native(self._table(), library, self._batch, self._example is None)

    def __arrow_c_stream__(self, requested_schema: object = None) -> object:
        return self._table().__arrow_c_stream__(requested_schema)

    def _table(self) -> Any:
        self._require_parts("a frame")
        wanted: list[str] = [
            name for name in ("margin", "probability") if self._parts and name in self._parts[0].measures
        ]
        wanted += [ERROR] * any(ERROR in part.measures for part in self._parts)
        wanted += ["answered"] * any(COMPLETE in part.by_variable for part in self._parts)
        fields = Fields(
            self._runtime, self._batch, Ranking(list(self._parts), self._examples), wanted, self._example is not None
        )
        return arrow_table(fields.columns(), self._examples.tolist() if self.ids is None else self.ids)

    def _require_parts(self, what: str) -> None:
        if "_parts" not in vars(self):
            raise InputError(f"an unpickled result has only its attributes; ask for {what} before pickling it")

    @cached_property
    def labels(self) -> dict[str, Any]:
        """By decision, each example's labels: text, or True and False for a multi-label decision, or None.

        For arrays this is an object array [batch, *axes], with None for padding, for missing cells, for withheld
        labels and where there is no answer. For records, entry i is example i's own nested lists, as in JSON Lines.
        """
        return {
            name: self._array(name, cell_labels, np.array(None))
            if name in self._grids
            else nested_labels(self._parts, name, self._size, self._skips)
            for name in self._runtime.model.decisions
        }

    @cached_property
    def codes(self) -> dict[str, Any]:
        """As `labels`, but as integer arrays: places in `schema.labels(name)`, or in the example's own labels.

        A multi-label decision has 0 or 1 for each label. -1 stands for no label. For records and sparse scores, a
        multi-label hierarchy has a sparse matrix [example, term] of the terms that hold.
        """
        plain = self._parts[0].plain_cells if self._parts else None
        if plain is None:
            return self._by_cell(user_codes, terms_that_hold, _NO_CODE)
        codes, by_decision = self._parts[0].answers.codes, {}
        for name, (cells, shape) in plain.items():
            own = codes[:, cells].copy() if shape is None else codes[:, cells].reshape(shape).copy()
            by_decision[name] = own if name in self._grids else list(own)
        return by_decision

    @cached_property
    def withheld(self) -> dict[str, Any]:
        """Shaped like `codes`: true where a cell is something else, or `decide` found its label too unlikely."""
        return self._by_cell(withheld_cells, _as_marks, np.array(False))

    def _by_cell(
        self, values: Callable[..., Array], of_terms: Callable[[Sequence[Decoded], DecisionSpec], Sparse], fill: Array
    ) -> dict[str, Any]:
        terms = self._runtime.model.terms
        return {
            name: self._array(name, values, fill)
            if name in self._grids
            else as_matrix(of_terms(self._parts, terms), self._size, terms)
            if terms and name == terms.name
            else self._listed(name, values, fill)
            for name in self._runtime.model.decisions
        }

    @cached_property
    def _skips(self) -> Skips | None:
        return self._batch.skips and self._batch.skips.take(self._examples)

    def _listed(self, name: str, values: Callable[..., Array], fill: Array) -> list[Array]:
        codes = unpadded(self._parts, partial(values, name=name))
        return self._skips.each_placed(name, codes, fill) if self._skips else codes

    def _array(self, name: str, values: Callable[[Decoded, str], Array], fill: Array) -> Array:
        whole = padded(self._parts, lambda part: values(part, name), (self._size, *self._grids[name]), fill)
        whole = self._skips.opened(name, whole) if self._batch.skips and self._skips else whole
        # The last axis of a multi-label decision follows the columns of its scores.
        spec = self._runtime.model.decisions[name]
        reordered = spec.multi_label and name in self._columns and len(self._columns[name]) == len(spec.codes)
        return whole[..., self._columns[name]] if reordered else whole

    @cached_property
    def status(self) -> Array:
        """For each example: "optimal", "feasible" (a time limit stopped the proof), "infeasible" or "unknown"."""
        numbers = padded(self._parts, lambda part: part.answers.status, (self._size,), np.array(INFEASIBLE))
        return np.array(STATUS_NAMES, object)[numbers]

    @cached_property
    def objective(self) -> Floats:
        """For each example: its weighted scores and factors, less penalties. NaN where there is no answer."""
        return padded(self._parts, lambda part: part.answers.objective, (self._size,), np.array(np.nan))

    @cached_property
    def gap(self) -> Floats:
        """For each example: 0 if it is optimal, and NaN with no answer. If a time limit stopped the proof, at most how
        much better the best answer is; for rows that rules tie together, in all."""
        gaps = np.select([self.status == "optimal", self.status == "feasible"], [0, np.inf], np.nan)
        for part in vars(self).get("_parts", ()):
            gaps[part.rows] = part.answers.gaps()
        return gaps

    @cached_property
    def broken(self) -> list[list[BrokenRule]]:
        """For each example, the instances of soft rules that its answer breaks."""
        return broken_rules(self._parts, self._size, self._runtime.planner.problem)

    @cached_property
    def probability(self) -> Floats:
        """For each example, its answer's share of exp(objective) among all valid answers. Ask `decode` for it."""
        return self._measure("probability")

    @cached_property
    def error(self) -> Floats:
        """For each example, how far its probabilities may be out: 0 where they are exact.

        Past the decoder's `tolerance` they are NaN. It comes with `probability=True`, `decide` and `sample`.
        """
        parts = vars(self).get("_parts")
        if parts is None or not all("probability" in part.measures or COMPLETE in part.by_variable for part in parts):
            raise AttributeError(
                "the result has no error, as it has no probabilities; ask for them with probability=True"
            )
        return padded(parts, errors_of, (self._size,), np.array(np.nan))

    @cached_property
    def engine(self) -> Array:
        """For each example, the name of the engine that answered it. Several that shared the work are joined by +."""
        if "_parts" not in vars(self):
            raise AttributeError("this result was pickled by a release that did not record its engines")
        names = np.empty(self._size, object)
        for part in self._parts:
            names[part.rows] = part.engine
        return names

    @cached_property
    def margin(self) -> Floats:
        """For each example, how far the next best answer falls short, or infinity. Ask `decode` for it."""
        return self._measure("margin")

    def _measure(self, name: str) -> Floats:
        if "_parts" not in vars(self) or any(name not in part.measures for part in self._parts):
            raise AttributeError(f"the result has no {name}; ask for it with {name}=True")
        return padded(self._parts, lambda part: part.measures[name], (self._size,), np.array(np.nan))

    def __getstate__(self) -> dict[str, Any]:
        return versioned(size=len(self), attributes=public_values(self))

    def __setstate__(self, state: dict[str, Any]) -> None:
        """An unpickled result has its size and its public values, and nothing behind them."""
        state = current(state, "Result")
        vars(self).update(state["attributes"], _size=state["size"])

    def __repr__(self) -> str:
        counts = "".join(f", {count} {status}" for status, count in Counter(self.status).items())
        return f"<Result of {self._size} examples{counts}>"
