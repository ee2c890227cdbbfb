"""A promised precision is about labels that say something, and holds on gold with blanks."""

import json
import math

import numpy as np
import pytest
from conformance import seeds
from helpers import schema_of, tree_schema, write
from oracle import Oracle
from worlds import WORLDS

import jointwise as jw

PETS = np.array(["cat", "dog"])
TAGS = schema_of({"tag": {"labels": ["O", "B-X", "I-X"], "over": ["t"]}}, "bio(tag)")
TRIALS = 20


def pets(rng, rows):
    """Calibrated probabilities of cat and dog, which are right 84% of the time, and the truth."""
    of_dog = rng.beta(0.45, 0.45, rows)
    return np.column_stack([1 - of_dog, of_dog]), PETS[(rng.random(rows) < of_dog).astype(int)]


def precision_of(labels, truth):
    kept = labels != None  # noqa: E711
    assert kept.mean() > 0.1
    return (labels == truth)[kept].mean()


def holds_often_enough(precisions, promised):
    """At a confidence of 0.9, more than 4 failures in 20 have a chance of under 5%."""
    return sum(precision < promised for precision in precisions) <= 4


@pytest.mark.parametrize("why", ["one root", "a rule", "pins"])
def test_a_forced_top_level_does_not_prove_a_promise_about_the_leaves(why):
    tree = {"animal": ["cat", "dog"]} | ({} if why == "one root" else {"plant": ["oak"]})
    hierarchy = jw.Hierarchy(tree=tree, levels=["top", "leaf"])
    decoder = jw.Decoder(jw.Schema(hierarchy=hierarchy, rules=["leaf != 'oak'"] * (why == "a rule")))
    rng = np.random.default_rng(0)

    def drawn(rows):
        leaf, truth = pets(rng, rows)
        scores = {"top": np.full((rows, len(tree)), 1 / len(tree)), "leaf": np.pad(leaf, [(0, 0), (0, len(tree) - 1)])}
        return scores, {"leaf": truth}, {"pins": {"top": ["animal"] * rows}} if why == "pins" else {}

    scores, gold, extras = drawn(10_000)
    precisions = []
    for _ in range(TRIALS):
        dev_scores, dev_gold, dev_extras = drawn(1500)
        result = decoder.calibrate(dev_scores, dev_gold, 0.95, **dev_extras).decide(scores, **extras)
        precisions.append(precision_of(result.labels["leaf"], gold["leaf"]))
    assert holds_often_enough(precisions, 0.95)
    assert decoder.evaluate(scores, gold, **extras)["promise"]["precision"] == pytest.approx(precisions[-1])
    assert (result.to_frame()["answered"] == np.where(result.withheld["leaf"], "not at all", "in full")).all()


def rare_entities(rng, rows, chance_of_right):
    """One sentence in ten has a word that the model takes for an entity."""
    scores, gold = np.tile([0.9998, 0.0001, 0.0001], (rows, 6, 1)), np.full((rows, 6), "O", object)
    some = np.flatnonzero(rng.random(rows) < 0.1)
    stated = 1 - rng.beta(0.5, 1, len(some)) / 2
    scores[some, 1] = np.column_stack([1 - stated, stated, 0 * stated])
    gold[some[rng.random(len(some)) < chance_of_right(stated)], 1] = "B-X"
    return {"tag": scores}, {"tag": gold}, {"t": rng.integers(2, 7, rows)}


def test_outside_tags_do_not_prove_a_promise_about_entities():
    decoder, rng = jw.Decoder(TAGS), np.random.default_rng(1)
    scores, gold, lengths = rare_entities(rng, 30_000, lambda stated: stated)
    precisions = []
    for _ in range(TRIALS):
        *dev, dev_lengths = rare_entities(rng, 12_000, lambda stated: stated)
        labels = decoder.calibrate(*dev, 0.9, lengths=dev_lengths).decide(scores, lengths=lengths).labels["tag"]
        precisions.append((gold["tag"][labels == "B-X"] == "B-X").mean())
    assert holds_often_enough(precisions, 0.9)


def test_entities_that_are_all_wrong_prove_nothing():
    *dev, lengths = rare_entities(np.random.default_rng(2), 3000, np.zeros_like)
    with pytest.warns(jw.JointwiseWarning, match="no threshold reaches it"):
        assert jw.Decoder(TAGS).calibrate(*dev, 0.85, lengths=lengths).threshold == math.inf


def test_gold_that_is_blank_where_the_model_errs_does_not_flatter_it():
    two = schema_of({name: {"labels": list(PETS)} for name in ("first", "second")})
    decoder, rng = jw.Decoder(two), np.random.default_rng(3)

    def drawn(rows):
        (first, truth), sure = pets(rng, rows), np.tile([0.5, 0.5], (rows, 1))
        return {"first": first, "second": sure}, {"first": truth, "second": ["cat"] * rows}

    scores, gold = drawn(10_000)
    precisions = []
    for _ in range(TRIALS):
        dev, truth = drawn(1500)
        errs = PETS[dev["first"].argmax(axis=1)] != truth["first"]
        decoder.calibrate(dev, truth | {"first": np.where(errs, None, truth["first"])}, 0.95)
        precisions.append(precision_of(decoder.decide(scores).labels["first"], gold["first"]))
    assert holds_often_enough(precisions, 0.95)


def test_a_record_with_no_gold_is_no_calibration_row():
    decoder, (chances, truth) = (
        jw.Decoder(schema_of({"pet": {"labels": list(PETS)}})),
        pets(np.random.default_rng(4), 800),
    )
    known = [
        {"scores": {"pet": row}, "gold": {"pet": label}} for row, label in zip(chances.tolist(), truth, strict=True)
    ]
    threshold = decoder.calibrate(known, precision=0.9).threshold
    assert decoder.calibrate(known + [{"scores": {"pet": [1, 0]}}] * 500, precision=0.9).threshold == threshold < 1


@pytest.mark.parametrize(
    ("schema", "scores"),
    [
        (
            schema_of({"has": {"labels": ["a", "b"], "kind": "multi-label"}}),
            {"has": [[0.01, 0.01], [0.99, 0.01], [0.99, 0.5]]},
        ),
        (TAGS, {"tag": [[[1, 0, 0], [1, 0, 0]], [[0, 1, 0], [1, 0, 0]], [[0, 1, 0], [0.5, 0, 0.5]]]}),
        (
            schema_of(
                {"tag": {"labels": ["O", "B", "I"], "over": ["s", "t"]}},
                {"for": "i in s", "then": "bio(tag[i, j] for j in t)"},
            ),
            {"tag": [[[[1, 0, 0], [1, 0, 0]]], [[[0, 1, 0], [1, 0, 0]]], [[[0, 1, 0], [0.5, 0, 0.5]]]]},
        ),
    ],
)
def test_a_row_that_claims_nothing_is_not_answered(schema, scores):
    assert jw.Decoder(schema).decide(scores, 0.9).to_frame()["answered"].tolist() == [
        "not at all",
        "in full",
        "in part",
    ]


@pytest.mark.filterwarnings("ignore::jointwise.JointwiseWarning")
@pytest.mark.parametrize("kind", WORLDS)
def test_an_example_is_answered_just_if_a_label_had_a_rival(kind):
    for rng in seeds(0.3):
        world = kind(rng)
        keys, (record,) = world.schema([world.random_rule() for _ in range(rng.randint(1, 3))]), world.records(1)
        oracle = Oracle(keys, record)
        if any(spec["labels"] == "per-cell" or "O" in spec["labels"] for spec in keys["decisions"].values()):
            continue
        result = jw.Decoder(jw.Schema.from_dict(keys)).decide([record])
        if result.status[0] == "optimal":
            # No score has a say in what is forced, not even one that forbids.
            oracle.options = {cell: dict.fromkeys(labels, 0.0) for cell, labels in oracle.options.items()}
            oracle.factor_score = lambda _: 0.0
            valid = [each for each in oracle.answers() if oracle.score(each) > -math.inf]
            claimed = [(cell, label) for cell, label in oracle.answer_of(result, 0).items() if label is not False]
            had_rival = any(other[cell] != label for cell, label in claimed for other in valid)
            assert result.to_frame()["answered"][0] == ("in full" if had_rival else "not at all")


def test_decide_gives_the_probability_of_its_answer_before_any_is_withheld():
    decoder, scores = jw.Decoder(tree_schema()), {"top": [[0.9, 0.1]], "leaf": [[0.45, 0.35, 0.2]]}
    result = decoder.decide(scores, 0.9, probability=True)
    assert result.withheld["leaf"].all()
    assert result.probability == pytest.approx([0.9 * 0.45 / (0.9 * 0.8 + 0.1 * 0.2)])


@pytest.mark.parametrize("form", ["lists", "records", "table"])
def test_a_row_whose_only_gold_is_blank_counts_against_the_promise(form, cli, tmp_path):
    schema, (chances, truth) = schema_of({"pet": {"labels": list(PETS)}}), pets(np.random.default_rng(5), 1500)
    blanked = np.where(PETS[chances.argmax(axis=1)] == truth, truth, None).tolist()
    decoder = jw.Decoder(schema)
    honest = decoder.calibrate({"pet": chances}, {"pet": truth}, 0.9).threshold
    if form == "lists":
        assert decoder.calibrate({"pet": chances}, {"pet": blanked}, 0.9).threshold == honest
        return
    records = [{"id": row, "scores": {"pet": each}} for row, each in enumerate(chances.tolist())]
    if form == "records":
        known = [record | {"gold": {"pet": label}} for record, label in zip(records, blanked, strict=True)]
        assert decoder.calibrate(known, precision=0.9).threshold == honest
        return
    ungraded = [{"id": f"more {row}", "scores": {"pet": [1, 0]}} for row in range(300)]
    gold = "id,pet\n" + "".join(f"{row},{label or ''}\n" for row, label in enumerate(blanked))
    lines = "\n".join(map(json.dumps, records + ungraded))
    write(
        tmp_path,
        schema_json=json.dumps({"version": 1, "decisions": {"pet": {"labels": PETS.tolist()}}}),
        dev_jsonl=lines,
        gold_csv=gold,
    )
    dev = "--dev", tmp_path / "dev.jsonl", "--dev", f"gold={tmp_path / 'gold.csv'}"
    files = tmp_path / "schema.json", tmp_path / "dev.jsonl"
    assert f"threshold: {honest:.6g}," in cli("decide", *files, *dev, "--weighting", "log", "--precision", "0.9")[2]
