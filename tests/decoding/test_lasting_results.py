"""A result stays as it was, whatever the caller does afterwards to what it passed in."""

import numpy as np
import pytest
from helpers import schema_of

import jointwise as jw

SCHEMA = schema_of(
    {"tag": {"labels": ["O", "B", "I"], "over": ["t"]}},
    "bio(tag)",
    factors={"move": {"for": "i in t", "between": "tag[i], tag[i + 1]"}},
)
CALLS = {
    "decode": lambda decoder, scores, extras: decoder.decode(scores, **extras),
    "decide": lambda decoder, scores, extras: decoder.decide(scores, 0.1, **extras),
    "top_k": lambda decoder, scores, extras: decoder.top_k(scores, 2, **extras)[0],
}


def arguments(keys):
    rng = np.random.default_rng(0)
    scores = {"tag": rng.dirichlet([1] * 3, (3, 6)), "move": rng.normal(size=(3, 3))}
    extras = {
        "lengths": {"t": np.array([6, 5, 4])},
        "labels": {"tag": ["O", "B", "I"]},
        "skip": {"t": np.eye(3, 6, dtype=bool)},
        "missing": {"tag": np.eye(3, 6, 1, dtype=bool)},
        "pins": {"tag": [[None, None, "B"], None, None]},
    }
    return scores, {key: extras[key] for key in keys}


def spoil(value):
    if isinstance(value, np.ndarray):
        value[...] = 1
    elif isinstance(value, dict | list):
        for inner in value.values() if isinstance(value, dict) else value:
            spoil(inner)
        value.clear()


@pytest.mark.parametrize("call", CALLS.values(), ids=CALLS)
@pytest.mark.parametrize("keys", [(), ("lengths",), ("labels",), ("lengths", "skip", "missing"), ("pins",)], ids=str)
def test_a_result_never_changes(call, keys):
    decoder = jw.Decoder(SCHEMA)
    expected = call(jw.Decoder(SCHEMA), *arguments(keys))
    assert any(expected.spans("tag"))
    for _ in range(2):  # the second call takes the short path
        scores, extras = arguments(keys)
        result = call(decoder, scores, extras)
        spoil([scores, extras])
        assert result.spans("tag") == expected.spans("tag")
        assert result.labels["tag"].tolist() == expected.labels["tag"].tolist()
