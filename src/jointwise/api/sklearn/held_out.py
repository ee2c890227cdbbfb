"""Predictions on examples that the classifiers were not trained on, to fit the weighting with."""

from collections.abc import Mapping
from itertools import islice
from numbers import Integral
from typing import Any, TypeAlias

import numpy as np
from sklearn.model_selection import GroupKFold, check_cv
from sklearn.utils import _safe_indexing
from sklearn.utils.parallel import Parallel, delayed

from ...base.arrays import Array, Floats, Ints, row_keys
from ...base.errors import InputError
from ...decoding.inputs.spelling import UNLABELLED
from ...schema.language.vocabulary import DecisionSpec
from ...schema.model import Model
from .members import Examples, against, fit_member, is_frozen, is_pairwise, labelled_rows, probabilities

Fold: TypeAlias = tuple[Ints, Ints]  # the rows to train on, and those to predict


def make_folds(cv: Any, X: Any, codes: Mapping[str, Ints], groups: Any) -> list[Fold]:
    # Each distinct answer is a class to stratify by.
    answers = np.unique(row_keys(np.column_stack(list(codes.values())) - UNLABELLED), return_inverse=True)[1]
    if isinstance(cv, Integral):
        if not 2 <= int(cv) <= len(answers):
            raise InputError(f"cv must be from 2 to the number of examples, not {cv} with n_samples={len(answers)}")
        if groups is None:
            return _dealt(answers, int(cv))
        if (count := len(np.unique(groups))) < int(cv):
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
    examples: Examples,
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
    spec: DecisionSpec, classifier: Any, examples: Examples, codes: Ints, classes: Array, fold: Fold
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
