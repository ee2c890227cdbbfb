"""One decision's classifier: check it, fit it, and line its classes up with the schema's labels, which are text."""

import traceback
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from itertools import islice
from numbers import Integral
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from scipy.special import expit, softmax
from sklearn import get_config
from sklearn.base import BaseEstimator, clone
from sklearn.dummy import DummyClassifier
from sklearn.exceptions import NotFittedError
from sklearn.frozen import FrozenEstimator
from sklearn.model_selection import GroupKFold, check_cv
from sklearn.pipeline import Pipeline
from sklearn.utils import _safe_indexing, get_tags
from sklearn.utils.metadata_routing import get_routing_for_object
from sklearn.utils.parallel import Parallel, delayed
from sklearn.utils.validation import check_is_fitted, has_fit_parameter

from ...base.arrays import Array, Floats, Ints, row_keys
from ...base.errors import InputError, listing, unknown
from ...decoding.inputs.extras import by_name
from ...decoding.inputs.spelling import UNLABELLED, Spelling, is_blank, truth_code
from ...decoding.levels import sibling_log_softmax
from ...schema.language.vocabulary import DecisionSpec
from ...schema.model import Model

Fold: TypeAlias = tuple[Ints, Ints]  # the rows to train on, and those to predict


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


class TrainingData(NamedTuple):
    """What `fit` was given beside y, with a row an example."""

    X: Any
    groups: Any
    sample_weight: Floats | None


def _is_fitted(classifier: Any) -> bool:
    try:
        check_is_fitted(classifier)
    except (NotFittedError, TypeError):  # the second for what is no estimator
        return False
    return True


def is_frozen(classifier: Any) -> bool:
    return isinstance(classifier, FrozenEstimator)


def would_lose_its_fit(classifier: Any) -> bool:
    return _is_fitted(classifier) and not _is_fitted(clone(classifier))


def checked_members(model: Model, classifiers: Any) -> dict[str, Any]:
    if not isinstance(classifiers, Mapping):
        classifiers = dict.fromkeys(model.decisions, classifiers)
    by_name(classifiers, "classifiers", "decision", model.decisions)
    if lacking := [name for name in model.decisions if name not in classifiers]:
        raise InputError(f"there is no classifier for {listing(lacking)}")
    for name, classifier in classifiers.items():
        if isinstance(classifier, type) or not hasattr(classifier, "fit"):
            raise InputError(
                f"`classifiers` is a classifier, or a mapping of them by decision; {name} got {classifier!r}"
            )
        if would_lose_its_fit(classifier):
            raise InputError(
                f"the classifier of {name} is already fitted; to keep it as it is, wrap it in "
                "sklearn.frozen.FrozenEstimator, and to train it anew, pass sklearn.base.clone of it"
            )
    return {name: classifiers[name] for name in model.decisions}


def labelled_rows(codes: Ints, among: Ints) -> Ints:
    """Those that a classifier can train on. For a multi-label decision, that takes every label."""
    rows: Ints = among[(codes[among] >= 0).all(axis=tuple(range(1, codes.ndim)))]
    return rows


def is_pairwise(classifier: Any) -> bool:
    """Whether it is to be trained on a kernel or distances, with a column for each example of its training."""
    return (
        isinstance(classifier, BaseEstimator) and not is_frozen(classifier) and get_tags(classifier).input_tags.pairwise
    )


def against(X: Any, trained: Ints | None, everyone: int) -> Any:
    """For a classifier that `is_pairwise`, X with only the columns of the examples that it was `trained` on."""
    if trained is None or np.array_equal(trained, range(everyone)):
        return X
    X = X if hasattr(X, "shape") else np.asarray(X)
    if X.shape[1:] != (everyone,):
        raise InputError(f"a precomputed X needs a column for each of the {everyone} examples of fit, not {X.shape}")
    return _safe_indexing(X, trained, axis=1)


def _fit_parameters(classifier: Any, examples: TrainingData, rows: Ints) -> dict[str, Any]:
    """The weights, and the groups if they are asked for. Without routing, a pipeline's last step takes them."""
    step = ""
    while isinstance(classifier, Pipeline) and not get_config()["enable_metadata_routing"]:
        name, classifier = classifier.steps[-1]
        step += f"{name}__"
    parameters = {} if examples.sample_weight is None else {f"{step}sample_weight": examples.sample_weight[rows]}
    if examples.groups is not None and (
        has_fit_parameter(classifier, "groups") or get_routing_for_object(classifier).consumes("fit", ["groups"])
    ):
        parameters[f"{step}groups"] = _safe_indexing(examples.groups, rows)
    return parameters


def fit_member(
    spec: DecisionSpec, classifier: Any, examples: TrainingData, codes: Ints, classes: Array, among: Ints
) -> Any:
    """A copy of the classifier fitted on these rows, or the classifier itself if it is frozen."""
    if is_frozen(classifier):
        return classifier
    rows = labelled_rows(codes, among)
    if not len(rows):
        raise InputError(f"y has no label of {spec.name} to train on" + " in one fold" * (len(among) < len(codes)))
    # A classifier sees y's own classes, which its `class_weight` may name. Mixed types become text.
    target = codes[rows] if spec.multi_label else np.array(classes[codes[rows]].tolist())
    target = target[:, 0] if target.shape[1:] == (1,) else target
    X = examples.X if np.array_equal(rows, range(len(codes))) else _safe_indexing(examples.X, rows)
    X = against(X, rows if is_pairwise(classifier) else None, len(codes))
    if target.ndim == 1 and (target == target[0]).all():
        classifier = DummyClassifier()  # most classifiers refuse a single class
    try:
        return clone(classifier).fit(X, target, **_fit_parameters(classifier, examples, rows))
    except (TypeError, ValueError) as error:
        hint = "; it is multi-label, which OneVsRestClassifier can teach any classifier" * (target.ndim > 1)
        error.add_note(f"This came from fitting the classifier of {spec.name}{hint}.")
        raise


def probabilities(spec: DecisionSpec, classifier: Any, X: Any) -> Floats:
    """As [example, label] in the schema's order. A class that the classifier never saw gets 0.

    If it has a hierarchy's none label where no path needs one, that is one more column, the last.
    """
    source = f"the classifier of {spec.name}"
    by_label = spec.multi_label and len(spec.codes) > 1
    found = _classifier_probabilities(classifier, X, source, by_label)
    if not spec.multi_label:
        found = _aligned(_with_spare_none(spec, classifier.classes_), found, classifier.classes_, source)
        if spec.siblings:  # given the parent; a group that the classifier rules out is shared evenly
            groups = np.array([*spec.siblings, -1][: found.shape[1]])
            found = np.exp(sibling_log_softmax(groups, np.log(np.maximum(found, 1e-300))))
        return np.asarray(found)
    if not by_label:
        return _aligned(spec, found, classifier.classes_, source)[:, 1:]
    if isinstance(found, list):  # as forests give them: for each label, a column for each class that it had
        pairs = zip(found, classifier.classes_, strict=True)
        found = np.column_stack([_aligned(spec, each, classes, source)[:, 1] for each, classes in pairs])
    if np.shape(found)[1:] != (len(spec.codes),):
        raise InputError(f"{spec.name} has {len(spec.codes)} labels, but {source} gave {list(np.shape(found))}")
    return np.asarray(found, np.float64)


def column_labels(model: Model, scores: Mapping[str, Floats]) -> dict[str, list[str | None]]:
    """The decoder's `labels`, for the decisions whose `probabilities` have a spare none column."""
    specs = model.decisions.items()
    return {name: [*spec.codes, spec.none] for name, spec in specs if scores[name].shape[1] > len(spec.codes)}


def _with_spare_none(spec: DecisionSpec, classes: Any) -> DecisionSpec:
    if spec.none is None or spec.none in spec.codes:
        return spec
    wider = replace(spec, labels=(*spec.codes, spec.none))
    return wider if spec.none in map(Spelling.of(wider).spelt, classes) else spec


def _classifier_probabilities(classifier: Any, X: Any, source: str, by_label: bool) -> Any:
    if hasattr(classifier, "predict_proba"):
        return classifier.predict_proba(X)
    if not hasattr(classifier, "decision_function"):
        raise InputError(f"{source} has neither predict_proba nor decision_function")
    if _scores_pairs(classifier):
        raise InputError(f"{source} scores pairs of classes; set its decision_function_shape to 'ovr'")
    margins = np.asarray(classifier.decision_function(X), np.float64)
    if by_label:
        return expit(margins)
    return softmax(np.column_stack([np.zeros(len(margins)), margins]) if margins.ndim == 1 else margins, axis=1)


def _scores_pairs(classifier: Any) -> bool:
    """Three classes make three pairs, so the width of the scores cannot tell."""
    parameters = (classifier.estimator if is_frozen(classifier) else classifier).get_params()
    return any(key.endswith("decision_function_shape") and value == "ovo" for key, value in parameters.items())


def _aligned(spec: DecisionSpec, found: Any, classes: Any, source: str) -> Floats:
    if isinstance(found, list) or found.shape[1:] != (len(classes),):
        raise InputError(f"{source} must give one column for each of its classes_, and predict that decision alone")
    codes = code_classes(spec, np.asarray(classes), f"the classes_ of {source}")
    if (codes < 0).any() or len(set(codes.tolist())) < len(codes):
        raise InputError(f"the classes_ of {source} must each be a different label, not {listing(classes)}")
    aligned = np.zeros((len(found), 2 if spec.multi_label else len(spec.codes)))
    aligned[:, codes] = found
    return aligned


def make_folds(cv: Any, X: Any, codes: Mapping[str, Ints], groups: Any) -> list[Fold]:
    # Each distinct answer is a class to stratify by.
    answers = np.unique(row_keys(np.column_stack(list(codes.values())) - UNLABELLED), return_inverse=True)[1]
    if isinstance(cv, Integral):
        if not 2 <= int(cv) <= len(answers):
            raise InputError(f"cv must be from 2 to the number of examples, not {cv} with n_samples={len(answers)}")
        if groups is None:
            return _dealt(answers, int(cv))
        count = len(np.unique(groups))
        if count < int(cv):
            raise InputError(f"cv={cv} needs at least {cv} groups, but there are {count}; lower cv or split the groups")
        cv = GroupKFold(cv)
    rows = np.arange(len(answers))
    folds = [(rows[train], rows[test]) for train, test in check_cv(cv).split(X, answers, groups)]
    if not folds or any(np.isin(test, train).any() for train, test in folds):
        raise InputError("cv must give at least one split, and none may train on a row that it predicts")
    return folds


def _dealt(answers: Ints, count: int) -> list[Fold]:
    """Stratified folds that accept answers rarer than the folds are many, which `StratifiedKFold` objects to."""
    order = np.lexsort((np.random.default_rng(0).permutation(len(answers)), answers))
    fold_of = np.argsort(order) % count
    return [(np.flatnonzero(fold_of != fold), np.flatnonzero(fold_of == fold)) for fold in range(count)]


def held_out(
    model: Model,
    members: Mapping[str, Any],
    examples: TrainingData,
    codes: Mapping[str, Ints],
    classes: Mapping[str, Array],
    folds: list[Fold],
    n_jobs: int | None,
) -> tuple[dict[str, Floats], dict[str, Array]]:
    """Scores and gold for `Decoder.fit`, fold after fold."""
    outcomes = iter(
        Parallel(n_jobs)(
            delayed(_predict_fold)(spec, members[name], examples, codes[name], classes[name], fold)
            for name, spec in model.decisions.items()
            for fold in folds
        )
    )
    scores, gold = {}, {}
    for name, spec in model.decisions.items():
        predicted = [outcome for outcome in islice(outcomes, len(folds)) if outcome]
        if not predicted:
            raise InputError("every example that cv holds out has the weight 0")
        scores[name], known = map(np.concatenate, zip(*predicted, strict=True))
        gold[name] = np.array([*((False, True) if spec.multi_label else spec.codes), None], object)[known]
    return scores, gold


def _predict_fold(
    spec: DecisionSpec, classifier: Any, examples: TrainingData, codes: Ints, classes: Array, fold: Fold
) -> tuple[Floats, Ints] | None:
    train, test = fold
    fitted = fit_member(spec, classifier, examples, codes, classes, train)
    test = test if examples.sample_weight is None else test[examples.sample_weight[test] > 0]
    if not len(test):
        return None
    columns = labelled_rows(codes, train) if is_pairwise(classifier) else None
    scores = probabilities(spec, fitted, against(_safe_indexing(examples.X, test), columns, len(codes)))
    if is_frozen(classifier):
        return scores, codes[test]
    # A class that this fold lacks scores 0 here, but not in the final classifier, so it is left out of the gold:
    # one such example would cost the weighting's fit as much as dozens of real mistakes.
    trained = codes[labelled_rows(codes, train)]
    if spec.multi_label:
        seen = np.where(codes[test] == 1, trained.max(axis=0) == 1, trained.min(axis=0) == 0)
    else:
        seen = np.isin(codes[test], trained)
    return scores, np.where(seen, codes[test], UNLABELLED)
