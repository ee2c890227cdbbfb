"""From checked pairs to links or clusters, at a threshold that is given or chosen."""

import functools
import math
import warnings
from numbers import Real
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from ...base.arrays import Ints
from ...base.errors import InputError, JointwiseWarning
from ...decoding.runner import Options
from ...engines.run import Run
from .solving import best_clusters, best_links
from .table import Pairs, logit
from .threshold import best_log_odds, entities_of, f1

if TYPE_CHECKING:
    import pyarrow as pa


class Resolved(NamedTuple):
    pairs: Pairs
    together: Ints  # [record]
    threshold: float
    f1: float | None  # on the gold that chose the threshold

    def kept_rows(self) -> Ints:
        rows: Ints = self.pairs.rows[self.together[self.pairs.left] == self.together[self.pairs.right]]
        return rows

    def clusters(self) -> "pa.Table":
        return self.pairs.records.append_column("cluster", [np.unique(self.together, return_inverse=True)[1]])


def resolve(
    pairs: Pairs,
    linking: bool,
    threshold: float,
    gold: "pa.Table | None",
    options: Options,
    one_per_source: bool = False,
) -> Resolved:
    if one_per_source and pairs.sources is None:
        raise InputError("one record a source needs each record's source; name its columns with `source`")
    if not isinstance(threshold, Real) or not 0 < threshold < 1:
        raise InputError(f"the threshold must be a probability between 0 and 1, not {threshold!r}")
    if gold is not None and threshold != 0.5:
        raise InputError("give either a threshold, or the gold that chooses one")
    with Run(options.threads, options.time_limit) as run:

        @functools.cache
        def at(log_odds: float) -> tuple[Ints, bool]:
            gains = pairs.odds - log_odds
            if linking:
                return best_links(pairs, gains, run)
            return best_clusters(pairs, gains, run, pairs.sources if one_per_source else None)

        log_odds, quality = float(logit(np.array(threshold, float))), None
        if gold is not None:
            entities = entities_of(pairs, gold)
            log_odds = best_log_odds(lambda tried: f1(at(tried)[0], entities, pairs.lefts))
            threshold, quality = 1 / (1 + math.exp(-log_odds)), f1(at(log_odds)[0], entities, pairs.lefts)
        together, proven = at(log_odds)
    if not proven:
        warnings.warn("the time limit stopped the proof, so better clusters may exist", JointwiseWarning, 4)
    return Resolved(pairs, together, threshold, quality)
