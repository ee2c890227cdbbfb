"""A term of a multi-label hierarchy that has no score means the same in every form of input."""

import json

import numpy as np
import pandas as pd
import pytest
import torch
from helpers import write
from scipy import sparse

import jointwise as jw
from jointwise.torch import JointLayer

SCHEMA = "version: 1\nhierarchy: {kind: multi-label, name: term, paths: [a > b > c, d]}"
TERMS = ["a", "b", "c", "d"]
MATRIX = np.array([[0, 0, 0.9, 0], [0.2, 0, 0.6, 0.7], [0, 0, 0, 0], [0.9, 0.8, 0.1, 0.3]])
HOLDING = [[1, 1, 1, 0], [0, 0, 0, 1], [0, 0, 0, 0], [1, 1, 0, 0]]


@pytest.fixture
def decoder(tmp_path):
    return jw.Decoder(jw.Schema.load(write(tmp_path, s_yaml=SCHEMA) / "s.yaml"))


def dense(matrix):
    return matrix.toarray() if sparse.issparse(matrix) else np.asarray(matrix)


def with_stored_zeros(matrix):
    stored = sparse.csr_array(matrix + 1)
    stored.data = matrix.ravel().copy()
    return stored


@pytest.mark.parametrize(
    "form", [np.float32, sparse.csr_array, with_stored_zeros, lambda matrix: pd.DataFrame(matrix, columns=TERMS)]
)
def test_a_zero_is_no_score_in_any_form(decoder, form):
    scores, expected = {"term": form(MATRIX)}, decoder.decode({"term": MATRIX})
    result = decoder.decode(scores)
    assert dense(result.codes["term"]).tolist() == HOLDING
    assert result.objective == pytest.approx(expected.objective)
    marginals = decoder.marginals(scores)["term"]
    np.testing.assert_allclose(dense(marginals), decoder.marginals({"term": MATRIX})["term"], atol=1e-6)
    np.testing.assert_allclose(dense(marginals)[0], [0.9, 0.9, 0.9, 0], atol=1e-6)


def test_an_earlier_call_with_no_zero_changes_nothing(decoder):
    for _ in range(2):
        decoder.decode({"term": MATRIX + 0.01})
    assert decoder.decode({"term": MATRIX}).codes["term"].tolist() == HOLDING


@pytest.mark.parametrize("order", [[0, 1, 2, 3], [2, 3, 0, 1]])
def test_the_layer_gives_the_decoders_marginals(decoder, order):
    labels, matrix = {"term": [TERMS[at] for at in order]}, MATRIX[:, order]
    found = JointLayer(decoder.schema).marginals({"term": torch.tensor(matrix)}, labels=labels)
    np.testing.assert_allclose(found["term"], decoder.marginals({"term": matrix}, labels=labels)["term"], atol=1e-9)


def test_a_term_of_zero_can_be_pinned(decoder):
    pins = {"term": [["d"], None, ["b"], None]}
    for scores in (MATRIX, sparse.csr_array(MATRIX)):
        codes = dense(decoder.decode({"term": scores}, pins=pins).codes["term"])
        assert codes[[0, 2]].tolist() == [[1, 1, 1, 1], [1, 1, 0, 0]]


def test_the_command_reads_a_zero_as_no_score(cli, tmp_path):
    write(tmp_path, s_yaml=SCHEMA, term_csv="id,a,b,c,d\nP,0,0,0.9,0\n")
    output = cli("decode", tmp_path / "s.yaml", tmp_path / "term.csv", "--layout", "long")[1]
    assert [line.split(",")[1] for line in output.splitlines()[1:]] == ["a", "b", "c"]


def test_gold_ids_that_a_long_table_lacks_predict_nothing(cli, tmp_path, decoder):
    write(tmp_path, term_csv="id,term,score\nP,c,0.9\nQ,d,0.8\n", gold_csv="id,term\nP,c\nQ,d\nR,b\n")
    figures = json.loads(
        cli("evaluate", tmp_path / "s.yaml", tmp_path / "term.csv", f"gold={tmp_path / 'gold.csv'}", "--json")[1]
    )
    ours = decoder.evaluate(pd.read_csv(tmp_path / "term.csv"), pd.read_csv(tmp_path / "gold.csv"))
    assert ours["examples"] == figures["examples"] == 3
    assert ours["rankings"] == figures["rankings"]
    assert ours["methods"]["log"]["set_correctness"] == pytest.approx(2 / 3)
