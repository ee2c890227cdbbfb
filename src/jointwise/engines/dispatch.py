"""Split a solver's examples into chunks, and hand those that are worth it to other threads."""

from collections.abc import Callable
from functools import partial

from .interface import Solver
from .run import Run

_SECONDS_A_CHUNK = 0.03  # so that Ctrl-C and progress are prompt
_SCORES_A_CHUNK = 4_000_000  # bounds the copies that some inputs need
_MOST_EXAMPLES = 1 << 15
_WORTH_A_THREAD = 1.5e-3  # seconds; less is done sooner than it is handed over
_A_SEARCH = 1e-4  # seconds; examples that take longer differ much in how long, so each thread needs several chunks


def in_chunks(run: Run, solver: Solver, size: int, job: Callable[[slice], object], most: int | None = None) -> None:
    """The jobs have all ended once the run has."""
    step, elsewhere = _split(run, solver, size)
    step = min(step, most or step)
    for first in range(0, size, step):
        rows = slice(first, min(first + step, size))
        if elsewhere:
            run.submit(partial(job, rows))
        else:
            job(rows)


def is_one_job(run: Run, solver: Solver, size: int, most: int | None = None) -> bool:
    """Whether so many examples are solved at once, on the caller's thread."""
    if size == 1 and solver.seconds <= _A_SEARCH:
        return True
    step, elsewhere = _split(run, solver, size)
    return size <= min(step, most or step) and not elsewhere


def _split(run: Run, solver: Solver, size: int) -> tuple[int, bool]:
    """The examples of a chunk, and whether other threads take them."""
    searches = solver.seconds > _A_SEARCH
    in_time = int(_SECONDS_A_CHUNK * solver.leeway / solver.seconds)
    step = min(in_time, _SCORES_A_CHUNK // (solver.problem.width + 1), _MOST_EXAMPLES)
    if searches and run.threads > 1:
        step = min(step, -(-size // (4 * run.threads)))
    elsewhere = run.threads > 1 and (searches or solver.seconds * size > _WORTH_A_THREAD)
    return max(step // solver.lanes, 1) * solver.lanes, elsewhere
