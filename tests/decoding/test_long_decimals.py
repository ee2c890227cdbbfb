"""A budget of unrounded floats is kept exactly."""

import itertools
from fractions import Fraction

import numpy as np
import pytest
from helpers import schema_of

import jointwise as jw

TAKE = {"take": {"labels": ["no", "yes"], "input": "scores"}}
ACROSS = {"across": "all", "then": 'sum(given.cost[r] * (take[r] == "yes") for r in rows) <= given.budget[0]'}


def decimal(number):
    return Fraction(f"{number:.15g}")


def taken(costs, gains, budget, across=True):
    scores = np.column_stack([np.zeros(len(gains)), gains])
    if across:
        decoder = jw.Decoder(schema_of(TAKE, ACROSS))
        result = decoder.decode({"take": scores}, given={"cost": costs, "budget": [budget] * len(costs)})
    else:
        rule = 'sum(given.cost[i] * (take[i] == "yes") for i in item) <= given.budget'
        decoder = jw.Decoder(schema_of({"take": TAKE["take"] | {"over": ["item"]}}, rule))
        result = decoder.decode({"take": scores[None]}, given={"cost": [costs], "budget": [budget]})
    assert set(result.status) == {"optimal"}
    return np.flatnonzero(result.codes["take"])


@pytest.mark.parametrize("across", [True, False])
@pytest.mark.parametrize("idle_rows", [0, 300])  # a large group is priced
@pytest.mark.parametrize("seed", range(3))
def test_the_best_choice_is_that_of_enumeration(across, idle_rows, seed):
    rng = np.random.default_rng(seed)
    costs, gains = rng.random(10 + idle_rows) ** 3, np.append(rng.random(10), -np.ones(idle_rows))
    budget = float(costs[:10].sum() / 3)
    subsets = (list(each) for size in range(11) for each in itertools.combinations(range(10), size))
    within = [each for each in subsets if sum(map(decimal, costs[each])) <= decimal(budget)]
    assert taken(costs, gains, budget, across).tolist() == max(within, key=lambda each: gains[each].sum())


@pytest.mark.parametrize("idle_rows", [0, 300])
def test_a_cost_far_below_a_floats_precision_counts(idle_rows):
    costs = np.append([0.1234567891, 0.8765432109, 1e-20], np.full(idle_rows, 0.3))
    gains = np.append([3, 2, 1], -np.ones(idle_rows))
    assert taken(costs, gains, 1.0).tolist() == [0, 1]


def test_equal_costs_over_many_rows_meet_their_budget_to_the_last_digit():
    gains = np.linspace(2, 1, 5000)
    assert len(taken(np.full(5000, 0.123456789012345), gains, 123.456789012345)) == 1000
    assert len(taken(np.full(5000, 0.123456789012345), gains, 123.456789012344)) == 999
