"""The part that the three hierarchical tasks share: from features, a head a level, to the compared methods."""

import argparse
import csv
import dataclasses
import functools
import json
import logging
from pathlib import Path
from typing import Any

import duckdb
import torch
from torch import Tensor

import jointwise as jw

from . import command, heads
from .cache import Cache, fingerprint, replacing
from .comparison import NONE, compare
from .decoding import Record, decode

Columns = dict[str, list[Any]]

log = logging.getLogger(__name__)


def parser_for(name: str, description: str | None) -> argparse.ArgumentParser:
    parser = command.parser_for(name, description)
    parser.add_argument("--seeds", type=command.positive, default=4, help="how many times the heads are trained")
    parser.add_argument("--epochs", type=command.positive, default=40, help="of a head; the best on dev is kept")
    parser.add_argument("--learning-rate", type=float, default=3e-4, help="of the heads")
    return parser


def read_examples(data: Path) -> Columns:
    """The tables in `raw/`, which have `id`, `split`, and the gold as `level1`, `level2` and so on."""
    table = duckdb.read_parquet(str(data / "raw" / "*.parquet"))
    return dict(zip(table.columns, map(list, zip(*table.fetchall(), strict=True)), strict=True))


def write_schema(data: Path, stop: str, cache: Cache) -> Path:
    with (data / "edges.csv").open(encoding="utf-8", newline="") as edges:
        depth = max(int(edge["level"]) for edge in csv.DictReader(edges))
    levels = [f"level{number}" for number in range(1, depth + 1)]
    schema = {"version": 1, "hierarchy": {"edges": str(data / "edges.csv"), "levels": levels, "stop": stop}}
    path = cache.folder("schema", **schema) / "schema.json"
    with replacing(path) as partial:
        partial.write_text(json.dumps(schema), encoding="utf-8")
    return path


def run(
    options: argparse.Namespace,
    cache: Cache,
    examples: Columns,
    features: Tensor,
    *,
    sequential: str,
    stop: str = "leaf",
    top_hidden: int = 0,
    subsample_none: bool = False,
) -> None:
    schema_file = write_schema(options.data, stop, cache)
    schema = jw.Schema.load(schema_file)
    labels = {level: list(schema.labels(level)) for level in schema.decisions}
    rows = {
        split: [row for row, name in enumerate(examples["split"]) if name == split]
        for split in ("train", "dev", "test")
    }
    inputs = fingerprint([features.numpy().tobytes(), *examples["split"]])

    def score(level: str, seed: int) -> list[list[float]]:
        gold = [labels[level].index(label) for label in examples[level]]
        head = heads.Head(
            labels=len(labels[level]),
            hidden=top_hidden if level == "level1" else 0,
            subsampled=labels[level].index(NONE) if subsample_none and NONE in labels[level] else None,
            epochs=options.epochs,
            learning_rate=options.learning_rate,
            seed=seed,
        )
        tensors = (
            torch.as_tensor(part, device=options.device) for part in (features, gold, rows["train"], rows["dev"])
        )
        path = cache.folder("head", inputs=inputs, gold=gold, **dataclasses.asdict(head)) / "probabilities.pt"
        return cache.once(path, functools.partial(heads.probabilities, head, *tensors)).tolist()

    seeds = []
    for seed in range(options.seeds):
        scores = {level: score(level, seed) for level in labels}
        dev, test = ([_record(examples, scores, row) for row in rows[split]] for split in ("dev", "test"))
        folder = cache.folder("scores", **{name: str(value) for name, value in vars(options).items()}) / f"seed{seed}"
        seeds.append(decode(schema_file, dev, test, sequential, folder))
        log.info("seed %d: scores in %s", seed, folder)

    sizes = {level: len(names) for level, names in labels.items()}
    facts = {
        "examples": {split: len(found) for split, found in rows.items()},
        "labels": sizes,
        "sequential": sequential,
    }
    command.finish(options, cache, facts=facts, **compare(seeds, test))


def _record(examples: Columns, scores: dict[str, list[list[float]]], row: int) -> Record:
    return {
        "id": examples["id"][row],
        "group": examples["id"][row],
        "scores": {level: table[row] for level, table in scores.items()},
        "gold": {level: examples[level][row] for level in scores},
    }
