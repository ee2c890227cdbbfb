"""The busiest part of a hierarchy, as a table of its errors and changes."""

import heapq

from ...analysis.evaluation.nodes import CHANGED, MISSED_AFTER, MISSED_BEFORE, WRONG_AFTER, WRONG_BEFORE, NodeCounts
from .tables import TextTable

_NODES_SHOWN = 60
_INDENT = "\u2003"  # a space that HTML keeps


def tree_table(found: NodeCounts) -> TextTable:
    """The branches are opened where there is most to see at or below them."""
    taxonomy, counts = found.taxonomy, found.counts
    interest = counts[:, [MISSED_AFTER, WRONG_AFTER, CHANGED]].sum(axis=1).tolist()
    for node in taxonomy.depths.argsort()[::-1].tolist():
        for parent in taxonomy.parents[node]:
            interest[parent] = max(interest[parent], interest[node])
    waiting = sorted((-interest[node], node, -1) for node, parents in enumerate(taxonomy.parents) if not parents)
    below: dict[int, list[int]] = {-1: []}
    while waiting and waiting[0][0] and len(below) <= _NODES_SHOWN:
        _, node, parent = heapq.heappop(waiting)
        if node not in below:
            below[parent].append(node)
            below[node] = []
            for child in taxonomy.children[node]:
                heapq.heappush(waiting, (-interest[child], child, node))

    def rows(node: int, depth: int) -> list[list[str]]:
        node_counts = counts[node].tolist()
        errors = [
            f"{node_counts[a]:,} \u2192 {node_counts[b]:,}"
            for a, b in ((MISSED_BEFORE, MISSED_AFTER), (WRONG_BEFORE, WRONG_AFTER))
        ]
        first = [_INDENT * depth + taxonomy.names[node], f"{node_counts[0]:,}", *errors, f"{node_counts[CHANGED]:,}"]
        return [first, *(row for child in below[node] for row in rows(child, depth + 1))]

    return TextTable(
        ["node", "in gold", "missed", "wrongly given", "changed"], [r for top in below[-1] for r in rows(top, 0)]
    )
