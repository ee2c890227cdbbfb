"""Match the names that scores go by, and those of their columns, to the schema's; and key per-example labels."""

import functools
from collections.abc import Container, Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from ...base.arrays import Ints
from ...base.errors import InputError, first_repeat, listing, unknown
from ...base.names import folded, in_id_order, respelt
from ...ground.problem import LabelLists, Shortlists
from ...schema.language.vocabulary import DecisionSpec
from ...schema.model import Model


class ColumnOrder(NamedTuple):
    """This says which declared label each of the caller's columns holds."""

    labels: tuple[str, ...] | None  # the declared labels and a none label that no path needs; None without that
    codes: Ints | None  # the label of each column; None if they are in order


_AS_DECLARED = ColumnOrder(None, None)


class ExampleLabels(NamedTuple):
    """One example's labels for one decision."""

    names: tuple[str, ...]  # in the order of their codes
    columns: tuple[int, ...] | None  # where each stands in the example's own order; None if that is the same
    cells: Shortlists | None = None  # if each cell has its own labels; `names` then only names their places

    @property
    def label_lists(self) -> LabelLists:
        return [self.names] if self.cells is None else self.cells

    def as_given(self) -> tuple[str, ...]:
        return (
            self.names
            if self.columns is None
            else tuple(name for _, name in sorted(zip(self.columns, self.names, strict=True)))
        )


def label_names(names: object, decision: str) -> tuple[str, ...]:
    if hasattr(names, "tolist"):
        names = names.tolist()
    if isinstance(names, Mapping) and next(iter(names.values()), None) is not None:
        names = in_id_order(names) or names
    if isinstance(names, str | bytes | set) or not isinstance(names, Iterable):
        raise InputError(f"the labels of {decision} must be a list")
    texts = tuple(map(str, names))
    if len(set(texts)) < len(texts):
        raise InputError(f"{decision} has the label {first_repeat(texts)!r} twice")
    return texts


def declared_names(spec: DecisionSpec, names: tuple[str, ...]) -> tuple[str, ...]:
    """The different labels that these different names stand for. A level may have a none label that no path needs."""
    if all(map(spec.codes.__contains__, names)):
        return names
    spelt = spec.spelt(names)
    spelt = respelt(spelt, [spec.none]) if spec.none and folded(spec.none) not in spec.spellings else spelt
    for name in spelt:
        if name not in spec.codes and name != spec.none:
            given = set(spelt)
            raise InputError(spec.unknown(name, (label for label in spec.codes if label not in given)))
    if repeated := first_repeat(spelt):
        shared = spec.nodes and list(spec.nodes.labels.values()).count(repeated) > 1
        advice = "; to give namesakes a label each, write `output: path` in the hierarchy" if shared else ""
        raise InputError(f"{spec.name} has the label {repeated!r} twice{advice}")
    return tuple(spelt)


def narrowed(spec: DecisionSpec, names: tuple[str, ...]) -> DecisionSpec:
    """What to match a cell's own keys against, when its numbers are wanted in the order of `names`."""
    return spec if names is spec.labels and not spec.none else DecisionSpec(spec.name, names, nodes=spec.nodes)


def match_columns(spec: DecisionSpec, names: tuple[str, ...], partial: bool = False) -> ColumnOrder:
    """Find the declared label of each column. Only if `partial` may labels be left out."""
    if names is spec.labels or names == spec.labels:
        return _AS_DECLARED
    codes, labels, names = spec.codes, None, declared_names(spec, names)
    if spec.none and spec.none not in codes and spec.none in names:
        codes = {**codes, spec.none: len(codes)}
        labels = tuple(codes)
    given = set(names)
    lacking = (label for label in codes if label not in given)
    if len(given) < len(codes) and not partial:
        raise InputError(f"{spec.name} has no score for {listing(lacking)}")
    return ColumnOrder(labels, np.array([codes[name] for name in names], int))


class Keyed(NamedTuple):
    """One example's labels for one decision, as grounding sees them and as they really are."""

    labels: tuple[str, ...]
    real: ExampleLabels
    shortlists: Shortlists | None = None


def places_of(shortlists: Shortlists) -> tuple[str, ...]:
    """Names for the places in the lists of a `per-cell` decision."""
    return tuple(_stand_ins(len(shortlists[0]) if shortlists else 1))


class LabelKeys:
    """Lets examples with other labels share a plan: those that rules name go first, and the rest lose their text."""

    def __init__(self, model: Model) -> None:
        usages = [part.usage for part in model.parts]
        compared = {name for usage in usages if usage.compares_decisions for name in usage.decisions}
        self._compared = compared
        self.named = {label for usage in usages for label in usage.literals}
        self.named |= {label for name in compared for label in model.decisions[name].codes}
        # Any label of these may matter to a rule.
        self._verbatim = {name for name, spec in model.decisions.items() if spec.multi_label}
        for usage in usages:
            self._verbatim |= (
                model.decisions.keys() if usage.lists_labels else usage.decisions if usage.computes_labels else set()
            )
        self._verbatim |= {name for rule in model.across for name in rule.spec.usage.decisions}
        if self._verbatim & compared:
            self._verbatim |= compared
        self._in_factors = {cell.decision for factor in model.factors.values() for cell in factor.cells}

    def of(self, labels: Mapping[str, tuple[str, ...]], shortlists: Mapping[str, Shortlists]) -> dict[str, Keyed]:
        """For each decision of one example that has its own labels, or whose cells have theirs."""
        keys = {}
        shared: dict[str, str] = {}
        for decision, names in labels.items():
            real = ExampleLabels(names, None)
            if decision in self._verbatim:
                keys[decision] = Keyed(names, real)
                continue
            named = sorted(self.named.intersection(names))
            if decision not in self._in_factors and list(names[: len(named)]) != named:
                columns = (*map(names.index, named), *(at for at, name in enumerate(names) if name not in named))
                real = ExampleLabels(tuple([names[at] for at in columns]), columns)
            if decision in self._compared or decision in self._in_factors:
                stand_ins = shared if decision in self._compared else {}
                key = tuple(n if n in named else stand_ins.setdefault(n, f"\0{len(stand_ins)}") for n in real.names)
            else:
                key = (*named, *_stand_ins(len(names) - len(named)))
            keys[decision] = Keyed(key, real)
        for decision, cells in shortlists.items():
            places = places_of(cells)
            stand_ins = shared if decision in self._compared else {}
            seen = cells if decision in self._verbatim else self._without_text(cells, stand_ins)
            keys[decision] = Keyed(places, ExampleLabels(places, None, cells), seen)
        return keys

    def _without_text(self, cells: Shortlists, stand_ins: dict[str, str]) -> Shortlists:
        """With a stand-in for each label that no rule names. Equal labels keep equal stand-ins."""

        def key(label: str | None) -> str | None:
            if label is None or label in self.named:
                return label
            return stand_ins.setdefault(label, f"\0{len(stand_ins)}")

        return tuple(tuple(map(key, labels)) for labels in cells)


def shortlists_of(keyed: Mapping[str, Keyed]) -> tuple[tuple[str, Shortlists], ...]:
    """As a shape has them."""
    return tuple((name, each.shortlists) for name, each in keyed.items() if each.shortlists is not None)


def _stand_ins(count: int) -> Sequence[str]:
    return _pool_of_stand_ins(count.bit_length())[:count]


@functools.cache  # by powers of two, so all the pools together are at most twice the largest
def _pool_of_stand_ins(bits: int) -> Sequence[str]:
    return tuple(f"\0{number}" for number in range(1 << bits))


def check_names(model: Model, scores: Mapping[str, object]) -> None:
    for name in scores:
        if name not in model.sources and name not in model.factors:
            raise InputError(complaint_of_name(model, name))
    if len(scores) < len(model.sources) + len(model.factors):
        lacking = [*without_scores(model, scores), *(name for name in model.factors if name not in scores)]
        if lacking:
            raise InputError(f"there are no scores for {listing(lacking)}")


def without_scores(model: Model, given: Container[str]) -> list[str]:
    """For each decision that has no source among these names, the name of its first. One of several is enough."""
    lacking = (spec for spec in model.scored.values() if not any(source.name in given for source in spec.sources))
    return [spec.sources[0].name for spec in lacking]


def complaint_of_name(model: Model, name: object) -> str:
    """Why scores cannot go by this name."""
    refuse_unknown_model(model, name)
    if name not in model.decisions:
        return unknown("decision", name, [*model.sources, *model.factors])
    models = model.decisions[str(name)].models
    if models:
        return f"{name} has several models, so its scores are called {', '.join(each.name for each in models)}"
    return f"{name} has no model, so it takes no scores"


def refuse_unknown_model(model: Model, name: object) -> None:
    """A model that is absent is no error, so one whose name is mistyped must not pass for that."""
    text = str(name)
    if text in model.decisions or any(text == each or text.startswith(f"{each}.") for each in model.sources):
        return
    for spec in model.panels.values():
        if spec.models and text.startswith(f"{spec.name}."):
            known = ", ".join(repr(source.model_name) for source in spec.models)
            raise InputError(f"{text!r} names no model of {spec.name}, whose models are {known}")
