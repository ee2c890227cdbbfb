"""Other solvers read an exported program, and find the decoder's optimum."""

import random
import re
import subprocess
import sys

import highspy
import numpy as np
import pytest
from helpers import schema_of
from worlds import WORLDS

import jointwise as jw

pytestmark = pytest.mark.filterwarnings("ignore::jointwise.JointwiseWarning")


def with_highs(path):
    highs = highspy.Highs()
    highs.setOptionValue("output_flag", False)
    highs.setOptionValue("threads", 2)  # another number than jointwise uses, which must not get in the way
    highs.setOptionValue("mip_rel_gap", 0)
    highs.readModel(str(path))
    highs.run()
    return highs.getObjectiveValue() if highs.getModelStatus().name == "kOptimal" else np.nan


def with_gurobi(path):
    gurobi = pytest.importorskip("gurobipy")
    with gurobi.Env(params={"OutputFlag": 0, "MIPGap": 0}) as env, gurobi.read(str(path), env) as model:
        model.optimize()
        return model.ObjVal if model.Status == gurobi.GRB.OPTIMAL else np.nan


def with_glpk(path):
    glpk = pytest.importorskip("swiglpk", exc_type=ImportError)
    glpk.glp_term_out(glpk.GLP_OFF)
    model, options = glpk.glp_create_prob(), glpk.glp_iocp()
    if path.suffix == ".lp":
        assert glpk.glp_read_lp(model, None, str(path)) == 0
    else:
        assert glpk.glp_read_mps(model, glpk.GLP_MPS_FILE, None, str(path)) == 0
    glpk.glp_init_iocp(options)
    options.presolve = glpk.GLP_ON
    glpk.glp_intopt(model, options)
    return glpk.glp_mip_obj_val(model) if glpk.glp_mip_status(model) == glpk.GLP_OPT else np.nan


def with_cbc(path):
    command = [pytest.importorskip("cbcbox").cbc_bin_path(), path, "-solve", "-solu", path.with_suffix(".txt")]
    log = subprocess.run(command, capture_output=True, text=True, errors="replace", check=True).stdout
    assert not re.search("(?i)invalid|error[^s]|bad image", log), log
    verdict = path.with_suffix(".txt").read_text().splitlines()[0]
    return float(verdict.split()[-1]) if verdict.startswith("Optimal") else np.nan


def assert_same_optimum(solve, decoder, scores, path, example=0):
    decoder.export(scores, path, example=example)
    optimum = solve(path) * (-1 if path.suffix == ".mps" else 1)
    assert optimum == pytest.approx(decoder.decode(scores).objective[example], abs=1e-6, nan_ok=True), path.read_text()


every_reader = pytest.mark.parametrize("solve", [with_highs, with_gurobi, with_glpk, with_cbc])
every_format = pytest.mark.parametrize("suffix", [".lp", ".mps"])


@every_reader
@every_format
@pytest.mark.filterwarnings("ignore:builtin type .* has no __module__:DeprecationWarning")
def test_names_are_legal_and_can_be_traced(tmp_path, suffix, solve):
    decisions = {
        "head": {"labels": range(4), "over": ["word"], "input": "logits"},
        "7 up": {"labels": ["é", "猫", "犬\nEnd", "x" * 300], "input": "logits"},
        "end": {"labels": ["no", "yes"], "input": "logits"},
    }
    rules = [
        {"name": "a tree", "then": "dependency_tree(head[d] == h for h in word for d in word)"},
        {"name": "near", "for": "d in word", "then": 'head[d] != 0 or `7 up` == "é"', "penalty": 0.1},
        {"name": "bounds", "then": '1 <= sum(head[d] == 1 for d in word) + (end == "yes") <= 2'},
        {"name": "constant", "then": "sum(head[d] == 2 for d in word) >= 9", "penalty": 0.3, "per": "unit"},
    ]
    decoder = jw.Decoder(schema_of(decisions, *rules, factors={"pair": {"between": "head[0], `7 up`"}}))
    shapes = {"head": (3, 4, 4), "7 up": (3, 4), "end": (3, 2), "pair": (4, 4)}
    scores = {name: np.random.default_rng(0).normal(size=shape) for name, shape in shapes.items()}
    assert_same_optimum(solve, decoder, scores, path := tmp_path / f"model{suffix}", example=2)
    text = path.read_text(encoding="utf-8")
    assert all(name in text for name in ("head(2).3", "near(1).broken", "a_tree", "head(0).one_label"))
    assert '_7_up._#2 is "7 up = 猫"' in text


@every_reader
@every_format
@pytest.mark.filterwarnings("ignore:builtin type .* has no __module__:DeprecationWarning")
def test_random_schemas(tmp_path, suffix, solve):
    for seed in range(18):
        world = WORLDS[seed % len(WORLDS)](random.Random(seed))
        rules = [world.rule(world.formula(0), form) for form in ("conditional", "soft")]
        decoder = jw.Decoder(jw.Schema.from_dict(world.schema(rules)))
        assert_same_optimum(solve, decoder, world.records(1), tmp_path / f"model{suffix}")


@pytest.mark.skipif(sys.platform == "win32", reason="sets a POSIX limit")
def test_a_failed_write_keeps_the_old_file(cli, job, tmp_path):
    import resource

    (path := tmp_path / "old.lp").write_text("old")
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (100, limits[1]))
    try:
        status, _, message = cli("export", *job, "--id", "007", "-o", path)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert (status, path.read_text(), "cannot write" in message) == (2, "old", True)
