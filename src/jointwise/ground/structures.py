"""The built-in structures, as formulas. Their terms come in order, with None for each missing one."""

from collections.abc import Mapping, Sequence
from itertools import groupby, product
from typing import Any

from ..base.errors import SchemaError
from ..schema.language.machines import with_gaps
from ..schema.language.structures import Tagging, machine_for, texts, transitions
from .formula import Accepts, Formula, Is, Tree, among, count, junction, negate, packed
from .frame import Frame, Ref, whole_number
from .intervals import no_crossing
from .plain import number


def tagged(frame: Frame, scheme: str, cells: Sequence[Ref | None], except_for: object) -> Formula:
    """A missing cell ends one sequence and starts another."""
    never = frozenset(texts(except_for))
    parts: list[Formula] = []
    for before, cell, after in zip([None, *cells], cells, [*cells[1:], None], strict=False):
        if cell is None:
            continue
        if before is None:
            parts.append(Is(cell.variable, _tags_at_an_end(frame, scheme, never, cell, is_first=True)))
        else:
            parts.append(among((before.variable, cell.variable), _tag_pairs(frame, scheme, never, before, cell)))
        if after is None and scheme == "bioes":
            parts.append(Is(cell.variable, _tags_at_an_end(frame, scheme, never, cell, is_first=False)))
    return junction(parts, True)


def _tagging_of(frame: Frame, scheme: str, never: frozenset[str], cell: Ref) -> tuple[Tagging, dict[int, int]]:
    """The scheme on all the labels of the cell's decision, and for those that the cell has, their codes there."""
    if (key := (scheme, never, cell.decision)) not in frame.memo:
        labels = frame.layouts[cell.decision].all_labels
        frame.memo[key] = transitions(scheme, labels, never), {label: number for number, label in enumerate(labels)}
    tags, numbers = frame.memo[key]
    return tags, {numbers[label]: code for label, code in frame.codes_of(cell).items()}


def _spare_codes(frame: Frame, cell: Ref) -> range:
    """In a padded problem, those that stand for a missing cell."""
    size = frame.sizes[cell.variable]
    return range(size - frame.layouts[cell.decision].spare, size)


def _tags_at_an_end(frame: Frame, scheme: str, never: frozenset[str], cell: Ref, is_first: bool) -> frozenset[int]:
    """The codes that the first cell of a sequence may have, or the last."""
    tags, codes = _tagging_of(frame, scheme, never, cell)
    allowed = [codes[number] for number in (tags.first if is_first else tags.last) if number in codes]
    unlisted = [] if cell.other is None else [cell.other]
    return frozenset([*allowed, *unlisted, *_spare_codes(frame, cell)])


def _tag_pairs(frame: Frame, scheme: str, never: frozenset[str], before: Ref, after: Ref) -> bytes:
    """The codes that two neighbours may have together."""
    if (key := (scheme, never, before.vocabulary, after.vocabulary)) not in frame.memo:
        tags, codes_before = _tagging_of(frame, scheme, never, before)
        _, codes_after = _tagging_of(frame, scheme, never, after)
        pairs = [(codes_before[a], codes_after[b]) for a, b in tags.pairs if a in codes_before and b in codes_after]
        pairs += product(_tags_at_an_end(frame, scheme, never, before, is_first=False), _spare_codes(frame, after))
        pairs += product(_spare_codes(frame, before), _tags_at_an_end(frame, scheme, never, after, is_first=True))
        # Something else may be any tag, so it goes with every one that may be chosen.
        usable_before, usable_after = (_usable_tags(frame, never, cell) for cell in (before, after))
        pairs += [
            pair for pair in product(usable_before, usable_after) if pair[0] == before.other or pair[1] == after.other
        ]
        frame.memo[key] = packed(sorted(set(pairs)))
    found: bytes = frame.memo[key]
    return found


def _usable_tags(frame: Frame, never: frozenset[str], cell: Ref) -> list[int]:
    listed = [code for label, code in frame.codes_of(cell).items() if label not in never]
    return listed if cell.other is None else [*listed, cell.other]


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


def dependency_tree(ends: Sequence[Any], terms: Sequence[Formula | None], roots: str, projective: bool) -> Formula:
    """Each arc runs from a head to a word. One from the word itself, or from a head that is no word, makes a root."""
    arcs = [(pair, term) for pair, term in zip(ends, terms, strict=True) if term is not None]
    in_order = list(dict.fromkeys(word for (_, word), _ in arcs))
    if projective:
        in_order.sort(key=number)
    words = {word: at for at, word in enumerate(in_order, 1)}
    edges = [((0 if head == word else words.get(head, 0), words[word]), term) for (head, word), term in arcs]
    edges.sort(key=lambda edge: edge[0][1])
    one_root = roots == "any" or count([(1, term) for (head, _), term in edges if head == 0], 1, 1)
    is_projective = not projective or no_crossing([(term, min(pair), max(pair)) for pair, term in edges])
    return not words or junction([_tree(len(words) + 1, edges, True), one_root, is_projective], True)


def _tree(nodes: int, edges: list[tuple[tuple[int, int], Formula]], directed: bool) -> Formula:
    possible = [edge for edge in edges if edge[1] is not False]
    if not possible:
        return nodes == 1
    return Tree(nodes, tuple(pair for pair, _ in possible), tuple(term for _, term in possible), directed)


def accepted(frame: Frame, function: str, cells: Sequence[Ref | None], options: Mapping[str, Any]) -> Formula:
    """A missing cell ends a run. The other structures read the cells that are there."""
    present = [cell for cell in cells if cell is not None]
    decisions = tuple(dict.fromkeys(cell.decision for cell in present))
    # A table is known by identity, as it may be long. The memo holds the options, so no id is reused.
    key = (function, decisions, len(cells), *(id(v) if k == "table" else repr(v) for k, v in options.items()))
    if key not in frame.memo:
        labels = tuple(dict.fromkeys(label for name in decisions for label in frame.layouts[name].all_labels))
        labels = labels or ("",)  # every list may be empty, but an automaton needs something to read
        declared = bool(decisions) and all(frame.specs[name].labels for name in decisions)
        machine, label_symbols = machine_for(function, labels, options, len(cells), declared)
        frame.spend(0, len(machine.accepting) * machine.symbols, projected=False)
        symbol = dict(zip(labels, label_symbols, strict=True))
        gap = machine.symbols
        if any(frame.layouts[name].spare for name in decisions):
            machine = with_gaps(machine, restarts=function == "runs")
        frame.memo[key] = machine, symbol, gap, {}, options
    machine, symbol, gap, by_vocabulary, _ = frame.memo[key]

    def symbols_of(cell: Ref) -> tuple[int, ...]:
        """By code. One that is no label is never chosen or never judged, so any symbol will do for it."""
        if cell.vocabulary not in by_vocabulary:
            spare = frame.layouts[cell.decision].spare
            symbols = [0] * (frame.sizes[cell.variable] - spare) + [gap] * spare
            for label, code in frame.codes_of(cell).items():
                symbols[code] = symbol[label]
            by_vocabulary[cell.vocabulary] = tuple(symbols)
        found: tuple[int, ...] = by_vocabulary[cell.vocabulary]
        return found

    def reading(stretch: list[Ref]) -> Formula:
        if not stretch:
            return bool(machine.accepting[0])
        symbols = tuple(map(symbols_of, stretch))
        return Accepts(tuple(cell.variable for cell in stretch), symbols, machine)

    if function != "runs":
        return reading(present)
    stretches = ([cell for cell in run if cell] for _, run in groupby(cells, lambda cell: cell is None))
    return junction(map(reading, stretches), True)
