"""The engines for probabilities where there is no plan: exact sums, honest estimates, and draws."""

import math

import numpy as np
import pytest
import structured
from conformance import Conformance, seeds
from helpers import schema_of
from worlds import WORLDS

import jointwise as jw
from jointwise.engines.beam import graph, summation
from jointwise.engines.beam.engine import Beams
from jointwise.engines.ilp.engine import IntegerProgram
from jointwise.engines.interface import Query
from jointwise.engines.presolve import Presolved
from jointwise.engines.run import Run
from jointwise.engines.sampling import draws
from jointwise.engines.subsets.engine import Subsets
from jointwise.ground.check import charges

pytestmark = pytest.mark.filterwarnings("ignore::jointwise.JointwiseWarning")
BEAMS = Beams(IntegerProgram().prepare)
STRUCTURED = [structured.Seats, structured.Parses, structured.Edges, structured.Judgements, structured.Durations]


def bound(schema, scores):
    runtime = jw.Decoder(schema)._runtime
    (task,) = runtime.tasks(runtime.read(scores, {}))
    return task.problem, task.scores(slice(None)), runtime.planner


class Enumerated:
    """Every valid answer of a problem, as the rules' own checker sees them."""

    def __init__(self, problem):
        codes = np.indices(problem.sizes, np.int32).reshape(len(problem.sizes), math.prod(problem.sizes.tolist())).T
        penalties, invalid = charges(problem, codes)
        self.codes, self.penalties, self.problem = codes[~invalid], penalties[~invalid], problem
        self.places = problem.places(self.codes)

    def summed(self, vector):
        """The log partition function, each answer's probability, and the marginals."""
        objectives = vector[self.places].sum(axis=1) - self.penalties
        total = np.logaddexp.reduce(objectives, initial=-np.inf)
        chances = np.exp(objectives - total) if total > -np.inf else 0 * self.penalties
        weights = chances.repeat(self.places.shape[1])
        return total, chances, np.bincount(self.places.ravel(), weights, self.problem.width)


def assert_exact(solver, vector):
    everything = Enumerated(solver.problem)
    total, chances, marginals = everything.summed(vector)
    found = solver.marginals(vector[None], Run())
    assert found.errors is None or found.errors[0] == 0
    if total == -np.inf:
        assert np.isnan(found.totals[0])
        return
    rounding = 1e-8 + 1e-14 * abs(total)
    assert found.totals[0] == pytest.approx(total, abs=rounding)
    np.testing.assert_allclose(found.values[0], marginals, atol=rounding)
    assert found.penalties.sum() == pytest.approx(chances @ everything.penalties, rel=1e-5, abs=1e-8)


def assert_drawn_by_probability(solver, vector, count=3000):
    """Whole answers are compared, by a chi-squared test that a fair sampler fails once in a million."""
    from scipy.stats import chi2

    everything = Enumerated(solver.problem)
    total, chances, _ = everything.summed(vector)
    codes = draws(solver, vector[None], count, [np.random.default_rng(0)], Run()).codes[0]
    if total == -np.inf:
        assert (codes == -1).all()
        return
    numbers = {answer.tobytes(): number for number, answer in enumerate(everything.codes)}
    seen = np.bincount([numbers[answer.tobytes()] for answer in codes], minlength=len(chances))
    assert chances[seen > 0].min() > 0
    order = np.argsort(chances)
    bins = np.unique((chances[order].cumsum() * count // 40).clip(1), return_inverse=True)[1]
    seen, expected = np.bincount(bins, seen[order]), np.bincount(bins, count * chances[order])
    assert ((seen - expected) ** 2 / np.maximum(expected, 5)).sum() <= chi2.isf(1e-6, len(seen))


@pytest.mark.parametrize("kind", [*WORLDS, *STRUCTURED])
def test_a_beam_with_room_sums_and_draws_exactly(kind, monkeypatch):
    for rng in seeds(0.4):
        schema, world = Conformance().case(kind, rng)
        problem, (vector,), planner = bound(jw.Schema.from_dict(schema), world.records(1))
        if rng.random() < 0.5:  # small rules then take the forms of large ones
            monkeypatch.setattr(graph, "_NARROW", {0: 1, 1: math.inf})
            monkeypatch.setattr(graph, "_FEW_CELLS", 0)
        if rng.random() < 0.5:  # and the beam takes the tables too, under a loose bound
            monkeypatch.setattr(summation, "_CHEAP_CELLS", 0)
            monkeypatch.setattr(summation, "_MOST_WORK", 0)
            monkeypatch.setattr(summation, "_BUCKET_CELLS", (2,))
        for solver in BEAMS.prepare(problem, Query(1)), planner.for_marginals(problem):
            assert_drawn_by_probability(solver, vector)
        assert_exact(BEAMS.prepare(problem, Query(1)), vector)
        monkeypatch.undo()


@pytest.mark.parametrize("pairs", ["i in n for j in range(i)", "i in n for j in n if i != j"])
def test_orders_are_summed_by_subsets(pairs):
    decision = {"labels": ["no", "yes", "so"][: 2 + ("range" in pairs)], "over": ["n", "n"], "input": "scores"}
    rules = [f'total_order(x[i, j] != "no" for {pairs})', {"then": 'x[1, 0] == "yes"', "penalty": 0.7}]
    schema, rng = schema_of({"x": decision}, *rules), np.random.default_rng(0)
    problem, vectors, _ = bound(schema, {"x": rng.normal(size=(12, 3, 3, len(decision["labels"])))})
    solver = Presolved(Subsets(IntegerProgram().prepare)).prepare(problem, Query(1))
    for vector in np.where(rng.random(vectors.shape) < 0.08, -np.inf, vectors):
        assert_exact(solver, vector)
    assert_drawn_by_probability(solver, vectors[0])


def cells(labels, *rules, **keys):
    return schema_of({"x": {"labels": list(map(str, range(labels))), "over": ["n"], "input": "scores"}}, *rules, **keys)


TOTAL = "sum(int(x[i]) * (i + 3) for i in n)"
ALL_PAIRS = {"for": "i in n, j in range(i)"}
# By name: a schema, and the shape of an example's scores. Some have two modes, or answers that no one change links.
HARD = {
    "a matching": (cells(7, "all_different(x)"), (7, 7)),
    "a tree and a cap": (
        cells(
            6,
            "dependency_tree(x[d] == h for h in n for d in n)",
            {"for": "h in n", "then": "sum(x[d] == h for d in n) <= 2"},
        ),
        (6, 6),
    ),
    "few or many": (cells(2, f"{TOTAL} <= 35 or {TOTAL} >= 115"), (15, 2)),
    "two magnets": (cells(2, ALL_PAIRS | {"then": "x[i] == x[j]", "penalty": 0.3}), (15, 2)),
    "a frustrated magnet": (
        cells(2, ALL_PAIRS | {"then": "(x[i] == x[j]) == ((i * j + i + j) % 3 == 0)", "penalty": 1.5}),
        (15, 2),
    ),
    "two exact sums": (
        cells(3, "sum(int(x[i]) for i in n) == 10", "sum(int(x[i]) * (1009 * i + 7) for i in n) <= 35000"),
        (10, 3),
    ),
    "parities": (
        cells(
            2, {"for": "k in range(4)", "then": 'sum(x[(i * i + 3 * k) % 15] == "1" for i in range(7)) in (1, 3, 5)'}
        ),
        (15, 2),
    ),
}


@pytest.fixture
def narrow_beams(monkeypatch):
    """Small problems are then estimated, with a poor lookahead, as large ones are."""
    limits = {"_CHEAP_CELLS": 0, "_MOST_WORK": 0, "_EXACT_WIDTH": 0, "_LAST_EXACT_WIDTH": 0, "_FIRST_WIDTH": 4}
    for name, limit in (limits | {"_LAST_WORK": 0, "_BUCKET_CELLS": (4,), "_WIDENING": 4}).items():
        monkeypatch.setattr(summation, name, limit)
    monkeypatch.setattr(graph, "_FEW_CELLS", 0)


def test_the_true_error_passes_the_stated_one_at_most_one_time_in_twenty(narrow_beams):
    rng, ratios = np.random.default_rng(0), {}
    for name, (schema, shape) in HARD.items():
        spreads = np.resize([0.3, 1, 3, 8], 30)[:, None, None]
        problem, vectors, _ = bound(schema, {"x": spreads * rng.normal(size=(30, *shape))})
        everything = Enumerated(problem)
        found = BEAMS.prepare(problem, Query(1)).marginals(vectors, Run(tolerance=0.06))
        assert np.array_equal(np.isnan(found.totals), found.errors > 0.06)
        ratios[name] = []
        for vector, total, values, error in zip(vectors, found.totals, found.values, found.errors, strict=True):
            if 0 < error <= 0.06:
                true_total, chances, marginals = everything.summed(vector)
                of_the_best = chances.max() * abs(math.expm1(true_total - total))
                ratios[name].append(max(np.abs(values - marginals).max(), of_the_best) / error)
    everyone = np.concatenate(list(ratios.values()))
    assert min(map(len, ratios.values())) >= 10, {name: len(each) for name, each in ratios.items()}
    assert np.mean(everyone > 1) <= 1 / 20
    assert everyone.max() < 3


def test_estimated_draws_keep_the_rules_and_have_the_marginals(narrow_beams):
    schema, shape = HARD["a tree and a cap"]
    problem, vectors, _ = bound(schema, {"x": np.random.default_rng(1).normal(size=(1, *shape))})
    found = draws(BEAMS.prepare(problem, Query(1)), vectors, 20_000, [np.random.default_rng(0)], Run(tolerance=0.05))
    assert 0 < found.errors[0] <= 0.05
    assert not charges(problem, found.codes[0])[1].any()
    frequencies = np.bincount(problem.places(found.codes[0]).ravel(), minlength=problem.width) / 20_000
    np.testing.assert_allclose(frequencies, Enumerated(problem).summed(vectors[0])[2], atol=found.errors[0] + 0.015)


def test_an_example_is_given_up_within_the_effort(narrow_beams, monkeypatch):
    schema, shape = HARD["a matching"]
    problem, vectors, _ = bound(schema, {"x": np.random.default_rng(2).normal(size=(1, *shape))})
    monkeypatch.setattr(summation, "MOST_STEPS", 1_000_000)
    found = BEAMS.prepare(problem, Query(1)).marginals(vectors, Run(tolerance=0.001))
    assert found.errors[0] > 0.001
    assert np.isnan(found.totals[0])
    assert np.isnan(found.values).all()
