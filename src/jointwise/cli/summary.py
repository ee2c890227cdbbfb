"""A few lines on what decoding did."""

from collections import Counter

import numpy as np

from ..decoding.alternatives import Ranking
from ..decoding.runtime import Runtime
from ..diagnosis.explain import conflict
from ..errors import listing, printable
from ..ground.check import broken_instances
from ..ground.problem import INFEASIBLE, STATUS_NAMES
from ..inputs.batch import Batch

_CONFLICTS_SHOWN = 3


def summarise(runtime: Runtime, batch: Batch, ranking: Ranking) -> str:
    if not batch.ids:
        return "0 examples"
    statuses, engines, changes = Counter[str](), Counter[str](), Counter[str]()
    broke = changed = 0
    unanswered: dict[int, int] = {}
    is_best = np.diff(ranking.examples, prepend=-1) > 0
    for part in ranking.parts:
        codes, own, _, status = part.answers.view(is_best[part.rows].nonzero()[0])
        statuses += Counter(dict(zip(STATUS_NAMES, np.bincount(status, minlength=4).tolist(), strict=True)))
        engines[part.engine] += len(status)
        broke += int(broken_instances(runtime.planner.problem(part.shape), own).any(axis=1).sum())
        differs = (codes != own) & (codes >= 0)
        changed += int(differs.any(axis=1).sum())
        changes.update({name: int(differs[:, layout.cells].sum()) for name, layout in part.layouts.items()})
        examples = ranking.examples[part.rows[is_best[part.rows]]]
        unanswered |= zip(examples[status >= INFEASIBLE].tolist(), status[status >= INFEASIBLE].tolist(), strict=True)

    def counted(counts: Counter[str]) -> str:
        return ", ".join(f"{count:,} {name}" for name, count in counts.items())

    lines = [
        f"{batch.size:,} example{'s' * (batch.size != 1)}: {counted(statuses)}",
        f"{broke:,} ({broke / batch.size:.1%}) broke a rule before decoding; {changed:,} changed",
        f"labels changed: {counted(changes)}",
        f"engine: {counted(engines) if len(engines) > 1 else next(iter(engines))}; weighting: {runtime.weighting.name}",
    ]
    if "accuracy" in runtime.weighting.name:
        lines[-1] += f" ({', '.join(f'{name} {share:.1%}' for name, share in runtime.weighting.accuracy.items())})"
    for row in sorted(unanswered)[:_CONFLICTS_SHOWN]:
        rules = conflict(runtime, batch, row) if unanswered[row] == INFEASIBLE else None
        why = (
            "the time limit came first"
            if rules is None
            else f"ruled out by {listing(rules) or 'pins or scores of -inf'}"
        )
        pins = ", given its pins" * bool(rules and any(labels[row] is not None for labels in batch.pins.values()))
        lines.append(f"no valid answer for {batch.ids[row]!r}: {why}{pins}")
    if len(unanswered) > _CONFLICTS_SHOWN:
        lines.append(f"and for {len(unanswered) - _CONFLICTS_SHOWN:,} more; `jointwise explain` says why")
    return "\n".join(map(printable, lines))
