"""Choose the rules that the gold bears out, strongest first, and fit the soft ones' penalties together.

Calibrated models already know how common each label is. The penalties are to supply the rest, so they are those with
which the labels' own shares, times exp(-penalties), best predict each column of the gold from the others (Besag's
pseudo-likelihood).
"""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from itertools import combinations, pairwise
from typing import NamedTuple

import numpy as np
from scipy.optimize import minimize
from scipy.sparse import csr_array
from scipy.special import log_softmax

from ...base.arrays import Bools, Floats, Ints
from ...base.errors import SchemaError
from ...schema.language.structures import tagging
from .evidence import LEVEL, MOST_BROKEN, Ban, Link, Support, counted, information, link_of, trials
from .gold import GoldColumn, GoldDecision, columns_of

_MOST_SCORES = 1 << 22  # rows times labels, over all the rules
_FEWEST_ROWS = 2000
_MOST_PAIRS = 1 << 18  # a larger table keeps the penalty that it would have alone

_SEPARATOR = re.compile(r"\s*(?:/|>|::|[.:|])\s*")
_LEAST_SHARE = 0.05
_ROWS_AT_ONCE = 1 << 22  # times columns


class Soft(NamedTuple):
    """This is a soft rule between two columns."""

    first: GoldColumn
    second: GoldColumn
    broken: Bools  # [first's label, second's label]
    support: Support


def shares_of(rules: Sequence[Soft]) -> Floats:
    """For each rule, the share of its own log odds that is left to it beside the others."""
    shares = np.ones(len(rules))
    fitted = [at for at, rule in enumerate(rules) if rule.broken.size <= _MOST_PAIRS]
    if not fitted:
        return shares
    rules, size = [rules[at] for at in fitted], len(rules[0].first.codes)
    most = max(_MOST_SCORES // sum(sum(rule.broken.shape) for rule in rules), _FEWEST_ROWS)
    rows = np.random.default_rng(0).permutation(size)[:most]
    sides: dict[GoldColumn, list[tuple[int, GoldColumn, Bools]]] = defaultdict(list)
    for at, (first, second, broken, _) in enumerate(rules):
        sides[first].append((at, second, broken.T))
        sides[second].append((at, first, broken))
    marks, priors = {}, {}  # a blank marks no label
    for column in sides:
        (known,), labels = np.nonzero(column.codes[rows] >= 0), len(column.labels)
        marks[column] = csr_array((np.ones(len(known)), (known, column.codes[rows[known]])), (len(rows), labels))
        priors[column] = np.log(np.bincount(column.codes + 1, minlength=labels + 1)[1:] + 0.5)

    def loss(penalties: Floats) -> tuple[float, Floats]:
        total, slopes = 0.0, np.zeros(len(rules))
        for column, column_rules in sides.items():
            paid = sum(marks[other] @ (penalties[at] * broken) for at, other, broken in column_rules)
            logs = log_softmax(priors[column] - paid, axis=1)
            gold = marks[column].toarray()
            total -= float((logs * gold).sum())
            surprise = gold - np.exp(logs) * gold.sum(axis=1, keepdims=True)
            for at, other, broken in column_rules:
                slopes[at] += (marks[other].T @ surprise)[broken].sum()
        return total, slopes

    alone = np.array([max(rule.support.log_odds(), 0.1) for rule in rules])
    found = minimize(loss, alone, jac=True, bounds=[(0, each) for each in alone], options={"maxiter": 40, "ftol": 1e-6})
    shares[fitted] = found.x / alone
    return shares


class TermPaths(NamedTuple):
    """Each term of a multi-label decision implies the one that its name starts with."""

    decision: str
    pairs: list[tuple[GoldColumn, GoldColumn]]  # parent and child
    support: Support


class Scheme(NamedTuple):
    """This is a tagging scheme that a decision's gold keeps."""

    decision: str
    function: str
    support: Support


class Rules(NamedTuple):
    """These are all the rules that the gold bears out."""

    links: list[Link]
    bans: list[Ban]
    paths: list[TermPaths]
    schemes: list[Scheme]


class _Known:
    """The pairs of labels that the rules so far allow."""

    def __init__(self) -> None:
        self._allowed: dict[GoldColumn, dict[GoldColumn, Bools]] = defaultdict(dict)

    def add(self, first: GoldColumn, second: GoldColumn, allowed: Bools) -> None:
        allowed = allowed & self._allowed[first].get(second, True)
        self._allowed[first][second], self._allowed[second][first] = allowed, allowed.T

    def between(self, first: GoldColumn, second: GoldColumn) -> Bools:
        """Follow each label of the first through the rules, for as long as that narrows anything."""
        possible = {first: np.eye(len(first.labels), dtype=bool)}
        waiting = [first]
        while waiting:
            column = waiting.pop(0)
            for other, allowed in self._allowed[column].items():
                reached = possible[column].astype(np.float32) @ allowed.astype(np.float32) > 0
                if (possible.get(other, True) & ~reached).any():
                    possible[other] = reached & possible.get(other, True)
                    waiting += [other] * (other not in waiting)
        return possible.get(second, np.ones((len(first.labels), len(second.labels)), bool))


def find_rules(decisions: Mapping[str, GoldDecision], rows: int) -> Rules:
    columns, known = list(columns_of(decisions)), _Known()
    paths = list(
        filter(None, (_paths(name, decision.columns) for name, decision in decisions.items() if decision.multi_label))
    )
    for parent, child in (pair for each in paths for pair in each.pairs):
        known.add(parent, child, np.array([[True, False], [True, True]]))

    halves = np.random.default_rng(0).permutation(rows) % 2
    pairs, tried = [], 0
    for first, second in _worth_counting(columns):
        counts = counted(first, second, halves)
        whole = counts.sum(axis=0)
        flipped = counts.transpose(0, 2, 1)
        link = _best_link(first, second, whole, len(columns) ** 2)
        found = [*trials(first, second, counts), *trials(second, first, flipped)]
        tried += len(found)
        found = [each for each in found if each.chance < LEVEL]
        if found or link:
            pairs.append((information(whole), first, second, link, found))

    links: list[Link] = []
    bans: list[Ban] = []
    # A rule that holds only through a third column tells less than the two that it comes from.
    for _, first, second, link, found in sorted(pairs, key=lambda pair: (not pair[3], -round(pair[0], 9))):
        allowed = known.between(first, second)
        if link:
            by_link = link.allowed if link.parent is first else link.allowed.T
            if (allowed & ~by_link & np.outer(_seen(first), _seen(second))).any() and not _share_a_chain(links, link):
                links.append(link)
                known.add(first, second, by_link)
        elif new := _cover([each.ban for each in found if each.chance < LEVEL / tried], first, allowed):
            bans += new
            known.add(first, second, ~np.logical_or.reduce([_cells(ban, first) for ban in new]))
    schemes = [
        scheme for name, decision in decisions.items() if decision.sequences and (scheme := _scheme(name, decision))
    ]
    return Rules(*_sharing_penalties(links, bans), paths, schemes)


def _sharing_penalties(links: list[Link], bans: list[Ban]) -> tuple[list[Link], list[Ban]]:
    """Without the soft rules that have nothing left to tell."""
    rules = [Soft(link.parent, link.child, ~link.allowed, link.support) for link in links]
    rules += [Soft(ban.first, ban.second, _cells(ban, ban.first), ban.support) for ban in bans]
    soft = [at for at, rule in enumerate(rules) if rule.support.penalty]
    shares = dict(zip(soft, shares_of([rules[at] for at in soft]).tolist(), strict=True))
    supports = [rule.support._replace(share=shares.get(at, 1.0)) for at, rule in enumerate(rules)]
    links = [link._replace(support=support) for link, support in zip(links, supports, strict=False)]
    bans = [ban._replace(support=support) for ban, support in zip(bans, supports[len(links) :], strict=True)]
    return [link for link in links if _tells(link.support)], [ban for ban in bans if _tells(ban.support)]


def _tells(support: Support) -> bool:
    return support.share > _LEAST_SHARE


def _seen(column: GoldColumn) -> Bools:
    return np.bincount(column.codes + 1, minlength=len(column.labels) + 1)[1:] > 0


def _worth_counting(columns: Sequence[GoldColumn]) -> Iterator[tuple[GoldColumn, GoldColumn]]:
    """Every pair, but for those of two terms in which nothing is rare. There may be millions, so they go at once."""
    terms, others = ([each for each in columns if (each.term is None) == wanted] for wanted in (False, True))
    yield from combinations(others, 2)
    yield from ((other, term) for other in others for term in terms)
    if len(terms) < 2:
        return
    counts = np.zeros((2 * len(terms),) * 2, np.float32)
    step = max(_ROWS_AT_ONCE // len(terms), 1)
    for start in range(0, len(terms[0].codes), step):
        codes = np.column_stack([term.codes[start : start + step] for term in terms])
        marks = np.hstack([codes == 0, codes == 1]).astype(np.float32)
        counts += marks.T @ marks
    cells = counts.reshape(2, len(terms), 2, len(terms))
    expected = cells.sum(axis=0, keepdims=True) * cells.sum(axis=2, keepdims=True)
    expected /= np.maximum(cells.sum(axis=(0, 2), keepdims=True), 1)
    rare = ((cells <= 2 * MOST_BROKEN * expected) & (expected >= 2)).any(axis=(0, 2))
    yield from ((terms[first], terms[second]) for first, second in np.argwhere(np.triu(rare, 1)).tolist())


def _best_link(first: GoldColumn, second: GoldColumn, counts: Ints, tried: int) -> Link | None:
    """Between two-way columns, an implication says the same more plainly."""
    if first.term is not None or second.term is not None or max(counts.shape) < 3:
        return None
    links = filter(None, [link_of(first, second, counts, tried), link_of(second, first, counts.T, tried)])
    return min(links, key=lambda link: (round(link.parents, 2), link.support.exceptions), default=None)


def _share_a_chain(links: Sequence[Link], link: Link) -> bool:
    """Whether its parent is already above its child. What noise leaves between them is then no rule of its own."""
    above = {link.child}
    for _ in links:
        above |= {each.parent for each in links if each.child in above}
    return link.parent in above


def _cells(ban: Ban, first: GoldColumn) -> Bools:
    cells = np.zeros((len(ban.first.labels), len(ban.second.labels)), bool)
    cells[ban.label] = ban.banned
    return cells if ban.first is first else cells.T


def _cover(bans: Sequence[Ban], first: GoldColumn, allowed: Bools) -> list[Ban]:
    """Enough of one pair's bans to rule out all that they do, of what is still allowed."""

    def plainness(ban: Ban) -> tuple[bool, int, float, int]:
        negative = ban.first.term is not None and not ban.label
        return negative, -int(ban.banned.sum()), -round(ban.support.expected, 6), ban.support.rows

    ordered = sorted(bans, key=plainness)
    times = np.zeros(allowed.shape, int)
    for ban in ordered:
        times += _cells(ban, first)
    kept = []
    for ban in reversed(ordered):
        cells = _cells(ban, first)
        if (cells & allowed & (times == 1)).any():
            kept.append(ban)
        else:
            times -= cells
    return kept[::-1]


def _paths(name: str, terms: Sequence[GoldColumn]) -> TermPaths | None:
    """The rule that a term implies those that its name starts with. Only names suggest it, so every row tests it."""
    by_name, pairs = {term.term: term for term in terms}, []
    for term in terms if "`" not in name else ():
        starts = [str(term.term)[: cut.start()] for cut in _SEPARATOR.finditer(str(term.term))]
        pairs += [(by_name[start], term) for start in starts if start in by_name][-1:]
    rows = exceptions = 0
    expected = 0.0
    for parent, child in pairs:
        under = parent.codes[(child.codes == 1) & (parent.codes >= 0)]
        rows = rows + len(under)
        exceptions = exceptions + int(np.count_nonzero(under == 0))
        expected += len(under) * int((parent.codes == 0).sum()) / max(int((parent.codes >= 0).sum()), 1)
    support = Support(rows, exceptions, expected)
    # Wrong cells make more exceptions here than elsewhere, as most terms are rare.
    holds = exceptions <= 5 * MOST_BROKEN * expected and support.chance() < LEVEL
    return TermPaths(name, pairs, support) if holds else None


def _scheme(name: str, found: GoldDecision) -> Scheme | None:
    """The tagging scheme that the labels are written in, if the gold keeps it."""
    assert found.sequences
    end = len(found.labels)  # which stands for a blank, or for either end of a row
    codes = np.concatenate([[end], *(np.append(row, end) for row in found.sequences)])
    codes[codes < 0] = end
    shares = np.bincount(codes, minlength=end + 1) / len(codes)
    schemes = []
    for function in ("bio", "bioes", "iob1") if "`" not in name else ():
        try:
            tags = tagging(function, found.labels)
        except SchemaError:
            continue
        allowed = np.zeros((end + 1, end + 1), bool)
        for before, after in [*tags.pairs, *((end, tag) for tag in tags.first), *((tag, end) for tag in tags.last)]:
            allowed[before, after] = True
        allowed[end, end] = True
        broken = sum(not allowed[pair] for pair in pairwise(codes.tolist()))
        support = Support(len(codes) - 1, broken, float(shares @ ~allowed @ shares) * (len(codes) - 1))
        if broken <= MOST_BROKEN * support.expected and support.chance() < LEVEL:
            schemes.append(Scheme(name, function, support))
    return max(schemes, key=lambda scheme: scheme.support.expected, default=None)
