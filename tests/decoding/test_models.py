"""Several models for one decision, and votes: the mean of their log scores, from every form and in every operation."""

import itertools
import json
import math
import pickle

import numpy as np
import pandas as pd
import pytest
import torch
from helpers import schema_of

import jointwise as jw
from jointwise.torch import JointLayer

LABELS = ["a", "b", "c"]
MODELS = {"p": None, "z": {"input": "logits"}, "s": {"input": "scores"}, "v": {"input": "votes"}}
RULE = "x != y"


def panel(**keys):
    return schema_of({"x": {"labels": LABELS, "models": MODELS, **keys}, "y": {"labels": LABELS}}, RULE)


def drawn(rows=12, seed=0):
    """Arrays in which a third of each model's rows are null, and the mean of their log scores."""
    rng = np.random.default_rng(seed)
    codes = rng.integers(3, size=rows)
    numbers = {"p": rng.dirichlet(np.ones(3), rows), "z": rng.normal(size=(rows, 3)), "s": rng.normal(size=(rows, 3))}
    logs = {
        "p": np.log(numbers["p"]),
        "z": numbers["z"] - np.logaddexp.reduce(numbers["z"], axis=1, keepdims=True),
        "s": numbers["s"].copy(),
        "v": np.log(np.where(codes[:, None] == np.arange(3), 0.8, 0.1)),
    }
    null = rng.random((4, rows)) < 1 / 3
    null[0, null.all(axis=0)] = False
    for name, mask in zip(logs, null, strict=False):
        logs[name][mask] = np.nan
        if name != "v":
            numbers[name][mask] = np.nan
    scores = {f"x.{name}": values for name, values in numbers.items()}
    scores["x.v"] = [None if is_null else LABELS[code] for code, is_null in zip(codes, null[3], strict=False)]
    scores["y"] = rng.dirichlet(np.ones(3), rows)
    return scores, np.nanmean(list(logs.values()), axis=0)


def as_records(scores):
    records = []
    for row in range(len(scores["y"])):
        cells = {name: values[row] for name, values in scores.items()}
        there = {name: cell for name, cell in cells.items() if cell is not None and cell[0] == cell[0]}
        own = {
            name: cell if name == "x.v" else dict(zip(LABELS[::-1], cell[::-1].tolist(), strict=False))
            for name, cell in there.items()
        }
        records.append({"id": row, "scores": own})
    return records


def as_frames(scores):
    frames = {
        name: pd.DataFrame(values, columns=LABELS)[LABELS[::-1]] for name, values in scores.items() if name != "x.v"
    }
    return frames | {"x.v": pd.Series(scores["x.v"])[::-1], "x.s": frames["x.s"][::-1]}


def as_wide(scores):
    columns = {
        f"{name}.{label}": values[:, at]
        for name, values in scores.items()
        if name != "x.v"
        for at, label in enumerate(LABELS)
    }
    return pd.DataFrame({"id": range(len(scores["y"])), **columns, "x.v": scores["x.v"]})


def as_lists(scores):
    return scores | {"y": [dict(zip(LABELS, row, strict=False)) for row in scores["y"].tolist()]}


def with_none(scores):
    return scores | {"x.p": [None if math.isnan(row[0]) else row for row in scores["x.p"].tolist()]}


def assert_same(found, wanted):
    assert repr(found.labels) == repr(wanted.labels)
    np.testing.assert_allclose(found.objective, wanted.objective, atol=1e-9)


def expected(scores, mean):
    table = mean[:, :, None] + np.log(scores["y"])[:, None, :] + np.where(np.eye(3), -np.inf, 0)
    chances = np.exp(table) / np.exp(table).sum(axis=(1, 2), keepdims=True)
    return (
        table.max(axis=(1, 2)),
        table.max(axis=2).argmax(axis=1),
        chances.sum(axis=2),
        np.log(np.exp(table).sum(axis=(1, 2))),
    )


@pytest.mark.parametrize("form", [dict, as_records, as_frames, as_wide, as_lists, with_none])
@pytest.mark.parametrize("seed", range(2))
def test_a_decisions_score_is_the_mean_of_the_models_that_are_there(form, seed):
    scores, mean = drawn(seed=seed)
    objectives, codes, marginals, _ = expected(scores, mean)
    decoder = jw.Decoder(panel())
    result = decoder.decode(form(scores), probability=True)
    assert list(result.labels["x"]) == [LABELS[code] for code in codes]
    np.testing.assert_allclose(result.objective, objectives)
    np.testing.assert_allclose(np.array(decoder.marginals(form(scores))["x"]), marginals, atol=1e-6)
    assert decoder.explain(form(scores), example=3).to_dict()["own"]["x"] == LABELS[mean[3].argmax()]
    assert list(decoder.decide(form(scores), threshold=0.6).withheld["x"]) == list(marginals.max(axis=1) < 0.6)


def write(scores, folder, form):
    wide = as_wide(scores)
    if form == "wide.csv":
        wide.to_csv(folder / form, index=False)
    elif form == "wide.parquet":
        wide.to_parquet(folder / form)
    elif form == "lines.jsonl":
        (folder / form).write_text("".join(json.dumps(record) + "\n" for record in as_records(scores)))
    elif form == "arrays.npz":
        np.savez(folder / form, **(scores | {"x.v": np.array([vote or "" for vote in scores["x.v"]])}))
    elif form == "long.csv":
        rows = [
            (record["id"], name, *entry)
            for record in as_records(scores)
            for name, cell in record["scores"].items()
            for entry in ([(cell, 1)] if name == "x.v" else cell.items())
        ]
        pd.DataFrame(rows, columns=["id", "decision", "label", "score"]).to_csv(folder / form, index=False)
    else:
        (folder / form).mkdir()
        for name, frame in as_frames(scores).items():
            frame.to_csv(folder / form / f"{name}.csv", index_label="id")
    return folder / form


@pytest.fixture
def schema_file(tmp_path):
    keys = {
        "version": 1,
        "decisions": {"x": {"labels": LABELS, "models": MODELS}, "y": {"labels": LABELS}},
        "rules": [RULE],
    }
    (tmp_path / "schema.json").write_text(json.dumps(keys))
    return tmp_path / "schema.json"


@pytest.mark.parametrize("form", ["wide.csv", "wide.parquet", "lines.jsonl", "arrays.npz", "long.csv", "folder"])
def test_the_command_reads_models_from_every_kind_of_file(form, tmp_path, schema_file, cli):
    scores, mean = drawn()
    assert cli("decode", schema_file, write(scores, tmp_path, form), "-o", tmp_path / "out.csv")[0] == 0
    np.testing.assert_allclose(pd.read_csv(tmp_path / "out.csv")["objective"], expected(scores, mean)[0], rtol=1e-5)


def test_dask_reads_models():
    import dask.dataframe as dd

    from jointwise.dask import decode

    scores, mean = drawn()
    answers = decode(jw.Decoder(panel()), dd.from_pandas(as_wide(scores), 2)).compute(scheduler="sync")
    np.testing.assert_allclose(answers["objective"], expected(scores, mean)[0])


@pytest.mark.parametrize("form", ["wide.csv", "lines.jsonl", "arrays.npz", "long.csv", "folder"])
def test_a_mistyped_model_is_not_taken_for_an_absent_one(form, tmp_path, schema_file, cli):
    scores, _ = drawn()
    scores["x.q"] = scores["x.z"]
    status, _, errors = cli("decode", schema_file, write(scores, tmp_path, form))
    assert status
    assert "whose models are 'p', 'z', 's', 'v'" in " ".join(errors.split())


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"x": np.ones((12, 3))}, "x has several models, so its scores are called x.p, x.z"),
        ({"x.p": np.ones((12, 3))}, "row 0: x.p: the probabilities sum to 3"),
        ({"x.z": np.tile([0, np.nan, 0], (12, 1))}, "row 0: x.z, label 'b': the score is NaN"),
        ({"x.z": np.zeros((5, 3))}, r"x.z is shaped \[5, 3\]"),
        ({"x.v": ["a"] * 11 + ["tie"]}, "row 11: the vote of x.v is no label"),
        ({"x.v": np.ones((12, 3))}, "takes one label or null"),
    ],
)
def test_bad_scores_name_their_model(change, message):
    with pytest.raises(jw.InputError, match=message):
        jw.Decoder(panel()).decode(drawn()[0] | change)


def test_a_bad_vote_is_a_bad_row(tmp_path, schema_file, cli):
    scores, _ = drawn()
    scores["x.v"][3] = "tie"
    cli(
        "decode",
        schema_file,
        write(scores, tmp_path, "wide.csv"),
        "-o",
        tmp_path / "out.csv",
        "--bad-rows",
        tmp_path / "bad.csv",
    )
    assert list(pd.read_csv(tmp_path / "bad.csv")["id"]) == [3]
    assert len(pd.read_csv(tmp_path / "out.csv")) == 11


def test_votes_are_a_majority_and_no_vote_at_all_is_a_null():
    decoder = jw.Decoder(schema_of({"x": {"labels": LABELS, "input": "votes", "models": list("ijk")}}))
    rows = list(itertools.product([*LABELS, None], repeat=3))
    found = decoder.decode(
        {f"x.{name}": votes for name, votes in zip("ijk", zip(*rows, strict=False), strict=False)}
    ).labels["x"]
    assert list(found) == [max(LABELS, key=row.count) if any(row) else None for row in rows]


@pytest.mark.parametrize("weighting", ["log", "raw", "entropy+prior"])
@pytest.mark.parametrize(
    ("keys", "cell"),
    [
        ({"labels": LABELS}, {"a": 0.5, "b": 0.2, "c": 0.3}),
        ({"labels": LABELS}, [{"token": "a", "logprob": -0.5}, {"token": "b", "logprob": -2.0}]),
        ({"labels": LABELS, "kind": "multi-label"}, {"a": 0.9, "c": 0.3}),
        ({"labels": "per-example", "input": "logits"}, {"u": 1.0, "w": 0.3}),
        ({"labels": "per-cell", "over": ["t"]}, [{"u": 0.6, "w": 0.3}, None, {}, {"k": 1.0}]),
        ({"labels": LABELS, "input": "votes", "over": ["t"]}, ["b", None, "c"]),
        ({"labels": LABELS, "input": "votes", "kind": "multi-label"}, ["b", "c"]),
    ],
)
def test_copies_of_one_model_are_no_surer_than_it_is(keys, cell, weighting):
    alone = jw.Decoder(schema_of({"x": keys}), weighting=weighting)
    copies = jw.Decoder(schema_of({"x": {**keys, "models": list("ijk")}}), weighting=weighting)
    one, several = [{"scores": {"x": cell}}], [{"scores": {"x.i": cell, "x.k": cell}}]
    assert_same(copies.decode(several), alone.decode(one))
    np.testing.assert_allclose(copies.marginals(several)["x"][0], alone.marginals(one)["x"][0], atol=1e-6)


def test_a_cell_has_the_candidates_of_all_its_models():
    decoder = jw.Decoder(
        schema_of({"x": {"labels": "per-cell", "models": {"i": None, "j": None, "v": {"input": "votes"}}}})
    )
    record = {"scores": {"x.i": {"7": 0.5, "1": 0.4}, "x.j": {"1": 0.6, "9": 0.3}, "x.v": "1"}}
    result = decoder.decode([record])
    assert result.labels["x"] == ["1"]
    assert result.objective[0] == pytest.approx(math.log(0.4 * 0.6 * 0.8) / 3)
    # A model that does not list a value gives it what it leaves for something else.
    assert decoder.decode([record | {"pins": {"x": "7"}}]).objective[0] == pytest.approx(math.log(0.5 * 0.1 * 0.2) / 3)
    assert decoder.decode([record | {"pins": {"x": "new"}}]).labels["x"] == ["new"]


def test_an_examples_labels_are_those_of_all_its_models():
    decoder = jw.Decoder(schema_of({"x": {"labels": "per-example", "input": "votes", "models": list("ijk")}}))
    result = decoder.decode({"x.i": ["u", "k"], "x.j": ["w", "k"], "x.k": ["w", None]})
    assert list(result.labels["x"]) == ["w", "k"]


@pytest.mark.parametrize("scored", ["levels", "leaves", "siblings", ["level2"]])
@pytest.mark.parametrize("kind", ["probabilities", "logits"])
def test_a_hierarchys_levels_take_models(scored, kind):
    keys = {"tree": {"A": ["a1", "a2"], "B": ["b1"]}, "scored": scored, "input": kind}
    schema = jw.Schema(hierarchy=jw.Hierarchy(**keys))
    lowest = "label" if scored == "leaves" else "level2"
    low = np.array([[0.3, 0.7, 1.0] if scored == "siblings" else [0.3, 0.25, 0.45]])
    scores = {"level1": np.array([[0.7, 0.3]])} if scored in ("levels", "siblings") else {}
    several = jw.Schema(hierarchy=jw.Hierarchy(**keys, models={lowest: ["i", "j"]}))
    copies = scores | {f"{lowest}.i": low, f"{lowest}.j": low}
    wanted = jw.Decoder(schema).decode(scores | {lowest: low})
    own = jw.Decoder(schema).explain(scores | {lowest: low}).to_dict()["own"]
    for given in (copies, [{"scores": {name: values[0].tolist() for name, values in copies.items()}}]):
        found = jw.Decoder(several).decode(given)
        assert all(list(found.labels[name]) == list(wanted.labels[name]) for name in schema.decisions)
        assert jw.Decoder(several).explain(given).to_dict()["own"] == own
        np.testing.assert_allclose(found.objective, wanted.objective)
    tensors = {name: torch.tensor(values) for name, values in copies.items()}
    np.testing.assert_allclose(
        JointLayer(several).marginals(tensors)[lowest], jw.Decoder(several).marginals(copies)[lowest], atol=1e-6
    )


def test_sequences_of_several_models_take_lengths_skips_and_masks():
    rng = np.random.default_rng(0)
    keys, rules = {"labels": ["O", "B-X", "I-X"], "over": ["t"]}, ["bio(x)"]
    first, second = rng.normal(size=(2, 6, 7, 3))
    gone = rng.random((6, 7)) < 0.3
    extras = {"lengths": {"t": [7, 3, 5, 1, 6, 2]}, "skip": {"t": rng.random((6, 7)) < 0.2}}
    mean = np.where(gone[..., None], first, (first + second) / 2)
    wanted = jw.Decoder(schema_of({"x": {**keys, "input": "scores"}}, *rules)).decode({"x": mean}, **extras)
    schema = schema_of({"x": {**keys, "input": "scores", "models": ["i", "j"]}}, *rules)
    found = jw.Decoder(schema).decode({"x.i": first, "x.j": second}, missing={"x.j": gone}, **extras)
    assert_same(found, wanted)
    tensors = {"x.i": torch.tensor(first), "x.j": torch.tensor(second)}
    loss = JointLayer(schema).perceptron_loss(tensors, found.codes, missing={"x.j": gone}, **extras)
    assert loss.item() == pytest.approx(0, abs=1e-9)


def test_the_layer_takes_the_same_mean_and_trains_each_model():
    scores, mean = drawn()
    _, codes, marginals, totals = expected(scores, mean)
    tensors = {name: torch.tensor(values, requires_grad=True) for name, values in scores.items() if name != "x.v"}
    layer = JointLayer(panel())
    for votes in (scores["x.v"], torch.tensor([-1 if vote is None else LABELS.index(vote) for vote in scores["x.v"]])):
        given = tensors | {"x.v": votes}
        np.testing.assert_allclose(layer.marginals(given)["x"].detach(), marginals, atol=1e-6)
        np.testing.assert_allclose(layer.log_partition(given).detach(), totals, atol=1e-6)
        assert list(layer.decode(given).codes["x"]) == list(codes)
    layer(given, {"x": torch.tensor(codes)}).backward()
    for name in ("x.p", "x.z", "x.s"):
        assert list(tensors[name].grad.abs().sum(dim=1) > 0) == list(~np.isnan(scores[name][:, 0]))
    with pytest.raises(jw.InputError, match=r"x\.p: the probabilities sum to 3"):
        layer.marginals(given | {"x.p": torch.ones(12, 3)})


def test_the_layers_total_for_yes_or_no_models_is_the_decoders():
    schema = schema_of({"x": {"labels": ["a"], "kind": "multi-label", "models": ["i", "j"]}})
    total = JointLayer(schema).log_partition({"x.i": torch.tensor([[0.9]]), "x.j": torch.tensor([[0.2]])})
    assert total.item() == pytest.approx(math.log(math.sqrt(0.9 * 0.2) + math.sqrt(0.1 * 0.8)), abs=1e-6)


def judges(rows, seed):
    """One good judge, and four poor ones that share their errors."""
    rng = np.random.default_rng(seed)
    gold = rng.integers(2, size=rows)
    shared = gold ^ (rng.random(rows) < 0.45)
    codes = {"good": gold ^ (rng.random(rows) < 0.1)} | {
        f"poor{at}": shared ^ (rng.random(rows) < 0.1) for at in range(4)
    }
    names = np.array(["first", "second"])
    return {f"x.{name}": names[votes] for name, votes in codes.items()}, {"x": names[gold]}


def judged_schema():
    models = ["good", *(f"poor{at}" for at in range(4))]
    return schema_of({"x": {"labels": ["first", "second"], "input": "votes", "models": models}})


@pytest.mark.parametrize("weighting", ["learned", "accuracy"])
def test_a_fit_with_gold_learns_whom_to_trust(weighting, tmp_path):
    options = {"accuracy_exponent": 8} if weighting == "accuracy" else {}
    decoder = jw.Decoder(judged_schema(), weighting=weighting, **options).fit(*judges(200, 0))
    scores, gold = judges(1000, 1)
    found = decoder.decode(scores, probability=True)
    assert np.mean(jw.Decoder(judged_schema()).decode(scores).labels["x"] == gold["x"]) < 0.65
    assert np.mean(found.labels["x"] == gold["x"]) > 0.85
    assert_same(pickle.loads(pickle.dumps(decoder)).decode(scores, probability=True), found)
    if weighting == "learned":
        decoder.save_weights(tmp_path / "weights.json")
        reopened = jw.Decoder(judged_schema(), weights=tmp_path / "weights.json")
        assert_same(reopened.decode(scores, probability=True), found)


def test_evaluate_shows_each_model_alone(tmp_path, cli):
    scores, gold = judges(200, 0)
    table = pd.DataFrame({"id": range(200), **scores})
    table.loc[:49, "x.good"] = None
    table.to_csv(tmp_path / "votes.csv", index=False)
    pd.DataFrame({"id": range(200), **gold}).to_csv(tmp_path / "gold.csv", index=False)
    files = tmp_path / "votes.csv", tmp_path / "gold.csv"
    assert cli("suggest", files[1], files[0], "-o", tmp_path / "schema.yaml")[0] == 0
    figures = json.loads(cli("evaluate", tmp_path / "schema.yaml", *files, "--json")[1])["models"]
    assert figures["x.good"] == {
        "accuracy": pytest.approx(np.mean(scores["x.good"][50:] == gold["x"][50:])),
        "answered": 0.75,
    }
    assert "x.poor3" in cli("evaluate", tmp_path / "schema.yaml", *files)[1]


def test_explain_says_what_each_model_said():
    record = {"scores": {"x.p": [0.7, 0.2, 0.1], "x.v": "b", "y": [0.9, 0.05, 0.05]}}
    explanation = jw.Decoder(panel()).explain([record])
    assert explanation.to_dict()["said"] == {
        "x": {
            "p": {"label": "a", "probability": pytest.approx(0.7)},
            "z": None,
            "s": None,
            "v": {"label": "b", "probability": None},
        }
    }
    assert "x: p a (0.70), z nothing, s nothing, v b" in repr(explanation)


@pytest.mark.parametrize("form", ["one table", "wide", "frames", "records"])
def test_suggest_sees_models(form):
    scores, _ = drawn(60)
    del scores["x.z"], scores["x.s"]
    gold = pd.DataFrame({"x": LABELS * 20, "y": np.repeat(LABELS, 20)})
    if form == "one table":
        schema = jw.suggest(pd.concat([gold, as_wide(scores)], axis=1))
    elif form == "records":
        schema = jw.suggest(
            [record | {"gold": row} for record, row in zip(as_records(scores), gold.to_dict("records"), strict=False)]
        )
    elif form == "wide":
        schema = jw.suggest(gold, as_wide(scores))
    else:
        schema = jw.suggest(
            gold,
            {
                name: pd.Series(each) if name == "x.v" else pd.DataFrame(each, columns=LABELS)
                for name, each in scores.items()
            },
        )
    assert {name: source.written_input for name, source in schema._model.sources.items()} == {
        "x.p": "probabilities",
        "x.v": "votes",
        "y": "probabilities",
    }
    assert len(jw.Decoder(schema).decode(as_wide(scores))) == 60
