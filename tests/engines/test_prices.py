"""A structure beside rules that bind: against brute force when small, and the integer program when larger."""

import numpy as np
import pytest
from conformance import Conformance
from helpers import schema_of
from structured import Edges, Matches, Pairs, Parses, Seats, Spans

import jointwise as jw
from jointwise.engines.choice import READERS, specialists
from jointwise.engines.ilp.engine import IntegerProgram
from jointwise.engines.presolve import Presolved
from jointwise.engines.prices import search
from jointwise.engines.prices.engine import PricedSolver


class LastRulePriced:
    """It gives prices to the last rule, whatever that is, and the others to a specialist if one takes them."""

    name = "prices"

    def __init__(self, branches):
        self._branches = branches

    def bid(self, part, query):
        return 0.0 if part.families else None

    def prepare(self, part, query):
        rest = [family for family in part.families if family.rule is part.families[-1].rule]
        base, structures = part.with_families(part.families[: -len(rest)]), specialists(READERS)
        engine = IntegerProgram() if structures.bid(base, query) is None else structures
        solver = PricedSolver(part, engine.prepare(base, query), rest, lambda: IntegerProgram().prepare(part, query))
        solver._steps = 12
        if self._branches:  # which it does only where the general engine is dear
            solver._steps, solver.general.seconds = 2, 1.0
        return solver


class TestPrices(Conformance):
    worlds = (Edges, Matches, Pairs, Parses, Seats, Spans)

    @pytest.fixture(autouse=True)
    def narrow_at_first(self, monkeypatch):
        monkeypatch.setattr(search, "_FIRST_DOUBTS", 1)
        monkeypatch.setattr(search, "_DOUBTS_A_SUM", 0)

    def engine(self, rng):
        return Presolved(LastRulePriced(branches=rng.random() < 0.5))

    def case(self, kind, rng):
        world = kind(rng)
        return world.schema([*world.rules(), world.random_rule()]), world


def scored(labels, *axes):
    return {"x": {"labels": labels, "over": list(axes), "input": "scores"}}


HEADS, ARCS = scored(list(range(12)), "n"), scored(["none", "subject", "object"], "n", "n")
TREE = "dependency_tree(x[d] == h for h in n for d in n)"
LABELLED = 'dependency_tree(x[h, d] != "none" for h in n for d in n)'
FEW_CHILDREN = {"for": "h in n", "then": "sum(x[d] == h for d in n) <= 2"}
ONE_OF_EACH = {"for": 'h in n, role in ("subject", "object")', "then": "sum(x[h, d] == role for d in n) <= 1"}
NEIGHBOURS = {"for": "i in n", "then": "abs(int(x[i]) - int(x[i + 1])) > 2"}
LARGER = {
    "few children": ("tree", (12, 12), HEADS, [TREE, FEW_CHILDREN]),
    "few children, soft": ("tree", (12, 12), HEADS, [TREE, FEW_CHILDREN | {"penalty": 0.3}]),
    "few children, by the unit": ("tree", (12, 12), HEADS, [TREE, FEW_CHILDREN | {"penalty": 0.2, "per": "unit"}]),
    "few children, if": ("tree", (12, 12), HEADS, [TREE, FEW_CHILDREN | {"if": "x[h] != 0"}]),
    "one of each role": ("tree", (10, 10, 3), ARCS, [LABELLED, ONE_OF_EACH]),
    "a weighted sum": ("flow", (12, 12), HEADS, ["all_different(x)", "sum(i * int(x[i]) for i in n) >= 440"]),
    "neighbours": ("flow", (12, 12), HEADS, ["all_different(x)", NEIGHBOURS]),
    "no answer": ("flow", (12, 12), HEADS, ["all_different(x)", "sum(int(x[i]) for i in n) <= 65"]),
}


@pytest.mark.parametrize("case", LARGER)
def test_auto_sets_prices_and_agrees_with_the_integer_program(case):
    engine, shape, decisions, rules = LARGER[case]
    schema, rng = schema_of(decisions, *rules), np.random.default_rng(0)
    scores = rng.normal(size=(6, *shape))
    scores[1::2] = scores[1::2].round()  # ties
    scores[2:][rng.random(scores[2:].shape) < 0.003] = -np.inf
    ours, general = (jw.Decoder(schema, engine=each).decode({"x": scores}) for each in ("auto", "ilp"))
    assert [part.engine for part in ours._parts] == [f"{engine}+prices"]
    assert ours.status.tolist() == general.status.tolist()
    np.testing.assert_allclose(ours.objective, general.objective, atol=1e-7)


@pytest.mark.parametrize("case", ["few children", "one of each role"])
def test_top_k_is_that_of_the_integer_program(case):
    _, shape, decisions, rules = LARGER[case]
    scores = {"x": np.random.default_rng(0).normal(size=(2, *shape))}
    ours, general = (jw.Decoder(schema_of(decisions, *rules), engine=each).top_k(scores, 4) for each in ("auto", "ilp"))
    np.testing.assert_allclose([each.objective for each in ours], [each.objective for each in general])


@pytest.mark.parametrize("between", ["x[0]", "x[d]"])
def test_a_factor_on_one_cell_leaves_a_tree_its_algorithm_and_its_marginals(between):
    factor = {"between": between, "input": "scores"} | ({"for": "d in n"} if between == "x[d]" else {})
    soft = {"then": "x[3] == 2", "penalty": 0.5}
    rng = np.random.default_rng(0)
    scores, table = rng.normal(size=(3, 12, 12)), rng.normal(size=12)
    folded = scores.copy()
    folded[:, slice(None) if between == "x[d]" else 0] += table
    folded[:, 3] -= 0.5 * (np.arange(12) != 2)
    decoder, plain = jw.Decoder(schema_of(HEADS, TREE, soft, factors={"f": factor})), jw.Decoder(schema_of(HEADS, TREE))
    result = decoder.decode({"x": scores, "f": table})
    assert [part.engine for part in result._parts] == ["tree"]
    np.testing.assert_allclose(result.objective, plain.decode({"x": folded}).objective)
    np.testing.assert_allclose(decoder.marginals({"x": scores, "f": table})["x"], plain.marginals({"x": folded})["x"])
