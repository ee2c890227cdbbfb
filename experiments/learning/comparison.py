"""Train and judge the three arms on one sample of the training data."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

import jointwise as jw

from .splits import DataSet, Split

Setting = Mapping[str, Any]  # options of LinearModel
Labels = Mapping[str, np.ndarray]


class Arm(NamedTuple):
    name: str
    trains_with_rules: bool
    decodes_with_rules: bool


ARMS = (Arm("local only", False, False), Arm("local with inference", False, True), Arm("global", True, True))


class Outcome(NamedTuple):
    loss: str
    arm: str
    setting: Setting
    test: dict[str, float]


def predict(model: jw.LinearModel, split: Split, with_rules: bool) -> Labels:
    if with_rules:
        return model.decode(split.features, **split.layout).labels
    scores, schema = model.scores(split.features, **split.layout), model.schema
    return {name: np.array(schema.labels(name), object)[scores[name].argmax(axis=-1)] for name in schema.decisions}


def measure(labels: Labels, gold: Labels) -> dict[str, float]:
    """Set correctness, and each decision's micro F1 without the label "None"."""
    all_right, f1 = [], {}
    for name, wanted in gold.items():
        there, right = np.not_equal(wanted, None), labels[name] == wanted
        all_right.append((right | ~there).reshape(len(wanted), -1).all(axis=1))
        positive, chosen = there & (wanted != "None"), there & (labels[name] != "None")
        f1[f"{name} F1"] = 2 * (right & positive).sum() / (positive.sum() + chosen.sum())
    return {"set correctness": np.all(all_right, axis=0).mean(), **f1}


def compare(data: DataSet, share: float, seed: int, grids: Mapping[str, Sequence[Setting]]) -> Iterator[Outcome]:
    """Each arm takes the setting with its best set correctness on dev, and only that one meets the test split."""
    drawn = np.random.default_rng(seed).permutation(len(data.train))[: round(share * len(data.train))]
    sample = [data.train[at] for at in drawn]
    encode = data.encoder(sample)
    train, dev, test = encode(sample), encode(data.dev), encode(data.test)
    for loss, grid in grids.items():
        best: dict[Arm, tuple[float, Setting, jw.LinearModel]] = {}
        for constrained in (False, True):
            for setting in grid:
                model = jw.LinearModel(data.schema, loss=loss, constrained=constrained, seed=seed, **setting)
                model.fit(train.features, train.gold, **train.layout)
                for arm in (arm for arm in ARMS if arm.trains_with_rules == constrained):
                    on_dev = measure(predict(model, dev, arm.decodes_with_rules), dev.gold)["set correctness"]
                    if arm not in best or on_dev > best[arm][0]:
                        best[arm] = on_dev, setting, model
        for arm, (_, setting, model) in best.items():
            yield Outcome(loss, arm.name, setting, measure(predict(model, test, arm.decodes_with_rules), test.gold))
