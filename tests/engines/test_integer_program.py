"""What floating point and a solver that does not come back must not do to an answer."""

import itertools
import random
import threading
import time
from unittest import mock

import highspy
import numpy as np
import pytest
from helpers import schema_of
from oracle import Oracle
from worlds import COMPARISONS, FORMS, Flat

import jointwise as jw
from jointwise.engines.ilp import clashes, listing
from jointwise.engines.ilp.highs import left_running
from jointwise.engines.ilp.rewriting import LARGEST_COEFFICIENT, small_rows

pytestmark = pytest.mark.filterwarnings("ignore::jointwise.JointwiseWarning")


@pytest.mark.parametrize("seed", range(40))
def test_carries_admit_exactly_what_the_inequality_does(seed):
    rng = random.Random(seed)
    uppers = [1, 1, 1, 2, 3]
    terms = {column: rng.choice([1, -1]) * rng.randrange(10 ** rng.randint(1, 12)) for column in range(5)}
    least = sum(value for value in terms.values() if rng.random() < 0.5) + rng.randint(-1, 1)
    rows = list(small_rows(terms, least, uppers.__getitem__, lambda upper: uppers.append(upper) or len(uppers) - 1))
    assert all(abs(value) <= LARGEST_COEFFICIENT for row, _ in rows for value in row.values())
    for point in itertools.product(*(range(upper + 1) for upper in uppers[:5])):
        x = list(point)
        for row, bound in rows[:-1]:  # the largest carry that its row allows is the best for the next
            spare = sum(value * x[column] for column, value in row.items() if column < len(x)) - bound
            x.append(min(spare // -row[len(x)], uppers[len(x)]))
        holds = min(x) >= 0 and sum(value * x[column] for column, value in rows[-1][0].items()) >= rows[-1][1]
        assert holds == (sum(value * x[column] for column, value in terms.items()) >= least)


@pytest.mark.parametrize("seed", range(40))
def test_large_and_mixed_weights(seed):
    world = Flat(rng := random.Random(seed))
    then = world.large_bound([world.formula(rng.randint(0, 1)) for _ in range(rng.randint(2, 7))], COMPARISONS[:-1])
    graded = world.rule(then, "conditional") | {"penalty": rng.choice([1e-9, 0.7]), "per": "unit"}
    schema, records = world.schema([world.rule(then, rng.choice(FORMS)) if seed % 3 else graded]), world.records(3)
    result = jw.Decoder(jw.Schema.from_dict(schema), engine="ilp").decode(records)
    bests = np.array([Oracle(schema, record).best() for record in records])
    assert list(result.status) == ["optimal" if best > -np.inf else "infeasible" for best in bests]
    np.testing.assert_allclose(np.nan_to_num(result.objective, nan=-np.inf), bests, rtol=1e-11, atol=1e-8)


@pytest.mark.parametrize(("schema", "best"), [("large_weights.yaml", 10), ("hang.json", -8.0714086841)])
def test_weights_of_a_billion(shared, cli, schema, best):
    path = shared / "cases" / schema
    output = cli("decode", path, path.with_suffix(".jsonl"), "--engine", "ilp")[1]
    assert f'"status": "optimal", "objective": {best}' in output


def test_a_solver_that_never_returns_is_left_with_its_best_answer(monkeypatch):
    released, run = threading.Event(), highspy.Highs.run

    def stuck(highs):
        run(highs)
        if threading.current_thread() in left_running():
            released.wait(30)

    monkeypatch.setattr(highspy.Highs, "run", stuck)
    rule = "sum((1000003 * t * t + 7) * (y[t] == 1) for t in step) == 1000003 * 204 + 7 * 5"
    schema = schema_of({"y": {"labels": [0, 1], "over": ["step"], "input": "scores"}}, rule)
    scores, start = {"y": np.random.default_rng(0).normal(size=(1, 14, 2))}, time.monotonic()
    try:
        result = jw.Decoder(schema, engine="ilp", time_limit=2).decode(scores)
    finally:
        released.set()
    assert time.monotonic() - start < 20
    assert (result.status[0], result.codes["y"].sum()) == ("feasible", 5)


def test_an_answer_that_makes_every_carry_tight_is_not_lost():
    same = "(sum(x[u] == 'O' for u in n) < 1) == (x[0] == 'O')"
    rule = {
        "if": f"999999999 * (x[0] == 'M') + 1000000000 * ({same}) <= 1999999998",
        "then": "(x[0] == 'M') <= (x[0] == 'B')",
    }
    schema = schema_of({"x": {"labels": list("OBEM"), "over": ["n"], "input": "scores"}}, rule)
    scores = np.array([[[2.073015663983052, 1, 1, 2.880219261941316]]])
    assert jw.Decoder(schema, engine="ilp").decode({"x": scores}).labels["x"].tolist() == [["O"]]


# Each comes with a test of labels [answer, cell], and whether its clashes say all that it does.
CLASHING = [
    ("all_different(x[i] for i in range(3))", lambda x: (np.diff(np.sort(x[:, :3])) > 0).all(axis=1), True),
    ("all_different(x[i] for i in range(2, 6))", lambda x: (np.diff(np.sort(x[:, 2:])) > 0).all(axis=1), True),
    ({"for": "i in t", "then": "x[i] != x[i + 1]"}, lambda x: (np.diff(x) != 0).all(axis=1), True),
    ("int(x[0]) <= int(x[5])", lambda x: x[:, 0] <= x[:, 5], True),
    ("sum(x[i] in (0, 1) for i in (0, 1, 4)) <= 1", lambda x: (x[:, [0, 1, 4]] < 2).sum(axis=1) <= 1, True),
    ("sum(x[i] == 3 for i in t) == 1", lambda x: (x == 3).sum(axis=1) == 1, False),
]


@pytest.mark.parametrize("seed", range(40))
def test_the_next_best_answers_among_clashing_labels_are_those_of_enumeration(seed, monkeypatch):
    monkeypatch.setattr(clashes, "FEWEST_LABELS", 0)
    rng = np.random.default_rng(seed)
    chosen = [CLASHING[at] for at in rng.permutation(len(CLASHING))[: rng.integers(1, 7)]]
    scores = rng.integers(3, size=(6, 4)) if seed % 3 == 0 else rng.normal(size=(6, 4)) * 10.0 ** rng.integers(-3, 4)
    scores = np.where(rng.random((6, 4)) < seed % 4 / 10, -np.inf, scores)
    answers = np.array(list(itertools.product(range(4), repeat=6)))
    answers = answers[np.logical_and.reduce([holds(answers) for _, holds, _ in chosen])]
    totals = np.sort(scores[np.arange(6), answers].sum(axis=1))[::-1]

    decision = {"x": {"labels": [0, 1, 2, 3], "over": ["t"], "input": "scores"}}
    decoder = jw.Decoder(schema_of(decision, *(rule for rule, *_ in chosen)), engine="ilp")
    with mock.patch.object(listing.Listing, "after", autospec=True, side_effect=listing.Listing.after) as by_lp:
        (found,) = decoder.top_k({"x": scores[None]}, 12)
    assert found.objective == pytest.approx(totals[totals > -np.inf][:12], rel=1e-9)
    assert len({tuple(each) for each in found.codes["x"]}) == len(found)
    assert not (by_lp.called and all(is_whole for *_, is_whole in chosen))
