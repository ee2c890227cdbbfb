"""One group's weighted scores, and what the engines make of them, some rows at a time."""

from dataclasses import replace

import numpy as np

from ..base.arrays import Floats, Ints
from ..base.errors import InputError
from ..engines.compiled import engine as compiled
from ..engines.compiled.sources import Source
from ..engines.ilp import engine as ilp
from ..engines.prepared import Prepared, pinned
from ..ground.problem import Answers, GroundFactor
from ..schema.model import Model
from .inputs.batch import Batch, Block, Group
from .inputs.known import code_known
from .inputs.validation import validate
from .weighting import Weighting, own_choice

_MOST_ILP_EXAMPLES = 64
_MOST_ILP_SCORES = 100_000


class Task:
    def __init__(self, model: Model, weighting: Weighting, prepared: Prepared, batch: Batch, group: Group) -> None:
        self._model, self._weighting, self._batch = model, weighting, batch
        self.prepared, self.problem, self.plan = prepared, prepared.problem, prepared.plan
        self.group, self.size = group, len(group.rows)
        if group.factors:
            self.group = replace(group, factors={each.name: self._used_tables(each) for each in self.problem.factors})
        self.pins = code_known(self.problem, group, batch.pins, batch.locate, None, batch.grids) if batch.pins else None

    def _used_tables(self, factor: GroundFactor) -> Floats:
        tables = self.group.factors[factor.name]
        if factor.shared:
            return tables[:, : factor.blocks]
        padded = self._batch.grids is not None
        if tables.shape[1] < factor.expected or (tables.shape[1] > factor.expected and not padded):
            where = self._batch.locate("", int(self.group.rows[0]))
            raise InputError(f"{where}: {factor.name} has {factor.expected} instances, but {tables.shape[1]} tables")
        return tables[:, : factor.blocks] if factor.blocks == factor.expected else tables[:, factor.positions]

    def chunk(self, threads: int) -> int:
        """How many examples to take at a time."""
        if self.plan is not None:
            return compiled.examples_a_call(self.plan)
        fair_share = -(-self.size // (4 * threads))
        return max(min(_MOST_ILP_EXAMPLES, _MOST_ILP_SCORES // (int(self.problem.starts[-1]) + 1), fair_share), 1)

    def decode(self, rows: slice, answers: Answers, session: ilp.Session, margins: Floats = compiled.NOTHING) -> None:
        """Fill in the answers, which are those of these rows of the group; and if a plan is the engine, any margins."""
        if self.plan is not None and self.plan.feasible:
            again = self._unsettled(rows, compiled.best(self.plan, self._sources(rows), answers, margins))
        else:
            again = np.arange(rows.start, rows.stop)
        if len(again):
            within = again - rows.start
            own_margins = margins[within] if len(margins) else margins
            answers.put(
                within, self.prepared.best(self.scores(again), session, own_margins)._replace(own=self.own(again))
            )
            if len(margins):
                margins[within] = own_margins

    def share_type(self) -> type[np.floating]:
        return compiled.float_type(self._sources(slice(1)))

    def marginals(self, rows: slice, shares: Floats) -> Floats:
        """Fill in `shares` as `compiled.spread` sums them, and return the totals. With no answer, both are NaN."""
        assert self.plan is not None
        answers, again = Answers.empty(len(shares), len(self.problem.sizes)), np.arange(rows.start, rows.stop)
        if self.plan.feasible:
            again = self._unsettled(rows, compiled.spread(self.plan, self._sources(rows), True, answers, shares))
        if len(again):
            answers.objective[again - rows.start], shares[again - rows.start] = self.prepared.spread(
                self.scores(again), True
            )
        shares[np.isnan(answers.objective)] = np.nan
        return answers.objective

    def _unsettled(self, rows: slice, flagged: compiled.Flagged) -> Ints:
        """Judge the kernel's odd examples, and return those to do again from `scores`: pinned, or needing float64."""
        if len(flagged.odd):
            self.validate(flagged.odd + rows.start)
        again: Ints = flagged.imprecise + rows.start if len(flagged.imprecise) else flagged.imprecise
        if self.pins is None:
            return again
        return np.union1d(again, np.flatnonzero((self.pins[rows] >= 0).any(axis=1)) + rows.start)

    def validate(self, rows: Ints | slice) -> None:
        validate(self._model, self.problem, self.group, rows, self._batch.locate)

    def own(self, rows: Ints | slice) -> Ints:
        choices = [own_choice(spec, self._block(name, rows)) for name, spec in self._model.decisions.items()]
        return np.concatenate(choices, axis=1, dtype=np.int32)

    def label_names(self, row: int) -> dict[str, tuple[str, ...]]:
        """One example's labels by decision, in the order of their codes."""
        declared = {name: layout.labels for name, layout in self.problem.layouts.items()}
        return declared | {name: own[row].names for name, own in self.group.labels.items()}

    def gold(self, strangers: dict[str, int]) -> Ints:
        return code_known(self.problem, self.group, self._batch.gold, self._batch.locate, strangers, self._batch.grids)

    def scores(self, rows: Ints | slice, with_pins: bool = True) -> Floats:
        """The examples' checked and weighted scores in float64, as the problem's vectors."""
        self.validate(rows)
        specs, layouts = self._model.decisions.items(), self.problem.layouts
        blocks = [self._weighting.additive(spec, layouts[name], self._block(name, rows)) for name, spec in specs]
        count = len(blocks[0])
        blocks += [np.broadcast_to(tables, (count, *tables.shape[1:])) for tables in self._tables(rows)]
        scores: Floats = np.concatenate([block.reshape(count, -1) for block in blocks], axis=1)
        return pinned(self.problem, scores, self.pins[rows]) if with_pins and self.pins is not None else scores

    def _block(self, name: str, rows: Ints | slice) -> Block:
        values, codes = self.group.blocks[name]
        return Block(values[rows], codes)

    def _tables(self, rows: Ints | slice) -> list[Floats]:
        return [tables if len(tables) < self.size else tables[rows] for tables in self.group.factors.values()]

    def _sources(self, rows: slice) -> list[Source]:
        specs, layouts = self._model.decisions.items(), self.problem.layouts
        sources = [self._weighting.source(spec, layouts[name], self._block(name, rows)) for name, spec in specs]
        for factor, tables in zip(self.problem.factors, self._tables(rows), strict=True):
            sources.append(Source(tables, repeats=factor.repeats))
        return sources
