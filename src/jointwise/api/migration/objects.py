"""Turn the attributes of each public class, as the first release pickled them, into today's state."""

import json
import math
import warnings
from collections.abc import Callable
from dataclasses import replace
from importlib import import_module
from typing import Any, TypeAlias

import numpy as np

from ...base.arrays import Array
from ...base.errors import JointwiseWarning
from .schemas import decision_keys, keys_of

_STATUSES = np.array(["optimal", "feasible", "infeasible", "unknown"], object)
_ANSWERED = 2  # the statuses below this have labels

State: TypeAlias = dict[str, Any]


def values_of(result: dict[str, Any]) -> dict[str, Any]:
    parts, size = result["_parts"], result["_size"]
    model = vars(result["_runtime"].model)
    measures = [name for name in ("probability", "margin") if all(name in part.measures for part in parts)]
    values: dict[str, Any] = {name: np.empty(size) for name in ("objective", *measures)}
    values |= {"status": np.empty(size, object), "labels": {}, "codes": {}}
    for part in parts:
        _, _, values["objective"][part.rows], status, *_ = part.answers
        values["status"][part.rows] = _STATUSES[status]
        for name in measures:
            values[name][part.rows] = part.measures[name]
    for name in model["decisions"]:
        values["labels"][name], values["codes"][name] = _decision(result, name)
    return values | {"broken": result["broken"] if "broken" in result else _broken(result)}


def _example_labels(part: Any, name: str) -> list[tuple[str, ...]]:
    return (
        [example_labels.names for example_labels in part.labels[name]]
        if name in part.labels
        else [part.layouts[name][0]] * len(part.rows)
    )


def _cells(part: Any, name: str) -> tuple[Array, Array]:
    """A decision's labels and codes, each as [example, *grid]."""
    _, grid, present, variables, multi_label, *_ = part.layouts[name]
    codes = np.full((len(part.rows), math.prod(grid)), -1, np.int32)
    codes[:, slice(None) if present is None else present] = part.answers[0][:, variables.start : variables.stop]
    names = [(False, True)] * len(codes) if multi_label else _example_labels(part, name)
    labels = np.take_along_axis(np.array([(*example_names, None) for example_names in names], object), codes, axis=1)
    for member, example_labels in enumerate(part.labels.get(name, ())):
        if example_labels.columns is not None:
            codes[member] = np.array([*example_labels.columns, -1])[codes[member]]
    return labels.reshape(len(codes), *grid), codes.reshape(len(codes), *grid)


def _decision(result: dict[str, Any], name: str) -> tuple[Any, Any]:
    size = result["_size"]
    order = result["_orders"].get(name, slice(None))
    if name in result["_grids"]:
        shape = size, *result["_grids"][name]
        padded_labels = np.full(shape, None)
        padded_codes = np.full(shape, -1, np.int32)
        for part in result["_parts"]:
            index = part.rows, *map(slice, part.layouts[name][1])
            padded_labels[index], padded_codes[index] = _cells(part, name)
        return padded_labels[..., order], padded_codes[..., order]
    labels: list[Any] = [None] * size
    codes: list[Any] = [None] * size
    for part in result["_parts"]:
        _, grid, _, _, multi_label, *_ = part.layouts[name]
        found, coded = _cells(part, name)
        for member, (row, chosen, names) in enumerate(
            zip(part.rows, found.tolist(), _example_labels(part, name), strict=True)
        ):
            codes[row] = coded[member]
            if part.answers[3][member] < _ANSWERED:
                labels[row] = _by_label(chosen, names, len(grid) - 1) if multi_label else chosen
    return labels, codes


def _by_label(truths: list[Any], names: tuple[str, ...], depth: int) -> object:
    if depth:
        return [_by_label(inner, names, depth - 1) for inner in truths]
    scored = {name: truth for name, truth in zip(names, truths, strict=True) if truth is not None}
    return scored if scored or not names else None


def _broken(result: dict[str, Any]) -> list[list[Any]]:
    """The soft rules that each answer breaks, found by decoding it again with every label pinned."""
    broken: list[list[Any]] = [[] for _ in range(result["_size"])]
    model, weighting, _ = result["_runtime"]
    keys: dict[str, Any] = keys_of(model) | {"factors": {}}
    if not any("penalty" in rule for rule in keys["rules"]):
        return broken
    public = import_module("jointwise")  # its classes import this package
    decoder = public.Decoder(public.Schema.from_dict(keys))
    scales = weighting.learned.penalty_scales if weighting.learned else {}
    for part in result["_parts"]:
        answered = np.flatnonzero(part.answers[3] < _ANSWERED)
        if len(answered):
            with warnings.catch_warnings(action="ignore", category=JointwiseWarning):  # these scores are made up
                again = decoder.decode(**_pinned(vars(model), part, answered))
            for row, rules in zip(part.rows[answered], again.broken, strict=True):
                broken[row] = [replace(each, cost=each.cost * scales.get(each.rule, 1)) for each in rules]
    return broken


def _pinned(model: dict[str, Any], part: Any, members: Array) -> dict[str, Any]:
    sizes, _, _, _, facts, *_ = part.shape
    arguments: dict[str, Any] = {
        "lengths": {
            axis: [size] * len(members) for axis, size in zip(vars(model["axes"])["names"], sizes, strict=True)
        },
        "given": {name: [fact] * len(members) for name, fact in json.loads(facts or "{}").items()},
        **{key: {} for key in ("scores", "labels", "missing", "pins")},
    }
    for name, spec in model["decisions"].items():
        labels, codes = (each[members] for each in _cells(part, name))
        names = _example_labels(part, name)
        shape = codes.shape if spec.multi_label else (*codes.shape, len(names[0]))
        arguments["scores"][name] = np.full(shape, 1 / max(len(names[0]), 1))
        arguments["labels"][name] = names[0] if spec.labels else [names[member] for member in members]
        arguments["missing"][name], arguments["pins"][name] = codes < 0, labels
    return arguments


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
    options = old["_runtime"].options
    trainable = list(old["_modules"]["factors"])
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
