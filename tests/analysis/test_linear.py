"""The perceptron and the CRF: their updates against brute force, their forms of input, and their refusals."""

import itertools
import math
import pickle
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from helpers import TOP_AND_LEAF, schema_of, tree_schema
from hypothesis import assume, given, settings
from oracle import Oracle
from scipy import sparse
from scipy.optimize import minimize
from scipy.special import logsumexp, softmax
from worlds import Facts, Flat, Graph, Sequence, randoms

import jointwise as jw
from jointwise.analysis.linear.training import Averaged, Decaying, crf_slopes, perceptron_slopes
from jointwise.engines.run import Run

TAGS, TOPICS = ["O", "B", "I"], ["x", "y"]
TAGGING = {
    "version": 1,
    "decisions": {
        "tag": {"labels": TAGS, "over": ["token"], "input": "scores"},
        "topic": {"labels": TOPICS, "kind": "multi-label", "input": "scores"},
    },
    "factors": {"move": {"for": "t in token", "between": "tag[t], tag[t + 1]"}},
    "rules": [
        {"name": "inside", "for": "t in token", "if": 'tag[t] == "I"', "then": 'tag[t - 1] != "O"', "missing": "fail"},
        {"name": "named", "if": 'topic["x"]', "then": 'any(tag[t] == "B" for t in token)', "penalty": 0.7},
    ],
}
PARTS = {"tag": (3, 3), "topic": (3, 2), "move": (3, 3)}  # two features and a bias, by label; and the table


def answers_of(length):
    """Every labelling of the tagging schema, with what the rules charge for it: None if it is invalid."""
    oracle = Oracle(TAGGING, {"scores": {"tag": [[0] * 3] * length, "topic": [0, 0]}})
    return [(answer, oracle.penalty(answer)) for answer in oracle.answers()]


def joint_features(answer, tokens, whole):
    """The lecture's feature vector of one example and one answer."""
    parts = {name: np.zeros(shape) for name, shape in PARTS.items()}
    tags = [TAGS.index(answer["tag", at]) for at in range(len(tokens))]
    for token, tag in zip(tokens, tags, strict=True):
        parts["tag"][:, tag] += [*token, 1]
    for before, after in itertools.pairwise(tags):
        parts["move"][before, after] += 1
    parts["topic"] = np.outer([*whole, 1], [answer["topic", topic] for topic in TOPICS])
    return np.concatenate([part.ravel() for part in parts.values()])


def weights_of(model):
    """In the order of `joint_features`, read off the scores of unit features."""
    probes = np.eye(3, 2)
    scores = model.scores({"tag": probes[:, None], "topic": probes})
    linear = (np.vstack([each[:2] - each[2], each[2]]) for each in (scores["tag"][:, 0], scores["topic"]))
    return np.concatenate([part.ravel() for part in (*linear, scores["move"])])


def tagged(lengths, unlabelled=0.0):
    """Features with some zeros, and valid gold, both as the model takes it and as cells by example."""
    rng = np.random.default_rng(1)
    tokens = [rng.normal(size=(length, 2)) * (rng.random((length, 2)) < 0.8) for length in lengths]
    wholes, cells = rng.normal(size=(len(lengths), 2)), []
    for length in lengths:
        valid = [answer for answer, penalty in answers_of(length) if penalty is not None]
        answer = valid[rng.integers(len(valid))]
        cells.append({cell: label for cell, label in answer.items() if rng.random() >= unlabelled})
    gold = {
        "tag": [[own.get(("tag", at)) for at in range(length)] for own, length in zip(cells, lengths, strict=True)],
        "topic": [[own.get(("topic", topic)) for topic in TOPICS] for own in cells],
    }
    return tokens, wholes, gold, cells


@pytest.mark.filterwarnings("ignore::jointwise.JointwiseWarning")
@pytest.mark.parametrize("kind", [Flat, Sequence, Graph, Facts])
@settings(max_examples=settings().max_examples // 3)
@given(rng=randoms)
def test_slopes_equal_brute_force(kind, rng):
    world = kind(rng)
    schema, (record,) = world.schema([world.random_rule()]), world.records(1)
    record.pop("pins", None)
    oracle, runtimes = Oracle(schema, record), {}
    for engine in ("compiled", "ilp"):
        runtimes[engine] = jw.Decoder(jw.Schema.from_dict(schema), engine=engine)._runtime
    tasks = {engine: next(runtime.tasks(runtime.read([record], {}))) for engine, runtime in runtimes.items()}
    problem = tasks["compiled"].problem
    valid = [(answer, penalty) for answer in oracle.answers() if (penalty := oracle.penalty(answer)) is not None]
    assume(valid and oracle.options)

    cells = [(name, *index) for name, layout in problem.layouts.items() for index in layout.indices([layout.labels])]
    codes = np.array([[list(oracle.options[cell]).index(answer[cell]) for cell in cells] for answer, _ in valid])
    scores = np.array([[rng.gauss(0, 1) for _ in range(problem.starts[-1])]])
    uses = np.array([np.bincount(places, minlength=scores.size) for places in problem.places(codes)])
    totals = uses @ scores[0] - [penalty for _, penalty in valid]
    share_known = rng.choice([0.5, 1])
    gold = np.array([[code if rng.random() < share_known else -1 for code in codes[rng.randrange(len(codes))]]])
    agreeing = np.where(((codes == gold) | (gold < 0)).all(axis=1), totals, -math.inf)

    expected = (np.exp(agreeing - logsumexp(agreeing)) - np.exp(totals - logsumexp(totals))) @ uses
    solvers = {engine: runtimes[engine].planner.solver(task.group.shape) for engine, task in tasks.items()}
    np.testing.assert_allclose(crf_slopes(solvers["compiled"], scores, gold, Run())[0], expected, atol=1e-9)
    for solver in solvers.values():
        with Run() as run:
            slopes = perceptron_slopes(solver, scores, gold, run)
        assert slopes[0].tolist() == (uses[agreeing.argmax()] - uses[totals.argmax()]).tolist()


@pytest.mark.parametrize("constrained", [True, False])
@pytest.mark.parametrize("form", [np.array, sparse.csr_array])
def test_the_crf_reaches_the_brute_force_optimum(constrained, form):
    lengths, l2 = [1, 2, 3, 3, 2, 3, 0, 3], 0.5
    tokens, wholes, gold, cells = tagged(lengths, unlabelled=0.2)
    terms = []
    for own, whole, known in zip(tokens, wholes, cells, strict=True):
        answers = [(answer, cost if constrained else 0) for answer, cost in answers_of(len(own))]
        answers = [(answer, cost) for answer, cost in answers if cost is not None]
        vectors = np.array([joint_features(answer, own, whole) for answer, _ in answers])
        terms.append((vectors, [cost for _, cost in answers], [known.items() <= each.items() for each, _ in answers]))

    def objective(weights):
        totals = [(vectors @ weights - costs, agree) for vectors, costs, agree in terms]
        lost = sum(np.logaddexp.reduce(each) - np.logaddexp.reduce(each[agree]) for each, agree in totals)
        return lost + l2 / 2 * weights @ weights

    best = minimize(objective, np.zeros(24)).x
    options = {"loss": "crf", "constrained": constrained, "l2": l2, "epochs": 400, "learning_rate": 0.3}
    model = jw.LinearModel(jw.Schema.from_dict(TAGGING), **options)
    model.fit({"tag": form(np.vstack(tokens)), "topic": form(wholes)}, gold, lengths={"token": lengths})
    assert np.abs(best).max() > 0.5
    np.testing.assert_allclose(weights_of(model), best, atol=0.04)


@pytest.mark.parametrize("constrained", [True, False])
@pytest.mark.parametrize("form", [np.array, sparse.csr_array])
def test_the_perceptron_is_the_mean_of_the_lectures_updates(engine, constrained, form):
    tokens, wholes, gold, cells = tagged([3] * 6)
    # Ties at zero weights are the decoder's to break.
    decoder = jw.Decoder(jw.Schema.from_dict(TAGGING | {"rules": TAGGING["rules"] * constrained}), engine=engine)
    oracle, history = Oracle(TAGGING, {"scores": {"tag": [], "topic": [0, 0]}}), [np.zeros(24)]
    for _ in range(5):
        tag, topic, move = (each.reshape(3, -1) for each in np.split(history[-1], [9, 15]))
        records = [
            {"scores": {"tag": own @ tag[:2] + tag[2], "topic": whole @ topic[:2] + topic[2], "move": move}}
            for own, whole in zip(tokens, wholes, strict=True)
        ]
        result = decoder.decode(records)
        updates = [
            joint_features(known, own, whole) - joint_features(oracle.answer_of(result, row), own, whole)
            for row, (own, whole, known) in enumerate(zip(tokens, wholes, cells, strict=True))
        ]
        history.append(history[-1] + 0.5 * sum(updates))
    model = jw.LinearModel(
        jw.Schema.from_dict(TAGGING), constrained=constrained, epochs=5, learning_rate=0.5, engine=engine
    )
    model.fit({"tag": form(np.vstack(tokens)), "topic": form(wholes)}, gold, lengths={"token": [3] * 6})
    np.testing.assert_allclose(weights_of(model), np.mean(history[1:], axis=0), atol=1e-12)


def test_lazy_weights_equal_eager_ones():
    rng, steps = np.random.default_rng(0), 40
    averaged, decaying = Averaged((6, 2), 0.5), Decaying((6, 2), 0.5, l2=0.3)
    plain, total, decayed, squares = np.zeros((6, 2)), np.zeros((6, 2)), np.zeros((6, 2)), np.full((6, 1), 1e-12)
    for step in range(steps):
        features, direction = rng.choice(6, 2, replace=False), np.zeros((6, 2))
        direction[features] = rng.integers(-1, 2, (2, 2))
        for lazy, eager in ((averaged, plain), (decaying, decayed)):
            np.testing.assert_allclose(lazy.read(features, step / 10), eager[features])
            lazy.add(features, direction[features], step / 10)
        plain += 0.5 * direction
        total += plain
        squares += (direction**2).sum(axis=1, keepdims=True)
        decayed = (decayed + 0.5 / squares**0.5 * direction) * np.exp(-0.3 * 0.1 * 0.5 / squares**0.5)
    np.testing.assert_allclose(averaged.final(steps / 10), total / steps)
    np.testing.assert_allclose(decaying.final(steps / 10), decayed)


def leaves(rows, seed=0):
    rng = np.random.default_rng(seed)
    leaf = rng.integers(3, size=rows)
    gold = {"top": np.array(["animal", "plant"])[leaf // 2], "leaf": np.array(["cat", "dog", "oak"])[leaf]}
    return np.eye(3)[leaf] + rng.normal(0, 0.2, (rows, 3)), gold


@pytest.mark.parametrize("loss", ["perceptron", "crf"])
def test_every_form_of_the_same_data_trains_the_same_model(loss):
    features, gold = leaves(60)
    frame = pd.DataFrame(features, columns=list("abc"))
    forms = [
        (features, gold),
        (features.tolist(), pd.DataFrame(gold)),
        ({"leaf": sparse.coo_matrix(features), "top": frame}, gold),
        (sparse.dok_array(features), gold),
    ]
    first, *others = (jw.LinearModel(tree_schema(), loss=loss).fit(*form) for form in forms)
    test, wanted = leaves(100, seed=1)
    assert (first.decode(test).labels["leaf"] == wanted["leaf"]).mean() > 0.95
    for other in (*others, pickle.loads(pickle.dumps(first)), first.fit(features, gold)):
        np.testing.assert_allclose(other.scores(test)["leaf"], first.scores(test)["leaf"], atol=1e-6)
    reseeded = jw.LinearModel(tree_schema(), loss=loss, seed=1).fit(features, gold)
    assert not np.allclose(reseeded.scores(test)["leaf"], first.scores(test)["leaf"])


@pytest.mark.parametrize("loss", ["perceptron", "crf"])
def test_stacked_and_padded_features_agree_around_missing_cells(loss):
    schema = schema_of(
        {
            "kind": {"labels": ["p", "q"], "over": ["node"]},
            "edge": {"labels": ["r", "s"], "over": ["node", "node"], "kind": "multi-label"},
        },
        {"for": "i in node, j in node", "if": 'edge[i, j, "r"]', "then": 'kind[i] == "p"'},
    )
    rng = np.random.default_rng(0)
    lengths = rng.integers(4, size=80)
    nodes = np.arange(3) < lengths[:, None]
    pairs = nodes[:, :, None] & nodes[:, None] & ~np.eye(3, dtype=bool)
    is_p = rng.random((80, 3)) < 0.5
    edges = rng.random((80, 3, 3, 2)) < 0.5
    edges[..., 0] &= is_p[:, :, None]
    gold = {"kind": np.where(is_p, "p", "q"), "edge": edges}
    missing = np.eye(3, dtype=bool)[:, :, None].repeat(2, axis=2)
    missing[0, 1, 0] = True  # one label of a cell that stays
    layout = {"lengths": {"node": lengths}, "missing": {"edge": missing}}
    padded = {
        "kind": np.where(nodes, 2 * is_p - 1, np.nan)[..., None],
        "edge": np.where(pairs[..., None], 2 * edges - 1, np.nan),
    }
    stacked = {"kind": padded["kind"][nodes], "edge": sparse.csr_array(padded["edge"][pairs])}

    one, other = (jw.LinearModel(schema, loss=loss).fit(each, gold, **layout) for each in (padded, stacked))
    np.testing.assert_allclose(one.scores(stacked, **layout)["edge"], other.scores(padded, **layout)["edge"], atol=1e-6)
    labels = other.decode(stacked, **layout).labels
    assert labels["kind"].tolist() == np.where(nodes, gold["kind"], None).tolist()
    assert labels["edge"].tolist() == np.where(pairs[..., None] & ~missing, edges, None).tolist()


@pytest.mark.parametrize("loss", ["perceptron", "crf"])
def test_the_rules_teach_a_decision_that_has_no_gold(loss):
    features, gold = leaves(200)
    split = {"top": features, "leaf": np.zeros((200, 0))}  # so only the top's weights can tell oaks from the rest
    model = jw.LinearModel(tree_schema(), loss=loss).fit(split, {"leaf": gold["leaf"]})
    assert (model.decode(split).labels["top"] == gold["top"]).mean() > 0.95
    with pytest.warns(jw.JointwiseWarning, match="nothing is learned for 'top'"):
        jw.LinearModel(tree_schema(), loss=loss, constrained=False).fit(split, {"leaf": gold["leaf"]})


def test_decoding_keeps_rules_facts_and_pins_that_training_dropped():
    schema = schema_of(TOP_AND_LEAF, 'given.wild or leaf != "cat"')
    features, gold = leaves(60)
    model = jw.LinearModel(schema, constrained=False).fit(features, gold)
    result = model.decode(np.eye(3)[[0, 0, 0]], given={"wild": [True, False, True]}, pins={"leaf": [None, None, "oak"]})
    wild, tame, pinned = result.labels["leaf"]
    assert (wild, tame != "cat", pinned) == ("cat", True, "oak")
    with pytest.raises(jw.InputError, match=r"breaks the hard rule 'given.wild or leaf != \"cat\"'"):
        jw.LinearModel(schema).fit(features, gold, given={"wild": [False] * 60})


def test_gold_that_the_hard_rules_exclude_is_refused_only_when_constrained():
    features, broken = np.eye(2), {"top": ["animal", "animal"], "leaf": ["cat", "oak"]}
    with pytest.raises(jw.InputError, match=r"gold for row 1 breaks .*lies under top.*constrained=False"):
        jw.LinearModel(tree_schema()).fit(features, broken)
    local = jw.LinearModel(tree_schema(), constrained=False).fit(features, broken)
    assert local.scores(features)["leaf"].argmax(axis=1).tolist() == [0, 2]
    chain = schema_of({name: {"labels": ["0", "1"]} for name in "abc"}, "a == b", "b == c")
    with pytest.raises(jw.InputError, match=r"gold for row 1 breaks .* however its unlabelled decisions"):
        jw.LinearModel(chain).fit(features, {"a": [0, 0], "c": [0, 1]})


def test_a_shape_too_wide_to_compile_is_learned_all_the_same():
    labels = list(map(str, range(12)))
    rule = {"for": "i in seat, j in range(i)", "then": "guest[i] != guest[j]"}
    schema = schema_of({"guest": {"labels": labels, "over": ["seat"]}}, rule)
    features, gold = np.eye(12)[None], {"guest": [labels[::-1]]}
    for model in jw.LinearModel(schema), jw.LinearModel(schema, loss="crf", epochs=1):
        assert model.fit(features, gold).decode(features).labels["guest"].tolist() == gold["guest"]


def test_data_frames_are_joined_by_id_or_index():
    features, gold = leaves(30)
    expected = jw.LinearModel(tree_schema()).fit(features, gold).scores(features)["leaf"]
    frame, labels = pd.DataFrame(features), pd.DataFrame(gold)
    named, reversed_gold = frame.assign(id=range(30)), labels.assign(id=range(30))[::-1].reset_index(drop=True)
    for each, own_gold in [
        ({"top": frame, "leaf": frame[::-1]}, labels),
        ({"top": named, "leaf": named[::-1].reset_index(drop=True)}, reversed_gold),
        ({"top": frame, "leaf": named[::-1]}, reversed_gold),
        (named, reversed_gold),
    ]:
        model = jw.LinearModel(tree_schema()).fit(each, own_gold)
        np.testing.assert_allclose(model.scores(each)["leaf"], expected)
    pins = pd.DataFrame({"id": [1, 0], "leaf": ["oak", "dog"]})
    assert model.decode(named[:2], pins=pins).labels["leaf"].tolist() == ["dog", "oak"]
    with pytest.raises(jw.InputError, match="the index of `pins`"):
        model.decode(frame[:2], pins=pins[::-1])


def test_data_frames_that_cannot_be_joined_are_refused():
    frame = pd.DataFrame(np.eye(2))
    flat, tags = (
        jw.LinearModel(schema_of({name: {"labels": ["x"], "over": over} for name in "abc"})) for over in ([], ["token"])
    )
    for model, frames, message in [
        (flat, [frame, frame, frame.set_axis([1, 2])], "the index of c has no row for the id 0"),
        (flat, [frame.assign(id=[0, 1]), frame.assign(id=[1, 0]), frame], "give 'c' an `id` column"),
        (tags, [frame, frame, frame[::-1]], "the index of the feature matrix of c is not that of a"),
        (tags, [frame, frame, frame.assign(id=0)], "its rows are cells"),
    ]:
        with pytest.raises(jw.InputError, match=message):
            model.fit(dict(zip("abc", frames, strict=True)), {}, lengths={"token": [2]} if model is tags else None)


def test_marginals_are_a_softmax_over_the_paths():
    features, gold = leaves(30)
    model = jw.LinearModel(tree_schema(), loss="crf", epochs=1).fit(features, gold)
    scores = model.scores(features)
    paths = scores["top"][:, [0, 0, 1]] + scores["leaf"]
    np.testing.assert_allclose(model.marginals(features)["leaf"], softmax(paths, axis=1), atol=1e-9)
    assert model.marginals(features[:1], pins={"top": ["plant"]})["leaf"].tolist() == [[0, 0, 1]]


FLAT = {"top": ["animal", "plant"], "leaf": ["cat", "oak"]}
TOKENS = {"tag": np.ones((3, 2)), "topic": np.ones((2, 2))}


@pytest.mark.parametrize(
    ("features", "gold", "message"),
    [
        (np.ones(2), FLAT, r"top must be shaped \[batch, feature\], not \[2\]"),
        ({"top": np.eye(2)}, FLAT, "no features for 'leaf'"),
        ({"top": np.eye(2), "leef": np.eye(2)}, FLAT, "did you mean 'leaf'"),
        ({"top": np.eye(2), "leaf": np.eye(3)}, FLAT, "leaf has 3 examples, but .* top has 2"),
        ([["a"], ["b"]], FLAT, "numbers only"),
        ([[0, 1], [np.nan, 0]], FLAT, "has nan in row 1"),
        (sparse.csr_array([[1, 1], [0, np.inf]]), FLAT, "has inf in row 1"),
        (np.eye(3), FLAT, "one entry for each of the 3 examples"),
        (np.eye(2), FLAT | {"leaf": ["cat", "oaks"]}, "gold for row 1: unknown leaf label 'oaks'; did you mean 'oak'"),
        (np.eye(2), {"top": [None, None]}, "no example has any"),
        (np.eye(2), ["cat", "oak"], "mapping by decision"),
        (pd.DataFrame(np.eye(2), index=[1, 0]), pd.DataFrame(FLAT), "the index of `gold`"),
    ],
)
def test_misshapen_input_is_refused(features, gold, message):
    with pytest.raises(jw.InputError, match=message):
        jw.LinearModel(tree_schema()).fit(features, gold)


@pytest.mark.parametrize(
    ("features", "lengths", "message"),
    [
        (TOKENS, None, "with a row for each cell needs `lengths` for 'token'"),
        (TOKENS, {"token": [2, 2]}, "has 3 rows, but .* 4 cells"),
        (TOKENS, {"token": [2, 1]}, r"gold for row 0 has too few labels for tag, whose cells are \[2\]"),
        (TOKENS, {"token": [3]}, "`lengths` of token has 1 examples"),
        (TOKENS, {"token": [1.5, 1.5]}, "whole numbers"),
        (TOKENS, {"token": [4, -1]}, "row 1: the length -1"),
        (TOKENS, {"tokens": [2, 1]}, "did you mean 'token'"),
        (TOKENS | {"tag": [np.ones((2, 2)), np.ones((1, 2))]}, None, "stack them"),
        (TOKENS | {"tag": np.ones((2, 1, 2))}, {"token": [2, 1]}, "the length 2 of token is not from 0 to 1"),
    ],
)
def test_features_that_do_not_fit_the_axes_are_refused(features, lengths, message):
    with pytest.raises(jw.InputError, match=message):
        jw.LinearModel(jw.Schema.from_dict(TAGGING)).fit(features, {"tag": [["O"], ["O"]]}, lengths=lengths)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"loss": "CRF"}, "did you mean 'crf'"),
        ({"constrained": "no"}, "True or False"),
        ({"epochs": 0}, "epochs must be"),
        ({"batch_size": 2.5}, "batch_size must be"),
        ({"seed": None}, "seed must be"),
        ({"learning_rate": math.nan}, "learning_rate must be"),
        ({"l2": 1.0}, "l2 is for the loss 'crf'"),
        ({"loss": "crf", "l2": -1}, "l2 must be"),
        ({"engine": "gurobi"}, "unknown engine"),
    ],
)
def test_bad_options_are_refused(options, message):
    with pytest.raises(jw.InputError, match=message):
        jw.LinearModel(tree_schema(), **options)


def test_a_model_needs_declared_labels_a_fit_and_the_same_features():
    with pytest.raises(jw.InputError, match="place has per-example labels"):
        jw.LinearModel(schema_of({"place": {"labels": "per-example"}}))
    model, frame = jw.LinearModel(tree_schema()), pd.DataFrame(np.eye(2), columns=["a", "b"])
    with pytest.raises(jw.InputError, match="call fit first"):
        model.decode(frame)
    with pytest.raises(jw.InputError, match="top has 3 features, but it was trained on 2"):
        model.fit(frame, FLAT).decode(np.eye(3))
    with pytest.raises(jw.InputError, match="the column 'b' where training had 'a'"):
        model.decode(frame[["b", "a"]])
    assert len(model.decode(np.zeros((0, 2)))) == 0


def test_importing_jointwise_loads_neither_scipy_nor_scikit_learn():
    code = "import sys, jointwise; sys.exit(bool({'scipy', 'sklearn'} & set(sys.modules)))"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
