"""The questions that decoding asks: the best answer, its margin, the next best ones, and sums over all answers."""

from collections.abc import Collection
from dataclasses import replace
from functools import partial
from numbers import Integral
from pathlib import Path

import numpy as np

from ..base.arrays import Floats, Ints
from ..base.errors import InputError
from ..base.safe_write import replacing
from ..engines.ilp.export import export
from ..engines.ranking import ranked, with_margins
from ..engines.run import Run
from ..engines.scores import objective_of
from ..ground.problem import INFEASIBLE, Answers
from .across.batches import refuse_too_many, scores_in
from .across.table import Table
from .decoded import Decoded, Ranking, by_group
from .extremes import impossible, refuse_overflow, total_of
from .inputs.batch import Batch
from .runner import Progress, Question, Runtime, warn_of_idle
from .sequential import decode_in_turn
from .task import Task
from .terms import IMPLIED, implied_marginals, unscored_ancestors

MOST_RANKS = 10_000


def decode(runtime: Runtime, batch: Batch, progress: Progress = None) -> list[Decoded]:
    """The best answers."""
    if runtime.model.across and batch.size:
        return _across_rows(runtime, batch)
    if runtime.options.sequential:
        return runtime.ask(batch, Question(partial(_in_turn, runtime), takes_any_problem=False), progress)
    return (not progress and runtime.best_at_once(batch)) or runtime.ask(batch, _BEST, progress)


def _best(task: Task, rows: slice, run: Run) -> Decoded:
    solver, inputs = task.solver(), task.inputs(rows)
    answers = solver.best(inputs, run)
    part = Decoded.of(task, rows, solver.name, answers)
    total = total_of(answers.objective)
    refuse_overflow(task, rows, answers.objective, total, run)
    part.impossible = impossible(inputs, answers, total)
    return part


_BEST = Question(_best)


def _in_turn(runtime: Runtime, task: Task, rows: slice, run: Run) -> Decoded:
    hard = runtime.planner.for_best(task.problem.hard_part())
    return Decoded.of(task, rows, task.solver().name, decode_in_turn(task, hard, runtime.options.sequential, rows, run))


def table_of(runtime: Runtime, batch: Batch) -> Table:
    """The batch under its rules across rows."""
    refuse_too_many(scores_in(batch))
    alone = by_group(runtime.model, batch, runtime.ask(batch, _BEST))
    return Table(runtime.model, runtime.planner, batch, list(runtime.tasks(batch)), alone)


def _across_rows(runtime: Runtime, batch: Batch) -> list[Decoded]:
    runtime.refuse_across(runtime.options.sequential)
    table = table_of(runtime, batch)
    with runtime.run() as run:
        parts = table.decoded(table.solve(run, table.everything()))
    for part, task in zip(parts, runtime.tasks(batch), strict=True):
        part.impossible = impossible(task.inputs(), part.answers, total_of(part.answers.objective))
    warn_of_idle(tie.rule.origin for tie in table.ties if tie.is_idle and not batch.partial)
    return parts


def distributions(runtime: Runtime, batch: Batch) -> list[Decoded]:
    """The marginals and the log partition function, with no answers."""
    runtime.refuse_across()
    return runtime.ask(batch, _SUMS)


def _sums(task: Task, rows: slice, run: Run) -> Decoded:
    problem, solver = task.problem, task.solver(summing=True)
    inputs = task.summed.inputs(rows)
    values = task.room_for_marginals(rows, inputs)
    totals = solver.marginals(inputs, run, values).totals
    total = total_of(totals)
    refuse_overflow(task, rows, totals, total, run)
    if total != total and task.binding.shape.padding:  # padding has marginals of 0, even where there is no answer
        values[:, : len(problem.spare)][task.absent(rows).repeat(problem.sizes, axis=1)] = 0

    part = Decoded.of(task, rows, solver.name, None)
    part.measures["log_partition"] = totals
    part.marginals = {name: problem.block_of(values, layout) for name, layout in problem.layouts.items()}
    terms = task.binding.model.terms
    if terms and unscored_ancestors(problem.layouts[terms.name]):
        layout, of_yes = problem.layouts[terms.name], part.marginals[terms.name][:, :, 1]
        implied = implied_marginals(solver, layout, task.summed.scores(rows), totals, of_yes, run)
        part.marginals[IMPLIED] = implied.astype(values.dtype)
    return part


_SUMS = Question(_sums, summing=True)


def answer(
    runtime: Runtime, batch: Batch, wanted: Collection[str], k: int | None = None, progress: Progress = None
) -> Ranking:
    """The best answers, or the k best, with whichever of "probability", "marginals" and "margin" are wanted.

    Their `argmax` is each model's own label.
    """
    with_sums = "probability" in wanted or "marginals" in wanted
    runtime.refuse_across(with_sums or "margin" in wanted or k is not None)
    if k is not None:
        _check_ranking(runtime, wanted, k)
        question = Question(partial(_next_best, runtime, k), takes_any_problem=False, ranks=k)
    elif "margin" in wanted:
        if runtime.options.sequential:
            raise InputError("sequential decoding does not find the best answer, so it has no margin")
        question = Question(partial(_with_margins, runtime))
    elif runtime.model.across and batch.size:
        parts = _across_rows(runtime, batch)
        for part, task in zip(parts, runtime.tasks(batch), strict=True):
            task.mended(part.answers.argmax, slice(None))
        return Ranking(parts, np.arange(batch.size))
    elif runtime.options.sequential:
        question = Question(partial(_in_turn, runtime), takes_any_problem=False)
    else:
        question = _BEST
    # The engine "ilp" is only for the best answers, and takes no padded problem.
    summing = with_sums and runtime.options.engine != "ilp"
    question = question._replace(answer=partial(_with_more, question, wanted), summing=summing)
    parts = runtime.ask(batch, question, progress)
    return Ranking(parts, np.arange(batch.size)) if k is None else Ranking.of_runs(parts, batch.size)


def _with_more(question: Question, wanted: Collection[str], task: Task, rows: slice, run: Run) -> Decoded:
    part = question.answer(task, rows, run)
    if not question.ranks:
        task.mended(part.answers.argmax, rows)
    if "probability" in wanted or "marginals" in wanted:
        add_sums(part, task, rows, run, "marginals" in wanted)
    return part


def add_sums(part: Decoded, task: Task, rows: slice, run: Run, with_marginals: bool = False) -> None:
    """Give each answer of these examples its share of the sum over all, as it was before any label was withheld."""
    if with_marginals:
        sums = _sums(task, rows, run)
        totals, marginals = sums.measures["log_partition"], sums.marginals
    else:
        totals, marginals = task.solver(summing=True).totals(task.summed.inputs(rows), run), {}
    members: Ints | slice = rows
    if len(part.rows) != len(totals):  # each example has a run of answers
        members = np.searchsorted(task.binding.rows, part.rows)
        places = members - (rows.start or 0)
        totals, marginals = totals[places], {name: values[places] for name, values in marginals.items()}
    part.marginals = marginals
    part.measures["probability"] = np.exp(np.minimum(_log_mass(part, task, members) - totals, 0))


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
    runtime.refuse_across()
    if path.suffix.lower() not in (".lp", ".mps"):
        raise InputError(f"{path}: an integer program is written to an .lp or .mps file")
    task, rows = runtime.example(batch, example)
    with replacing(path) as scratch:
        export(task.problem, task.scores(rows)[0], task.label_names(int(rows[0])), scratch)
