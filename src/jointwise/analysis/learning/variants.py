"""A schema as a learner needs it, when the learner makes the scores itself."""

from dataclasses import replace

from ...base.errors import InputError
from ...schema.model import Model


def with_input(model: Model, kind: str, everywhere: bool = False) -> Model:
    """With `input` set to what the learner gives, whatever the schema says; if `everywhere`, on unscored levels too."""
    specs = model.decisions if everywhere else model.scored
    return replace(model, decisions=model.decisions | {name: replace(spec, input=kind) for name, spec in specs.items()})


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
