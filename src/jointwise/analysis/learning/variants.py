"""A schema as a learner needs it, when the learner makes the scores itself."""

from collections.abc import Collection
from dataclasses import replace

from ...base.errors import InputError
from ...schema.model import Model


def with_input(model: Model, kind: str, everywhere: bool = False) -> Model:
    """With `input` set to what the learner gives, whatever the schema says; if `everywhere`, on unscored levels too."""
    specs = model.decisions if everywhere else model.scored
    return replace(
        model,
        decisions=model.decisions | {name: replace(spec, input=kind) for name, spec in specs.items()},
        factors={name: replace(factor, input="scores") for name, factor in model.factors.items()},
    )


def for_layer(model: Model, kind: str | None, trainable: Collection[str]) -> Model:
    """For a layer, which makes the zeros of a decision with `input: none`, and whose own tables are additive."""
    for name in (name for name, spec in model.decisions.items() if spec.per_cell):
        raise InputError(f"{name} has per-cell labels, which Decoder takes; for a layer, make them per-example")
    refuse_other(model, "a layer")
    inputs = {name: kind or spec.input for name, spec in model.scored.items()}
    inputs |= dict.fromkeys(model.without_model, "scores")
    return replace(
        model,
        decisions=model.decisions
        | {name: replace(model.decisions[name], input=input_kind) for name, input_kind in inputs.items()},
        factors=model.factors | {name: replace(model.factors[name], input="scores") for name in trainable},
    )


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
