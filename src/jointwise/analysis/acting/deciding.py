"""Take the valid answer of least expected cost, and withhold its labels that are not likely enough."""

import warnings
from collections.abc import Collection, Mapping
from functools import partial
from typing import NamedTuple

import numpy as np

from ...base.arrays import Bools, Floats, Ints, picked, runs
from ...base.errors import InputError, JointwiseWarning
from ...decoding.across.groups import tied_sets
from ...decoding.decoded import COMPLETE, CONFIDENCE, Decoded, by_group
from ...decoding.estimates import keep_errors
from ...decoding.inputs.batch import Batch
from ...decoding.inputs.spelling import UNLABELLED
from ...decoding.runner import Progress, Question, Runtime
from ...decoding.task import Task
from ...decoding.weighting import LOG, TIE_BREAK
from ...decoding.weights_file import Promise, checked_share
from ...decoding.withholding import FORCED, claims
from ...engines.interface import Solver
from ...engines.run import Run
from ...engines.scores import ADDITIVE, Inputs, only_bans
from ...ground.problem import GUARDS, INFEASIBLE, Answers
from ..learning.examples import share_seen
from .beliefs import holds_beliefs
from .costs import digest
from .forced import forced_labels
from .guarantee import Risks, as_used, fewest_rows, lowest_threshold, rows_to_prove
from .probabilities import BELIEFS, LabelChances, add_probability, label_chances
from .reconciling import keep_probabilities, without_penalties

_ROUNDING = 1e-10  # so that a label whose probability is just the threshold is kept
_NO_CONFIDENCE = -1
_SEEN = 0.2  # of the rows of a fit


class Policy(NamedTuple):
    """A policy says how `decide` chooses labels, and which it withholds."""

    threshold: float = 0.0
    costs: Mapping[str, Floats] = {}
    promise: Promise | None = None  # that the threshold is from


def policy_of(promise: Promise | None, costs: Mapping[str, Floats]) -> Policy:
    if promise and promise.precision and promise.costs != digest(costs):
        message = "the threshold was calibrated with other costs, so its precision is not promised for these"
        warnings.warn(message, JointwiseWarning, 3)
    return Policy(promise.threshold if promise else 0, costs, promise)


def decide(
    runtime: Runtime, batch: Batch, policy: Policy, wanted: Collection[str] = (), progress: Progress = None
) -> list[Decoded]:
    """With "marginals", the parts keep the probabilities that were used. They may also have a "probability"."""
    if holds_beliefs(runtime):
        runtime.refuse_across(BELIEFS)
    as_used(policy.promise, batch)  # which says so if its precision does not hold for these scores
    if runtime.options.sequential:
        raise InputError("sequential decoding has no probabilities to decide by")
    # Only an example's own problem can be reconciled.
    question = Question(partial(_decided, runtime, policy, wanted), takes_any_problem=not holds_beliefs(runtime))
    return runtime.ask(batch, question, progress)


def _decided(runtime: Runtime, policy: Policy, wanted: Collection[str], task: Task, rows: slice, run: Run) -> Decoded:
    solver = task.solver()
    chances = label_chances(runtime, task, rows, run)
    answers, confidence, forced = choose_labels(task, rows, chances, policy.costs, run)
    codes = answers.codes
    withheld = (codes >= 0) & (confidence < policy.threshold - _ROUNDING)
    argmax = task.argmax(rows) if chances.argmax is None else task.mended(chances.argmax, rows)

    part = Decoded.of(task, rows, solver.name, answers._replace(codes=np.where(withheld, -1, codes), argmax=argmax))
    part.by_variable = {COMPLETE: codes, CONFIDENCE: confidence.astype(np.float64), FORCED: forced}
    keep_errors(part, task, chances.errors)
    if "probability" in wanted:
        add_probability(runtime, part, task, rows, run)
    if "marginals" in wanted:
        keep_probabilities(runtime, part, task, chances.values.astype(np.float64))
    return part


def choose_labels(
    task: Task, rows: slice, chances: LabelChances, costs: Mapping[str, Floats], run: Run
) -> tuple[Answers, Floats, Bools]:
    """The answers of least expected cost; and by variable, the probability of each label and whether it is forced.

    An example that has no probabilities takes its best answer, with a confidence that no threshold accepts.
    """
    problem, chooser = task.problem, without_penalties(task.solver())
    lacking = () if chances.errors is None else np.flatnonzero(chances.errors > run.tolerance)
    values = chances.values
    if len(lacking):
        best = task.solver().best(task.inputs(rows).take(np.asarray(lacking)), run).codes
        values = values.copy()
        values[lacking] = 0
        values[np.asarray(lacking)[:, None], problem.starts[: len(problem.sizes)] + np.maximum(best, 0)] = 1
    answers = least_cost(task, chooser, rows, values, costs, run)
    confidence = picked(values, problem.starts[: len(problem.sizes)] + np.maximum(answers.codes, 0))
    if len(lacking):
        confidence[lacking] = _NO_CONFIDENCE
    return answers, confidence, forced_labels(task.binding.model, task, chooser, rows, answers.codes, confidence, run)


def least_cost(
    task: Task, solver: Solver, rows: slice, chances: Floats, costs: Mapping[str, Floats], run: Run
) -> Answers:
    """With the objective that `decode` would give the same labels."""
    problem, inputs = task.problem, task.inputs(rows)
    if np.isnan(chances[:, :1]).any():  # there is no valid answer, as the solver will find too
        chances = np.nan_to_num(chances)

    def gains(banning: bool) -> Inputs:
        blocks = list(inputs.blocks)
        for at, (key, layout) in enumerate(problem.layouts.items()):
            name = layout.decision
            if key != GUARDS:
                label_gains = problem.block_of(chances, layout)[:, : blocks[at].values.shape[1]]
                label_gains = label_gains @ -costs[name] if name in costs else label_gains
                if layout.open:
                    unlisted = problem.block_of(chances, layout, with_other=True)[:, :, -1:]
                    label_gains = _with_other(label_gains, unlisted, costs.get(name))
                with np.errstate(all="ignore"):
                    label_gains = label_gains + only_bans(blocks[at].additive()) if banning else label_gains
                blocks[at] = blocks[at]._replace(values=label_gains, codes=None, mode=ADDITIVE, bias=None)
        for at in range(len(problem.layouts), len(blocks)):
            blocks[at] = blocks[at]._replace(values=only_bans(blocks[at].values).astype(chances.dtype))
        return inputs._replace(blocks=blocks, check=lambda _: None)

    codes, likeliest, _, status, _ = solver.best(gains(banning=False), run)
    objective = task.solver().objective(inputs, codes, run)
    # A label that its score forbids has no probability, but might still link two likely ones.
    if len(again := np.flatnonzero((objective == -np.inf) & (status < INFEASIBLE))):
        codes[again], _, _, status[again], _ = solver.best(gains(banning=True).take(again), run)
        objective = task.solver().objective(inputs, codes, run)
    objective[status >= INFEASIBLE] = np.nan
    return Answers(codes, likeliest, objective, status)


def _with_other(gains: Floats, unlisted: Floats, costs: Floats | None) -> Floats:
    """With a last gain for something else. That is no label to be right about, so any listed one is worth more."""
    if costs is not None:  # if the truth is unlisted, each label costs as much as it can
        gains = gains - unlisted * costs.max(axis=0)
    return np.concatenate([gains, gains.min(axis=2, keepdims=True, initial=0) - TIE_BREAK], axis=2)


def gold_rows(batch: Batch, task: Task, gold: Ints) -> Bools:
    """Which of a task's examples have a row of gold, however blank it is."""
    has_label: Bools = (gold != UNLABELLED).any(axis=1)
    return has_label if batch.has_gold_row is None else has_label | batch.has_gold_row[task.binding.rows]


def risks_of(said: Bools, codes: Ints, confidence: Floats, gold: Ints) -> Risks:
    """For examples that have a row of gold. Of the labels that are `said`, one whose gold is blank counts as wrong.

    Gold is often left blank just where it was hard to tell, so leaving such rows out would flatter the model.
    """
    highest = (np.where(marks, confidence, -1).max(axis=1, initial=-1) for marks in (said, said & (codes != gold)))
    return Risks(*(each + _ROUNDING for each in highest))


def calibrate(
    runtime: Runtime, batch: Batch, precision: object, confidence: object, costs: Mapping[str, Floats]
) -> Promise:
    precision, confidence = checked_share(precision, "the precision"), checked_share(confidence, "the confidence")
    if (learned := runtime.weighting.learned) and share_seen(learned.notes.get("rows"), batch) > _SEEN:
        raise InputError("rows that fitted the weights cannot also prove a precision; calibrate on other rows")
    parts = by_group(runtime.model, batch, decide(runtime, batch, Policy(0, costs)))
    by_part, unjudged = [Risks(np.zeros(0), np.zeros(0))], 0
    judged = [np.zeros(0, int)]
    for part, task in zip(parts, runtime.with_weighting(LOG).tasks(batch), strict=True):
        gold, codes = task.gold({}), part.answers.codes
        rows = gold_rows(batch, task, gold)
        said = claims(runtime.model, part.layouts, codes, part.by_variable[FORCED])
        by_part.append(risks_of(said[rows], codes[rows], part.by_variable[CONFIDENCE][rows], gold[rows]))
        judged.append(part.rows[rows])
        unjudged += int((said & (gold == UNLABELLED))[rows].any(axis=1).sum())
    risks = Risks(*map(np.concatenate, zip(*by_part, strict=True)))
    if runtime.model.across and batch.size:
        risks = _of_tied_sets(risks, tied_sets(runtime.model, batch).numbers[np.concatenate(judged)])
    threshold = lowest_threshold(risks, precision, confidence)
    if threshold == np.inf:
        warnings.warn(_why_nothing(risks, precision, confidence, unjudged), JointwiseWarning, 3)
    return Promise(threshold, precision, confidence, digest(costs))


def _of_tied_sets(risks: Risks, sets: Ints) -> Risks:
    """Tied rows are right or wrong together, so each set of them is one example, and only one piece of evidence."""
    order, starts = runs(sets)
    return Risks(*(np.maximum.reduceat(each[order], starts[:-1]) for each in risks)) if len(sets) else risks


def _why_nothing(risks: Risks, precision: float, confidence: float, unjudged: int) -> str:
    """`unjudged` is how many rows have a label whose gold is blank."""
    fewest, rows = fewest_rows(precision, confidence), len(risks.answered)
    if rows < fewest:
        advice = f"it takes at least {fewest:,}, even if all are right"
    elif needed := rows_to_prove(precision, confidence, risks):
        advice = f"about {needed:,} like them would do"
    else:
        advice = "no threshold reaches it on them, so ask for less"
    if unjudged:
        advice += f". In {unjudged:,} of them a label's gold is blank, which counts as wrong"
    return (
        f"{rows:,} rows cannot prove a precision of {precision:g} with confidence {confidence:g}, "
        f"so every label is withheld; {advice}"
    )
