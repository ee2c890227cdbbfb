"""`decide`, `calibrate` and `reconcile`."""

import json
import math
import pickle
import random

import numpy as np
import pandas as pd
import pytest
from conformance import seeds
from helpers import schema_of, tree_schema
from oracle import Oracle
from scipy.optimize import nnls
from worlds import WORLDS

import jointwise as jw
from jointwise.analysis.acting import hull, reconciling
from jointwise.analysis.acting.guarantee import Risks, fewest_rows, lowest_threshold

lenient = pytest.mark.filterwarnings("ignore::jointwise.JointwiseWarning")
TREE = {"animal": ["cat", "dog"], "plant": ["oak"]}
FRAUD = schema_of({"case": {"labels": ["fine", "fraud"]}})


def terms(*paths):
    return jw.Schema(hierarchy=jw.Hierarchy(paths=paths, kind="multi-label"))


def entry(found, oracle, cell, label):
    name, *index = cell
    labels = oracle.labels[name]
    return found[name][0][(*index[:-1], labels.index(index[-1])) if label is True else (*index, labels.index(label))]


def random_case(kind, rng):
    world = kind(rng)
    schema, (record,) = world.schema([world.random_rule() for _ in range(rng.randint(1, 2))]), world.records(1)
    oracle = Oracle(schema, record)
    valid = [answer for answer in oracle.answers() if oracle.score(answer) > -math.inf]
    return jw.Decoder(jw.Schema.from_dict(schema)), record, oracle, valid


def gains(places, chances):
    """What each label is expected to gain. A multi-label yes takes the place of a no."""
    return np.where([label is True for _, label in places], 2 * chances - 1, chances)


def projection(points, target):
    """Onto the hull of the points, as a problem of non-negative least squares."""
    weights, _ = nnls(np.vstack([np.ones(len(points)), (points - target).T]), np.eye(len(target) + 1)[0], maxiter=10**5)
    return weights @ points / weights.sum()


@lenient
@pytest.mark.parametrize("kind", WORLDS)
def test_decide_and_reconcile_against_brute_force(kind):
    for rng in seeds(0.3):
        decoder, record, oracle, valid = random_case(kind, rng)
        result, coherent = decoder.decide([record]), decoder.reconcile([record])
        assert result.status[0] == ("optimal" if valid else "infeasible")
        places = [(cell, label) for cell, labels in oracle.options.items() for label in labels if label is not False]
        if not valid or not places:
            continue
        answer = oracle.answer_of(result, 0)
        assert result.objective[0] == pytest.approx(oracle.score(answer), rel=1e-9, abs=1e-8)
        points = np.array([[each[cell] == label for cell, label in places] for each in valid], float)
        found = np.array([entry(coherent, oracle, *place) for place in places])
        np.testing.assert_allclose(projection(points, found), found, atol=1e-6)
        if not any(spec["input"] == "none" for spec in oracle.schema["decisions"].values()):
            free = jw.Schema.from_dict({**oracle.schema, "rules": [], "factors": {}})
            scores = {name: own for name, own in record["scores"].items() if name in free.decisions}
            alone = jw.Decoder(free).marginals([{**record, "scores": scores, "pins": {}}])
            own = np.array([entry(alone, oracle, *place) for place in places])
            np.testing.assert_allclose(found, projection(points, own), atol=1e-5)
            assert (((points - found) ** 2).sum(axis=1) <= ((points - own) ** 2).sum(axis=1) + 1e-6).all()
        marginals = decoder.marginals([record])
        chances = np.array([entry(marginals, oracle, *place) for place in places])
        best_gain = (points @ gains(places, chances)).max()
        assert points[valid.index(answer)] @ gains(places, chances) == pytest.approx(best_gain, abs=1e-5)


@pytest.mark.parametrize("seed", range(12))
@pytest.mark.parametrize("by_paths", [False, True])
def test_hierarchies_are_reconciled_to_the_nearest_mixture_of_paths(seed, by_paths, monkeypatch):
    if by_paths:  # as for a large tree, whose sweeps do not settle
        monkeypatch.setattr(reconciling.Reconciler, "_sweeps", lambda *_: 0)
    rng, generator = random.Random(seed), np.random.default_rng(seed)
    names = iter(range(1000))

    def grown(depth):
        return {f"n{next(names)}": grown(depth - 1) if depth > 1 else [] for _ in range(rng.randint(depth == 3, 3))}

    schema = jw.Schema(hierarchy=jw.Hierarchy(tree=grown(3), stop=rng.choice(["leaf", "anywhere"])))
    decoder, sizes = jw.Decoder(schema), [len(schema.labels(name)) for name in schema.decisions]
    scores = {name: generator.dirichlet([0.4] * size, 5) for name, size in zip(schema.decisions, sizes, strict=True)}
    codes = decoder.top_k(scores, 500)[0].codes.values()
    paths = np.hstack([np.eye(size)[own] for size, own in zip(sizes, codes, strict=True)])
    coherent = decoder.reconcile(scores)
    nearest = [projection(paths, row) for row in np.hstack(list(scores.values()))]
    np.testing.assert_allclose(np.hstack(list(coherent.values())), nearest, atol=1e-7)
    for name, again in decoder.reconcile(coherent).items():
        np.testing.assert_allclose(again, coherent[name], atol=1e-8)


def test_implications_are_reconciled():
    decoder = jw.Decoder(terms("p > a", "p > b", "p > c"))
    scores = {"label": np.array([[0.5, 0.3, 0.3, 0.3], [0.2, 0.9, 0.1, 0.1]])}
    right = [[0.5, 0.3, 0.3, 0.3], [0.55, 0.55, 0.1, 0.1]]
    np.testing.assert_allclose(decoder.reconcile(scores)["label"], right, atol=1e-9)
    pinned = decoder.reconcile(scores, pins={"label": [{"p": False}, {"b": True}]})["label"]
    np.testing.assert_allclose(pinned, [[0, 0, 0, 0], [1, 0.9, 1, 0.1]], atol=1e-9)


def test_a_term_with_no_score_is_withheld_with_the_terms_below_it():
    decoder = jw.Decoder(terms("top > middle > leaf", "other"))
    records = [{"scores": {"label": {"leaf": chance, "other": 0.01}}} for chance in (0.95, 0.6)]
    assert decoder.reconcile(records)["label"].toarray()[1].tolist() == pytest.approx([0.6, 0.6, 0.6, 0.01])
    result = decoder.decide(records, threshold=0.9)
    assert result.labels["label"] == [{"top": own, "middle": own, "leaf": own, "other": False} for own in (True, None)]
    assert result.withheld["label"].toarray().tolist() == [[False] * 4, [True, True, True, False]]


def test_a_time_limit_leaves_probabilities_that_are_coherent():
    schema = schema_of({"seat": {"labels": list("abcdef"), "over": ["guest"]}}, "all_different(seat)")
    scores = {"seat": np.random.default_rng(0).dirichlet([1] * 6, (2, 6))}
    with pytest.warns(jw.JointwiseWarning, match="coherent but not the nearest"):
        found = jw.Decoder(schema, time_limit=1e-6).reconcile(scores)["seat"]
    np.testing.assert_allclose([found.sum(axis=1), found.sum(axis=2)], 1)


def test_a_long_search_says_that_a_time_limit_would_end_it(monkeypatch):
    monkeypatch.setattr(hull, "_PATIENCE", 0)
    schema = schema_of({"seat": {"labels": list("abc"), "over": ["guest"]}}, "all_different(seat)")
    scores = {"seat": np.random.default_rng(0).dirichlet([1] * 3, (1, 3))}
    with pytest.warns(jw.JointwiseWarning, match="--time-limit") as caught:
        jw.Decoder(schema).reconcile(scores)
    assert len(caught) == 1


def test_a_flat_model_backs_off_to_the_parent():
    decoder = jw.Decoder(jw.Schema(hierarchy=jw.Hierarchy(tree=TREE, levels=["top", "leaf"], scored="leaves")))
    result = decoder.decide({"label": np.array([[0.35, 0.25, 0.4]])}, threshold=0.55)
    assert {name: own[0] for name, own in result.labels.items()} == {"top": "animal", "leaf": None, "label": None}
    assert {name: own[0] for name, own in result.withheld.items()} == {"top": False, "leaf": True, "label": True}


def test_sequences_of_mixed_lengths_withhold_no_padding():
    schema = schema_of({"tag": {"labels": ["O", "B", "I"], "over": ["t"], "input": "logits"}}, "bio(tag)")
    rng, decoder = np.random.default_rng(0), jw.Decoder(schema)
    scores, lengths = {"tag": 2 * rng.normal(size=(30, 9, 3))}, {"t": rng.integers(0, 10, 30)}
    result, whole = (decoder.decide(scores, threshold=each, lengths=lengths) for each in (0.7, 0))
    chances = np.take_along_axis(decoder.marginals(scores, lengths=lengths)["tag"], whole.codes["tag"][..., None], 2)
    assert (result.withheld["tag"] == ((chances[..., 0] < 0.7) & (whole.codes["tag"] >= 0))).all()
    assert (result.codes["tag"] == np.where(result.withheld["tag"], -1, whole.codes["tag"])).all()
    assert result.objective == pytest.approx(decoder.decode(scores, lengths=lengths, pins=whole.labels).objective)


def test_a_span_goes_with_any_of_its_tags_or_the_one_that_ends_it():
    decoder = jw.Decoder(schema_of({"tag": {"labels": ["O", "B-X", "I-X"], "over": ["t"]}}, "bio(tag)"))
    begins, inside, outside, unsure = [0.01, 0.98, 0.01], [0.01, 0.01, 0.98], [0.98, 0.01, 0.01], [0.55, 0, 0.45]
    scores = {"tag": np.array([[begins, inside, outside], [begins, unsure, outside], [begins, unsure[::-1], outside]])}
    spans = [decoder.decide(scores, threshold=each).spans("tag") for each in (0, 0.9)]
    assert [[[span.end for span in row] for row in own] for own in spans] == [[[2], [1], [2]], [[2], [], []]]


def test_withheld_labels_of_records_and_frames():
    decoder = jw.Decoder(schema_of({"topic": {"kind": "multi-label", "labels": ["a", "b", "c"]}}))
    result = decoder.decide([{"scores": {"topic": {"a": 0.95, "b": 0.6, "c": 0.02}}}], threshold=0.9)
    assert result.labels["topic"] == [{"a": True, "b": None, "c": False}]
    assert result.withheld["topic"][0].tolist() == [False, True, False]
    assert result.to_frame()["answered"].tolist() == ["in part"]
    assert pickle.loads(pickle.dumps(result)).withheld["topic"][0].tolist() == [False, True, False]


@pytest.mark.parametrize(
    "table",
    [
        [[0, 1], [100, 0]],
        {"fraud": {"fine": 100}},
        pd.DataFrame({"fraud": [0, 1], "fine": [100, 0]}, index=["fraud", "fine"]),
        pd.DataFrame({"true": ["fraud", "fine"], "fraud": [0, 1], "fine": [100, 0]}),
    ],
)
def test_unequal_costs(table):
    result = jw.Decoder(FRAUD).decide({"case": np.array([[0.9, 0.1], [0.999, 0.001]])}, costs={"case": table})
    assert result.labels["case"].tolist() == ["fraud", "fine"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"costs": {"case": [[0, 1]]}}, r"shaped \[2, 2\]"),
        ({"costs": {"case": {"frod": {"fine": 1}}}}, "did you mean 'fraud'"),
        ({"costs": {"case": [[0, math.nan], [1, 0]]}}, "choosing 'fraud' for 'fine' must cost a finite number"),
        ({"costs": {"case": pd.DataFrame({"true": ["fine"], "fine": [0], "fraud": [1]})}}, "for 'fraud' has none"),
        ({"costs": {"case": pd.DataFrame({"true": ["fine", "fraud"], "fine": [0, 9]})}}, "'fraud' for 'fine' has none"),
        ({"costs": {"case": {"fraud": {"fine": 9, "Fine": 1}}}}, "two costs"),
        ({"costs": {"cases": [[0, 1], [1, 0]]}}, "unknown decision"),
        ({"threshold": 95}, "from 0 to 1"),
    ],
)
def test_bad_options(options, message):
    with pytest.raises(jw.InputError, match=message):
        jw.Decoder(FRAUD).decide({"case": np.array([[0.9, 0.1]])}, **options)


@pytest.mark.parametrize("rows", [60, 400, 2000])
@pytest.mark.parametrize(
    "chance_of_right",
    [
        lambda stated: stated,
        lambda stated: np.full(len(stated), 0.899),  # every threshold just fails
        lambda stated: np.where(stated > 0.95, 0.6, np.where(stated > 0.5, 0.97, 0.5)),  # the surest are worst
    ],
    ids=["calibrated", "just short", "not monotone"],
)
def test_the_promise_fails_no_more_often_than_the_confidence_allows(rows, chance_of_right):
    rng, trials, everyone = np.random.default_rng(rows), 400, np.linspace(0, 1, 20_001)
    failures = 0
    for _ in range(trials):
        stated = rng.random(rows)
        threshold = lowest_threshold(
            Risks(stated, np.where(rng.random(rows) < chance_of_right(stated), -1, stated)), 0.9, 0.8
        )
        failures += threshold <= 1 and chance_of_right(everyone[everyone >= threshold]).mean() < 0.9
    assert failures / trials <= 0.2 + 2 * math.sqrt(0.16 / trials)


def test_the_fewest_rows_are_enough():
    for rows, proved in (fewest_rows(0.95, 0.9), True), (40, False):
        assert (lowest_threshold(Risks(np.ones(rows), -np.ones(rows)), 0.95, 0.9) == 0) == proved


def made_up(rows, seed):
    """Scores for the tree, and their gold."""
    rng = np.random.default_rng(seed)
    leaves = rng.integers(3, size=rows)
    logits = {"top": 2 * np.eye(2)[leaves // 2], "leaf": 2 * np.eye(3)[leaves]}
    odds = {name: np.exp(own + 1.5 * rng.normal(size=own.shape)) for name, own in logits.items()}
    gold = {"top": np.array(["animal", "plant"])[leaves // 2], "leaf": np.array(["cat", "dog", "oak"])[leaves]}
    return {name: own / own.sum(axis=1, keepdims=True) for name, own in odds.items()}, gold


@pytest.mark.parametrize("fitted", [True, False])
def test_a_calibrated_threshold_holds_and_is_stored(fitted, tmp_path):
    decoder, (scores, gold) = jw.Decoder(tree_schema()), made_up(20_000, 2)
    if fitted:
        decoder.fit(*made_up(500, 0), metric="log_loss")
    assert decoder.calibrate(*made_up(2000, 1), precision=0.95) is decoder
    labels = decoder.decide(scores).labels
    said = np.array([labels[name] != None for name in gold])  # noqa: E711
    precision = 1 - (said & [labels[name] != gold[name] for name in gold]).any(axis=0).sum() / said.any(axis=0).sum()
    assert 0.95 <= precision <= 0.975
    figures = decoder.evaluate(scores, gold)
    assert (figures["promise"]["held"], figures["promise"]["precision"]) == (True, pytest.approx(precision))
    assert ("learned, no rules" in figures["methods"]) == fitted
    alone, jointly = figures["probabilities"].values()
    own = np.concatenate([scores[name][np.unique(gold[name]) == gold[name][:, None]] for name in gold])
    assert alone["log_loss"] == pytest.approx(-np.log(own).mean())
    assert (jointly["log_loss"] < alone["log_loss"], jointly["brier"] < alone["brier"]) == (True, True)
    assert not decoder.evaluate(scores, made_up(20_000, 3)[1])["promise"]["held"]

    decoder.save_weights(tmp_path / "w.json")
    for again in jw.Decoder(tree_schema(), weights=tmp_path / "w.json"), pickle.loads(pickle.dumps(decoder)):
        assert again.threshold == decoder.threshold
        assert again.decide(scores).labels["leaf"].tolist() == labels["leaf"].tolist()
        with pytest.warns(jw.JointwiseWarning, match="calibrated with other costs"):
            again.decide(scores, costs={"top": [[0, 5], [1, 0]]})
    with pytest.warns(jw.JointwiseWarning, match="threshold"):
        assert decoder.fit(*made_up(100, 0)).threshold is None


def test_the_row_with_no_rules_is_the_fit_of_a_schema_that_has_none():
    apart = schema_of({"top": {"labels": ["animal", "plant"]}, "leaf": {"labels": ["cat", "dog", "oak"]}})
    dev, test = made_up(3000, 0), made_up(3000, 1)
    for scores, _ in dev, test:  # a bias for the fit to find
        scores["leaf"] = (skewed := scores["leaf"] * [6, 1, 1]) / skewed.sum(axis=1, keepdims=True)
    ruled, free = (jw.Decoder(each).fit(*dev).evaluate(*test)["methods"] for each in (tree_schema(), apart))
    baseline, alone, joint = (ruled[name]["accuracy"] for name in ("baseline", "learned, no rules", "learned"))
    assert alone == pytest.approx(free["learned"]["accuracy"], abs=0.004)
    assert baseline + 0.02 < alone < joint - 0.01


def test_dask_decides_as_the_decoder_does():
    dd = pytest.importorskip("dask.dataframe")
    from jointwise.dask import decide

    decoder, (scores, _) = jw.Decoder(tree_schema()), made_up(200, 0)
    wide = pd.concat(
        [pd.DataFrame(own, columns=decoder.schema.labels(n)).add_prefix(f"{n}.") for n, own in scores.items()], axis=1
    )
    costs = {"top": [[0, 9], [1, 0]]}
    found, wanted = (
        decide(decoder, dd.from_pandas(wide, 3), 0.7, costs).compute(),
        decoder.decide(wide, 0.7, costs).to_frame(),
    )
    for column in "top", "leaf", "answered":
        assert found[column].fillna("").tolist() == wanted[column].fillna("").tolist()
    assert found["answered"].nunique() == 3


def test_rows_that_cannot_prove_a_precision(tmp_path):
    decoder, (scores, gold) = jw.Decoder(tree_schema()), made_up(300, 0)
    with pytest.raises(jw.InputError, match="rows that fitted the weights"):
        decoder.fit(scores, gold).calibrate(scores, gold)
    with pytest.warns(jw.JointwiseWarning, match="20 rows cannot prove .* at least 48"):
        decoder.calibrate(*made_up(20, 1))
    decoder.save_weights(tmp_path / "w.json")
    assert jw.Decoder(tree_schema(), weights=tmp_path / "w.json").decide(scores).withheld["top"].all()


def test_the_commands(cli, job, tmp_path):
    schema, small = job
    for name, (scores, gold) in {"dev": made_up(3000, 0), "test": made_up(3000, 1)}.items():
        (tmp_path / name).mkdir()
        pd.DataFrame(gold).to_csv(tmp_path / name / "gold.csv", index_label="id")
        for level, own in scores.items():
            pd.DataFrame(own, columns=np.unique(gold[level])).to_csv(tmp_path / name / f"{level}.csv", index_label="id")
    test, saved, out = tmp_path / "test", tmp_path / "w.json", tmp_path / "out.csv"
    status, _, summary = cli(
        "decide", schema, test, "--precision", 0.95, "--dev", tmp_path / "dev", "--save-weights", saved, "-o", out
    )
    table = pd.read_csv(out)
    full, part, none = (int((table[["top", "leaf"]].count(axis=1) == kept).sum()) for kept in (2, 1, 0))
    assert (status, min(full, part, none) > 0) == (0, True)
    assert f"answered: {full:,} in full, {part:,} in part, {none:,} not at all" in summary
    assert table["answered"].value_counts().to_dict() == {"in full": full, "in part": part, "not at all": none}
    assert cli("decide", schema, test, "--weights", saved)[1] == out.read_text()
    assert json.loads(cli("evaluate", schema, test, "--weights", saved, "--json")[1])["promise"]["promised"] == 0.95
    assert "promised" in cli("evaluate", schema, test, "--weights", saved, "--report", tmp_path / "r.html")[1]
    assert "Labels given" in (tmp_path / "r.html").read_text()

    (tmp_path / "costs.csv").write_text("true,plant,animal\nanimal,1000,0\nplant,0,1\n")
    assert "plant" not in cli("decide", schema, small, "--costs", f"top={tmp_path / 'costs.csv'}")[1]
    for flags in [], ["--precision", 0.9], ["--threshold", 0.5, "--precision", 0.9, "--dev", test]:
        assert cli("decide", schema, small, *flags)[0] == 2
    assert cli("reconcile", schema, test, "-o", out)[0] == 0
    table = pd.read_csv(out)
    np.testing.assert_allclose(table["P(top=animal)"], table["P(leaf=cat)"] + table["P(leaf=dog)"], atol=1e-8)
    assert list(table.columns[:2]) == ["id", "P(top=animal)"]
