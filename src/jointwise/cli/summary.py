"""A few lines on what decoding did."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np

from ..decoding.runtime import Decoded, Runtime
from ..errors import listing
from ..ground.check import breaks_any
from ..ground.problem import INFEASIBLE, STATUS_NAMES


def summarise(runtime: Runtime, parts: Sequence[Decoded], ids: Sequence[Any]) -> str:
    if not ids:
        return "0 examples"
    statuses, engines, changes = Counter[str](), Counter[str](), Counter[str]()
    broke = changed = 0
    unanswered: list[int] = []
    for part in parts:
        codes, own, _, status = part.answers
        statuses += Counter(dict(zip(STATUS_NAMES, np.bincount(status, minlength=4).tolist(), strict=True)))
        engines[part.engine] += len(part.rows)
        broke += int(breaks_any(runtime.planner.problem(part.shape), own).sum())
        differs = (codes != own) & (codes >= 0)
        changed += int(differs.any(axis=1).sum())
        changes.update({name: int(differs[:, layout.cells].sum()) for name, layout in part.layouts.items()})
        unanswered += part.rows[status >= INFEASIBLE].tolist()

    def counted(counts: Counter[str]) -> str:
        return ", ".join(f"{count:,} {name}" for name, count in counts.items())

    lines = [
        f"{len(ids):,} example{'s' * (len(ids) != 1)}: {counted(statuses)}",
        f"{broke:,} ({broke / len(ids):.1%}) broke a rule before decoding; {changed:,} changed",
        f"labels changed: {counted(changes)}",
        f"engine: {counted(engines) if len(engines) > 1 else next(iter(engines))}; weighting: {runtime.weighting.name}",
    ]
    if "accuracy" in runtime.weighting.name:
        lines[-1] += f" ({', '.join(f'{name} {share:.1%}' for name, share in runtime.weighting.accuracy.items())})"
    if unanswered:
        lines.append(f"no valid answer for {listing(ids[row] for row in sorted(unanswered))}")
    return "\n".join(lines)
