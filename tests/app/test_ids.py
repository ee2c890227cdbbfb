"""An id or a typed cell means the same in every file and data frame."""

import json

import numpy as np
import pandas as pd
import polars as pl
import pytest
from helpers import schema_of, write

import jointwise as jw

TERMS = "version: 1\nhierarchy: {kind: multi-label, name: term, paths: [a > b, c]}"
ONE = schema_of({"x": {"labels": ["a", "b"]}})


@pytest.mark.parametrize("space", ["\xa0", "\t", " \t", "\u2003", "\x1f", "\u3000"])
@pytest.mark.parametrize(("scored", "known"), [("p", "p{}"), ("p{}", "p"), ("p{}", "p{}"), ("{}é", "é")])
def test_white_space_around_an_id_does_not_count(cli, tmp_path, space, scored, known):
    scored, known = scored.format(space), known.format(space)
    write(
        tmp_path,
        s_yaml=TERMS,
        term_csv=f'id,term,score\n"{scored}",b,0.2\nq,c,0.9\n',
        known_csv=f'id,term\n"{known}",b\nq,c\n',
        s_jsonl="".join(json.dumps({"id": name, "scores": {"term": {"b": 0.2}}}) + "\n" for name in (scored, "q")),
    )
    for scores in ("term.csv", "s.jsonl"):
        job = tmp_path / "s.yaml", tmp_path / scores
        status, _, errors = cli("decode", *job, "--pins", tmp_path / "known.csv")
        assert status == 0, errors
    figures = cli("evaluate", tmp_path / "s.yaml", tmp_path / "term.csv", f"gold={tmp_path / 'known.csv'}", "--json")[1]
    assert (json.loads(figures)["examples"], json.loads(figures)["gold"]["missing"]) == (2, 0)


def test_white_space_does_not_count_in_data_frames():
    scores = pd.DataFrame({"id": ["p\xa0", "q"], "a": [0.9, 0.8], "b": [0.1, 0.2]})
    pins = pd.DataFrame({"id": ["q\t", "p"], "x": ["b", None]})
    assert jw.Decoder(ONE).decode({"x": scores}, pins=pins).labels["x"].tolist() == ["a", "b"]


@pytest.mark.parametrize("library", [pd.DataFrame, pl.from_pandas])
@pytest.mark.parametrize("zone", [None, "Europe/Paris"])
def test_times_stay_times(library, zone):
    ids = pd.date_range("2024-01-01", periods=2, tz=zone, unit="ns")
    scores = library(pd.DataFrame({"id": ids, "a": [0.9, 0.2], "b": [0.1, 0.8]}))
    gold = library(pd.DataFrame({"id": ids[::-1], "x": ["b", "a"]}))
    decoder = jw.Decoder(ONE)
    assert decoder.evaluate({"x": scores}, gold)["methods"]["log"]["set_correctness"] == 1
    assert decoder.decode({"x": scores}).to_frame()["id"].to_list() == list(ids)


@pytest.mark.parametrize(
    ("label", "gold", "zero"),
    [("010121", 10121, "leading"), ("007", 7.0, "leading"), ("01.10", "1.1", "leading"), ("250.10", 250.1, "trailing")],
)
def test_gold_that_has_lost_a_zero_is_refused(label, gold, zero):
    decoder = jw.Decoder(schema_of({"x": {"labels": [label, "9"]}}))
    with pytest.raises(jw.InputError, match=f"'{label}' is: it has lost a {zero} zero"):
        decoder.evaluate({"x": np.full((2, 2), 0.5)}, {"x": [gold, 9]})


def test_costs_may_have_decimal_commas(cli, tmp_path):
    write(
        tmp_path,
        s_yaml="version: 1\ndecisions: {x: {labels: [a, b]}}",
        x_csv="id,a,b\n1,0.6,0.4\n",
        costs_csv="true;a;b\na;0;0,5\nb;1,250;0\n",
        unclear_csv='true,a,b\na,0,2\nb,"1,250",0\n',
    )
    job = "decide", tmp_path / "s.yaml", tmp_path / "x.csv", "--costs"
    assert cli(*job, f"x={tmp_path / 'costs.csv'}")[1].splitlines()[1].startswith("1,b,")
    assert "could mark decimals or thousands" in cli(*job, f"x={tmp_path / 'unclear.csv'}")[2]
