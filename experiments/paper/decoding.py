"""Decode one seed's scores by every method, through jointwise's public interface."""

import json
import subprocess
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

import jointwise as jw

from .cache import replacing
from .summary import WEIGHTINGS

Record = dict[str, Any]
"""An example as in jointwise's JSON Lines, with gold, and with the `group` that is resampled as one."""


@dataclass(frozen=True)
class Decoded:
    labels: dict[str, dict[str, Any]]
    """By method and decision, each test example's label or labels."""
    figures: dict[str, dict[str, Any]]
    """By method, what `jointwise evaluate` reports."""


def decode(schema_file: Path, dev: Sequence[Record], test: Sequence[Record], sequential: str, folder: Path) -> Decoded:
    """Fit on dev and decode test. The scores and the learned weights stay in `folder`, for use with the command."""
    schema = jw.Schema.load(schema_file)
    decoders = {name: jw.Decoder(schema, weighting=name) for name in WEIGHTINGS}
    for name, decoder in decoders.items():
        if name == "learned" or "accuracy" in name:
            decoder.fit(dev)
    decoders["sequential"] = jw.Decoder(schema, sequential=sequential)
    labels = {name: dict(decoder.decode(test).labels) for name, decoder in decoders.items()}
    labels["baseline"] = {name: [_own_best(schema, record, name) for record in test] for name in schema.decisions}

    for split, records in (("dev", dev), ("test", test)):
        with replacing(folder / f"{split}.jsonl") as partial:
            partial.write_text("".join(json.dumps(record) + "\n" for record in records), encoding="utf-8")
    decoders["learned"].save_weights(folder / "weights.json")
    accuracies = [f"--accuracy={name}={share}" for name, share in decoders["accuracy"].accuracy.items()]
    figures = evaluate(schema_file, folder / "test.jsonl", "--weights", folder / "weights.json", *accuracies)["methods"]
    return Decoded(labels, {name: figures[sequential if name == "sequential" else name] for name in labels})


def evaluate(*arguments: str | Path) -> dict[str, Any]:
    command = [sys.executable, "-m", "jointwise", "evaluate", *map(str, arguments), "--json"]
    report: dict[str, Any] = json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)
    if "bottom-up" in report["methods"]:  # a tree without None has no first stage, so the command leaves that row out
        report["methods"].setdefault("two-stage", report["methods"]["bottom-up"])
    return report


def _own_best(schema: jw.Schema, record: Record, decision: str) -> Any:
    labels = record.get("labels", {}).get(decision) or schema.labels(decision)
    return np.array(labels)[np.argmax(record["scores"][decision], axis=-1)]
