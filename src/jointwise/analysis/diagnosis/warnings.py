"""What a check has found that is probably a mistake, in words."""

from collections.abc import Iterator, Mapping
from typing import Any

from ...base.errors import listing
from ...schema.model import Model

_TOO_OFTEN = 0.05


def warnings_of(found: Mapping[str, Any], model: Model) -> Iterator[str]:
    written = {rule.name for rule in model.rules}
    for spec in (rule for rule in model.rules if not rule.penalty):
        for table, unseen in ((table, unseen) for table, unseen in spec.usage.samples.items() if unseen >= _TOO_OFTEN):
            yield (
                f"if {table} is a sample, such as gold, {spec.name!r} forbids about {unseen:.0%} of right answers, "
                "as so many rows occur only once; `jointwise suggest` finds the rules that gold bears out"
            )
    used = {rule["rule"] for rule in found.get("rules", ()) if rule["instances"]}
    for decision, labels in found["impossible_labels"].items():
        yield f"no valid answer gives {decision} the label {listing(labels)}"
    for idle in found["idle_rules"]:
        if idle["rule"] not in used or "instance" not in idle["why"]:
            yield f"{idle['rule']!r} can never fire: {idle['why']}"
    if not found["minimal"]:
        yield "the time limit stopped the search, so the conflict may name more rules than it needs"
    if "across" in found:
        yield f"{listing(found['across'])} hold across rows, so only decoding checks them"
    if found["unchecked"]:
        yield f"{listing(found['unchecked'])} depend on an example's facts or labels: only checked with scores"

    def share(count: int) -> str:
        return f"{count:,} of {found['examples_with_gold']:,} examples ({count / found['examples_with_gold']:.1%})"

    if stops := found.get("gold_stops_early"):
        yield f"gold stops under a label that has children in {share(stops)}; allow that with `stop: anywhere`"
    for rule in found.get("rules", ()):
        if rule["hard"] and (count := rule["examples_broken_by_gold"]) and not (stops and rule["rule"] not in written):
            advice = (
                "correct the hierarchy or the gold"
                if rule["rule"] not in written
                else "correct it, or soften it with `penalty`"
            )
            yield f"gold breaks the hard rule {rule['rule']!r} in {share(count)}; {advice}"
