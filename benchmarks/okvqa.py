"""200,000 rows of synthetic float32 scores over the real OK-VQA tree (503 labels on four levels)."""

import tracemalloc
from collections.abc import Iterator

import gurobipy as gp
import numpy as np
from data_sets import okvqa_paths, schema_of
from measure import Row, agree, costs, faster, log, synthetic, timed
from peers import gurobi_model, solve_kept

import jointwise as jw

ROWS, GUROBI_ROWS = 200_000, 500


def numpy_over_paths(levels: list[np.ndarray], paths: np.ndarray) -> np.ndarray:
    """In chunks that stay in the cache."""
    best = np.empty(ROWS, int)
    for start in range(0, ROWS, 256):
        totals = levels[0][start : start + 256].take(paths[:, 0], axis=1)
        for level, column in zip(levels[1:], paths.T[1:], strict=True):
            totals += level[start : start + 256].take(column, axis=1)
        best[start : start + 256] = totals.argmax(axis=1)
    return paths[best]


def tree_model(sizes: list[int], paths: np.ndarray) -> tuple[gp.Model, list[gp.Var]]:
    """One label a level, and a parent equals the sum of its children. The LP of this model is integral."""
    model = gurobi_model()
    levels = [list(model.addVars(size, vtype=gp.GRB.BINARY).values()) for size in sizes]
    for level in levels:
        model.addConstr(gp.quicksum(level) == 1)
    for depth in range(1, len(sizes)):
        for parent in np.unique(paths[:, depth - 1]):
            below = set(paths[paths[:, depth - 1] == parent, depth]) - {sizes[depth] - 1}
            if below:
                model.addConstr(levels[depth - 1][parent] == gp.quicksum(levels[depth][child] for child in below))
    return model, [variable for level in levels for variable in level]


def rows() -> Iterator[Row]:
    schema, rng = schema_of("okvqa"), np.random.default_rng(0)
    paths = okvqa_paths(schema)
    truth = paths[rng.integers(len(paths), size=ROWS)]
    scores = {
        n: synthetic(rng, (ROWS, len(schema.labels(n))), truth[:, at], 5) for at, n in enumerate(schema.decisions)
    }
    levels = list(scores.values())

    def decode(decoder: jw.Decoder, batch: dict[str, np.ndarray]) -> jw.Result:
        result = decoder.decode(batch)
        assert result.codes
        return result

    raw, logged = (jw.Decoder(schema, weighting=weighting, threads=1) for weighting in ("raw", "log"))
    argmax_time, _ = timed(lambda: [level.argmax(axis=1) for level in levels], 7)
    raw_time, result = timed(lambda: decode(raw, scores), 7)
    log_time, log_result = timed(lambda: decode(logged, scores), 7)
    numpy_time, by_paths = timed(lambda: numpy_over_paths(levels, paths))
    agree(result.objective, sum(level[np.arange(ROWS), codes] for level, codes in zip(levels, by_paths.T, strict=True)))

    model, variables = tree_model([level.shape[1] for level in levels], paths)
    sample = np.hstack([level[:GUROBI_ROWS] for level in levels])
    gurobi_time, objectives = timed(lambda: [solve_kept(model, variables, row) for row in sample], 3)
    agree(result.objective[:GUROBI_ROWS], objectives)
    agree(log_result.objective[:GUROBI_ROWS], [solve_kept(model, variables, row) for row in log(sample)])
    gurobi_time /= GUROBI_ROWS

    yield faster("okvqa, `raw`, a row", raw_time / ROWS, "kept Gurobi model", gurobi_time, 1000)
    yield costs("okvqa, `raw`, a row", raw_time / ROWS, "NumPy argmax", argmax_time / ROWS, 1.5)
    yield costs("okvqa, `log`, a row", log_time / ROWS, "NumPy argmax", argmax_time / ROWS, 1.5)
    yield faster("okvqa, `raw`, a row", raw_time / ROWS, "NumPy over all paths", numpy_time / ROWS, 4)
    for weighting, one_thread in (("raw", raw_time), ("log", log_time)):
        both = jw.Decoder(schema, weighting=weighting, threads=2)
        two_time, _ = timed(lambda both=both: decode(both, scores), 7)
        yield faster(f"okvqa, `{weighting}`, two threads", two_time / ROWS, "one thread", one_thread / ROWS, 1.6)

    singles = [{name: level[row : row + 1] for name, level in scores.items()} for row in range(GUROBI_ROWS)]
    single_time, _ = timed(lambda: [decode(raw, single) for single in singles])
    yield faster("okvqa, a call with one row", single_time / GUROBI_ROWS, "kept Gurobi model", gurobi_time, 5)

    tracemalloc.start()
    kept = decode(logged, scores)
    held, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    extra = (peak - held) / 1e6
    yield Row(
        f"okvqa, memory beyond input and result, {len(kept):,} rows",
        f"{extra:.1f} MB",
        "",
        "",
        "under 100 MB",
        extra < 100,
    )
