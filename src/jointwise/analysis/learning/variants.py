"""A schema as a learner needs it, when the learner makes the scores itself."""

from collections.abc import Collection
from dataclasses import replace

from ...base.errors import InputError
from ...schema.language.vocabulary import DecisionSpec
from ...schema.model import Model


def with_input(model: Model, kind: str, everywhere: bool = False) -> Model:
    """With `input` set to what the learner gives, whatever the schema says; if `everywhere`, on unscored levels too."""
    specs = model.decisions if everywhere else model.scored
    return replace(
        model,
        decisions=model.decisions | {name: _as_one_model(spec, kind) for name, spec in specs.items()},
        factors={name: replace(factor, input="scores") for name, factor in model.factors.items()},
    )


def _as_one_model(spec: DecisionSpec, kind: str) -> DecisionSpec:
    return replace(spec, input=kind, votes=False, models=())


def for_layer(model: Model, kind: str | None, trainable: Collection[str]) -> Model:
    """For a layer, which makes the zeros of a decision with `input: none`, and whose own tables are additive."""
    for name in (name for name, spec in model.decisions.items() if spec.per_cell):
        raise InputError(f"{name} has per-cell labels, which Decoder takes; for a layer, make them per-example")
    refuse_other(model, "a layer")
    decisions = {name: _as_tensors(spec, kind) for name, spec in model.scored.items()}
    decisions |= {name: replace(model.decisions[name], input="scores") for name in model.without_model}
    factors = {name: replace(model.factors[name], input="scores") for name in trainable}
    return replace(model, decisions=model.decisions | decisions, factors=model.factors | factors)


def _as_tensors(spec: DecisionSpec, kind: str | None) -> DecisionSpec:
    """A layer makes probabilities of votes itself."""
    if spec.models:
        return replace(spec, models=tuple(_as_tensors(source, kind) for source in spec.models))
    return replace(spec, input=spec.input if spec.votes else kind or spec.input, votes=False)


def with_means(model: Model) -> Model:
    """With one additive score in place of a decision's several models, for a layer that has taken their mean."""
    means = {name: _as_one_model(spec, "scores") for name, spec in model.panels.items()}
    return replace(model, decisions=model.decisions | means)


def refuse_other(model: Model, learner: str) -> None:
    """A learner scores every label itself, so it leaves none unlisted."""
    for name in sorted(model.always_open):
        raise InputError(f"{name} has `other`, which is for a model's shortlists; {learner} scores every label")


def without_rules(model: Model) -> Model:
    """With its decisions and factors, but no rule, hard or soft, and no link of a hierarchy."""
    return replace(model, rules=(), hierarchy=None)


def table_shapes(model: Model) -> dict[str, tuple[int, ...]]:
    """By factor, the shape of its table of scores."""
    sizes = {name: 2 if spec.multi_label else len(spec.codes) for name, spec in model.decisions.items()}
    return {name: tuple(sizes[cell.decision] for cell in factor.cells) for name, factor in model.factors.items()}


def require_declared_labels(model: Model, learner: str) -> None:
    for name, spec in model.decisions.items():
        if spec.labels is None:
            raise InputError(f"{name} has per-example labels, but {learner} needs the schema to list them")
    refuse_other(model, learner)
