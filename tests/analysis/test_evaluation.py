import json
from html.parser import HTMLParser

import numpy as np
import pytest
from helpers import SCORES, TREE_YAML, tree_schema, write
from sklearn.metrics import accuracy_score, f1_score

import jointwise as jw
from jointwise.analysis.evaluation.confidence import binned, reliability
from jointwise.analysis.evaluation.metrics import PairedCounts
from jointwise.analysis.evaluation.truth import LABELLED, RIGHT


@pytest.fixture
def evaluate(cli, tmp_path):
    def run(schema, records, *options):
        lines = "\n".join(json.dumps({"id": at} | record) for at, record in enumerate(records))
        write(tmp_path, schema_yaml=schema, scores_jsonl=lines)
        _, output, errors = cli("evaluate", tmp_path / "schema.yaml", tmp_path / "scores.jsonl", *options)
        return json.loads(output) if "--json" in options else output + errors

    return run


def example(top, leaf, *gold):
    return {"scores": {"top": top, "leaf": leaf}, "gold": dict(zip(("top", "leaf"), gold, strict=True))}


CONFLICT = [0.6, 0.4], [0.15, 0.05, 0.8]  # animal and oak, which `log` makes plant and oak
WORKED = [
    example(*CONFLICT, "plant", "oak"),  # fixed
    example(*CONFLICT, "plant", "oak"),  # fixed
    example(*CONFLICT, "animal", "cat"),  # broken
    example(*CONFLICT, None, "elm"),  # not judged, and outside the labels
    example([0.9, 0.1], [0.8, 0.1, 0.1], "animal", "cat"),  # right all along
    example([0.9, 0.1], [0.8, 0.1, 0.1], "plant", "cat"),  # gold against the rule
    example([0.9, 0.1], [0.8, 0.1, 0.1], None, None),
]


def test_a_case_worked_out_by_hand(evaluate):
    found = evaluate(TREE_YAML, WORKED, "--json")
    baseline, log = found["methods"]["baseline"], found["methods"]["log"]
    assert list(found["methods"]) == [
        "baseline",
        "top-down",
        "bottom-up",
        "raw",
        "prior",
        "entropy",
        "entropy+prior",
        "log",
        "learned, no gold",
    ]
    assert found["gold"] == {"cells": 14, "missing": 3, "outside_labels": 1, "examples_against_rules": 1}
    assert [baseline[key] for key in ("set_correctness", "satisfaction", "accuracy")] == [1 / 6, 3 / 7, 6 / 11]
    assert [log[key] for key in ("set_correctness", "satisfaction", "consistent", "accuracy")] == [3 / 6, 1, 1, 7 / 11]
    assert log["decisions"]["top"] == pytest.approx(
        {"accuracy": 0.6, "f1": 0.6, "macro_f1": (1 / 2 + 2 / 3) / 2, "changes": 4, "fixed": 2, "broken": 1}
    )
    assert log["against_baseline"]["set_correctness"]["gain"] == pytest.approx(1 / 3)
    assert baseline["broken_rules"] == {"leaf lies under top": 4}
    assert "1 examples have gold that breaks a hard rule" in evaluate(TREE_YAML, WORKED)


def test_satisfaction_is_over_rule_instances(evaluate):
    schema = "version: 1\ndecisions: {y: {labels: [a, b], over: [step]}}\n"
    schema += "rules:\n- for: t in step\n  then: y[t] == 'a' and y[t] != 'b'"
    records = [
        {"scores": {"y": [[0.9, 0.1], [0.2, 0.8], None, [0.7, 0.3]]}, "gold": {"y": ["a"]}},
        {"scores": {"y": [[1, 0]]}},
    ]
    baseline = evaluate(schema, records, "--json")["methods"]["baseline"]
    assert (baseline["satisfaction"], baseline["consistent"]) == (3 / 4, 1 / 2)


@pytest.mark.parametrize(
    ("top", "leaf", "expected"),
    [([1, 0], [0, 1, 0, 0], (0.5, 0.5)), ([0, 1], [0, 0, 1, 0], (0, 0)), ([1, 0], [0, 0, 0, 1], (1, 0.5))],
)
def test_near_misses_in_a_tree(evaluate, top, leaf, expected):
    log = evaluate(TREE_YAML + "  stop: anywhere", [example(top, leaf, "animal", "cat")], "--json")["methods"]["log"]
    assert (log["hierarchical_precision"], log["hierarchical_recall"]) == expected


def test_metrics_equal_scikit_learn_s(evaluate):
    rng, labels = np.random.default_rng(0), np.array(["a", "O", "b", "c", "d"])
    offered = [rng.permutation(labels)[:4].tolist() for _ in range(300)]
    scores, gold = rng.dirichlet([1] * 4, 300), rng.choice(labels, 300)
    yes, truth = rng.random((300, 3)), rng.random((300, 3)) < [0.1, 0.5, 0.8]
    schema = "version: 1\ndecisions: {x: {labels: per-example}, m: {labels: [p, q, r], kind: multi-label}}"
    records = [
        {
            "labels": {"x": offered[at]},
            "scores": {"x": scores[at].tolist(), "m": yes[at].tolist()},
            "gold": {"x": gold[at], "m": truth[at].tolist()},
        }
        for at in range(300)
    ]
    found = evaluate(schema, records, "--json", "--none", "O")["methods"]["log"]
    chosen = [own[row.argmax()] for own, row in zip(offered, scores, strict=True)]
    for name, right, ours, options in (("x", gold, chosen, {"labels": list("abcd")}), ("m", truth, yes > 0.5, {})):
        expected = [
            accuracy_score(np.ravel(right), np.ravel(ours)),
            *(f1_score(right, ours, average=how, **options) for how in ("micro", "macro")),
        ]
        assert [found["decisions"][name][key] for key in ("accuracy", "f1", "macro_f1")] == pytest.approx(expected)
    f1s = [found["decisions"][name]["f1"] for name in "xm"]
    assert found["f1"] == pytest.approx(np.average(f1s, weights=[(gold != "O").sum(), truth.sum()]))


def test_intervals_are_paired():
    baseline = np.zeros((2000, 1, 8), int)
    baseline[:, 0, LABELLED], baseline[:1000, 0, RIGHT] = 1, 1
    better = baseline.copy()
    better[1000:1060, 0, RIGHT], better[:20, 0, RIGHT] = 1, 0
    error = 1.96 * np.sqrt((80 / 2000 - 0.02**2) / 2000)  # unpaired, it would be over three times this
    pairs = PairedCounts()
    for rows in (slice(1030), slice(1030, None)):
        pairs.add(better[rows], baseline[rows])
    assert pairs.gains()["accuracy"] == pytest.approx(
        {"gain": 0.02, "low": 0.02 - error, "high": 0.02 + error}, abs=0.001
    )


def test_calibration_error():
    curve = reliability(binned(np.array([0.95, 0.95, 0.55, 0.55]), np.array([True, False, True, False])))
    assert curve.error == pytest.approx((0.45 + 0.05) / 2)


def test_evaluation_needs_gold(evaluate):
    assert "evaluation needs gold" in evaluate(TREE_YAML, [example(*CONFLICT, None, None)])


def test_the_report_is_one_page_in_which_text_stays_text(evaluate, tmp_path):
    hostile = '<img src=x onerror="alert(1)">'
    keys = {
        "version": 1,
        "hierarchy": {"levels": ["top", hostile], "tree": {"animal": ["cat", "dog"], "</pre><script>": ["oak"]}},
    }
    record = {
        "id": "</svg><iframe>",
        "scores": {"top": CONFLICT[0], hostile: CONFLICT[1]},
        "gold": {"top": "animal", hostile: "cat"},
    }
    evaluate(json.dumps(keys), [record], "--report", tmp_path / "report.html")
    tags, attributes, text = set(), set(), []
    parser = HTMLParser()
    parser.handle_starttag = lambda tag, own: (tags.add(tag), attributes.update(name for name, _ in own))
    parser.handle_data = text.append
    parser.feed((tmp_path / "report.html").read_text(encoding="utf-8"))
    assert not tags & {"img", "script", "iframe", "link"}
    assert not attributes & {"src", "href", "onerror"}
    assert {"svg", "circle", "rect", "table"} <= tags
    for shown in (hostile, "</svg><iframe>: optimal", "animal -> </pre><script>", "Calibration", "Most-broken rules"):
        assert shown in "".join(text)


PAPER = ["raw", "accuracy", "prior", "entropy+accuracy", "entropy+prior", "entropy+prior+accuracy"]


@pytest.mark.parametrize(
    ("name", "folder", "before", "paper", "at_least"),
    [
        ("amazon", "scores", 43.97, 50.87, 55.5),
        ("news20", "scores", 76.00, 80.52, 0),
        ("flickr", "scores_64px", 74.68, 75.46, 0),
        ("flickr", "scores", 86.91, 86.98, 0),
    ],
)
def test_learned_against_the_paper_s_best(cli, shared, name, folder, before, paper, at_least):
    scores = shared / "data" / name / folder
    methods = json.loads(
        cli("evaluate", shared / "schemas" / f"{name}.yaml", scores / "test", "--dev", scores / "dev", "--json")[1]
    )["methods"]
    shares = {method: round(100 * figures["set_correctness"], 2) for method, figures in methods.items()}
    assert (shares["baseline"], max(shares[method] for method in PAPER)) == (before, paper)
    assert shares["learned"] >= max(at_least, paper - 0.3)
    assert all(
        figures["satisfaction"] == 1
        for method, figures in methods.items()
        if method not in ("baseline", "learned, no rules")
    )


def test_learned_on_beliefbank(cli, shared):
    scores = shared / "data/beliefbank/scores"
    output = cli(
        "evaluate", shared / "schemas/beliefbank.yaml", scores / "test.jsonl", "--dev", scores / "dev.jsonl", "--json"
    )[1]
    f1 = {method: round(100 * figures["f1"], 1) for method, figures in json.loads(output)["methods"].items()}
    assert (f1["baseline"], f1["log"], f1["learned"] >= 88) == (64.5, 65.4, True)


def test_python_gives_the_figures_of_the_command(evaluate):
    decoder = jw.Decoder(tree_schema(), weighting="accuracy", accuracy={"top": 0.9, "leaf": 0.2}, sequential="top-down")
    options = "--json", "--accuracy", "top=0.9", "--accuracy", "leaf=0.2"
    figures = json.loads(json.dumps(decoder.evaluate(WORKED)), parse_constant=lambda _: None)  # NaN is null
    assert figures == evaluate(TREE_YAML, WORKED, *options)
    with pytest.raises(jw.InputError, match="evaluate needs gold"):
        decoder.evaluate(SCORES)
