"""Read `no_crossing`, and dependency trees whose arcs may not cross, for the charts of `grammars.py`."""

from functools import cached_property

import numpy as np

from ...base.arrays import Bools, Floats, Ints
from ...ground.intervals import Nested
from ...ground.problem import INFEASIBLE, Family, Problem, Template, per_template
from ..interface import Forest
from ..run import Run
from ..specialist import Reading
from ..switches import Literals, Switches, literals_of
from .grammars import FIRST_LEAF, Chart, all_brackets, best_brackets, projective_trees
from .reading import Dependencies, places_of_terms, read_dependencies

_A_SUM = 3e-10  # seconds
_MOST_POINTS = 1000  # of one chart, whose time goes as the cube and whose memory as the square
_FEW_POINTS = 4  # a plan for so few is small


def _best(chart: Chart, leaves: Floats) -> tuple[Floats, Bools]:
    from .chart_kernel import best_derivations

    totals, used = np.empty(len(leaves)), np.zeros(leaves.shape, bool)
    best_derivations(chart.rules, chart.rule_of, leaves, totals, used)
    return totals, used


def _sums(chart: Chart, leaves: Floats) -> tuple[Floats, Floats]:
    from .chart_kernel import all_derivations

    totals, expected = np.empty(len(leaves)), np.empty(leaves.shape)
    all_derivations(chart.rules, len(chart.rule_of), leaves, totals, expected)
    return totals, expected


def _losses(chart: Chart, leaves: Floats) -> Floats:
    """What the best derivation loses by using each leaf, as [example, leaf]."""
    from .chart_kernel import leaf_losses

    lost = np.full((len(leaves), len(chart.rule_of)), np.inf)
    for own_leaves, own_lost in zip(leaves, lost, strict=True):
        leaf_losses(chart.rules, own_leaves, np.zeros(len(own_lost)), own_lost)
    return lost[:, FIRST_LEAF : FIRST_LEAF + leaves.shape[1]]


def _below(tops: Floats, vectors: Floats) -> Floats:
    """How far each score is below a top, which is infinitely far for an impossible label."""
    with np.errstate(invalid="ignore"):
        return np.where(vectors > -np.inf, np.maximum(tops - vectors, 0), np.inf)


class Spans:
    """These are the intervals of one `no_crossing`. Several terms may have the same span, and then stand together."""

    def __init__(self, rule: Nested, literals: Literals) -> None:
        self.literals, self.starts, self.ends = literals, np.array(rule.starts), np.array(rule.ends)
        self.points = int(self.ends.max()) + 1
        is_new = np.diff(self.starts * self.points + self.ends, prepend=-1) != 0
        self._firsts, self._span_of = np.flatnonzero(is_new), np.cumsum(is_new) - 1

    @cached_property
    def _for_best(self) -> Chart:
        return best_brackets(self.points, self.starts[self._firsts], self.ends[self._firsts])

    @cached_property
    def _for_sums(self) -> Chart:
        return all_brackets(self.points, self.starts[self._firsts], self.ends[self._firsts])

    def _settle(self, gains: Floats, hopeless: Bools) -> Bools | None:
        """Take out the terms that have to be true, and mark them. Once none can cross them, they tie nothing."""
        from .chart_kernel import give_way

        if gains.max(initial=0) < np.inf:
            return None
        give_way(self.starts, self.ends, self.points, gains, hopeless)
        is_bound: Bools = gains == np.inf
        gains[is_bound] = -np.inf
        return is_bound

    def _by_span(self, by_term: Floats) -> Floats:
        return by_term if len(self._firsts) == len(self.starts) else np.add.reduceat(by_term, self._firsts, axis=1)

    def best(self, gains: Floats, hopeless: Bools) -> Bools:
        """Which terms are true, from what each gains by that."""
        is_bound = self._settle(gains, hopeless)
        _, used = _best(self._for_best, self._by_span(np.maximum(gains, 0)))
        chosen: Bools = (used if used.shape == gains.shape else used.take(self._span_of, axis=1)) & (gains > 0)
        return chosen if is_bound is None else chosen | is_bound

    def losses(self, gains: Floats) -> Floats:
        """At least what the best choice loses by making each term true."""
        is_bound = self._settle(gains, np.zeros(len(gains), bool))
        of_spans = _losses(self._for_best, self._by_span(np.maximum(gains, 0)))
        losses: Floats = of_spans.take(self._span_of, axis=1) + np.maximum(-gains, 0)
        return losses if is_bound is None else np.where(is_bound, 0, losses)

    def sums(self, gains: Floats, hopeless: Bools) -> tuple[Floats, Floats]:
        """The log of the sum of exp(gains) over the valid choices, and each term's probability."""
        is_bound = self._settle(gains, hopeless)
        alone = np.logaddexp(0, gains)
        either = self._by_span(alone)
        some = -np.expm1(-either)  # the chance of at least one of a span's terms, if nothing crossed it
        totals, expected = _sums(self._for_sums, np.hstack([either + np.log(some), either]))
        there, is_free = np.split(expected, 2, axis=1)
        is_open = is_free + np.where(some > 0, there / some, 0)
        chances = is_open.take(self._span_of, axis=1) * np.exp(gains - alone)
        return totals, chances if is_bound is None else np.where(is_bound, 1, chances)


@per_template
def _spans(template: Template) -> Spans | None:
    rule = template.constraint
    if not isinstance(rule, Nested) or not rule.positive or len(rule.terms) != len(template.sizes):
        return None
    literals = literals_of(rule.terms, template.sizes)
    return Spans(rule, literals) if literals and max(rule.ends) < _MOST_POINTS else None


def read_brackets(problem: Problem) -> Reading | None:
    if not any(_spans(family.template) for family in problem.families):
        return None
    switches, rest, used = Switches(problem.sizes), [], np.zeros(len(problem.sizes), bool)
    charts: list[tuple[Spans, Ints]] = []
    for family in problem.families:
        spans, variables = _spans(family.template), family.variables.ravel()
        if not spans or family.penalties is not None or used[variables].any() or np.bincount(variables).max() > 1:
            rest.append(family)
            continue
        taken = switches.take(family, spans.literals.masks, rest).variables
        charts += [(spans, literals) for literals in spans.literals.of(taken)]
        used[taken] = True
    return Brackets(switches, charts, rest) if charts else None


class Brackets(Reading):
    """This reads intervals that may nest but not cross, for the CKY algorithm."""

    name = "chart"
    has_marginals = True
    lanes = 8

    def __init__(self, switches: Switches, charts: list[tuple[Spans, Ints]], rest: list[Family]) -> None:
        """Each chart comes with the literal of each of its terms."""
        self._switches, self._charts, self.rest = switches, charts, rest
        self.seconds = _A_SUM * sum(spans.points**3 / 6 + 20 * len(literals) for spans, literals in charts)
        self.compiles = max(spans.points for spans, _ in charts) <= _FEW_POINTS

    def solve(self, vectors: Floats, run: Run) -> tuple[Ints, Ints]:
        gains, labels, hopeless = self._switches.gains(vectors)
        on = gains > 0
        for spans, literals in self._charts:
            variables, means_on = literals >> 1, (literals & 1).astype(bool)
            chosen = spans.best(gains.take(variables, axis=1) * np.where(means_on, 1.0, -1.0), hopeless)
            on[:, variables] = chosen == means_on
        # This is several times quicker than `np.where`, which branches.
        return labels[0] + on * (labels[1] - labels[0]), hopeless * np.int8(INFEASIBLE)

    def losses(self, vectors: Floats, run: Run) -> Floats:
        """A label loses what it does against the best on its side, and what that side does."""
        gains, _, _ = self._switches.gains(vectors)
        tops, literal = self._switches.sums(vectors, np.maximum)
        of_sides = np.maximum(np.stack([gains, -gains], axis=2), 0).reshape(tops.shape)
        for spans, literals in self._charts:
            signs = np.where(literals & 1, 1.0, -1.0)
            of_sides[:, literals] = spans.losses(gains.take(literals >> 1, axis=1) * signs)
            of_sides[:, literals ^ 1] = 0  # a term that gains may well be left out by the best answer
        losses: Floats = _below(tops[:, literal], vectors) + of_sides[:, literal]
        return losses

    def marginals(self, vectors: Floats) -> tuple[Floats, Floats]:
        sums, literal = self._switches.sums(vectors)
        each = np.logaddexp(sums[:, ::2], sums[:, 1::2])
        hopeless = (each == -np.inf).any(axis=1)
        with np.errstate(invalid="ignore", divide="ignore"):
            chances, totals = np.exp(sums - each.repeat(2, axis=1)), np.zeros(len(vectors))
            for spans, literals in self._charts:
                true, false = sums.take(literals, axis=1), sums.take(literals ^ 1, axis=1)
                total, of_true = spans.sums(np.where(true > -np.inf, true - false, -np.inf), hopeless)
                totals += total
                each[:, literals >> 1] = np.where(false > -np.inf, false, true)
                chances[:, literals], chances[:, literals ^ 1] = of_true, np.maximum(1 - of_true, 0)
            within = np.where(vectors > -np.inf, np.exp(vectors - sums[:, literal]), 0)
        return np.where(hopeless, -np.inf, totals + each.sum(axis=1)), within * chances[:, literal]


@per_template
def _intervals(template: Template) -> tuple[Ints, Ints, Ints] | None:
    """For a `no_crossing`, each way to make a term true: its variable, its label, and its interval as [way, 2]."""
    rule = template.constraint
    found = places_of_terms(list(rule.terms), template.sizes) if isinstance(rule, Nested) and rule.positive else None
    if not found or not isinstance(rule, Nested):
        return None
    terms, variables, labels = found
    return variables, labels, np.column_stack([rule.starts, rule.ends])[terms]


def read_projective(problem: Problem) -> Reading | None:
    """Trees, if each has a `no_crossing` over just its own arcs."""
    trees = read_dependencies(problem) if any(_intervals(each.template) for each in problem.families) else None
    if not isinstance(trees, Dependencies) or trees.forest.nodes.max() > _MOST_POINTS:
        return None
    forest, rest = trees.forest, []
    is_projective = np.zeros(len(forest.nodes), bool)
    for family in trees.rest:
        numbers = _trees_kept_apart(forest, family)
        if numbers is None:
            rest.append(family)
        else:
            is_projective[numbers] = True
    return ProjectiveTrees(forest, rest) if is_projective.all() else None


def _trees_kept_apart(forest: Forest, family: Family) -> list[int] | None:
    """For each member of the family, the tree whose arcs are its intervals. None if some member has none."""
    found = _intervals(family.template) if family.penalties is None else None
    if found is None:
        return None
    variables, labels, intervals = found
    starts, word, tail, order, firsts, _, _ = forest
    tree_of = np.searchsorted(firsts, np.argsort(order), "right") - 1
    arcs_in = np.bincount(tree_of.repeat(np.diff(starts))[tail >= 0])
    numbers = []
    for own in family.variables[:, variables]:
        places, tree = starts[own] + labels, int(tree_of[own[0]])
        has_all_its_arcs = tree >= 0 and (tree_of[own] == tree).all() and len(np.unique(places)) == arcs_in[tree]
        if not has_all_its_arcs or not np.array_equal(np.sort([tail[places], word[own]], axis=0).T, intervals):
            return None
        numbers.append(tree)
    return numbers


class ProjectiveTrees(Reading):
    """This reads dependency trees whose arcs may not cross, for Eisner's algorithm."""

    name = "chart"
    has_marginals = True
    lanes = 8

    def __init__(self, forest: Forest, rest: list[Family]) -> None:
        self.rest = rest
        self._starts, self._word, self._tail, order, firsts, self._nodes, self._one_root = forest
        self._variables = np.split(order, firsts)[1:-1]
        self._variable_of = np.arange(len(order)).repeat(np.diff(self._starts))
        self.seconds = _A_SUM * (float((self._nodes**3).sum()) / 2 + 20 * len(self._tail))
        self.compiles = self._nodes.max() <= _FEW_POINTS

    def _chart(self, tree: int) -> Chart:
        return projective_trees(int(self._nodes[tree]), bool(self._one_root[tree]))

    def _leaves(self, tree: int, vectors: Floats, summing: bool) -> tuple[Floats, Ints]:
        """As [example, arc]: what each gains, and the place that gains most by it."""
        from .chart_kernel import arc_leaves

        square = len(vectors), self._nodes[tree], self._nodes[tree]
        leaves, sources = np.empty(square), np.empty(square, np.int32)
        arc_leaves(self._starts, self._word, self._tail, self._variables[tree], vectors, summing, leaves, sources)
        return leaves.reshape(len(vectors), -1), sources.reshape(len(vectors), -1)

    def solve(self, vectors: Floats, run: Run) -> tuple[Ints, Ints]:
        from .chart_kernel import best_without_arcs

        codes, hopeless = np.empty((len(vectors), len(self._word)), np.int32), np.zeros(len(vectors), bool)
        best_without_arcs(self._starts, self._tail, vectors, codes, hopeless)
        for tree in range(len(self._nodes)):
            leaves, sources = self._leaves(tree, vectors, summing=False)
            totals, used = _best(self._chart(tree), leaves)
            hopeless |= totals == -np.inf
            arcs = np.flatnonzero(used)
            places = sources.take(arcs)
            variables = self._variable_of[places]
            codes[arcs // used.shape[1], variables] = places - self._starts[variables]
        return codes, hopeless * np.int8(INFEASIBLE)

    def losses(self, vectors: Floats, run: Run) -> Floats:
        """A label loses what its arc does, and what it does against the best label that makes the same arc, or none."""
        is_arc, variable_of = self._tail >= 0, self._variable_of
        rests = np.maximum.reduceat(np.where(is_arc, -np.inf, vectors), self._starts[:-1], axis=1)[:, variable_of]
        gains, losses = vectors - np.where(rests > -np.inf, rests, 0), _below(rests, vectors)
        for tree, variables in enumerate(self._variables):
            leaves, _ = self._leaves(tree, vectors, summing=False)
            places = np.flatnonzero(is_arc & np.isin(variable_of, variables))
            arcs = self._tail[places] * self._nodes[tree] + self._word[variable_of[places]]
            losses[:, places] = _losses(self._chart(tree), leaves)[:, arcs] + _below(leaves[:, arcs], gains[:, places])
        return losses

    def marginals(self, vectors: Floats) -> tuple[Floats, Floats]:
        starts, is_arc, variable_of = self._starts[:-1], self._tail >= 0, self._variable_of
        rests = np.logaddexp.reduceat(np.where(is_arc, -np.inf, vectors), starts, axis=1)
        is_bound = rests == -np.inf
        shifted = vectors - np.where(is_bound, 0, rests)[:, variable_of]
        has_a_label = np.maximum.reduceat(vectors, starts, axis=1).min(axis=1) > -np.inf
        totals = np.where(has_a_label, np.where(is_bound, 0, rests).sum(axis=1), -np.inf)

        chances = np.zeros(vectors.shape)
        for tree, variables in enumerate(self._variables):
            leaves, _ = self._leaves(tree, vectors, summing=True)
            total, expected = _sums(self._chart(tree), leaves)
            totals += total
            places = np.flatnonzero(is_arc & np.isin(variable_of, variables))
            words = self._word[variable_of[places]]
            arcs = self._tail[places] * self._nodes[tree] + words
            bound = np.zeros((len(vectors), self._nodes[tree]), int)
            np.add.at(bound.T, self._word[variables], is_bound[:, variables].T)
            may_be_used = (bound[:, words] == is_bound[:, variable_of[places]]) & (expected[:, arcs] > 0)
            with np.errstate(invalid="ignore", over="ignore"):
                shares = np.exp(shifted[:, places] - leaves[:, arcs])
                chances[:, places] = np.where(may_be_used, expected[:, arcs] * shares, 0)
        makes_none = np.maximum(1 - np.add.reduceat(chances, starts, axis=1), 0)
        return totals, np.where(is_arc, chances, makes_none[:, variable_of] * np.exp(np.minimum(shifted, 0)))
