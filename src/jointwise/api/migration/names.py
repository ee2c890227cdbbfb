"""The classes that the first release's pickles name, under the modules that it had them in.

A stand-in is made whenever a name is not found, so any of them may be renamed, moved or deleted. While a live class
keeps such a name, pickle fills that one in, and the migration reads it like its stand-in: a record by its `__dict__`,
and a tuple by position. So rename a tuple of `_STILL_THERE` before it loses a field, or gains one with no default.
"""

import functools
import sys
from collections import namedtuple
from contextlib import suppress
from importlib import import_module
from types import ModuleType

# By module: the records, the tuples with their fields, and what has moved to a public module.
_NODES = (
    "Aggregate Axis Call Cell Choice Comparison Connective Constant Equal Fact Generator Group Invariant Item Labels "
    "Loop Member Not Structure Variable WeightedSum"
)
_RECORDS = {
    "decoding.runtime": "Decoded Options",
    "language.tree": _NODES,
    "language.vocabulary": "DecisionSpec Usage",
    "linear.settings": "Settings",
    "schema.axes": "Axes",
    "schema.model": "Model",
    "schema.rules": "FactorSpec RuleSpec",
    "sklearn.targets": "Targets",
    "weighting": "Learned Tilt Weighting",
}
_TUPLES = {
    "decoding.runtime": {"Runtime": "model weighting options"},
    "decoding.sequential": {"Turn": "decision only"},
    "ground.problem": {
        "Answers": "codes own objective status",
        "Layout": "labels grid present variables multi_label",
        "Shape": "axes labels present shared_factors given",
    },
    "inputs.labels": {"OwnLabels": "names columns"},
    "language.vocabulary": {"Table": "columns rows"},
    "linear.scorer": {"Scorer": "weights biases tables names"},
    "schema.axes": {"_Size": "base offset"},
    "schema.hierarchy": {"Link": "upper lower pairs"},
}
_PUBLIC = {
    "api.decoder": ("jointwise", "Decoder"),
    "api.explanation": ("jointwise", "Explanation"),
    "api.linear": ("jointwise", "LinearModel"),
    "api.result": ("jointwise", "Result"),
    "api.schema": ("jointwise", "Schema"),
    "dask.frames": ("jointwise.dask", "decode"),
    "decoding.naming": ("jointwise", "BrokenRule"),
    "errors": ("jointwise", "InputError JointwiseError JointwiseWarning SchemaError TooLargeError"),
    "schema.fields": ("jointwise", "Decision Factor Hierarchy Rule"),
    "sklearn.classifier": ("jointwise.sklearn", "JointClassifier"),
    "torch.layer": ("jointwise.torch", "JointLayer"),
}
_STILL_THERE = ("api.", "decoding.naming", "decoding.sequential", "ground.", "schema.")


@functools.cache
def _find(module: str, name: str) -> object:
    if name in _RECORDS.get(module, "").split():
        return type(name, (), {})
    if fields := _TUPLES.get(module, {}).get(name):
        return namedtuple(name, fields)
    home, names = _PUBLIC.get(module, ("", ""))
    if name in names.split():
        return getattr(import_module(home), name)
    raise AttributeError(f"module 'jointwise.{module}' has no attribute {name!r}")


def install() -> None:
    for module in {*_RECORDS, *_TUPLES, *_PUBLIC}:
        name = f"jointwise.{module}"
        if module.startswith(_STILL_THERE):
            with suppress(ModuleNotFoundError):
                import_module(name)
        vars(sys.modules.setdefault(name, ModuleType(name)))["__getattr__"] = functools.partial(_find, module)
