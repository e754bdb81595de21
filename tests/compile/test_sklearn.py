"""`from_sklearn` computes what scikit-learn does: in the clear, captured and encrypted."""

import gc
import pickle
import re
import warnings
import weakref

import numpy as np
import pandas as pd
import pytest
import torch
from scipy import sparse
from sklearn import linear_model, svm
from sklearn.base import clone
from sklearn.datasets import load_breast_cancer, load_iris
from sklearn.decomposition import PCA
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression, Ridge, SGDClassifier, TweedieRegressor
from sklearn.model_selection import GridSearchCV
from sklearn.neural_network import MLPClassifier, MLPRegressor
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import MinMaxScaler, PolynomialFeatures, RobustScaler, StandardScaler

from ringloom import compile as fc
from ringloom.compile.frontend.sklearn.supported import converters
from ringloom.errors import ParameterError
from support.compiling import deployed
from support.processes import python

RANDOM = np.random.default_rng(0)
NAMES = ["age", "height", "weight", "pulse"]
X = RANDOM.normal(size=(90, 4)) * [1, 2, 0.5, 1] + [0, 1, -1, 2]
UNSEEN = 2 * RANDOM.normal(size=(7, 4))
SIGNALS = (X - X.mean(0)) @ RANDOM.normal(size=(4, 3)) + 0.3 * RANDOM.normal(size=(90, 3))
TARGETS = {
    "number": np.exp(0.2 * SIGNALS[:, 0]),
    "column": SIGNALS[:, :1] + 1,
    "numbers": SIGNALS + 1,
    "two classes": np.where(SIGNALS[:, 0] > 0.5, "yes", "no"),
    "three classes": np.array([-1, 4, 7])[SIGNALS.argmax(1)],
    "labels": (SIGNALS > 0).astype(int),
    "two labels": (SIGNALS[:, :2] > 0).astype(int),
    "nothing": None,
}
CLASSES = ("two classes", "three classes")
MULTI_OUTPUT = {"LinearRegression", "Ridge", "RidgeCV", "Lasso", "ElasticNet", "Lars"}


def fitted(estimator, target, rows=X):
    with warnings.catch_warnings(action="ignore"):  # of few iterations, and of deprecations
        return clone(estimator).fit(rows, TARGETS[target])


def variant(kind, **settings):
    """Return an estimator that fits quickly, with those of the settings that it has."""
    with warnings.catch_warnings(action="ignore"):
        estimator = kind()
    quick = {"random_state": 0, "max_iter": 30, "cv": 2, "Cs": 2, "hidden_layer_sizes": (5, 3)}
    wanted = quick | {"kernel": "linear", "decision_function_shape": "ovo"} | settings
    if "Lasso" in kind.__name__ or "Elastic" in kind.__name__ or "Quantile" in kind.__name__:
        wanted["alpha"] = 0.01  # the default leaves no coefficient
    if kind.__module__.startswith("sklearn.svm") or "Pursuit" in kind.__name__:
        del wanted["max_iter"]
    return estimator.set_params(**{k: v for k, v in wanted.items() if k in estimator.get_params()})


def targets_of(kind):
    name = kind.__name__
    if hasattr(kind, "transform"):
        return ["nothing"]
    if name in ("MLPClassifier", "RidgeClassifier", "RidgeClassifierCV"):
        return [*CLASSES, "labels", "two labels"]
    if hasattr(kind, "decision_function"):
        return CLASSES
    if name.startswith("MultiTask"):
        return ["column", "numbers"]
    return (
        ["number", "column", "numbers"] if name in {*MULTI_OUTPUT, "MLPRegressor"} else ["number"]
    )


def methods_of(estimator):
    scores = [name for name in ("predict_proba", "decision_function") if hasattr(estimator, name)]
    return scores or ["predict" if hasattr(estimator, "predict") else "transform"]


def check(estimator):
    """The default is the first method. Each agrees with scikit-learn, also once captured."""
    methods = methods_of(estimator)
    for given, method in zip([None, *methods[1:]], methods, strict=True):
        module, rows = fc.from_sklearn(estimator, given), torch.from_numpy(UNSEEN)
        expected = getattr(estimator, method)(UNSEEN)
        assert np.ptp(expected, axis=0).max() > 1e-4
        captured = fc.capture(module, inputs=[fc.encrypted(UNSEEN.shape, bound=10)])
        for found in (module(rows), fc.evaluate(captured, rows)):
            np.testing.assert_allclose(found.numpy(), expected, rtol=0, atol=1e-9, strict=True)
        if hasattr(module, "result_names_"):
            assert expected.shape == (len(UNSEEN), len(module.result_names_))


@pytest.mark.parametrize("kind", converters(), ids=lambda kind: kind.__name__)
def test_every_supported_class_agrees_with_scikit_learn(kind):
    for target in targets_of(kind):
        check(fitted(variant(kind), target))


@pytest.mark.parametrize(
    ("kind", "settings", "targets"),
    [
        *[
            (kind, {"activation": name}, [target])
            for kind, target in [(MLPClassifier, "three classes"), (MLPRegressor, "numbers")]
            for name in ("identity", "logistic", "tanh")
        ],
        (MLPRegressor, {"loss": "poisson"}, ["number"]),
        (MLPClassifier, {"hidden_layer_sizes": ()}, CLASSES),
        (LogisticRegression, {"fit_intercept": False}, CLASSES),
        (LogisticRegression, {"solver": "newton-cholesky"}, CLASSES),
        (LogisticRegression, {"solver": "liblinear", "intercept_scaling": 3}, ["two classes"]),
        (LogisticRegression, {"multi_class": "ovr"}, CLASSES),
        (LogisticRegression, {"multi_class": "multinomial"}, CLASSES),
        (SGDClassifier, {"loss": "log_loss", "alpha": 0.1, "average": True}, CLASSES),
        (SGDClassifier, {"loss": "modified_huber", "alpha": 1.0}, ["two classes"]),
        (TweedieRegressor, {"power": 1.5}, ["number"]),
        (TweedieRegressor, {"power": 0, "link": "log"}, ["number"]),
        (TweedieRegressor, {"power": 0, "link": "identity"}, ["number"]),
        (Ridge, {"fit_intercept": False}, ["number", "column", "numbers"]),
        (svm.LinearSVC, {"multi_class": "crammer_singer"}, CLASSES),
        (svm.SVC, {"decision_function_shape": "ovr"}, ["two classes"]),
        (StandardScaler, {"with_mean": False}, ["nothing"]),
        (StandardScaler, {"with_std": False}, ["nothing"]),
        (RobustScaler, {"with_centering": False, "unit_variance": True}, ["nothing"]),
        (RobustScaler, {"with_scaling": False}, ["nothing"]),
        (MinMaxScaler, {"clip": True, "feature_range": (-2, 3)}, ["nothing"]),
        (PCA, {"whiten": True, "n_components": 3}, ["nothing"]),
        (PCA, {"n_components": 1}, ["nothing"]),
    ],
    ids=lambda value: getattr(value, "__name__", str(value)),
)
def test_settings_that_change_the_formula_are_followed(kind, settings, targets):
    for target in targets:
        check(fitted(variant(kind, **settings), target))


@pytest.mark.parametrize(
    ("choice", "solver"), [("ovr", "lbfgs"), ("auto", "liblinear"), ("deprecated", "liblinear")]
)
def test_one_versus_rest_of_older_versions_normalizes_the_sigmoids(choice, solver):
    model = fitted(LogisticRegression(), "three classes")
    model.multi_class, model.solver = choice, solver
    sigmoids = 1 / (1 + np.exp(-model.decision_function(UNSEEN)))
    found = fc.from_sklearn(model)(torch.from_numpy(UNSEEN)).numpy()
    assert found == pytest.approx(sigmoids / sigmoids.sum(1, keepdims=True), abs=1e-12)


def test_a_multinomial_of_two_classes_in_older_versions_is_the_softmax_of_both_signs():
    model = fitted(LogisticRegression(), "two classes")
    model.multi_class = "multinomial"
    expected = torch.from_numpy(np.outer(model.decision_function(UNSEEN), [-1, 1])).softmax(-1)
    assert torch.allclose(fc.from_sklearn(model)(torch.from_numpy(UNSEEN)), expected, 0, 1e-12)


def test_sparse_coefficients_are_taken():
    for kind, target in [
        (LogisticRegression, "two classes"),
        (SGDClassifier, "three classes"),
        (linear_model.SGDRegressor, "number"),
    ]:
        check(fitted(variant(kind), target).sparsify())
    for kind, target in [(svm.SVC, "two classes"), (svm.SVC, "three classes"), (svm.SVR, "number")]:
        check(fitted(variant(kind), target, sparse.csr_matrix(X)))


def test_float32_fits_agree_on_float64_rows():
    steps = [StandardScaler(), MinMaxScaler(), RobustScaler(), PCA(3, whiten=True)]
    for last in (LogisticRegression(), variant(MLPClassifier)):
        check(fitted(make_pipeline(*steps, last), "three classes", X.astype(np.float32)))


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float32])
def test_rows_of_any_dtype_give_float64(dtype):
    model, rows = fitted(Ridge(), "numbers"), torch.from_numpy(UNSEEN).to(dtype)
    found = fc.from_sklearn(model)(rows)
    assert found.dtype == torch.float64
    assert found.numpy() == pytest.approx(model.predict(rows.double().numpy()), abs=1e-9)


def test_pipelines_nest_and_skip_passthrough():
    inner = Pipeline([("skip", None), ("scale", RobustScaler()), ("end", "passthrough")])
    head = make_pipeline(PCA(3), LogisticRegression())
    check(fitted(Pipeline([("a", "passthrough"), ("b", inner), ("c", head)]), "three classes"))
    check(fitted(inner, "nothing"))


def test_names_come_from_the_frame_the_classes_and_the_last_transformer():
    frame = pd.DataFrame(X, columns=NAMES)
    scale = make_pipeline("passthrough", StandardScaler(), MinMaxScaler())
    for estimator, target, names in [
        (scale, "nothing", NAMES),
        (make_pipeline(scale, PCA(2)), "nothing", ["pca0", "pca1"]),
        (make_pipeline(scale, LogisticRegression()), "two classes", ["no", "yes"]),
        (svm.LinearSVC(), "three classes", ["-1", "4", "7"]),
        (variant(svm.SVC), "three classes", ["-1 vs 4", "-1 vs 7", "4 vs 7"]),
        (svm.LinearSVC(), "two classes", []),
        (Ridge(), "numbers", []),
    ]:
        module = fc.from_sklearn(fitted(estimator, target, frame))
        assert list(module.feature_names_in_) == NAMES
        assert list(getattr(module, "result_names_", [])) == names
    assert not hasattr(fc.from_sklearn(fitted(Ridge(), "number")), "feature_names_in_")


def test_the_module_is_a_copy_in_eval_mode_that_keeps_no_estimator():
    model = fitted(make_pipeline(StandardScaler(), Ridge()), "numbers")
    module, expected = fc.from_sklearn(model), model.predict(UNSEEN)
    model[0].mean_[:], model[1].coef_[:] = 0, 0
    watched = [weakref.ref(item) for item in (model, model[0], model[1])]
    del model
    gc.collect()
    assert [reference() for reference in watched] == [None] * 3
    assert not any(layer.training for layer in module.modules())
    again = pickle.loads(pickle.dumps(module))
    assert again(torch.from_numpy(UNSEEN)).numpy() == pytest.approx(expected, abs=1e-9)
    assert again(torch.from_numpy(UNSEEN[2])).numpy() == pytest.approx(expected[2], abs=1e-9)


def test_another_number_of_features_is_refused_and_not_broadcast():
    with pytest.raises(ParameterError, match=r"fitted on 4 features.*shape \[3, 1\]"):
        fc.from_sklearn(fitted(StandardScaler(), "nothing"))(torch.zeros(3, 1))


class Renamed(StandardScaler):
    def describe(self):
        return "changes no result"


class Shifted(Ridge):
    def predict(self, rows):
        return super().predict(rows) + 1


class Sharpened(LogisticRegression):
    def decision_function(self, rows):
        return 2 * super().decision_function(rows)


class Reversed(Pipeline):
    def predict(self, rows):
        return -super().predict(rows)


def test_a_subclass_that_changes_no_result_is_taken():
    check(fitted(Renamed(), "nothing"))


@pytest.mark.parametrize(
    ("estimator", "target", "method", "cause"),
    [
        (RandomForestClassifier(2), "two classes", None, "RandomForestClassifier: it is not supp"),
        (
            make_pipeline(make_pipeline(PolynomialFeatures()), Ridge()),
            "number",
            None,
            "PolynomialFeatures in step 'pipeline__polynomialfeatures': it is not supported",
        ),
        (GridSearchCV(Ridge(), {"alpha": [1]}), "number", None, "Pass its best_estimator_"),
        (Shifted(), "number", None, "Shifted: it overrides `predict` of Ridge"),
        (Sharpened(), "two classes", None, "Sharpened: it overrides `decision_function`"),
        (Reversed([("a", Ridge())]), "number", None, "Reversed: it overrides `predict`"),
        (make_pipeline("passthrough"), "nothing", None, "computes nothing"),
        (svm.SVC(), "two classes", None, "SVC: its kernel is 'rbf'"),
        (svm.SVC(), "two classes", "predict", "SVC: its kernel is 'rbf'"),
        (svm.SVR(kernel="poly"), "number", None, "SVR: its kernel is 'poly'"),
        (svm.SVC(kernel="linear"), "three classes", None, 'decision_function_shape="ovo"'),
        (variant(svm.SVC, probability=True), "two classes", None, 'method="decision_function"'),
        (SGDClassifier("modified_huber"), "three classes", None, 'method="decision_function"'),
        (svm.LinearSVC(), "two classes", "predict_proba", "found 'predict_proba'"),
        (Ridge(), "number", "fit", r"methods \['predict'\], found 'fit'"),
    ],
)
def test_what_cannot_be_converted_is_refused_by_name(estimator, target, method, cause):
    with pytest.raises(ParameterError, match=cause):
        fc.from_sklearn(fitted(estimator, target), method)


def test_what_is_not_a_fitted_estimator_is_refused_by_name():
    half = make_pipeline(StandardScaler(), fitted(Ridge(), "number"))
    for estimator, cause in [
        (Ridge(), "Ridge: it is not fitted"),
        (half, "StandardScaler in step 'standardscaler': it is not fitted"),
        (torch.nn.Linear(2, 2), "Linear: it is not supported"),
    ]:
        with pytest.raises(ParameterError, match=cause):
            fc.from_sklearn(estimator)


@pytest.mark.parametrize("kind", [LogisticRegression, svm.LinearSVC, MLPClassifier])
@pytest.mark.parametrize("target", CLASSES)
def test_the_advice_for_predict_gives_the_labels(kind, target):
    model = fitted(variant(kind), target)
    with pytest.raises(ParameterError, match="`predict` needs comparisons") as refusal:
        fc.from_sklearn(model, "predict")
    method = re.search(r'method="(\w+)"', str(refusal.value))
    scores = fc.from_sklearn(model, method and method[1])(torch.from_numpy(X))
    formula = re.search(r"classes_\[.*?\]", str(refusal.value))[0]
    labels = eval(formula, {"classes_": model.classes_, "scores": scores})
    assert labels.tolist() == model.predict(X).tolist()


@pytest.mark.parametrize("kind", [LogisticRegression, MLPClassifier])
def test_two_classes_cost_one_sigmoid_of_one_number(kind):
    module = fc.from_sklearn(fitted(variant(kind, activation="identity"), "two classes"))
    captured = fc.capture(module, inputs=[fc.encrypted((1, 4))])
    applied = [node for node in captured.program.operations if node.name == "tensor.apply"]
    assert [node.results[0].type.axes for node in applied] == [(1, 1)]


def test_importing_ringloom_imports_neither_scikit_learn_nor_pandas():
    script = "import sys, ringloom.cli; print({'sklearn', 'pandas'} & set(sys.modules))"
    assert python("-c", script).stdout.strip() == "set()"


@pytest.mark.parametrize(
    ("load", "last"),
    [
        (load_breast_cancer, LogisticRegression()),
        (load_iris, make_pipeline(PCA(3, whiten=True), svm.LinearSVC())),
        (load_iris, variant(MLPRegressor, hidden_layer_sizes=(4,), activation="tanh")),
    ],
    ids=["logistic", "svm", "mlp"],
)
def test_a_pipeline_runs_on_an_encrypted_frame(load, last, backend):
    frame, target = load(return_X_y=True, as_frame=True)
    with warnings.catch_warnings(action="ignore"):
        model = make_pipeline(StandardScaler(), clone(last)).fit(frame, target)
    inputs = [fc.encrypted((None, frame.shape[1]), samples=frame)]
    compilation = fc.lower(fc.capture(fc.from_sklearn(model), inputs=inputs), precision_bits=8)
    rows = frame.iloc[::10]
    found = deployed(compilation, backend)(rows[rows.columns[::-1]]).numpy()
    expected = getattr(model, methods_of(model)[0])(rows)
    np.testing.assert_allclose(found, expected, rtol=0, atol=2**-8, strict=True)
