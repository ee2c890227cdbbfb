"""Each of our parsers as a function of bytes. It must return, or raise one of jointwise's own errors."""

import json
import tempfile
import warnings
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path

import jointwise as jw
from jointwise.decoding.inputs.labels import LabelKeys
from jointwise.decoding.inputs.records import read_records
from jointwise.ground.grounder import Grounder

FOLDER = tempfile.TemporaryDirectory()
KEYS = {
    "version": 1,
    "decisions": {
        "x": {"labels": ["a", "b", "c"]},
        "tag": {"labels": ["O", "B", "I"], "over": ["t"]},
        "own": {"labels": "per-example"},
        "m": {"labels": ["p", "q"], "kind": "multi-label"},
    },
    "tables": {"rows": [{"x": "a", "w": "0.5"}, {"x": "b", "w": "2"}]},
}
RECORD = {
    "scores": {"x": [1, 0, 0], "tag": [[1, 0, 0], None, [0, 1, 0]], "own": {"a": 0.5, "z": 0.5}, "m": [0.5, 0.5]},
    "given": {"n": 2, "name": "a", "list": [0, 1]},
}
RULE_FIELDS = ("then", "if", "for", "where", "penalty")
SOFT = {"name": "soft", "then": "x == 'a'", "penalty": 1}


def rule(data: bytes) -> None:
    """Lines are the rule's fields. A rule that loads is also grounded, which is where its text is interpreted."""
    fields = {
        key: text for key, text in zip(RULE_FIELDS, data.decode(errors="replace").split("\n"), strict=False) if text
    }
    model = jw.Schema.from_dict(KEYS | {"rules": [fields]})._model
    Grounder(model).ground(read_records(model, LabelKeys(model), [RECORD]).groups[0].shape)


def schema(data: bytes) -> None:
    path = Path(FOLDER.name, "schema.json" if data[:1] == b"{" else "schema.yaml")
    path.write_bytes(data.replace(b"/", b"_"))  # its tables stay inside the scratch folder
    jw.Schema.load(path)


@cache
def _weighted_schema() -> jw.Schema:
    return jw.Schema.from_dict(KEYS | {"rules": [SOFT]})


def weights(data: bytes) -> None:
    path = Path(FOLDER.name, "weights.json")
    path.write_bytes(data)
    jw.Decoder(_weighted_schema(), weights=path).save_weights(path)


def record(data: bytes) -> None:
    try:
        parsed = json.loads(data)
    except (ValueError, RecursionError):
        return
    model = _weighted_schema()._model
    read_records(model, LabelKeys(model), [parsed])


TARGETS: dict[str, Callable[[bytes], None]] = {each.__name__: each for each in (rule, schema, weights, record)}


def attempt(name: str, data: bytes) -> None:
    with suppress(jw.JointwiseError), warnings.catch_warnings(action="ignore", category=jw.JointwiseWarning):
        TARGETS[name](data)
