"""How each learner wants the scores to move: the gold's use of each score, less that of what the model predicts.

Scores and slopes are the problem's vectors, [example, place]. In gold, a negative code is an unlabelled cell.
"""

import warnings

import numpy as np

from ...base.arrays import Floats, Ints
from ...base.errors import JointwiseWarning
from ...engines.interface import Solver
from ...engines.run import Run
from ...engines.scores import pinned
from ...ground.problem import Problem


def perceptron_slopes(solver: Solver, scores: Floats, gold: Ints, run: Run) -> Floats:
    """Where the best answer disagrees with the gold, towards the best answer that agrees with it."""
    problem, slopes = solver.problem, np.zeros(scores.shape)
    best = solver.best(scores, run).codes
    wrong = np.flatnonzero(((gold >= 0) & (gold != best)).any(axis=1))
    if len(wrong):
        wanted = gold[wrong]
        if (partial := (wanted < 0).any(axis=1)).any():
            wanted[partial] = solver.best(pinned(problem, scores[wrong[partial]], wanted[partial]), run).codes
        slopes[wrong] = _uses(problem, wanted) - _uses(problem, best[wrong])
    return slopes


def crf_slopes(solver: Solver, scores: Floats, gold: Ints, run: Run) -> Floats:
    """The gradient of the log probability of the gold, with its unlabelled cells summed out."""
    problem = solver.problem
    slopes = _uses(problem, np.maximum(gold, 0))
    if (partial := (gold < 0).any(axis=1)).any():
        slopes[partial] = solver.marginals(pinned(problem, scores[partial], gold[partial]), run).values
    slopes -= solver.marginals(scores, run).values
    if solver.estimates and np.isnan(slopes).any():
        message = 'some examples were too hard to have probabilities, so they taught nothing; try loss="perceptron"'
        warnings.warn(message, JointwiseWarning, 2)
        slopes[np.isnan(slopes).any(axis=1)] = 0
    return slopes


def _uses(problem: Problem, codes: Ints) -> Floats:
    """How many times each answer uses each score."""
    width = int(problem.starts[-1])
    places = problem.places(codes) + width * np.arange(len(codes))[:, None]
    return np.bincount(places.ravel(), minlength=len(codes) * width).reshape(len(codes), width).astype(np.float64)
