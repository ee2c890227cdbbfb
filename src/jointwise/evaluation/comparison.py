"""Decode one batch by every method, and measure each."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

from ..arrays import Ints
from ..decoding.runtime import Decoded, Runtime
from ..decoding.sequential import turns_of
from ..errors import InputError
from ..ground.problem import INFEASIBLE
from ..inputs.batch import Batch
from ..weighting import LOG, Weighting
from . import metrics
from .truth import LABELLED, Truth

BASELINE = "baseline"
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


@dataclass
class Comparison:
    truth: Truth
    figures: dict[str, Any]  # as `evaluate --json` gives them
    featured: str  # the method to show more of: `learned` if there is one, else `log`
    runtime: Runtime  # of that method
    parts: list[Decoded]  # and its answers


def methods(runtime: Runtime, known: Weighting) -> Iterator[tuple[str, Runtime]]:
    """Every method that applies. `known` holds the accuracies and the learned weights, as far as there are any."""
    model = runtime.model
    levels = [spec for spec in model.decisions.values() if spec.none]
    sequential = ["top-down", "bottom-up"] if levels else ["stepwise"]
    if any(spec.none in spec.codes for spec in levels):
        sequential.append("two-stage")
    for name in sequential:
        yield name, runtime.but(LOG, replace(runtime.options, sequential=turns_of(model, name)))
    weighable = any(spec.input != "scores" for spec in model.decisions.values())
    for name in WEIGHTINGS if weighable else ["log"]:
        weighting = Weighting(name, known.accuracy, known.exponent)
        if not weighting.unmeasured(model.decisions):
            yield name, runtime.but(weighting)
    if known.learned:
        yield "learned", runtime.but(Weighting("learned", learned=known.learned))


def compare(
    runtime: Runtime,
    batch: Batch,
    known: Weighting,
    none_labels: Sequence[str] | None = None,
) -> Comparison:
    truth = Truth(runtime, batch, none_labels)
    own = [group.own for group in truth.groups]
    baseline = truth.count(own)
    if not baseline[..., LABELLED].any():
        raise InputError('evaluation needs gold: a gold.csv beside the scores, or "gold" in the records')
    measured = {BASELINE: _measure(truth, own, baseline)}
    for name, method in methods(runtime, known):
        parts = method.decode(batch)
        codes = [part.answers.codes for part in parts]
        counts = truth.count(codes)
        measured[name] = _measure(truth, codes, counts) | {
            "against_baseline": metrics.gains(counts, baseline),
            "unanswered": sum(int((part.answers.status >= INFEASIBLE).sum()) for part in parts),
        }
    figures = {"version": 1, "examples": batch.size, "gold": metrics.gold_summary(truth), "methods": measured}
    return Comparison(truth, figures, name, method, parts)


def _measure(truth: Truth, codes: Sequence[Ints], counts: Ints) -> dict[str, Any]:
    held = metrics.satisfaction(truth, codes)
    return {
        **metrics.headlines(counts),
        "satisfaction": held.instances,
        "consistent": held.examples,
        **metrics.hierarchical(truth, counts),
        "decisions": metrics.by_decision(truth, codes, counts),
        "broken_rules": held.broken,
    }
