"""A structure beside a rule that binds, numbers that differ in each row, and the next best answers."""

from collections.abc import Iterator
from functools import partial

import gurobipy as gp
import numba
import numpy as np
import sudoku
from measure import Row, agree, costs, duration, faster, in_turns, log, synthetic, timed
from peers import gurobi_model

import jointwise as jw


def decoder_of(decision: jw.Decision, *rules: object, engine: str = "auto") -> jw.Decoder:
    return jw.Decoder(jw.Schema(decisions={"x": decision}, rules=list(rules)), threads=1, engine=engine)


def labelled_trees(words: int = 25, sentences: int = 20, roles: int = 4) -> Iterator[Row]:
    labels = ["none", "subject", "object", *(f"other{at}" for at in range(roles - 2))]
    decision = jw.Decision(labels=labels, over=["word", "word"], input="scores")
    tree = 'dependency_tree(x[h, d] != "none" for h in word for d in word)'
    once = jw.Rule(for_='h in word, role in ("subject", "object")', then="sum(x[h, d] == role for d in word) <= 1")
    scores = np.random.default_rng(0).normal(size=(sentences, words, words, len(labels)))
    scores[..., 0] = 0
    runs = [partial(decoder_of(decision, tree, once, engine=each).decode, {"x": scores}) for each in ("auto", "ilp")]
    (time, ours), (theirs, general) = in_turns(*runs, repeats=2)
    agree(ours.objective, general.objective, 1e-9)
    case = f"{sentences} labelled trees of {words} words, at most one subject and object a head"
    yield faster(case, time, 'engine="ilp"', theirs, 4)


@numba.njit
def knapsack_values(gains: np.ndarray, weights: np.ndarray, budgets: np.ndarray) -> np.ndarray:
    values = np.zeros(len(gains))
    for row in range(len(gains)):
        best = np.zeros(budgets[row] + 1)
        taken = np.zeros((gains.shape[1], budgets[row] + 1), np.bool_)
        for item in range(gains.shape[1]):
            for room in range(budgets[row], weights[row, item] - 1, -1):
                with_item = best[room - weights[row, item]] + gains[row, item]
                if with_item > best[room]:
                    best[room], taken[item, room] = with_item, True
        room = budgets[row]
        for item in range(gains.shape[1] - 1, -1, -1):
            if taken[item, room]:
                values[row] += gains[row, item]
                room -= weights[row, item]
    return values


def knapsacks(size: int = 200, items: int = 30) -> Iterator[Row]:
    rng = np.random.default_rng(0)
    decision = jw.Decision(labels=["no", "yes"], over=["item"], input="scores")
    decoder = decoder_of(decision, 'sum(given.weight[i] * (x[i] == "yes") for i in item) <= given.budget')
    times = []
    for _ in range(3):  # new numbers each time, so that nothing is remembered
        gains, weights = rng.random((size, items)), rng.integers(1, 30, (size, items))
        budgets = rng.integers(3 * items, 8 * items, size)
        scores, given = {"x": np.stack([0 * gains, gains], axis=2)}, {"weight": weights, "budget": budgets}
        time, result = timed(partial(decoder.decode, scores, given=given), 1)
        theirs, values = timed(partial(knapsack_values, gains, weights, budgets))
        agree(result.objective, values, 1e-9)
        times.append(time)
    yield costs(
        f"{size} knapsacks of {items} items, with their own weights and budgets", min(times), "a Numba DP", theirs, 5
    )


def two_budgets(size: int = 200, items: int = 30) -> Iterator[Row]:
    rng = np.random.default_rng(0)
    decision = jw.Decision(labels=["no", "yes"], over=["item"], input="scores")
    rules = [f'sum(given.{name}[i] * (x[i] == "yes") for i in item) <= given.most_{name}' for name in ("cost", "time")]
    scores = {"x": rng.random((size, items, 2)) * [0, 1]}
    given = {name: rng.integers(1, 30, (size, items)) for name in ("cost", "time")}
    given |= {f"most_{name}": rng.integers(3 * items, 8 * items, size) for name in given}
    time, ours = timed(lambda: decoder_of(decision, *rules).decode(scores, given=given), 3)
    theirs, general = timed(lambda: decoder_of(decision, *rules, engine="ilp").decode(scores, given=given), 1)
    agree(ours.objective, general.objective, 1e-9)
    yield faster(f"{size} rows with two budgets of their own on {items} items", time, 'engine="ilp"', theirs, 10)


def few_children(words: int = 12, sentences: int = 10) -> Iterator[Row]:
    decision = jw.Decision(labels=range(words), over=["word"], input="scores")
    tree = "dependency_tree((x[d] == h for h in word for d in word), projective=True)"
    limit = jw.Rule(for_="h in word", then="sum(x[d] == h for d in word) <= 3")
    scores = {"x": np.random.default_rng(0).normal(size=(sentences, words, words))}
    time, ours = timed(partial(decoder_of(decision, tree, limit).decode, scores), 2)
    theirs, general = timed(partial(decoder_of(decision, tree, limit, engine="ilp").decode, scores), 1)
    agree(ours.objective, general.objective, 1e-9)
    case = f"{sentences} projective trees of {words} words, at most three children a head"
    yield faster(case, time, 'engine="ilp"', theirs, 4)


def at_a_limit(side: int = 16, seconds: float = 0.1) -> Iterator[Row]:
    decision = jw.Decision(labels=range(side), over=["row", "column"], input="scores")
    rules = [
        jw.Rule(for_="i in row", then="all_different(x[i, j] for j in column)"),
        jw.Rule(for_="j in column", then="all_different(x[i, j] for i in row)"),
    ]
    decoder = jw.Decoder(jw.Schema(decisions={"x": decision}, rules=rules), threads=1, time_limit=seconds)
    time, result = timed(partial(decoder.decode, {"x": np.random.default_rng(0).normal(size=(1, side, side, side))}), 2)
    figure = f"{result.status[0]}: objective {result.objective[0]:.0f}, gap {result.gap[0]:.0f}"
    case = f"a Latin square of {side}, at a limit of {seconds} s"
    yield Row(case, duration(time), "", figure, "a valid answer", result.status[0] != "unknown")


def own_spans(sentences: int = 20, spans: int = 40) -> Iterator[Row]:
    decision = jw.Decision(labels=["none", "A0", "A1", "A2", "A3", "AM"], over=["span"], input="scores")
    apart = 'no_overlap((x[s] != "none", given.start[s], given.end[s]) for s in span)'
    unique = jw.Rule(for_='role in ("A0", "A1", "A2", "A3")', then="sum(x[s] == role for s in span) <= 1")
    rng = np.random.default_rng(0)
    starts = rng.integers(25, size=(sentences, spans))
    scores = {"x": rng.normal(size=(sentences, spans, 6))}
    given = {"start": starts, "end": starts + rng.integers(1, 6, starts.shape)}

    def decode(engine: str) -> jw.Result:
        return decoder_of(decision, apart, unique, engine=engine).decode(scores, given=given)

    (time, ours), (theirs, general) = in_turns(partial(decode, "auto"), partial(decode, "ilp"), repeats=2)
    agree(ours.objective, general.objective, 1e-9)
    yield costs(f"{sentences} sentences with their own {spans} spans and unique roles", time, 'engine="ilp"', theirs, 2)


def next_best_sudokus(boost: float = 6) -> Iterator[Row]:
    rng = np.random.default_rng(0)
    scores = synthetic(rng, (3, 9, 9, 9), np.array([sudoku.solved_grid(rng) for _ in range(3)]), boost)
    decoder = jw.Decoder(sudoku.SCHEMA, threads=1)

    def by_pool(k: int) -> list[list[float]]:
        found = []
        for grid in log(scores):
            model = gurobi_model()
            x = model.addMVar((9, 9, 9), vtype=gp.GRB.BINARY)
            for axis in range(3):
                model.addConstr(x.sum(axis=axis) == 1)
            model.addConstr(x.reshape(3, 3, 3, 3, 9).sum(axis=3).sum(axis=1) == 1)
            model.setObjective((grid * x).sum(), gp.GRB.MAXIMIZE)
            model.Params.PoolSearchMode, model.Params.PoolSolutions = 2, k
            model.optimize()
            found.append([])
            for rank in range(k):
                model.Params.SolutionNumber = rank
                found[-1].append(model.PoolObjVal)
        return found

    time, result = timed(lambda: decoder.decode({"digit": scores}, margin=True), 2)
    theirs, pools = timed(lambda: by_pool(2), 1)
    agree(result.margin, -np.diff(pools)[:, 0], 1e-4)
    yield faster("a sudoku's margin", time / 3, "Gurobi's pool", theirs / 3, None)
    time, ranks = timed(lambda: decoder.top_k({"digit": scores}, 10), 1)
    theirs, pools = timed(lambda: by_pool(10), 1)
    agree([each.objective for each in ranks], pools)
    yield faster("a sudoku's ten best", time / 3, "Gurobi's pool", theirs / 3, None)


def two_spellings(frames: int = 1000, least: int = 10) -> Iterator[Row]:
    decision = jw.Decision(labels=range(4), over=["t"], input="scores")
    as_sum = jw.Rule(for_="i in t", then=f"sum(x[i + j] != x[i + j + 1] for j in range({least})) <= 1")
    implied = jw.Rule(for_=f"i in t, j in range(2, {least + 1})", if_="x[i] != x[i + 1]", then="x[i + j] == x[i + 1]")
    scores = {"x": np.random.default_rng(0).normal(size=(64, frames, 4))}
    turns = in_turns(*(lambda rule=rule: decoder_of(decision, rule).decode(scores) for rule in (as_sum, implied)))
    agree(*(result.objective for _, result in turns))
    quicker, slower = sorted(time for time, _ in turns)
    yield costs(
        "durations as a window's sum and as an implication, compiling included", slower, "the quicker", quicker, 3
    )


def rows() -> Iterator[Row]:
    structures = labelled_trees, few_children, own_spans, at_a_limit
    for cases in *structures, knapsacks, two_budgets, next_best_sudokus, two_spellings:
        yield from cases()
