"""Random schemas with null cells, facts, lengths and skips together: each padded problem against its exact one."""

import math
from unittest import mock

import numpy as np
import pytest
from conformance import seeds
from helpers import schema_of
from oracle import Oracle
from worlds import Gaps, Reading, Sequence

import jointwise as jw
from jointwise.engines.planner import Planner

pytestmark = pytest.mark.filterwarnings("ignore::jointwise.JointwiseWarning")

AXIS, WIDTH = "step", 7


def with_skips(schema, records, rng):
    """The records as padded arrays, with skipped positions put in among their own; and the keywords for those."""
    along = [name for name, spec in schema["decisions"].items() if spec.get("over")]
    lengths, skip = [], np.zeros((len(records), WIDTH), bool)
    for row, record in enumerate(records):
        skipped = rng.randint(0, 2)
        lengths.append(len(record["scores"][along[0]]) + skipped)
        skip[row, rng.sample(range(lengths[-1]), skipped)] = True

    scores, missing = {}, {}
    for name, spec in schema["decisions"].items():
        if spec["input"] == "none":
            continue
        grid = (len(records), WIDTH) if name in along else (len(records),)
        scores[name], missing[name] = np.full((*grid, len(spec["labels"])), np.nan), np.zeros(grid, bool)
        for row, record in enumerate(records):
            cells = record["scores"][name] if name in along else [record["scores"][name]]
            places = [(row, at) for at in np.flatnonzero(~skip[row])] if name in along else [(row,)]
            for place, cell in zip(places, cells, strict=False):
                missing[name][place] = cell is None
                scores[name][place] = np.nan if cell is None else [cell[label] for label in spec["labels"]]
    scores |= {name: records[0]["scores"][name] for name in schema.get("factors", ())}
    given = {name: [record["given"][name] for record in records] for name in records[0]["given"]}
    return scores, {"lengths": {AXIS: lengths}, "skip": {AXIS: skip}, "missing": missing, "given": given}


def outcomes(schema, scores, extras):
    decoder = jw.Decoder(jw.Schema.from_dict(schema))
    result, more = decoder.decode(scores, **extras), decoder.decode(scores, probability=True, margin=True, **extras)
    numbers = [result.objective, more.objective, more.probability, more.margin]
    return result, numbers + list(decoder.marginals(scores, **extras).values())


@pytest.mark.parametrize(("kind", "share"), [(Gaps, 4), (Sequence, 1), (Reading, 0.5)])
def test_a_padded_problem_is_its_exact_one(kind, share):
    padded = 0
    for rng in seeds(share):
        world = kind(rng)
        forms = ("plain", "negated", "conditional", "premise", "soft")
        rules = [world.rule(world.formula(0), rng.choice(forms)) for _ in range(rng.randint(0, 2))]
        schema = world.schema([*rules, world.random_rule()] if len(rules) < 2 else rules)
        records = [world.record() for _ in range(6)]
        for name in schema.get("factors", ()):  # only a table that all instances share is padded
            table = np.random.default_rng(rng.getrandbits(32)).random(world.factor_sizes(name, None)).tolist()
            for record in records:
                record["scores"][name] = table
        scores, extras = with_skips(schema, records, rng)

        result, found = outcomes(schema, scores, extras)
        with mock.patch.object(Planner, "padded", return_value=None):
            exact, expected = outcomes(schema, scores, extras)
        padded += any(part.shape.padding for part in result._parts)
        assert result.status.tolist() == exact.status.tolist(), (schema, records)
        for ours, theirs in zip(found, expected, strict=True):
            np.testing.assert_allclose(ours, theirs, rtol=1e-7, atol=1e-6, err_msg=str((schema, records)))
        best = Oracle(schema, records[0]).best()
        assert result.objective[0] == pytest.approx(best if best > -math.inf else np.nan, nan_ok=True), (
            schema,
            records,
        )
    assert padded or kind is Reading  # whose facts are tables, which only a rule that reads none leaves out


@pytest.mark.parametrize("engine", ["auto", "compiled", "ilp"])
@pytest.mark.parametrize(("k", "label"), [(2, "5"), (1, "1")])
def test_a_conditional_needs_only_the_cells_of_its_branch(engine, k, label):
    decisions = {"x": {"labels": ["1", "5"], "over": ["t"]}, "a": {"labels": ["1", "5"]}}
    decoder = jw.Decoder(schema_of(decisions, "(int(x[0]) if given.k > 1 else int(a)) == 5"), engine=engine)
    result = decoder.decode([{"scores": {"x": [[0.9, 0.1]], "a": None}, "given": {"k": k}}])
    assert result.labels["x"] == [[label]]
