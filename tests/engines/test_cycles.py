"""Orders and partitions, whose cycles the integer program learns by cuts."""

import itertools

import numpy as np
import pytest
from conformance import Conformance
from helpers import schema_of
from structured import Judgements

import jointwise as jw
from jointwise.engines.ilp.engine import IntegerProgram

PAIRS = {"x": {"labels": ["no", "yes"], "over": ["n", "n"], "input": "scores"}}
THREE = "i in n, j in range(i), k in range(j)"
PLAIN = {
    "total_order": {"for": THREE, "if": "x[i, j] == x[j, k]", "then": "x[i, k] == x[i, j]"},
    "equivalence": {"for": THREE, "then": 'sum([x[i, j] == "yes", x[j, k] == "yes", x[i, k] == "yes"]) != 2'},
}


class TestCycleCuts(Conformance):
    worlds = (Judgements,)

    def engine(self, rng):
        return IntegerProgram()

    def case(self, kind, rng):
        world = kind(rng)
        return world.schema(world.rules()), world


def named(structure):
    return schema_of(PAIRS, f'{structure}(x[i, j] == "yes" for i in n for j in range(i))')


@pytest.mark.parametrize("structure", PLAIN)
def test_cuts_agree_with_all_the_triangles_on_pure_noise(structure):
    scores = {"x": np.random.default_rng(0).normal(size=(8, 13, 13, 2))}
    lazy, plain = (
        jw.Decoder(each, engine="ilp").decode(scores) for each in (named(structure), schema_of(PAIRS, PLAIN[structure]))
    )
    assert set(lazy.status) == {"optimal"}
    assert lazy.objective == pytest.approx(plain.objective)


@pytest.mark.parametrize("structure", PLAIN)
def test_a_time_limit_gives_a_valid_answer(structure):
    decoder = jw.Decoder(named(structure), time_limit=0.3)
    scores = np.random.default_rng(0).normal(size=(1, 60, 60, 2))
    result = decoder.decode({"x": scores})
    assert result.status[0] == "feasible"
    yes = result.codes["x"][0] == 1
    for k, j, i in itertools.combinations(range(60), 3):
        three = [yes[i, j], yes[j, k], yes[i, k]]
        assert sum(three) != 2 if structure == "equivalence" else three not in ([1, 1, 0], [0, 0, 1])


@pytest.mark.parametrize("structure", PLAIN)
@pytest.mark.parametrize("asked", ["all", "some", "a grid"])
def test_auto_does_not_write_out_the_cycles_of_many_nodes(structure, asked):
    rng, (i, j) = np.random.default_rng(0), np.indices((90, 90))
    truth = i < j if structure == "total_order" else i // 9 == j // 9
    gains = np.where(truth, 1, -1) + 0.5 * rng.normal(size=truth.shape)
    grid = (i - j == 5) | ((i - j == 1) & (i % 5 > 0))
    missing = {"x": ~{"all": i > j, "some": rng.random(truth.shape) < 0.1, "a grid": grid}[asked][None]}
    scores = {"x": np.stack([0 * gains, gains], axis=2)[None]}
    auto, ilp = (jw.Decoder(named(structure), engine=each).decode(scores, missing=missing) for each in ("auto", "ilp"))
    assert auto.objective == pytest.approx(ilp.objective)


def test_a_cycle_through_unasked_pairs_loses_its_weakest_pair():
    schema = schema_of(
        {"wins": {"labels": ["yes", "no"], "over": ["n", "n"]}},
        'total_order(wins[i, j] == "yes" for i in n for j in n)',
    )
    chances = {(0, 1): 0.9, (1, 2): 0.8, (2, 3): 0.7, (3, 0): 0.6}
    cells = [[[chances[i, j], 1 - chances[i, j]] if (i, j) in chances else None for j in range(4)] for i in range(4)]
    wins = jw.Decoder(schema).decode([{"scores": {"wins": cells}}]).labels["wins"][0]
    assert [wins[i][j] for i, j in chances] == ["yes", "yes", "yes", "no"]


def test_an_exported_order_has_all_its_rows(tmp_path):
    import highspy

    decoder, scores = jw.Decoder(named("total_order")), {"x": np.random.default_rng(0).normal(size=(1, 7, 7, 2))}
    decoder.export(scores, tmp_path / "order.lp")
    highs = highspy.Highs()
    highs.setOptionValue("output_flag", False)
    highs.readModel(str(tmp_path / "order.lp"))
    highs.run()
    assert abs(highs.getObjectiveValue()) == pytest.approx(abs(decoder.decode(scores).objective[0]))
