"""The general engines against brute force, on random schemas."""

import itertools
import random
from contextlib import ExitStack
from unittest import mock

import numpy as np
import pytest
from conformance import Conformance, seeds
from hypothesis import given
from worlds import FORMS, WORLDS, randoms

import jointwise as jw
from jointwise.engines.compiled import lowering, plan, sweep
from jointwise.engines.compiled.engine import Compiled
from jointwise.engines.ilp import encoding, relaxation, search
from jointwise.engines.ilp.engine import IntegerProgram
from jointwise.ground import grounder, interpret, joins, values

pytestmark = pytest.mark.filterwarnings("ignore::jointwise.JointwiseWarning")
CONSTRUCTS = [(kind, number) for kind in WORLDS for number in range(len(kind(random.Random(0)).atoms()))]


def as_if_large():
    """Send small problems down the paths that large ones take: helpers, lazy rules, the MIP, bulk grounding."""
    patches = ExitStack()
    patches.enter_context(mock.patch.dict(lowering._DENSE_CELLS, {2: 6, 3: 0}))
    patches.enter_context(mock.patch.object(lowering, "_WORTH_COMPRESSING", 0))
    patches.enter_context(mock.patch.object(search, "_SMALL", 0))
    patches.enter_context(mock.patch.object(relaxation, "_MOST_BRANCHES", 0))
    patches.enter_context(mock.patch.object(grounder, "_WORTH_SORTING", 1))
    patches.enter_context(mock.patch.object(interpret, "_LONG", 0))
    patches.enter_context(mock.patch.object(joins, "_WORTH_INDEXING", 0))
    patches.enter_context(mock.patch.object(values, "_WORTH_A_TABLE", 0))
    patches.enter_context(mock.patch.object(sweep, "_TABULATED", 0))
    patches.enter_context(mock.patch.object(encoding, "_LONG_TABLE", 0))
    return patches


class General(Conformance):
    """An engine that takes every rule."""

    def setting(self, rng):
        return as_if_large() if rng.random() < 0.4 else ExitStack()

    @pytest.mark.parametrize(("kind", "construct"), CONSTRUCTS)
    def test_every_construct_in_every_form(self, kind, construct):
        for rng in seeds(1 / 15):
            for form in FORMS:
                world = kind(rng)
                self.assert_exact(world.schema([world.rule(world.atoms()[construct], form)]), world.records(3), rng)


class TestCompiled(General):
    def engine(self, rng):
        return Compiled()


class TestSweep(Conformance):
    """The compiled engine, when it takes all the hard rules as one diagram."""

    def engine(self, rng):
        return Compiled()

    def setting(self, rng):
        def swept(compiler, problem, headroom):
            return compiler._by_sweep(problem, headroom, 10**9) or compiler._by_tables(problem, headroom, 10**9)

        patches = as_if_large() if rng.random() < 0.5 else ExitStack()
        patches.enter_context(mock.patch.object(plan.Compiler, "compile", swept))
        return patches


class TestIntegerProgram(General):
    def engine(self, rng):
        return IntegerProgram()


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
