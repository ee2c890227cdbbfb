"""Check the names that scores go by: those of decisions, of their several models, and of factors."""

from collections.abc import Container, Mapping

from ...base.errors import InputError, listing, unknown
from ...schema.model import Model


def check_names(model: Model, scores: Mapping[str, object]) -> None:
    for name in scores:
        if name not in model.sources and name not in model.factors:
            raise InputError(complaint_of_name(model, name))
    if len(scores) < len(model.sources) + len(model.factors):
        lacking = [*without_scores(model, scores), *(name for name in model.factors if name not in scores)]
        if lacking:
            raise InputError(f"there are no scores for {listing(lacking)}")


def without_scores(model: Model, given: Container[str]) -> list[str]:
    """For each decision that has no source among these names, the name of its first. One of several is enough."""
    lacking = (spec for spec in model.scored.values() if not any(source.name in given for source in spec.sources))
    return [spec.sources[0].name for spec in lacking]


def complaint_of_name(model: Model, name: object) -> str:
    """Why scores cannot go by this name."""
    refuse_unknown_model(model, name)
    if name not in model.decisions:
        return unknown("decision", name, [*model.sources, *model.factors])
    models = model.decisions[str(name)].models
    if models:
        return f"{name} has several models, so its scores are called {', '.join(each.name for each in models)}"
    return f"{name} has no model, so it takes no scores"


def refuse_unknown_model(model: Model, name: object) -> None:
    """A model that is absent is no error, so one whose name is mistyped must not pass for that."""
    text = str(name)
    if text in model.decisions or any(text == each or text.startswith(f"{each}.") for each in model.sources):
        return
    for spec in model.panels.values():
        if spec.models and text.startswith(f"{spec.name}."):
            known = ", ".join(repr(source.model_name) for source in spec.models)
            raise InputError(f"{text!r} names no model of {spec.name}, whose models are {known}")
