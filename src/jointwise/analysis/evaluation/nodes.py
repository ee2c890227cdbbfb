"""Where in a hierarchy the errors and the changes fall."""

from collections.abc import Sequence

import numpy as np

from ...base.arrays import Ints
from ...schema.model import Model
from .truth import Truth

# For each node: how many examples have it in their gold; how many of those miss it alone and jointly; how many have
# it wrongly alone and jointly; and how many gain or lose it by decoding.
GOLD, MISSED_BEFORE, MISSED_AFTER, WRONG_BEFORE, WRONG_AFTER, CHANGED = range(6)


class NodeCounts:
    def __init__(self, model: Model) -> None:
        assert model.hierarchy
        self._model, self._hierarchy, self.taxonomy = model, model.hierarchy, model.hierarchy.taxonomy
        self.counts = np.zeros((len(self.taxonomy), 6), np.int64)

    def add(self, truth: Truth, codes: Sequence[Ints]) -> None:
        if terms := truth.terms:
            chosen = terms.argmax.keys, terms.chosen(codes).keys
            gold, (before, after) = terms.gold, (keys[terms.is_judged(keys)] for keys in chosen)
        else:
            golds, argmaxes = [group.gold for group in truth.groups], [group.argmax for group in truth.groups]
            gold, before, after = (self._keys(truth, each) for each in (golds, argmaxes, codes))
        missed, wrong = (
            [np.setdiff1d(gold, predicted) for predicted in (before, after)],
            [np.setdiff1d(predicted, gold) for predicted in (before, after)],
        )
        for column, keys in enumerate([gold, *missed, *wrong, np.setxor1d(before, after)]):
            self.counts[:, column] += np.bincount(keys % len(self.taxonomy), minlength=len(self.taxonomy))

    def _keys(self, truth: Truth, codes: Sequence[Ints]) -> Ints:
        """The example times the number of nodes, plus the node, on each level that has gold."""
        hierarchy, keys = self._hierarchy, [np.zeros(0, int)]
        for name, layer, level_codes in zip(hierarchy.levels, hierarchy.layers, hierarchy.codes, strict=True):
            # Namesakes that share a label count as the first of them. Two spare entries are for codes that name none.
            nodes = np.full(len(self._model.decisions[name].codes) + 2, -1)
            nodes[level_codes[::-1]] = layer.nodes[::-1]
            for group, chosen in zip(truth.groups, codes, strict=True):
                for variable in group.task.problem.layouts[name].variables:
                    found = nodes[np.maximum(chosen[:, variable], -1)]
                    kept = (found >= 0) & (group.gold[:, variable] != -1)
                    keys.append(group.task.group.rows[kept] * len(self.taxonomy) + found[kept])
        return np.concatenate(keys)
