"""Match scikit-learn's classes, which may be numbers or booleans, with a schema's labels, which are text."""

import traceback
from contextlib import suppress
from typing import Any

import numpy as np

from ...base.arrays import Array, Ints
from ...base.errors import InputError, unknown
from ...decoding.inputs.spelling import UNLABELLED, Spelling, is_blank, truth_code
from ...schema.language.vocabulary import DecisionSpec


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
        raise InputError(f"{source}: {unknown(f'{spec.name} label', value, spec.codes)}")
    return np.array([codes[value] for value in flat], int).reshape(values.shape)


def refuse_encoded(spec: DecisionSpec, values: Array) -> None:
    """To predict probabilities, `cross_val_predict` replaces the labels in y with their ranks.

    Nothing in y shows that, as ranks may be labels too, so this looks for it among the callers.
    """
    if spec.multi_label or values.dtype.kind != "i":
        return
    # The ranks are the labels if those are 0, 1, ... in the order of text too, and none is absent from y.
    if sorted(spec.codes) == list(map(str, range(len(spec.codes)))) and values.max(initial=0) == len(spec.codes) - 1:
        return
    for frame, _ in traceback.walk_stack(None):
        if frame.f_code.co_name == "_fit_and_predict" and frame.f_locals.get("method", "predict") != "predict":
            raise InputError(
                f"cross_val_predict with method={frame.f_locals['method']!r} replaces the labels in y with 0, 1, ..., "
                f"so the rules on {spec.name} would apply to the wrong classes; loop over the folds instead"
            )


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
    cast = plain.astype(dtype) if dtype.kind in "biuf" else plain
    return cast if (cast == plain).all() else plain


def _converted(spec: DecisionSpec, label: str, kind: type) -> object:
    with suppress(ValueError, TypeError, OverflowError):
        value = label.casefold() in ("true", "1") if kind in (bool, np.bool_) else kind(label)
        if _code(spec, value) == _code(spec, label):
            return value
    return label


def sorted_codes(classes: Array) -> Ints:
    """The codes in the order of scikit-learn's `classes_`, which its metrics rely on. Mixed types sort as text."""
    return np.argsort(classes.astype(str) if classes.dtype == object else classes)
