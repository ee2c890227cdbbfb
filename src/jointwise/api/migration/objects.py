"""Turn the attributes of each public class, as the first release pickled them, into today's state."""

from collections.abc import Callable
from typing import Any, TypeAlias

from .results import values_of
from .schemas import decision_keys, keys_of

State: TypeAlias = dict[str, Any]


def _without(old: State, names: str) -> State:
    """The attributes that a user, a subclass or another library added."""
    return {name: value for name, value in old.items() if name not in names.split()}


def _schema(old: State) -> State:
    return {"keys": keys_of(old["_model"]), "files": [], "input": None, "attributes": _without(old, "_model")}


def _decoder(old: State) -> State:
    model, weighting, options = old["_runtime"]
    turns = [turn[:2] for turn in options.sequential]
    sequential = "two-stage" if any(only for _, only in turns) else [decision for decision, _ in turns]
    return {
        "schema": old["_schema"],
        "options": {
            "weighting": None if old["_learns"] and weighting.name == "log" else weighting.name,
            "engine": options.engine,
            "threads": options.threads,
            "time_limit": options.time_limit,
            "accuracy": old["_given_accuracy"],
            "accuracy_exponent": weighting.exponent,
            "sequential": sequential or None,
        },
        "accuracy": weighting.accuracy,
        "weights": weighting.learned and _weights(vars(model)["decisions"], weighting.learned),
        "attributes": _without(old, "_schema _given_accuracy _learns _runtime"),
    }


def _weights(specs: State, learned: Any) -> State:
    """As in version 1 of the weights file."""
    decisions = {
        name: {
            "kind": decision_keys(spec)["kind"],
            "input": spec.input,
            "labels": "declared" if spec.labels else "per-example",
            **vars(learned.tilts[name]),
        }
        for name, spec in specs.items()
    }
    return {"version": 1, "fit": learned.notes, "decisions": decisions, "penalty_scales": learned.penalty_scales}


def _linear_model(old: State) -> State:
    return {
        "schema": old["_schema"],
        "options": {**vars(old["_settings"]), "engine": old["_training"].options.engine},
        "weights": old["_scorer"] and old["_scorer"]._asdict(),
        "attributes": _without(old, "_schema _decoder _settings _training _scorer"),
    }


def _layer(old: State) -> State:
    options, trainable = old["_runtime"].options, list(old["_modules"]["factors"])
    return {
        "schema": old["_schema"],
        "options": {
            "input": old["_input"],
            "trainable": trainable,
            "engine": options.engine,
            "threads": options.threads,
        },
        "attributes": _without(old, "_schema _input _decoder _runtime _last _watches_floor"),
    }


def _classifier(old: State) -> State:
    targets = dict(vars(old["_targets"])) if "_targets" in old else None
    form = targets and {name.lstrip("_"): value for name, value in _without(targets, "_model").items()}
    return {"form_of_y": form, "attributes": _without(old, "_model _targets")}


def _result(old: State) -> State:
    return {"size": old["_size"], "attributes": _without(old, "_runtime _size _parts _grids _orders") | values_of(old)}


def _explanation(old: State) -> State:
    return {"data": old["_data"]}


MIGRATIONS: dict[str, Callable[[State], State]] = {
    "Decoder": _decoder,
    "Explanation": _explanation,
    "JointClassifier": _classifier,
    "JointLayer": _layer,
    "LinearModel": _linear_model,
    "Result": _result,
    "Schema": _schema,
}
