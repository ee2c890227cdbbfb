"""A problem as a network of small tables of costs. Rules and factors on the same variables share one table."""

import math
from itertools import combinations
from typing import NamedTuple

import numpy as np

from ...base.arrays import Floats, Ints, offsets, row_keys, runs
from ...ground.check import breach_table
from ...ground.formula import Among, packed
from ...ground.problem import Problem, Template, per_template

_MOST_VARIABLES = 6  # of a table
_LARGEST_WIDE_TABLE, _LARGEST_PAIR = 4096, 4_000_000  # entries


class CostNetwork(NamedTuple):
    """Variables and the tables that tie them. An *end* is one variable of one table, and has a message of its own."""

    label_starts: Ints  # [variable + 1]
    link_starts: Ints  # [variable + 1], into `links`
    links: Ints  # the ends of each variable in turn
    end_starts: Ints  # [table + 1]: a table's ends are consecutive, and its last one changes fastest in its entries
    end_variables: Ints
    end_tables: Ints
    message_starts: Ints  # [end + 1]
    entry_starts: Ints  # [table], into the costs; alike tables may share theirs
    lowest: Ints  # [table]: the least of its variables
    highest: Ints

    @staticmethod
    def of(sizes: Ints, arities: Ints, end_variables: Ints, entry_starts: Ints) -> "CostNetwork":
        end_starts = offsets(arities)
        has_tables = len(arities) > 0
        return CostNetwork(
            offsets(sizes),
            offsets(np.bincount(end_variables, minlength=len(sizes))),
            np.argsort(end_variables, kind="stable"),
            end_starts,
            end_variables,
            np.repeat(np.arange(len(arities)), arities),
            offsets(sizes[end_variables]),
            entry_starts,
            np.minimum.reduceat(end_variables, end_starts[:-1]) if has_tables else end_variables,
            np.maximum.reduceat(end_variables, end_starts[:-1]) if has_tables else end_variables,
        )

    @property
    def sizes(self) -> Ints:
        return np.diff(self.label_starts)

    @property
    def entries(self) -> Ints:
        """How many each table has."""
        if not len(self.lowest):
            return self.lowest
        return np.multiply.reduceat(np.diff(self.message_starts), self.end_starts[:-1])


class Costs(NamedTuple):
    """One example's costs. A table's cost is its entry less its ends' messages, and no cost is negative.

    Passing a message moves cost between a table and a variable, so each answer's total stays as it is. A label that is
    ruled out has an infinite cost, and messages of minus infinity.
    """

    entries: Floats
    labels: Floats
    messages: Floats


class Terms(NamedTuple):
    """The instances of rules and factors, of which each table is a sum. They are in the order of their tables."""

    starts: Ints  # [table + 1]
    sources: Ints  # [term]: where its own table starts, among the breaches or, for a factor, in the vector of scores
    scales: Floats  # [term]: a rule's penalty, which is infinite for a hard one; -1 for a factor
    strides: Ints  # [term, end of its table]
    breaches: Floats  # the table of each template in turn


def is_local(problem: Problem) -> bool:
    """Whether each rule and factor fits in a table."""
    shapes = {family.template.sizes for family in problem.families} | {factor.sizes for factor in problem.factors}
    return bool(shapes) and all(
        2 <= len(sizes) <= _MOST_VARIABLES
        and math.prod(sizes) <= (_LARGEST_PAIR if len(sizes) == 2 else _LARGEST_WIDE_TABLE)
        for sizes in shapes
    )


@per_template
def _as_pairs(template: Template) -> list[tuple[list[int], Template]] | None:
    """Rules on pairs of its variables that together forbid just what it does, as with `if a then b and c`."""
    variables = range(len(template.sizes))
    if len(variables) < 3:
        return None
    is_allowed = breach_table(template) == 0
    pairs, by_pairs = [], np.ones(template.sizes, bool)
    for pair in combinations(variables, 2):
        allowed = is_allowed.any(axis=tuple(set(variables) - set(pair)), keepdims=True)
        if not allowed.all():
            by_pairs &= allowed
            sizes = tuple(template.sizes[at] for at in pair)
            forbidden = Among((0, 1), packed(np.argwhere(~allowed.reshape(sizes))), positive=False)
            pairs.append((list(pair), Template(forbidden, sizes)))
    return pairs if pairs and (by_pairs == is_allowed).all() else None


def in_pairs(problem: Problem) -> Problem:
    """A local problem with each hard rule on pairs of variables, where that says the same."""
    families = []
    for family in problem.families:
        pairs = _as_pairs(family.template) if family.penalties is None else None
        if pairs is None:
            families.append(family)
        else:
            families += [family._replace(template=each, variables=family.variables[:, pair]) for pair, each in pairs]
    return problem.with_families(families)


def repeats_a_variable(problem: Problem) -> bool:
    """A factor's cells may be one and the same, which a rule's never are."""
    scopes = np.sort(padded_scopes([factor.variables for factor in problem.factors]), axis=1)
    return bool(((scopes[:, 1:] == scopes[:, :-1]) & (scopes[:, 1:] >= 0)).any())


def padded_scopes(scopes: list[Ints]) -> Ints:
    """All the instances as [instance, variable], with -1 after the last variable of a narrow one."""
    firsts = offsets(np.array([len(each) for each in scopes], int)).tolist()
    padded = np.full((firsts[-1], max([2, *(each.shape[1] for each in scopes)])), -1)
    for first, each in zip(firsts, scopes, strict=False):
        padded[first : first + len(each), : each.shape[1]] = each
    return padded


def read_network(problem: Problem) -> tuple[CostNetwork, Terms, Ints]:
    """Also the tables whose entries have to be worked out, as the others share those."""
    families, factors = problem.families, problem.factors
    templates = list(dict.fromkeys(family.template for family in families))
    breaches = [breach_table(template).ravel() for template in templates]
    firsts = dict(zip(templates, offsets(np.array([len(each) for each in breaches], int)), strict=False))
    scopes = padded_scopes([each.variables for each in families] + [each.variables for each in factors])
    blocks = np.concatenate([np.zeros(0, int), *problem.factor_blocks])
    by_family = [np.full(len(family.variables), firsts[family.template]) for family in families]
    sources = np.concatenate([*by_family, problem.starts[blocks]])
    penalties = [np.full(len(f.variables), np.inf) if f.penalties is None else f.penalties for f in families]
    scales = np.concatenate([*penalties, np.full(len(blocks), -1.0)])

    order, term_starts = runs(row_keys(np.sort(scopes, axis=1) + 1))
    scopes, sources, scales = scopes[order], sources[order], scales[order]
    term_counts, first_terms = np.diff(term_starts), term_starts[:-1]
    table_scopes = scopes[first_terms]
    shapes = np.where(scopes >= 0, problem.sizes[scopes], 1)
    own_strides = np.cumprod(shapes[:, ::-1], axis=1)[:, ::-1] // shapes
    # A term may name its table's variables in another order.
    is_same = table_scopes.repeat(term_counts, axis=0)[:, :, None] == scopes[:, None, :]
    strides = np.take_along_axis(own_strides, is_same.argmax(axis=2), axis=1)

    # Tables that have one and the same term share their entries.
    kinds = np.unique(scales[first_terms], return_inverse=True)[1]
    apart = np.where(term_counts > 1, np.arange(1, len(first_terms) + 1), 0)
    keys = row_keys(np.column_stack([sources[first_terms], kinds, apart]))
    _, owners, shared = np.unique(keys, return_index=True, return_inverse=True)
    entry_starts = offsets(shapes[first_terms[owners]].prod(axis=1))[shared]

    is_end = table_scopes >= 0
    network = CostNetwork.of(problem.sizes, is_end.sum(axis=1), table_scopes[is_end], entry_starts)
    all_breaches = np.concatenate([np.zeros(0), *breaches])
    return network, Terms(term_starts, sources, scales, np.ascontiguousarray(strides), all_breaches), owners
