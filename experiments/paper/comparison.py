"""Average each method's figures over seeds, and put a paired bootstrap interval on each difference of two methods."""

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .decoding import Decoded, Record
from .summary import METHODS, RESAMPLES

Floats = NDArray[np.float64]

NONE = "None"


def compare(seeds: Sequence[Decoded], test: Sequence[Record]) -> dict[str, dict[str, Any]]:
    """The `methods` and `gains` of a summary. Every method and seed is judged on the same resamples."""
    counts = _resample([record["group"] for record in test])
    sizes = {name: np.mean([np.shape(record["scores"][name])[-1] for record in test]) for name in test[0]["gold"]}
    by_size = sorted(sizes, key=sizes.__getitem__)

    methods, resampled = {}, {}
    for method in METHODS:
        metrics = [_metrics(seed.labels[method], seed.labels["baseline"], test, counts, by_size) for seed in seeds]
        figures = [seed.figures[method] for seed in seeds]
        for ours, reported in zip(metrics, figures, strict=True):
            recounted = ours["average"][0], ours["set_correctness"][0]
            if not np.allclose(recounted, (reported["f1"], reported["set_correctness"])):
                raise RuntimeError(f"the answers resampled for {method} are not those that jointwise evaluate judged")
        resampled[method] = {name: np.mean([seed[name] for seed in metrics], axis=0) for name in metrics[0]}
        methods[method] = {
            **_means(figures, "f1", "set_correctness", "satisfaction", "consistent"),
            "f1_by_seed": [seed["f1"] for seed in figures],
            "decisions": {
                name: _means([seed["decisions"][name] for seed in figures], "f1", "changes", "fixed", "broken")
                for name in sizes
            },
        }
    gains = {
        metric: {
            f"{later} - {earlier}": _interval(resampled[later][metric] - resampled[earlier][metric])
            for earlier, later in itertools.combinations(METHODS, 2)
            if metric not in sizes or earlier == "baseline"
        }
        for metric in resampled["baseline"]
    }
    return {"methods": methods, "gains": gains}


def _resample(groups: Sequence[str]) -> Floats:
    """How often each example is drawn, `[1 + resample, example]`. Row 0 is the test set itself."""
    names, group = np.unique(groups, return_inverse=True)
    draws = np.random.default_rng(0).multinomial(len(names), np.full(len(names), 1 / len(names)), size=RESAMPLES)
    return np.vstack([np.ones(len(groups)), draws[:, group]])


def _metrics(
    labels: dict[str, Any], own: dict[str, Any], test: Sequence[Record], counts: Floats, by_size: Sequence[str]
) -> dict[str, Floats]:
    """Each metric on each resample. F1 leaves out None, so it is accuracy for a decision without that label."""
    f1, support, change_rate = {}, {}, {}
    mistakes = np.zeros(len(test))
    for name in by_size:
        gold_by_example = [record["gold"][name] for record in test]
        example = np.repeat(np.arange(len(test)), [np.size(gold) for gold in gold_by_example])
        gold, answer, before = (np.hstack(list(cells)) for cells in (gold_by_example, labels[name], own[name]))
        marks = (answer == gold) & (gold != NONE), answer != NONE, gold != NONE, answer != before, None
        hits, answered, support[name], changes, cells = np.stack([np.bincount(example, m) for m in marks]) @ counts.T
        f1[name] = 2 * hits / np.maximum(answered + support[name], 1)
        change_rate[name] = changes / cells
        mistakes += np.bincount(example, answer != gold)
    return {
        **f1,
        "average": np.average(list(f1.values()), weights=list(support.values()), axis=0),
        "set_correctness": counts @ (mistakes == 0) / counts.sum(1),
        "tilt": change_rate[by_size[-1]] - change_rate[by_size[0]],
    }


def _means(seeds: Sequence[dict[str, Any]], *keys: str) -> dict[str, float]:
    return {key: float(np.mean([seed[key] for seed in seeds])) for key in keys}


def _interval(differences: Floats) -> list[float]:
    return [float(differences[0]), *np.quantile(differences[1:], [0.025, 0.975]).tolist()]
