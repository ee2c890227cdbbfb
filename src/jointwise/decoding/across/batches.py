"""What a batch must be for rules across its rows: whole groups, and not too many scores."""

import warnings
from collections import defaultdict
from dataclasses import replace

import numpy as np

from ...base.errors import JointwiseWarning, TooLargeError, listing
from ...schema.model import Model
from ..inputs.batch import Batch, Group

MOST_SCORES = 50_000_000


def shared_facts(model: Model) -> tuple[str, ...]:
    """Rows that differ in any of these are never tied."""
    return tuple(name for name in model.across[0].by if all(name in rule.by for rule in model.across))


def warn_of_across(model: Model, what: str) -> None:
    if model.across:
        names = listing(rule.spec.name for rule in model.across)
        warnings.warn(f"{what} take each row alone, so only decoding keeps {names}", JointwiseWarning, 3)


def scores_in(batch: Batch) -> int:
    return sum(block.values.size for group in batch.groups for block in group.blocks.values())


def refuse_too_many(scores: int) -> None:
    if scores > MOST_SCORES:
        raise TooLargeError(
            f"rows that rules tie together are decoded at once, up to {MOST_SCORES:,} scores; split them by a fact "
            "that every `across` names"
        )


def regrouped(batch: Batch) -> Batch:
    """With one group for each shape, where joined chunks have one each."""
    alike: dict[object, list[Group]] = defaultdict(list)
    for group in batch.groups:
        orders = [None if block.codes is None else block.codes.tobytes() for block in group.blocks.values()]
        alike[group.shape, *orders, *(tables.shape[1:] for tables in group.factors.values())].append(group)
    return replace(batch, groups=[same[0] if len(same) == 1 else _stacked(same) for same in alike.values()])


def _stacked(groups: list[Group]) -> Group:
    first = groups[0]
    blocks = {
        name: block._replace(values=np.concatenate([group.blocks[name].values for group in groups]))
        for name, block in first.blocks.items()
    }
    factors = {
        name: np.concatenate(
            [np.broadcast_to(each.factors[name], (len(each.rows), *tables.shape[1:])) for each in groups]
        )
        for name, tables in first.factors.items()
    }
    labels = {name: [example for group in groups for example in group.labels[name]] for name in first.labels}
    return Group(first.shape, np.concatenate([group.rows for group in groups]), blocks, factors, labels)
