"""The kernel for a GPU, as an engine under the conformance suite."""

import conformance
import numpy as np
import pytest
import torch
from on_device import DEVICE, IS_BRIEF, with_the_kernel  # noqa: F401
from worlds import WORLDS, Facts, Heads, Places, Sequence

from jointwise.api.torch.fused.arguments import (
    DeviceExamples,
    KernelRequest,
    Mode,
    Results,
    ScoreTensors,
    blocks_of,
    device_plan,
    moved,
)
from jointwise.api.torch.fused.launch import launch
from jointwise.engines.compiled.engine import Compiled
from jointwise.engines.interface import Marginals, Solver
from jointwise.engines.scores import argmax, as_vectors
from jointwise.ground.problem import OPTIMAL, Answers


class OnDevice(Solver):
    name = "fused"
    has_marginals = True

    def __init__(self, problem, plan):
        super().__init__(problem, 1e-9)  # so quick that no threads start, which the interpreter could not share
        self.plan = plan

    def _run(self, scores, mode):
        vectors = as_vectors(self.problem, scores)
        size, width = vectors.shape
        if not self.plan.feasible:
            return np.full(size, -np.inf), np.zeros(vectors.shape)
        table = moved(vectors, DEVICE, np.float64)
        sources = ScoreTensors((table,), (width,), (0,), (width,), (0,))
        examples = DeviceExamples(moved(np.arange(size), DEVICE), moved(np.arange(width), DEVICE), 0, size)
        results = Results(table.new_zeros(size), torch.zeros_like(table), moved(np.zeros(1), DEVICE))
        arrays = device_plan(self.plan, DEVICE), blocks_of(self.problem, self.plan, DEVICE)
        launch(*arrays, sources, examples, KernelRequest(mode), results, torch.float64)
        return results.totals.numpy(force=True), results.slopes.numpy(force=True)

    def best(self, scores, run):
        totals, uses = self._run(scores, Mode.BEST)
        answers = Answers.none(argmax(self.problem, scores))
        for row in np.flatnonzero(totals > -np.inf):
            answers.codes[row] = (
                np.flatnonzero(uses[row, : self.problem.labels]) - self.problem.starts[: self.plan.decisions]
            )
            answers.objective[row], answers.status[row] = totals[row], OPTIMAL
        return answers

    def marginals(self, scores, run, out=None, rough=False):
        totals, marginals = self._run(scores, Mode.SUM)
        return Marginals(np.where(totals > -np.inf, totals, np.nan), marginals)

    def with_penalties(self, scales):
        raise NotImplementedError

    def dimensions(self):
        return {}


class Fused(Compiled):
    name = "fused"

    def prepare(self, part, query):
        return OnDevice(part, super().prepare(part, query).plan)


class TestFusedKernel(conformance.Conformance):
    worlds = [Sequence, Heads, Facts, Places] if IS_BRIEF else WORLDS

    @pytest.fixture(autouse=True)
    def few_trials(self, monkeypatch):
        if IS_BRIEF:
            first_seed = conformance.seeds()[:1]
            monkeypatch.setattr(conformance, "seeds", lambda share=1.0: first_seed)

    def engine(self, rng):
        return Fused(prefers_sweep=rng.random() < 0.3)
