"""Answers that hold a label of probability 0: the floor under the logarithm lets one through, if no other is valid."""

import warnings
from collections.abc import Sequence

import numpy as np

from ..base.errors import JointwiseWarning
from .inputs.batch import Batch
from .runner import Decoded, Runtime


def count_impossible(runtime: Runtime, batch: Batch, parts: Sequence[Decoded]) -> int:
    """`parts` are the best answers for the batch's groups. A label that is pinned is the user's own choice."""
    if runtime.weighting.name not in ("log", "learned") or runtime.options.sequential:
        return 0
    specs = [spec for spec in runtime.model.decisions.values() if spec.input == "probabilities"]
    count = 0
    for group, part in zip(batch.groups, parts, strict=True) if specs else ():
        codes, rows = part.answers.codes, set()
        # A model's own best label is never impossible.
        changed = codes != part.answers.argmax
        for spec in specs if np.count_nonzero(changed) else ():
            block, cells = group.blocks[spec.name], part.layouts[spec.name].cells
            members, at = changed[:, cells].nonzero()
            chosen = codes[:, cells][members, at]
            if spec.multi_label:
                impossible = block.values[members, at, 0] == 1 - chosen
            else:
                impossible = (
                    block.values[members, at, chosen if block.codes is None else block.codes.argsort()[chosen]] == 0
                )
            if np.count_nonzero(impossible):
                pins = runtime.task(batch, group).pins
                free = chosen >= 0 if pins is None else (chosen >= 0) & (pins[:, cells][members, at] < 0)
                rows.update(members[impossible & free].tolist())
        count += len(rows)
    return count


def warn_of_impossible(answers: int) -> None:
    if answers:
        message = (
            f"{answers:,} {'answer holds' if answers == 1 else 'answers hold'} a label of probability 0, as the rules "
            "left nothing likelier; check the rules, or give scores that are not rounded or cut off"
        )
        warnings.warn(message, JointwiseWarning, 3)
