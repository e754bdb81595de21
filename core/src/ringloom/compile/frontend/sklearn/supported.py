"""The scikit-learn classes that can be converted, each with the function that makes its layers."""

import importlib
from collections.abc import Callable
from typing import Any

from torch import nn

from ringloom.compile.frontend.sklearn import predictors, transformers

# A converter takes a fitted estimator and a method's name, and returns the layers that compute it.
Converter = Callable[[Any, str], list[nn.Module]]

# The error for an unsupported estimator lists the supported ones in these words.
SUMMARY = (
    "linear and logistic models, linear SVMs, MLPs, StandardScaler, MinMaxScaler, RobustScaler, "
    "PCA, and Pipelines of these"
)

# Each entry has a subpackage of scikit-learn, a converter, and the space-separated names of the
# classes in that subpackage that the converter handles.
_CLASSES: list[tuple[str, Converter, str]] = [
    (
        "linear_model",
        predictors.linear_regressor,
        "LinearRegression Ridge RidgeCV Lasso LassoCV ElasticNet ElasticNetCV MultiTaskLasso "
        "MultiTaskLassoCV MultiTaskElasticNet MultiTaskElasticNetCV Lars LarsCV LassoLars "
        "LassoLarsCV LassoLarsIC OrthogonalMatchingPursuit OrthogonalMatchingPursuitCV "
        "BayesianRidge ARDRegression HuberRegressor QuantileRegressor TheilSenRegressor",
    ),
    ("linear_model", predictors.single_output_regressor, "SGDRegressor PassiveAggressiveRegressor"),
    (
        "linear_model",
        predictors.generalized_linear_regressor,
        "PoissonRegressor GammaRegressor TweedieRegressor",
    ),
    (
        "linear_model",
        predictors.linear_classifier,
        "RidgeClassifier RidgeClassifierCV Perceptron PassiveAggressiveClassifier",
    ),
    ("linear_model", predictors.logistic_classifier, "LogisticRegression LogisticRegressionCV"),
    ("linear_model", predictors.gradient_descent_classifier, "SGDClassifier"),
    ("svm", predictors.linear_regressor, "LinearSVR"),
    ("svm", predictors.linear_classifier, "LinearSVC"),
    ("svm", predictors.support_vector_regressor, "SVR NuSVR"),
    ("svm", predictors.support_vector_classifier, "SVC NuSVC"),
    ("neural_network", predictors.multilayer_perceptron, "MLPRegressor MLPClassifier"),
    ("preprocessing", transformers.standard_scaler, "StandardScaler"),
    ("preprocessing", transformers.min_max_scaler, "MinMaxScaler"),
    ("preprocessing", transformers.robust_scaler, "RobustScaler"),
    ("decomposition", transformers.principal_components, "PCA"),
]


def converters() -> dict[type, Converter]:
    """Return the converter of each supported class that the installed scikit-learn has."""
    found: dict[type, Converter] = {}
    for package, converter, names in _CLASSES:
        module = importlib.import_module(f"sklearn.{package}")
        found |= {getattr(module, n): converter for n in names.split() if hasattr(module, n)}
    return found
