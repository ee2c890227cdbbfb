"""Say where a decision's scores come from: one model or several, each with its kind of numbers or with votes."""

from collections.abc import Mapping
from dataclasses import replace

from ..base.errors import SchemaError
from .document import choice, distinct_names, is_null, known_keys, text
from .language.vocabulary import POOLED, DecisionSpec

VOTES = "votes"
INPUTS = ("probabilities", "logits", "scores", VOTES)
TOKENS = ("whole", "prefix")
MOST_MODELS = 1000


def with_input(spec: DecisionSpec, kind: str) -> DecisionSpec:
    """The decision with this `input`. Votes become probabilities as they are read."""
    if kind == VOTES and (spec.siblings or spec.terms):
        raise SchemaError("`input: votes` is for a model that names a label of a whole level, or a leaf")
    return replace(spec, input="probabilities" if kind == VOTES else kind, votes=kind == VOTES)


def with_models(spec: DecisionSpec, models: object) -> DecisionSpec:
    """The decision with the key `models`: a list of names, or a mapping of them to their own `input` and `tokens`."""
    if is_null(models):
        return spec
    names = distinct_names(list(models) if isinstance(models, Mapping) else models, "`models`")
    if not 0 < len(names) <= MOST_MODELS:
        raise SchemaError(f"`models` must name from 1 to {MOST_MODELS:,} models")
    entries = list(models.values()) if isinstance(models, Mapping) else [None] * len(names)
    sources = tuple(_source(spec, name, entry) for name, entry in zip(names, entries, strict=True))
    return replace(spec, input=POOLED, votes=False, models=sources)


def _source(spec: DecisionSpec, name: str, entry: object) -> DecisionSpec:
    keys = known_keys(entry, f"the model {name!r}", ("input", "tokens"))
    source = replace(
        spec,
        name=f"{spec.name}.{text(name, 'the name of a model')}",
        decision=spec.name,
        tokens=choice(keys.get("tokens", spec.tokens), "tokens", TOKENS),
    )
    return with_input(source, choice(keys.get("input", spec.written_input), "input", INPUTS))
