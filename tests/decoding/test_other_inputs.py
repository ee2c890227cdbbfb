"""Per-cell labels, decisions with no model, and factors as probabilities."""

import json
import pickle

import numpy as np
import pytest
import torch
from helpers import decode_one, schema_of, table, write

import jointwise as jw
from jointwise.torch import JointLayer

RECEIPT = {
    "version": 1,
    "decisions": {
        "line": {"labels": "per-cell", "over": ["item"], "other": "none"},
        "total": {"labels": "per-cell", "other": "none"},
    },
    "rules": ["sum(float(line[i]) for i in item) == float(total)"],
}
SCORES = {"line": [{"12.50": 0.6, "72.50": 0.3}, {"5.00": 0.9}], "total": {"77.50": 0.8, "17.50": 0.1}}
WITH_A_GROUP = {
    "version": 1,
    "decisions": {
        "group": {"labels": ["pet", "tree"], "input": "none"},
        "a": {"labels": ["cat", "oak"]},
        "b": {"labels": ["dog", "elm"]},
    },
    "rules": ["(group == 'pet') == (a == 'cat')", "(group == 'pet') == (b == 'dog')"],
}


def test_lines_that_sum_to_a_total():
    decoder = pickle.loads(pickle.dumps(jw.Decoder(jw.Schema.from_dict(RECEIPT))))
    result = decoder.decode([{"scores": SCORES}])
    assert result.labels["line"] == [["72.50", "5.00"]]
    assert (result.codes["line"][0].tolist(), result.codes["total"].tolist()) == ([1, 0], [0])
    np.testing.assert_allclose(decoder.marginals([{"scores": SCORES}])["line"][0], [[0.2, 0.8], [1, 0]])


def test_per_cell_labels_in_arrays_follow_the_scores():
    scores = {"line": [[[0.6, 0.3], [0.9, 0]], [[0.5, 0.4], [7, 7]]], "total": [[0.8, 0.1], [0.3, 0.1]]}
    labels = {
        "line": [[["12.50", "72.50"], ["5.00", None]], [["1", "2"], ["", ""]]],
        "total": [["77.50", "17.50"], ["2", "3"]],
    }
    decoder, extras = jw.Decoder(jw.Schema.from_dict(RECEIPT)), {"labels": labels, "lengths": {"item": [2, 1]}}
    result = decoder.decode(scores, **extras)
    assert result.labels["line"].tolist() == [["72.50", "5.00"], ["2", None]]
    assert result.codes["line"].tolist() == [[1, 0], [1, -1]]
    np.testing.assert_allclose(decoder.marginals(scores, **extras)["line"], [[[0.2, 0.8], [1, 0]], [[0, 1], [0, 0]]])


def test_stored_arrays_with_labels_of_their_own(cli, tmp_path):
    decisions = RECEIPT["decisions"] | {"total": {"labels": "per-example"}}
    arrays = {
        "line": [[[0.6, 0.3], [0.9, 0]], [[0.5, 0.4], [7, 7]]],
        "line_labels": [[["12.50", "72.50"], ["5.00", ""]], [["1", "2"], ["", ""]]],
        "total": [[0.8, 0.2], [1, 7]],
        "total_labels": [["77.50", "17.50"], ["2", ""]],
    }
    files = (
        write(tmp_path, schema_json=json.dumps(RECEIPT | {"decisions": decisions})) / "schema.json",
        tmp_path / "a.npz",
    )
    np.savez(files[1], item_lengths=[2, 1], **arrays)
    assert table(cli("decode", *files)[1]) == [
        ["0", "72.50", "5.00", "77.50", "optimal"],
        ["1", "2", "", "2", "optimal"],
    ]
    np.savez(files[1], **arrays | {"line_labels": arrays["total_labels"]})
    assert "or shaped [2, 2, 2]" in cli("decode", *files)[2]


def test_a_cell_answers_only_for_its_own_labels(cli, tmp_path):
    decisions = {"field": {"labels": "per-cell", "over": ["at"], "other": "none"}}
    schema = {"version": 1, "decisions": decisions, "rules": ["int(field[1]) > 5"]}
    cells = [[{"label": "Ann", "score": 0.5}], [["3", 0.6], ["8", 0.1]]]
    record = {"id": 1, "scores": {"field": cells}, "gold": {"field": ["8", "8"]}}
    write(tmp_path, schema_json=json.dumps(schema), scores_jsonl=json.dumps(record))
    _, output, _ = cli("decode", tmp_path / "schema.json", tmp_path / "scores.jsonl", "--add", "marginals")
    assert json.loads(output)["marginals"]["field"] == [{"Ann": 1}, {"3": 0, "8": 1}]
    assert jw.Decoder(jw.Schema.from_dict(schema)).evaluate([record])["gold"]["outside_labels"] == 1


@pytest.mark.parametrize(
    ("total", "message"),
    [({"1": 0.8, "2": 0.8}, "sum to 1.6"), ({"1": -0.1, "2": 0.5}, "negative"), ([0.5], "top-k list")],
)
def test_bad_candidates(total, message):
    with pytest.raises(jw.InputError, match=message):
        decode_one(jw.Schema.from_dict(RECEIPT), SCORES | {"total": total})


def test_a_decision_with_no_model(cli, tmp_path):
    schema, scores = jw.Schema.from_dict(WITH_A_GROUP), {"a": np.array([[0.6, 0.4]]), "b": np.array([[0.1, 0.9]])}
    decoder = jw.Decoder(schema)
    assert decoder.decode(scores).objective[0] == pytest.approx(np.log(0.36))
    np.testing.assert_allclose(decoder.marginals(scores)["group"], [[1 / 7, 6 / 7]])
    assert "group" not in str(decoder.explain(scores)).partition("That breaks")[0]
    with pytest.raises(jw.InputError, match="takes no scores"):
        decoder.decode(scores | {"group": [[0.5, 0.5]]})
    logits = {name: torch.tensor(np.log(own)) for name, own in scores.items()}
    assert JointLayer(schema, input="logits")(logits, {"group": ["tree"]}).item() == pytest.approx(-np.log(6 / 7))
    write(tmp_path, schema_json=json.dumps(WITH_A_GROUP), a_csv="id,cat,oak\n1,.6,.4\n", b_csv="id,dog,elm\n1,.1,.9\n")
    np.savez(tmp_path / "both.npz", id=[1], **scores)
    for source in (tmp_path, tmp_path / "both.npz"):
        output = cli("decode", tmp_path / "schema.json", source, "--add", "changed")[1]
        assert table(output)[0][:4] == ["1", "tree", "oak", "elm"]
        assert output.split()[-1].endswith(",a")


def test_a_fit_adds_nothing_to_a_decision_with_no_model():
    chances = np.random.default_rng(0).dirichlet([1, 1], (2, 50))
    decoder = jw.Decoder(jw.Schema.from_dict(WITH_A_GROUP)).fit(
        dict(zip("ab", chances, strict=True)), {"group": ["pet"] * 50}
    )
    by_decision = pickle.loads(pickle.dumps(decoder))._runtime.weighting.learned.by_decision
    assert set(by_decision["group"].bias.values()) == {0}
    assert by_decision["a"].bias["cat"] > 0


def test_an_axis_needs_some_scores_to_size_it():
    with pytest.raises(jw.SchemaError, match="no scores give a size to the axis 't' of y"):
        schema_of({"x": {"labels": ["a"]}, "y": {"labels": ["a"], "over": ["t"], "input": "none"}})


def test_transitions_as_probabilities():
    def schema(**keys):
        factors = {"move": {"for": "i in t", "between": "s[i], s[i + 1]", **keys}}
        return schema_of({"s": {"labels": ["a", "b"], "over": ["t"]}}, factors=factors)

    scores = {"s": [[0.1, 0.9], [0.95, 0.05]], "move": [[0.9, 0.1], [0, 1]]}
    assert decode_one(schema(input="probabilities"), scores) == [["a", "a"]]
    assert decode_one(schema(input="scores"), scores) == [["b", "a"]]
    with pytest.warns(jw.JointwiseWarning, match="looks like probabilities"):
        decode_one(schema(), scores)
    with pytest.raises(jw.InputError, match="not a probability"):
        decode_one(schema(input="probabilities"), scores | {"move": [[2, 0], [0, 1]]})
    tensors = {"s": torch.tensor([scores["s"]]), "move": torch.tensor(scores["move"], requires_grad=True)}
    total = JointLayer(schema(input="probabilities")).log_partition(tensors)
    assert total.exp().item() == pytest.approx(0.1 * (0.9 * 0.95 + 0.1 * 0.05) + 0.9 * 0.05)
    assert torch.autograd.grad(total, tensors["move"])[0].isfinite().all()
