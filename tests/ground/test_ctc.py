"""Patterns over the frames of a model that was trained with CTC."""

import itertools

import numpy as np
import pytest
from helpers import schema_of
from oracle_sequences import matches

import jointwise as jw

FRAMES = {"x": {"labels": ["a", "-", "b"], "over": ["frame"]}}


@pytest.mark.parametrize("pattern", ["aab", "a+b?", "", "(ab)*", "aaaa"])
def test_five_frames_are_as_by_enumeration(engine, pattern):
    scores = np.random.default_rng(0).dirichlet([1] * 3, (1, 5))
    chances = {
        path: np.prod([scores[0, at, "a-b".index(label)] for at, label in enumerate(path)])
        for path in itertools.product("a-b", repeat=5)
        if matches(path, pattern, "-")
    }
    decoder = jw.Decoder(schema_of(FRAMES, f"matches(x, {pattern!r}, blank='-')"), engine=engine)
    result = decoder.decode({"x": scores}, probability=True)
    assert tuple(result.labels["x"][0]) == max(chances, key=chances.get, default=(None,) * 5)
    if chances:
        assert result.probability[0] == pytest.approx(max(chances.values()) / sum(chances.values()))


def test_the_blank_is_one_of_the_labels():
    with pytest.raises(jw.SchemaError, match="unknown label '_'"):
        schema_of(FRAMES, "matches(x, 'ab', blank='_')")
