"""Schemas from gold: real, corrupted, independent, loosely tied, and large."""

import tempfile
from collections.abc import Iterator
from itertools import pairwise, product
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import yaml
from measure import SHARED, Row, duration, timed
from scipy.special import softmax

import jointwise as jw


def read(path: Path) -> pd.DataFrame:
    return pd.read_parquet(path) if path.suffix == ".parquet" else pd.read_csv(path, keep_default_na=False)


def suggested(gold: Any, scores: Any = None) -> tuple[jw.Schema, dict[str, Any]]:
    with tempfile.TemporaryDirectory() as folder:
        schema = jw.suggest(gold, scores, output=(path := Path(folder) / "schema.yaml"))
        return schema, yaml.safe_load(path.read_text(encoding="utf-8"))


def set_correctness(schema: jw.Schema, folder: Path) -> float:
    scores = {name: read(next(folder.glob(f"{name}.*"))) for name in schema.decisions}
    answers, gold = jw.Decoder(schema).decode(scores).to_frame(), read(folder / "gold.csv").set_index("id")
    return 100 * float((answers.set_index("id").loc[gold.index, gold.columns] == gold).all(axis=1).mean())


def corrupted(gold: pd.DataFrame, seed: int) -> pd.DataFrame:
    """Each cell has a chance of 2% of taking another of its column's values."""
    rng, gold = np.random.default_rng(seed), gold.copy()
    for name in gold.columns.drop("id"):
        codes, values = pd.factorize(gold[name])
        shift = (rng.random(len(gold)) < 0.02) * rng.integers(1, max(len(values), 2), len(gold))
        gold[name] = values[(codes + shift) % len(values)]
    return gold


def structure(keys: dict[str, Any]) -> set[str]:
    """The tables that soft rules read."""
    soft = str([rule for rule in keys.get("rules", ()) if "penalty" in rule])
    return {name for name in keys.get("tables", ()) if name in soft}


def hierarchies() -> Iterator[Row]:
    for name in ("amazon", "news20"):
        folder = SHARED / "data" / name / "scores"
        true = set_correctness(jw.Schema.load(SHARED / "schemas" / f"{name}.yaml"), folder / "test")
        gold, peer = read(folder / "dev/gold.csv"), f"the true tree, {true:.2f}"
        schema, keys = suggested(gold)
        ours = set_correctness(schema, folder / "test")
        met = ours > true - 0.5 and "hierarchy" in keys
        yield Row(
            f"suggest, {name}: set correctness on test", f"{ours:.2f}", peer, "", "within 0.5, as a hierarchy", met
        )
        # Corruption can take a label's only row, so the labels come from the scores.
        levels = {level: read(folder / f"dev/{level}.csv").head(1) for level in schema.decisions}
        trials = [suggested(corrupted(gold, seed), levels) for seed in range(10)]
        wanted = {f"{child}_under_{parent}" for parent, child in pairwise(levels)}
        same = sum(structure(keys) == wanted for _, keys in trials)
        figures = [set_correctness(schema, folder / "test") for schema, _ in trials]
        ours = f"the same levels in {same} of 10; {min(figures):.2f} to {max(figures):.2f}"
        yield Row(f"suggest, {name} with 2% of the gold wrong", ours, peer, "", "the same levels, soft", same == 10)


def implications() -> Iterator[Row]:
    gold = read(SHARED / "data/enron/scores/dev/gold.csv")
    edges = pd.read_csv(SHARED / "data/enron/edges.csv", dtype=str).dropna()
    true = set(zip(edges["parent"], edges["child"], strict=True))

    def found(keys: dict[str, Any]) -> set[tuple[str, str]]:
        return {(row["parent"], row["child"]) for row in keys.get("tables", {}).get("topic_edges", ())}

    ours = found(suggested(gold)[1])
    yield Row("suggest, enron: implications", f"{len(ours & true)} of {len(true)}", "", "", "all", ours == true)
    trials = [suggested(corrupted(gold, seed))[1] for seed in range(10)]
    same = sum(found(keys) == true and bool(structure(keys)) for keys in trials)
    yield Row("suggest, enron with 2% of the gold wrong", f"all in {same} of 10", "", "", "all, soft", same == 10)
    rules = suggested(gold.rename(columns=lambda name: name.replace("/", "x")))[1]["rules"]
    written = {tuple(f'topic["{term.replace("/", "x")}"]' for term in edge) for edge in true}
    count = sum((rule["then"], rule.get("if")) in written for rule in rules)
    ours = f"{count} of {len(true)}, among {len(rules)} rules"
    yield Row("suggest, enron with names that are not paths", ours, "", "", "", None)


def independent() -> Row:
    with_rules = 0
    for size, seed in product((30, 100, 1000, 10_000), range(25)):
        rng = np.random.default_rng([size, seed])
        gold = {f"c{at}": rng.choice(n, size, p=rng.dirichlet([1] * n)) for at, n in enumerate([2, 3, 5, 8] * 2)}
        gold |= {f"m[t{at}]": rng.random(size) < rng.random() for at in range(12)}
        with_rules += suggested(gold)[1].keys() != {"version", "decisions"}
    return Row("suggest, 20 independent columns", f"a rule in {with_rules} of 100", "", "", "none", not with_rules)


def loosely_tied() -> Row:
    """Each column copies a hidden label, or the column before it, with some chance. Its model is calibrated."""
    gains, names = [], [f"c{at}" for at in range(8)]
    for case, (chained, tie, dev) in enumerate(product((False, True), (0.3, 0.6, 0.8, 0.9, 0.97), (100, 1000))):
        rng = np.random.default_rng(case)
        truth = rng.integers(0, 4, (9, dev + 2000))
        for at in range(1, 9):
            truth[at] = np.where(rng.random(dev + 2000) < tie, truth[(at - 1) * chained], truth[at])
        decoder, test = jw.Decoder(jw.suggest(dict(zip(names, truth[1:, :dev], strict=True)))), truth[1:, dev:]
        for signal in (1, 2, 3):
            chances = softmax(signal * (signal * np.eye(4)[test] + rng.normal(size=(*test.shape, 4))), axis=2)
            codes = decoder.decode(dict(zip(names, chances, strict=True))).codes
            ours, alone = np.array([codes[name] for name in names]), chances.argmax(axis=2)
            gains.append(100 * ((ours == test).all(axis=0).mean() - (alone == test).all(axis=0).mean()))
    ours = f"{min(gains):+.1f} to {max(gains):+.1f} points in {len(gains)} settings"
    return Row("suggest, 8 loosely tied columns: set correctness", ours, "no rules", "", "never worse", min(gains) >= 0)


def large() -> Row:
    rng, size = np.random.default_rng(0), 1_000_000
    leaf = rng.integers(0, 500, size)
    codes = [leaf // 100, leaf // 10, leaf, *(leaf % labels for labels in (2, 3, 7))]
    codes += [np.where(rng.random(size) < tie, leaf % 8, rng.integers(0, 8, size)) for tie in np.linspace(0, 0.99, 14)]
    gold = pd.DataFrame({f"c{at}": pd.Series(own).astype(str) for at, own in enumerate(codes)})
    seconds, schema = timed(lambda: jw.suggest(gold), 1)
    assert schema.decisions[:3] == ["c0", "c1", "c2"]
    return Row("suggest, 1,000,000 rows by 20 columns", duration(seconds), "", "", "under a minute", seconds < 60)


def rows() -> Iterator[Row]:
    if (SHARED / "data").is_dir():
        yield from hierarchies()
        yield from implications()
    yield from (case() for case in (independent, loosely_tied, large))
