"""Decode the examples of one group, some rows at a time, on the engine that was chosen for their shape."""

from dataclasses import replace

import numpy as np

from ..arrays import Floats, Ints
from ..compiled import engine as compiled
from ..compiled.plan import Plan
from ..compiled.sources import Source
from ..errors import InputError
from ..ground.problem import INFEASIBLE, Answers, GroundFactor
from ..ilp import engine as ilp
from ..inputs.batch import Batch, Block, Group
from ..inputs.known import code_known
from ..inputs.validation import validate
from ..schema.model import Model
from ..weighting import Weighting, own_choice
from .planner import Prepared

_MOST_ILP_EXAMPLES = 64
_MOST_ILP_SCORES = 100_000


class Task:
    def __init__(self, model: Model, weighting: Weighting, prepared: Prepared, batch: Batch, group: Group) -> None:
        self._model, self._weighting, self._prepared = model, weighting, prepared
        self._batch, self._group = batch, group
        self.problem, self.plan = prepared.problem, prepared.plan
        if group.factors:
            self._group = replace(group, factors={each.name: self._used_tables(each) for each in self.problem.factors})
        self._pins = code_known(self.problem, group, batch.pins, batch.locate, strict=True) if batch.pins else None

    def _used_tables(self, factor: GroundFactor) -> Floats:
        tables = self._group.factors[factor.name]
        if factor.shared:
            return tables[:, : factor.blocks]
        padded = self._batch.grids is not None
        if tables.shape[1] < factor.expected or (tables.shape[1] > factor.expected and not padded):
            where = self._batch.locate("", int(self._group.rows[0]))
            raise InputError(f"{where}: {factor.name} has {factor.expected} instances, but {tables.shape[1]} tables")
        return tables[:, : factor.blocks] if factor.blocks == factor.expected else tables[:, factor.positions]

    def chunk(self, threads: int) -> int:
        """How many examples to decode at a time."""
        if self.plan is not None:
            return compiled.examples_a_call(self.plan)
        fair_share = -(-len(self._group.rows) // (4 * threads))
        return max(min(_MOST_ILP_EXAMPLES, _MOST_ILP_SCORES // (int(self.problem.starts[-1]) + 1), fair_share), 1)

    def decode(self, rows: slice, answers: Answers, session: ilp.Session) -> None:
        """Fill in these rows of the group's answers."""
        if self.plan is None or not self.plan.feasible:
            answers.put(rows, self._decode_additive(rows, session))
            return
        specs = self._model.decisions.items()
        sources = [self._weighting.source(spec, self._block(name, rows)) for name, spec in specs]
        odd, again = self._run(self.plan, sources, rows, answers.view(rows))
        if len(odd):
            self.validate(odd + rows.start)
        if self._pins is not None:
            again = np.union1d(again, np.flatnonzero((self._pins[rows] >= 0).any(axis=1)))
        if len(again):
            answers.put(again + rows.start, self._decode_additive(again + rows.start, session))

    def validate(self, rows: Ints | slice) -> None:
        validate(self._model, self.problem, self._group, rows, self._batch.locate)

    def own(self, rows: Ints | slice) -> Ints:
        choices = [own_choice(spec, self._block(name, rows)) for name, spec in self._model.decisions.items()]
        return np.concatenate(choices, axis=1, dtype=np.int32)

    def score_vectors(self, rows: Ints | slice) -> Floats:
        """The examples' additive scores in the problem's order, as [example, place]."""
        blocks = self._additive(rows)
        count = len(blocks[0])
        blocks += [np.broadcast_to(tables, (count, *tables.shape[1:])) for tables in self._tables(rows)]
        return np.concatenate([block.reshape(count, -1) for block in blocks], axis=1)

    def _block(self, name: str, rows: Ints | slice) -> Block:
        values, codes = self._group.blocks[name]
        return Block(values[rows], codes)

    def _tables(self, rows: Ints | slice) -> list[Floats]:
        return [
            tables if len(tables) < len(self._group.rows) else tables[rows] for tables in self._group.factors.values()
        ]

    def _additive(self, rows: Ints | slice) -> list[Floats]:
        """Each decision's weighted scores, with the labels that a pin excludes at -inf."""
        blocks = []
        for name, spec in self._model.decisions.items():
            scores = self._weighting.additive(spec, self._block(name, rows))
            if self._pins is not None:
                pins = self._pins[rows][:, self.problem.layouts[name].cells, None]
                scores = np.where((pins < 0) | (pins == np.arange(scores.shape[2])), scores, -np.inf)
            blocks.append(scores)
        return blocks

    def _run(self, plan: Plan, sources: list[Source], rows: Ints | slice, answers: Answers) -> compiled.Flagged:
        for factor, tables in zip(self.problem.factors, self._tables(rows), strict=True):
            sources.append(Source(tables, repeats=len(factor.variables) if factor.shared else 1))
        return compiled.run(plan, sources, answers)

    def _decode_additive(self, rows: Ints | slice, session: ilp.Session) -> Answers:
        """The way for the integer program, for pins, and for examples that need float64: weigh first, then solve."""
        self.validate(rows)
        own = self.own(rows)
        if self.plan is None:
            start = own if self._pins is None else np.where(self._pins[rows] < 0, own, self._pins[rows])
            answers = ilp.solve(self.problem, self._prepared.program, self.score_vectors(rows), start, session)
        elif self.plan.feasible:
            answers = Answers.empty(*own.shape)
            self._run(self.plan, [Source(scores) for scores in self._additive(rows)], rows, answers)
        else:
            answers = Answers(
                np.full_like(own, -1), own, np.full(len(own), np.nan), np.full(len(own), INFEASIBLE, np.int8)
            )
        return answers._replace(own=own)
