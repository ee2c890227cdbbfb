"""How each learner wants the scores to move: the gold's use of each score, less that of what the model predicts.

Scores and slopes are the problem's vectors, [example, place]. In gold, a negative code is an unlabelled cell.
"""

import numpy as np

from ...base.arrays import Floats, Ints
from ...engines.ilp.engine import Session
from ...engines.prepared import Prepared, pinned
from ...ground.problem import Problem


def perceptron_slopes(prepared: Prepared, scores: Floats, gold: Ints, session: Session) -> Floats:
    """Where the best answer disagrees with the gold, towards the best answer that agrees with it."""
    problem, slopes = prepared.problem, np.zeros(scores.shape)
    best = prepared.best(scores, session).codes
    wrong = np.flatnonzero(((gold >= 0) & (gold != best)).any(axis=1))
    if len(wrong):
        wanted = gold[wrong]
        if (partial := (wanted < 0).any(axis=1)).any():
            wanted[partial] = prepared.best(pinned(problem, scores[wrong[partial]], wanted[partial]), session).codes
        slopes[wrong] = _uses(problem, wanted) - _uses(problem, best[wrong])
    return slopes


def crf_slopes(prepared: Prepared, scores: Floats, gold: Ints) -> Floats:
    """The gradient of the log probability of the gold, with its unlabelled cells summed out."""
    problem, width = prepared.problem, scores.shape[1]
    slopes = _uses(problem, np.maximum(gold, 0))
    if (partial := (gold < 0).any(axis=1)).any():
        slopes[partial] = prepared.spread(pinned(problem, scores[partial], gold[partial]), True)[1][:, :width]
    slopes -= prepared.spread(scores, True)[1][:, :width]
    return slopes


def _uses(problem: Problem, codes: Ints) -> Floats:
    """How many times each answer uses each score."""
    width = int(problem.starts[-1])
    places = problem.places(codes) + width * np.arange(len(codes))[:, None]
    return np.bincount(places.ravel(), minlength=len(codes) * width).reshape(len(codes), width).astype(np.float64)
