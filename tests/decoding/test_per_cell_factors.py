"""A factor on cells that have their own candidates follows each cell's own order."""

import itertools

import numpy as np
import pytest
from helpers import schema_of

import jointwise as jw

NAMES = [["c", "a"], ["a", "b", "c"], ["b"], ["d", "b"]]


def schema(*rules, **keys):
    cells = {"x": {"labels": "per-cell", "over": ["n"]} | keys}
    return schema_of(cells, *rules, factors={"f": {"for": "i in n", "between": "x[i], x[i + 1]", "input": "scores"}})


def example(seed):
    rng = np.random.default_rng(seed)
    cells = [dict(zip(names, rng.dirichlet([1] * len(names)).tolist(), strict=True)) for names in NAMES]
    return cells, [2 * rng.normal(size=(len(one), len(other))) for one, other in itertools.pairwise(NAMES)]


def record(cells, tables):
    return {"scores": {"x": cells, "f": [None if each is None else each.tolist() for each in tables]}}


@pytest.mark.parametrize("seed", range(3))
def test_records_and_padded_arrays_are_as_by_enumeration(engine, seed):
    cells, tables = example(seed)
    worth = {}
    for places in itertools.product(*(range(len(names)) for names in NAMES)):
        labels = tuple(names[at] for names, at in zip(NAMES, places, strict=True))
        if labels[0] != labels[1]:
            worth[labels] = sum(np.log(cell[label]) for cell, label in zip(cells, labels, strict=True))
            worth[labels] += sum(table[pair] for table, pair in zip(tables, itertools.pairwise(places), strict=True))
    best = max(worth, key=worth.get)

    scores, padded = np.zeros((1, 4, 5)), np.full((1, 3, 5, 5), np.nan)
    for at, cell in enumerate(cells):
        scores[0, at, : len(cell)] = list(cell.values())
    for at, table in enumerate(tables):
        padded[0, at, : len(table), : table.shape[1]] = table
    names = [[names + [None] * (5 - len(names)) for names in NAMES]]
    decoder = jw.Decoder(schema("x[0] != x[1]", other="none"), engine=engine)
    for result in (
        decoder.decode([record(cells, tables)], probability=True),
        decoder.decode({"x": scores, "f": padded}, labels={"x": names}, probability=True),
    ):
        assert tuple(result.labels["x"][0]) == best
        assert result.objective[0] == pytest.approx(worth[best])
        assert result.probability[0] == pytest.approx(np.exp(worth[best]) / np.exp(list(worth.values())).sum())


def test_a_table_of_equal_scores_changes_no_probability_even_with_something_else():
    cells, tables = example(0)
    cells = [{label: 0.7 * chance for label, chance in cell.items()} for cell in cells]
    flat, zero = ([record(cells, [np.full(table.shape, value) for table in tables])] for value in (3.0, 0.0))
    decoder = jw.Decoder(schema())
    with_flat, with_zero = (decoder.decode(each, probability=True) for each in (flat, zero))
    assert with_flat.probability == pytest.approx(with_zero.probability)
    assert with_flat.objective == pytest.approx(with_zero.objective + 9)


def test_null_cells_empty_lists_and_pins():
    cells, tables = example(0)
    decoder = jw.Decoder(schema())
    for third in None, {}:
        result = decoder.decode([record([*cells[:2], third, cells[3]], [tables[0], None, None])])
        assert (result.status[0], result.labels["x"][0][2]) == ("optimal", None)
    pins = {"pins": {"x": [None, "z", None, None]}}  # a fourth value, which widens the tables
    flat = record(cells, [np.full(table.shape, 3.0) for table in tables]) | pins
    zero = record(cells, [0 * table for table in tables]) | pins
    assert decoder.decode([flat]).objective == pytest.approx(decoder.decode([zero]).objective + 9)
    for pin in "c", "z":
        assert (
            decoder.decode([record(cells, tables) | {"pins": {"x": [pin, None, None, None]}}]).labels["x"][0][0] == pin
        )


def test_a_table_that_does_not_fit_its_cells_is_refused():
    cells, tables = example(0)
    decoder = jw.Decoder(schema())
    with pytest.raises(jw.InputError, match="table 0 of f lacks a score"):
        decoder.decode([record(cells, [tables[0].T, *tables[1:]])])
    with pytest.raises(jw.InputError, match="a table for each instance"):
        decoder.decode([{"scores": {"x": cells, "f": np.zeros((3, 3)).tolist()}}])
    with pytest.raises(jw.InputError, match="a table for each instance"):
        decoder.decode({"x": np.full((1, 2, 2), 0.5), "f": np.eye(2)}, labels={"x": [[["a", "b"], ["b", "c"]]]})
