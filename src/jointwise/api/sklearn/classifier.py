"""The public meta-estimator."""

import warnings
from collections.abc import Mapping
from copy import deepcopy
from dataclasses import replace
from typing import Any, Literal, Self

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin, MetaEstimatorMixin
from sklearn.utils import get_tags, indexable
from sklearn.utils.parallel import Parallel, delayed
from sklearn.utils.validation import _check_sample_weight, check_consistent_length, check_is_fitted

from ...analysis.learning.variants import require_declared_labels
from ...base.arrays import Floats, Ints
from ...base.errors import InputError, JointwiseWarning, listing
from ...schema.model import Model
from ..decoder import Decoder
from ..schema import Schema
from ..stored import current, versioned
from .members import (
    TrainingData,
    against,
    checked_members,
    column_labels,
    fit_member,
    held_out,
    is_frozen,
    is_pairwise,
    labelled_rows,
    make_folds,
    probabilities,
    sorted_codes,
    would_lose_its_fit,
)
from .targets import Targets, read_codes


class JointClassifier(ClassifierMixin, MetaEstimatorMixin, BaseEstimator):  # type: ignore[misc]
    """One classifier a decision, whose predictions are decoded together so that they keep a schema's rules.

    schema: decisions with declared labels and no axes, and rules. Its `input` is ignored.
    classifiers: a mapping by decision, or one classifier to copy for each. One that is already fitted must be wrapped
        in `FrozenEstimator`, and is then never refitted. Their parameters are named by decision, as in `level1__C`.
    weighting: as for `Decoder`. "learned", and any with "accuracy", are fitted on held-out predictions.
    cv: how those are held out: a number of folds, a splitter, or a list of splits.
    engine: as for `Decoder`.
    n_jobs: how many classifiers to fit at once.

    Fitting sets:

    classifiers_: the fitted classifiers by decision.
    classes_: for each decision in the schema's order, all its labels in the type of y, sorted; those of a multi-label
        decision stay in the schema's order. If y had one dimension, or the schema is one multi-label decision, the
        one array alone.
    decoder_: the `Decoder`, which takes probabilities.
    n_features_in_, feature_names_in_: as the classifiers have them.
    """

    def __init__(
        self,
        schema: Schema,
        classifiers: Any,
        *,
        weighting: str = "learned",
        cv: Any = 5,
        engine: Literal["auto", "compiled", "ilp"] = "auto",
        n_jobs: int | None = None,
    ) -> None:
        self.schema = schema
        self.classifiers = classifiers
        self.weighting = weighting
        self.cv = cv
        self.engine = engine
        self.n_jobs = n_jobs

    def fit(self, X: Any, y: Any, *, groups: Any = None, sample_weight: Any = None) -> Self:
        """Fit the weighting on held-out predictions, and each classifier that is not frozen on all of X.

        X: whatever the classifiers take. A frozen one must not have been trained on it.
        y: a data frame, a mapping by decision, or an array with a column a decision, in the schema's order. A
            multi-label decision has a column for each label. None and NaN are labels that are not known.
        groups: each example's group. A group is never split between the folds of a number or of a group splitter.
            A classifier that asks for groups, such as a search over a group splitter, gets them too.
        sample_weight: for each classifier's `fit`. The weighting counts alike all examples whose weight is above 0.
        """
        decoder = Decoder(_checked(self.schema), weighting=self.weighting, engine=self.engine)
        model = _with_classifiers(decoder.schema._model)
        members = checked_members(model, self.classifiers)
        targets = Targets.of(model, y)
        codes = read_codes(model, y)
        X, first, groups = indexable(X, next(iter(codes.values())), groups)
        everyone = np.arange(len(first))
        weights = (
            None if sample_weight is None else _check_sample_weight(sample_weight, everyone, ensure_non_negative=True)
        )
        if weights is not None and all(map(is_frozen, members.values())):
            warnings.warn("every classifier is frozen, so only the zeros of sample_weight count", JointwiseWarning, 2)
        examples = TrainingData(X, groups, weights)
        fitted = Parallel(self.n_jobs)(
            delayed(fit_member)(spec, members[name], examples, codes[name], targets.classes[name], everyone)
            for name, spec in model.decisions.items()
        )
        if decoder.weighting == "learned" or "accuracy" in decoder.weighting:
            all_frozen = all(map(is_frozen, members.values()))
            folds = [(everyone[:0], everyone)] if all_frozen else make_folds(self.cv, X, codes, groups)
            scores, gold = held_out(model, members, examples, codes, targets.classes, folds, self.n_jobs)
            decoder.fit(scores, gold, labels=column_labels(model, scores))

        self.classifiers_ = dict(zip(members, fitted, strict=True))
        self.decoder_ = decoder
        self._targets = targets
        pairwise = (name for name, classifier in members.items() if is_pairwise(classifier))
        self._kernel_columns = {name: (labelled_rows(codes[name], everyone), len(everyone)) for name in pairwise}
        classes = [
            np.array(spec.labels, object) if spec.multi_label else targets.classes[name][self._order(name)]
            for name, spec in model.decisions.items()
        ]
        self.classes_ = classes[0] if targets.one_array else classes
        return self

    def predict(self, X: Any) -> Any:
        """The best labels that keep the rules, in the form and the types of the y that was fitted on."""
        codes = self._decode(X)
        return self._targets.write(self._model, codes, X)

    def predict_proba(self, X: Any) -> Any:
        """For each decision, the marginals through the rules, as [example, class] in the order of `classes_`.

        A multi-label decision has the probability of yes for each label. Where `classes_` is one array, so is this.
        """
        scores = self._scores(X)
        by_decision = self.decoder_.marginals(scores, labels=column_labels(self._model, scores))
        marginals = [by_decision[name][:, self._order(name)] for name in scores]
        _require_answers(not np.isnan(marginals[0]).any())
        return marginals[0] if self._targets.one_array else marginals

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Set correctness: the share of the examples with any label in y that have all of them right."""
        chosen = np.column_stack(list(self._decode(X).values()))
        gold = np.column_stack(list(read_codes(self._model, y).values()))
        check_consistent_length(chosen, gold, sample_weight)
        weights = (gold >= 0).any(axis=1) * (1.0 if sample_weight is None else np.asarray(sample_weight))
        if not weights.any():
            raise InputError("score needs an example with a label in y, and a weight above 0")
        return float(np.average(((chosen == gold) | (gold < 0)).all(axis=1), weights=weights))

    @property
    def _model(self) -> Model:
        return _with_classifiers(self.decoder_.schema._model)

    def _scores(self, X: Any) -> dict[str, Floats]:
        check_is_fitted(self)
        return {
            name: probabilities(spec, self.classifiers_[name], against(X, *self._kernel_columns.get(name, (None, 0))))
            for name, spec in self._model.decisions.items()
        }

    def _decode(self, X: Any) -> dict[str, Ints]:
        scores = self._scores(X)
        codes = self.decoder_.decode(scores, labels=column_labels(self._model, scores)).codes
        _require_answers(all((each >= 0).all() for each in codes.values()))
        return {name: codes[name] for name in scores}

    def _order(self, name: str) -> Ints | slice:
        return slice(None) if self._model.decisions[name].multi_label else sorted_codes(self._targets.classes[name])

    @property
    def n_features_in_(self) -> Any:
        return self._from_a_classifier("n_features_in_")

    @property
    def feature_names_in_(self) -> Any:
        return self._from_a_classifier("feature_names_in_")

    def _from_a_classifier(self, attribute: str) -> Any:
        for classifier in getattr(self, "classifiers_", {}).values():
            if hasattr(classifier, attribute):
                return getattr(classifier, attribute)
        raise AttributeError(f"no fitted classifier has {attribute}")

    def _named(self) -> dict[str, Any]:
        return dict(self.classifiers) if isinstance(self.classifiers, Mapping) else {}

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        nested: dict[str, Any] = {}
        for name, classifier in self._named().items() if deep else ():
            params = classifier.get_params() if hasattr(classifier, "get_params") else {}
            nested |= {name: classifier} | {f"{name}__{key}": value for key, value in params.items()}
        return {**nested, **super().get_params(deep)}  # a decision called "engine" does not hide the option

    def set_params(self, **params: Any) -> Self:
        options = self.get_params(deep=False)
        super().set_params(**{key: params.pop(key) for key in options if key in params})
        named = self._named()
        if replaced := {name: params.pop(name) for name in named if name in params}:
            self.classifiers = named = named | replaced
        for name in sorted(named, key=len, reverse=True):  # the longest first, as one name may start another
            nested = {
                key.removeprefix(f"{name}__"): params.pop(key) for key in list(params) if key.startswith(f"{name}__")
            }
            if nested:
                if sum(each is named[name] for each in named.values()) > 1:  # or the others would change too
                    self.classifiers = named = named | {name: deepcopy(named[name])}
                named[name].set_params(**nested)
        super().set_params(**params)
        return self

    def __getstate__(self) -> dict[str, Any]:
        attributes = dict(vars(self))
        targets = attributes.pop("_targets", None)
        return versioned(attributes=attributes, form_of_y=targets and vars(targets))

    def __setstate__(self, state: dict[str, Any]) -> None:
        state = current(state, "JointClassifier")
        JointClassifier.__init__(self, state["attributes"]["schema"], None)  # for options that are newer than the state
        self.__dict__.update(state["attributes"])
        if state["form_of_y"]:
            self._targets = Targets(**state["form_of_y"])
            self.__dict__.setdefault("_kernel_columns", {})

    def __sklearn_clone__(self) -> Self:
        """A classifier that is fitted but not frozen stays fitted, for `fit` to refuse it rather than train it anew."""
        copy: Self = super().__sklearn_clone__()
        if fitted := {name: each for name, each in self._named().items() if would_lose_its_fit(each)}:
            copy.classifiers = {**copy.classifiers, **fitted}
        elif would_lose_its_fit(self.classifiers):
            copy.classifiers = self.classifiers
        return copy

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        members = self._named().values() or [self.classifiers]
        inputs = [get_tags(each).input_tags for each in members if isinstance(each, BaseEstimator)]
        tags.input_tags.pairwise = any(map(is_pairwise, members))
        tags.input_tags.sparse = all(each.sparse for each in inputs)
        tags.input_tags.allow_nan = all(each.allow_nan for each in inputs)
        return tags


def _with_classifiers(model: Model) -> Model:
    """Levels that have no model are not in y either."""
    return model if len(model.scored) == len(model.decisions) else replace(model, decisions=model.scored)


def _checked(schema: Schema) -> Schema:
    if not isinstance(schema, Schema):
        raise TypeError(f"expected a Schema, such as Schema.load(path), not {type(schema).__name__}")
    model = schema._model
    require_declared_labels(model, "JointClassifier")
    for name in (name for name, spec in model.decisions.items() if spec.axes):
        raise InputError(f"{name} is over axes, but a classifier decides once an example; use LinearModel or Decoder")
    for what, names in (("scores for the factors", model.factors), ("the facts", model.facts + model.across_facts)):
        if names:
            raise InputError(f"the schema needs {what} {listing(names)}, which X lacks; use LinearModel or Decoder")
    return schema._with_input("probabilities")


def _require_answers(answered: bool) -> None:
    """No probability forbids a label, so one example lacks an answer only if they all do."""
    if not answered:
        raise InputError("no labels keep all the hard rules; `jointwise check` names those that conflict")
