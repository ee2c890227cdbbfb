"""The public schema."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Any, Self

from ..base.errors import InputError, SchemaError, unknown
from ..base.text_input import UTF8, Encodings
from ..ground.grounder import Grounder
from ..schema.document import place, read_document
from ..schema.fields import Decision, Factor, Hierarchy, Rule, TableSource
from ..schema.model import Model, build_model


def _checked(document: object, folder: Path, path: Path | None, encodings: Encodings = UTF8) -> Model:
    model = build_model(document, folder, path, encodings)
    Grounder(model).try_rules()
    return model


def load_model(path: Path, encodings: Encodings = UTF8) -> Model:
    try:
        document = read_document(path, replace(encodings, usual="utf-8").of(path))
    except SchemaError as error:
        raise SchemaError(f"{place(path, getattr(error, 'line', 0))}{error}") from None
    return _checked(document, path.parent, path, encodings)


class Schema:
    """Decisions and the rules between them. It is checked when it is made, and never changes.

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
        self._model = _checked({**keys, "factors": factors}, Path(), None)

    @classmethod
    def load(cls, path: str | PathLike[str], *, encoding: str = "utf-8") -> Self:
        """Read a YAML or JSON file. Paths in it are relative to the file, and `encoding` is that of its tables."""
        return cls._of(load_model(Path(path), Encodings(encoding)))

    @classmethod
    def from_dict(cls, data: Mapping[str, Any], *, folder: str | PathLike[str] = ".") -> Self:
        """Build a schema from the keys of the file format. Paths in it are relative to `folder`."""
        return cls._of(_checked(data, Path(folder), None))

    @classmethod
    def _of(cls, model: Model) -> Self:
        schema = cls.__new__(cls)
        schema._model = model
        return schema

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
        return f"<Schema of {', '.join(self.decisions)}; {len(self._model.rules)} rules>"
