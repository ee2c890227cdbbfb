"""Turn the codes of a decoded batch back into the user's labels, shapes and rules."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from ..base.arrays import Array, Bools, Floats, Ints
from ..ground.check import breaches
from ..ground.hierarchy import scored_terms
from ..ground.problem import INFEASIBLE, LENGTH, Family, LabelLists, Layout, Problem, Shape, cell_name
from ..schema.language.vocabulary import DecisionSpec
from ..schema.taxonomy.graph import Sparse
from .decoded import COMPLETE, Decoded
from .inputs.batch import Batch
from .inputs.skips import Skips
from .levels import IMPLIED, Scored, gathered, unscored_ancestors, with_implied
from .withholding import as_if_withheld_were_yes

_NO_YES = np.array([False, True, None], object)
_WITHHELD = object()  # a label that is listed with None, where one that has no score is left out


@dataclass(frozen=True)
class BrokenRule:
    """One instance of a soft rule that an answer breaks: the rule's name, its loop variables, and the penalty paid."""

    rule: str
    at: dict[str, Any]
    cost: float


def cell_codes(part: Decoded, name: str) -> Ints:
    """A decision's codes as [example, *grid], with -1 where there is no cell, no answer or no label."""
    layout, codes = part.layouts[name], _codes_with_other(part, name)
    return np.where(codes == layout.other, -1, codes) if layout.open else codes


def _codes_with_other(part: Decoded, name: str) -> Ints:
    layout = part.layouts[name]
    codes = part.answers.codes[:, layout.cells]
    if layout.spec and layout.spec.terms and not (layout.labels is layout.spec.labels and layout.present is None):
        every = (
            np.where(part.answers.status < INFEASIBLE, 0, -1)
            .astype(np.int32)[:, None]
            .repeat(len(layout.spec.terms), 1)
        )
        yes = terms_that_hold([replace(part, rows=np.arange(len(codes)))], layout.spec)
        every[yes.rows, yes.nodes] = 1
        if COMPLETE in part.by_variable:
            every[withheld_terms([replace(part, rows=np.arange(len(codes)))], layout.spec)[:2]] = -1
        return every
    if layout.spare > 1:
        codes = np.maximum(codes, -1)
    if layout.present is not None:
        whole = np.full((len(codes), math.prod(layout.grid)), -1, np.int32)
        whole[:, layout.present] = codes
        codes = whole
    return codes.reshape(len(codes), *layout.grid)


def terms_that_hold(parts: Sequence[Decoded], spec: DecisionSpec) -> Sparse:
    """For a multi-label hierarchy, those that are chosen and those that they imply, in order of row and term."""
    assert spec.terms
    layouts = (part.layouts[spec.name] for part in parts)
    groups = (
        Scored(p.rows, layout, p.answers.codes[:, layout.cells]) for p, layout in zip(parts, layouts, strict=True)
    )
    return with_implied(spec.terms, gathered(groups))


def withheld_terms(parts: Sequence[Decoded], spec: DecisionSpec) -> Sparse:
    """For a multi-label hierarchy, those that are withheld, and the unscored ones that rest on them alone."""
    doubted = terms_that_hold([as_if_withheld_were_yes(part) for part in parts if COMPLETE in part.by_variable], spec)
    if not len(doubted.rows):
        return doubted
    given = gathered(Scored(p.rows, layout := p.layouts[spec.name], p.answers.codes[:, layout.cells]) for p in parts)
    yes, width = terms_that_hold(parts, spec), len(spec.codes)
    settled = np.append(yes.rows * width + yes.nodes, (given.rows * width + given.nodes)[given.values >= 0])
    kept = ~np.isin(doubted.rows * width + doubted.nodes, settled)
    return Sparse(*(each[kept] for each in doubted))


def withheld_cells(part: Decoded, name: str) -> Bools:
    """As [example, *grid]."""
    marks: Bools = (cell_codes(part, name) < 0) & (_codes_with_other(part.complete(), name) >= 0)
    return marks


def term_marginals(parts: Sequence[Decoded], spec: DecisionSpec) -> Sparse:
    """For a multi-label hierarchy, those of the scored terms and their ancestors. All others are 0."""
    found = [gathered(Scored(p.rows, p.layouts[spec.name], p.marginals[spec.name][:, :, 1]) for p in parts)]
    for part in (part for part in parts if IMPLIED in part.marginals):
        nodes = unscored_ancestors(part.layouts[spec.name])
        found.append(
            Sparse(part.rows.repeat(len(nodes)), np.tile(nodes, len(part.rows)), part.marginals[IMPLIED].ravel())
        )
    return Sparse(*map(np.concatenate, zip(*found, strict=True)))


def as_matrix(entries: Sparse, size: int, spec: DecisionSpec) -> Any:
    from scipy.sparse import csr_array

    return csr_array((entries.values, (entries.rows, entries.nodes)), shape=(size, len(spec.codes)))


def user_codes(part: Decoded, name: str) -> Ints:
    """As `cell_codes`, but counting per-example labels in each example's own order, or each cell's."""
    codes = cell_codes(part, name).copy()
    for member, example_labels in enumerate(part.labels.get(name, ())):
        if example_labels.columns is not None:
            codes[member] = np.array([*example_labels.columns, -1])[codes[member]]
    return codes


def cell_labels(part: Decoded, name: str) -> Array:
    """A decision's labels as objects [example, *grid]: text, or True and False, and None for no label."""
    layout, codes = part.layouts[name], cell_codes(part, name)
    if layout.multi_label:
        return _NO_YES[codes]
    if name not in part.labels:
        return np.array([*layout.labels, None], object)[codes]
    if layout.shortlists is not None:
        return _own_labels(part, name, codes)
    names = np.array([(*labels.names, None) for labels in part.labels[name]], object)
    return np.take_along_axis(names, codes.reshape(len(codes), -1), axis=1).reshape(codes.shape)


def own_lists(part: Decoded, name: str) -> Array:
    """For a `per-cell` decision, the labels as objects [example, *grid, place], with None where there is none."""
    layout = part.layouts[name]
    lists = np.full((len(part.rows), math.prod(layout.grid), len(layout.labels)), None)
    there = slice(None) if layout.present is None else layout.present
    for example_lists, example_labels in zip(lists, part.labels[name], strict=True):
        if example_labels.cells:
            example_lists[there] = example_labels.cells
    return lists.reshape(len(lists), *layout.grid, len(layout.labels))


def _own_labels(part: Decoded, name: str, codes: Ints) -> Array:
    chosen = np.take_along_axis(own_lists(part, name), np.maximum(codes, 0)[..., None], axis=-1)[..., 0]
    return np.where(codes >= 0, chosen, np.array(None))


def padded(parts: Sequence[Decoded], values: Callable[[Decoded], Array], shape: tuple[int, ...], fill: Array) -> Array:
    """The groups' values in one array of this shape, in the order of the batch."""
    within = tuple(map(slice, shape))  # a padded problem may be wider than the batch
    if len(parts) == 1 and (only := values(parts[0])[within]).shape == shape:
        return np.ascontiguousarray(only)
    whole = np.full(shape, fill)
    for part in parts:
        found = values(part)[within]
        index: tuple[Any, ...] = part.rows, *map(slice, found.shape[1:])
        whole[index] = found
    return whole


def unpadded(parts: Sequence[Decoded], values: Callable[[Decoded], Array]) -> list[Array]:
    """Each example's own values, in the order of the batch."""
    by_row = {row: value for part in parts for row, value in zip(part.rows.tolist(), values(part), strict=True)}
    return [by_row[row] for row in range(len(by_row))]


def nested_labels(parts: Sequence[Decoded], name: str, size: int, skips: Skips | None = None) -> list[Any]:
    """Each example's labels as nested lists, ending in {label: bool} if multi-label. None if it has no answer."""
    nested: list[Any] = [None] * size
    if parts and (spec := parts[0].layouts[name].spec) and spec.terms:
        return _nested_terms(parts, spec, nested)
    for part in parts:
        layout = part.layouts[name]
        named = cell_labels(part, name)
        if layout.multi_label and COMPLETE in part.by_variable:
            named[withheld_cells(part, name)] = _WITHHELD
        if skips and layout.grid:
            placed = zip(part.rows, skips.placed(name, named, part.rows, np.array(None)), strict=True)
            cells = [skips.cut(name, row, row_labels).tolist() for row, row_labels in placed]
        else:
            cells = named.tolist()
        found = zip(part.rows.tolist(), part.answers.status.tolist(), cells, strict=True)
        for member, (row, status, labels) in enumerate(found):
            if status < INFEASIBLE:
                names = part.labels[name][member].names if name in part.labels else layout.labels
                nested[row] = _by_label(labels, names, len(layout.grid) - 1) if layout.multi_label else labels
    return nested


def _nested_terms(parts: Sequence[Decoded], spec: DecisionSpec, nested: list[Any]) -> list[Any]:
    """The terms that are scored, and those that are implied."""
    for part in parts:
        scored = list(map(spec.label, scored_terms(part.layouts[spec.name]).tolist()))
        for row in part.rows[part.answers.status < INFEASIBLE].tolist():
            nested[row] = dict.fromkeys(scored, False)
    for truth, terms in (True, terms_that_hold(parts, spec)), (None, withheld_terms(parts, spec)):
        for row, node in zip(terms.rows.tolist(), terms.nodes.tolist(), strict=True):
            nested[row][spec.label(node)] = truth
    return nested


def _by_label(truths: list[Any], names: tuple[str, ...], depth: int) -> object:
    if depth:
        return [_by_label(inner, names, depth - 1) for inner in truths]
    pairs = zip(names, truths, strict=True)
    scored = {name: None if truth is _WITHHELD else truth for name, truth in pairs if truth is not None}
    return scored if scored or not names else None


def variable_names(
    layouts: Mapping[str, Layout], labels: Mapping[str, LabelLists], skips: Skips | None = None, example: int = 0
) -> tuple[list[str], list[Sequence[Any]]]:
    """Each variable's name, as in the columns of the output, and its labels."""
    names: list[str] = []
    options: list[Sequence[Any]] = []
    for decision, layout in layouts.items():
        indices = layout.indices(labels[decision])
        names += [cell_name(decision, skips.index(decision, example, at) if skips else at) for at in indices]
        options += layout.options(labels[decision])
    return names, options


def breaches_of(problem: Problem, families: Sequence[Family], codes: Ints) -> Iterator[tuple[int, dict[str, Any]]]:
    """Each instance that each example breaks, in the order of the rules. A hard one has no cost."""
    costs: dict[tuple[int, int, int], float | None] = {}
    for family in families:
        times, number = breaches(family, codes), problem.rules.index(family.rule)
        for example, member in np.argwhere(times).tolist():
            key = example, number, int(family.bindings[member])
            cost = None if family.penalties is None else float(times[example, member] * family.penalties[member])
            costs[key] = cost and cost + (costs.get(key) or 0)
    for example, number, binding in sorted(costs):
        rule = problem.rules[number]
        values = (dict(value) if isinstance(value, dict) else value for value in rule.bindings[binding])
        at = {name: value for name, value in zip(rule.loop_names, values, strict=True) if name != LENGTH}
        yield example, {"rule": rule.name, "at": at, "cost": costs[example, number, binding]}


def broken_at(problem: Problem, codes: Ints, variable: int | None = None) -> list[dict[str, Any]]:
    """The instances that one example's labels break; with `variable`, only those that read it."""
    families = problem.families
    if variable is not None:
        families = [
            family.only(reads) for family in families if (reads := (family.variables == variable).any(axis=1)).any()
        ]
    return [instance for _, instance in breaches_of(problem, families, codes[None])]


def broken_rules(parts: Sequence[Decoded], size: int, problem_of: Callable[[Shape], Problem]) -> list[list[BrokenRule]]:
    broken: list[list[BrokenRule]] = [[] for _ in range(size)]
    for part in map(Decoded.complete, parts):
        problem, answered = problem_of(part.shape), part.answers.status < INFEASIBLE
        rows, soft = part.rows[answered].tolist(), [each for each in problem.families if each.penalties is not None]
        for example, instance in breaches_of(problem, soft, part.answers.codes[answered] % problem.sizes):
            broken[rows[example]].append(BrokenRule(**instance))
        for row, across in zip(part.rows.tolist(), part.measures.get("paid", ()), strict=False):
            broken[row] += [BrokenRule(each["rule"], each["group"] | each["at"], each["cost"]) for each in across or ()]
    return broken


def cell_marginals(part: Decoded, name: str, columns: Ints | None) -> Floats:
    """A decision's marginals as [example, *axes, label], in the user's order of labels, with 0 for missing cells."""
    layout, marginals = part.layouts[name], part.marginals[name]
    if layout.spec and layout.spec.terms:
        entries = term_marginals([replace(part, rows=np.arange(len(marginals)))], layout.spec)
        matrix = as_matrix(entries, len(marginals), layout.spec)
        dense: Floats = (matrix if columns is None else matrix[:, columns]).toarray()
        return dense
    marginals = marginals[:, :, 1:] if layout.multi_label else marginals
    if layout.present is not None:
        whole = np.zeros((len(marginals), math.prod(layout.grid), marginals.shape[2]), marginals.dtype)
        whole[:, layout.present] = marginals
        marginals = whole
    marginals = marginals.reshape(len(marginals), *layout.grid, *marginals.shape[2:][: not layout.multi_label])
    if any(labels.columns for labels in part.labels.get(name, ())):
        with_labels = zip(marginals, part.labels[name], strict=True)
        return np.array(
            [row[..., np.argsort(labels.columns or range(len(labels.names)))] for row, labels in with_labels]
        )
    return marginals if columns is None else marginals[..., columns]


def batch_marginals(batch: Batch, parts: Sequence[Decoded], spec: DecisionSpec) -> Any:
    """Shaped like the batch's array. For records, an array if they cannot differ in size, and else a list; or for a
    multi-label hierarchy, a sparse matrix.
    """
    is_plain = parts and parts[0].plain_cells and batch.grids is not None
    if is_plain and not spec.multi_label and spec.name not in batch.columns:
        cells = math.prod(batch.grids[spec.name])  # type: ignore[index]
        return np.ascontiguousarray(parts[0].marginals[spec.name][:, :cells]).reshape(batch.shapes[spec.name])
    marginals = _unskipped_marginals(batch, parts, spec)
    if not batch.skips or not spec.axes:
        return marginals
    if batch.grids is None:
        return batch.skips.each_placed(spec.name, marginals, np.array(0.0))
    return batch.skips.opened(spec.name, marginals)


def _unskipped_marginals(batch: Batch, parts: Sequence[Decoded], spec: DecisionSpec) -> Any:
    marginals_of = partial(cell_marginals, name=spec.name, columns=batch.columns.get(spec.name))
    if batch.grids is not None:
        dtype = parts[0].marginals[spec.name].dtype if parts else float
        return padded(parts, marginals_of, batch.shapes[spec.name], np.zeros((), dtype))
    if spec.terms:
        matrix = as_matrix(term_marginals(parts, spec), batch.size, spec)
        return matrix[:, batch.columns[spec.name]] if spec.name in batch.columns else matrix
    rows = unpadded(parts, marginals_of)
    return np.array(rows) if spec.labels and not spec.axes and len({row.shape for row in rows}) == 1 else rows
