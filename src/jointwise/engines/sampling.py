"""Draw answers by their probability, from any solver that has marginals."""

import hashlib
from collections.abc import Sequence

import numpy as np

from ..base.arrays import Floats, Ints
from ..base.errors import TooLargeError
from .interface import Draws, Solver
from .plans.plan import Plan
from .run import Run
from .scores import share_of

_SCORES_AT_ONCE = 1 << 22
_MOST_SECONDS = 600  # by the solver's own estimate, to draw one example's answers a variable at a time
_DEVIATIONS, _MOST_DRAWS = 3.0, 200_000


def generators(vectors: Floats, seed: int, rows: Ints | None = None) -> list[np.random.Generator]:
    """One for each example. It follows from the seed and the example's scores, and from its row only if given."""
    digests = (hashlib.sha256(np.asarray(vector, np.float64).tobytes()).digest() for vector in vectors)
    salts = [0] * len(vectors) if rows is None else rows.tolist()
    return [
        np.random.default_rng([seed, int.from_bytes(digest[:16]), salt])
        for digest, salt in zip(digests, salts, strict=True)
    ]


def draws(solver: Solver, vectors: Floats, count: int, rngs: Sequence[np.random.Generator], run: Run) -> Draws:
    """So many independent answers for each example. The solver's problem must not be padded."""
    if solver.has_sample:
        return solver.sample(vectors, count, rngs, run)
    if not solver.plan and count * len(solver.problem.sizes) * solver.seconds > _MOST_SECONDS:
        raise TooLargeError(f"{count:,} draws from so large an example would take too long; ask for fewer")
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


def draws_for_averages(solver: Solver, vector: Floats, run: Run) -> Ints | None:
    """Enough answers that a share of them adds little to an estimate's error; None if there are no probabilities."""
    count = min(int((_DEVIATIONS / run.tolerance) ** 2), _MOST_DRAWS) if run.tolerance else _MOST_DRAWS
    found = draws(solver, vector[None], count, generators(vector[None], 0), run)
    return found.codes[0] if np.isfinite(found.totals[0]) else None


def shares_allowed(solver: Solver, vectors: Floats, owners: Ints, narrowed: Floats, run: Run) -> Floats:
    """For each of `narrowed`, which is `vectors[owners]` with more labels at -inf, how probable its answers are.

    It is NaN where the example has no probabilities.
    """
    whole = solver.marginals(vectors, run)
    shares = np.full(len(owners), np.nan)
    is_exact = np.isfinite(whole.totals) & (True if whole.errors is None else whole.errors == 0)
    cases = np.flatnonzero(is_exact[owners])
    if len(cases):
        some = solver.marginals(narrowed[cases], run)
        totals = np.nan_to_num(some.totals, nan=-np.inf)
        shares[cases] = share_of(totals, whole.totals[owners[cases]])
        if some.errors is not None:
            shares[cases[some.errors > 0]] = np.nan

    # The ratio of two estimated totals may be much further out than any one label is, so those are counted in draws.
    is_left = np.isnan(shares) & np.isfinite(whole.totals)[owners]
    starts = solver.problem.starts
    for owner in np.unique(owners[is_left]).tolist():
        codes = draws_for_averages(solver, vectors[owner], run)
        for case in np.flatnonzero(is_left & (owners == owner)).tolist() if codes is not None else ():
            assert codes is not None
            changed = np.flatnonzero(narrowed[case] != vectors[owner])
            variables = np.unique(np.searchsorted(starts, changed, "right") - 1)
            shares[case] = (narrowed[case, codes[:, variables] + starts[variables]] > -np.inf).all(axis=1).mean()
    return shares


def _from_plan(plan: Plan, vector: Floats, codes: Ints, rng: np.random.Generator) -> None:
    from .plans.marginals_kernel import draw_from_plan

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
