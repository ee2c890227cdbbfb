"""Numbers from facts are a solver's inputs, and the answers are those of each example's own problem."""

from unittest import mock

import numpy as np
import pytest
from helpers import schema_of

import jointwise as jw
from jointwise.engines.knapsack.reading import Knapsacks
from jointwise.ground.grounder import Grounder

pytestmark = pytest.mark.filterwarnings("ignore:.*had no instance")

SIZE, ITEMS = 12, 9
CELLS = {"x": {"labels": [0, 1, 2], "over": ["n"], "input": "scores"}}
WEIGHT = "sum(given.w[i] * (x[i] == 1) for i in n)"
RULES = {
    "a budget": [f"{WEIGHT} <= given.b"],
    "strictly": [f"{WEIGHT} < given.b / 2"],
    "a floor": ["sum(given.w[i] for i in n if x[i] != 0) >= 3 * given.b"],
    "a window": [f"given.b <= {WEIGHT} <= given.b + 2"],
    "values": ["sum(int(x[i]) * given.w[i] for i in n) - given.b <= 0.5"],
    "a target": ["int(x[0]) + 3 * int(x[1]) + 9 * int(x[2]) == given.b"],
    "a conditional": ["sum(given.w[i] if x[i] == 2 else -1 for i in n) <= given.b - 9"],
    "halves": [{"for": "h in (0, 4)", "then": "sum(given.w[h + i] * (x[h + i] != 0) for i in range(4)) <= given.b"}],
    "beside rules on one cell": [f"{WEIGHT} <= given.b", "x[0] == 1", {"then": "x[1] == 2", "penalty": "given.b"}],
    "beside a count": [f"{WEIGHT} <= given.b", "2 <= sum(x[i] != 0 for i in n) <= 4"],
    "beside implications": [f"{WEIGHT} <= given.b", {"for": "i in n", "if": "x[i] == 1", "then": "x[i + 1] != 0"}],
    "two budgets": [f"{WEIGHT} <= given.b", "sum(given.w[8 - i] * (x[i] != 0) for i in n) >= 2 * given.b"],
    "a penalty": [{"for": "i in n", "then": "x[i] == x[i + 1]", "penalty": "given.b / 10"}, "x[0] != x[3]"],
    "a penalty an edge": [{"for": "i in n", "then": "x[i] == x[i + 1]", "penalty": "given.w[i]"}],
    "by the unit": [{"then": "int(x[0]) + int(x[1]) <= 1", "penalty": "given.w[2]", "per": "unit"}],
}
NUMBERS = {
    "whole": lambda rng, shape: rng.integers(8, size=shape),
    "tenths": lambda rng, shape: rng.integers(80, size=shape) / 10,
    "unrounded": lambda rng, shape: 8 * rng.random(shape),
}


def inputs(numbers="whole"):
    rng = np.random.default_rng(0)
    scores = rng.normal(size=(SIZE, ITEMS, 3)) + np.array([0, 1, 0])
    scores[rng.random(scores.shape) < 0.02] = -np.inf
    return {"x": scores}, {"w": NUMBERS[numbers](rng, (SIZE, ITEMS)), "b": 2 * NUMBERS[numbers](rng, SIZE)}


def same(ours, theirs):
    assert ours.status.tolist() == theirs.status.tolist()
    np.testing.assert_allclose(ours.objective, theirs.objective, atol=1e-9)
    for row, other in zip(ours.broken, theirs.broken, strict=True):
        assert [each.cost for each in row] == pytest.approx([each.cost for each in other])


@pytest.mark.parametrize("numbers", NUMBERS)
@pytest.mark.parametrize("case", RULES)
def test_one_problem_serves_every_example(case, numbers):
    schema, (scores, given) = schema_of(CELLS, *RULES[case]), inputs(numbers)
    decoder = jw.Decoder(schema)
    decoder.decode({"x": scores["x"][:1]}, given={name: values[:1] for name, values in given.items()})
    with mock.patch.object(Grounder, "ground", side_effect=AssertionError("it was grounded again")):
        ours = decoder.decode(scores, given=given)
    same(ours, jw.Decoder(schema, engine="ilp").decode(scores, given=given))


@pytest.mark.parametrize("case", ["a budget", "a penalty an edge"])
def test_records_lengths_pins_and_null_cells(case):
    schema, (scores, given) = schema_of(CELLS, *RULES[case]), inputs()
    extras = {
        "given": given,
        "lengths": {"n": np.arange(SIZE) % 4 * 3},
        "missing": {"x": np.eye(SIZE, ITEMS, dtype=bool)},
        "pins": {"x": [[None, 2] if row % 4 and row != 1 else None for row in range(SIZE)]},
    }
    same(*(jw.Decoder(schema, engine=each).decode(scores, **extras) for each in ("auto", "ilp")))
    records = [
        {"scores": {"x": x}, "given": {"w": w, "b": b}} for x, w, b in zip(scores["x"], *given.values(), strict=True)
    ]
    same(jw.Decoder(schema).decode(records), jw.Decoder(schema, engine="ilp").decode(scores, given=given))


@pytest.mark.parametrize(("last", "taken"), [(0.7, 3), (0.700000000001, 2), (0.69999999999999, 3)])
def test_a_total_at_its_bound_is_judged_exactly(last, taken):
    scores = {"x": np.tile([0, 1.0, -9], (1, 3, 1))}
    result = jw.Decoder(schema_of(CELLS, *RULES["a budget"])).decode(scores, given={"w": [[0.1, 0.2, last]], "b": [1]})
    assert result.codes["x"].sum() == taken


@pytest.mark.parametrize(
    ("case", "weights", "message"),
    [
        ("a budget", [1, None, 2], "empty|None"),
        ("a penalty an edge", [1, -1, 2], "from 0 up"),
    ],
)
def test_a_bad_number_is_reported_with_its_row(case, weights, message):
    given = {"w": [[1, 2, 3], weights], "b": [3, 3]}
    with pytest.raises(jw.InputError, match=f"row 1.*({message})"):
        jw.Decoder(schema_of(CELLS, *RULES[case])).decode({"x": np.zeros((2, 3, 3))}, given=given)


def test_an_answer_over_its_budget_does_not_go_out(monkeypatch):
    def everything(self, vectors, weights, bounds):
        return np.ones((len(vectors), ITEMS), np.int32), np.zeros(len(vectors), np.int8)

    schema, (scores, given) = schema_of(CELLS, *RULES["a budget"]), inputs()
    monkeypatch.setattr(Knapsacks, "solve", everything)
    with pytest.warns(jw.JointwiseWarning, match="breaks a hard rule"):
        assert set(jw.Decoder(schema).decode(scores, given=given).status) == {"unknown"}


@pytest.mark.parametrize("bound", ["<= 2500", ">= 9000", "== 4321"])
def test_a_large_knapsack_that_all_examples_share(bound):
    rng = np.random.default_rng(0)
    items = {"tables": {"items": {"at": list(range(40)), "weight": rng.integers(1, 400, 40).tolist()}}}
    schema = schema_of(CELLS, f"sum(int(r.weight) * int(x[int(r.at)]) for r in items) {bound}", **items)
    scores = {"x": rng.normal(size=(2, 40, 3))}
    ours, general = (jw.Decoder(schema, engine=each).decode(scores) for each in ("auto", "compiled"))
    assert [part.engine for part in ours._parts] == ["knapsack"]
    same(ours, general)
