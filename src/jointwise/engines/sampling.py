"""Draw answers by their probability, from any solver that has marginals."""

import hashlib
from collections.abc import Sequence

import numpy as np

from ..base.arrays import Floats, Ints
from .interface import Draws, Solver
from .plans.plan import Plan
from .run import Run
from .scores import Scores, as_vectors

_SCORES_AT_ONCE = 1 << 22


def generators(vectors: Floats, seed: int) -> list[np.random.Generator]:
    """One for each example. It follows from the seed and the example's own scores, and so not from its batch."""
    digests = (hashlib.sha256(np.asarray(vector, np.float64).tobytes()).digest() for vector in vectors)
    return [np.random.default_rng([seed, int.from_bytes(digest[:16])]) for digest in digests]


def draws(solver: Solver, scores: Scores, count: int, seed: int, run: Run) -> Draws:
    """So many independent answers for each example. The solver's problem must not be padded."""
    vectors = as_vectors(solver.problem, scores)
    return draws_by(solver, vectors, count, generators(vectors, seed), run)


def draws_by(solver: Solver, vectors: Floats, count: int, rngs: Sequence[np.random.Generator], run: Run) -> Draws:
    if solver.estimates:
        return solver.sample(vectors, count, rngs, run)
    totals = solver.marginals(vectors, run).totals
    codes = np.full((len(vectors), count, len(solver.problem.sizes)), -1, np.int32)
    for row in np.flatnonzero(np.isfinite(totals)).tolist():
        vector = np.array(vectors[row], np.float64)
        if solver.plan:
            _from_plan(solver.plan, vector, codes[row], rngs[row])
            continue
        step = max(_SCORES_AT_ONCE // max(len(vector), 1), 1)
        for first in range(0, count, step):
            _by_conditioning(solver, vector, codes[row, first : first + step], rngs[row], run)
    return Draws(codes, totals, np.zeros(len(vectors)))


def _from_plan(plan: Plan, vector: Floats, codes: Ints, rng: np.random.Generator) -> None:
    from .plans.draws_kernel import draw_from_plan

    slots = np.zeros(plan.slots)
    slots[: len(vector) + len(plan.constants)] = np.concatenate([vector, plan.constants])
    uniforms = rng.random((len(codes), len(plan.steps)))
    draw_from_plan(plan.steps, plan.terms, plan.starts, plan.indexes, slots, uniforms, codes)


def _by_conditioning(solver: Solver, vector: Floats, codes: Ints, rng: np.random.Generator, run: Run) -> None:
    """Draw each variable from its marginals given those before it. Draws that agree so far share the work."""
    starts = solver.problem.starts.tolist()
    prefixes, prefix_of = vector[None], np.zeros(len(codes), int)
    chances = solver.marginals(prefixes, run).values
    for variable, size in enumerate(solver.problem.sizes.tolist()):
        labels = slice(starts[variable], starts[variable + 1])
        passed = chances[:, labels].cumsum(axis=1)[prefix_of]
        codes[:, variable] = (passed <= rng.random((len(codes), 1)) * passed[:, -1:]).sum(axis=1)

        longer, prefix_of = np.unique(prefix_of * size + codes[:, variable], return_inverse=True)
        parents, chosen = np.divmod(longer, size)
        prefixes, chances = prefixes[parents], chances[parents]
        is_other = np.arange(size) != chosen[:, None]
        prefixes[:, labels][is_other] = -np.inf
        has_changed = (chances[:, labels] * is_other).any(axis=1)
        if has_changed.any() and variable + 1 < codes.shape[1]:
            chances[has_changed] = solver.marginals(prefixes[has_changed], run).values
