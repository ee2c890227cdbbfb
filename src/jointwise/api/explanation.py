"""The public explanation."""

import copy
import html
from typing import Any

from ..analysis.diagnosis.wording import describe
from .stored import current, versioned


class Explanation:
    """Why one example got its answer. Print it, show it in a notebook, or read its data. `Decoder.explain` makes it."""

    def __init__(self, data: dict[str, Any]) -> None:
        self._data = data

    @property
    def changes(self) -> list[dict[str, Any]]:
        """Each changed cell: its "decision", "from", "to", "cost", and the rules that it is "forced_by"."""
        return list(self.to_dict()["changes"])

    @property
    def broken(self) -> list[dict[str, Any]]:
        """The instances that the models' own labels break: each one's "rule", and its loop variables "at"."""
        return list(self.to_dict()["broken"])

    @property
    def margin(self) -> float | None:
        """How far the next best answer falls short; None if there is none."""
        margin: float | None = self._data["margin"]
        return margin

    @property
    def conflict(self) -> list[str]:
        """For an infeasible example, a minimal set of hard rules that leave it no answer."""
        return list(self._data["conflict"])

    def to_dict(self) -> dict[str, Any]:
        """The same data as `jointwise explain --json`."""
        return copy.deepcopy(self._data)

    def __getstate__(self) -> dict[str, Any]:
        return versioned(data=self._data)

    def __setstate__(self, state: dict[str, Any]) -> None:
        self._data = current(state, "Explanation")["data"]

    def __repr__(self) -> str:
        return describe(self._data)

    def _repr_html_(self) -> str:
        return f'<pre style="white-space: pre-wrap">{html.escape(repr(self))}</pre>'
