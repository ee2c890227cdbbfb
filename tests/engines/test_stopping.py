"""Time limits, signals, and scores too large to add."""

import itertools
import math
import signal
import subprocess
import sys
import time

import numpy as np
import pytest
from conformance import seeds
from helpers import schema_of
from oracle import Oracle
from structured import Durations, Seats, Spans
from worlds import WORLDS

import jointwise as jw
from jointwise.analysis.learning import fit
from jointwise.analysis.learning.gold import read_with_gold
from jointwise.engines import local_search, planner
from jointwise.engines.beam.engine import Beams, BeamSolver
from jointwise.engines.ilp import engine as integer_program
from jointwise.engines.ilp import highs
from jointwise.engines.messages import search
from jointwise.engines.run import Run

CELLS = {"x": {"labels": list("abc"), "over": ["n"], "input": "scores"}}
ENTANGLED = schema_of(CELLS, {"for": "i in n, j in range(i)", "then": "x[i] != x[j]", "penalty": 0.3}, axes={"n": 5})
SCORES = {"x": np.random.default_rng(0).normal(size=(6, 5, 3))}
LARGEST = np.finfo(float).max


def test_compiling_gives_way_to_a_time_limit(monkeypatch):
    best = jw.Decoder(ENTANGLED, time_limit=60).decode(SCORES)
    monkeypatch.setattr(planner, "_LEAST_SECONDS", 0)
    hurried = jw.Decoder(ENTANGLED, time_limit=1e-9).decode(SCORES)
    assert (best._parts[0].engine, hurried._parts[0].engine) == ("compiled", "messages")
    assert (hurried.objective <= best.objective + 1e-9).all()


def test_the_ranks_of_an_example_share_its_time(monkeypatch):
    solves = itertools.count()
    monkeypatch.setattr(highs.Highs, "is_late", lambda *_: next(solves) > 6)
    (ranks,) = jw.Decoder(ENTANGLED, engine="ilp", time_limit=100).top_k({"x": SCORES["x"][:1]}, 50)
    *proven, last = ranks.status
    assert (set(proven), last) == ({"optimal"}, "unknown")


def test_a_fit_shares_an_examples_time_among_its_solves_and_reports_its_steps(monkeypatch):
    limits, steps, marginals = [], [], BeamSolver.marginals
    monkeypatch.setattr(BeamSolver, "marginals", lambda *a: limits.append(a[2].time_limit) or marginals(*a))
    searching = integer_program.IntegerProgram()
    monkeypatch.setattr(planner, "all_engines", lambda: [searching, Beams(searching.prepare)])
    decoder = jw.Decoder(schema_of(CELLS, "x[0] != x[1]"), time_limit=200)
    decoder._fit(read_with_gold(decoder._runtime, SCORES, {"x": [list("abcab")] * 6}, {}, "fit"), progress=steps.append)
    assert set(limits) == {10}
    assert sum(steps) == fit.STEPS


def test_a_long_kernel_is_told_to_stop():
    def endless(rows, stop):
        while len(rows) and not stop[0]:
            time.sleep(0.01)
        rows[:] = 1

    with Run(1, 0.05) as run:
        run.stoppable(1.0, endless, stopped := np.zeros(1))
    assert stopped[0]


DEAF = """
import ctypes, os, signal, sys, threading
from jointwise.app.cli import app

def deaf():
    threading.Timer(0.1, os.kill, (os.getpid(), int(sys.argv[1]))).start()
    library = ctypes.CDLL(None)
    lock = ctypes.create_string_buffer(64)
    library.pthread_mutex_lock(lock), library.pthread_mutex_lock(lock)

signal.signal(signal.SIGINT, signal.default_int_handler)
app.main = deaf
app.script()
"""


@pytest.mark.skipif(sys.platform != "linux", reason="it blocks in the C library")
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_ends_a_command_that_never_returns_to_python(number):
    assert subprocess.run([sys.executable, "-c", DEAF, str(int(number))], timeout=60).returncode == 128 + number


def test_the_case_that_used_to_hang(cli, shared):
    files = shared / "cases/hang.json", shared / "cases/hang.jsonl"
    assert (
        '"status": "optimal", "objective": -8.0714086'
        in cli("decode", *files, "--engine", "ilp", "--time-limit", 20)[1]
    )


@pytest.mark.parametrize("engine", ["auto", "compiled", "ilp"])
def test_huge_scores_are_right_or_refused(engine):
    labels = [str(label) for label in range(12 if engine == "auto" else 3)]
    decoder = jw.Decoder(schema_of({"x": CELLS["x"] | {"labels": labels}}, "all_different(x)"), engine=engine)

    def decode(diagonal, elsewhere):
        return decoder.decode({"x": np.where(np.eye(len(labels)), diagonal, elsewhere)[None]})

    assert decode(1, -LARGEST).objective[0] == len(labels)
    for diagonal, elsewhere in ((LARGEST, 0), (-0.9 * LARGEST, -LARGEST), (LARGEST, -LARGEST)):
        with pytest.raises(jw.InputError, match=r"row 0: scores beyond 1e\+300 overflow"):
            decode(diagonal, elsewhere)
    assert decode(-np.inf, np.where(np.arange(len(labels)), -np.inf, -LARGEST)).status[0] == "infeasible"


def tangled(*rules):
    loops = {"for": "i in n, j in range(i)", "where": "(i * i + j * 7) % 5 == 1"}
    return schema_of(CELLS, loops | {"then": "x[i] != x[j]", "penalty": 1}, *rules)


@pytest.mark.parametrize("checks", [0, 3, 12])
@pytest.mark.parametrize(
    ("engine", "rules"), [("auto", []), ("ilp", []), ("auto", ['sum(x[i] == "a" for i in n) <= 3'])]
)
def test_a_stopped_search_gives_a_valid_answer_and_a_true_finite_gap(engine, rules, checks, monkeypatch):
    scores = {"x": np.random.default_rng(0).normal(size=(1, 34, 3)) - np.array([2 * bool(rules), 0, 0])}
    decoder = jw.Decoder(tangled(*rules), engine=engine, threads=1, time_limit=1000)
    best = decoder.decode(scores)
    assert (best.status[0], best.gap[0]) == ("optimal", 0)
    assert best.labels["x"].tolist() == jw.Decoder(tangled(*rules), engine=engine).decode(scores).labels["x"].tolist()

    # The time runs out at one of the first looks that a search takes at the clock.
    looks = itertools.count()
    monkeypatch.setattr(highs.Highs, "is_late", lambda *_: next(looks) >= checks)
    monkeypatch.setattr(search.RegionSearch, "_is_late", lambda *_: next(looks) >= checks // 4)
    stopped = decoder.decode(scores)
    assert stopped.status[0] in ("optimal", "feasible")
    assert stopped.objective[0] - 1e-9 <= best.objective[0] <= stopped.objective[0] + stopped.gap[0] + 1e-9 < np.inf


AT_ONCE = 1e-9  # a limit that strikes before any search has begun


@pytest.mark.filterwarnings("ignore::jointwise.JointwiseWarning")
@pytest.mark.parametrize("kind", [*WORLDS, Seats, Spans, Durations])
def test_with_no_time_at_all_the_answer_is_valid_and_its_gap_true(kind, monkeypatch):
    monkeypatch.setattr(local_search, "_OVERTIME", 0.002)
    possible = found = 0
    for rng in seeds(0.2):
        world = kind(rng)
        schema, (record,) = world.schema([world.random_rule() for _ in range(2)]), world.records(1)
        oracle = Oracle(schema, record)
        best = oracle.best()
        result = jw.Decoder(jw.Schema.from_dict(schema), engine="ilp", time_limit=AT_ONCE).decode([record])
        possible += best > -math.inf
        if result.status[0] in ("optimal", "feasible"):
            found += 1
            assert oracle.score(oracle.answer_of(result, 0)) == pytest.approx(result.objective[0])
            assert result.objective[0] - 1e-8 <= best <= result.objective[0] + result.gap[0] + 1e-8 < math.inf
    assert found >= 0.8 * possible


def cells(labels, *over):
    return {"x": {"labels": list(range(labels)), "over": list(over), "input": "scores"}}


LATIN = [
    {"for": "i in n", "then": "all_different(x[i, j] for j in m)"},
    {"for": "j in m", "then": "all_different(x[i, j] for i in n)"},
]
ROSTER = [
    {"for": "j in m, shift in (1, 2)", "then": "sum(x[i, j] == shift for i in n) == 2"},
    {"for": "i in n", "then": "runs((x[i, j] for j in m), at_least=2)"},
]
ONE_CHILD = [
    "dependency_tree(x[d] == h for h in n for d in n)",
    {"for": "h in n", "then": "sum(x[d] == h for d in n if d != h) <= 1"},
]
COLOURING = [{"for": "i in n, j in range(i)", "where": "(i * i + j * 7) % 11 == 1", "then": "x[i] != x[j]"}]


@pytest.mark.parametrize(
    ("decisions", "rules", "shape"),
    [
        (cells(6, "n", "m"), LATIN, (6, 6, 6)),
        (cells(3, "n", "m"), ROSTER, (6, 8, 3)),
        (cells(14, "n"), ONE_CHILD, (14, 14)),
        (cells(5, "n"), COLOURING, (40, 5)),
    ],
)
def test_a_limit_under_hard_rules_leaves_a_good_valid_answer(decisions, rules, shape, monkeypatch):
    monkeypatch.setattr(planner, "_LEAST_SECONDS", 0)
    schema, scores = schema_of(decisions, *rules), {"x": np.random.default_rng(0).normal(size=(1, *shape))}
    best = jw.Decoder(schema, engine="ilp").decode(scores).objective[0]
    stopped = jw.Decoder(schema, time_limit=AT_ONCE).decode(scores)
    assert stopped.status[0] == "feasible"
    assert 0.7 * best < stopped.objective[0] <= best + 1e-9 <= stopped.objective[0] + stopped.gap[0] + 2e-9 < np.inf


@pytest.mark.parametrize(("weight", "most"), [("1", 110), ("given.cost[r]", 550)])
def test_rows_that_share_capacities_have_a_valid_answer_at_a_limit(weight, most):
    rng = np.random.default_rng(0)
    rule = {"across": "all", "for": "k in range(3)", "then": f"sum({weight} * (x[r] == k) for r in rows) <= {most}"}
    schema, scores = schema_of(cells(3), rule), {"x": rng.normal(size=(300, 3)) + np.array([2, 0, 0])}
    extras = {} if weight == "1" else {"given": {"cost": rng.integers(1, 10, 300)}}
    best, stopped = (jw.Decoder(schema, time_limit=each).decode(scores, **extras) for each in (None, AT_ONCE))
    assert set(stopped.status) <= {"optimal", "feasible"}
    assert stopped.objective.sum() - 1e-9 <= best.objective.sum() <= stopped.objective.sum() + stopped.gap[0] + 1e-9
