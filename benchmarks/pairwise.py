"""Pairwise models: grids against cuts, and the UAI competition's models and CoNLL04's rules against toulbar2."""

import gzip
import json
from collections.abc import Iterator
from functools import partial

import maxflow
import numpy as np
import pytoulbar2
from conll04 import Sentence, with_toulbar2
from data_sets import schema_of
from maxflow.fastmin import aexpansion_grid
from measure import SHARED, Row, agree, costs, duration, in_turns, log, timed

import jointwise as jw

NEIGHBOURS = {"down": ("x[i, j]", "x[i + 1, j]"), "right": ("x[i, j]", "x[i, j + 1]")}
CELLS = "i in row, j in column"


def grid(labels: int, *rules: object, penalty: float | None = None, **options: object) -> jw.Decoder:
    """With a penalty, neighbours agree by a soft rule. Without one, they have a factor."""
    decisions = {"x": jw.Decision(labels=range(labels), over=["row", "column"], input="scores")}
    if penalty:
        smooth = [jw.Rule(for_=CELLS, then=" == ".join(pair), penalty=penalty) for pair in NEIGHBOURS.values()]
        return jw.Decoder(jw.Schema(decisions=decisions, rules=[*smooth, *rules]), threads=1, **options)
    factors = {
        name: jw.Factor(for_=CELLS, between=", ".join(pair), input="scores") for name, pair in NEIGHBOURS.items()
    }
    return jw.Decoder(jw.Schema(decisions=decisions, rules=list(rules), factors=factors), threads=1, **options)


def potts_objective(cells: np.ndarray, labels: np.ndarray, down: object, right: object) -> float:
    paid = (down * (labels[1:] != labels[:-1])).sum() + (right * (labels[:, 1:] != labels[:, :-1])).sum()
    return np.take_along_axis(cells, labels[..., None], 2).sum() - paid


def by_cut(cells: np.ndarray, down: np.ndarray, right: np.ndarray) -> np.ndarray:
    graph = maxflow.GraphFloat(cells.size // 2, cells.size)
    nodes = graph.add_grid_nodes(cells.shape[:2])
    graph.add_edges(nodes[:-1], nodes[1:], down, down)
    graph.add_edges(nodes[:, :-1], nodes[:, 1:], right, right)
    graph.add_grid_tedges(nodes, cells[..., 0], cells[..., 1])
    graph.maxflow()
    return graph.get_grid_segments(nodes).astype(int)


def binary_grid(side: int) -> Iterator[Row]:
    rng = np.random.default_rng(0)
    cells, down, right = rng.normal(size=(side, side, 2)), rng.random((side - 1, side)), rng.random((side, side - 1))
    tables = {"down": down, "right": right}
    scores = {"x": cells[None]} | {name: each.reshape(1, -1, 1, 1) * (np.eye(2) - 1) for name, each in tables.items()}
    first, _ = timed(partial((decoder := grid(2)).decode, scores), 1)
    (time, result), (theirs, labels) = in_turns(partial(decoder.decode, scores), partial(by_cut, cells, down, right))
    agree(result.objective, potts_objective(cells, labels, down, right), 1e-9)
    yield costs(f"a binary grid of {side} square, a weight an edge", time, "PyMaxflow", theirs, 2)
    yield Row("the same on a first call, which grounds", duration(first), "", "", "", None)


def many_labels(side: int, weight: float, labels: int = 5) -> Iterator[Row]:
    cells, table = np.random.default_rng(0).normal(size=(side, side, labels)), weight * (np.eye(labels) - 1)
    theirs, expanded = timed(lambda: aexpansion_grid(-cells, -table), 2)
    for spelling, decoder, scores in (
        ("a soft rule", grid(labels, penalty=weight), {"x": cells[None]}),
        ("a factor", grid(labels), {"x": cells[None], "down": table, "right": table}),
    ):
        time, result = timed(partial(decoder.decode, scores), 2)
        assert result.status[0] == "optimal"
        assert result.objective[0] >= potts_objective(cells, expanded.astype(int), weight, weight) - 1e-6
        yield costs(
            f"{labels} labels on {side} square, {spelling} of {weight}, proven", time, "alpha-expansion", theirs, 10
        )


def capped_area(side: int, seconds: float = 2) -> Iterator[Row]:
    cells, cap = np.random.default_rng(0).normal(size=(side, side, 2)), side * side // 5
    down, right = np.full((side - 1, side), 0.5), np.full((side, side - 1), 0.5)

    def by_bisection() -> float:
        low, high = 0.0, 10.0
        for _ in range(20):
            price = (low + high) / 2
            labels = by_cut(cells - [0, price], down, right)
            low, high = (price, high) if labels.sum() > cap else (low, price)
        return potts_objective(cells, by_cut(cells - [0, high], down, right), down, right)

    decoder = grid(2, f"sum(x[i, j] == 1 for i in row for j in column) <= {cap}", penalty=0.5, time_limit=seconds)
    theirs, objective = timed(by_bisection, 1)
    time, result = timed(partial(decoder.decode, {"x": cells[None]}), 2)
    assert result.objective[0] + result.gap[0] >= objective - 1e-6
    figure = f"{result.objective[0] - objective:+.2g} in objective; {result.status[0]}, gap {result.gap[0]:.2g}"
    case = f"a binary grid of {side} square, its area capped, at a limit of {seconds} s"
    yield Row(case, duration(time), f"bisecting a price, {duration(theirs)}", figure, "", None)


def uai_by_decoder(model: dict) -> float:
    """A decision for each variable, and a factor for each table."""
    sizes = model["sizes"]
    decisions = {f"v{at}": jw.Decision(labels=range(size), input="none") for at, size in enumerate(sizes)}
    factors, scores = {}, {}
    for at, (between, table) in enumerate(model["tables"]):
        factors[f"f{at}"] = jw.Factor(between=", ".join(f"v{each}" for each in between), input="scores")
        scores[f"f{at}"] = table
    decisions["v0"] = jw.Decision(labels=range(sizes[0]), input="scores")
    rules = [f"v{variable} == {value}" for variable, value in model["evidence"]]
    decoder = jw.Decoder(jw.Schema(decisions=decisions, factors=factors, rules=rules), threads=1)
    result = decoder.decode(scores | {"v0": np.zeros((1, sizes[0]))})
    assert result.status[0] == "optimal"
    return result.objective[0]


def uai_by_toulbar2(model: dict) -> float:
    top = 10**6
    network = pytoulbar2.CFN(top, resolution=6)
    for at, size in enumerate(model["sizes"]):
        network.AddVariable(f"v{at}", range(size))
    for between, table in model["tables"]:
        network.AddFunction(between, np.minimum(-table, top).ravel().tolist())
    for variable, value in model["evidence"]:
        network.AddFunction([variable], [top * (label != value) for label in range(model["sizes"][variable])])
    labels = network.Solve()[0]
    return sum(table[tuple(labels[each] for each in between)] for between, table in model["tables"])


def uai_model(name: str) -> dict:
    with gzip.open(SHARED / "data/uai/best" / name, "rt") as file:
        model = json.load(file)
    with np.errstate(divide="ignore"):
        tables = [
            (each["between"], np.log(each["values"]).reshape([model["sizes"][at] for at in each["between"]]))
            for each in model["factors"]
        ]
    return model | {"tables": tables}


def uai() -> Iterator[Row]:
    ratios = []
    for path in sorted((SHARED / "data/uai/best").glob("*.json.gz")):
        model = uai_model(path.name)
        runs = partial(uai_by_decoder, model), partial(uai_by_toulbar2, model)
        (time, ours), (theirs, objective) = in_turns(*runs, repeats=2)
        agree(ours, objective)
        ratios.append(time / theirs)
        yield costs(f"{path.name.split('.')[0]}, from the tables to a proof", time, "toulbar2", theirs, 5)
    median = float(np.median(ratios))
    yield Row("the median of those models", "", "toulbar2", f"{median:.1f}x its time", "at most 2x", median <= 2)


def mentions(count: int = 16, sentences: int = 5) -> Iterator[Row]:
    rng = np.random.default_rng(0)
    entity, relation = rng.dirichlet([1] * 4, (sentences, count)), rng.dirichlet([1] * 6, (sentences, count, count))
    pairs = [(i, j) for i in range(count) for j in range(count) if i != j]
    extras = {"missing": {"relation": np.eye(count, dtype=bool)}}
    decoder = jw.Decoder(schema_of("conll04"), threads=1)
    time, result = timed(lambda: decoder.decode({"entity": entity, "relation": relation}, **extras), 2)
    read = [Sentence(log(a), log(b[tuple(np.transpose(pairs))]), pairs) for a, b in zip(entity, relation, strict=True)]
    theirs, objectives = timed(lambda: list(map(with_toulbar2, read)), 2)
    agree(result.objective, objectives, 1e-4)
    yield costs(f"conll04's rules on {count} mentions, a sentence", time / sentences, "toulbar2", theirs / sentences, 5)


def rows() -> Iterator[Row]:
    for cases in binary_grid(128), many_labels(96, 0.5), many_labels(96, 1.0), capped_area(256), mentions(), uai():
        yield from cases
