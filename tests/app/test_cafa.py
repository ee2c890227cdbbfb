"""CAFA's files, read as cafaeval reads them."""

import json

import numpy as np
import pandas as pd
import pytest
from helpers import write

import jointwise as jw

OBO = "".join(
    f"[Term]\nid: GO:{number}\nname: term {number}\nnamespace: process\n{tags}\n\n"
    for number, tags in enumerate(["", "is_a: GO:0\nalt_id: GO:11", "is_a: GO:1", "is_a: GO:0", "is_obsolete: true"])
)
SCHEMA = "version: 1\nhierarchy: {file: go.obo, kind: multi-label, name: term}"
PREDICTIONS = [
    ("P1", "GO:1", 0.205),
    ("P1", "GO:11", 0.805),
    ("P1", "GO:3", 0.505),
    ("P1", "GO:4", 0.995),
    ("P2", "GO:3", 0.705),
    ("P2", "GO:3", 0.105),
    ("P2", "GO:2", 0.605),
    ("P3", "GO:2", 0.905),
]
GOLD = [("P1", "GO:11"), ("P1", "GO:1"), ("P1", "GO:4"), ("P2", "GO:3"), ("P2", "GO:3"), ("P3", "GO:4"), ("P4", "GO:2")]


def lines(rows, gap):
    return "".join(gap.join(map(str, row)) + "\n" for row in rows)


@pytest.mark.filterwarnings("ignore:::cafaeval")
@pytest.mark.parametrize("options", [[], ["--columns", "id,term,score", "--columns", "id,term"]])
@pytest.mark.parametrize("gap", ["\t", " "])
def test_a_submission_gets_cafaevals_f_max(cli, tmp_path, gap, options):
    cafa = pytest.importorskip("cafaeval.evaluation")
    submission = f"AUTHOR{gap}A team\nMODEL{gap}1\nKEYWORDS{gap}homolog, text mining.\n{lines(PREDICTIONS, gap)}END\n"
    write(tmp_path, go_obo=OBO, s_yaml=SCHEMA, truth_tsv=lines([(*row, "BPO") for row in GOLD], gap))
    write(tmp_path / "team", model_txt=submission)
    files = f"term={tmp_path / 'team/model.txt'}", f"gold={tmp_path / 'truth.tsv'}"
    status, output, errors = cli("evaluate", tmp_path / "s.yaml", *files, *options, "--json")
    assert status == 0, errors
    assert errors.count("obsolete are left out of the scores") == 1
    _, best = cafa.cafa_eval(tmp_path / "go.obo", tmp_path / "team", tmp_path / "truth.tsv", th_step=0.01, n_cpu=1)
    assert json.loads(output)["rankings"]["highest below"]["f_max"] == pytest.approx(best["f"]["f"].iloc[0])


def test_a_wide_table_of_terms_keeps_its_header(cli, tmp_path):
    write(tmp_path, go_obo=OBO, s_yaml=SCHEMA, term_tsv="id\tGO:3\nP1\t0.9\n")
    assert "P1,GO:3," in cli("decode", tmp_path / "s.yaml", tmp_path / "term.tsv", "--layout", "long")[1]


def test_a_long_frame_keeps_the_highest_score_of_each_live_term(tmp_path):
    decoder = jw.Decoder(jw.Schema.load(write(tmp_path, go_obo=OBO, s_yaml=SCHEMA) / "s.yaml"))
    with pytest.warns(jw.JointwiseWarning, match="obsolete"):
        result = decoder.decode(pd.DataFrame(PREDICTIONS, columns=["id", "term", "score"]))
    assert result.objective[:2] == pytest.approx(np.log([0.805 * 0.505, 0.705 * 0.605]))
    with pytest.raises(jw.InputError, match=r"(?i)nan"):
        decoder.decode([{"scores": {"term": {"GO:1": 0.5, "GO:11": np.nan}}}])
    with pytest.raises(jw.InputError, match="unknown term label 'GO:5'"):
        decoder.decode([{"scores": {"term": {"GO:5": 0.5}}}])
    with pytest.raises(jw.InputError, match="obsolete, so it cannot be pinned"):
        decoder.decode([{"scores": {"term": {"GO:1": 0.5}}, "pins": {"term": ["GO:4"]}}])
