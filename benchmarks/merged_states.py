"""Rules that compile only once equivalent states are merged, and equality filters as joins."""

import datetime
import warnings
from collections.abc import Iterator

import numba
import numpy as np
from data_sets import road_clauses, road_schema
from measure import SHARED, Row, agree, costs, duration, faster, timed, with_one_more
from scipy.optimize import Bounds, LinearConstraint, milp

import jointwise as jw

FRAMES, STATES, LEAST, MOST = 1000, 4, 10, 40
# The last run may be cut short, and so may the first, in both spellings.
AS_RUNS = [f"runs(s, at_least={LEAST}, at_most={MOST}, open_ends=True)"]
IN_PLAIN_RULES = [
    jw.Rule(for_=f"i in t, j in range(2, {LEAST} + 1)", if_="s[i] != s[i + 1]", then="s[i + j] == s[i + 1]"),
    f"in_every_window((s[i] != s[i + 1] for i in t), size={MOST}, at_least=1)",
]


@numba.njit
def durations(logs: np.ndarray, least: int, most: int) -> tuple[np.ndarray, np.ndarray]:
    """Semi-Markov Viterbi on running sums, with its paths."""
    examples, frames, states = logs.shape
    totals, paths = np.empty(examples), np.empty((examples, frames), np.int32)
    sums, entered = np.zeros((states, frames + 1)), np.zeros((states, frames + 1))
    began, came_from = np.zeros((states, frames + 1), np.int32), np.zeros((states, frames + 1), np.int32)
    ended = np.empty(states)
    for example in range(examples):
        for t in range(1, frames + 1):
            for state in range(states):
                sums[state, t] = sums[state, t - 1] + logs[example, t - 1, state]
                best, where = (0.0 if t <= most else -np.inf), 0
                for start in range(max(t - most, 1), t if t == frames else t - least + 1):
                    if entered[state, start] > best:
                        best, where = entered[state, start], start
                ended[state], began[state, t] = best + sums[state, t], where
            for state in range(states):
                best, where = -np.inf, 0
                for other in range(states):
                    if other != state and ended[other] > best:
                        best, where = ended[other], other
                entered[state, t], came_from[state, t] = best - sums[state, t], where
        totals[example], state, t = ended.max(), ended.argmax(), frames
        while t:
            start = began[state, t]
            paths[example, start:t] = state
            state, t = came_from[state, start], start
    return totals, paths


def duration_rows() -> Iterator[Row]:
    logs = np.log(np.random.default_rng(1).dirichlet(np.ones(STATES), (64, FRAMES))).astype(np.float32)
    for spelling, rules in (("`runs`", AS_RUNS), ("plain rules", IN_PLAIN_RULES)):
        decisions = {"s": jw.Decision(labels=range(STATES), over=["t"], input="scores")}
        decoder = jw.Decoder(jw.Schema(decisions=decisions, rules=rules), threads=1)
        case = f"durations of {LEAST} to {MOST} on {FRAMES:,} frames, as {spelling}"
        first, _ = timed(lambda decoder=decoder: decoder.decode({"s": logs[:1]}), 1)
        for calls, batches in (("in one call", [logs]), ("one a call", np.split(logs, len(logs)))):
            ours, results = timed(lambda d=decoder, batches=batches: [d.decode({"s": each}) for each in batches], 9)
            theirs, found = timed(lambda batches=batches: [durations(each, LEAST, MOST) for each in batches], 9)
            agree([result.objective for result in results], [totals for totals, _ in found])
            yield costs(f"{case}, 64 {calls}", ours, "a Numba DP", theirs, 2)
        alike = jw.Schema(decisions=decisions, rules=[*rules, "s[0] == s[1] or s[1] == s[2]"])
        yield with_one_more(decoder, jw.Decoder(alike, threads=1), {"s": logs})
        yield Row(f"{case}, the first call", duration(first), "", "", "", None)


def clause_rows() -> Iterator[Row]:
    clauses, decoder = road_clauses(), jw.Decoder(road_schema(), threads=1)
    logits = np.random.default_rng(0).normal(-2, 2, (20_000, 41)).astype(np.float32)
    matrix = np.zeros((len(clauses), 41))
    for row, clause in zip(matrix, clauses, strict=True):
        row[np.abs(clause) - 1] = np.sign(clause)
    rows = LinearConstraint(matrix, 1 - (matrix < 0).sum(axis=1))

    def highs() -> list[float]:
        options = {"constraints": rows, "integrality": 1, "bounds": Bounds(0, 1), "options": {"mip_rel_gap": 0}}
        return [-milp(-row, **options).fun for row in logits[:100]]

    theirs, totals = timed(highs, 1)
    ours, codes = timed(lambda: decoder.decode({"x": logits}).codes["x"])
    agree((codes * logits)[:100].sum(axis=1), totals)
    yield faster("ROAD-R's 243 clauses, a row", ours / len(logits), "HiGHS", theirs / 100, 200)
    with warnings.catch_warnings(action="ignore", category=jw.JointwiseWarning):  # it advises `reconcile`
        ours, _ = timed(lambda: decoder.marginals({"x": logits}))
    yield faster("the same, with marginals", ours / len(logits), "HiGHS's best answer", theirs / 100, 200)


def table_row() -> Row:
    days = [f"{datetime.date(1950, 1, 1) + datetime.timedelta(day):%Y%m%d}" for day in range(36_525)]
    names = [f"d{at}" for at in range(8)]
    scores = dict(zip(names, np.random.default_rng(0).dirichlet(np.ones(10), (8, 1000)), strict=True))

    def from_the_start() -> jw.Result:
        schema = jw.Schema(
            decisions={name: jw.Decision(labels=range(10)) for name in names},
            tables={"dates": dict(zip(names, zip(*days, strict=True), strict=True))},
            rules=[f"({', '.join(names)}) in dates"],
        )
        return jw.Decoder(schema, threads=1).decode(scores)

    digits = np.array([list(day) for day in days], int)
    ours, result = timed(from_the_start, 2)
    theirs, totals = timed(
        lambda: sum(np.log(scores[n])[:, digits[:, at]] for at, n in enumerate(names)).max(axis=1), 1
    )
    agree(result.objective, totals)
    return faster("8 digits among 36,525 dates, 1,000 rows, from loading", ours, "NumPy on every date", theirs, None)


def join_row() -> Row:
    def grounding(pairs: int) -> float:
        table = {"id": range(pairs), "left": np.random.default_rng(0).integers(0, pairs // 4, pairs)}
        schema = jw.Schema(
            decisions={"m": jw.Decision(labels={"column": "pairs.id"}, kind="multi-label")},
            tables={"pairs": table, "records": {"id": range(pairs // 4)}},
            rules=[jw.Rule(for_="r in records", then="sum(m[p.id] for p in pairs if p.left == r.id) <= 1")],
        )
        scores = {"m": np.full((1, pairs), 0.1)}
        return timed(lambda: jw.Decoder(schema, threads=1, engine="ilp").decode(scores), 2)[0]

    return costs(
        "an equality filter over 40,000 pairs, a first call", grounding(40_000), "10,000", grounding(10_000), 6
    )


def rows() -> Iterator[Row]:
    yield from duration_rows()
    if (SHARED / "data").is_dir():
        yield from clause_rows()
    yield table_row()
    yield join_row()
