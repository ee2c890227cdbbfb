"""The public explanation."""

import copy
import html
from typing import Any

from ..diagnosis.wording import describe


class Explanation:
    """Why one example got its answer. Print it, show it in a notebook, or read its data. `Decoder.explain` makes it."""

    def __init__(self, data: dict[str, Any]) -> None:
        self._data = data

    def to_dict(self) -> dict[str, Any]:
        """The same data as `jointwise explain --json`."""
        return copy.deepcopy(self._data)

    def __repr__(self) -> str:
        return describe(self._data)

    def _repr_html_(self) -> str:
        return f'<pre style="white-space: pre-wrap">{html.escape(repr(self))}</pre>'
