"""Skipped positions, and the spans that tags spell out."""

import gzip
import itertools
import json
import math
import pickle
import random

import numpy as np
import pytest
import torch
from helpers import schema_of, write
from oracle import Oracle
from seqeval.metrics import f1_score, precision_score, recall_score
from seqeval.scheme import BILOU, IOB1, IOB2, IOBES, Tokens
from worlds import Candidates, Graph, Places, Reading, Sequence

import jointwise as jw
from jointwise.torch import JointLayer

BIO = schema_of({"tag": {"labels": ["O", "B", "I"], "over": ["token"]}}, "bio(tag)")
SCORES, SKIP = {"tag": np.array([[[0.6, 0.3, 0.1], [np.nan] * 3, [0.2, 0.1, 0.7]]])}, {"token": [[False, True, False]]}
SCHEMES = {"bio": ("BI", IOB2), "bioes": ("BIES", IOBES), "bioes ": ("BILU", BILOU), "iob1": ("BI", IOB1)}


def tags(letters, kinds="xy"):
    return ["O", *(f"{letter}-{kind}" for kind in kinds for letter in letters)]


def test_a_skipped_subword():
    decoder = jw.Decoder(BIO)
    result = decoder.decode(SCORES, skip=SKIP)
    assert result.labels["tag"].tolist() == [["B", None, "I"]]
    assert result.to_frame().iloc[0].dropna().to_dict().keys() == {"id", "tag[0]", "tag[2]", "status", "objective"}
    assert result.spans("tag") == [[jw.Span(0, 3, "", pytest.approx(0.21 / 0.48))]]
    assert decoder.top_k(SCORES, 2, skip=SKIP)[0].labels["tag"].tolist() == [["B", None, "I"], ["O", None, "O"]]
    assert decoder.decode(SCORES, skip=SKIP, pins={"tag": [[None, None, "B"]]}).labels["tag"].tolist() == [
        ["O", None, "B"]
    ]
    assert "tag[2]: I -> O" in str(decoder.explain(SCORES, skip=SKIP, why_not={"tag[2]": "O"})).partition("Why not")[2]
    assert decoder.evaluate(SCORES, {"tag": [["B", "O", "I"]]}, skip=SKIP)["methods"]["log"]["span_f1"] == 1


def test_skipping_is_leaving_out():
    rng, labels = np.random.default_rng(0), tags("BI")
    decisions = {
        "tag": {"labels": labels, "over": ["t"], "input": "logits"},
        "link": {"labels": ["no", "yes"], "over": ["t", "t"], "input": "logits"},
    }
    rule = {"for": "i in t", "if": "link[i, i + 1] == 'yes'", "then": "tag[i + 1] != 'O'"}
    schema = schema_of(
        decisions, "bio(tag)", rule, factors={"move": {"for": "i in t", "between": "tag[i], tag[i + 1]"}}
    )
    scores = {"tag": rng.normal(size=(9, 6, 5)), "link": rng.normal(size=(9, 6, 6, 2)), "move": rng.normal(size=(5, 5))}
    skip, lengths, null = rng.random((9, 6)) < 0.4, rng.integers(0, 7, 9), rng.random((9, 6)) < 0.1
    extras = {"skip": {"t": skip}, "lengths": {"t": lengths}, "missing": {"tag": null}}
    decoder, layer = jw.Decoder(schema), JointLayer(schema)
    result, marginals = decoder.decode(scores, **extras), decoder.marginals(scores, **extras)
    tensors = {name: torch.tensor(own, requires_grad=True) for name, own in scores.items()}
    np.testing.assert_allclose(layer.marginals(tensors, **extras)["link"].detach(), marginals["link"], atol=1e-9)
    losses = layer(tensors, {name: torch.tensor(own) for name, own in result.codes.items()}, reduction="none", **extras)
    torch.testing.assert_close(layer(tensors, result.labels, reduction="none", **extras), losses)
    for row in range(9):
        kept = np.flatnonzero(~skip[row, : lengths[row]])
        own = scores | {"tag": scores["tag"][row, kept][None], "link": scores["link"][row, kept][:, kept][None]}
        alone = decoder.decode(own, missing={"tag": null[row, kept][None]}, probability=True)
        assert result.codes["link"][row, kept][:, kept].tolist() == alone.codes["link"][0].tolist()
        assert result.labels["tag"][row, kept].tolist() == alone.labels["tag"][0].tolist()
        assert (np.delete(result.codes["tag"][row], kept) == -1).all()
        assert not np.delete(marginals["tag"][row], kept, axis=0).any()
        assert losses[row].item() == pytest.approx(-np.log(alone.probability[0]), abs=1e-8)


def spread(nested, mask, depth, filler):
    if not depth or not isinstance(nested, list):
        return nested
    left = iter(nested)
    return [filler if skipped else spread(next(left, None), mask, depth - 1, filler) for skipped in mask]


@pytest.mark.filterwarnings("ignore::jointwise.JointwiseWarning")
@pytest.mark.parametrize("kind", [Sequence, Graph, Places, Reading, Candidates])
def test_records_that_skip_against_brute_force(kind):
    for rng in map(random.Random, range(6)):
        world = kind(rng)
        schema, plain, records = world.schema([world.random_rule()]), world.records(4), []
        depths = {name: len(spec.get("over", ())) for name, spec in world.decisions.items()}
        first = next(iter(depths))
        for record in plain:
            mask = [False] * len(record["scores"][first]) + [True] * rng.randint(0, 3)
            rng.shuffle(mask)
            moved = {
                key: {name: spread(own, mask, depths.get(name), filler) for name, own in record.get(key, {}).items()}
                for key, filler in (("scores", "never read"), ("pins", None))
            }
            records.append(record | moved | ({"skip": {world.decisions[first]["over"][0]: mask}} if any(mask) else {}))
        decoder = jw.Decoder(jw.Schema.from_dict(schema))
        result, without = decoder.decode(records), decoder.decode(plain)
        marginals, ranked = [decoder.marginals(each)[first] for each in (records, plain)], decoder.top_k(records, 2)
        for row, record in enumerate(records):
            best = Oracle(schema, plain[row]).best()
            assert result.objective[row] == pytest.approx(best if best > -math.inf else math.nan, nan_ok=True)
            mask = np.array(next(iter(record.get("skip", {}).values()), [False] * len(record["scores"][first])), bool)
            assert result.labels[first][row] == spread(without.labels[first][row], mask, 1, None)
            assert result.codes[first][row].tolist() == spread(without.codes[first][row].tolist(), mask, 1, -1)
            assert ranked[row].objective[:1].tolist() == pytest.approx([best] * (best > -math.inf))
            assert all(len(labels) == len(mask) for labels in ranked[row].labels[first])
            np.testing.assert_allclose(marginals[0][row][~mask], marginals[1][row])
            assert not marginals[0][row][mask].any()


def test_records_and_pipelines_skip():
    decoder, record = jw.Decoder(BIO), {"scores": {"tag": SCORES["tag"][0]}, "skip": {"token": SKIP["token"][0]}}
    assert decoder.decode([record]).spans("tag") == [[jw.Span(0, 3, "", pytest.approx(0.21 / 0.48))]]
    tokens = [{"entity": tag, "score": 0.5, "index": at} for at, tag in enumerate("OOI", 1)]
    assert decoder.decode({"tag": [tokens]}, skip=SKIP, pins={"tag": [[None, None, "I"]]}).labels["tag"] == [
        ["B", None, "I"]
    ]
    with pytest.raises(jw.InputError, match="has 3 positions, but tag in `gold` has 2"):
        decoder.evaluate([record | {"gold": {"tag": ["B", "I"]}}])
    with pytest.raises(jw.InputError, match="too few labels"):
        decoder.evaluate([record], {"tag": [["B", "I"]]})
    with pytest.raises(jw.InputError, match="true where it skips"):
        decoder.decode([record | {"skip": {"token": [0, -100, 2]}}])


def test_a_linear_model_skips():
    skip, gold = {"token": [[False, True, False], [True, False, False]]}, {"tag": [["B", None, "I"], [None, "O", "B"]]}
    features = np.eye(3)[[[1, 0, 2], [2, 0, 1]]]
    for form in (features, features[~np.array(skip["token"])]):
        model = jw.LinearModel(BIO, loss="crf").fit(form, gold, skip=skip)
        assert model.decode(form, skip=skip).labels["tag"].tolist() == gold["tag"]
        assert model.decode(form, skip=skip, pins={"tag": [[None, None, "O"], None]}).labels["tag"][0, 2] == "O"


@pytest.mark.parametrize("mask", [[[True]], [[False, True, False]] * 2])
def test_a_mask_of_another_shape_is_refused(mask):
    with pytest.raises(jw.InputError, match="true where it skips"):
        jw.Decoder(BIO).decode(SCORES, skip={"token": mask})


def test_skips_in_files(cli, tmp_path):
    np.savez(tmp_path / "scores.npz", token_skip=SKIP["token"], **SCORES)
    write(tmp_path, schema_yaml="version: 1\ndecisions: {tag: {labels: [O, B, I], over: [token]}}\nrules: [bio(tag)]")
    write(tmp_path, pins_csv="id,tag[2]\n0,B\n")
    arguments = "decode", tmp_path / "schema.yaml", tmp_path / "scores.npz"
    assert cli(*arguments)[1].split()[1].startswith("0,B,,I,optimal")
    cli(*arguments, "--pins", tmp_path / "pins.csv", "--add", "changed", "-o", tmp_path / "out.jsonl")
    line = json.loads((tmp_path / "out.jsonl").read_text())
    assert (line["decisions"], line["changed"]) == ({"tag": ["O", None, "B"]}, ["tag[2]"])
    record = {
        "id": 0,
        "scores": {"tag": [[0.6, 0.3, 0.1], None, [0.2, 0.1, 0.7]]},
        "skip": {"token": [False, True, False]},
    }
    longer = {"id": 1, "scores": {"tag": [[1, 0, 0]] * 5}}
    write(tmp_path, scores_jsonl=f"{json.dumps(record)}\n{json.dumps(longer)}")
    output = cli(*arguments[:2], tmp_path / "scores.jsonl", "--pins", tmp_path / "pins.csv", "--add", "marginals")[1]
    line = json.loads(output.splitlines()[0])
    assert line["decisions"] == {"tag": ["O", None, "B"]}
    assert [cell["B"] for cell in line["marginals"]["tag"]] == pytest.approx([1 / 3, 0, 1])


def test_the_layer_trains_on_hugging_faces_labels():
    logits, labels = torch.zeros(2, 4, 3, requires_grad=True), torch.tensor([[1, -100, 2, -100], [-100, 0, -100, 2]])
    arguments, skip = ({"tag": logits}, {"tag": labels}), {"token": labels == -100}
    with pytest.raises(
        jw.InputError, match=r"row 1 breaks the hard rule 'bio\(tag\)', with tag\[1\] = O, tag\[3\] = I;"
    ):
        JointLayer(BIO, input="logits")(*arguments, skip=skip)
    layer = JointLayer(BIO, input="logits", invalid_gold="skip")
    with pytest.warns(jw.JointwiseWarning, match="being skipped"):
        loss = layer(*arguments, skip=skip)
    loss.backward()
    assert loss.item() == pytest.approx(np.log(5))
    assert logits.grad.abs().sum(dim=2).gt(1e-6).tolist() == [[True, False, True, False], [False] * 4]
    assert layer.hinge_loss(*arguments, skip=skip, reduction="none")[1] == 0
    assert pickle.loads(pickle.dumps(layer)).skipped == 2


@pytest.mark.parametrize("scheme", SCHEMES)
@pytest.mark.parametrize("other", [None, "sum(tag[i] == 'O' for i in t) <= 1"])
def test_a_spans_probability_is_that_of_the_answers_that_have_it(scheme, other):
    labels, rng = tags(SCHEMES[scheme][0]), np.random.default_rng(1)
    decoder = jw.Decoder(
        schema_of({"tag": {"labels": labels, "over": ["t"]}}, f"{scheme}(tag)", *filter(None, [other]))
    )
    scores, missing = (
        {"tag": rng.dirichlet([0.5] * len(labels), (4, 4))},
        {"tag": np.eye(4, dtype=bool) & (np.arange(4) == 2)},
    )
    for _ in range(2):  # the second call takes a shorter path
        plain = decoder.decode(scores).spans("tag")
    best = decoder.decode(scores, missing=missing).spans("tag")
    assert best[0] == [span._replace(probability=pytest.approx(span.probability)) for span in plain[0]]
    for ours, answers in zip(best, decoder.top_k(scores, 2000, probability=True, missing=missing), strict=True):
        rows = [Tokens([tag or "O" for tag in row], SCHEMES[scheme][1]).entities for row in answers.labels["tag"]]
        if scheme == "iob1":  # seqeval loses an entity of one word between two of its type
            rows = [iob1_spans(row) for row in answers.labels["tag"]]
        else:
            rows = [[(each.start, each.end, each.tag) for each in row] for row in rows]
        assert [span[:3] for span in ours] == rows[0]
        for span in ours:
            assert span.probability == pytest.approx(answers.probability[[span[:3] in row for row in rows]].sum())


def iob1_spans(row):
    begun = itertools.accumulate((tag or "O")[0] == "B" for tag in row)
    runs = itertools.groupby(
        enumerate(zip(begun, ((tag or "O")[2:] for tag in row), strict=True)), lambda each: each[1]
    )
    places = [([at for at, _ in run], kind) for (_, kind), run in runs if kind]
    return [(own[0], own[-1] + 1, kind) for own, kind in places]


@pytest.mark.parametrize("scheme", ["bio", "bioes", "bioes "])
def test_span_metrics_are_those_of_seqevals_strict_mode(scheme):
    labels, rng = np.array(tags(SCHEMES[scheme][0])), np.random.default_rng(0)
    gold = rng.integers(0, len(labels), (300, 8))
    chosen = np.where(rng.random(gold.shape) < 0.7, gold, rng.integers(0, len(labels), gold.shape))
    decoder = jw.Decoder(schema_of({"tag": {"labels": labels.tolist(), "over": ["t"]}}))
    ours = decoder.evaluate({"tag": np.eye(len(labels))[chosen]}, {"tag": labels[gold]})["methods"]["baseline"]
    for name, measure in (("precision", precision_score), ("recall", recall_score), ("f1", f1_score)):
        theirs = measure(labels[gold].tolist(), labels[chosen].tolist(), mode="strict", scheme=SCHEMES[scheme][1])
        assert ours["decisions"]["tag"][f"span_{name}"] == pytest.approx(theirs)


def test_an_ill_formed_span_counts_for_nothing():
    decoder = jw.Decoder(schema_of({"tag": {"labels": tags("BI", "X"), "over": ["t"]}}, "bio(tag)"))
    methods = decoder.evaluate({"tag": [[[0.1, 0.3, 0.6]] * 2]}, {"tag": [["B-X", "I-X"]]})["methods"]
    assert (methods["baseline"]["span_f1"], methods["log"]["span_f1"]) == (0, 1)


def test_wikigold(shared):
    def split(name):
        lines = list(map(json.loads, gzip.decompress((folder / f"{name}.jsonl.gz").read_bytes()).splitlines()))
        shape = len(lines), max(len(line["logits"]) for line in lines)
        logits, gold = np.zeros((*shape, 9)), np.full(shape, None)
        for row, line in enumerate(lines):
            logits[row, : len(line["logits"])] = line["logits"]
            gold[row, [line["word_ids"].index(word) for word in range(len(line["tags"]))]] = line["tags"]
        return {"scores": {"tag": logits}, "gold": {"tag": gold}, "skip": {"token": np.equal(gold, None)}}

    folder = shared / "data/wikigold"
    tag = jw.Decision(labels=json.loads((folder / "id2label.json").read_text()), over=["token"], input="logits")
    decoder = jw.Decoder(jw.Schema(decisions={"tag": tag}, rules=["bio(tag)"])).fit(**split("dev"), metric="span_f1")
    methods = decoder.evaluate(**split("test"))["methods"]
    assert [round(100 * methods[name]["span_f1"], 2) for name in ("baseline", "log")] == [79.63, 80.24]
    assert methods["learned"]["span_f1"] >= 0.812
