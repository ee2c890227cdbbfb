"""Evaluate constraints on labels, for whole arrays of instances and examples at once."""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from typing import TypeAlias

import numpy as np

from ..base.arrays import Array, Bools, Floats, Ints, components, offsets, row_keys
from .formula import Accepts, Among, Constraint, Count, Formula, Graded, Is, Junction, Structure, Tree
from .problem import Family, GroundRule, Problem, Template, per_template

# Takes label codes [row, variable] and gives one value a row.
Test: TypeAlias = Callable[[Ints], Array]

_LARGEST_LOOKUP = 1 << 20
_NARROW = 3  # variables


def breaches(family: Family, codes: Ints) -> Array:
    """How many times each member is broken, as [example, member], for `codes` [example, variable]."""
    members, width = family.variables.shape
    sizes = family.template.sizes
    if 0 < width <= _NARROW and math.prod(sizes) <= min(members * len(codes), _LARGEST_LOOKUP):
        tuples = codes.take(family.variables[:, 0], axis=1)
        for at in range(1, width):
            tuples = tuples * sizes[at] + codes.take(family.variables[:, at], axis=1)
        return breach_table(family.template).take(tuples, mode="wrap")
    gathered = codes[:, family.variables].reshape(len(codes) * members, width)
    return _template_test(family.template)(gathered).reshape(len(codes), members)


def broken_instances(problem: Problem, codes: Ints) -> Ints:
    """How many instances of each rule are broken, as [example, rule]. One that reads a negative code is not judged."""
    counts = np.zeros((len(codes), len(problem.rules)), np.int32)
    step = max(_LARGEST_LOOKUP // max([1, *(family.variables.size for family in problem.families)]), 1)
    for start in range(0, len(codes), step):
        chunk = codes[start : start + step]
        known, unknown = np.maximum(chunk, 0), chunk < 0
        found: dict[GroundRule, list[Ints]] = defaultdict(list)
        for family in problem.families:
            example, member = np.nonzero(breaches(family, known))
            judged = ~unknown[example[:, None], family.variables[member]].any(axis=1)
            found[family.rule].append(example[judged] * len(family.rule.bindings) + family.bindings[member[judged]])
        for rule, keys in found.items():
            ordered = np.sort(np.concatenate(keys))  # many times faster than np.unique
            examples = ordered[np.diff(ordered, prepend=-1) > 0] // len(rule.bindings)
            counts[start : start + step, problem.rules.index(rule)] = np.bincount(examples, minlength=len(chunk))
    return counts


def score(problem: Problem, scores: Floats, codes: Ints) -> Floats:
    """What each answer's labels and factors add up to."""
    with np.errstate(over="ignore"):
        places = problem.places(codes)
        places += scores.shape[1] * np.arange(len(scores))[:, None]
        total: Floats = scores.take(places).sum(axis=1)
    return total


def charges(problem: Problem, codes: Ints) -> tuple[Floats, Bools]:
    """Each answer's penalties, and whether it breaks a hard rule."""
    penalties, invalid = np.zeros(len(codes)), np.zeros(len(codes), bool)
    for family in problem.families if len(codes) else ():
        if family.penalties is None:
            if (broken := breaches(family, codes)).any():  # which is rare, and quicker to ask than where
                invalid |= broken.any(axis=1)
        else:
            penalties += (breaches(family, codes) * family.penalties).sum(axis=1)
    return penalties, invalid


def objectives(problem: Problem, scores: Floats, codes: Ints) -> Floats:
    """Each answer's objective; -inf if it breaks a hard rule."""
    penalties, invalid = charges(problem, codes)
    return np.where(invalid, -np.inf, score(problem, scores, codes) - penalties)


@per_template
def _template_test(template: Template) -> Test:
    return breach_test(template.constraint, template.sizes)


@per_template
def breach_table(template: Template) -> Array:
    """How many times each tuple of labels breaks it, with an axis for each variable."""
    rows = np.indices(template.sizes, np.int32).reshape(len(template.sizes), -1).T
    return _template_test(template)(rows).reshape(template.sizes)


def breach_test(constraint: Constraint, sizes: Sequence[int]) -> Test:
    """A test of how many times the constraint is broken: 0 or 1, unless it is graded."""
    if not isinstance(constraint, Graded):
        holds = truth_test(constraint, sizes)
        return lambda codes: ~holds(codes)
    applies, total, bound = truth_test(constraint.condition, sizes), _total(constraint.bound, sizes), constraint.bound
    return lambda codes: applies(codes) * shortfall(bound, total(codes))


def shortfall(bound: Count, total: Array) -> Array:
    """How far each total is outside the bounds."""
    distance: Array = np.maximum(bound.low - total, 0) + np.maximum(total - bound.high, 0)
    return distance


def label_mask(literal: Is, size: int) -> Bools:
    mask = np.full(size, not literal.positive)
    mask[list(literal.labels)] = literal.positive
    return mask


def truth_test(formula: Formula, sizes: Sequence[int]) -> Test:
    if isinstance(formula, bool):
        return lambda codes: np.full(len(codes), formula)
    if isinstance(formula, Is):
        if sizes[formula.variable] > 64 and len(formula.labels) == 1:  # a mask for each of many labels would be huge
            return lambda codes: (codes[:, formula.variable] == min(formula.labels)) == formula.positive
        mask = label_mask(formula, sizes[formula.variable])
        return lambda codes: mask[codes[:, formula.variable]]
    if isinstance(formula, Junction):
        parts = side_by_side(formula.parts, sizes)
        join = np.logical_and if formula.conjunction else np.logical_or
        return lambda codes: join.reduce(parts(codes), axis=0)
    if isinstance(formula, Count):
        total = _total(formula, sizes)
        return lambda codes: (shortfall(formula, total(codes)) == 0) == formula.positive
    if isinstance(formula, Structure):
        inside: Test = formula.test(sizes)
    elif isinstance(formula, Accepts):
        inside = _accepts_test(formula)
    else:
        inside = _among_test(formula, sizes) if isinstance(formula, Among) else _tree_test(formula, sizes)
    return inside if formula.positive else lambda codes: ~inside(codes)


def side_by_side(formulas: Sequence[Formula], sizes: Sequence[int]) -> Test:
    """A test that gives [formula, row]. Plain literals, the usual terms of a wide count, take one lookup in all."""
    literals = [formula for formula in formulas if isinstance(formula, Is)]
    if len(literals) == len(formulas) and all(len(literal.labels) == 1 for literal in literals):
        variables, labels, signs = (
            np.array([(v, min(codes), sign) for v, codes, sign in literals], np.int32).reshape(-1, 3).T
        )
        opposite = signs[:, None] == 0
        return lambda codes: (codes.T[variables] == labels[:, None]) ^ opposite
    widths = np.array([sizes[literal.variable] for literal in literals], int)
    if len(literals) == len(formulas) and widths.sum() <= 64 * len(formulas):
        variables, starts = np.array([literal.variable for literal in literals], int), offsets(widths)[:-1, None]
        masks = np.concatenate(
            [label_mask(literal, sizes[literal.variable]) for literal in literals] or [np.zeros(0, bool)]
        )
        return lambda codes: masks[codes.T[variables] + starts]
    tests = [truth_test(formula, sizes) for formula in formulas]
    return lambda codes: np.array([test(codes) for test in tests])


def _total(bound: Count, sizes: Sequence[int]) -> Test:
    """Literals on one variable, as from `int(x)`, take one lookup between them."""
    literals = Counter(term.variable for _, term in bound.terms if isinstance(term, Is))
    whole: type = object if bound.is_wide else np.int64
    gains: dict[int, Array] = {
        variable: np.zeros(sizes[variable], whole) for variable, count in literals.items() if count > 2
    }
    rest = []
    for weight, term in bound.terms:
        if isinstance(term, Is) and term.variable in gains:
            gains[term.variable] += weight * label_mask(term, sizes[term.variable]).astype(whole)
        else:
            rest.append((weight, term))
    weights: Array = np.array([weight for weight, _ in rest], whole)
    terms = side_by_side([term for _, term in rest], sizes)
    return lambda codes: sum(
        (by_label[codes[:, variable]] for variable, by_label in gains.items()), weights @ terms(codes)
    )


def _accepts_test(formula: Accepts) -> Test:
    moves, symbols = formula.machine.moves, {row: np.array(row) for row in set(formula.symbols)}
    read = [(variable, symbols[row]) for variable, row in zip(formula.variables, formula.symbols, strict=True)]

    def accepts(codes: Ints) -> Array:
        states = np.zeros(len(codes), np.int32)
        for variable, label_symbols in read:
            states = moves[states, label_symbols[codes[:, variable]]]
        return formula.machine.accepting[states]

    return accepts


def _among_test(formula: Among, sizes: Sequence[int]) -> Test:
    rows, variables = formula.rows, list(formula.variables)
    grid = [sizes[variable] for variable in variables]
    if math.prod(grid) <= min(_LARGEST_LOOKUP, 1024 * len(rows)):
        allowed = np.zeros(grid, bool)
        allowed[tuple(rows.T)] = True
        return lambda codes: allowed[tuple(codes.T[variables])]

    def search(codes: Ints) -> Array:
        keys = row_keys(np.concatenate([rows, codes[:, variables]]))
        return np.isin(keys[len(rows) :], keys[: len(rows)])

    return search


def _tree_test(tree: Tree, sizes: Sequence[int]) -> Test:
    edges, ends = side_by_side(tree.edges, sizes), np.array(tree.ends).T

    def spans(codes: Ints) -> Array:
        # All the rows at once, as one graph with a copy of the nodes for each.
        edge, row = np.divmod(np.flatnonzero(edges(codes)), len(codes))
        tails, heads = ends[:, edge] + tree.nodes * row
        group = components(tree.nodes * len(codes), tails, heads).reshape(-1, tree.nodes)
        holds: Array = (np.bincount(row, minlength=len(codes)) == tree.nodes - 1) & (group == group[:, :1]).all(axis=1)
        if tree.directed:
            holds &= np.bincount(heads, minlength=group.size).reshape(group.shape)[:, 1:].all(axis=1)
        return holds

    return spans
