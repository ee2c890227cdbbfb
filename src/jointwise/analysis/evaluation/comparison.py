"""Decode each chunk of a run by every method, and measure each."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from ...base.arrays import Ints
from ...base.errors import InputError, TooLargeError
from ...decoding.across.groups import scores_in
from ...decoding.decoded import Decoded, by_group
from ...decoding.inputs.batch import Batch, joined
from ...decoding.questions import decode
from ...decoding.runner import Runtime
from ...decoding.sequential import turns_of
from ...decoding.weighting import LOG, Learned, Weighting
from ...decoding.weights_file import Promise
from ...engines.scores import argmax
from ...ground.problem import INFEASIBLE
from ...schema.taxonomy.graph import Sparse
from ..learning.no_gold import NothingToFit, learn_without_gold
from . import metrics
from .confidence import Confidence
from .truth import GoldLabels, ModelCounts, TermRanking, Truth

BASELINE, NO_RULES, WITHOUT_GOLD = "baseline", "learned, no rules", "learned, no gold"
NO_GOLD = 'evaluation needs gold: a gold.csv beside the scores, or "gold" in the records'
_FITTED_SCORES = 1_000_000  # of a run's first rows, on which weights with no gold are fitted where there is no dev data
# The six integer programs of the paper's tables, with the two other combinations of its factors.
WEIGHTINGS = (
    "raw",
    "accuracy",
    "prior",
    "entropy",
    "prior+accuracy",
    "entropy+accuracy",
    "entropy+prior",
    "entropy+prior+accuracy",
    "log",
)


class Judged(NamedTuple):
    """One chunk under the featured method: `learned` if there is one, else `log`."""

    batch: Batch
    truth: Truth
    runtime: Runtime
    parts: list[Decoded]


def methods(runtime: Runtime, known: Weighting) -> Iterator[tuple[str, Runtime]]:
    """Every method that applies. `known` holds the accuracies and the learned weights, as far as there are any."""
    model = runtime.model
    levels = [spec for spec in model.scored.values() if spec.none]
    sequential = ["top-down", "bottom-up"] if levels else ["stepwise"]
    if any(spec.none in spec.codes for spec in levels):
        sequential.append("two-stage")
    if not model.across:
        for name in sequential:
            yield name, runtime.with_weighting(LOG, replace(runtime.options, sequential=turns_of(model, name)))
    weighable = any(spec.input != "scores" for spec in model.sources.values())
    for name in WEIGHTINGS if weighable else ["log"]:
        weighting = Weighting(name, known.accuracy, known.exponent)
        if not weighting.unmeasured(model.decisions):
            yield name, runtime.with_weighting(weighting)
    if known.learned:
        yield "learned", runtime.with_weighting(Weighting("learned", learned=known.learned))


def _term_scores(truth: Truth) -> Iterator[tuple[str, Sparse]]:
    """Each way of giving the terms of a multi-label hierarchy probabilities."""
    assert truth.terms
    terms = truth.terms
    blocks = (group.task.group.blocks[terms.spec.name] for group in truth.groups)
    values = np.concatenate([block.values.ravel() for block in blocks], dtype=np.float64)
    if terms.spec.input != "probabilities":
        values = np.exp(-np.logaddexp(0, -values))
    term_scores = Sparse(*terms.split(terms.scored), values)
    yield BASELINE, term_scores
    yield "highest below", terms.taxonomy.highest_below(term_scores)


def _without_rules(runtime: Runtime, truth: Truth) -> Iterator[Ints]:
    """Each group's best labels under its scores and factors alone."""
    for group in truth.groups:
        task = runtime.task(truth.batch, group.task.group)
        if task.problem.factors:
            solver = runtime.planner.for_use(task.problem.with_families([]), task.size)
            with runtime.run() as run:
                yield solver.best(task.inputs(slice(None)), run).codes
        else:
            yield argmax(task.problem, task.scores(slice(None)))


def _of_a_model(counts: ModelCounts) -> dict[str, float]:
    """A model's figures. Its accuracy is over the cells that it answered."""
    return {
        "accuracy": counts.right / counts.answered if counts.answered else math.nan,
        "answered": counts.answered / counts.labelled if counts.labelled else math.nan,
    }


def _first_batches(batches: Iterator[Batch]) -> list[Batch]:
    """Take as many as hold the _FITTED_SCORES."""
    first, scores = [], 0
    for batch in batches:
        first.append(batch)
        scores += scores_in(batch)
        if scores >= _FITTED_SCORES:
            break
    return first


def _first_rows(batch: Batch) -> Batch:
    """The fewest rows that hold the _FITTED_SCORES."""
    scores = np.zeros(batch.size, np.int64)
    for group in batch.groups:
        scores[group.rows] = sum(block.values[0].size for block in group.blocks.values())
    count = int(np.searchsorted(np.cumsum(scores), _FITTED_SCORES)) + 1
    return batch if count >= batch.size else batch.take(np.arange(count))


class Evaluation:
    """An evaluation adds up every method's figures over the chunks of a run."""

    def __init__(
        self,
        runtime: Runtime,
        known: Weighting,
        none_labels: Sequence[str] | None = None,
        promised: tuple[Promise, Weighting] | None = None,
        dev: Batch | None = None,
    ) -> None:
        """`promised` is a threshold to judge, with the weighting that it was calibrated under.

        The weights with no gold are fitted on `dev`. Without it they are the `known` ones, if those had no gold, and
        else they are fitted by `prepared`.
        """
        self._runtime, self._none_labels = runtime, none_labels
        self._methods = dict(methods(runtime, known))
        self.featured = list(self._methods)[-1]
        unruled = known.learned and known.learned.without_rules
        self._no_rules = runtime.with_weighting(Weighting("learned", learned=Learned(unruled))) if unruled else None
        names = [BASELINE, *(name for name in self._methods if name != "learned"), WITHOUT_GOLD]
        names += [NO_RULES] * bool(unruled) + ["learned"] * bool(known.learned)
        self._tallies = {name: metrics.Tally(runtime.model) for name in names}
        if dev and dev.size:
            self._fit_without_gold(dev)
        elif known.learned and known.learned.notes.get("gold") is False:
            self._methods[WITHOUT_GOLD] = self._methods["learned"]
        promise, weighting = promised or (None, self._methods[self.featured].weighting)
        has_probabilities = not (runtime.model.across and runtime.model.terms)
        self.confidence = Confidence(runtime.with_weighting(weighting), promise) if has_probabilities else None
        self.examples = 0
        self._unanswered = Counter[str]()
        self._gold = Counter[str]()
        self._gold_labels = GoldLabels()
        self._models: dict[str, Ints] = {}  # by name, the sums of its `ModelCounts`
        self._rankings: defaultdict[str, TermRanking] = defaultdict(TermRanking)

    def _fit_without_gold(self, batch: Batch) -> None:
        """Where the scores allow no such fit, the other methods are still compared."""
        try:
            learned = learn_without_gold(self._runtime, batch, quiet=True)
        except (TooLargeError, NothingToFit):
            del self._tallies[WITHOUT_GOLD]
        else:
            self._methods[WITHOUT_GOLD] = self._runtime.with_weighting(Weighting("learned", learned=learned))

    def prepared(self, batches: Iterable[Batch]) -> Iterator[Batch]:
        """Those that have rows, once the weights with no gold are fitted on the first rows, if that is still to do."""
        batches = (batch for batch in batches if batch.size)
        if WITHOUT_GOLD in self._tallies and WITHOUT_GOLD not in self._methods:
            first = _first_batches(batches)
            if first:
                self._fit_without_gold(_first_rows(joined(first) if len(first) > 1 else first[0]))
            while first:  # so that each is freed once it has been judged
                yield first.pop(0)
        yield from batches

    def add(self, batch: Batch) -> Judged:
        """The batch must not be empty. Without `dev`, it must come from `prepared`."""
        truth = Truth(self._runtime, batch, self._none_labels, self._gold_labels)
        self.examples += batch.size
        self._gold.update(metrics.gold_summary(truth))
        for name, counts in truth.of_each_model().items():
            self._models[name] = self._models.get(name, 0) + np.array(counts)
        argmaxes = [group.argmax for group in truth.groups]
        baseline = truth.count(argmaxes)
        self._tallies[BASELINE].add(truth, argmaxes, baseline, baseline)
        for name, method in self._methods.items():
            parts = by_group(method.model, batch, decode(method, batch))
            if name == self.featured:
                judged = Judged(batch, truth, method, parts)
            codes = [part.answers.codes for part in parts]
            self._tallies[name].add(truth, codes, truth.count(codes), baseline)
            self._unanswered[name] += sum(int((part.answers.status >= INFEASIBLE).sum()) for part in parts)
        if self._no_rules:
            free = list(_without_rules(self._no_rules, truth))
            self._tallies[NO_RULES].add(truth, free, truth.count(free), baseline)
        if self.confidence:
            self.confidence.add(truth)
        if truth.terms:
            for name, scores in _term_scores(truth):
                self._rankings[name].add(truth.terms, scores)
        return judged

    def figures(self) -> dict[str, Any]:
        """As `evaluate --json` gives them."""
        if not self._tallies[BASELINE].labelled:
            raise InputError(NO_GOLD)
        self._gold_labels.require_some_known()
        measured = {name: tally.figures() for name, tally in self._tallies.items()}
        for name in measured.keys() - {BASELINE}:
            measured[name] |= {
                "against_baseline": self._tallies[name].against_baseline.gains(),
                "unanswered": self._unanswered[name],
            }
        figures = {"version": 1, "examples": self.examples, "gold": dict(self._gold), "methods": measured}
        figures |= self.confidence.figures() if self.confidence else {}
        if self._models:
            figures["models"] = {name: _of_a_model(ModelCounts(*sums.tolist())) for name, sums in self._models.items()}
        rankings = {name: ranking.figures() for name, ranking in self._rankings.items()}
        return figures | {"rankings": rankings} if rankings else figures
