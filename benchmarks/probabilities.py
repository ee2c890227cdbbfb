"""Probabilities under rules that have no compiled plan: how near they are, what they cost, and what they are worth."""

import gzip
import json
import warnings
from collections.abc import Iterator
from itertools import permutations

import numpy as np
import yaml
from data_sets import records_of, schema_of
from measure import SHARED, Row, costs, duration, in_turns, synthetic, timed
from sudoku import SCHEMA as SUDOKU
from sudoku import solved_grid

import jointwise as jw

SPLITS = 6


def competition_model(path) -> tuple[jw.Schema, dict, dict, np.ndarray]:
    """A decision a variable and a factor a table, with the scores, the pins and the competition's marginals."""
    model = json.loads(gzip.decompress(path.read_bytes()))
    sizes, tables = model["sizes"], model["factors"]
    schema = jw.Schema(
        decisions={f"x{at}": jw.Decision(labels=range(size), input="scores") for at, size in enumerate(sizes)},
        factors={f"f{at}": jw.Factor(between=[f"x{v}" for v in each["between"]]) for at, each in enumerate(tables)},
    )
    scores = {f"x{at}": np.zeros((1, size)) for at, size in enumerate(sizes)}
    with np.errstate(divide="ignore"):
        for at, each in enumerate(tables):
            scores[f"f{at}"] = np.log(np.reshape(each["values"], [sizes[v] for v in each["between"]]), dtype=float)
    pins = {f"x{variable}": [str(label)] for variable, label in model["evidence"]}
    return schema, scores, pins, np.concatenate(model["marginals"])


def competition() -> Row:
    times, misses, paths = [], [], sorted((SHARED / "data/uai/marginals").iterdir())
    for path in paths:
        schema, scores, pins, theirs = competition_model(path)
        decoder = jw.Decoder(schema, threads=1)
        with warnings.catch_warnings(action="ignore"):  # an example that is given up counts as unanswered
            seconds, found = timed(lambda d=decoder, s=scores, p=pins: d.marginals(s, pins=p), 1)
        ours = np.concatenate([each[0] for each in found.values()])
        if not np.isnan(ours).any():
            times.append(seconds)
            misses.append(np.abs(ours - theirs).max())
    return Row(
        f"the {len(paths)} models of the UAI 2014 competition",
        f"{len(times)} answered, the slowest in {duration(max(times))}",
        "the competition's marginals",
        f"off by at most {max(misses):.4f}",
        "14, within 15 s and 0.03",
        len(times) >= 14 and max(times) <= 15 and max(misses) <= 0.03,
    )


def near(case: str, schema: jw.Schema, scores: np.ndarray, truth: np.ndarray, peer: str, **extras: object) -> Row:
    (name,) = schema.decisions
    jw.Decoder(schema, threads=1).marginals({name: scores[None]}, **extras)  # loads the kernels
    seconds, found = timed(lambda: jw.Decoder(schema, threads=1).marginals({name: scores[None]}, **extras), 2)
    miss = np.abs(found[name][0] - truth).max()
    is_met = bool(miss <= 0.01 and seconds < 1)
    return Row(f"marginals of {case}", duration(seconds), peer, f"off by {miss:.4f}", "0.01, in under 1 s", is_met)


def shares(weights: np.ndarray, answers: np.ndarray, labels: int) -> np.ndarray:
    """As [cell, label], for answers [answer, cell]."""
    return np.array([np.bincount(column, weights, labels) for column in answers.T]) / weights.sum()


def matching(rng: np.random.Generator, size: int = 15) -> Row:
    chances = synthetic(rng, (size, size)).astype(float)

    def permanent(rows: np.ndarray) -> float:
        """By Glynn's formula."""
        signs = 1 - 2 * (np.arange(2 ** (len(rows) - 1))[:, None] >> np.arange(len(rows)) & 1)
        return (signs.prod(axis=1) * (signs @ rows).prod(axis=1)).mean()

    minors = [[permanent(np.delete(np.delete(chances, i, 0), j, 1)) for j in range(size)] for i in range(size)]
    schema = jw.Schema(decisions={"x": jw.Decision(labels=range(size), over=["row"])}, rules=["all_different(x)"])
    return near(f"a matching of {size}", schema, chances, chances * minors / permanent(chances), "permanents")


def ranking(rng: np.random.Generator, size: int = 10) -> Row:
    chances = synthetic(rng, (size, size, 2)).astype(float)
    ranks = np.fromiter(permutations(range(size)), (np.int8, size)).T.copy()
    pairs = [(i, j) for i in range(size) for j in range(size) if i != j]
    weights = np.ones(ranks.shape[1])
    for i, j in pairs:
        weights *= np.where(ranks[i] < ranks[j], chances[i, j, 1], chances[i, j, 0])
    before = np.array([[weights @ (first < second) for second in ranks] for first in ranks]) / weights.sum()
    decision = jw.Decision(labels=["no", "yes"], over=["n", "n"])
    schema = jw.Schema(decisions={"x": decision}, rules=['total_order(x[i, j] == "yes" for i in n for j in n)'])
    return near(f"a ranking of {size}", schema, chances, np.stack([1 - before, before], axis=2), "every order")


def tree(rng: np.random.Generator, words: int) -> Row:
    """The further rule is a sum over the one head that two words could share, so the tree's own engine can judge."""
    chances = synthetic(rng, (words, words)).astype(float)
    decisions = {"head": jw.Decision(labels=range(words), over=["word"], input="scores")}
    is_a_tree = "dependency_tree(head[d] == h for h in word for d in word)"
    plain, scores = jw.Decoder(jw.Schema(decisions=decisions, rules=[is_a_tree])), np.log(chances)
    free = plain.marginals({"head": scores[None]})["head"][0]
    truth = np.zeros((words, words))
    for head in range(words):  # that of word 0
        pinned = scores.copy()
        pinned[0, np.arange(words) != head] = -np.inf
        apart = pinned.copy()
        apart[1, head] = -np.inf
        given_head, given_apart = plain.marginals({"head": np.stack([pinned, apart])})["head"]
        truth += np.nan_to_num(free[0, head] * (1 - given_head[1, head]) * given_apart)
    schema = jw.Schema(decisions=decisions, rules=[is_a_tree, "head[0] != head[1]"])
    return near(f"a tree of {words} words with one more rule", schema, scores, truth / truth[0].sum(), "matrix-tree")


def sudoku(rng: np.random.Generator, blanks: int = 24) -> Row:
    grid, chances = solved_grid(rng), synthetic(rng, (9, 9, 9)).astype(float)
    grid.ravel()[rng.permutation(81)[:blanks]] = -1

    def completions(grid: np.ndarray) -> Iterator[np.ndarray]:
        if grid.min() >= 0:
            yield grid.ravel()
            return
        row, column = np.argwhere(grid < 0)[0]
        box = grid[row // 3 * 3 :, column // 3 * 3 :][:3, :3]
        for digit in set(range(9)).difference(grid[row], grid[:, column], box.ravel()):
            filled = grid.copy()
            filled[row, column] = digit
            yield from completions(filled)

    answers = np.array(list(completions(grid)))
    truth = shares(chances.reshape(81, 9)[np.arange(81), answers].prod(axis=1), answers, 9).reshape(9, 9, 9)
    pins = {"digit": np.where(grid < 0, None, (grid + 1).astype(str))[None]}
    return near(f"a sudoku with {blanks} open cells", SUDOKU, chances, truth, "every completion", pins=pins)


def deciding() -> Iterator[Row]:
    records = records_of("conll04")
    seconds, result = timed(lambda: jw.Decoder(schema_of("conll04"), threads=1).decide(records, 0.5), 2)
    largest = max(range(len(records)), key=lambda row: len(records[row]["scores"]["entity"]))
    entities = result.labels["entity"][largest]
    kept = sum(label is not None for label in entities)
    figure = f"{kept} of the largest sentence's {len(entities)} entities kept"
    yield Row(
        "conll04, `decide` on the test set", duration(seconds), "", figure, "under 10 s", seconds < 10 and kept > 0
    )

    decoder, records = jw.Decoder(schema_of("beliefbank"), threads=1), records_of("beliefbank")
    (ours, _), (theirs, _) = in_turns(
        lambda: decoder.decide(records, 0.9), lambda: decoder.marginals(records), repeats=2
    )
    yield costs("beliefbank, `decide`", ours, "`marginals`", theirs, 1.5)


def flat(nested: object) -> list:
    if isinstance(nested, dict):
        return [leaf for key in sorted(nested) for leaf in flat(nested[key])]
    return [leaf for each in nested for leaf in flat(each)] if isinstance(nested, list) else [nested]


def labels_given(decoder: jw.Decoder, records: list[dict], precision: float) -> float:
    """Calibrate on half of the records, and count the gold labels, but for None and no, given on the other half."""
    rng, right, wanted = np.random.default_rng(0), 0, 0
    for _ in range(SPLITS):
        first, second = ([records[row] for row in half] for half in np.array_split(rng.permutation(len(records)), 2))
        with warnings.catch_warnings(action="ignore"):  # a split that proves nothing counts as 0
            labels = decoder.calibrate(first, precision=precision).decide(second).labels
        for row, record in enumerate(second):
            ours = flat({name: labels[name][row] for name in record["gold"]})
            pairs = [pair for pair in zip(ours, flat(record["gold"]), strict=True) if pair[1] not in (None, "None", 0)]
            right, wanted = right + sum(label == gold for label, gold in pairs), wanted + len(pairs)
    return right / wanted


def worth(name: str, precision: float) -> Iterator[Row]:
    """Both sides are fitted on dev for their log loss, so the gain is the rules' alone."""
    document = yaml.safe_load((SHARED / "schemas" / f"{name}.yaml").read_text())
    apart = jw.Schema.from_dict({"version": 1, "decisions": document["decisions"]})
    dev, test = records_of(name, "dev"), records_of(name)
    ours, theirs = (jw.Decoder(schema, threads=1).fit(dev, metric="log_loss") for schema in (schema_of(name), apart))
    joint, fitted = (decoder.evaluate(test)["probabilities"] for decoder in (ours, theirs))
    losses = joint["jointly"]["log_loss"], fitted["jointly"]["log_loss"], joint["alone"]["log_loss"]
    peer = f"the models alone, {losses[2]:.4f}; fitted, {losses[1]:.4f}"
    yield Row(f"{name}, log loss a label", f"{losses[0]:.4f}", peer, "", "lower", losses[0] < min(losses[1:]))
    given, alone = (labels_given(decoder, test, precision) for decoder in (ours, theirs))
    case = f"{name}, labels given and right at a precision of {precision}"
    yield Row(case, f"{given:.1%}", f"the models alone and fitted, {alone:.1%}", "", "more", given > alone)


def rows() -> Iterator[Row]:
    rng = np.random.default_rng(0)
    yield from (matching(rng), ranking(rng), tree(rng, 12), tree(rng, 20), sudoku(rng))
    yield competition()
    yield from deciding()
    yield from worth("conll04", 0.8)
    yield from worth("beliefbank", 0.8)
