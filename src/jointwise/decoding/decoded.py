"""The answers for a group of examples."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from ..base.arrays import Array, Bools, Floats, Ints
from ..engines.interface import Solver
from ..ground.frame import lay_out
from ..ground.problem import Answers, Layout, Shape
from ..schema.model import Model
from .inputs.batch import Batch
from .inputs.labels import ExampleLabels
from .task import Task

# Of an answer in which labels may be withheld: its codes before that, and the probability of each.
COMPLETE, CONFIDENCE = "complete", "confidence"


@dataclass
class Decoded:
    """The answers for one group, with what it takes to name them."""

    shape: Shape
    rows: Ints
    layouts: dict[str, Layout]
    labels: dict[str, list[ExampleLabels]]
    engine: str
    answers: Answers
    measures: dict[str, Floats] = field(default_factory=dict)  # more about each answer, such as its probability
    marginals: dict[str, Floats] = field(default_factory=dict)  # by decision, [example, cell, label code]
    impossible: Bools | None = None  # the answers that hold a label of probability 0, where that was looked for
    by_variable: dict[str, Array] = field(default_factory=dict)  # more about each label, as [example, variable]

    def take(self, members: Ints, rows: Ints, answers: Answers | None = None) -> "Decoded":
        """These of the group's examples, as the given rows of another batch; with other answers, if there are any."""
        return replace(
            self,
            rows=rows,
            labels={
                name: [by_example[member] for member in members.tolist()] for name, by_example in self.labels.items()
            },
            answers=answers or self.answers.view(members),
            measures={name: values[members] for name, values in self.measures.items()},
            marginals={name: values[members] for name, values in self.marginals.items()},
            impossible=None if self.impossible is None else self.impossible[members],
            by_variable={name: values[members] for name, values in self.by_variable.items()},
        )

    def complete(self) -> "Decoded":
        """With no label withheld."""
        if COMPLETE not in self.by_variable:
            return self
        return replace(self, answers=self.answers._replace(codes=self.by_variable[COMPLETE]), by_variable={})

    @staticmethod
    def start(task: Task, solver: Solver) -> "Decoded":
        group, answers = task.group, Answers.empty(task.size, len(task.problem.sizes))
        return Decoded(group.shape, group.rows, task.problem.layouts, group.labels, solver.name, answers)


def count_impossible(parts: Sequence[Decoded]) -> int:
    return sum(int(np.count_nonzero(part.impossible)) for part in parts if part.impossible is not None)


def by_group(model: Model, batch: Batch, parts: list[Decoded]) -> list[Decoded]:
    """A part for each of the batch's groups, in their order, with the padding cut away."""
    if not any(part.shape.padding for part in parts):
        return parts
    owners, members = np.empty((2, batch.size), int)
    for number, part in enumerate(parts):
        owners[part.rows], members[part.rows] = number, np.arange(len(part.rows))
    exact = []
    for group in batch.groups:
        part = parts[owners[group.rows[0]]]
        if part.shape.padding:
            part, (layouts, _) = part.take(members[group.rows], group.rows), lay_out(model, group.shape)
            kept = {name: layout.among(part.layouts[name]) for name, layout in layouts.items()}
            variables = np.concatenate(list(kept.values()))
            codes, argmax = (each.take(variables, axis=1) for each in part.answers[:2])
            part.by_variable = {name: values.take(variables, axis=1) for name, values in part.by_variable.items()}
            for name in part.marginals.keys() & layouts.keys():
                part.marginals[name] = part.marginals[name][:, kept[name] - part.layouts[name].variables.start]
            part.shape, part.layouts = group.shape, layouts
            part.answers = part.answers._replace(codes=codes, argmax=argmax)
        exact.append(part)
    return exact
