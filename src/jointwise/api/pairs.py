"""Link or cluster records, from a data frame of scored pairs."""

from collections.abc import Sequence
from typing import Any

from ..analysis.pairs.job import Resolved, resolve
from ..analysis.pairs.table import columns_to_read, read_pairs
from ..analysis.pairs.threshold import gold_columns
from ..base.errors import InputError
from ..base.frames import Frame, arrow_like, as_arrow, as_frame, is_frame
from ..decoding.runner import Options


def link(
    pairs: Any,
    left: str = "left",
    right: str = "right",
    score: str = "probability",
    threshold: float = 0.5,
    *,
    gold: Any = None,
) -> Any:
    """The rows of `pairs` that link two tables' records one to one, with the most logit(p) - logit(threshold) in all.

    pairs: a data frame with the ids of two records and the probability that they match. Splink's needs no names.
    gold: a frame of `record` and `entity` for some of the records. It chooses the threshold, by F1 through the rule;
        a pandas result has that in `attrs["threshold"]`.
    """
    frame = _frame(pairs, "pairs")
    found = _resolved(frame, (left, right, score), True, threshold, gold, Options(threads=1))
    return _noted(frame[found.kept_rows()].to_native(), found)


def cluster(
    pairs: Any,
    left: str = "left",
    right: str = "right",
    score: str = "probability",
    threshold: float = 0.5,
    *,
    gold: Any = None,
    threads: int | None = None,
    time_limit: float | None = None,
) -> Any:
    """A frame of `record` and `cluster`, with the most logit(p) - logit(threshold) over the listed pairs in clusters.

    The arguments are those of `link`, and:

    time_limit: seconds for each set of records that likely pairs join. A warning says if it stopped a proof.
    """
    frame = _frame(pairs, "pairs")
    options = Options(threads=threads, time_limit=time_limit)
    found = _resolved(frame, (left, right, score), False, threshold, gold, options)
    return _noted(arrow_like(frame, found.clusters()), found)


def _frame(value: object, what: str) -> Frame:
    if not is_frame(value):
        raise InputError(f"`{what}` must be a data frame, not {type(value).__name__}")
    return as_frame(value, f"`{what}`")


def _resolved(
    frame: Frame, names: Sequence[str], linking: bool, threshold: float, gold: object, options: Options
) -> Resolved:
    pairs = read_pairs(as_arrow(frame, columns_to_read(frame.columns, names)), linking, lambda row: f"row {row}")
    known = None if gold is None else _frame(gold, "gold")
    entities = None if known is None else as_arrow(known, gold_columns(pairs, known.columns))
    return resolve(pairs, linking, threshold, entities, options)


def _noted(native: Any, found: Resolved) -> Any:
    if isinstance(getattr(type(native), "attrs", None), property):
        native.attrs["threshold"] = found.threshold
    return native
