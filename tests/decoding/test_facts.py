"""A fact means the same on every route, and text or a null is never taken for true."""

import json
from decimal import Decimal

import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import torch
from helpers import schema_of, table, write

import jointwise as jw
import jointwise.dask
from jointwise.torch import JointLayer

pytestmark = pytest.mark.filterwarnings("ignore:.*had no instance")

X = {"x": {"labels": ["a", "b"]}}


def when(condition):
    return schema_of(X, {"if": condition, "then": 'x == "b"'})


def holds(schema, given, size):
    """For each example, whether a rule moved it from its model's label."""
    return (jw.Decoder(schema).decode({"x": [[0.9, 0.1]] * size}, given=given).labels["x"] == "b").tolist()


def holds_in_a_file(cli, folder, condition, cells):
    document = {"version": 1, "decisions": X, "rules": [{"if": condition, "then": 'x == "b"'}]}
    rows = "".join(f'{at},0.9,0.1,"{cell}"\n' for at, cell in enumerate(cells))
    write(folder, schema_json=json.dumps(document), wide_csv="id,x.a,x.b,f\n" + rows)
    status, output, errors = cli("decode", folder / "schema.json", folder / "wide.csv")
    return errors if status else [row[1] == "b" for row in table(output)]


@pytest.mark.parametrize(
    "condition",
    [
        "given.f",
        "not not given.f",
        "given.f or given.f",
        'given.f and x != "b"',
        "any([given.f])",
        'all([given.f, x == "a"])',
        "(1 if given.f else 0) > 0",
        "(given.f and 1) > 0",
        '(x == "a") == given.f and x == "a"',
        'any(x == "a" for i in range(1) if given.f)',
    ],
)
def test_true_and_false_are_read_in_their_usual_spellings(condition):
    false, true = ["no", "N", "false", " False", "0", "", None, np.nan, 0], ["yes", "Y", "TRUE", "1", True, 1]
    assert holds(when(condition), {"f": false + true}, 15) == [False] * 9 + [True] * 6
    with pytest.raises(jw.InputError, match="'NA' is neither true nor false"):
        holds(when(condition), {"f": ["NA"]}, 1)


@pytest.mark.parametrize("cell", [False, "0", "no", ""])
@pytest.mark.parametrize("copies", [1, 40])  # many rows are filtered as a column
def test_a_tables_cell_as_a_filter(cell, copies):
    rows = [{"label": "a", "active": cell}, {"label": "b", "active": True}] * copies
    schema = schema_of(X, {"for": "r in bans", "where": "r.active", "then": "x != r.label"}, tables={"bans": rows})
    assert jw.Decoder(schema).decode({"x": [[0.1, 0.9]]}).labels["x"].tolist() == ["a"]


@pytest.mark.parametrize(
    "given",
    [
        {"f": np.array([1, np.nan, 0])},
        {"f": torch.tensor([1, np.nan, 0])},
        {"f": np.ma.array([1, 1, 0], mask=[False, True, False])},
        {"f": [True, pd.NA, False]},
        {"f": pd.array([True, None, False])},
        pd.DataFrame({"f": ["yes", np.nan, "no"]}),
        pd.DataFrame({"f": pd.array([1, None, 0])}),
        pd.DataFrame({"f": pd.Categorical(["y", None, "n"])}),
        pl.DataFrame({"f": [True, None, False]}),
        pa.table({"f": [1, None, 0]}),
    ],
)
def test_a_null_is_the_same_from_every_library(given):
    assert holds(when("given.f"), given, 3) == [True, False, False]
    assert holds(when("given.f == None"), given, 3) == [False, True, False]


def test_whole_numbers_stay_whole_beside_a_null():
    assert holds(when('str(given.f) == "10"'), pl.DataFrame({"f": [10, None]}), 2) == [True, False]


def test_a_boolean_column_with_a_gap_in_dask():
    frame = pd.DataFrame({"x.a": 0.9, "x.b": 0.1, "f": [True, None, False]})
    for condition in "given.f", "given.f == True":
        answers = jointwise.dask.decode(jw.Decoder(when(condition)), dd.from_pandas(frame, 1))
        assert answers.compute(scheduler="sync")["x"].tolist() == ["b", "a", "a"]


@pytest.mark.parametrize("condition", ["given.f > 5", "given.f + 1 > 5", "sum([given.f, 1]) > 5"])
def test_nan_is_an_empty_cell(cli, tmp_path, condition):
    with pytest.raises(jw.InputError, match=r"row 1.*is empty"):
        holds(when(condition), {"f": np.array([7, np.nan])}, 2)
    with pytest.raises(jw.InputError, match="is empty"):
        jw.Decoder(when(condition)).decode([{"scores": {"x": [0.9, 0.1]}, "given": {"f": float("nan")}}])
    for cell in "", "NaN":
        assert "is empty" in holds_in_a_file(cli, tmp_path, condition, ["7", cell])


def test_a_null_can_be_given_a_default():
    assert holds(when("(given.f or 9) > 5"), {"f": np.array([2, np.nan])}, 2) == [False, True]


@pytest.mark.parametrize("tenth", [np.float32(0.1), np.float16(0.1), 0.1, Decimal("0.1")])
@pytest.mark.parametrize(
    "condition",
    ["given.f + given.f + given.f <= 0.3", "3 * given.f == 0.3", "sum(given.l) == 0.3", "0.3 // given.f == 3"],
)
def test_a_float_is_the_decimal_that_it_prints_as(tenth, condition):
    assert holds(when(condition), {"f": np.array([tenth]), "l": np.full((1, 3), tenth)}, 1) == [True]
    record = {"scores": {"x": [0.9, 0.1]}, "given": {"f": tenth, "l": [tenth] * 3}}
    assert jw.Decoder(when(condition)).decode([record]).labels["x"][0] == "b"


def test_float32_costs_across_rows():
    decoder = jw.Decoder(
        schema_of(X, {"across": "all", "then": 'sum(given.f[r] * (x[r] == "a") for r in rows) <= 0.3'})
    )
    frame = pd.DataFrame({"x.a": 0.9, "x.b": 0.1, "f": np.full(3, 0.1, np.float32)})
    records = [{"scores": {"x": [0.9, 0.1]}, "given": {"f": np.float32(0.1)}}] * 3
    for scores in frame, pl.from_pandas(frame), records:
        assert decoder.decode(scores).labels["x"].tolist() == ["a"] * 3
    assert jointwise.dask.decode(decoder, dd.from_pandas(frame, 1)).compute(scheduler="sync")["x"].tolist() == ["a"] * 3


@pytest.mark.parametrize(
    ("condition", "cells", "expected"),
    [
        ("given.f", ["no", "N", "", "yes"], [False, False, False, True]),
        ('given.f == "10"', ["10", "007", "A1", "10.0"], [True, False, False, False]),
        ('given.f in ("1.10", "true")', ["1.10", "1.1", "true"], [True, False, True]),
        ("given.f > 0.5", ["0,7", "0,25", "1"], [True, False, True]),
    ],
)
def test_cells_as_people_type_them(cli, tmp_path, condition, cells, expected):
    assert holds_in_a_file(cli, tmp_path, condition, cells) == expected


def test_a_comma_that_could_mark_thousands_is_refused(cli, tmp_path):
    assert "decimals or thousands" in holds_in_a_file(cli, tmp_path, "float(given.f) > 5", ["1,000"])


TAG = {"tag": {"labels": ["a", "b"], "over": ["t"]}}
MARKED = {"for": "i in t", "if": "given.mark[i]", "then": 'tag[i] == "b"'}
SKIP = [False, True, False, False]
SCORES = np.full((1, 4, 2), [0.9, 0.1])


@pytest.mark.parametrize("mark", [[0, 0, 1, 0], [0, 1, 0]])  # in the caller's positions, and in those that are left
def test_a_list_is_skipped_with_its_axis(mark):
    schema, expected = schema_of(TAG, MARKED), ["a", None, "b", "a"]
    extras = {"skip": {"t": [SKIP]}, "given": {"mark": np.array([mark])}}
    assert jw.Decoder(schema).decode({"tag": SCORES}, **extras).labels["tag"].tolist() == [expected]
    record = {"scores": {"tag": SCORES[0]}, "skip": {"t": SKIP}, "given": {"mark": mark}}
    assert jw.Decoder(schema).decode([record]).labels["tag"] == [expected]
    marginals = JointLayer(schema).marginals({"tag": torch.tensor(SCORES)}, **extras)
    assert marginals["tag"][0, :, 1].tolist() == pytest.approx([0.1, 0, 1, 0.1])

    rule = {**MARKED, "across": "all", "if": "given.mark[0][i]", "then": 'tag[0, i] == "b"'}
    across = jw.Decoder(schema_of(TAG, rule))
    assert across.decode({"tag": SCORES}, **extras).labels["tag"].tolist() == across.decode([record]).labels["tag"]
    assert across.decode([record]).labels["tag"] == [expected]


def test_a_list_that_is_not_along_the_axis_is_left_whole():
    decoder = jw.Decoder(schema_of(TAG, {"for": "i in t", "then": "tag[i] in given.allowed"}))
    result = decoder.decode({"tag": SCORES[:, :2]}, skip={"t": [[True, False]]}, given={"allowed": [["a", "b"]]})
    assert result.labels["tag"].tolist() == [[None, "a"]]


@pytest.mark.parametrize("mask", [[[1, 1, 1, 0]], np.ones((1, 4)), torch.tensor([[1, 1, 0, 0]]), [[0, -100, 2, 1]]])
def test_only_a_boolean_mask_is_taken(mask):
    schema = schema_of(TAG)
    for extras in {"skip": {"t": mask}}, {"missing": {"tag": mask}}:
        with pytest.raises(jw.InputError, match="must be boolean"):
            jw.Decoder(schema).decode({"tag": SCORES}, **extras)
        with pytest.raises(jw.InputError, match="must be boolean"):
            JointLayer(schema).marginals({"tag": torch.tensor(SCORES)}, **extras)
    with pytest.raises(jw.InputError, match="true and false"):
        jw.Decoder(schema).decode([{"scores": {"tag": SCORES[0]}, "skip": {"t": mask[0]}}])
