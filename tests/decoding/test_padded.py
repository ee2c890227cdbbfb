"""Padded arrays give the answers of the same examples as records, which the oracle judges."""

import numpy as np
import pytest
from helpers import schema_of

import jointwise as jw

BATCH, STEPS, PLACES = 40, 4, 4
SCHEMA = {
    "decisions": {
        "act": {"labels": ["stay", "go", "end"], "over": ["step"]},
        "place": {"labels": "per-example", "over": ["state"]},
        "sign": {"labels": ["p", "q"], "kind": "multi-label", "over": ["step"]},
    },
    "axes": {"state": "step + 1"},
    "factors": {"next": {"for": "t in step", "between": "act[t], act[t + 1]"}},
    "rules": [
        {"for": "t in step", "then": '(act[t] == "stay") == (place[t] == place[t + 1])'},
        {"for": "t in step", "if": 'act[t] == "end"', "then": 'place[t + 1] == "-" and sign[t, "p"]'},
        {"then": "sum(sign) <= given.limit", "penalty": 0.5, "per": "unit"},
    ],
}


@pytest.mark.parametrize("shared_factor", [True, False])
def test_arrays_with_lengths_equal_records(engine, shared_factor):
    rng = np.random.default_rng(0)
    lengths, limits = rng.integers(0, STEPS + 1, BATCH), rng.integers(1, 3, BATCH)
    names = [rng.permutation(["-", "a", "b", "c", "d"])[: rng.integers(1, PLACES + 1)].tolist() for _ in range(BATCH)]
    arrays = {"act": (STEPS, 3), "place": (STEPS + 1, PLACES), "sign": (STEPS, 2), "next": (STEPS - 1, 3, 3)}
    arrays = {name: np.full((BATCH, *shape), np.nan) for name, shape in arrays.items()}
    gaps = {"act": rng.random((BATCH, STEPS)) < 0.1, "sign": rng.random((BATCH, STEPS, 2)) < 0.1}
    pins = np.where(rng.random((BATCH, STEPS)) < 0.1, "go", None)
    order = ["end", "stay", "go"]
    shared = rng.normal(size=(3, 3))
    records = []
    for row, (steps, places) in enumerate(zip(lengths, names, strict=True)):
        scores = {
            "act": rng.dirichlet([1] * 3, steps),
            "place": rng.dirichlet([1] * len(places), steps + 1),
            "sign": rng.random((steps, 2)),
            "next": rng.normal(size=(max(steps - 1, 0), 3, 3)),
        }
        for name, own in scores.items():
            arrays[name][(row, *map(slice, own.shape))] = own
        scores["act"] = [None if gap else cell for gap, cell in zip(gaps["act"][row], scores["act"], strict=False)]
        scores["sign"] = np.where(gaps["sign"][row, :steps], None, scores["sign"]).tolist()
        scores["next"] = shared if shared_factor else scores["next"]
        extras = {
            "labels": {"place": places, "act": order},
            "given": {"limit": limits[row]},
            "pins": {"act": pins[row, :steps]},
        }
        records.append({"scores": scores, **extras})
    if shared_factor:
        arrays["next"] = shared

    decoder = jw.Decoder(jw.Schema.from_dict(SCHEMA), engine=engine)
    expected = decoder.decode(records)
    result = decoder.decode(
        arrays,
        labels={"place": names, "act": order},
        lengths={"step": lengths},
        missing=gaps,
        given={"limit": limits},
        pins={"act": pins},
    )
    np.testing.assert_array_equal(result.objective, expected.objective)
    assert result.broken == expected.broken
    assert set(result.status) == {"optimal", "infeasible"}
    for row in np.flatnonzero(result.status == "optimal"):
        steps = lengths[row]
        assert result.labels["act"][row].tolist() == expected.labels["act"][row] + [None] * (STEPS - steps)
        assert [names[row][code] for code in result.codes["place"][row, : steps + 1]] == expected.labels["place"][row]
        assert np.array_equal(result.codes["sign"][row, :steps], expected.codes["sign"][row])


def test_a_factor_follows_the_given_order_of_labels(engine):
    schema = schema_of({name: {"labels": ["a", "b", "c"]} for name in "xy"}, factors={"pair": {"between": "x, y"}})
    scores = {"x": [[1 / 3] * 3], "y": [[1 / 3] * 3], "pair": [[0, 9, 0], [0, 0, 0], [0, 0, 0]]}
    result = jw.Decoder(schema, engine=engine).decode(scores, labels={"x": ["b", "c", "a"], "y": ["a", "c", "b"]})
    assert (result.labels["x"][0], result.labels["y"][0]) == ("b", "c")


@pytest.mark.parametrize(
    ("changes", "extras", "message"),
    [
        ({}, {"lengths": {"step": [3]}}, "row 0: the length 3 of step is not from 0 to 2"),
        ({}, {"lengths": {"stp": [1]}}, "did you mean 'step'"),
        ({}, {"missing": {"y": [True] * 3}}, "must broadcast"),
        ({"y": [[[1, 0], [0.5, np.nan]]]}, {}, r"row 0: y\[1\], label 'b'"),
        ({"move": np.zeros((3, 3))}, {}, r"needs tables of shape \[2, 2\]"),
        ({"move": np.zeros((1, 0, 2, 2))}, {}, "move has 1 instances, but 0 tables"),
    ],
)
def test_malformed_padded_arrays(changes, extras, message):
    factors = {"move": {"for": "t in step", "between": "y[t], y[t + 1]"}}
    schema = schema_of({"y": {"labels": ["a", "b"], "over": ["step"]}}, factors=factors)
    with pytest.raises(jw.InputError, match=message):
        jw.Decoder(schema).decode({"y": [[[1, 0], [0, 1]]], "move": np.zeros((2, 2))} | changes, **extras)
