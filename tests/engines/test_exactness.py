"""The general engines against brute force, on random schemas."""

import itertools
import random

import numpy as np
import pytest
from conformance import Conformance, seeds
from hypothesis import given
from worlds import FORMS, WORLDS, Candidates, randoms

import jointwise as jw
from jointwise.engines.compiled.engine import Compiled
from jointwise.engines.compiled.lowering import Tabling
from jointwise.engines.ilp.engine import IntegerProgram
from jointwise.engines.ilp.program import Tactics

pytestmark = pytest.mark.filterwarnings("ignore::jointwise.JointwiseWarning")
CONSTRUCTS = [(kind, number) for kind in WORLDS for number in range(len(kind(random.Random(0)).atoms()))]

# These send small problems down the paths that large ones take: helpers, diagrams, lazy rules and the MIP solver.
FEW_TABLES = Tabling(of_two=6, of_three=0, in_a_sweep=0, uncompressed=0)
NO_SHORTCUTS = Tactics(small=0, most_branches=0, long_table=0)


class General(Conformance):
    """An engine that takes every rule."""

    def test_per_cell_labels(self):
        for rng in seeds():
            schema, world = self.case(Candidates, rng)
            self.assert_exact(schema, world.records(3), rng)

    @pytest.mark.parametrize(("kind", "construct"), CONSTRUCTS)
    def test_every_construct_in_every_form(self, kind, construct):
        for rng in seeds(1 / 15):
            for form in FORMS:
                world = kind(rng)
                self.assert_exact(world.schema([world.rule(world.atoms()[construct], form)]), world.records(3), rng)


class TestCompiled(General):
    def engine(self, rng):
        return Compiled(FEW_TABLES if rng.random() < 0.4 else None)


class TestSweep(Conformance):
    """The compiled engine, when it takes all the hard rules as one diagram."""

    def engine(self, rng):
        return Compiled(FEW_TABLES if rng.random() < 0.5 else None, prefers_sweep=True)


class TestIntegerProgram(General):
    def engine(self, rng):
        return IntegerProgram(NO_SHORTCUTS if rng.random() < 0.4 else None)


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
