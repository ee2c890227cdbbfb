"""The meta-estimator: its answers against brute force, the forms of y, and scikit-learn's own conventions."""

import pickle
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from helpers import TOP_AND_LEAF, schema_of, tree_schema
from scipy.special import softmax
from sklearn import config_context
from sklearn.base import clone
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LinearRegression, LogisticRegression, RidgeClassifier
from sklearn.model_selection import (
    GridSearchCV,
    GroupKFold,
    ShuffleSplit,
    StratifiedKFold,
    cross_val_predict,
    cross_val_score,
)
from sklearn.multiclass import OneVsRestClassifier
from sklearn.naive_bayes import GaussianNB, MultinomialNB
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC
from sklearn.tree import DecisionTreeClassifier
from sklearn.utils.estimator_checks import estimator_checks_generator

import jointwise as jw
from jointwise.sklearn import JointClassifier

PATHS = np.array([["plant", "oak"], ["animal", "dog"], ["animal", "cat"]])
TREE = tree_schema({"plant": ["oak"], "animal": ["dog", "cat"]})  # not in the sorted order of `classes_`


def sample(rows=90, seed=0, noise=0.6):
    rng = np.random.default_rng(seed)
    leaf = rng.permutation(rows) % 3
    return np.eye(3)[leaf] + rng.normal(0, noise, (rows, 3)), PATHS[leaf]


X, Y = sample()


def plain(schema=TREE, classifiers=None, **options):
    return JointClassifier(schema, GaussianNB() if classifiers is None else classifiers, weighting="log", **options)


@pytest.fixture
def dev_data(monkeypatch):
    """The scores and the gold that each fit of a weighting is given."""
    calls, fit = [], jw.Decoder.fit
    monkeypatch.setattr(jw.Decoder, "fit", lambda self, *data, **more: calls.append(data) or fit(self, *data, **more))
    return calls


def test_predictions_and_marginals_equal_brute_force(engine):
    model = plain(classifiers={"leaf": GaussianNB(), "top": RidgeClassifier()}, engine=engine).fit(X, Y)
    test, gold = sample(seed=1)
    plant = RidgeClassifier().fit(X, Y[:, 0]).decision_function(test)
    cat, dog, oak = GaussianNB().fit(X, Y[:, 1]).predict_log_proba(test).T
    paths = softmax(np.column_stack([plant + oak, dog, cat]), axis=1)

    assert [each.tolist() for each in model.classes_] == [["animal", "plant"], ["cat", "dog", "oak"]]
    assert model.predict(test).tolist() == PATHS[paths.argmax(axis=1)].tolist()
    top, leaf = model.predict_proba(test)
    np.testing.assert_allclose(leaf, paths[:, ::-1], atol=1e-9)
    np.testing.assert_allclose(top[:, 1], paths[:, 0], atol=1e-9)
    right = (PATHS[paths.argmax(axis=1)] == gold).all(axis=1)
    assert model.score(test, gold) == pytest.approx(right.mean())
    assert model.score(test, gold, sample_weight=right) == 1 > right.mean()


def test_margins_of_many_classes_are_logits():
    model = plain(schema_of({"leaf": TOP_AND_LEAF["leaf"]}), SVC()).fit(X, Y[:, 1])
    np.testing.assert_allclose(model.predict_proba(X), softmax(SVC().fit(X, Y[:, 1]).decision_function(X), axis=1))


TYPED = schema_of(
    {"size": {"labels": ["10", "2", "7"]}, "big": {"labels": ["true", "false"]}, "kind": {"labels": ["None", "a"]}},
    '(size == "10") == (big == "true")',
)
SIZES = np.array([10, 2, 7] * 4, np.int16)
COLUMNS = {"size": SIZES, "big": SIZES == 10, "kind": np.where(SIZES == 2, "None", "a")}
BY_SIZE = np.eye(11)[SIZES]


def memoriser(schema):
    return plain(schema, KNeighborsClassifier(1))


@pytest.mark.parametrize(
    "types", [{}, {"size": "Int64", "big": "boolean", "kind": "category"}, {"size": float}, object]
)
def test_a_data_frame_comes_back_with_its_columns_and_types(types):
    frame = pd.DataFrame(COLUMNS, index=range(12, 0, -1))[["kind", "size", "big"]].astype(types)
    features = pd.DataFrame(BY_SIZE, frame.index, list("abcdefghijk"))
    model = memoriser(TYPED).fit(features, frame.assign(id=0))
    pd.testing.assert_frame_equal(model.predict(features), frame)
    assert (model.classes_[0].tolist(), model.feature_names_in_[-1]) == ([2, 7, 10], "k")


def test_mappings_and_arrays_come_back_in_their_types():
    predicted = memoriser(TYPED).fit(BY_SIZE, COLUMNS).predict(BY_SIZE)
    for name, column in COLUMNS.items():
        np.testing.assert_array_equal(predicted[name], column, strict=True)
    rows = [list(row) for row in zip(*(column.tolist() for column in COLUMNS.values()), strict=True)]
    assert repr(memoriser(TYPED).fit(BY_SIZE, rows).predict(BY_SIZE).tolist()) == repr(rows)


def test_booleans_can_be_the_labels_1_and_0():
    model = memoriser(schema_of({"big": {"labels": ["1", "0"]}}, 'big == "1"')).fit(BY_SIZE, np.zeros(12, bool))
    np.testing.assert_array_equal(model.predict(BY_SIZE), np.ones(12, bool), strict=True)


@pytest.mark.parametrize(("label", "chosen"), [("300", 300), ("None", "None"), ("007", "007")])
@pytest.mark.parametrize("dtype", ["int8", "category"])
def test_the_rules_can_choose_a_class_that_training_lacked(label, chosen, dtype):
    decisions = {"a": {"labels": ["0", "1"]}, "b": {"labels": ["0", "1", label]}}
    schema = schema_of(decisions, {"if": 'a == "1"', "then": f"b == {label!r}"}, {"if": 'a == "0"', "then": 'b == "0"'})
    frame = pd.DataFrame({"a": [0, 1], "b": [1, 1]}).astype(dtype)
    model = memoriser(schema).fit([[0], [1]], frame)
    assert model.predict([[0], [1]])["b"].tolist() == [0, chosen]
    assert model.predict([[0]])["b"].dtype.kind == frame["b"].dtype.kind
    assert model.classes_[1][model.predict_proba([[1]])[1].argmax()] == chosen


def test_unknown_labels_are_left_out_of_training_and_of_the_score():
    gaps = Y.astype(object)
    gaps[:30, 0], gaps[20:50, 1] = None, np.nan
    model = JointClassifier(TREE, GaussianNB(), cv=2).fit(X, gaps)
    assert [each.class_count_.sum() for each in model.classifiers_.values()] == [80, 60]  # a leaf gives its top
    right = model.predict(X) == Y
    assert model.score(X, gaps) == pytest.approx(np.mean([*right[:20, 1], *right[30:50, 0], *right[50:].all(axis=1)]))


def test_a_none_label_that_pandas_read_as_nan_gets_a_warning():
    with pytest.warns(jw.JointwiseWarning, match="keep_default_na=False"):
        memoriser(TYPED).fit(BY_SIZE, pd.DataFrame(COLUMNS).replace({"kind": {"None": np.nan}}))


@pytest.mark.parametrize(
    "classifier", [OneVsRestClassifier(LogisticRegression(C=100)), DecisionTreeClassifier(), RidgeClassifier()]
)
@pytest.mark.parametrize("labels", [["pet", "barks"], ["pet"]])
def test_multi_label_decisions(classifier, labels):
    decisions = {"has": {"labels": labels, "kind": "multi-label"}, "leaf": TOP_AND_LEAF["leaf"]}
    schema = schema_of(decisions, 'has["pet"] == (leaf != "oak")')
    features, paths = sample(noise=0.1)
    truths = pd.DataFrame({"pet": paths[:, 1] != "oak", "barks": paths[:, 1] == "dog"})[labels]
    frame = truths.rename(columns="has[{}]".format).assign(leaf=paths[:, 1])
    model = JointClassifier(schema, {"has": classifier, "leaf": GaussianNB()}, cv=2).fit(features, frame)
    pd.testing.assert_frame_equal(model.predict(features), frame)
    has, leaf = model.predict_proba(X)
    np.testing.assert_allclose(has[:, 0], 1 - leaf[:, 2], atol=1e-9)
    assert (model.classes_[0].tolist(), has.shape) == (labels, (90, len(labels)))
    by_name = {"has": truths[labels[::-1]].astype(int), "leaf": paths[:, 1]}
    assert model.score(features, by_name) == model.score(features, frame.to_numpy()) == 1


@pytest.mark.parametrize("scoring", ["roc_auc", "average_precision"])
def test_one_multi_label_decision_scores_as_one_vs_rest_does(scoring):
    truths, alone = Y[:, 1:] == PATHS[:, 1], OneVsRestClassifier(GaussianNB())
    model = plain(schema_of({"has": {"labels": ["c", "a", "b"], "kind": "multi-label"}}), alone)
    np.testing.assert_allclose(*(cross_val_score(each, X, truths, cv=2, scoring=scoring) for each in (model, alone)))
    assert (model.fit(X, truths).classes_.tolist(), model.predict_proba(X).shape) == (["c", "a", "b"], (90, 3))


def test_labels_that_cross_val_predict_encoded_are_refused():
    with pytest.raises(jw.InputError, match=r"cross_val_predict .* the rules on top"):
        cross_val_predict(plain(), X, Y, cv=2, method="predict_proba")


@pytest.mark.parametrize("weighting", ["prior", "learned"])
def test_a_frozen_none_class_that_no_path_needs_is_read_as_the_decoder_reads_it(weighting):
    leaves = np.where(np.arange(90) < 9, "None", Y[:, 1])
    trained = {"top": GaussianNB().fit(X, Y[:, 0]), "leaf": GaussianNB().fit(X, leaves)}
    frozen = {name: FrozenEstimator(each) for name, each in trained.items()}
    model = JointClassifier(TREE, frozen, weighting=weighting).fit(X, Y)
    scores = {name: pd.DataFrame(each.predict_proba(X), columns=each.classes_) for name, each in trained.items()}
    decoder = jw.Decoder(TREE, weighting=weighting).fit(scores, {"top": Y[:, 0], "leaf": Y[:, 1]})
    assert model.predict(X)[:, 1].tolist() == decoder.decode(scores).labels["leaf"].tolist()
    np.testing.assert_allclose(model.predict_proba(X)[1], decoder.marginals(scores)["leaf"][:, 1:], atol=1e-6)


def test_classes_are_spelt_as_gold_is():
    shouted = np.char.upper(Y)
    assert plain().fit(X, shouted).predict(X).tolist() == np.char.upper(plain().fit(X, Y).predict(X)).tolist()


def test_a_forests_label_that_is_always_on_keeps_its_column():
    schema = schema_of({"has": {"labels": ["a", "b", "c"], "kind": "multi-label"}})
    truths = np.array([[1, 0, 0], [1, 1, 0]])
    assert (
        plain(schema, DecisionTreeClassifier()).fit([[0], [1]], truths).predict([[0], [1]]).tolist() == truths.tolist()
    )


@pytest.mark.parametrize("cv", [3, StratifiedKFold(2), ShuffleSplit(2, test_size=0.5, random_state=0)])
def test_the_weighting_never_sees_a_prediction_on_training_data(cv):
    """A nearest neighbour is always right on its own examples."""
    noise = np.random.default_rng(0).normal(size=X.shape)
    model = JointClassifier(TREE, KNeighborsClassifier(1), weighting="accuracy", cv=cv).fit(noise, Y)
    assert (model.decoder_.accuracy["leaf"] < 0.5, model.score(noise, Y)) == (True, 1)


def test_groups_stay_within_a_fold():
    twins, labels = np.random.default_rng(0).normal(size=X.shape).repeat(4, axis=0), Y.repeat(4, axis=0)
    model = JointClassifier(TREE, KNeighborsClassifier(1), weighting="accuracy")
    assert model.fit(twins, labels).decoder_.accuracy["leaf"] > 0.9
    assert model.fit(twins, labels, groups=np.arange(360) // 4).decoder_.accuracy["leaf"] < 0.5
    with pytest.raises(jw.InputError, match="cv=5 needs at least 5 groups, but there are 4"):
        model.fit(X, Y, groups=np.arange(90) % 4)


def test_learned_weights_stop_trusting_a_confident_guesser():
    guesser = make_pipeline(StandardScaler(), KNeighborsClassifier(1))
    classifiers = {"top": guesser, "leaf": GaussianNB()}
    (features, labels), (test, gold) = (
        (np.column_stack([each, np.random.default_rng(seed).normal(size=(300, 40))]), paths)
        for seed in (1, 2)
        for each, paths in [sample(300, seed, noise=0.35)]
    )
    learned = JointClassifier(TREE, classifiers).fit(features, labels)
    assert learned.score(test, gold) > plain(classifiers=classifiers).fit(features, labels).score(test, gold) + 0.1


def test_a_class_that_a_fold_lacks_is_left_out_of_the_weightings_gold(dev_data):
    rows = [*np.flatnonzero(Y[:, 1] != "oak"), np.flatnonzero(Y[:, 1] == "oak")[0]]
    model = JointClassifier(TREE, LogisticRegression(), cv=3).fit(X[rows], Y[rows])
    ((scores, gold),) = dev_data
    assert (scores["leaf"][:, 0] == 0).sum() == 21
    assert [gold[name].tolist().count(None) for name in ("top", "leaf")] == [1, 1]
    assert model.classifiers_["leaf"].classes_.tolist() == ["cat", "dog", "oak"]


def test_frozen_classifiers_are_never_refitted(dev_data):
    earlier, labels = sample(seed=5)
    top, leaf = (GaussianNB().fit(earlier, column) for column in labels.T)
    expected = top.predict_proba(X)[:, ::-1]
    model = clone(JointClassifier(TREE, {"top": FrozenEstimator(top), "leaf": FrozenEstimator(leaf)}, cv=1000)).fit(
        X, Y
    )
    assert model.classifiers_["top"].estimator is top
    np.testing.assert_array_equal(dev_data[0][0]["top"], expected)
    mixed = model.set_params(leaf=GaussianNB(), cv=2).fit(X, Y)
    np.testing.assert_array_equal(mixed.classifiers_["top"].predict_proba(X)[:, ::-1], expected)
    np.testing.assert_array_equal(mixed.classifiers_["leaf"].theta_, GaussianNB().fit(X, Y[:, 1]).theta_)


@pytest.mark.parametrize("by_decision", [True, False])
def test_a_fitted_classifier_that_is_not_frozen_is_refused_even_after_clone(by_decision):
    fitted = make_pipeline(StandardScaler(), GaussianNB()).fit(X, Y[:, 0])
    model = plain(classifiers={"top": fitted, "leaf": GaussianNB()} if by_decision else fitted)
    for each in (model, clone(model), clone(make_pipeline(StandardScaler(), model))):
        with pytest.raises(jw.InputError, match=r"top is already fitted.*FrozenEstimator"):
            each.fit(X, Y)


def test_nested_parameters():
    shared = LogisticRegression()
    given = {"top": shared, "leaf": shared}
    model = plain(classifiers=given).set_params(top__C=5, cv=3)
    assert [model.get_params()[key] for key in ("top__C", "leaf__C", "cv")] == [5, 1, 3]
    model.set_params(leaf__var_smoothing=0.5, leaf=GaussianNB())
    assert (clone(model).get_params()["leaf__var_smoothing"], given["leaf"]) == (0.5, shared)
    assert plain().set_params(classifiers__var_smoothing=0.5).classifiers.var_smoothing == 0.5
    with pytest.raises(ValueError, match="Invalid parameter 'root'"):
        model.set_params(root__C=1)
    cars = plain(classifiers={"engine": LogisticRegression()}).set_params(engine="ilp", engine__C=2)
    assert (cars.get_params()["engine"], cars.classifiers["engine"].C) == ("ilp", 2)


def test_grid_search_in_a_pipeline_and_pickle():
    joint = plain(classifiers={"top": GaussianNB(), "leaf": LogisticRegression()})
    grid = {"jointclassifier__leaf__C": [1e-9, 1], "jointclassifier__weighting": ["log", "learned"]}
    frame = pd.DataFrame(Y, columns=["top", "leaf"])
    search = GridSearchCV(make_pipeline(StandardScaler(), joint.set_params(cv=2)), grid, cv=2).fit(X, frame)
    assert search.best_params_["jointclassifier__leaf__C"] == 1
    pd.testing.assert_frame_equal(pickle.loads(pickle.dumps(search)).predict(X), search.predict(X))
    assert not hasattr(joint.classifiers["leaf"], "coef_")


def test_raw_text_goes_to_each_decisions_pipeline():
    texts = [{"oak": "acorn bark", "dog": "bark bone", "cat": "purr milk"}[leaf] for leaf in Y[:, 1]]
    classifiers = {
        "top": make_pipeline(TfidfVectorizer(analyzer="char"), MultinomialNB()),
        "leaf": make_pipeline(TfidfVectorizer(), RidgeClassifier()),
    }
    assert cross_val_score(JointClassifier(TREE, classifiers, cv=2), texts, Y, cv=2).tolist() == [1, 1]


def test_a_precomputed_kernel_gives_what_the_features_do():
    y, test = Y.astype(object), sample(seed=1)[0]
    y[::7, 1] = None
    by_kernel = JointClassifier(TREE, SVC(kernel="precomputed"), cv=3).fit(X @ X.T, y)
    by_features = JointClassifier(TREE, SVC(kernel="linear"), cv=3).fit(X, y)
    for found, wanted in zip(by_kernel.predict_proba(test @ X.T), by_features.predict_proba(test), strict=True):
        np.testing.assert_allclose(found, wanted, atol=1e-4)
    assert cross_val_score(plain(classifiers=SVC(kernel="precomputed")), X @ X.T, Y, cv=2).tolist() == pytest.approx(
        cross_val_score(plain(classifiers=SVC(kernel="linear")), X, Y, cv=2).tolist()
    )


@pytest.mark.parametrize("classifier", [GaussianNB(), make_pipeline("passthrough", GaussianNB())])
def test_weights_reach_each_classifier_and_zeros_leave_the_weighting(classifier, dev_data):
    weights = np.arange(90) % 4
    model = JointClassifier(TREE, classifier, cv=2).fit(X, Y, sample_weight=weights)
    alone = GaussianNB().fit(X, Y[:, 1], sample_weight=weights)
    np.testing.assert_allclose(model.classifiers_["leaf"].predict_proba(X), alone.predict_proba(X))
    assert len(dev_data[0][1]["leaf"]) == np.count_nonzero(weights)


@pytest.mark.parametrize("routing", [False, True])
def test_groups_reach_only_the_classifiers_that_ask_for_them(routing):
    search = GridSearchCV(GaussianNB(), {"var_smoothing": [0.1]}, cv=GroupKFold(2))
    with config_context(enable_metadata_routing=routing):
        for leaf in (search, make_pipeline(StandardScaler(), search)):
            model = JointClassifier(TREE, {"top": GaussianNB(), "leaf": leaf}, cv=2)
            assert model.fit(X, Y, groups=np.arange(90) // 10).score(X, Y) > 0.6


@pytest.mark.parametrize(("labels", "present", "refused"), [(12, 12, True), (4, 3, True), (3, 3, False)])
def test_cross_val_predict_gives_the_right_probabilities_or_an_error(labels, present, refused):
    y = (np.arange(72) % present + labels - present).astype(str)
    model = plain(schema_of({"d": {"labels": list(map(str, range(labels)))}}, 'd != "2"'))
    if refused:
        with pytest.raises(jw.InputError, match="loop over the folds"):
            cross_val_predict(model, X[:72], y, cv=2, method="predict_proba")
    else:
        assert not cross_val_predict(model, X[:72], y, cv=2, method="predict_proba")[:, 2].any()
    assert "2" not in cross_val_predict(model, X[:72], y, cv=2)


ONE_TAG = {"tag": {"labels": ["a"], "over": ["token"]}}
MULTI = schema_of({"has": {"labels": ["a", "b"], "kind": "multi-label"}})


@pytest.mark.parametrize(
    ("model", "y", "message"),
    [
        (plain(), Y[:, 0], r"shaped \[example, 2\], with the columns 'top', 'leaf'"),
        (plain(), Y[:, ::-1], "unknown top label"),
        (plain(), Y[:5], "inconsistent numbers of samples"),
        (plain(), pd.DataFrame(Y, columns=["top", "leef"]), "no column 'leaf'"),
        (plain(), {"top": Y[:, 0]}, "no labels for 'leaf'"),
        (plain(), {"top": Y[:, 0], "leaf": Y[:5, 1]}, "differ in length"),
        (plain(), {"top": Y[:, 0], "leaf": [None] * 90}, "no label of leaf to train on"),
        (plain(classifiers={"top": GaussianNB()}), Y, "no classifier for 'leaf'"),
        (plain(classifiers=[("top", GaussianNB())]), Y, "a mapping of them by decision"),
        (plain(classifiers=SVC(decision_function_shape="ovo")), Y, "scores pairs of classes"),
        (plain(classifiers=FrozenEstimator(GaussianNB().fit(X, np.arange(90) % 2))), Y, "classes_ of the classifier"),
        (plain(MULTI, LinearRegression()), X[:, :2] > 0, "neither predict_proba nor decision_function"),
        (plain(MULTI), X[:, :2] > 0, "OneVsRestClassifier"),
        (plain(MULTI), np.full((90, 2), 2), "0 or 1, or False or True, not 2"),
        (plain(MULTI), {"has": [["a"], ["a", "b"]] * 45}, "ragged"),
        (plain(schema_of(ONE_TAG)), Y, "tag is over axes"),
        (plain(schema_of(TOP_AND_LEAF, factors={"pair": {"between": "top, leaf"}})), Y, "the factors 'pair'"),
        (plain(schema_of(TOP_AND_LEAF, 'given.wild or leaf == "cat"')), Y, "the facts 'wild'"),
        (plain(schema_of(TOP_AND_LEAF, 'leaf == "cat"', 'leaf == "oak"')), Y, "no labels keep all the hard rules"),
        (JointClassifier(TREE, GaussianNB(), cv=1), Y, "cv must be from 2"),
        (JointClassifier(TREE, GaussianNB(), cv=[(range(90), range(9))]), Y, "train on a row that it predicts"),
    ],
)
def test_what_does_not_fit_is_refused(model, y, message):
    with pytest.raises(ValueError, match=message):
        model.fit(X, y).predict(X)


def test_a_missing_scikit_learn_gives_the_install_command():
    code = "import sys; sys.modules['sklearn'] = None; import jointwise.sklearn"
    errors = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stderr
    assert 'pip install ".[sklearn]"' in errors.splitlines()[-1]


class LabelsFromY(JointClassifier):
    """Makes its schema from y, for the checks that expect a classifier's classes to be those that it was shown."""

    def fit(self, X, y):
        columns = np.asarray(y).reshape(len(y), -1).T
        self.schema = schema_of(
            {f"y{at}": {"labels": list(map(str, np.unique(each)))} for at, each in enumerate(columns)}
        )
        return super().fit(X, y)


NOT_APPLICABLE = {
    "check_complex_data": "a complex class is refused as a label that the schema lacks, not in the check's words",
    "check_classifiers_regression_target": "so is a continuous target",
    "check_array_api_input": "the engines take NumPy arrays, and the estimator claims no other",
}
# These expect as many classes, or as many outputs, as their own y has.
NEED_LABELS_FROM_Y = {
    "check_classifiers_classes",
    "check_classifiers_train",
    "check_classifier_multioutput",
    "check_estimator_sparse_array",
    "check_estimator_sparse_matrix",
}
EVERY_LABEL = schema_of({"y": {"labels": [*map(str, range(-1, 10)), "one", "two", "three"]}}, 'y != "9"')
CHECKS = [
    pytest.param(model, check, id=check.func.__name__)
    for kind in (JointClassifier, LabelsFromY)
    for model, check in estimator_checks_generator(kind(EVERY_LABEL, LogisticRegression(), cv=2))
    if check.func.__name__ not in NOT_APPLICABLE
    and (check.func.__name__ in NEED_LABELS_FROM_Y) == (kind is LabelsFromY)
]


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize(("model", "check"), CHECKS)
def test_scikit_learns_own_checks(model, check):
    # A fitted weighting counts an example once, whatever its weight.
    check(clone(model).set_params(weighting="log") if "weight_equivalence" in check.func.__name__ else model)
