"""Write what was found as a schema that a person would be glad to edit. No comment holds any of the user's text."""

import keyword
import re
import textwrap
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from .evidence import Ban, Link, Support
from .gold import GoldColumn, GoldDecision
from .search import Rules

_PLAIN = re.compile(r"[A-Za-z][A-Za-z0-9_./-]*( [A-Za-z0-9_./-]+)*")
_YAML_WORDS = {"y", "n", "yes", "no", "on", "off", "true", "false", "null"}
_WIDTH = 116


def _quoted(text: str) -> str:
    """In double quotes, with the escapes that YAML and the rule language have in common."""
    escaped = (each if each.isprintable() else ascii(each)[1:-1] for each in re.sub(r'(["\\])', r"\\\1", text))
    return f'"{"".join(escaped)}"'


def _scalar(text: str) -> str:
    return text if _PLAIN.fullmatch(text) and text.lower() not in _YAML_WORDS else _quoted(text)


def _expression(text: str) -> str:
    if not text.isprintable():
        return _quoted(text)
    is_plain = re.match(r"[A-Za-z(]", text) and not re.search(r": | #|:$", text)
    return text if is_plain else "'" + text.replace("'", "''") + "'"


def _name(decision: str) -> str:
    return decision if decision.isidentifier() and not keyword.iskeyword(decision) else f"`{decision}`"


def _list(key: str, labels: Iterable[str]) -> Iterator[str]:
    """`key` is the start of the line, with its indent."""
    line = f"{key} ["
    indent = " " * (len(key) - len(key.lstrip()) + 2)
    for at, item in enumerate(map(_scalar, labels)):
        if at and len(line) + len(item) > _WIDTH:
            yield line + ","
            line = indent + item
        else:
            line += ", " * bool(at) + item
    yield line + "]"


def _models(key: str, inputs: Mapping[str, str]) -> Iterator[str]:
    """`key` is the start of the first line, with its indent."""
    if inputs:
        indent = " " * (len(key) - len(key.lstrip()) + 2)
        yield key
        yield from (f"{indent}{_scalar(name)}: {{input: {kind}}}" for name, kind in inputs.items())


def _comment(support: Support, unit: str = "rows") -> str:
    broken = (
        f"{support.exceptions:,} exception{'s' * (support.exceptions > 1)}" if support.exceptions else "no exception"
    )
    return f"# support: {support.rows:,} {unit}, with {broken}; chance would give {support.expected:,.0f}"


def _rule(support: Support, keys: Mapping[str, str], unit: str = "rows") -> Iterator[str]:
    yield (
        "  " + _comment(support, unit) + " (too few for a hard rule)" * bool(support.penalty and not support.exceptions)
    )
    for at, (key, text) in enumerate(keys.items()):
        yield f"  {' ' if at else '-'} {key}: {_expression(text)}"
    if support.penalty:
        yield f"    penalty: {support.penalty}"


def _holds(column: GoldColumn, labels: Any) -> str:
    """The condition that the column has one of the labels that are marked."""
    name = _name(column.decision)
    if column.term is not None:
        return "not " * (not labels[1]) + f"{name}[{_quoted(column.term)}]"
    inside = 2 * labels.sum() <= len(labels)
    listed = [_quoted(column.labels[code]) for code in np.flatnonzero(labels == inside)]
    if len(listed) == 1:
        return f"{name} {'==' if inside else '!='} {listed[0]}"
    return f"{name} {'in' if inside else 'not in'} ({', '.join(listed)})"


def _ban_rules(bans: Sequence[Ban]) -> Iterator[str]:
    for terms, members in _exclusive_sets(bans):
        bans = [ban for ban in bans if not any(ban is member for member in members)]
        rows = int(np.count_nonzero(np.logical_or.reduce([term.codes == 1 for term in terms])))
        support = Support(rows, 0, min(sum(member.support.expected for member in members), rows))
        yield from _rule(support, {"then": f"sum([{', '.join(_holds(term, (False, True)) for term in terms)}]) <= 1"})
    for first, label, second, banned, support in bans:
        premise = _holds(first, np.arange(len(first.labels)) == label)
        yield from _rule(support, {"if": premise, "then": _holds(second, ~banned)})


def _exclusive_sets(bans: Sequence[Ban]) -> Iterator[tuple[list[GoldColumn], list[Ban]]]:
    """Three terms or more of which no two are ever true together, with the bans that say so."""
    rivals: dict[GoldColumn, dict[GoldColumn, Ban]] = defaultdict(dict)
    for ban in bans:
        if None not in (ban.first.term, ban.second.term) and ban.label and ban.banned[1] and not ban.support.exceptions:
            rivals[ban.first][ban.second] = rivals[ban.second][ban.first] = ban
    for start in list(rivals):
        terms = [start]
        for other in rivals[start]:
            terms += [other] * all(other in rivals[term] for term in terms)
        if len(terms) > 2:
            yield terms, [rivals[term].pop(other) for term in terms for other in terms if other is not term]


def _chains(links: Sequence[Link]) -> Iterator[list[Link]]:
    """Each run of links from a level down, the longest first."""
    chains = [[link] for link in links]
    for chain in chains:
        below = (link for link in links if link.parent is chain[-1].child)
        chains += [[*chain, link] for link in below if all(link.child is not each.parent for each in chain)]
    yield from sorted(chains, key=lambda chain: (-len(chain), -len(chain[-1].child.labels)))


def _hierarchy(chain: Sequence[Link], decisions: Mapping[str, GoldDecision]) -> list[str] | None:
    """None unless a hierarchy would give each level just the labels that it has."""
    levels = [chain[0].parent, *(link.child for link in chain)]
    nones = {link.child.labels[link.none] for link in chain if link.none is not None} or {"None"}
    none = min(nones)
    # A blank below a label that has children may be a stop, and a label with no gold may be a leaf.
    open_ended = [
        link.stops_early
        or (link.edges[link.parent.codes[(link.child.codes < 0) & (link.parent.codes >= 0)]].any()
            and (link.none is not None or not decisions[link.child.decision].from_scores))
        or (link.none is not None and link.allowed[:, link.none][link.edges.any(axis=1)].any())
        for link in chain
    ]  # fmt: skip
    ended = False
    for link in chain:
        parents = np.array([label != none for label in link.parent.labels])
        ended = ended or any(open_ended) or not link.edges[parents].any(axis=1).all()
        blank = (link.child.codes < 0).any() and not decisions[link.child.decision].from_scores
        real = np.arange(len(link.child.labels)) != link.none
        if (ended and link.none is None and not blank) or not link.edges[parents][:, real].any(axis=0).all():
            return None
        if link.none is None and none in link.child.labels:
            return None
    if len(nones) > 1 or none in levels[0].labels:
        return None

    def branch(depth: int, labels: Iterable[int]) -> Iterator[str]:
        for code in labels:
            key = f"{'  ' * (depth + 2)}{_scalar(levels[depth].labels[code])}:"
            below = chain[depth].edges[code].nonzero()[0]
            if depth + 1 < len(chain) and chain[depth + 1].edges[below].any():
                yield key
                yield from branch(depth + 1, below)
            else:
                yield from _list(key, (levels[depth + 1].labels[child] for child in below))

    models = [
        line
        for level in levels
        for line in _models(f"    {_scalar(level.decision)}:", decisions[level.decision].models)
    ]
    return [
        "hierarchy:",
        *(f"  {_comment(link.support)} (level {level})" for level, link in enumerate(chain, 2)),
        *_list("  levels:", (level.decision for level in levels)),
        f"  stop: {'anywhere' if any(open_ended) else 'leaf'}",
        *[f"  none: {_scalar(none)}"] * (none != "None"),
        *["  models:"] * bool(models),
        *models,
        "  tree:",
        *branch(0, range(len(levels[0].labels))),
    ]


class _TableLines:
    """These are the lines of the schema's tables, each under a name that is free."""

    def __init__(self, taken: Iterable[str]) -> None:
        self.lines: list[str] = []
        self._taken = set(taken)

    def free_name(self, wanted: str) -> str:
        name = re.sub(r"\W+|^(?=\d)", "_", wanted, flags=re.ASCII)
        while name in self._taken:
            name += "_"
        self._taken.add(name)
        return name

    def add(self, wanted: str, columns: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
        name = self.free_name(wanted)
        self.lines.append(f"  {name}:")
        for row in rows:
            cells = (f"{_scalar(column)}: {_scalar(cell)}" for column, cell in zip(columns, row, strict=True))
            self.lines.append(f"    - {{{', '.join(cells)}}}")
        return name


def schema_text(decisions: Mapping[str, GoldDecision], rules: Rules, rows: int) -> str:
    hard = [link for link in rules.links if not link.support.exceptions]
    # Between two labels that pair off, neither is above the other.
    nested = [link for link in hard if link.none is not None or link.edges.sum(axis=1).max() > 1]
    written = ((chain, _hierarchy(chain, decisions)) for chain in _chains(nested))
    chain, hierarchy = next(((chain, lines) for chain, lines in written if lines), ([], []))
    levels = {column.decision for link in chain for column in (link.parent, link.child)}

    tables, declared = _TableLines(decisions), []
    lines: list[str] = []
    for name, found in decisions.items():
        if name not in levels:
            declared += [f"  {_scalar(name)}:", *["    kind: multi-label"] * found.multi_label]
            declared += [f"    over: [{tables.free_name(name + '_position')}]"] if found.sequences else []
            declared += _list("    labels:", found.labels) if found.labels else ["    labels: per-example"]
            declared += _models("    models:", found.models)
    for link in (link for link in rules.links if not any(link is each for each in chain)):
        parent, child = link.parent, link.child
        pairs = ((parent.labels[above], child.labels[below]) for above, below in np.argwhere(link.allowed).tolist())
        table = tables.add(f"{child.decision}_under_{parent.decision}", (parent.decision, child.decision), pairs)
        lines += _rule(link.support, {"then": f"({_name(parent.decision)}, {_name(child.decision)}) in {table}"})
    for name, edges, support in rules.paths:
        terms = ((str(parent.term), str(child.term)) for parent, child in edges)
        table = tables.add(f"{name}_edges", ("parent", "child"), terms)
        row = tables.free_name("e")
        keys = {"for": f"{row} in {table}", "if": f"{_name(name)}[{row}.child]", "then": f"{_name(name)}[{row}.parent]"}
        lines += _rule(support, keys, "true labels")
    for name, function, support in rules.schemes:
        lines += _rule(support, {"then": f"{function}({_name(name)})"}, "steps")
    lines += _ban_rules(rules.bans)

    note = (
        f"Suggested from {rows:,} rows of gold. Each rule held on rows that did not suggest it; one with exceptions is "
        "soft. Scores are taken to be probabilities: for others, add `input: logits` or `input: scores`."
    )
    sections = {"decisions": declared, "tables": tables.lines, "rules": lines}
    parts = [*(f"# {line}" for line in textwrap.wrap(note, _WIDTH)), "version: 1", *hierarchy]
    parts += [line for key, section in sections.items() if section for line in (f"{key}:", *section)]
    return "\n".join([*parts, *["# The gold bears out no rule."] * (not lines and not hierarchy)]) + "\n"
