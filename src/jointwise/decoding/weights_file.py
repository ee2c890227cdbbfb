"""Learned weights, and the threshold for `decide` with what it was shown to give, as a small JSON file."""

import json
import math
from collections.abc import Mapping
from numbers import Real
from pathlib import Path
from typing import Any, NamedTuple

from ..base.errors import InputError, listing, unknown
from ..base.files import replacing
from ..schema.language.vocabulary import DecisionSpec
from ..schema.model import Model
from .weighting import Learned, ScaleAndBias

# What a promise counts as an answer, and by which probabilities. A stored one that does not say has the first meaning.
MEANING = 2

_FIRST_KEYS = ("version", "fit", "decisions", "penalty_scales")
_LATER_KEYS = (*_FIRST_KEYS, "without_rules", "decide")
_KEYS = {1: _FIRST_KEYS, 2: _LATER_KEYS, 3: _LATER_KEYS}  # by version; 3 adds `models`, and the `meaning` of `decide`
_LARGEST = 1e30
_MOST_BYTES = 100_000_000


class Promise(NamedTuple):
    """A promise is a threshold for `decide`, with what it was shown to give."""

    threshold: float  # infinite if everything is withheld
    precision: float | None = None  # None for a threshold that the user chose
    confidence: float | None = None
    costs: str = ""  # a digest of the cost tables that it was calibrated with
    meaning: int = MEANING

    def document(self) -> dict[str, Any]:
        """As it is stored. Only a precision has a meaning, and the first is left unsaid, as it always was."""
        document = self._asdict() | {"threshold": None if self.threshold == math.inf else self.threshold}
        if self.precision is None or self.meaning == 1:
            del document["meaning"]
        return document

    @staticmethod
    def read(document: Mapping[str, Any]) -> "Promise":
        threshold = document.get("threshold", "none")
        promised = (document.get(name) for name in ("precision", "confidence"))
        precision, confidence = (None if each is None else checked_share(each, "a promise") for each in promised)
        threshold = checked_threshold(math.inf if threshold is None else threshold)
        meaning = document.get("meaning", 1)
        if type(meaning) is not int or not 1 <= meaning <= MEANING:
            raise InputError(f"this release does not know a promise with the meaning {meaning!r}; upgrade jointwise")
        return Promise(threshold, precision, confidence, str(document.get("costs", "")), meaning)


def checked_threshold(value: object) -> float:
    if type(value) is float and 0 <= value <= 1:
        return value
    if isinstance(value, bool) or not isinstance(value, Real) or not (0 <= float(value) <= 1 or value == math.inf):
        raise InputError(f"a threshold is a probability from 0 to 1, such as 0.9, not {value!r}")
    return float(value)


def checked_share(value: object, what: str) -> float:
    if not isinstance(value, Real) or not 0 < float(value) < 1:
        raise InputError(f"{what} must lie between 0 and 1, such as 0.9, not {value!r}")
    return float(value)


def _form(spec: DecisionSpec) -> dict[str, str]:
    kind, labels = "multi-label" if spec.multi_label else "one-of", "declared" if spec.labels else "per-example"
    return {"kind": kind, "input": spec.written_input, "labels": labels}


def _entries(model: Model, by_decision: Mapping[str, ScaleAndBias]) -> dict[str, Any]:
    decisions = {}
    for name, spec in model.decisions.items():
        shared = {"shared_bias": by_decision[name].shared_bias} if spec.multi_label else {}
        decisions[name] = {**_form(spec), "scale": by_decision[name].scale, **shared, "bias": by_decision[name].bias}
        if spec.models:
            decisions[name]["models"] = _model_entries(spec, by_decision[name])
    return decisions


def _model_entries(spec: DecisionSpec, fitted: ScaleAndBias) -> dict[str, Any]:
    entries = {}
    for source in spec.models:
        scale = fitted.model_scales.get(source.model_name, fitted.scale)
        entries[source.model_name] = {"input": source.written_input, "scale": scale}
    return entries


def of_log(model: Model) -> Learned:
    """The weights that change nothing."""
    return Learned(
        {name: ScaleAndBias(bias=dict.fromkeys(spec.labels or (), 0.0)) for name, spec in model.decisions.items()}
    )


def weights_document(model: Model, learned: Learned, promise: Promise | None = None) -> dict[str, Any]:
    """In the oldest version that can hold them."""
    added = {"decide": promise.document()} if promise else {}
    added |= {"without_rules": _entries(model, learned.without_rules)} if learned.without_rules else {}
    needs_the_third = "meaning" in added.get("decide", ()) or bool(model.panels)
    return {
        "version": 3 if needs_the_third else 2 if added else 1,
        "fit": learned.notes,
        "decisions": _entries(model, learned.by_decision),
        "penalty_scales": learned.penalty_scales,
        **added,
    }


def save_weights(model: Model, learned: Learned, promise: Promise | None, path: Path) -> None:
    with replacing(path) as scratch:
        text = json.dumps(weights_document(model, learned, promise), indent=2, ensure_ascii=False) + "\n"
        scratch.write_text(text, encoding="utf-8", errors="backslashreplace")


def load_weights(model: Model, path: Path) -> tuple[Learned, Promise | None]:
    try:
        with path.open("rb") as file:
            content = file.read(_MOST_BYTES + 1)
        if len(content) > _MOST_BYTES:
            raise ValueError(f"it is larger than {_MOST_BYTES:,} bytes")
        document = json.loads(content)
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from None
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path}: not a JSON file of weights: {error}") from None
    try:
        learned, decide = read_weights(model, document), document.get("decide")
        return learned, None if decide is None else Promise.read(_object(decide, "`decide`", Promise._fields))
    except InputError as error:
        raise InputError(f"{path}: {error}") from None


def read_weights(model: Model, document: object) -> Learned:
    if not isinstance(document, dict) or "decisions" not in document or "version" not in document:
        raise InputError("not a file of weights; `jointwise fit` writes one")
    if type(version := document["version"]) not in (int, float) or version not in _KEYS:
        raise InputError(f"this release reads weights of version 1, 2 or 3, not {version!r}")
    _object(document, "the file", _KEYS[version])
    by_decision = _by_decision(model, document, "decisions")
    scales = _object(document.get("penalty_scales", {}), "`penalty_scales`")
    for name in scales.keys() - {rule.name for rule in model.rules if rule.penalty}:
        raise InputError(f"the weights have a penalty for {name!r}, which is not a soft rule of the schema")
    return Learned(
        by_decision,
        {name: _number(scale, f"the penalty scale of {name!r}", positive=True) for name, scale in scales.items()},
        _object(document.get("fit", {}), "`fit`"),
        _by_decision(model, document, "without_rules") if "without_rules" in document else None,
    )


def _by_decision(model: Model, document: Mapping[str, Any], key: str) -> dict[str, ScaleAndBias]:
    entries = _object(document[key], f"`{key}`")
    if entries.keys() != model.decisions.keys():
        raise InputError(f"the weights are for {listing(entries)}, but the schema has {listing(model.decisions)}")
    return {name: _scale_and_bias(spec, entries[name]) for name, spec in model.decisions.items()}


def _scale_and_bias(spec: DecisionSpec, value: object) -> ScaleAndBias:
    keys = (*_form(spec), "scale", "bias", "shared_bias", "models")
    entry = _object(value, spec.name, keys)
    for key, wanted in _form(spec).items():
        if entry.get(key) != wanted:
            raise InputError(
                f"the weights are for {spec.name} with {key} {entry.get(key)!r}, but the schema has {wanted!r}"
            )
    bias = _object(entry.get("bias"), f"the bias of {spec.name}")
    if spec.labels and (differing := (bias.keys() ^ spec.codes.keys()) - {spec.none}):
        raise InputError(
            f"the weights are for other labels of {spec.name}: they differ in {listing(sorted(differing))}"
        )
    return ScaleAndBias(
        _number(entry.get("scale"), f"the scale of {spec.name}", positive=True),
        {label: _number(shift, f"the bias of {label!r}") for label, shift in bias.items()},
        _number(entry.get("shared_bias", 0), f"the shared bias of {spec.name}"),
        _model_scales(spec, _object(entry.get("models", {}), f"the models of {spec.name}")),
    )


def _model_scales(spec: DecisionSpec, entries: Mapping[str, Any]) -> dict[str, float]:
    sources = {source.model_name: source for source in spec.models}
    if entries.keys() != sources.keys():
        raise InputError(
            f"the weights are for the models {listing(entries)} of {spec.name}, but the schema has {listing(sources)}"
        )
    scales = {}
    for name, source in sources.items():
        entry = _object(entries[name], source.name, ("input", "scale"))
        if entry.get("input") != source.written_input:
            inputs = entry.get("input"), source.written_input
            raise InputError(
                f"the weights are for {source.name} with input {inputs[0]!r}, but the schema has {inputs[1]!r}"
            )
        scales[name] = _number(entry.get("scale"), f"the scale of {source.name}")
    return scales


def _object(value: object, what: str, keys: tuple[str, ...] | None = None) -> Mapping[str, Any]:
    if not isinstance(value, dict):
        raise InputError(f"{what} must be an object")
    for key in value.keys() - set(keys or value):
        raise InputError(f"{what}: {unknown('key', key, keys or ())}")
    return value


def _number(value: object, what: str, positive: bool = False) -> float:
    if (
        isinstance(value, bool)
        or not isinstance(value, int | float)
        or not (1 / _LARGEST if positive else -_LARGEST) < value < _LARGEST
    ):
        raise InputError(f"{what} must be a {'positive' if positive else 'finite'} number, not {value!r}")
    return float(value)
