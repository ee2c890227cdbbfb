"""Components that suit different engines are solved apart, and give the answers of the whole."""

import numpy as np
import pytest
from conformance import Conformance
from helpers import schema_of

import jointwise as jw
from jointwise.engines.compiled.engine import Compiled
from jointwise.engines.parts import InParts, part_of, separable


class Apart:
    """Compiles each component by itself."""

    name = "apart"

    def bid(self, part, query):
        return 0.0 if len(separable(part)) > 1 else None

    def prepare(self, part, query):
        parts = [part_of(part, variables) for variables in separable(part)]
        return InParts(part, [(each, Compiled().prepare(each.problem, query)) for each in parts])


class TestInParts(Conformance):
    worlds = [world for world in Conformance.worlds if world.__name__ in ("Sequence", "Facts")]  # noqa: RUF012

    def engine(self, rng):
        return Apart()


def test_a_chain_beside_an_entangled_part_is_still_compiled():
    decisions = {
        "colour": {"labels": list("abcdef"), "over": ["node"], "input": "scores"},
        "tag": {"labels": ["O", "B", "I"], "over": ["token"], "input": "scores"},
    }
    apart = {"for": "i in node, j in range(i)", "where": "(i * j) % 3 == 1", "then": "colour[i] != colour[j]"}
    factors = {"move": {"for": "t in token", "between": "tag[t], tag[t + 1]"}}
    rules = apart | {"penalty": 1}, 'sum(colour[i] == "a" for i in range(8)) != 4', "bio(tag)"
    schema = schema_of(decisions, *rules, axes={"node": 36, "token": 40}, factors=factors)
    rng = np.random.default_rng(0)
    scores = {"colour": 5 * rng.normal(size=(2, 36, 6)), "tag": rng.normal(size=(2, 40, 3)), "move": 2 * np.eye(3)}
    result, whole = jw.Decoder(schema).decode(scores), jw.Decoder(schema, engine="ilp").decode(scores)
    assert [part.engine for part in result._parts] == ["compiled+ilp"]
    assert result.objective == pytest.approx(whole.objective)
    assert (result.codes["tag"] == whole.codes["tag"]).all()


def test_no_plan_is_compiled_for_one_examples_own_terms():
    schema = jw.Schema(hierarchy=jw.Hierarchy(kind="multi-label", paths=[f"a > b{i % 5} > c{i}" for i in range(40)]))
    listed = [{f"c{i}": 0.6 for i in range(first, 40)} | {"a": 0.1} for first in range(3)]
    result = jw.Decoder(schema).decode([{"scores": {"label": terms}} for terms in listed])
    assert {part.engine for part in result._parts} == {"closure"}
    every_term = jw.Decoder(schema).decode({"label": np.full((3, 46), 0.6)})
    assert [part.engine for part in every_term._parts] == ["compiled"]
