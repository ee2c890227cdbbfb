"""An explanation in words."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from ...base.errors import listing, printable

_MOST_LINES = 12
_CAUSES = {
    "tie": "it ties with the model's own label",
    "pin": "it is pinned",
    "weights": "the learned weights prefer another label",
    "factors": "the factors prefer another label",
}


def describe(explanation: Mapping[str, Any]) -> str:
    return "\n".join(map(printable, _lines(explanation)))


def _lines(found: Mapping[str, Any]) -> Iterator[str]:
    objective = "" if found["objective"] is None else f", objective {found['objective']:.4g}"
    yield f"{found['id']}: {found['status']}{objective}"
    yield from _listed("What each model said:", _said(found))
    yield f"The models alone: {_labels(found['own'])}"
    if found["broken"]:
        yield from _listed("That breaks:", list(map(_instance, found["broken"])))
    else:
        yield "That breaks no rule of its own." if "across" in found else "That breaks no rule."
    if found["pinned"]:
        yield f"Pinned: {_labels(found['pinned'])}"
    if found["status"] == "infeasible":
        yield f"There is no valid answer: {_excluded(found['conflict'])}"
    if found["decisions"] is not None:
        yield f"The answer: {_labels(found['decisions'])}" if found["changes"] else "Nothing changed."
    for change in found["changes"]:
        cause = _CAUSES.get(change["cause"]) or f"forced by {listing(change['forced_by'])}"
        cost = change["cost"]
        price = "" if cost is None else f" {'gains' if cost < 0 else 'costs'} {abs(cost):.4g}"
        yield f"  {_step(change)}{price}; {cause}"
        located = [_instance(each) for each in change["undoing_breaks"] if each["at"]]
        yield from (f"    {line}" for line in _listed("changing it back would break:", located, 3))
    yield from _listed("The answer pays for:", list(map(_instance, found["paid"])))
    if "across" in found:
        yield from _across(found["across"])
    elif found["runner_up"]:
        yield f"The runner-up is {found['margin']:.4g} worse: {_steps(found['runner_up'])}"
    elif found["status"] == "optimal":
        yield "No other answer was found."
    if wish := found.get("why_not"):
        yield f"Why not {_labels(wish['wanted'])}? {_why_not(wish)}"
    if not found["minimal"]:
        yield "The time limit stopped the search, so more rules may be named than are needed."


def _said(found: Mapping[str, Any]) -> list[str]:
    """A line for each cell that has several models. Those whose labels were changed come first."""
    changed = {change["decision"] for change in found["changes"]}
    lines = []
    for cell, by_model in sorted(found.get("said", {}).items(), key=lambda entry: entry[0] not in changed):
        lines.append(f"{cell}: {', '.join(_of_a_model(name, said) for name, said in by_model.items())}")
    return lines


def _of_a_model(name: str, said: Mapping[str, Any] | None) -> str:
    if said is None:
        return f"{name} nothing"
    probability = "" if said["probability"] is None else f" ({said['probability']:.2f})"
    return f"{name} {_label(said['label'])}{probability}"


def _across(across: Mapping[str, Any]) -> Iterator[str]:
    if across["loss"] is not None:
        rules = [f"{each['rule']} ({group_text(each['group'] | each['at'])})" for each in across["displaced_by"]]
        cause = f"Displaced by {', '.join(rules[:3])}" if rules else "Moved between equals"
        price = "leave them no answer" if across["price"] is None else f"cost the other rows {across['price']:.4g}"
        yield f"{cause}, among {across['rows']:,} tied rows, at a loss of {across['loss']:.4g}."
        yield f"Keeping its own best answer would {price}."
    if across["gap"]:
        yield f"The time limit stopped the proof; the tied rows lost at most {across['gap']:.4g}."


def group_text(group: Mapping[str, object]) -> str:
    return ", ".join(f"{name} = {value!r}" for name, value in group.items()) or "all rows"


def _why_not(wish: Mapping[str, Any]) -> str:
    if "conflict" in wish:
        return f"No valid answer has that: {_excluded(wish['conflict'])}"
    if "changes" not in wish:
        return "The time limit came before an answer."
    return (
        f"The best such answer is {wish['cost']:.4g} worse: {_steps(wish)}"
        if wish["changes"]
        else "The answer has that."
    )


def _excluded(rules: Sequence[str]) -> str:
    return f"it is ruled out by {', '.join(map(repr, rules))}" if rules else "pins or scores of -inf rule it out"


def _listed(title: str, entries: Sequence[str], most: int = _MOST_LINES) -> list[str]:
    more = [f"  and {len(entries) - most} more"] if len(entries) > most else []
    return [title, *(f"  {entry}" for entry in entries[:most]), *more] if entries else []


def _labels(labels: Mapping[str, object]) -> str:
    """Of many yes/no decisions, only the yeses."""
    shown = [
        f"{name} = {_label(label)}"
        for name, label in labels.items()
        if label is not False or len(labels) <= _MOST_LINES
    ]
    more = len(labels) - len(shown := shown[: 2 * _MOST_LINES])
    return ", ".join([*shown, *[f"and {more} more"] * (more > 0)])


def _step(change: Mapping[str, Any]) -> str:
    return f"{change['decision']}: {_label(change['from'])} -> {_label(change['to'])}"


def _label(label: object) -> object:
    return "something else" if label is None else label


def _steps(other: Mapping[str, Any]) -> str:
    return ", ".join(map(_step, other["changes"]))


def _instance(instance: Mapping[str, Any]) -> str:
    where = ", ".join(f"{name} = {_value(value)}" for name, value in instance["at"].items())
    penalty = "" if instance["cost"] is None else f" (penalty {instance['cost']:.4g})"
    return f"{instance['rule']!r}{f' at {where}' if where else ''}{penalty}"


def _value(value: object) -> str:
    return "(" + " | ".join(map(str, value.values())) + ")" if isinstance(value, dict) else str(value)
