"""Message passing and cuts for factors: against brute force when small, and the integer program when larger."""

import numpy as np
import pytest
from conformance import Conformance
from helpers import schema_of
from structured import Pairs
from worlds import Flat, Graph, Sequence

import jointwise as jw
from jointwise.engines.choice import messages
from jointwise.engines.messages import search
from jointwise.engines.presolve import Presolved


@pytest.fixture(autouse=True)
def every_component_is_large(monkeypatch):
    """Small grids then try low ceilings first, as large ones do."""
    monkeypatch.setattr(search, "_LARGE_COMPONENT", 1)


class TestMessages(Conformance):
    worlds = (Flat, Sequence, Graph, Pairs)

    def engine(self, rng):
        return Presolved(messages())

    def case(self, kind, rng):
        if kind is not Pairs:
            return super().case(kind, rng)
        world = kind(rng)
        return world.schema(world.rules()), world


def grid(labels, *rules, factors=False):
    cells = {"x": {"labels": list(range(labels)), "over": ["row", "column"], "input": "scores"}}
    neighbours = {"down": "x[i, j], x[i + 1, j]", "right": "x[i, j], x[i, j + 1]"}
    loops = {"for": "i in row, j in column"}
    if factors:
        tables = {name: loops | {"between": pair, "input": "scores"} for name, pair in neighbours.items()}
        return schema_of(cells, *rules, factors=tables)
    smooth = [loops | {"then": pair.replace(", x", " == x"), "penalty": 0.7} for pair in neighbours.values()]
    return schema_of(cells, *smooth, *rules)


def agree(schema, scores, engine):
    ours, general = (jw.Decoder(schema, engine=each).decode(scores) for each in ("auto", "ilp"))
    assert {part.engine for part in ours._parts} == {engine}
    assert ours.status.tolist() == general.status.tolist()
    np.testing.assert_allclose(ours.objective, general.objective, rtol=1e-11, atol=1e-8)
    return ours


def tables(rng, side, labels, kind):
    shape = (2, 3, side * (side - 1), labels, labels)
    same = np.eye(labels) * rng.random((*shape[:3], 1, 1))
    anything = rng.normal(size=shape)
    made = {
        "attracting": 2 * same + anything[..., :1] + anything[..., :1, :],
        "repelling": -2 * same,
        "any": anything / 2,
        "forbidding": np.where(rng.random(shape) < 0.03, -np.inf, same),
        "huge": np.where(rng.random(shape) < 0.03, -1e15, same),
    }
    return dict(zip(("down", "right"), made[kind], strict=True))


@pytest.mark.parametrize("kind", ["attracting", "repelling", "any", "forbidding", "huge"])
@pytest.mark.parametrize(("labels", "side", "engine"), [(2, 14, "closure"), (3, 10, "messages")])
def test_a_grid_with_a_table_for_each_edge(labels, side, engine, kind):
    rng = np.random.default_rng(0)
    scores = {"x": rng.normal(size=(3, side, side, labels))} | tables(rng, side, labels, kind)
    agree(grid(labels, factors=True), scores, engine)


@pytest.mark.parametrize("effort", ["usual", "none"])
@pytest.mark.parametrize("ties", [False, True])
def test_a_soft_rule_is_the_factor_that_it_equals(effort, ties, monkeypatch):
    if effort == "none":  # the integer program gets every region that is not solved at once
        monkeypatch.setattr(search, "_MOST_EFFORT", 0)
    cells = np.random.default_rng(0).normal(size=(4, 12, 12, 4))
    cells = cells.round() if ties else cells
    as_rule = agree(grid(4), {"x": cells}, "messages")
    table = 0.7 * (np.eye(4) - 1)
    as_factor = jw.Decoder(grid(4, factors=True)).decode({"x": cells, "down": table, "right": table})
    np.testing.assert_allclose(as_factor.objective, as_rule.objective)


@pytest.mark.parametrize("effort", ["usual", "none"])
def test_a_dense_model_whose_bound_is_loose(effort, monkeypatch):
    if effort == "none":
        monkeypatch.setattr(search, "_MOST_EFFORT", 0)
    cells = {"x": {"labels": list("abcd"), "over": ["n"], "input": "scores"}}
    schema = schema_of(
        cells, factors={"pair": {"for": "i in n, j in range(i)", "between": "x[i], x[j]", "input": "scores"}}
    )
    rng = np.random.default_rng(0)
    scores = {"x": rng.normal(size=(2, 9, 4)), "pair": rng.normal(size=(2, 36, 4, 4))}
    ours, compiled = (jw.Decoder(schema, engine=each).top_k(scores, 3) for each in ("auto", "compiled"))
    assert ours[0]._parts[0].engine == "messages"
    np.testing.assert_allclose([each.objective for each in ours], [each.objective for each in compiled])


@pytest.mark.parametrize("labels", [2, 3])
def test_the_next_best_answers_of_a_grid(labels):
    scores = {"x": np.random.default_rng(0).normal(size=(2, 11, 11, labels))}
    ours, general = (jw.Decoder(grid(labels), engine=each).top_k(scores, 5) for each in ("auto", "ilp"))
    np.testing.assert_allclose([each.objective for each in ours], [each.objective for each in general])


@pytest.mark.parametrize(("labels", "side", "engine"), [(2, 14, "closure+prices"), (3, 10, "messages+prices")])
def test_a_cap_on_the_area(labels, side, engine):
    cap = "sum(x[i, j] == 1 for i in row for j in column) <= 15"
    table = 0.7 * np.eye(labels)
    scores = {"x": np.random.default_rng(0).normal(size=(3, side, side, labels)), "down": table, "right": table}
    agree(grid(labels, cap, factors=True), scores, engine)


def test_many_small_factors_are_each_counted_once():
    """They are parsed, grounded and presolved by shorter ways than a few factors are."""
    rng = np.random.default_rng(0)
    sizes = {"a": 2, "b": 3, "x[0]": 2, "x[1]": 2, "x[2]": 2}
    decisions = {name: {"labels": list(range(sizes[name])), "input": "scores"} for name in "ab"}
    decisions["x"] = {"labels": [0, 1], "over": ["n"], "input": "scores"}
    scores = {"a": np.zeros((1, 2)), "b": np.zeros((1, 3)), "x": np.zeros((1, 3, 2))}
    factors, answers = {}, np.indices(sizes.values()).reshape(len(sizes), -1)
    labels, totals = dict(zip(sizes, answers, strict=True)), 0
    for at in range(40):
        cells = rng.choice(list(sizes), rng.integers(1, 4), replace=False).tolist()
        table = rng.normal(size=[sizes[cell] for cell in cells])
        factors[f"f{at}"] = {"between": ", ".join(cells), "input": "scores"}
        scores[f"f{at}"] = table if at % 2 else table[None, None]
        totals += table[tuple(labels[cell] for cell in cells)]
    decoder = jw.Decoder(schema_of(decisions, factors=factors), engine="ilp")
    np.testing.assert_allclose(decoder.top_k(scores, 3)[0].objective, np.sort(totals)[:-4:-1])

    scores["f7"].flat[1] = np.nan
    with pytest.raises(jw.InputError, match="the factor f7 has NaN"):
        decoder.decode(scores)
