"""Match scikit-learn's classes, which may be numbers or booleans, with a schema's labels, which are text."""

from contextlib import suppress
from typing import Any

import numpy as np

from ...base.arrays import Array, Ints
from ...base.errors import InputError, unknown
from ...decoding.inputs.known import UNLABELLED, Spelling, is_blank, truth_code
from ...schema.language.vocabulary import DecisionSpec

_ENCODED_HINT = (
    " (cross_val_predict with method='predict_proba' replaces the labels in y with 0, 1, ...; "
    "if that is the caller, loop over the folds instead)"
)


def _code(spec: DecisionSpec, value: object) -> int | None:
    return truth_code(value) if spec.multi_label else spec.codes.get(Spelling.of(spec).spelt(value))


def code_classes(spec: DecisionSpec, values: Array, source: str) -> Ints:
    """Each value's place among the labels, or 0 and 1 for a multi-label decision. A blank is UNLABELLED."""
    flat = values.ravel().tolist()
    try:
        distinct = dict.fromkeys(flat)
    except TypeError:
        raise InputError(f"{source} has lists or sets for {spec.name}; it needs one value in each cell") from None
    codes = {value: UNLABELLED if is_blank(value) else _code(spec, value) for value in distinct}
    for value in (value for value, code in codes.items() if code is None):
        if spec.multi_label:
            raise InputError(f"{source}: a label of {spec.name} is 0 or 1, or False or True, not {value!r}")
        may_be_encoded = source == "y" and values.dtype.kind == "i" and value >= 0
        complaint = unknown(f"{spec.name} label", value, spec.codes)
        raise InputError(f"{source}: {complaint}{_ENCODED_HINT * may_be_encoded}")
    return np.array([codes[value] for value in flat], int).reshape(values.shape)


def typed_classes(spec: DecisionSpec, values: Array, codes: Ints) -> Array:
    """The class of each code, in the type of `values`. A label that the type cannot express stays text."""
    seen = dict(zip(codes.ravel().tolist(), values.ravel().tolist(), strict=True))
    seen.pop(UNLABELLED, None)
    kind = type(next(iter(seen.values()), ""))
    labels = ("0", "1") if spec.multi_label else spec.codes
    classes = [seen[code] if code in seen else _converted(spec, label, kind) for code, label in enumerate(labels)]
    return narrowed(np.array(classes, object), values.dtype)


def narrowed(objects: Array, dtype: np.dtype[Any]) -> Array:
    """The objects in y's own type if it holds them all, and else in the plainest that does."""
    texts = [isinstance(each, str) for each in objects.flat]
    if any(texts):
        return objects.astype(str) if all(texts) and dtype.kind == "U" else objects
    plain = np.array(objects.tolist())
    own = plain.astype(dtype) if dtype.kind in "biuf" else plain
    return own if (own == plain).all() else plain


def _converted(spec: DecisionSpec, label: str, kind: type) -> object:
    with suppress(ValueError, TypeError, OverflowError):
        value = label.casefold() in ("true", "1") if kind in (bool, np.bool_) else kind(label)
        if _code(spec, value) == _code(spec, label):
            return value
    return label


def sorted_codes(classes: Array) -> Ints:
    """The codes in the order of scikit-learn's `classes_`, which its metrics rely on. Mixed types sort as text."""
    return np.argsort(classes.astype(str) if classes.dtype == object else classes)
