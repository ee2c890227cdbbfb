"""Problems past the reach of brute force: the engines judge each other, limits hold, and a search can be stopped."""

import signal
import subprocess
import sys
import time

import numpy as np
import pytest
from helpers import schema_of
from scipy.optimize import linear_sum_assignment
from scipy.sparse.csgraph import minimum_spanning_tree

import jointwise as jw
from jointwise.app.cli.demo import DEMO
from jointwise.engines.ilp import program

ENTANGLED = {
    "decisions": {"y": {"labels": list("abcde"), "over": ["node"], "input": "scores"}},
    "rules": [
        {
            "name": "rivals",
            "for": "i in node, j in range(i)",
            "where": "(i * i + 7 * j * i + j) % 11 < 5",
            "then": "y[i] != y[j]",
            "penalty": 1,
        }
    ],
}


def noise(*shape):
    return np.random.default_rng(0).normal(size=shape)


def engines_used(result):
    return {part.engine for part in result._parts}


@pytest.mark.parametrize(
    ("labels", "steps", "rule"),
    [
        (3, 60, 'sum(y[t] == "0" for t in step) <= 5'),
        (3, 40, 'sum((t % 7 + 1) * (y[t] == "0") for t in step) == 31'),
        (4, 40, 'in_every_window((y[t] == "0" for t in step), size=6, at_least=2)'),
        (7, 7, "dependency_tree(y[d] == h for h in step for d in step)"),
        (300, 4, {"for": "t in step", "if": "y[t] in range(200)", "then": "y[t + 1] in range(150, 220)"}),
        (3, 16, {"then": "4 <= sum(y[t] != y[t + 1] for t in step) <= 6", "penalty": 0.4, "per": "unit"}),
    ],
)
def test_the_engines_agree(labels, steps, rule):
    schema = schema_of({"y": {"labels": range(labels), "over": ["step"], "input": "scores"}}, rule)
    compiled, ilp = (jw.Decoder(schema, engine=e).decode({"y": noise(8, steps, labels)}) for e in ("compiled", "ilp"))
    assert set(compiled.status) == set(ilp.status) == {"optimal"}
    np.testing.assert_array_equal(compiled.codes["y"], ilp.codes["y"])


def test_an_assignment_goes_to_the_flow_engine():
    schema, scores = (
        schema_of({"y": {"labels": range(30), "over": ["n"], "input": "scores"}}, "all_different(y)"),
        noise(3, 30, 30),
    )
    result = jw.Decoder(schema).decode({"y": scores})
    assert engines_used(result) == {"flow"}
    np.testing.assert_array_equal(result.codes["y"], [linear_sum_assignment(-own)[1] for own in scores])


def test_a_spanning_tree_of_20_nodes():
    decisions = {"edge": {"labels": ["off", "on"], "over": ["node", "node"], "input": "scores"}}
    schema = schema_of(decisions, 'spanning_tree(edge[i, j] == "on" for i in node for j in node)')
    gains, absent = noise(4, 20, 20), np.tri(20, dtype=bool)
    result = jw.Decoder(schema).decode({"edge": np.stack([0 * gains, gains], -1)}, missing={"edge": absent})
    np.testing.assert_allclose(
        result.objective, [19 * 10 - minimum_spanning_tree((10 - own) * ~absent).sum() for own in gains]
    )


def test_a_wide_tree_and_a_long_chain_compile():
    tree = {f"top{top}": [f"leaf{top}.{leaf}" for leaf in range(100)] for top in range(200)}
    scores = {"level1": noise(2, 200), "level2": noise(2, 20_000)}
    result = jw.Decoder(jw.Schema(hierarchy=jw.Hierarchy(tree=tree, input="scores"))).decode(scores)
    assert engines_used(result) == {"compiled"}
    np.testing.assert_array_equal(
        result.codes["level2"], (scores["level1"].repeat(100, 1) + scores["level2"]).argmax(1)
    )

    factors = {"move": {"for": "t in step", "between": "y[t], y[t + 1]"}}
    chain = schema_of({"y": {"labels": range(5), "over": ["step"], "input": "scores"}}, factors=factors)
    emissions, moves = noise(1, 3000, 5), noise(5, 5)
    best = emissions[0, 0]
    for step in emissions[0, 1:]:
        best = (best[:, None] + moves).max(axis=0) + step
    result = jw.Decoder(chain).decode({"y": emissions, "move": moves})
    assert (engines_used(result), result.objective[0]) == ({"compiled"}, pytest.approx(best.max()))


def test_a_chain_over_a_large_tag_set_compiles():
    tags = ["O", *(f"{role}-{kind}" for kind in range(150) for role in "BI")]
    factors = {"move": {"for": "t in step", "between": "y[t], y[t + 1]"}}
    schema = schema_of({"y": {"labels": tags, "over": ["step"], "input": "scores"}}, "bio(y)", factors=factors)
    result = jw.Decoder(schema).decode({"y": noise(1, 200, len(tags)), "move": noise(len(tags), len(tags))})
    assert (engines_used(result), result.status[0]) == ({"compiled"}, "optimal")


def test_too_large_to_solve_names_the_rule(monkeypatch):
    monkeypatch.setattr(program, "MOST_NONZEROS_A_SOLVE", 1000)
    with pytest.raises(jw.TooLargeError, match="rule 'rivals' takes the integer program past 1,000"):
        jw.Decoder(jw.Schema.from_dict(ENTANGLED)).decode({"y": noise(1, 60, 5)})


def test_marginals_that_are_out_of_reach_are_nan():
    with pytest.warns(jw.JointwiseWarning, match="row 0 could not be worked out exactly"):
        found = jw.Decoder(jw.Schema.from_dict(ENTANGLED), tolerance=0).marginals({"y": noise(1, 60, 5)})
    assert np.isnan(found["y"]).all()


def test_too_large_to_compile_names_the_rule():
    with pytest.raises(jw.TooLargeError, match="rule 'rivals' makes the problem too large to compile"):
        jw.Decoder(jw.Schema.from_dict(ENTANGLED), engine="compiled").decode({"y": noise(1, 60, 5)})


@pytest.mark.parametrize(
    "rule",
    [
        {"for": "i in n, j in n, k in n", "then": "y[i] != y[j] or y[j] == y[k]"},
        {"for": "i in n, j in n", "then": "sum(y[k] == y[i] for k in n) <= j"},
        {"for": "i in range(1000000000000)", "then": "y[0] == y[1]"},
    ],
)
def test_too_large_to_ground_names_the_rule(rule):
    schema = schema_of({"y": {"labels": ["a", "b"], "over": ["n"], "input": "scores"}}, rule | {"name": "huge"})
    with pytest.raises(jw.TooLargeError, match="rule 'huge' is too large to ground"):
        jw.Decoder(schema).decode({"y": noise(1, 500, 2)})


def test_a_time_limit_gives_an_honest_status():
    schema, scores = jw.Schema.from_dict(ENTANGLED), 0.01 * noise(2, 70, 5)
    stopped = jw.Decoder(schema, time_limit=1.5).decode({"y": scores}, lengths={"node": [70, 4]})
    assert list(stopped.status) == ["feasible", "optimal"]
    gained = np.take_along_axis(scores[0], stopped.codes["y"][0][:, None], 1).sum()
    assert stopped.objective[0] == pytest.approx(gained - len(stopped.broken[0]))


def test_with_no_time_the_own_labels_are_improved_unless_no_valid_ones_are_found():
    scores, hard = noise(1, 70, 5), {key: value for key, value in ENTANGLED["rules"][0].items() if key != "penalty"}
    soft = jw.Decoder(jw.Schema.from_dict(ENTANGLED), engine="ilp", time_limit=1e-9).decode({"y": scores})
    own_labels = np.array(list("abcde"))[scores.argmax(axis=2)]
    own = jw.Decoder(jw.Schema.from_dict(ENTANGLED)).decode({"y": scores}, pins={"y": own_labels})
    assert soft.status[0] == "feasible"
    assert soft.objective[0] > own.objective[0]
    none = jw.Decoder(jw.Schema.from_dict(ENTANGLED | {"rules": [hard]}), engine="ilp", time_limit=1e-9).decode(
        {"y": scores}
    )
    assert (none.status[0], set(none.labels["y"][0])) == ("unknown", {None})


def test_the_integer_program_is_exact_over_27_decades_of_weights():
    rules = {"for": "t in step", "then": "y[t] != y[t + 1]"}, 'sum(y[t] == "0" for t in step) == 3'
    schema = schema_of({"y": {"labels": range(3), "over": ["step"], "input": "scores"}}, *rules)
    scores = noise(100, 8, 3) * 10 ** np.random.default_rng(1).uniform(-12, 15, (100, 8, 1))
    losses = scores.max(axis=2, keepdims=True) - scores
    results = (jw.Decoder(schema, engine=engine).decode({"y": scores}) for engine in ("compiled", "ilp"))
    exact, ilp = (np.take_along_axis(losses, each.codes["y"][..., None], 2).sum(axis=(1, 2)) for each in results)
    np.testing.assert_allclose(ilp, exact, rtol=1e-8)


@pytest.mark.skipif(sys.platform == "win32", reason="sends a POSIX signal")
def test_ctrl_c_stops_a_search_that_would_not_end():
    code = f"""
import signal, numpy, jointwise as jw
signal.signal(signal.SIGINT, signal.default_int_handler)
decoder = jw.Decoder(jw.Schema.from_dict({ENTANGLED!r}), engine="ilp")
print(flush=True)
decoder.decode({{"y": 0.01 * numpy.random.default_rng(0).normal(size=(6, 70, 5))}})
"""
    with subprocess.Popen([sys.executable, "-c", code], stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        try:
            process.stdout.readline()
            time.sleep(2)
            process.send_signal(signal.SIGINT)
            assert b"KeyboardInterrupt" in process.communicate(timeout=60)[1]
        finally:
            process.kill()


def test_the_demo_is_small_enough_to_ship():
    assert sum(path.stat().st_size for path in DEMO.rglob("*")) < 1_000_000
