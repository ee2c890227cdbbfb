"""The questions that decoding asks: the best answer, its margin, the next best ones, and sums over all answers."""

from collections.abc import Callable, Collection
from dataclasses import replace
from functools import partial
from numbers import Integral
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ..base.arrays import Floats, Ints
from ..base.errors import InputError, TooLargeError
from ..base.files import replacing
from ..engines.ilp.export import export
from ..engines.ranking import ranked, with_margins
from ..engines.run import Run
from ..engines.sampling import draws, generators
from ..engines.scores import Inputs, as_vectors, objective_of, share_of
from ..ground.problem import FEASIBLE, INFEASIBLE, UNKNOWN, Answers
from .caveats import DRAW, ERROR, impossible, keep_errors, refuse_overflow, total_of
from .decoded import Decoded, Ranking
from .inputs.batch import Batch
from .levels import IMPLIED, implied_marginals, unscored_ancestors
from .padding import with_own_shapes
from .runner import BEST, Progress, Question, Runtime
from .sequential import decode_in_turn
from .task import Task

MOST_RANKS = 10_000
MOST_DRAWN = 100_000_000  # labels, for one example
_SCORES_AT_ONCE = 1 << 22
SUMMED = frozenset({"probability", "marginals", ERROR})  # what takes a sum over all answers


def decode(runtime: Runtime, batch: Batch, progress: Progress = None) -> list[Decoded]:
    """The best answers."""
    if runtime.options.sequential:
        return runtime.ask(batch, _greedy(runtime), progress)
    if runtime.model.across and batch.size:
        return runtime.best_of_table(batch)
    if runtime.planner.takes_numbers:
        parts = runtime.ask(batch, BEST._replace(takes_numbers=True), progress)
        # A result names the soft rules that its answers break, with their penalties.
        return with_own_shapes(batch, parts) if any(rule.penalty for rule in runtime.model.rules) else parts
    return (not progress and runtime.best_at_once(batch)) or runtime.ask(batch, BEST, progress)


def _greedy(runtime: Runtime) -> Question:
    runtime.refuse_across("sequential decoding")
    return Question(partial(_in_turn, runtime), takes_any_problem=False)


def _in_turn(runtime: Runtime, task: Task, rows: slice, run: Run) -> Decoded:
    hard = runtime.planner.for_best(task.problem.hard_part())
    return Decoded.of(task, rows, task.solver().name, decode_in_turn(task, hard, runtime.options.sequential, rows, run))


def distributions(runtime: Runtime, batch: Batch) -> list[Decoded]:
    """The marginals and the log partition function, with no answers."""
    repeat = runtime.repeated(batch)
    if repeat is not None:
        part = repeat.form.marginals(batch, repeat.numbers)
        if part:
            return [repeat.form.restored(part, batch)]
    return runtime.ask(batch, _SUMS)


def _sums(task: Task, rows: slice, run: Run) -> Decoded:
    problem, solver = task.problem, task.solver(summing=True)
    inputs = task.summed.inputs(rows)
    values = task.room_for_marginals(rows, inputs)
    found = solver.marginals(inputs, run, values)
    totals = found.totals
    total = total_of(totals)
    refuse_overflow(task, rows, totals, total, run)
    if total != total and task.binding.shape.padding:  # padding has marginals of 0, even where there is no answer
        values[:, : len(problem.spare)][task.absent(rows).repeat(problem.sizes, axis=1)] = 0

    part = Decoded.of(task, rows, solver.name, None)
    part.measures["log_partition"] = totals
    keep_errors(part, task, found.errors)
    part.marginals = {name: problem.block_of(values, layout) for name, layout in problem.layouts.items()}
    terms = task.binding.model.terms
    if terms and unscored_ancestors(problem.layouts[terms.name]):
        layout, of_yes = problem.layouts[terms.name], part.marginals[terms.name][:, :, 1]
        implied = implied_marginals(solver, layout, task.summed.scores(rows), of_yes, run)
        part.marginals[IMPLIED] = implied.astype(values.dtype)
    return part


_SUMS = Question(_sums, summing=True)


def answer(
    runtime: Runtime, batch: Batch, wanted: Collection[str], k: int | None = None, progress: Progress = None
) -> Ranking:
    """The best answers, or the k best, with whichever of "probability", "marginals" and "margin" are wanted.

    Their `argmax` is each model's own label.
    """
    with_sums = not SUMMED.isdisjoint(wanted)
    known = (
        _with_probability_at_once(runtime, batch)
        if k is None and not progress and [*wanted] == ["probability"]
        else None
    )
    if known:
        return Ranking(known, np.arange(batch.size))
    if k is not None:
        _check_ranking(runtime, wanted, k)
        question = Question(partial(_next_best, runtime, k), takes_any_problem=False, ranks=k)
    elif "margin" in wanted:
        if runtime.options.sequential:
            raise InputError("sequential decoding does not find the best answer, so it has no margin")
        question = Question(partial(_with_margins, runtime), needs_the_whole_group=True)
    elif runtime.options.sequential:
        question = _greedy(runtime)
    elif runtime.model.across and batch.size and not with_sums:
        return Ranking(runtime.best_of_table(batch), np.arange(batch.size))
    else:
        question = BEST._replace(takes_numbers=not with_sums)
    summing = with_sums and runtime.planner.pads_for_best
    question = question._replace(answer=partial(_with_more, question, wanted), summing=summing)
    parts = with_own_shapes(batch, runtime.ask(batch, question, progress))
    return Ranking(parts, np.arange(batch.size)) if k is None else Ranking.of_runs(parts, batch.size)


def _with_probability_at_once(runtime: Runtime, batch: Batch) -> list[Decoded] | None:
    """For a small call of a known form, whose best answers need no more than its binding."""
    repeat = None if runtime.options.sequential else runtime.repeated(batch)
    if repeat is None:
        return None
    sums = repeat.form.sums(batch, repeat.numbers, with_marginals=False)
    parts = sums and runtime.best_at_once(batch)
    if sums and parts:
        parts[0].measures["probability"] = share_of(parts[0].answers.objective, sums[0])
    return parts or None


def _with_more(question: Question, wanted: Collection[str], task: Task, rows: slice, run: Run) -> Decoded:
    part = question.answer(task, rows, run)
    if not question.ranks:
        task.mended(part.answers.argmax, rows)
    if not SUMMED.isdisjoint(wanted):
        add_sums(part, task, rows, run, "marginals" in wanted)
    return part


def add_sums(part: Decoded, task: Task, rows: slice, run: Run, with_marginals: bool = False) -> None:
    """Give each answer of these examples its share of the sum over all, as it was before any label was withheld."""
    solver, errors = task.solver(summing=True), None
    if with_marginals:
        sums = _sums(task, rows, run)
        totals, marginals, errors = sums.measures["log_partition"], sums.marginals, sums.measures.get(ERROR)
    elif solver.estimates:
        found = solver.marginals(task.summed.inputs(rows), run)
        totals, marginals, errors = found.totals, {}, found.errors
    else:
        totals, marginals = solver.totals(task.summed.inputs(rows), run), {}
    members: Ints | slice = rows
    if len(part.rows) != len(totals):  # each example has a run of answers
        members = np.searchsorted(task.binding.rows, part.rows)
        places = members - (rows.start or 0)
        totals, marginals = totals[places], {name: values[places] for name, values in marginals.items()}
        errors = None if errors is None else errors[places]
    part.marginals = marginals
    keep_errors(part, task, errors)
    part.measures["probability"] = share_of(_log_mass(part, task, members), totals)


def _log_mass(part: Decoded, task: Task, members: Ints | slice) -> Floats:
    """In a sum, something else counts for all the unlisted values, and in the objective for only one."""
    objective = part.answers.objective
    if not task.binding.shape.open:
        return objective
    summed = objective_of(task.problem, task.summed.inputs(members), part.complete_answers().codes)
    return np.where(np.isnan(objective), np.nan, summed)


def _check_ranking(runtime: Runtime, wanted: Collection[str], k: object) -> None:
    if "margin" in wanted:
        raise InputError("the margin is that of the best answer; with the top k, compare their objectives")
    if not isinstance(k, Integral) or not 1 <= int(k) <= MOST_RANKS:
        raise InputError(f"k must be a whole number from 1 to {MOST_RANKS:,}, not {k!r}")
    if runtime.options.sequential:
        raise InputError("sequential decoding gives one answer, so it has no top k")


def _next_best(runtime: Runtime, k: int, task: Task, rows: slice, run: Run) -> Decoded:
    """An example with no answer keeps one row, which says so."""
    solver = task.solver()
    ranks = ranked(runtime.planner, solver, task.scores(rows), k, run)
    refuse_overflow(task, rows, ranks[0].objective, total_of(ranks[0].objective), run)
    status = np.stack([rank.status for rank in ranks], axis=1)
    examples, places = np.nonzero((status != INFEASIBLE) | (np.arange(len(ranks)) == 0))
    answers = Answers.joined(ranks).view(places * len(status) + examples)
    answers = answers._replace(argmax=task.argmax(rows)[examples])
    return Decoded.of(task, examples + (rows.start or 0), solver.name, answers)


class Drawing(NamedTuple):
    """How answers are to be drawn. An example's draws follow from the seed and its own scores."""

    draws: int
    seed: int = 0
    by_row: bool = False  # whether they also follow from its row, so that equal examples are drawn independently


def sample(
    runtime: Runtime,
    batch: Batch,
    drawing: Drawing,
    inputs_of: Callable[[Task, slice, Run], Inputs],
    progress: Progress = None,
) -> Ranking:
    """Answers drawn in proportion to exp(objective) under `inputs_of`, each with its probability."""
    if isinstance(drawing.draws, bool) or not isinstance(drawing.draws, Integral) or drawing.draws < 1:
        raise InputError(f"the number of draws must be a whole number from 1 up, not {drawing.draws!r}")
    if not isinstance(drawing.seed, Integral) or drawing.seed < 0:
        raise InputError(f"the seed must be a whole number from 0 up, not {drawing.seed!r}")
    if runtime.options.sequential:
        raise InputError("sequential decoding gives one answer, so it has no probabilities to draw by")
    question = Question(partial(_drawn, drawing, inputs_of), True, takes_any_problem=False, ranks=int(drawing.draws))
    return Ranking.of_runs(runtime.ask(batch, question, progress), batch.size)


def _drawn(
    drawing: Drawing, inputs_of: Callable[[Task, slice, Run], Inputs], task: Task, rows: slice, run: Run
) -> Decoded:
    """An example that has no answer, or no probabilities, keeps one row, which says so."""
    problem, solver, count = task.problem, task.solver(summing=True), int(drawing.draws)
    if count * max(len(problem.sizes), 1) > MOST_DRAWN:
        raise TooLargeError(f"{count:,} draws of one example would be more than {MOST_DRAWN:,} labels")
    inputs = inputs_of(task, rows, run)
    vectors = as_vectors(problem, inputs)
    rngs = generators(vectors, int(drawing.seed), task.binding.rows[rows] if drawing.by_row else None)
    found = draws(solver, vectors, count, rngs, run)
    refuse_overflow(task, rows, found.totals, total_of(found.totals), run)

    has_draws = np.isfinite(found.totals)
    examples, numbers = np.nonzero(has_draws[:, None] | (np.arange(count) == 0))
    codes = found.codes[examples, numbers]
    status = np.select([has_draws, found.errors > run.tolerance], [FEASIBLE, UNKNOWN], INFEASIBLE).astype(np.int8)
    objective, log_mass = np.full((2, len(codes)), np.nan)
    step = max(_SCORES_AT_ONCE // max(problem.width, 1), 1)
    for some in np.array_split(np.flatnonzero(has_draws[examples]), len(codes) // step + 1):
        if len(some):
            objective[some] = objective_of(problem, task.inputs(rows).take(examples[some]), codes[some])
            log_mass[some] = objective_of(problem, inputs.take(examples[some]), codes[some])
    answers = Answers(codes, task.argmax(rows)[examples], objective, status[examples])
    part = Decoded.of(task, examples + (rows.start or 0), solver.name, answers)
    part.measures = {DRAW: numbers + 1.0, "probability": share_of(log_mass, found.totals[examples])}
    keep_errors(part, task, found.errors[examples] if solver.estimates else None)
    return part


def _with_margins(runtime: Runtime, task: Task, rows: slice, run: Run) -> Decoded:
    """The best answers, and how far the next best falls short of each; infinitely, if it is the only valid one."""
    solver, inputs = task.solver(), task.inputs(rows)
    best, margins = with_margins(runtime.planner, solver, inputs, run)
    total = total_of(best.objective)
    refuse_overflow(task, rows, best.objective, total, run)
    part = Decoded.of(task, rows, solver.name, best)
    return replace(part, measures={"margin": margins}, impossible=impossible(inputs, best, total))


def export_program(runtime: Runtime, batch: Batch, example: int, path: Path) -> None:
    """Write the integer program of one example."""
    runtime.refuse_across("`export`")
    if path.suffix.lower() not in (".lp", ".mps"):
        raise InputError(f"{path}: an integer program is written to an .lp or .mps file")
    task, rows = runtime.example(batch, example)
    with replacing(path) as scratch:
        export(task.problem, task.scores(rows)[0], task.label_names(int(rows[0])), scratch)
