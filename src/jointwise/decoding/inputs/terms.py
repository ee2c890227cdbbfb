"""The terms of a multi-label hierarchy, as gold, pins and lists of scores name them."""

import warnings
from collections.abc import Collection, Mapping
from numbers import Real
from typing import Any, NamedTuple

from ...base.errors import InputError, JointwiseWarning
from ...ground.hierarchy import scored_terms, terms_of
from ...ground.problem import Layout
from ...schema.language.vocabulary import DecisionSpec
from .spelling import UNLABELLED, Spelling, is_blank, lists_names, truth_code


class TermLabels(NamedTuple):
    """Nodes, as they were given."""

    yes: set[int]
    no: set[int]
    blank: set[int]
    obsolete: set[str]  # ids that are no longer nodes

    @property
    def says_nothing(self) -> bool:
        return bool(self.blank or self.obsolete) and not (self.yes or self.no)


def term_labels(spec: DecisionSpec, entry: Any, strays: set[str] | None) -> TermLabels:
    """From a list of the terms that hold, truths by term, or a truth for every term in order.

    A name that is no term is an error, unless `strays` is there to collect such names.
    """
    entry = entry.tolist() if hasattr(entry, "tolist") else entry
    if isinstance(entry, str):
        entry = {} if is_blank(entry) else [entry]
    if not isinstance(entry, Collection):
        raise InputError(f"{spec.name} takes a list of terms, not {entry!r}")
    if not isinstance(entry, Mapping):
        if lists_names(entry) or (len(entry) != len(spec.codes) and not any(type(each) is bool for each in entry)):
            entry = {name: True for name in entry if not is_blank(name)}
        elif len(entry) == len(spec.codes):
            entry = dict(zip(spec.codes, entry, strict=True))
        else:
            raise InputError(f"{spec.name} has {len(spec.codes):,} terms, but {len(entry):,} truths; list it by name")
    found, spelling = TermLabels(set(), set(), set(), set()), Spelling.of(spec)
    by_truth = {1: found.yes, 0: found.no, None: found.blank}
    for name, value in entry.items():
        if (truth := truth_code(value)) is None and not is_blank(value):
            raise InputError(f"a label of {spec.name} is true or false, not {value!r}")
        if (label := spelling.spelt(name)) in spec.codes:
            by_truth[truth].add(spec.codes[label])
        elif is_obsolete(spec, label):
            found.obsolete.add(label)
        elif strays is None:
            raise InputError(spec.unknown(label))
        else:
            strays.add(label)
    return found


def gold_terms(layout: Layout, entry: Any, strays: set[str] | None) -> list[int]:
    """By variable. Gold is completed upward, and any other term is no, unless it is left blank."""
    spec, taxonomy = terms_of(layout)
    if is_unlabelled(entry):
        return [UNLABELLED] * len(layout.variables)
    given = term_labels(spec, entry, strays)
    if given.obsolete:
        warn_of_obsolete(spec, "gold")
    if given.says_nothing:
        return [UNLABELLED] * len(layout.variables)
    yes = taxonomy.above(given.yes)
    return [1 if node in yes else UNLABELLED if node in given.blank else 0 for node in scored_terms(layout).tolist()]


def pinned_terms(layout: Layout, entry: Any) -> list[int]:
    """By variable. A term that has no score is held to no through those below it."""
    spec, taxonomy = terms_of(layout)
    if is_unlabelled(entry):
        return [UNLABELLED] * len(layout.variables)
    nodes = scored_terms(layout).tolist()
    yes, no, _, obsolete = term_labels(spec, entry, None)
    if obsolete:
        raise InputError(f"{min(obsolete)!r} is obsolete, so it cannot be pinned")
    no |= taxonomy.below(no - set(nodes))
    for node in sorted(yes - taxonomy.above(yes.intersection(nodes))):
        raise InputError(f"{spec.label(node)!r} has no score, and no pinned term below it has; give it one")
    for node in sorted(yes & no):
        raise InputError(f"{spec.label(node)!r} is pinned to yes, and an ancestor of it to no")
    return [1 if node in yes else 0 if node in no else UNLABELLED for node in nodes]


def is_obsolete(spec: DecisionSpec, name: str) -> bool:
    return spec.terms is not None and name in spec.terms.obsolete_ids


def warn_of_obsolete(spec: DecisionSpec, what: str) -> None:
    """The text names no term, so that a run shows it once."""
    warnings.warn(
        f"terms that the ontology marks obsolete are left out of the {what} of {spec.name}", JointwiseWarning, 2
    )


def keep_highest(by_term: dict[Any, Any], term: Any, score: Any) -> None:
    """A term that is listed again has the highest of its scores. One that is no number stays, to be refused."""
    earlier = by_term.get(term)
    if earlier is None:
        by_term[term] = score
    elif _is_number(earlier) and score is not None:
        by_term[term] = max(earlier, score) if _is_number(score) else score


def _is_number(score: object) -> bool:
    return isinstance(score, Real) and not is_blank(score)


def is_unlabelled(entry: Any) -> bool:
    return (isinstance(entry, str) or not isinstance(entry, Collection)) and is_blank(entry)
