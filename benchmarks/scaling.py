"""Time and memory at ten times the size of the cases in which a rule binds. A size is the scores of one example."""

import gzip
import tracemalloc
from collections.abc import Callable, Iterator
from functools import partial

import binding
import numpy as np
import pairwise
from measure import SHARED, Row, duration, timed

import jointwise as jw

# It takes how many times the usual size is wanted, and gives what makes a decoder, its scores and any extras.
Case = Callable[[int], tuple[Callable[[], jw.Decoder], dict, dict]]


def side_of(usual: int, times: int) -> int:
    return round(usual * times**0.5)


def gaussian(*shape: int) -> np.ndarray:
    return np.random.default_rng(0).normal(size=shape)


def decoder_for(labels: int, over: list[str], *rules: object) -> Callable[[], jw.Decoder]:
    return partial(binding.decoder_of, jw.Decision(labels=range(labels), over=over, input="scores"), *rules)


def binary_grid(times: int) -> tuple:
    side = side_of(128, times)
    weights = np.random.default_rng(0).random((2, 1, side * (side - 1), 1, 1)) * (np.eye(2) - 1)
    return partial(pairwise.grid, 2), {"x": gaussian(1, side, side, 2), "down": weights[0], "right": weights[1]}, {}


def five_labels(times: int) -> tuple:
    side = side_of(96, times)
    return partial(pairwise.grid, 5, penalty=0.5), {"x": gaussian(1, side, side, 5)}, {}


def knapsacks(times: int) -> tuple:
    rng, items = np.random.default_rng(0), 30 * times
    given = {"weight": rng.integers(1, 30, (200, items)), "budget": rng.integers(3 * items, 8 * items, 200)}
    rule = "sum(given.weight[i] * (x[i] == 1) for i in item) <= given.budget"
    return decoder_for(2, ["item"], rule), {"x": rng.random((200, items, 2)) * [0, 1]}, {"given": given}


def bracketings(times: int) -> tuple:
    words = side_of(30, times)
    rule = "no_crossing((x[i, j] != 0, i, j + 1) for i in word for j in word if i <= j)"
    return decoder_for(2, ["word", "word"], rule), {"x": gaussian(64, words, words, 2)}, {}


def trees(times: int, projective: bool = False) -> tuple:
    words = side_of(30, times)
    rule = f"dependency_tree((x[d] == h for h in word for d in word), projective={projective})"
    return decoder_for(words, ["word"], rule), {"x": gaussian(64, words, words)}, {}


def labelled_trees(times: int) -> tuple:
    words = side_of(25, times)
    tree = "dependency_tree(x[h, d] != 0 for h in word for d in word)"
    once = jw.Rule(for_="h in word, role in (1, 2)", then="sum(x[h, d] == role for d in word) <= 1")
    return decoder_for(5, ["word", "word"], tree, once), {"x": gaussian(20, words, words, 5) * (np.arange(5) > 0)}, {}


def segmentation(times: int) -> tuple:
    """So many copies of the model, side by side."""
    model = pairwise.uai_model("Segmentation_12.json.gz")
    decisions, factors, scores = {}, {}, {}
    for copy in range(times):
        for at, size in enumerate(model["sizes"]):
            decisions[f"v{copy}_{at}"] = jw.Decision(labels=range(size), input="scores")
            scores[f"v{copy}_{at}"] = np.zeros((1, size))
        for at, (between, table) in enumerate(model["tables"]):
            cells = ", ".join(f"v{copy}_{each}" for each in between)
            factors[f"f{copy}_{at}"], scores[f"f{copy}_{at}"] = jw.Factor(between=cells, input="scores"), table
    return lambda: jw.Decoder(jw.Schema(decisions=decisions, factors=factors), threads=1), scores, {}


def gene_ontology(times: int) -> tuple:
    """So many copies of the ontology, side by side."""
    with gzip.open(SHARED / "data/taxonomies/gene_ontology_2021_edges.csv.gz", "rt") as file:
        pairs = [line.split(",")[:2] for line in file.read().splitlines()[1:]]
    edges = {
        name: [f"{copy} {pair[at]}" for copy in range(times) for pair in pairs]
        for at, name in enumerate(["parent", "child"])
    }
    terms = sorted({*edges["child"], *edges["parent"]})
    rng, shape = np.random.default_rng(0), (10, len(terms))
    yes = np.where(rng.random(shape) < 0.005, rng.random(shape), rng.beta(1, 30, shape))
    keys = {
        "decisions": {"x": jw.Decision(labels=terms, kind="multi-label")},
        "rules": [jw.Rule(for_="e in edges", if_="x[e.child]", then="x[e.parent]")],
        "tables": {"edges": edges},
    }
    return lambda: jw.Decoder(jw.Schema(**keys), threads=1), {"x": yes}, {}


def durations(times: int) -> tuple:
    rule = jw.Rule(for_="i in t", then="sum(x[i + j] != x[i + j + 1] for j in range(10)) <= 1")
    return decoder_for(4, ["t"], rule), {"x": gaussian(64, 1000 * times, 4)}, {}


CASES: dict[str, Case] = {
    "a binary grid": binary_grid,
    "a grid of five labels": five_labels,
    "knapsacks": knapsacks,
    "bracketings": bracketings,
    "projective trees": partial(trees, projective=True),
    "dependency trees": trees,
    "labelled trees with unique roles": labelled_trees,
    "Segmentation_12": segmentation,
    "the Gene Ontology": gene_ontology,
    "durations": durations,
}


def measured(case: Case, times: int) -> tuple[float, float, int]:
    """The seconds from the schema to the answers, those of a later call, and the most bytes that the first holds."""
    make, scores, extras = case(times)

    def from_the_schema() -> jw.Decoder:
        decoder = make()
        assert set(decoder.decode(scores, **extras).status) == {"optimal"}
        return decoder

    first, decoder = timed(from_the_schema, 2 if times == 1 else 1)  # the very first loads the kernels
    later, _ = timed(partial(decoder.decode, scores, **extras), 2)
    tracemalloc.start()
    from_the_schema()
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    return first, later, peak


def row_of(name: str) -> Row:
    usual, large = (measured(CASES[name], times) for times in (1, 10))
    ours, peer = (
        f"{duration(first)} at first, then {duration(later)}; {peak / 1e6:.0f} MB"
        for first, later, peak in (large, usual)
    )
    figure = "{:.0f}x, {:.0f}x and {:.0f}x".format(*np.divide(large, usual))
    return Row(f"{name}, at ten times the size", ours, f"the usual size, {peer}", figure, "", None)


def rows() -> Iterator[Row]:
    yield from map(row_of, CASES)
