"""A pin may be a value that is not among its cell's candidates. It then joins the end of that cell's list."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from ...base.arrays import Floats
from ...engines.scores import SUM_TOLERANCE, Block
from ...ground.frame import lay_out
from ...ground.problem import Layout
from ...schema.language.vocabulary import DecisionSpec
from ...schema.model import Model
from .batch import Batch, Group
from .known import known_cells
from .labels import ExampleLabels, places_of
from .panels import all_null
from .shortlists import Candidates, OwnLabels, side_by_side
from .spelling import Spelling, is_blank


def with_pinned_values(model: Model, batch: Batch) -> Batch:
    """The batch with every pin of a `per-cell` decision among the labels of its cell."""
    if not any(model.decisions[name].per_cell for name in batch.pins):
        return batch
    return replace(batch, groups=[part for group in batch.groups for part in _split(model, batch, group)])


def _split(model: Model, batch: Batch, group: Group) -> Iterator[Group]:
    """A group of its own for each example that gains a label, and one for all the others."""
    layouts, _ = lay_out(model, group.shape)
    unchanged = []
    for member, row in enumerate(group.rows.tolist()):
        longer = {}
        for name in (name for name in batch.pins if model.decisions[name].per_cell):
            own = OwnLabels(group.labels[name][member].cells or (), group.blocks[name].values[member])
            if lists := _with_pins(model.decisions[name], layouts[name], own, batch.pins[name][row]):
                longer[name] = lists
        if longer:
            yield _alone(model, group.take(np.array([member])), longer)
        else:
            unchanged.append(member)
    if unchanged:
        yield group.take(np.array(unchanged))


def _with_pins(spec: DecisionSpec, layout: Layout, own: OwnLabels, pins: object) -> OwnLabels | None:
    """None if the cells have all their pins already."""
    if spec.models:
        return _of_each_model(spec, layout, own, pins)
    by_cell: list[Candidates] = []
    has_grown = False
    for names, numbers, pin in zip(own.shortlists, own.values, known_cells(spec.name, layout, pins), strict=True):
        length = max((place + 1 for place, name in enumerate(names) if name is not None), default=0)
        codes = {name: code for code, name in enumerate(names) if name is not None}
        if is_blank(pin) or Spelling(codes, None).spelt(pin) in codes:
            by_cell.append((names[:length], numbers[:length].tolist()))
        else:
            by_cell.append(
                ((*names[:length], str(pin)), [*numbers[:length].tolist(), _score_of_unlisted(spec, numbers)])
            )
            has_grown = True
    return side_by_side(spec, by_cell) if has_grown else None


def _of_each_model(spec: DecisionSpec, layout: Layout, own: OwnLabels, pins: object) -> OwnLabels | None:
    joined = None
    for source in spec.models:
        longer = _with_pins(source, layout, OwnLabels(own.shortlists, own.values[source.name]), pins)  # type: ignore[call-overload]
        if longer is None:
            return None
        joined = joined or OwnLabels(longer.shortlists, all_null(spec, longer.values.shape))
        joined.values[source.name] = longer.values  # type: ignore[call-overload]
    return joined


def _score_of_unlisted(spec: DecisionSpec, numbers: Floats) -> float:
    """No more than the least listed label has. It only shifts the objective, since the cell has no choice."""
    listed = numbers[numbers > -np.inf]
    if spec.input != "probabilities":
        return float(listed.min()) if len(listed) else 0.0
    # A list that sums to 1 still has the room that rounding is allowed.
    room = np.clip(1 + SUM_TOLERANCE / 2 - listed.sum(), 0, 1)
    return float(listed.min(initial=room))


def _widen_tables(model: Model, group: Group, decision: str, width: int) -> None:
    """Make room in the factors' tables for a decision's longer lists."""
    for name, factor in model.factors.items():
        tables, decisions = group.factors[name], [cell.decision for cell in factor.cells]
        if decision in decisions and tables.size:
            sizes = [
                2 if model.decisions[each].multi_label else group.blocks[each].values.shape[2] for each in decisions
            ]
            room = [(0, width - size if each == decision else 0) for each, size in zip(decisions, sizes, strict=True)]
            wider = np.pad(tables.reshape(*tables.shape[:2], *sizes), [(0, 0), (0, 0), *room])
            group.factors[name] = wider.reshape(*tables.shape[:2], -1)


def _alone(model: Model, group: Group, longer: dict[str, OwnLabels]) -> Group:
    """The group of one example with these lists. No other shares its shape, so that has every label's own text."""
    group.given_lists = {}
    for name, own in longer.items():
        width = len(own.shortlists[0])
        _widen_tables(model, group, name, width)
        given = group.labels[name][0].cells or ()
        group.given_lists[name] = tuple((*labels, *[None] * (width - len(labels))) for labels in given)
        group.blocks[name] = Block(own.values[None])
        group.labels[name] = [ExampleLabels(places_of(own.shortlists), None, own.shortlists)]
    own_labels = {name: example for name, (example,) in group.labels.items()}
    by_decision = zip(model.decisions, group.shape.labels, strict=True)
    labels = tuple(own_labels[name].names if name in own_labels else declared for name, declared in by_decision)
    shortlists = tuple((name, example.cells) for name, example in own_labels.items() if example.cells is not None)
    return replace(group, shape=group.shape._replace(labels=labels, shortlists=shortlists))
