"""Take the valid answer of least expected cost, and withhold its labels that are not likely enough."""

import math
import warnings
from collections.abc import Collection, Mapping
from functools import partial
from typing import NamedTuple

import numpy as np

from ...base.arrays import Array, Bools, Floats, Ints, picked, runs
from ...base.errors import InputError, JointwiseWarning
from ...decoding.across.groups import tied_sets
from ...decoding.caveats import keep_errors, total_of
from ...decoding.decoded import COMPLETE, CONFIDENCE, Decoded, by_group
from ...decoding.inputs.batch import Batch
from ...decoding.inputs.spelling import UNLABELLED
from ...decoding.runner import Progress, Question, Runtime
from ...decoding.task import EVERYONE, Task
from ...decoding.weighting import LOG, TIE_BREAK
from ...decoding.weights_file import Promise, checked_share
from ...decoding.withholding import FORCED, claims
from ...engines.interface import Solver
from ...engines.run import Run
from ...engines.scores import ADDITIVE, Block, Inputs, no_check, only_bans
from ...ground.problem import GUARDS, INFEASIBLE, Answers, Problem
from ..learning.examples import share_seen
from .costs import digest
from .forced import forced_labels
from .guarantee import Risks, as_used, fewest_rows, lowest_threshold, rows_to_prove
from .probabilities import BELIEFS, LabelChances, add_probability, holds_beliefs, label_chances
from .reconciling import keep_probabilities, without_penalties

_ROUNDING = 1e-10  # so that a label whose probability is just the threshold is kept
_NO_CONFIDENCE = -1
_FEW_PLACES = 1 << 13  # in a call; with more, its steps cost little beside its kernels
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
    is_plain = not (policy.costs or wanted or progress or holds_beliefs(runtime))
    known = _decided_at_once(runtime, batch, policy.threshold) if is_plain else None
    if known:
        return [known]
    # Only an example's own problem can be reconciled.
    question = Question(partial(_decided, runtime, policy, wanted), takes_any_problem=not holds_beliefs(runtime))
    return runtime.ask(batch, question, progress)


def _decided(runtime: Runtime, policy: Policy, wanted: Collection[str], task: Task, rows: slice, run: Run) -> Decoded:
    chances = label_chances(runtime, task, rows, run)
    answers, confidence, forced = choose_labels(task, rows, chances, policy.costs, run)
    argmax = task.argmax(rows) if chances.argmax is None else task.mended(chances.argmax, rows)
    part = Decoded.of(task, rows, task.solver().name, answers._replace(argmax=argmax))
    _withhold(part, confidence, forced, policy.threshold)
    keep_errors(part, task, chances.errors)
    if "probability" in wanted:
        add_probability(runtime, part, task, rows, run)
    if "marginals" in wanted:
        keep_probabilities(runtime, part, task, chances.values.astype(np.float64))
    return part


def _withhold(part: Decoded, confidence: Floats, forced: Bools, threshold: float) -> None:
    codes, *others = part.answers
    given = codes.copy()
    given[confidence < threshold - _ROUNDING] = -1
    part.answers = Answers(given, *others)  # type: ignore[arg-type]
    part.by_variable = {COMPLETE: codes, CONFIDENCE: confidence.astype(np.float64), FORCED: forced}


class _BoundChoice:
    """This is all of `choose_labels` that is the same for the calls of one form, if they have no pins or lengths."""

    def __init__(self, task: Task, chances: Floats, run: Run) -> None:
        problem, chooser = task.problem, without_penalties(task.solver())
        gains = _gains(problem, task.inputs(), chances, {})
        self.chooser = chooser.bind(gains)

        # With no costs, a label's gain is its probability. So the gains of the places themselves say where those are.
        places: Array = np.arange(chances.size).reshape(chances.shape)
        by_decision = _gains(problem, task.inputs(), places, {}).blocks[: len(problem.layouts)]
        self.places_of_gains: list[Array] = [np.ascontiguousarray(block.values) for block in by_decision]
        self.factors = [block.values for block in gains.blocks[len(by_decision) :]]
        self.first_places = places[:, problem.starts[: len(problem.sizes)]]

        # A forced label is the same in every answer, so any one will show them all.
        codes = chooser.best(gains, run).codes
        self.forced = forced_labels(task.binding.model, task, chooser, EVERYONE, codes, np.ones(codes.shape), run)


def _decided_at_once(runtime: Runtime, batch: Batch, threshold: float) -> Decoded | None:
    """For a small call of a known form, what `_decided` would give, unless its answers need a closer look."""
    repeat = runtime.repeated(batch)
    if repeat is None or repeat.has_lengths_or_pins or runtime.model.argmax_misleads:
        return None
    form, (arrays, lengths, _) = repeat.form, repeat.numbers
    is_small = batch.size * form.binding.problem.width <= _FEW_PLACES
    sums = form.sums(batch, repeat.numbers, with_marginals=True) if is_small else None
    if sums is None:
        return None
    chances = sums[1]
    if _BoundChoice not in form.kept:
        (task,) = runtime.bind(batch)
        with runtime.run() as run:
            form.kept[_BoundChoice] = _BoundChoice(task, chances, run)
    choice: _BoundChoice = form.kept[_BoundChoice]

    gains = [chances.take(places) for places in choice.places_of_gains] + choice.factors
    chosen = choice.chooser and choice.chooser.best(gains, lengths, None)
    part = chosen and form.best(arrays, lengths, chosen.codes)  # which scores the labels, and checks them
    if not part:
        return None
    confidence = chances.take(choice.first_places + np.maximum(part.answers.codes, 0))
    _withhold(part, confidence, choice.forced, threshold)
    return form.restored(part, batch)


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
    inputs = task.inputs(rows)
    if math.isnan(total_of(chances[:, :1].ravel())):  # there is no valid answer, as the solver will find too
        chances = np.nan_to_num(chances)
    gains = _gains(task.problem, inputs, chances, costs)
    codes, likeliest, _, status, _ = solver.best(gains, run)
    objective = task.solver().objective(inputs, codes, run)
    if math.isfinite(total_of(objective)) and not np.count_nonzero(status):
        return Answers(codes, likeliest, objective, status)

    # What a score forbids has no probability, but might still link two likely labels.
    again = np.flatnonzero((objective == -np.inf) & (status < INFEASIBLE))
    if len(again):
        allowed = _with_bans(task.problem, gains.take(again), inputs.take(again))
        codes[again], _, _, status[again], _ = solver.best(allowed, run)
        objective[again] = task.solver().objective(inputs.take(again), codes[again], run)
    objective[status >= INFEASIBLE] = np.nan
    return Answers(codes, likeliest, objective, status)


def _gains(problem: Problem, inputs: Inputs, chances: Floats, costs: Mapping[str, Floats]) -> Inputs:
    """Inputs in which each label scores its expected cost, negated, and factors add nothing."""
    blocks = []
    for (key, layout), block in zip(problem.layouts.items(), inputs.blocks, strict=False):
        if key == GUARDS:
            blocks.append(block)
            continue
        own_costs = costs.get(layout.decision)
        gains = problem.block_of(chances, layout)[:, : block.values.shape[1]]
        if own_costs is not None:
            gains = gains @ -own_costs
        if layout.open:
            unlisted = problem.block_of(chances, layout, with_other=True)[:, :, -1:]
            gains = _with_other(gains, unlisted, own_costs)
        blocks.append(Block(gains, None, ADDITIVE, 1.0, None, block.repeats, block.room))
    for block in inputs.blocks[len(blocks) :]:
        blocks.append(Block(np.zeros((1, *block.values.shape[1:]), chances.dtype), *block[1:]))
    return Inputs(inputs.size, blocks, no_check, inputs.pins, inputs.lengths, inputs.numbers)


def _with_bans(problem: Problem, gains: Inputs, inputs: Inputs) -> Inputs:
    """The gains, with all that the inputs' scores forbid."""
    blocks = []
    for at, (block, scores) in enumerate(zip(gains.blocks, inputs.blocks, strict=True)):
        with np.errstate(all="ignore"):  # padding may hold anything
            bans = only_bans(scores.additive() if at < len(problem.layouts) else scores.values)
            blocks.append(block._replace(values=block.values + bans))
    return gains._replace(blocks=blocks)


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
