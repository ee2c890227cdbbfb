"""Explain one example's answer, as plain data."""

import math
from collections.abc import Mapping
from dataclasses import replace
from itertools import compress
from typing import Any

import numpy as np

from ...base.arrays import Floats, Ints
from ...base.errors import InputError
from ...decoding.decoded import by_group
from ...decoding.inputs.batch import Batch
from ...decoding.inputs.known import code_known, known_from_columns
from ...decoding.naming import broken_at, variable_names
from ...decoding.questions import decode
from ...decoding.runner import Runtime
from ...decoding.task import Task
from ...engines.ranking import ranked
from ...engines.run import Run
from ...engines.scores import argmax, pinned
from ...ground.problem import INFEASIBLE, STATUS_NAMES, Answers
from .blame import RuleSubsets, Tied


def explain(
    runtime: Runtime, batch: Batch, example: int, why_not: Mapping[str, object] | None = None
) -> dict[str, Any]:
    if runtime.options.sequential:
        raise InputError("explanations are of the best answer, so they cannot go with sequential decoding")
    task, rows = runtime.example(batch, example)
    wish = _wish(runtime, batch, task, rows, why_not) if why_not else None

    with runtime.run() as run:
        explainer = _Explainer(runtime, batch, task, rows, run)
        found = {"version": 1, "id": example if batch.ids is None else batch.ids[example], **explainer.answer()}
        if wish is not None:
            found["why_not"] = explainer.why_not(wish)
        return found | {"minimal": explainer.subsets.settled}


def conflict(runtime: Runtime, batch: Batch, example: int) -> list[str]:
    """A minimal set of hard rules that leave an infeasible example no answer."""
    task, rows = runtime.example(batch, example)
    with runtime.run() as run:
        solver = runtime.planner.solver(task.group.shape)
        if runtime.model.across and solver.best(task.scores(rows), run).status[0] != INFEASIBLE:
            return Tied(runtime, batch, example, run).conflict()
        return list(RuleSubsets(runtime.planner, solver, run).conflict(task.scores(rows)))


def _wish(runtime: Runtime, batch: Batch, task: Task, rows: Ints, why_not: Mapping[str, object]) -> Ints:
    """The wished-for labels as pins."""
    if not isinstance(why_not, Mapping):
        raise InputError('`why_not` must map decisions to labels, as in {"leaf": "cat"} or {"tag[3]": "B"}')
    known: Mapping[str, Any] = known_from_columns(
        runtime.model, {str(cell): [label] for cell, label in why_not.items()}, strict=True
    )
    known = batch.skips.take(task.group.rows[rows]).closed_labels(known) if batch.skips else known
    alone = replace(
        task.group,
        rows=np.zeros(1, int),
        labels={name: [example_labels[rows[0]]] for name, example_labels in task.group.labels.items()},
    )
    wish = code_known(task.problem, alone, known, lambda *_: "the wish", None)
    if (wish >= 0).sum() < len(why_not):
        raise InputError(f"why not: the example has no such cell among {', '.join(map(str, why_not))}")
    return wish


class _Explainer:
    """An explainer gathers the facts about one example's answer."""

    def __init__(self, runtime: Runtime, batch: Batch, task: Task, rows: Ints, run: Run) -> None:
        self._planner, self._problem, self._run = runtime.planner, task.problem, run
        self._solver = runtime.planner.solver(task.group.shape)
        self.subsets = RuleSubsets(runtime.planner, self._solver, run)
        self._scores = task.scores(rows)
        self._unpinned = task.scores(rows, with_pins=False)[0]
        self._argmax = task.argmax(rows)[0]
        self._pins = np.full_like(self._argmax, -1) if task.pins is None else task.pins[rows[0]]
        self._names, self._labels = variable_names(
            self._problem.layouts, task.label_names(int(rows[0])), batch.skips, int(task.group.rows[rows[0]])
        )
        # The same way as `decode`, so that it is the same answer even in a tie.
        self._tied = Tied(runtime, batch, int(task.group.rows[rows[0]]), run) if runtime.model.across else None
        if self._tied:
            self._best = self._tied.best
        elif runtime.planner.padded(task.group.shape):
            alone = replace(batch.take(task.group.rows[rows]), partial=True)
            self._best = by_group(runtime.model, alone, decode(runtime, alone))[0].answers
        else:
            self._best = self._solver.best(task.inputs(rows), run)
        self._argmax_labels = self._named(self._argmax)
        self._said = self._of_each_model(runtime, task, rows)
        # A decision with no model has no label of its own to lose, so it takes the answer's.
        for decision in runtime.model.without_model:
            cells = self._problem.layouts[decision].cells
            self._argmax[cells] = np.maximum(self._best.codes[0, cells], 0)
            for name in self._names[cells]:
                del self._argmax_labels[name]

    def _of_each_model(self, runtime: Runtime, task: Task, rows: Ints) -> dict[str, dict[str, Any]]:
        """By cell of a decision with several models, what each said: None, or a label with its probability."""
        said: dict[str, dict[str, Any]] = {}
        for source in runtime.model.sources.values():
            if source.decision is None:
                continue
            has_probabilities = source.input != "scores" and not source.votes
            by_cell = (each[0].tolist() for each in task.said_by(source, rows))
            for variable, code, is_there, log in zip(
                self._problem.layouts[source.decision].variables, *by_cell, strict=True
            ):
                entry = {
                    "label": self._labels[variable][code],
                    "probability": math.exp(log) if has_probabilities else None,
                }
                said.setdefault(self._names[variable], {})[source.model_name] = entry if is_there else None
        return said

    def answer(self) -> dict[str, Any]:
        best = self._best
        found: dict[str, Any] = {
            "status": STATUS_NAMES[best.status[0]],
            "objective": _number(best.objective[0]),
            "own": self._argmax_labels,
            "broken": broken_at(self._problem, self._argmax),
            "pinned": {self._names[at]: self._labels[at][self._pins[at]] for at in np.flatnonzero(self._pins >= 0)},
            "decisions": None,
            "changes": [],
            "paid": [],
            "runner_up": None,
            "margin": None,
            "conflict": self._conflict(self._scores, None) if best.status[0] == INFEASIBLE else [],
        }
        if self._said:
            found["said"] = self._said
        if self._tied:
            found["across"] = self._tied.describe()
        if best.status[0] >= INFEASIBLE:
            return found
        codes = best.codes[0]
        changes = [self._change(int(variable)) for variable in np.flatnonzero(codes != self._argmax)]
        found |= {"decisions": self._named(codes), "changes": changes, "paid": broken_at(self._problem, codes)}
        if self._tied:
            rules = list(dict.fromkeys(each["rule"] for each in found["across"]["displaced_by"]))
            displaced = (codes != self._tied.alone.codes[0])[codes != self._argmax]
            for change in compress(changes, displaced.tolist()):
                change |= {"cause": "rules" if rules else "tie", "forced_by": rules}
            return found
        second = ranked(self._planner, self._solver, self._scores, 2, self._run, best)[1:]
        if second and second[0].status[0] < INFEASIBLE:
            found["runner_up"] = self._alternative(second[0])
            found["margin"] = found["runner_up"]["cost"]
        return found

    def why_not(self, wish: Ints) -> dict[str, Any]:
        scores: Floats = pinned(self._problem, self._scores, wish)
        other, lost = self._tied.insisting(wish) if self._tied else (self._solver.best(scores, self._run), None)
        wanted = {self._names[at]: self._labels[at][wish[0, at]] for at in np.flatnonzero(wish[0] >= 0)}
        found = {"wanted": wanted, "status": STATUS_NAMES[other.status[0]]}
        if other.status[0] == INFEASIBLE:
            return found | {"conflict": self._conflict(scores, wish)}
        if max(other.status[0], self._best.status[0]) >= INFEASIBLE:
            return found
        return found | self._alternative(other) | ({} if lost is None else {"cost": lost})

    def _conflict(self, scores: Floats, wish: Ints | None) -> list[str]:
        if self._tied and self._solver.best(scores, self._run).status[0] != INFEASIBLE:
            return self._tied.conflict(wish)
        return list(self.subsets.conflict(scores))

    def _named(self, codes: Ints) -> dict[str, Any]:
        return {
            name: labels[code] for name, labels, code in zip(self._names, self._labels, codes.tolist(), strict=True)
        }

    def _step(self, variable: int, before: int, after: int) -> dict[str, Any]:
        labels = self._labels[variable]
        return {"decision": self._names[variable], "from": labels[before], "to": labels[after]}

    def _alternative(self, other: Answers) -> dict[str, Any]:
        """Another answer, by how it differs from the best."""
        best, codes = self._best.codes[0], other.codes[0]
        return {
            "objective": _number(other.objective[0]),
            "cost": max(float(self._best.objective[0] - other.objective[0]), 0.0),
            "changes": [self._step(at, best[at], codes[at]) for at in np.flatnonzero(best != codes).tolist()],
        }

    def _change(self, variable: int) -> dict[str, Any]:
        codes = self._best.codes[0]
        original = int(self._argmax[variable])
        start = self._problem.starts[variable]
        undone = codes.copy()
        undone[variable] = original
        blocking = broken_at(self._problem, undone, variable)
        near = [family.rule.name for family in self._problem.families if (family.variables == variable).any()]
        rules = self.subsets.forcing(self._scores, variable, original, near)
        if rules is None or rules:
            cause = "rules" if rules else "tie"
        else:
            cause = self._cause_without_rules(variable, original)
        return self._step(variable, original, codes[variable]) | {
            "cost": _number(self._unpinned[start + original] - self._unpinned[start + codes[variable]]),
            "cause": cause,
            "forced_by": list(rules or ()),
            "undoing_breaks": blocking,
        }

    def _cause_without_rules(self, variable: int, original: int) -> str:
        if self._pins[variable] >= 0:
            return "pin"
        return "factors" if argmax(self._problem, self._unpinned[None])[0, variable] == original else "weights"


def _number(value: float) -> float | None:
    return float(value) if math.isfinite(value) else None
