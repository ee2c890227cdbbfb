"""What a run leaves for the results page: its settings and aggregate figures, and none of its data."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

RESULTS = Path(__file__).parent / "results"
RESAMPLES = 2000
PAPER_WEIGHTINGS = {
    "raw": "ILP",
    "accuracy": "+Acc",
    "prior": "+Prior",
    "entropy+accuracy": "+Ent+Acc",
    "entropy+prior": "+Ent+Prior",
    "entropy+prior+accuracy": "+All",
}
WEIGHTINGS = {**PAPER_WEIGHTINGS, "log": "`log`", "learned": "`learned`"}
METHODS = {"baseline": "Baseline", "sequential": "Sequential", **WEIGHTINGS}


class Interval(NamedTuple):
    estimate: float
    low: float
    high: float


@dataclass(frozen=True)
class Summary:
    """Figures are means over seeds. A metric is a decision's name, `average`, `set_correctness` or `tilt`."""

    run: dict[str, Any]
    """The data folder's name, the options, the machine and the CPU time."""
    facts: dict[str, Any]
    """What the pipeline measured besides, such as the size of the test set."""
    methods: dict[str, dict[str, Any]]
    gains: dict[str, dict[str, list[float]]]
    """By metric, an interval for each pair `"a - b"` in which a is later among the methods."""

    @classmethod
    def load(cls, path: Path) -> "Summary":
        return cls(**json.loads(path.read_text(encoding="utf-8")))

    def gain(self, metric: str, method: str, over: str) -> Interval:
        if f"{method} - {over}" in self.gains[metric]:
            return Interval(*self.gains[metric][f"{method} - {over}"])
        estimate, low, high = self.gains[metric][f"{over} - {method}"]
        return Interval(-estimate, -high, -low)


def to_json(sections: dict[str, dict[str, Any]]) -> str:
    """One line an entry and six decimals, to keep the committed files small."""
    rounded = json.loads(json.dumps(sections), parse_float=lambda text: round(float(text), 6))
    blocks = (
        f'"{name}": {{\n' + ",\n".join(f' "{key}": {json.dumps(value)}' for key, value in entries.items()) + "\n}"
        for name, entries in rounded.items()
    )
    return "{\n" + ",\n".join(blocks) + "\n}\n"
