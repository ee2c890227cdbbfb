"""A schema with its options and caches: the decoder behind the public class and the command line."""

import functools
import math
import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from numbers import Integral, Real
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from ..arrays import Ints
from ..errors import InputError, JointwiseWarning, unknown
from ..ground.problem import Answers, Layout, Shape
from ..ilp import engine as ilp
from ..ilp.export import export
from ..inputs.arrays import Extras, read_arrays
from ..inputs.batch import Batch, Group
from ..inputs.known import UNLABELLED, code_known
from ..inputs.labels import LabelKeys, OwnLabels
from ..inputs.records import read_records
from ..safe_write import replacing
from ..schema.model import Model
from ..weighting import Weighting
from .planner import ENGINES, Planner
from .task import Task
from .workers import Workers, available_threads

_WORTH_A_THREAD = 3_000_000  # terms summed; less is done sooner than it is handed over


class Decoded(NamedTuple):
    """The answers for one group, with what it takes to name them."""

    shape: Shape
    rows: Ints
    layouts: dict[str, Layout]
    labels: dict[str, list[OwnLabels]]
    engine: str
    answers: Answers


class Runtime:
    def __init__(
        self, model: Model, weighting: Weighting, engine: str, threads: int | None, time_limit: float | None
    ) -> None:
        if engine not in ENGINES:
            raise InputError(unknown("engine", engine, ENGINES))
        if threads is not None and (not isinstance(threads, Integral) or threads < 1):
            raise InputError(f"threads must be a whole number from 1 up, not {threads!r}")
        if time_limit is not None and (not isinstance(time_limit, Real) or not 0 < time_limit <= math.inf):
            raise InputError(f"the time limit must be a positive number of seconds, not {time_limit!r}")
        self.model, self.weighting, self.engine, self.threads, self.time_limit = (
            model,
            weighting,
            engine,
            threads,
            time_limit,
        )
        self.keys = LabelKeys(model)
        self.planner = Planner(model, engine)
        self._idle_rules = {
            rule.origin for rule in model.rules
        }  # those that have had neither an instance nor a warning

    def __reduce__(self) -> tuple[Any, ...]:
        return Runtime, (self.model, self.weighting, self.engine, self.threads, self.time_limit)

    def read(self, scores: object, extras: Extras) -> Batch:
        for name in extras.keys() - Extras.__annotations__.keys():
            raise TypeError(unknown("keyword argument", name, Extras.__annotations__))
        if isinstance(scores, Mapping):
            return read_arrays(self.model, self.keys, scores, extras)
        if isinstance(scores, str | bytes) or not isinstance(scores, Sequence):
            raise InputError("scores must be a mapping of arrays by decision, or a list of records")
        for name in (name for name, value in extras.items() if value is not None):
            raise InputError(f"`{name}` goes with arrays; a record carries its own labels, nulls, given and pins")
        return read_records(self.model, self.keys, scores)

    def decode(self, batch: Batch, progress: Callable[[int], object] | None = None) -> list[Decoded]:
        weighting = self.weighting
        weighting.require_accuracy(self.model.decisions)
        threads = self.threads or available_threads()
        decoded = []
        with Workers(threads) as workers:
            session = ilp.Session(self.time_limit, workers.cancelled)

            def job(task: Task, answers: Answers, rows: slice) -> None:
                task.decode(rows, answers, session)
                if progress:
                    progress(rows.stop - rows.start)

            for group in batch.groups:
                task, count = self._task(batch, group, weighting), len(group.rows)
                answers = Answers.empty(count, len(task.problem.sizes))
                here = task.plan is not None and (threads == 1 or task.plan.work * count < _WORTH_A_THREAD)
                step = task.chunk(threads)
                for start in range(0, count, step):
                    rows = slice(start, min(start + step, count))
                    if here:
                        job(task, answers, rows)
                    else:
                        workers.submit(functools.partial(job, task, answers, rows))
                engine = "ilp" if task.plan is None else "compiled"
                decoded.append(Decoded(group.shape, group.rows, task.problem.layouts, group.labels, engine, answers))
                if self._idle_rules:
                    self._idle_rules -= {rule.origin for rule in task.problem.rules if rule.instances}
        if batch.size and self._idle_rules:
            idle, self._idle_rules = self._idle_rules, set()
            for origin in sorted(idle):
                warnings.warn(f"{origin} had no instance in any example, so it did nothing", JointwiseWarning, 3)
        return decoded

    def measure_accuracy(self, batch: Batch) -> dict[str, float]:
        """The share of each decision's labelled cells that its model gets right alone."""
        right, labelled, matched = (dict.fromkeys(self.model.decisions, 0) for _ in range(3))
        for group in batch.groups:
            task = self._task(batch, group, self.weighting, choose_engine=False)
            task.validate(slice(None))
            gold, own = code_known(task.problem, group, batch.gold, batch.locate, strict=False), task.own(slice(None))
            for name, layout in task.problem.layouts.items():
                cells = layout.cells
                right[name] += int((gold[:, cells] == own[:, cells]).sum())
                labelled[name] += int((gold[:, cells] != UNLABELLED).sum())
                matched[name] += int((gold[:, cells] >= 0).sum())
        for name in labelled:
            if labelled[name] and not matched[name]:
                raise InputError(f"none of the gold of {name} is among its labels; give labels, not their codes")
        return {name: right[name] / count for name, count in labelled.items() if count}

    def fit(self, batch: Batch, given_accuracy: Mapping[str, float]) -> None:
        """Measure what the weighting needs. Accuracies that the user gave stand."""
        fitted = replace(self.weighting, accuracy={**self.measure_accuracy(batch), **given_accuracy})
        for name in fitted.unmeasured(self.model.decisions):
            raise InputError(f"the dev data has no gold for {name}, so its accuracy cannot be measured")
        self.weighting = fitted

    def export(self, batch: Batch, example: int, path: Path) -> None:
        if path.suffix.lower() not in (".lp", ".mps"):
            raise InputError(f"{path}: an integer program is written to an .lp or .mps file")
        if example not in range(batch.size):
            raise InputError(f"there is no example {example!r} among {batch.size}")
        self.weighting.require_accuracy(self.model.decisions)
        group = next(group for group in batch.groups if example in group.rows)
        rows = np.flatnonzero(group.rows == example)
        task = self._task(batch, group, self.weighting, choose_engine=False)
        task.validate(rows)
        labels = {name: layout.labels for name, layout in task.problem.layouts.items()}
        labels |= {name: own[rows[0]].names for name, own in group.labels.items()}
        with replacing(path) as scratch:
            export(task.problem, task.score_vectors(rows)[0], labels, scratch)

    def _task(self, batch: Batch, group: Group, weighting: Weighting, choose_engine: bool = True) -> Task:
        try:
            prepared = self.planner.prepare(group.shape) if choose_engine else self.planner.unplanned(group.shape)
        except InputError as error:
            raise InputError(f"{batch.locate('', int(group.rows[0]))}: {error}") from None
        return Task(self.model, weighting, prepared, batch, group)
