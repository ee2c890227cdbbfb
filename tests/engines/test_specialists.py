"""Each specialist against brute force, and against an independent solver on problems too large for that."""

import numpy as np
import pytest
from conformance import Conformance
from helpers import schema_of
from structured import Brackets, Edges, Matches, Pairs, Parses, ProjectiveEdges, ProjectiveParses, Seats, Spans

import jointwise as jw
from jointwise.engines.choice import specialists
from jointwise.engines.closure.reading import read_closure
from jointwise.engines.flow.reading import read_flow
from jointwise.engines.packing.reading import read_exclusions, read_intervals
from jointwise.engines.presolve import Presolved
from jointwise.engines.specialist import Specialist
from jointwise.engines.trees.charts import read_brackets, read_projective
from jointwise.engines.trees.reading import read_dependencies, read_spanning


@pytest.fixture(autouse=True)
def no_cover(monkeypatch):
    """A general engine would put right a specialist's invalid answers, and so hide them."""
    best = Specialist._best

    def alone(self, scores, run):
        if len(self.problem.sizes) < 20:
            self.__dict__["_general"] = None
        return best(self, scores, run)

    monkeypatch.setattr(Specialist, "_best", alone)


class OneStructure(Conformance):
    def engine(self, rng):
        return Presolved(specialists(self.readers))

    def case(self, kind, rng):
        world = kind(rng)
        return world.schema(world.rules()), world


class TestClosure(OneStructure):
    worlds, readers = (Pairs,), (read_closure,)


class TestFlow(OneStructure):
    worlds, readers = (Seats, Matches), (read_flow,)


class TestPacking(OneStructure):
    worlds, readers = (Spans,), (read_intervals, read_exclusions)


class TestTrees(OneStructure):
    worlds, readers = (Parses, Edges), (read_dependencies, read_spanning)


class TestCharts(OneStructure):
    worlds, readers = (Brackets, ProjectiveParses, ProjectiveEdges), (read_projective, read_brackets)


def scored(labels, *axes, **keys):
    return {"labels": labels, "over": list(axes), "input": "scores", **keys}


def links(count, nodes, seed=0):
    ends = np.random.default_rng(seed).integers(nodes, size=(count, 2))
    return {"tables": {"links": [{"a": a, "b": b} for a, b in ends.astype(str).tolist()]}}


FACTS = {"x": scored(list(range(300)), kind="multi-label")}
IMPLIES = {"for": "r in links", "if": "x[r.a]", "then": "x[r.b]"}
EXCLUDES = {"for": "r in links", "then": "not (x[r.a] and x[r.b])"}
EACH, TAKEN = {"for": "l in labels(x)"}, "sum(x[i] == l for i in n)"
HEADS, ARCS = {"x": scored(list(range(12)), "n")}, "x[d] == h for h in n for d in n"
GRID = {"x": scored(["no", "yes"], "n", "m")}
ROWS = {"for": "i in n", "then": 'sum(x[i, j] == "yes" for j in m) <= 1'}
COLUMNS = {"for": "j in m", "then": '1 <= sum(x[i, j] == "yes" for i in n) <= 2'}
COVERING = 'sum(x[i, w] == "yes" for i in n for w in m if i <= t <= i + w) <= 1'
SPANS = {"for": "i in n, v in m, j in n, w in m", "where": "(i < j or i == j and v < w) and j <= i + v"}
CLASH = {"if": 'x[i, v] == "yes"', "then": 'x[j, w] == "no"'}
APART = 'no_overlap((x[i, w] == "yes", i, i + w + 1) for i in n for w in m)'
NESTED = 'no_crossing((x[i, j] == "yes", i, j + 1) for i in n for j in m if i <= j)'
CHILDREN = {"for": "h in n", "then": "sum(x[d] == h for d in n) <= 2"}
LARGER = {
    "implications": ("closure", (300,), FACTS, [IMPLIES], links(1500, 300)),
    "soft implications": ("closure", (300,), FACTS, [IMPLIES | {"penalty": 0.3}], links(1500, 300)),
    "exclusions": ("closure", (300,), FACTS, [EXCLUDES | {"penalty": 0.4}], links(1400, 300)),
    "all different": ("flow", (30, 40), {"x": scored(list(range(40)), "n")}, ["all_different(x)"], {}),
    "pairwise different": ("flow", (12, 12), HEADS, [{"for": "i in n, j in range(i)", "then": "x[i] != x[j]"}], {}),
    "capacities": ("flow", (200, 12), HEADS, [EACH | {"then": f"15 <= {TAKEN} <= 18"}], {}),
    "soft totals": ("flow", (200, 12), HEADS, [EACH | {"then": f"{TAKEN} == 16", "penalty": 0.1, "per": "unit"}], {}),
    "matching": ("flow", (20, 14, 2), GRID, [ROWS, COLUMNS], {}),
    "intervals": ("packing", (30, 4, 2), GRID, [APART], {}),
    "covered points": ("packing", (30, 4, 2), GRID, [{"for": "t in n", "then": COVERING}], {}),
    "clashing spans": ("packing", (30, 4, 2), GRID, [SPANS | CLASH], {}),
    "one root": ("tree", (12, 12), HEADS, [f"dependency_tree({ARCS})"], {}),
    "many roots": ("tree", (12, 12), HEADS, [f'dependency_tree(({ARCS}), roots="any")'], {}),
    "spanning": ("tree", (8, 8, 2), GRID, ['spanning_tree(x[i, j] == "yes" for i in n for j in m)'], {}),
    "brackets": ("chart", (9, 9, 2), GRID, [NESTED], {}),
    "projective": ("chart", (7, 12), HEADS, [f"dependency_tree(({ARCS}), projective=True)"], {}),
    "few brackets": ("chart+prices", (9, 9, 2), GRID, [NESTED, 'sum(x[i, j] == "yes" for i in n for j in m) < 40'], {}),
    "few children": ("chart+prices", (9, 12), HEADS, [f"dependency_tree(({ARCS}), projective=True)", CHILDREN], {}),
    "a bound": ("tree+prices", (12, 12), HEADS, [f"dependency_tree({ARCS})", "sum(x[d] == 0 for d in n) <= 1"], {}),
}  # fmt: skip


@pytest.mark.parametrize("case", LARGER)
def test_auto_takes_the_specialist_and_agrees_with_the_integer_program(case):
    engine, shape, decisions, rules, keys = LARGER[case]
    schema, rng = schema_of(decisions, *rules, **keys), np.random.default_rng(0)
    scores = rng.normal(size=(1 if case == "exclusions" else 6, *shape)) - (case == "exclusions")
    scores[1::2] = scores[1::2].round()  # ties
    scores[2:][rng.random(scores[2:].shape) < 0.003] = -np.inf
    ours, general = (jw.Decoder(schema, engine=each).decode({"x": scores}) for each in ("auto", "ilp"))
    assert [part.engine for part in ours._parts] == [engine]
    assert ours.status.tolist() == general.status.tolist()
    np.testing.assert_allclose(ours.objective, general.objective, atol=1e-7)


@pytest.mark.parametrize("case", ["pairwise different", "one root", "a bound", "brackets", "projective"])
def test_top_k_is_that_of_the_integer_program(case):
    _, shape, decisions, rules, _ = LARGER[case]
    scores = {"x": np.random.default_rng(0).normal(size=(2, *shape))}
    ours, general = (jw.Decoder(schema_of(decisions, *rules), engine=each).top_k(scores, 4) for each in ("auto", "ilp"))
    np.testing.assert_allclose([each.objective for each in ours], [each.objective for each in general])


@pytest.mark.parametrize("roots", ["one", "any"])
@pytest.mark.parametrize("scale", [1, 40, 3000])
def test_tree_marginals_are_exact_however_peaked_the_scores(roots, scale):
    schema = schema_of({"x": scored(list(range(5)), "n")}, f"dependency_tree(({ARCS}), roots={roots!r})")
    scores = scale * np.random.default_rng(0).normal(size=(20, 5, 5))
    scores[:, range(5), range(5)] -= 3 * scale
    answers = np.indices([5] * 5).reshape(5, -1).T
    tops = answers
    for _ in range(5):
        tops = np.take_along_axis(answers, tops, axis=1)
    is_root = answers == np.arange(5)
    trees = answers[
        np.take_along_axis(is_root, tops, axis=1).all(axis=1) & ((is_root.sum(axis=1) == 1) | (roots == "any"))
    ]
    objectives = scores[:, np.arange(5), trees].sum(axis=2)
    chances = np.exp(objectives - np.logaddexp.reduce(objectives, axis=1, keepdims=True))
    expected = np.einsum("et,tdh->edh", chances, trees[:, :, None] == np.arange(5))
    np.testing.assert_allclose(jw.Decoder(schema).marginals({"x": scores})["x"], expected, atol=1e-9)


def test_the_crf_loss_and_marginals_of_a_tree_are_differentiable():
    import torch

    from jointwise.torch import JointLayer

    layer = JointLayer(schema_of({"x": scored(list(range(7)), "n")}, f"dependency_tree({ARCS})"))
    scores = torch.randn(2, 7, 7, dtype=torch.float64, generator=torch.manual_seed(0), requires_grad=True)
    gold = {"x": torch.tensor([[0, 0, 1, 1, 2, 3, 0], [1, 1, -1, 2, -1, 0, 0]])}
    assert torch.autograd.gradcheck(lambda x: layer({"x": x}, gold), scores)
    assert torch.autograd.gradcheck(lambda x: layer.marginals({"x": x})["x"], scores, fast_mode=True)
    assert layer.log_partition({"x": torch.zeros(1, 7, 7)}).exp().item() == pytest.approx(7**6, rel=1e-5)  # Cayley
