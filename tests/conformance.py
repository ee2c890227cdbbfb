"""What every engine must do, judged by brute force. An engine's tests inherit `Conformance`."""

import functools
import json
import math
import random

import numpy as np
import pytest
from hypothesis import settings
from oracle import Oracle
from worlds import WEIGHTINGS, WORLDS

import jointwise as jw
from jointwise.engines.ilp.engine import IntegerProgram
from jointwise.engines.planner import Planner
from jointwise.engines.run import Run
from jointwise.engines.scores import pinned
from jointwise.ground.frame import Bulk
from jointwise.ground.problem import INFEASIBLE, OPTIMAL


def seeds(share=1.0):
    """Generators for this share of the usual number of trials. They are the same for every engine."""
    first = 0 if settings().derandomize else random.getrandbits(32)
    return [random.Random(first + at) for at in range(max(int(settings().max_examples * share), 2))]


class Eager:
    """Wins whatever the engine can take, and counts it."""

    def __init__(self, engine):
        self.name, self._engine, self.taken = engine.name, engine, 0

    def __getattr__(self, name):
        return getattr(self._engine, name)

    def bid(self, part, query):
        return None if self._engine.bid(part, query) is None else 0.0

    def prepare(self, part, query):
        solver = self._engine.prepare(part, query._replace(examples=60_000))
        self.taken += 1
        return solver


@functools.lru_cache(maxsize=100_000)
def best_objective(case):
    """Brute force is most of a trial's time, so the engines share it."""
    return Oracle(*json.loads(case)).best()


class Conformance:
    """A specialist names the `worlds` that it suits, or overrides `case`. What it declines goes to the ILP."""

    worlds = WORLDS
    pytestmark = pytest.mark.filterwarnings("ignore::jointwise.JointwiseWarning")

    def engine(self, rng):
        raise NotImplementedError

    def case(self, kind, rng):
        """A schema, and its world."""
        world = kind(rng)
        return world.schema([world.random_rule() for _ in range(rng.randint(1, 3))]), world

    def pytest_generate_tests(self, metafunc):
        if "world_kind" in metafunc.fixturenames:
            metafunc.parametrize("world_kind", self.worlds)

    def decoder(self, schema, rng, **options):
        decoder, engine = jw.Decoder(jw.Schema.from_dict(schema), **options), Eager(self.engine(rng))
        bulk = Bulk(1, 0, 0, 0) if rng.random() < 0.4 else None  # small problems then take the paths of large ones
        decoder._runtime.planner = Planner(decoder._runtime.model, "auto", {}, [engine, IntegerProgram()], bulk=bulk)
        return decoder, engine

    def assert_exact(self, schema, records, rng):
        """Return how many problems the engine took."""
        weighting = rng.choice(WEIGHTINGS)
        accuracy = {name: rng.random() for name in schema["decisions"]} if "accuracy" in weighting else None
        apart = random.Random(rng.random())  # so that engines which draw differently still see the same cases
        decoder, engine = self.decoder(schema, apart, weighting=weighting, accuracy=accuracy)
        result, alone = decoder.decode(records), decoder.decode(records[-1:])
        for row, record in enumerate(records):
            context = schema, record, weighting, accuracy
            oracle, best = Oracle(*context), best_objective(json.dumps(context))
            assert result.status[row] == ("infeasible" if best == -math.inf else "optimal"), context
            if best > -math.inf:
                answer = oracle.answer_of(result, row)
                assert oracle.score(answer) == pytest.approx(best, rel=1e-9, abs=1e-8), context
                assert result.objective[row] == pytest.approx(best, rel=1e-8, abs=1e-8), context
                assert sum(broken.cost for broken in result.broken[row]) == pytest.approx(oracle.penalty(answer))
        assert all(result.labels[name][-1] == alone.labels[name][0] for name in schema["decisions"])
        return engine.taken

    def test_the_best_answer_is_that_of_brute_force(self, world_kind):
        taken = 0
        for rng in seeds():
            schema, world = self.case(world_kind, rng)
            taken += self.assert_exact(schema, world.records(4), rng)
        assert taken

    def test_it_admits_exactly_the_valid_answers_and_counts_each_once(self, world_kind):
        for rng in seeds(0.5):
            schema, world = self.case(world_kind, rng)
            (record,) = world.records(1)
            runtime, oracle = self.decoder(schema, rng)[0]._runtime, Oracle(schema, record)
            (task,) = runtime.tasks(runtime.read([record], {}))
            problem, names = task.problem, task.label_names(0)
            cells = [(name, *index) for name, at in problem.layouts.items() for index in at.indices(names[name])]
            answers = list(oracle.answers())
            codes = np.array(
                [[int(a[c]) if isinstance(a[c], bool) else names[c[0]][0].index(a[c]) for c in cells] for a in answers],
                int,
            )
            worth = np.array([-math.inf if (paid := oracle.penalty(each)) is None else -paid for each in answers])
            sample = rng.sample(range(len(answers)), min(len(answers), 40))
            with Run() as run:
                solver, zeros = runtime.planner.solver(task.group.shape), np.zeros((len(sample), problem.width))
                found = solver.best(pinned(problem, zeros, codes[sample]), run)
                valid = worth[sample] > -math.inf
                assert found.status.tolist() == np.where(valid, OPTIMAL, INFEASIBLE).tolist(), (schema, record)
                np.testing.assert_allclose(found.objective[valid], worth[sample][valid], rtol=1e-9, atol=1e-9)
                assert solver.count() in (None, np.count_nonzero(worth > -math.inf))
                self.assert_marginals(solver, codes, worth, np.random.default_rng(rng.getrandbits(32)), run)

    @staticmethod
    def assert_marginals(solver, codes, worth, rng, run):
        problem = solver.problem
        scores, places = rng.normal(size=(1, problem.width)), problem.places(codes)
        objectives = scores[0, places].sum(axis=1) + worth
        if objectives.max() == -math.inf:
            assert not solver.has_marginals or np.isnan(solver.marginals(scores, run).totals[0])
            return
        rounding = 1e-8 + 1e-14 * abs(objectives.max())
        if solver.has_marginals:
            found, total = solver.marginals(scores, run), np.logaddexp.reduce(objectives)
            chances = np.exp(objectives - total).repeat(places.shape[1])
            assert found.totals[0] == pytest.approx(total, abs=rounding)
            np.testing.assert_allclose(
                found.values[0], np.bincount(places.ravel(), chances, problem.width), atol=rounding
            )
        if solver.has_max_marginals:
            labels, expected = problem.sizes.sum(), np.full(problem.width, -math.inf)
            np.maximum.at(expected, places, objectives[:, None] - objectives.max())
            found = solver.max_marginals(scores, run).values[0]
            np.testing.assert_allclose(found[:labels], expected[:labels], rtol=1e-9, atol=rounding)
