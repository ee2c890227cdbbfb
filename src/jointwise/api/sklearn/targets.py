"""Read `y` in any of its forms, and give predictions back in the same form."""

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ...base.arrays import Array, Ints
from ...base.errors import InputError, JointwiseWarning, listing
from ...base.frames import Frame, as_frame, frame_like, index_of, is_frame
from ...decoding.inputs.extras import by_name
from ...decoding.inputs.spelling import UNLABELLED
from ...decoding.levels import complete_terms, complete_upward
from ...ground.problem import cell_name
from ...schema.language.vocabulary import DecisionSpec
from ...schema.model import Model
from .members import code_classes, narrowed, refuse_encoded, typed_classes


@dataclass
class Targets:
    """The form and the types of the `y` that was fitted on. Codes are by decision, [example] or [example, label]."""

    classes: dict[str, Array]
    array_types: dict[str, Any]
    frame: type | None
    mapping: bool
    flat: bool
    one_array: bool  # whether scikit-learn expects one array of classes or probabilities, and not a list of them
    column_types: dict[Any, Any]  # pandas has types that NumPy lacks

    @staticmethod
    def of(model: Model, y: Any) -> "Targets":
        values, specs = _by_decision(model, y), model.decisions
        for name, spec in specs.items():
            refuse_encoded(spec, values[name])
        frame = type(y) if is_frame(y) else None
        mapping = isinstance(y, Mapping)
        flat = not (frame or mapping) and _as_values(y).ndim == 1
        used = {column for spec in specs.values() for column in _column_names(spec)}
        return Targets(
            classes={
                name: typed_classes(spec, values[name], code_classes(spec, values[name], "y"))
                for name, spec in specs.items()
            },
            array_types={name: each.dtype for name, each in values.items()},
            frame=frame,
            mapping=mapping,
            flat=flat,
            one_array=flat or [spec.multi_label for spec in specs.values()] == [True],
            column_types=_column_types(as_frame(y, "y"), used) if frame else {},
        )

    def write(self, model: Model, codes: Mapping[str, Ints], X: Any) -> Any:
        values = {name: classes[codes[name]] for name, classes in self.classes.items()}
        for name in (name for name, classes in self.classes.items() if classes.dtype == object):
            # Numbers stay numbers, unless the rules chose a label such as "None" that y did not have.
            values[name] = narrowed(values[name], self.array_types[name])
        if self.mapping:
            return values
        if self.frame:
            return self._as_frame(model, self.frame, values, X)
        alike = len({each.dtype.kind for each in values.values()}) == 1
        table = np.column_stack([each if alike else each.astype(object) for each in values.values()])
        return table[:, 0] if self.flat else table

    def _as_frame(self, model: Model, frame_type: type, values: Mapping[str, Array], X: Any) -> Any:
        columns = {
            column: cells
            for name, spec in model.decisions.items()
            for column, cells in zip(_column_names(spec), np.atleast_2d(values[name].T), strict=True)
        }
        if not hasattr(frame_type, "index"):
            return frame_like(frame_type, {each: columns[each].tolist() for each in self.column_types})
        frame = frame_type({each: columns[str(each)] for each in self.column_types}, index=index_of(X))
        return frame.astype({each: _fitting(dtype, columns[str(each)]) for each, dtype in self.column_types.items()})


def read_codes(model: Model, y: Any) -> dict[str, Ints]:
    values, codes = _by_decision(model, y), {}
    for name, spec in model.decisions.items():
        codes[name] = code_classes(spec, values[name], "y")
        if not spec.multi_label and "None" in spec.codes and spec.codes["None"] not in codes[name]:
            _warn_of_lost_none(name, values[name][codes[name] == UNLABELLED])
    hierarchy = model.hierarchy
    if hierarchy and hierarchy.terms:
        complete_terms(hierarchy.taxonomy, np.arange(len(hierarchy.taxonomy)), codes[hierarchy.terms])
    elif hierarchy and (levels := [name for name in hierarchy.levels if name in codes]):
        table = np.column_stack([codes[name] for name in levels])
        complete_upward(model, {name: at for at, name in enumerate(levels)}, table)
        codes |= zip(levels, table.T, strict=True)
    return codes


def _column_types(frame: Frame, used: set[str]) -> dict[Any, Any]:
    names = [name for name in frame.columns if str(name) in used]
    return {name: None if index_of(frame) is None else frame.to_native()[name].dtype for name in names}


def _fitting(dtype: Any, cells: Array) -> Any:
    """A pandas type, widened where the rules chose a label that it cannot hold."""
    if hasattr(dtype, "categories"):
        new = [each for each in dict.fromkeys(cells.tolist()) if each not in dtype.categories]
        return type(dtype)([*dtype.categories, *new], dtype.ordered) if new else dtype
    if dtype.kind not in "biuf":
        return dtype
    holds = cells.dtype.kind in "biuf" and (cells.astype(getattr(dtype, "numpy_dtype", dtype)) == cells).all()
    return dtype if holds else cells.dtype


def _warn_of_lost_none(name: str, blanks: Array) -> None:
    if len(blanks) and isinstance(blanks[0], float):
        message = (
            f"y has NaN for {name}, which means not known, and never the label 'None'; "
            "if pandas read that label as NaN, pass it keep_default_na=False"
        )
        warnings.warn(message, JointwiseWarning, 4)


def _column_names(spec: DecisionSpec) -> list[str]:
    return [cell_name(spec.name, [label]) for label in spec.codes] if spec.multi_label else [spec.name]


def _as_values(given: Any) -> Array:
    if hasattr(given, "toarray"):
        given = given.toarray()
    try:
        values = np.asarray(given)
    except ValueError:
        raise InputError("y is ragged; a multi-label decision takes a 0 or 1 for each of its labels") from None
    # NumPy turns the numbers in a list to text if there is text beside them.
    return np.array(given, object) if values.dtype.kind == "U" and isinstance(given, Sequence) else values


def _named_columns(frame: Frame, names: Sequence[str]) -> Array:
    columns = {str(column): column for column in frame.columns}
    if lacking := [name for name in names if name not in columns]:
        raise InputError(f"y has no column {listing(lacking)}; it has {listing(columns)}")
    return frame[:, [frame.columns.index(columns[name]) for name in names]].to_numpy()


def _by_decision(model: Model, y: Any) -> dict[str, Array]:
    specs = model.decisions
    if y is None:
        raise InputError("JointClassifier requires y to be passed, but the target y is None")
    if is_frame(y):
        frame = as_frame(y, "y")
        blocks = {name: _named_columns(frame, _column_names(spec)) for name, spec in specs.items()}
    elif isinstance(y, Mapping):
        by_name(y, "y", "decision", specs)
        if lacking := [name for name in specs if name not in y]:
            raise InputError(f"y has no labels for {listing(lacking)}")
        blocks = {
            name: _named_columns(as_frame(y[name], "y"), list(spec.codes))
            if spec.multi_label and is_frame(y[name])
            else _as_values(y[name])
            for name, spec in specs.items()
        }
    else:
        blocks = _split_columns(model, _as_values(y))
    values = {name: _shaped(spec, blocks[name]) for name, spec in specs.items()}
    if len({len(each) for each in values.values()}) > 1:
        raise InputError(f"the decisions of y differ in length: { {name: len(each) for name, each in values.items()} }")
    return values


def _split_columns(model: Model, table: Array) -> dict[str, Array]:
    names = [_column_names(spec) for spec in model.decisions.values()]
    ends = np.cumsum([len(each) for each in names])
    columns = table[:, None] if table.ndim == 1 else table
    if columns.shape[1:] != (ends[-1],):
        wanted = listing(name for each in names for name in each)
        raise InputError(f"y must be shaped [example, {ends[-1]}], with the columns {wanted}, not {list(table.shape)}")
    return dict(zip(model.decisions, np.split(columns, ends[:-1], axis=1), strict=True))


def _shaped(spec: DecisionSpec, block: Array) -> Array:
    width = len(_column_names(spec))
    columns = block[:, None] if block.ndim == 1 else block
    if columns.shape[1:] != (width,):
        wanted = f"[example, {width}], with a 0 or 1 for each label" if spec.multi_label else "[example]"
        raise InputError(f"the labels of {spec.name} in y must be shaped {wanted}, not {list(block.shape)}")
    return columns if spec.multi_label else columns[:, 0]
