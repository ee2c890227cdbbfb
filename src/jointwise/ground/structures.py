"""The built-in structures, as formulas. Their terms come in order, with None for each missing one."""

from collections.abc import Sequence
from itertools import product
from typing import Any

from ..base.errors import SchemaError
from ..schema.language.sequences import texts
from ..schema.language.tagging import transitions
from .formula import Formula, Is, Tree, among, count, junction, negate, packed
from .frame import Frame, Ref, whole_number
from .plain import number


def tagged(frame: Frame, scheme: str, cells: Sequence[Ref | None], except_for: object) -> Formula:
    """A missing cell ends one sequence and starts another."""
    parts: list[Formula] = []
    never = frozenset(texts(except_for))
    for before, cell, after in zip([None, *cells], cells, [*cells[1:], None], strict=False):
        if cell is None:
            continue
        if (key := (scheme, cell.decision, never)) not in frame.memo:
            tags = transitions(scheme, frame.layouts[cell.decision].labels, never)
            # A spare label stands for a missing cell.
            spare = range(frame.sizes[cell.variable])[len(frame.layouts[cell.decision].labels) :]
            gaps = [*product(sorted(tags.last), spare), *product(spare, [*sorted(tags.first), *spare])]
            frame.memo[key] = tags.first.union(spare), packed([*tags.pairs, *gaps]), tags.last.union(spare)
        first, pairs, last = frame.memo[key]
        parts.append(Is(cell.variable, first) if before is None else among((before.variable, cell.variable), pairs))
        if after is None and scheme == "bioes":
            parts.append(Is(cell.variable, last))
    return junction(parts, True)


def in_every_window(
    frame: Frame, terms: Sequence[tuple[Formula, Formula] | None], size: Any, at_least: Any, at_most: Any
) -> Formula:
    """Only whole windows count: none runs off the end, or through a missing term. Each says if it is there."""
    size = whole_number(size, "the size of a window")
    if size < 1:
        raise SchemaError(f"the size of a window is at least 1, not {size}")
    starts = range(len(terms) - size + 1)
    frame.spend(len(starts) * size)
    windows = ([term for term in terms[start : start + size] if term is not None] for start in starts)
    low, high = number(at_least), number(at_most)

    def holds(window: list[tuple[Formula, Formula]]) -> Formula:
        bound = count([(1, term) for _, term in window], low, high)
        return junction([*(negate(there) for there, _ in window), bound], False)

    return junction([holds(window) for window in windows if len(window) == size], True)


def spanning_tree(ends: Sequence[Any], terms: Sequence[Formula | None]) -> Formula:
    edges = [(pair, term) for pair, term in zip(ends, terms, strict=True) if term is not None]
    nodes = {node: at for at, node in enumerate(dict.fromkeys(node for pair, _ in edges for node in pair))}
    return not nodes or _tree(len(nodes), [((nodes[a], nodes[b]), term) for (a, b), term in edges], False)


def dependency_tree(ends: Sequence[Any], terms: Sequence[Formula | None], roots: str) -> Formula:
    """Each arc runs from a head to a word. One from the word itself, or from a head that is no word, makes a root."""
    arcs = [(pair, term) for pair, term in zip(ends, terms, strict=True) if term is not None]
    words = {word: at for at, word in enumerate(dict.fromkeys(word for (_, word), _ in arcs), 1)}
    edges = [((0 if head == word else words.get(head, 0), words[word]), term) for (head, word), term in arcs]
    edges.sort(key=lambda edge: edge[0][1])
    one_root = roots == "any" or count([(1, term) for (head, _), term in edges if head == 0], 1, 1)
    return not words or junction([_tree(len(words) + 1, edges, True), one_root], True)


def _tree(nodes: int, edges: list[tuple[tuple[int, int], Formula]], directed: bool) -> Formula:
    possible = [edge for edge in edges if edge[1] is not False]
    if not possible:
        return nodes == 1
    return Tree(nodes, tuple(pair for pair, _ in possible), tuple(term for _, term in possible), directed)
