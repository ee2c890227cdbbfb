"""Read a call's scores, in whichever form they came, into a batch."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import partial

import numpy as np

from ..base.errors import InputError, unknown
from ..base.frames import is_frame
from ..schema.model import Model
from .inputs.arrays import read_arrays
from .inputs.batch import Batch
from .inputs.extras import Extras
from .inputs.labels import LabelKeys
from .inputs.listed import from_wide_frame, is_listed, read_listed
from .inputs.panels import has_null_cells, need_records
from .inputs.pinned import with_pinned_values
from .inputs.records import as_arrays, locate_record, read_records, read_sparse
from .inputs.terms import is_long, is_sparse, without_zero_terms
from .repeats import Forms, signature

_NO_EXTRAS = Extras()


class CallReader:
    """A reader turns calls into batches. A call of a form that it knows is bound as it is read."""

    def __init__(self, model: Model, axis: str | None) -> None:
        self._model = model
        self.keys = LabelKeys(model)
        self.forms = Forms(model, axis)

    def read(self, scores: object, extras: Extras) -> Batch:
        key = signature(scores, extras)
        if key is None:
            return self._one_record(scores, extras) or self._in_full(scores, extras)
        form = self.forms[key]
        batch = form.batch(scores, extras, self._in_full) if form else None  # type: ignore[arg-type]
        if batch is None:
            batch = self._in_full(scores, extras)
            batch.call = None if form else (key, scores)  # type: ignore[assignment]
        return batch

    def _one_record(self, records: object, extras: Extras) -> Batch | None:
        """A server's usual call is read as the arrays that it amounts to, so that it can be of a known form too."""
        arrays = None if any(each is not None for each in extras.values()) else as_arrays(self._model, records)
        if arrays is None:
            return None
        with suppress(InputError):  # the reader of records has the right words for it
            batch = self.read(arrays, _NO_EXTRAS)
            ids = [records[0].get("id")]  # type: ignore[index]
            batch.as_records(ids, partial(locate_record, ids))
            return batch
        return None

    def _in_full(self, scores: object, extras: Extras) -> Batch:
        _refuse_unknown_keywords(extras)
        batch = with_pinned_values(self._model, self._by_its_form(scores, extras))
        return without_zero_terms(self._model, batch)

    def read_form(self, shapes: Mapping[str, Sequence[int]], extras: Extras) -> Batch:
        """The batch of arrays that have these shapes, for a learner that makes the numbers itself."""
        _refuse_unknown_keywords(extras)
        blanks = {name: np.broadcast_to(np.float32(0), shape) for name, shape in shapes.items()}
        return read_arrays(self._model, self.keys, blanks, extras)

    def _by_its_form(self, scores: object, extras: Extras) -> Batch:
        model, terms = self._model, self._model.terms
        if type(scores) is not dict and is_frame(scores):
            if terms and len(model.scored) == 1 and is_long(terms, scores):
                scores = {terms.name: scores}
            else:
                scores, extras = from_wide_frame(model, scores, extras)
        if isinstance(scores, Mapping):
            has_sparse_terms = terms and is_sparse(terms, scores.get(terms.name))
            if has_sparse_terms and len(scores) == 1 and all(extras.get(key) is None for key in ("missing", "given")):
                return read_sparse(model, self.keys, scores, extras)
            has_ragged_panels = need_records(model) or has_null_cells(model, scores)
            if has_sparse_terms or has_ragged_panels or any(map(is_listed, scores.values())):
                return read_listed(model, self.keys, scores, extras)
            return read_arrays(model, self.keys, scores, extras)
        if isinstance(scores, str | bytes) or not isinstance(scores, Sequence):
            raise InputError(
                "scores must be a mapping of arrays by decision, one wide data frame, or a list of records"
            )
        for name in (name for name, value in extras.items() if value is not None):
            raise InputError(f"`{name}` goes with arrays; a record carries its own labels, nulls, given and pins")
        return read_records(model, self.keys, scores)


def _refuse_unknown_keywords(extras: Extras) -> None:
    for name in extras.keys() - Extras.__optional_keys__:
        raise TypeError(unknown("keyword argument", name, Extras.__annotations__))
