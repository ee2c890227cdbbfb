"""Namesakes, null levels, flat models, sibling groups and multi-label hierarchies, against plain enumeration."""

import itertools
import math
import pickle
import random

import numpy as np
import pandas as pd
import pytest
from helpers import SCORES, TREE, decode_one, tree_schema
from scipy import sparse
from scipy.special import softmax

import jointwise as jw
from jointwise.engines.compiled.engine import Compiled
from jointwise.engines.planner import Planner

NAMESAKES = {"shoes": {"other": ["laces"]}, "toys": {"other": ["kite"]}}
CHAIN = ["a > b > c", "a > d"]


def hierarchy(rules=(), **keys):
    return jw.Schema(hierarchy=jw.Hierarchy(**keys), rules=rules)


def terms(rules=(), **keys):
    return jw.Decoder(hierarchy(rules, paths=CHAIN, kind="multi-label", name="term", **keys))


def holding(labels):
    return sorted(term for term, holds in labels.items() if holds)


def test_only_written_paths_are_valid(engine):
    scores = {"level1": [0.7, 0.3], "level2": [1], "level3": [0.2, 0.8]}
    assert decode_one(hierarchy(tree=NAMESAKES), scores, engine=engine) == ["toys", "other", "kite"]
    written_once = {"shoes": {"other": ["laces", "kite"]}, "toys": ["other"]}
    scores["level1"] = [0.3, 0.7]
    assert decode_one(hierarchy(tree=written_once), scores, engine=engine) == ["toys", "other", "kite"]


def random_paths(chance):
    return sorted({tuple(chance.choices("abc", k=chance.randint(1, 4))) for _ in range(7)} | {tuple("abca")})


def whole_paths(paths, stop):
    nodes = {path[:end] for path in paths for end in range(1, len(path) + 1)}
    ends = nodes if stop == "anywhere" else nodes - {node[:-1] for node in nodes}
    return sorted(ends)


@pytest.mark.parametrize("seed", range(12))
def test_levels_hold_through_namesakes_and_null_levels(seed):
    chance, rng, stop = random.Random(seed), np.random.default_rng(seed), ("leaf", "anywhere")[seed % 2]
    schema = hierarchy(paths=(paths := random_paths(chance)), stop=stop)
    decoder, levels = jw.Decoder(schema), schema.decisions
    for null in ([], [1], [1, 2], [0, 2]):
        scores = {
            n: dict(zip(schema.labels(n), rng.dirichlet([1] * len(schema.labels(n))), strict=True)) for n in levels
        }
        padded = ((*path, "None", "None", "None")[:4] for path in whole_paths(paths, stop))
        valid = {tuple(None if at in null else name for at, name in enumerate(path)) for path in padded}
        weights = {p: math.prod(scores[n][label] for n, label in zip(levels, p, strict=True) if label) for p in valid}
        result = decoder.decode([{"scores": scores | {levels[at]: None for at in null}}], probability=True)
        assert tuple(each[0] for each in result.labels.values()) == max(weights, key=weights.get)
        assert result.probability[0] == pytest.approx(max(weights.values()) / sum(weights.values()))


def test_one_flat_model(engine):
    decoder = jw.Decoder(tree_schema(scored="leaves"), engine=engine)
    scores = {"label": np.array([[0.35, 0.25, 0.4]])}
    result = decoder.decode(scores)
    assert {name: own[0] for name, own in result.labels.items()} == {"label": "oak", "top": "plant", "leaf": "oak"}
    assert result.objective[0] == pytest.approx(math.log(0.4))
    assert decoder.marginals(scores)["top"][0] == pytest.approx([0.6, 0.4])
    assert decoder.decode(scores, pins={"top": ["animal"]}).labels["label"] == ["cat"]
    assert decoder.top_k(scores, 5)[0].labels["top"].tolist() == ["plant", "animal", "animal"]
    assert decoder.explain(scores).to_dict()["changes"] == []
    assert decode_one(decoder.schema, {"label": None}) == [None, None, None]
    assert decoder.decode(scores, missing={"label": [True]}).labels["top"] == [None]
    with pytest.raises(jw.InputError, match="top has no model"):
        decoder.decode(scores | {"top": SCORES["top"]})


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize("kind", ["probabilities", "logits"])
def test_a_node_of_a_flat_model_has_the_sum_below_it(seed, kind):
    paths, stop = random_paths(random.Random(seed)), ("leaf", "anywhere")[seed % 2]
    schema = hierarchy(paths=paths, scored="leaves", stop=stop, output="path", input=kind)
    ends = [" > ".join(path) for path in whole_paths(paths, stop)][::-1][:-1]  # in another order, and not all
    logits = np.random.default_rng(seed).normal(size=(20, len(ends)))
    frame = pd.DataFrame(logits if kind == "logits" else softmax(logits, axis=1), columns=ends)
    decoder = jw.Decoder(schema)
    marginals, labels = decoder.marginals({"label": frame}), decoder.decode({"label": frame}).labels
    np.testing.assert_allclose(marginals["label"], softmax(logits, axis=1), atol=1e-9)
    assert labels["label"].tolist() == frame.idxmax(axis=1).tolist()
    for level in schema.decisions[1:]:
        for node, shares in zip(schema.labels(level), marginals[level].T, strict=True):
            below = [end.startswith(node) for end in ends]
            assert node == "None" or shares == pytest.approx(softmax(logits, axis=1) @ below, abs=1e-9)
        assert all(
            end.startswith(own) or own == "None" for end, own in zip(labels["label"], labels[level], strict=True)
        )


def test_an_ambiguous_name_is_an_error():
    schema = hierarchy(paths=["shoes > other", "toys > other", "toys > kite"], scored="leaves")
    assert schema.labels("label") == ["shoes > other", "toys > other", "kite"]
    with pytest.raises(jw.InputError, match="'other' is ambiguous; write 'shoes > other', 'toys > other'"):
        decode_one(schema, {"label": {"other": 0.9, "kite": 0.1}})
    assert decode_one(schema, {"label": {"toys>other": 0.9, "toys > kite": 0.1}})[1] == "toys"
    with pytest.raises(jw.InputError, match="ambiguous"):
        jw.Decoder(schema).evaluate({"label": [[0.2, 0.3, 0.5]]}, {"label": ["other"]})


def test_several_parents_do_not_multiply_a_flat_models_probability():
    edges = {"parent": ["a", "b", "b"], "child": ["x", "x", "y"]}
    with pytest.warns(jw.JointwiseWarning, match=r"several parents \('x'\)"):
        schema = hierarchy(edges=edges, scored="leaves")
    marginals = jw.Decoder(schema).marginals({"label": [[0.3, 0.7]]})
    assert marginals["label"][0] == pytest.approx([0.3, 0.7])
    assert marginals["level1"][0] == pytest.approx([0.3, 0.7])


def test_some_levels_have_models():
    schema = hierarchy(paths=["a > b > c > k", "a > d > e", "f > g > h"], scored=["level1", "level3"])
    scores = {"level1": np.array([[0.4, 0.6]]), "level3": np.array([[0.1, 0.7, 0.2]])}
    assert decode_one(schema, {name: own[0] for name, own in scores.items()}) == ["a", "d", "e"]
    explained = jw.Decoder(schema).explain(scores).to_dict()
    assert [change["decision"] for change in explained["changes"]] == ["level1"]
    figures = jw.Decoder(schema).evaluate(scores, {"level3": ["e"]})["methods"]
    assert (figures["baseline"]["accuracy"], figures["bottom-up"]["accuracy"]) == (pytest.approx(2 / 3), 1)


@pytest.mark.parametrize("kind", ["probabilities", "logits"])
def test_a_softmax_a_sibling_group(kind, engine):
    decoder = jw.Decoder(tree_schema(TREE | {"rock": None}, scored="siblings", input=kind), engine=engine)
    form = np.array if kind == "probabilities" else lambda shares: np.log(shares) + 3
    top = form([[0.6, 0.3, 0.1]])
    for leaf, names in (([0.9, 0.1, 1], None), ([0.1, 0.9], ["dog", "cat"]), ([0.9, 0.1, 1, 1], None)):
        scores = {"top": top, "leaf": form([leaf])}
        record = {"scores": {name: own[0] for name, own in scores.items()}, "labels": {"leaf": names}}
        for result in (
            decoder.decode(scores, labels={"leaf": names}, probability=True),
            decoder.decode([record], probability=True),
        ):
            assert (result.labels["top"][0], result.labels["leaf"][0]) == ("animal", "cat")
            assert (result.probability[0], result.objective[0]) == pytest.approx((0.54, math.log(0.54)))
    assert decoder.explain(scores).to_dict()["broken"] == []


def test_siblings_must_add_up_within_their_group():
    schema = tree_schema(scored="siblings")
    with pytest.raises(jw.InputError, match=r"label 'cat': with its siblings it sums to 0\.2,"):
        jw.Decoder(schema).decode(SCORES)
    assert decode_one(schema, {"top": [0.6, 0.4], "leaf": [["cat", 0.1]]}) == ["animal", "dog"]


def test_gold_is_completed_upward():
    baseline = jw.Decoder(tree_schema()).evaluate(SCORES, {"leaf": ["oak"]})["methods"]["baseline"]
    assert (baseline["set_correctness"], baseline["hierarchical_precision"]) == (0, 0.5)
    scores = {"level1": [[0.7, 0.3]], "level2": [[1]], "level3": [[0.2, 0.8]]}
    assert jw.Decoder(hierarchy(tree=NAMESAKES)).evaluate(scores, {"level3": ["kite"]})["gold"]["missing"] == 0
    assert jw.Decoder(hierarchy(tree=NAMESAKES)).evaluate(scores, {"level2": ["other"]})["gold"]["missing"] == 2
    flat = jw.Decoder(tree_schema(scored="leaves"))
    for gold in ({"label": ["dog"]}, {"leaf": ["dog"]}):
        assert flat.evaluate({"label": [[0.5, 0.2, 0.3]]}, gold)["methods"]["log"]["accuracy"] == pytest.approx(1 / 3)


def test_a_term_holds_through_one_that_is_not_listed(engine):
    decoder = jw.Decoder(terms().schema, engine=engine)
    assert decoder.decode([{"scores": {"term": {"c": 0.9, "a": 0.2}}}]).labels["term"] == [dict.fromkeys("cab", True)]
    matrix = sparse.csr_array([[0.2, 0, 0.9, 0], [0, 0, 0, 0]])
    long = pd.DataFrame({"id": "x", "term": ["c", "a"], "score": [0.9, 0.2]})
    assert decoder.decode({"term": matrix}).codes["term"].toarray().tolist() == [[1, 1, 1, 0], [0, 0, 0, 0]]
    assert holding(decoder.decode({"term": long}).labels["term"][0]) == ["a", "b", "c"]
    for result in (
        decoder.decode({"term": [[0.9, 0.2]]}, labels={"term": ["c", "a"]}),
        decoder.decode({"term": [[0.2, 0, 0.9, 0.9]]}, missing={"term": [[False, True, False, True]]}),
    ):
        assert result.labels["term"].tolist() == [[True, True, True, False]]


def random_graph(chance, size=9):
    edges = [(parent, child) for child in range(1, size) for parent in chance.sample(range(child), min(child, 2))]
    above = {0: {0}}
    for parent, child in edges:
        above[child] = above.get(child, {child}) | above[parent]
    return {"parent": [f"t{up}" for up, _ in edges], "child": [f"t{down}" for _, down in edges]}, above


@pytest.mark.parametrize("seed", range(10))
def test_terms_agree_with_enumeration(seed):
    chance = random.Random(seed)
    edges, above = random_graph(chance)
    schema = hierarchy(edges=edges, kind="multi-label")
    listed = {node: chance.uniform(0.05, 0.95) for node in chance.sample(range(9), 5)}
    weights = {}
    for size in range(6):
        for yes in itertools.combinations(listed, size):
            if (closed := frozenset().union(*map(above.get, yes))) & listed.keys() == set(yes):
                weights[closed] = math.prod(p if node in yes else 1 - p for node, p in listed.items())
    records, decoder = [{"scores": {"label": {f"t{node}": p for node, p in listed.items()}}}], jw.Decoder(schema)
    ranked = [sorted(f"t{node}" for node in closed) for closed in sorted(weights, key=weights.get, reverse=True)]
    assert list(map(holding, decoder.top_k(records, 3)[0].labels["label"])) == ranked[:3]
    shares = [sum(w for closed, w in weights.items() if int(name[1:]) in closed) for name in schema.labels("label")]
    additive = jw.Decoder(hierarchy(edges=edges, kind="multi-label", input="scores"))
    odds = [{"scores": {"label": {f"t{node}": math.log(p / (1 - p)) for node, p in listed.items()}}}]
    assert additive.marginals(odds)["label"].toarray()[0] == pytest.approx(np.divide(shares, sum(weights.values())))
    assert decoder.marginals(records)["label"].toarray() == pytest.approx(decoder.reconcile(records)["label"].toarray())


def test_terms_can_be_pinned_though_they_have_no_score():
    decoder, scores = terms(), {"term": {"c": 0.9, "a": 0.2}}
    for pins, wanted in ((["d"], "abcd"), ({"b": False}, ""), ({"c": False, "b": True}, "ab")):
        assert holding(decoder.decode([{"scores": scores, "pins": {"term": pins}}]).labels["term"][0]) == [*wanted]
    with pytest.raises(jw.InputError, match="'d' has no score"):
        decoder.decode({"term": [[0.9, 0.2]]}, labels={"term": ["c", "a"]}, pins={"term": [["d"]]})


def test_gold_terms_are_closed_and_the_rest_are_no():
    records = [{"id": "x", "scores": {"term": {"a": 0.2, "d": 0.7}}}]
    for gold in (
        {"term": [["c"]]},
        {"term": [[0, 0, 1, 0]]},
        {"term": sparse.csr_array([[0, 0, 1, 0]])},
        pd.DataFrame({"id": ["x", "x"], "term": ["c", "a"]}),
    ):
        baseline = terms().evaluate(records, gold)["methods"]["baseline"]
        assert (baseline["accuracy"], baseline["f1"], baseline["satisfaction"]) == (0, 0, 0)
    figures = terms().evaluate(records, {"term": [{"b": True, "d": None}]})
    assert figures["methods"]["log"]["accuracy"] == pytest.approx(1 / 3)


def test_a_fit_on_sparse_terms_learns_a_bias_and_survives_pickling():
    rng = np.random.default_rng(0)
    holds = rng.random(300) < 0.5
    records = [
        {"scores": {"term": {"c": 0.2 * yes + 0.1, "d" if at % 2 else "a": 0.4}}, "gold": {"term": ["c"] * int(yes)}}
        for at, yes in enumerate(holds)
    ]
    decoder = pickle.loads(pickle.dumps(terms().fit(records)))
    assert [labels["c"] for labels in decoder.decode(records).labels["term"]] == holds.tolist()


def test_a_rule_reads_an_unscored_term_from_those_below_it():
    scores = [{"scores": {"term": {"c": 0.9, "d": 0.6}}}, {"scores": {"term": {"d": 0.6}}}]
    apart = terms([jw.Rule(for_="i in range(9)", then="not (term['b'] and term['d'])")])
    assert list(map(holding, apart.decode(scores).labels["term"])) == [[*"abc"], [*"ad"]]
    needed = terms([jw.Rule(if_="term['d']", then="term['b']")])
    assert list(map(holding, needed.decode(scores).labels["term"])) == [[*"abcd"], []]
    assert list(map(holding, terms(["sum(term) <= 3"]).decode(scores).labels["term"])) == [[*"abc"], [*"ad"]]


@pytest.mark.parametrize("kind", ["probabilities", "logits", "scores"])
def test_the_lookup_engine_agrees_with_the_compiled_one(kind):
    rng = np.random.default_rng(0)
    schema = hierarchy(paths=["a > b > c", "f > g", "a > d", "a > b > e", "h"], scored="leaves", input=kind)
    names, numbers = ["h", "e", "c", "g", "d"], rng.normal(size=(60, 5))
    numbers[:9, 1:3] = -np.inf
    scores = {"label": softmax(numbers, axis=1) if kind == "probabilities" else numbers}
    gold, labels = {"label": np.array(names)[np.add(numbers, [1, 0, 0, 1, 0]).argmax(axis=1)]}, {"label": names}
    ours = jw.Decoder(schema)
    for fitted, pins in itertools.product((False, True), (None, {"level2": ["b", None] * 30})):
        if fitted:
            ours.fit(scores, gold, labels=labels)
        general = jw.Decoder(schema)
        general._runtime = type(ours._runtime)(
            schema._model,
            ours._runtime.weighting,
            ours._runtime.options,
            Planner(schema._model, "compiled", {}, [Compiled()]),
        )
        found, wanted = (each.decode(scores, labels=labels, pins=pins, margin=True) for each in (ours, general))
        assert {part.engine for part in found._parts} == {"lookup"}
        np.testing.assert_allclose([found.objective, found.margin], [wanted.objective, wanted.margin], atol=1e-8)
        found, wanted = (each.marginals(scores, labels=labels, pins=pins) for each in (ours, general))
        for name in schema.decisions:
            np.testing.assert_allclose(found[name], wanted[name], atol=1e-8)
    for call in (jw.Decoder(schema).decode, jw.Decoder(schema).marginals):
        with pytest.raises(jw.InputError, match="NaN"):
            call({"label": [[0.5, 0.5, 0, np.nan, 0]]})


def test_terms_beside_another_decision_and_a_factor():
    schema = jw.Schema(
        hierarchy=jw.Hierarchy(paths=CHAIN, kind="multi-label", name="term"),
        decisions={"size": jw.Decision(labels=["small", "large"])},
        rules=[jw.Rule(if_="term['b']", then="size == 'large'")],
        factors={"pair": jw.Factor(between="term['d'], size")},
    )
    shared = {"size": [0.7, 0.3], "pair": [[0, 0], [-9, -9]]}
    records = [{"scores": {"term": own, **shared}} for own in ({"c": 0.9}, {"d": 0.9})]
    labels = jw.Decoder(schema).decode(records).labels
    assert (list(map(holding, labels["term"])), labels["size"].tolist()) == ([[*"abc"], []], ["large", "small"])
    figures = jw.Decoder(schema).evaluate(records, {"term": [["c"], []], "size": ["large", "small"]})["methods"]
    assert (figures["baseline"]["set_correctness"], figures["log"]["set_correctness"]) == (0, 1)


def test_a_column_that_is_no_node_is_refused():
    schema = jw.Schema(hierarchy=jw.Hierarchy(paths=["animal > cat", "plant > oak"], scored="leaves"))
    with pytest.raises(jw.InputError, match="unknown label 'None'"):
        jw.Decoder(schema).decode({"label": [[0.5, 0.5]]}, labels={"label": ["cat", "None"]})


def test_a_long_frame_of_terms_needs_no_mapping_around_it():
    decoder = jw.Decoder(jw.Schema(hierarchy=jw.Hierarchy(kind="multi-label", paths=["a > b > c", "d"])))
    long = pd.DataFrame({"id": [7, 7], "term": ["c", "a"], "score": [0.9, 0.2]})
    assert decoder.decode(long).to_frame().equals(decoder.decode({"label": long}).to_frame())
    wide = pd.DataFrame({"id": [7], "label.c": [0.9], "label.a": [0.2], "term": ["c"]})
    assert decoder.decode(wide).to_frame()["label[b]"].tolist() == [1]
