"""The public schema."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Any, Self

from ..analysis.learning.variants import with_input
from ..base.errors import InputError, SchemaError, unknown
from ..base.files import UTF8, Encodings
from ..base.memory import collector_paused
from ..ground.grounder import Grounder
from ..schema.document import place, read_document
from ..schema.fields import Decision, Factor, Hierarchy, Rule, TableSource
from ..schema.keys import Keys, plain_keys, unpacked
from ..schema.model import build_model
from ..schema.tables import Sources
from .stored import current, versioned


class Schema:
    """A schema holds decisions and the rules between them. It is checked when it is made, and never changes.

    The arguments are the keys of the file format. Paths are relative to the working directory.
    """

    def __init__(
        self,
        *,
        decisions: Mapping[str, Decision] | None = None,
        hierarchy: Hierarchy | None = None,
        axes: Mapping[str, int | str] | None = None,
        tables: Mapping[str, TableSource] | None = None,
        rules: Sequence[Rule | str] = (),
        factors: Mapping[str, Factor] | None = None,
    ) -> None:
        keys = {"hierarchy": hierarchy, "decisions": decisions, "axes": axes, "tables": tables, "rules": rules}
        self._build(plain_keys({**keys, "factors": factors}), Path())

    @classmethod
    def load(cls, path: str | PathLike[str], *, encoding: str = "utf-8") -> Self:
        """Read a YAML or JSON file. Paths in it are relative to the file, and `encoding` is that of its tables."""
        return cls._read(Path(path), Encodings(encoding))

    @classmethod
    def from_dict(cls, data: Mapping[str, Any], *, folder: str | PathLike[str] = ".") -> Self:
        """Build a schema from the keys of the file format. Paths in it are relative to `folder`."""
        return cls.__new__(cls)._build(plain_keys(data), Path(folder))

    @classmethod
    def _read(cls, path: Path, encodings: Encodings) -> Self:
        try:
            document = read_document(path, replace(encodings, usual="utf-8").of(path))
        except SchemaError as error:
            raise SchemaError(f"{place(path, getattr(error, 'line', 0))}{error}") from None
        return cls.__new__(cls)._build(document, path.parent, encodings, path)

    @collector_paused()
    def _build(self, document: Any, folder: Path, encodings: Encodings = UTF8, path: Path | None = None) -> Self:
        sources = Sources(folder, encodings, [path] if path else [], [])
        self._model = build_model(document, sources, path)
        Grounder(self._model).try_rules()
        self._keys = Keys(document, sources)
        self._input: str | None = None
        return self

    @classmethod
    def _of(cls, model: Any) -> Self:
        schema = cls.__new__(cls)
        schema._model = model
        return schema

    def _with_input(self, kind: str) -> Self:
        """The schema for a learner that makes the scores itself. Additive ones go on every level."""
        schema = type(self).__new__(type(self))
        vars(schema).update(vars(self), _model=with_input(self._model, kind, kind == "scores"), _input=kind)
        return schema

    def __getstate__(self) -> dict[str, Any]:
        if "_keys" not in vars(self):
            return vars(self)
        added = {name: value for name, value in vars(self).items() if name not in ("_model", "_keys", "_input")}
        return versioned(**self._keys.stored(), input=self._input, attributes=added)

    def __setstate__(self, state: dict[str, Any]) -> None:
        state = current(state, "Schema")
        with unpacked(state["keys"], state["files"]) as (keys, encodings):
            self._build(keys, Path(), Encodings(by_file=encodings))
        vars(self).update(vars(self._with_input(state["input"])) if state["input"] else {}, **state["attributes"])

    def __deepcopy__(self, memo: object) -> Self:
        return self  # it never changes, and scikit-learn copies it for every fit

    @property
    def decisions(self) -> list[str]:
        """The decisions' names, a hierarchy's levels among them."""
        return list(self._model.decisions)

    def labels(self, decision: str) -> list[str]:
        """A decision's labels, in the order that the columns of its scores follow."""
        if decision not in self._model.decisions:
            raise InputError(unknown("decision", decision, self._model.decisions))
        labels = self._model.decisions[decision].labels
        if labels is None:
            raise InputError(f"{decision} has per-example labels, which come with the scores")
        return list(labels)

    def __repr__(self) -> str:
        return f"<Schema of {', '.join(self.decisions)}; {len(self._model.rules) + len(self._model.across)} rules>"
