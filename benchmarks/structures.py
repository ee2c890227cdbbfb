"""Each common structure against its own algorithm. Decoders are kept between calls unless a case says otherwise."""

import csv
import gzip
import tempfile
from collections.abc import Iterator
from pathlib import Path

import maxflow
import numpy as np
from measure import SHARED, Row, agree, costs, in_turns, timed, with_one_more
from scipy.optimize import linear_sum_assignment
from ufal.chu_liu_edmonds import chu_liu_edmonds

import jointwise as jw


def decoder_of(decision: jw.Decision, *rules: str | jw.Rule, **keys: object) -> jw.Decoder:
    return jw.Decoder(jw.Schema(decisions={"x": decision}, rules=list(rules), **keys), threads=1)


def assignments() -> Iterator[Row]:
    for size, count in ((20, 2000), (100, 100), (300, 10)):
        scores = np.random.default_rng(0).normal(size=(count, size, size))
        decision = jw.Decision(labels=range(size), over=["item"], input="scores")
        decoder = decoder_of(decision, "all_different(x)")
        time, result = timed(lambda decoder=decoder, scores=scores: decoder.decode({"x": scores}))
        theirs, found = timed(lambda scores=scores: [linear_sum_assignment(each, maximize=True) for each in scores])
        agree(result.objective, [each[cells].sum() for each, cells in zip(scores, found, strict=True)])
        yield costs(f"all_different, {size}, a row", time / count, "SciPy", theirs / count, 1.5)
        if size == 100:
            stricter = decoder_of(decision, "all_different(x)", "sum(x[i] == i for i in item) <= 20")
            yield with_one_more(decoder, stricter, {"x": scores})


def trees() -> Iterator[Row]:
    rng = np.random.default_rng(0)
    lengths, scores = rng.integers(5, 61, 3000), rng.normal(size=(3000, 60, 60))
    matrices = []  # [word, head], with the root as node 0
    for length, own in zip(lengths, scores, strict=True):
        matrices.append(np.full((length + 1, length + 1), np.nan))
        matrices[-1][1:, 1:], matrices[-1][1:, 0] = own[:length, :length], own.diagonal()[:length]
        np.fill_diagonal(matrices[-1], np.nan)
    theirs, found = timed(lambda: [chu_liu_edmonds(matrix) for matrix in matrices], 3)
    decision = jw.Decision(labels=range(60), over=["word"], input="scores")
    tree = 'dependency_tree((x[d] == h for h in word for d in word), roots="any")'
    decoder = decoder_of(decision, tree)
    first, _ = timed(lambda: decoder.decode({"x": scores}, lengths={"word": lengths}), 1)
    time, result = timed(lambda: decoder.decode({"x": scores}, lengths={"word": lengths}), 3)
    agree(result.objective, [objective for _, objective in found])
    yield costs("3,000 dependency trees of 5 to 60 words", time, "ufal.chu_liu_edmonds", theirs, 1.5)
    yield costs("the same, grounding its 56 lengths", first, "ufal.chu_liu_edmonds", theirs, 1.5)._replace(
        target="", met=None
    )
    few = {"x": scores[:100]}, {"word": lengths[:100]}
    singly = [{"x": own[None, :length].copy()} for own, length in zip(scores[:100], lengths, strict=False)]
    (at_once, _), (one_a_call, _), (by_peer, _) = in_turns(
        lambda: decoder.decode(few[0], lengths=few[1]),
        lambda: list(map(decoder.decode, singly)),
        lambda: list(map(chu_liu_edmonds, matrices[:100])),
        repeats=15,
    )
    yield costs("100 of those trees in one call", at_once, "ufal.chu_liu_edmonds", by_peer, 1.5)
    yield costs("the same, one a call", one_a_call, "ufal.chu_liu_edmonds", by_peer, 8)
    stricter = decoder_of(decision, tree, "sum(x[d] == 0 for d in word) <= 9")
    yield with_one_more(decoder, stricter, {"x": scores}, lengths={"word": lengths})


def spans() -> Iterator[Row]:
    scores = np.random.default_rng(0).normal(size=(500, 100, 4, 2))

    def by_hand(own: np.ndarray) -> float:
        gains, best = (own[:, :, 1] - own[:, :, 0]).tolist(), [0.0] * 105
        for start in range(99, -1, -1):
            best[start] = best[start + 1]
            for width, gain in enumerate(gains[start], 1):
                best[start] = max(best[start], gain + best[start + width])
        return best[0] + own[:, :, 0].sum()

    theirs, objectives = timed(lambda: list(map(by_hand, scores)), 3)
    covering = 'sum(x[s, w] == "yes" for s in start for w in width if s <= t <= s + w) <= 1'
    for spelling, rule in (
        ("no_overlap", 'no_overlap((x[s, w] == "yes", s, s + w + 1) for s in start for w in width)'),
        ("a count a token", jw.Rule(for_="t in start", then=covering)),
    ):
        decision = jw.Decision(labels=["no", "yes"], over=["start", "width"], input="scores")
        decoder = decoder_of(decision, rule)
        time, result = timed(lambda decoder=decoder: decoder.decode({"x": scores}), 3)
        agree(result.objective, objectives)
        yield costs(f"400 spans, {spelling}, a row", time / 500, "a Python DP", theirs / 500, 2)
        stricter = decoder_of(decision, rule, 'sum(x[s, 3] == "yes" for s in start) <= 20')
        yield with_one_more(decoder, stricter, {"x": scores})


def gene_ontology() -> Iterator[Row]:
    with gzip.open(SHARED / "data/taxonomies/gene_ontology_2021_edges.csv.gz", "rt") as file:
        text = file.read()
    edges = [(row["child"], row["parent"]) for row in csv.DictReader(text.splitlines())]
    terms, ends = np.unique(edges, return_inverse=True)
    rng = np.random.default_rng(0)
    yes = np.where(
        rng.random((10, len(terms))) < 0.005, rng.random((10, len(terms))), rng.beta(1, 30, (10, len(terms)))
    )
    children, parents, unlimited = *ends.T.copy(), np.full(len(edges), 1e9)

    def by_cut(row: np.ndarray) -> float:
        gains, graph = np.log(row / (1 - row)), maxflow.GraphFloat(len(terms), len(edges))
        nodes = graph.add_nodes(len(terms))
        graph.add_edges(children, parents, unlimited, 0 * unlimited)
        graph.add_grid_tedges(nodes, np.maximum(gains, 0), np.maximum(-gains, 0))
        graph.maxflow()
        return np.log(1 - row).sum() + gains[~graph.get_grid_segments(nodes)].sum()

    theirs, objectives = timed(lambda: list(map(by_cut, yes)), 3)
    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder) / "edges.csv").write_text(text)
        decision = jw.Decision(labels=terms.tolist(), kind="multi-label")
        rule = jw.Rule(for_="e in edges", if_="x[e.child]", then="x[e.parent]")
        first, _ = timed(lambda: decoder_of(decision, rule, tables={"edges": path}).decode({"x": yes}), 2)
        decoder = decoder_of(decision, rule, tables={"edges": path})
        stricter = decoder_of(decision, rule, "sum(x) <= 1000", tables={"edges": path})
    time, result = timed(lambda: decoder.decode({"x": yes}))
    agree(result.objective, objectives, 1e-8)
    yield costs("Gene Ontology as a plain rule, a row", time / 10, "PyMaxflow", theirs / 10, 0.5)
    yield costs("the same, from the schema to ten answers", first, "PyMaxflow's ten", theirs, 15)
    yield with_one_more(decoder, stricter, {"x": yes})


def rows() -> Iterator[Row]:
    for cases in (assignments, trees, spans, gene_ontology):
        yield from cases()
