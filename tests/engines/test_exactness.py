"""Both engines against brute force, on random schemas."""

import itertools
import math
import random
import threading
from contextlib import ExitStack
from unittest import mock

import numpy as np
import pytest
from hypothesis import given, settings
from oracle import Oracle
from worlds import FORMS, WEIGHTINGS, WORLDS, randoms

import jointwise as jw
from jointwise.engines.compiled import lowering, plan
from jointwise.engines.ilp import engine as ilp
from jointwise.engines.ilp import relaxation, search
from jointwise.ground import grounder, interpret
from jointwise.ground.problem import INFEASIBLE, OPTIMAL

pytestmark = pytest.mark.filterwarnings("ignore::jointwise.JointwiseWarning")


def as_if_large():
    """Send small problems down the paths that large ones take: helpers, lazy rules, the MIP, bulk grounding."""
    patches = ExitStack()
    patches.enter_context(mock.patch.dict(lowering._DENSE_CELLS, {2: 6, 3: 0}))
    patches.enter_context(mock.patch.object(lowering, "_WORTH_COMPRESSING", 0))
    patches.enter_context(mock.patch.object(search, "_SMALL", 0))
    patches.enter_context(mock.patch.object(relaxation, "_MOST_BRANCHES", 0))
    patches.enter_context(mock.patch.object(grounder, "_WORTH_SORTING", 1))
    patches.enter_context(mock.patch.object(interpret, "_LONG", 0))
    return patches


def assert_exact(schema, records, rng):
    weighting = rng.choice(WEIGHTINGS)
    accuracy = {name: rng.random() for name in schema["decisions"]} if "accuracy" in weighting else None
    oracles = [Oracle(schema, record, weighting, accuracy) for record in records]
    bests = [oracle.best() for oracle in oracles]
    for engine in ("compiled", "ilp"):
        decoder = jw.Decoder(jw.Schema.from_dict(schema), weighting=weighting, accuracy=accuracy, engine=engine)
        with as_if_large() if rng.random() < 0.4 else ExitStack():
            result = decoder.decode(records)
            alone = decoder.decode(records[-1:])
        for row, (oracle, best) in enumerate(zip(oracles, bests, strict=True)):
            context = engine, weighting, schema, records[row]
            assert result.status[row] == ("infeasible" if best == -math.inf else "optimal"), context
            if best > -math.inf:
                answer = oracle.answer_of(result, row)
                assert oracle.score(answer) == pytest.approx(best, rel=1e-9, abs=1e-8), context
                assert result.objective[row] == pytest.approx(best, rel=1e-8, abs=1e-8), context
                assert sum(broken.cost for broken in result.broken[row]) == pytest.approx(oracle.penalty(answer))
        assert all(result.labels[name][-1] == alone.labels[name][0] for name in schema["decisions"])


@pytest.mark.parametrize("kind", WORLDS)
@given(rng=randoms)
def test_random_rules(kind, rng):
    world = kind(rng)
    schema = world.schema([world.random_rule() for _ in range(rng.randint(1, 3))])
    assert_exact(schema, world.records(4), rng)


CONSTRUCTS = [(kind, number) for kind in WORLDS for number in range(len(kind(random.Random(0)).atoms()))]


@pytest.mark.parametrize(("kind", "construct"), CONSTRUCTS)
@settings(max_examples=max(settings().max_examples // 15, 2))
@given(rng=randoms)
def test_every_construct_in_every_form(kind, construct, rng):
    for form in FORMS:
        world = kind(rng)
        assert_exact(world.schema([world.rule(world.atoms()[construct], form)]), world.records(3), rng)


def one_shape(kind, rng):
    """A random schema's problem for one record, and each of its answers with its penalty."""
    world = kind(rng)
    world.extra.pop("factors", None)
    schema, record = world.schema([world.random_rule() for _ in range(2)]), world.record()
    runtime = jw.Decoder(jw.Schema.from_dict(schema), engine="compiled")._runtime
    (group,) = runtime.read([record], {}).groups
    oracle = Oracle(schema, record)
    return runtime, group, [(answer, oracle.penalty(answer)) for answer in oracle.answers()]


@pytest.mark.parametrize("kind", WORLDS)
@given(rng=randoms)
def test_a_plan_counts_each_valid_answer_once(kind, rng):
    runtime, group, answers = one_shape(kind, rng)
    with as_if_large() if rng.random() < 0.5 else ExitStack():
        compiled = runtime.planner.prepare(group.shape).plan
    slots = np.ones(compiled.slots)
    slots[len(compiled.columns) :][: len(compiled.constants)] = np.exp(compiled.constants)
    for count, starts_at, indexes_at, width, terms_at, base in compiled.steps if compiled.feasible else ():
        starts = compiled.starts[starts_at : starts_at + count + 1]
        indexes = compiled.indexes[indexes_at : indexes_at + starts[-1] * width].reshape(-1, width)
        products = slots[indexes + compiled.terms[terms_at : terms_at + width, 0]].prod(axis=1)
        slots[base : base + count] = np.add.reduceat(products, starts[:-1])
    total = slots[compiled.steps[compiled.roots, plan.BASE]].prod() if compiled.feasible else 0
    assert total == pytest.approx(
        sum(math.exp(-penalty) for _, penalty in answers if penalty is not None), rel=1e-9, abs=0
    )


@pytest.mark.parametrize("kind", WORLDS)
@settings(max_examples=settings().max_examples // 2)
@given(rng=randoms)
def test_the_integer_program_admits_exactly_the_valid_answers(kind, rng):
    runtime, group, answers = one_shape(kind, rng)
    prepared = runtime.planner.unplanned(group.shape)
    problem, program = prepared.problem, prepared.program
    names = {
        name: group.labels[name][0].names if name in group.labels else layout.labels
        for name, layout in problem.layouts.items()
    }

    def code(answer):
        """In the order of the variables, where a multi-label decision's follow its labels."""
        order = {name: at for at, name in enumerate(names)}
        cells = sorted(
            answer,
            key=lambda key: (order[key[0]], [names[key[0]].index(i) if isinstance(i, str) else i for i in key[1:]]),
        )
        return np.array(
            [answer[key] if isinstance(answer[key], bool) else names[key[0]].index(answer[key]) for key in cells], int
        )

    def solve_each():
        solver = ilp.Session(None, lambda: False).solver
        for answer, _ in sample:
            losses = np.full(problem.starts[-1], np.inf)
            losses[problem.starts[:-1] + code(answer)] = 0
            everything = np.ones(program.first_factor_unit - program.variables, bool)
            statuses.append(search.Search(program, solver, losses, code(answer), None).run(everything))

    sample, statuses = rng.sample(answers, min(len(answers), 60)), []
    worker = threading.Thread(target=solve_each)
    worker.start()
    worker.join()
    assert statuses == [INFEASIBLE if penalty is None else OPTIMAL for _, penalty in sample]


@given(rng=randoms)
def test_random_hierarchies_in_float32(rng):
    """Several parents, short branches and both kinds of stop, against a walk over the paths."""
    levels = [[f"{depth}.{at}" for at in range(rng.randint(1, 9))] for depth in range(rng.randint(1, 4))]
    edges = [{"parent": "", "child": top} for top in levels[0]]
    for upper, lower in itertools.pairwise(levels):
        edges += [{"parent": rng.choice(upper), "child": child} for child in lower for _ in range(rng.randint(1, 2))]
    stop = rng.choice(["leaf", "anywhere"])
    schema = jw.Schema(hierarchy=jw.Hierarchy(edges=edges, stop=stop))

    def below(label):
        children = {edge["child"] for edge in edges if edge["parent"] == label}
        return children | {"None"} if stop == "anywhere" or not children else children

    paths = [(top,) for top in levels[0]]
    for _ in levels[1:]:
        paths = [(*path, child) for path in paths for child in below(path[-1])]
    generator = np.random.default_rng(rng.getrandbits(32))
    scores = {
        name: generator.dirichlet([0.3] * len(schema.labels(name)), 37).astype(np.float32) for name in schema.decisions
    }
    assert [set(schema.labels(name)) for name in scores] == [set(labels) for labels in zip(*paths, strict=True)]
    totals = np.array(
        [
            sum(
                np.log(np.maximum(scores[name][:, schema.labels(name).index(label)], 1e-12), dtype=float)
                for name, label in zip(scores, path, strict=True)
            )
            for path in paths
        ]
    )
    for engine in ("compiled", "ilp"):
        result = jw.Decoder(schema, engine=engine).decode(scores)
        chosen = [paths.index(path) for path in zip(*result.labels.values(), strict=True)]
        np.testing.assert_allclose(totals[chosen, range(37)], totals.max(axis=0), rtol=1e-6, atol=1e-6)
        np.testing.assert_allclose(result.objective, totals.max(axis=0), rtol=1e-6, atol=1e-6)
