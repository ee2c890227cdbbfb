"""Link or cluster records, from a data frame of scored pairs."""

from typing import Any, Literal

from ..analysis.pairs.solving import Resolved, gold_columns, resolve
from ..analysis.pairs.table import PairColumns, Source, find_columns, read_pairs
from ..base.errors import InputError
from ..base.frames import Frame, arrow_like, as_arrow, as_frame, is_frame
from ..decoding.runner import Options


def link(
    pairs: Any,
    left: str = "left",
    right: str = "right",
    score: str = "probability",
    threshold: float | Literal["auto"] = 0.5,
    *,
    gold: Any = None,
    source: Source = None,
) -> Any:
    """The rows of `pairs` that link two tables' records one to one, with the most logit(p) - logit(threshold) in all.

    pairs: a data frame with the ids of two records and the probability that they match. Splink's needs no names.
    threshold: a probability, or "auto" to choose one from the pairs alone. A pandas result has the one that was used
        in `attrs["threshold"]`.
    gold: a frame of `record` and `entity` for some of the records. It chooses the threshold, by F1 through the rule.
    source: the two columns that say which table each record is from, or NAME for `NAME_l` and `NAME_r`. By default
        they are Splink's `source_dataset`, if it is there.
    """
    frame = _frame(pairs, "pairs")
    columns = find_columns(frame.columns, left, right, score, source)
    found = _resolved(frame, columns, True, threshold, gold, Options(threads=1))
    return _noted(frame[found.kept_rows()].to_native(), found)


def cluster(
    pairs: Any,
    left: str = "left",
    right: str = "right",
    score: str = "probability",
    threshold: float = 0.5,
    *,
    gold: Any = None,
    source: Source = None,
    one_per_source: bool = False,
    threads: int | None = None,
    time_limit: float | None = None,
) -> Any:
    """A frame of `record` and `cluster`, with the most logit(p) - logit(threshold) over the listed pairs in clusters.

    The arguments are those of `link`, except that the threshold cannot be "auto", and:

    one_per_source: whether a cluster has at most one record of each source, as where no table has duplicates.
    time_limit: seconds for each set of records that likely pairs join. A warning says if it stopped a proof.
    """
    frame = _frame(pairs, "pairs")
    options = Options(threads=threads, time_limit=time_limit)
    columns = find_columns(frame.columns, left, right, score, source)
    found = _resolved(frame, columns, False, threshold, gold, options, one_per_source)
    return _noted(arrow_like(frame, found.clusters()), found)


def _frame(value: object, what: str) -> Frame:
    if not is_frame(value):
        raise InputError(f"`{what}` must be a data frame, not {type(value).__name__}")
    return as_frame(value, f"`{what}`")


def _resolved(
    frame: Frame,
    columns: PairColumns,
    linking: bool,
    threshold: float | str,
    gold: object,
    options: Options,
    one_per_source: bool = False,
) -> Resolved:
    pairs = read_pairs(as_arrow(frame, columns.names), columns, linking, lambda row: f"row {row}")
    known = None if gold is None else _frame(gold, "gold")
    entities = None if known is None else as_arrow(known, gold_columns(pairs, known.columns))
    return resolve(pairs, linking, threshold, entities, options, one_per_source)


def _noted(native: Any, found: Resolved) -> Any:
    if isinstance(getattr(type(native), "attrs", None), property):
        native.attrs["threshold"] = found.threshold
    return native
