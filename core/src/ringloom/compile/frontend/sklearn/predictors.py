"""The converters for regressors and classifiers.

A converter takes a fitted model and the name of one of its methods, and returns the layers that
compute that method. It reads only the model's public attributes.
"""

import itertools
from collections.abc import Callable
from typing import Any

from torch import nn

from ringloom.compile.frontend.sklearn.layers import (
    Affine,
    BothClasses,
    Exp,
    OnlyColumn,
    Rescale,
    Shares,
    copied,
)
from ringloom.errors import ParameterError

_ACTIVATIONS: dict[str, Callable[[], nn.Module]] = {
    "identity": nn.Identity,
    "logistic": nn.Sigmoid,
    "tanh": nn.Tanh,
    "relu": nn.ReLU,
    "exp": Exp,
    "softmax": lambda: nn.Softmax(dim=-1),
}
_USE_SCORES = 'Pass method="decision_function" for its scores'


def linear_regressor(model: Any, method: str) -> list[nn.Module]:
    """Convert a model that predicts `x @ coef_.T + intercept_`."""
    return [Affine(model.coef_, model.intercept_)]


def single_output_regressor(model: Any, method: str) -> list[nn.Module]:
    """Convert a linear model that predicts one number per row, even if `coef_` is a matrix."""
    return [Affine(copied(model.coef_).flatten().numpy(), model.intercept_)]


def generalized_linear_regressor(model: Any, method: str) -> list[nn.Module]:
    """Convert a linear model whose link function is the identity or the logarithm."""
    link = getattr(model, "link", "log")  # Only TweedieRegressor has a choice of link function.
    is_identity = link == "identity" or (link == "auto" and model.power <= 0)
    return linear_regressor(model, method) + ([] if is_identity else [Exp()])


def linear_classifier(model: Any, method: str) -> list[nn.Module]:
    """Return the layers that compute a linear classifier's scores.

    There is a score for each class, or for each pair of classes in an `SVC` or `NuSVC`. A model of
    two classes has a lone score, which is positive for the second class. As in scikit-learn, that
    score has no axis of its own. For `predict_proba` it keeps an axis of size 1, which the later
    layers need.
    """
    weight = copied(model.coef_).reshape(-1, model.n_features_in_)
    scores = Affine(weight.numpy(), model.intercept_)
    return [scores, OnlyColumn()] if len(weight) == 1 and method != "predict_proba" else [scores]


def logistic_classifier(model: Any, method: str) -> list[nn.Module]:
    """Convert a logistic regression, which may be one-versus-rest or multinomial."""
    scores = linear_classifier(model, method)
    if method != "predict_proba":
        return scores
    if _is_one_versus_rest(model):
        return [*scores, nn.Sigmoid(), _normalization(model)]
    if len(model.classes_) == 2:
        # For the score d, the second entry of softmax([-d, d]) equals sigmoid(2 d).
        return [*scores, Rescale(factor=2.0), nn.Sigmoid(), BothClasses()]
    return [*scores, nn.Softmax(dim=-1)]


def gradient_descent_classifier(model: Any, method: str) -> list[nn.Module]:
    """Convert an `SGDClassifier`, which has probabilities for the log and modified Huber losses."""
    scores = linear_classifier(model, method)
    if method != "predict_proba":
        return scores
    if model.loss == "log_loss":
        return [*scores, nn.Sigmoid(), _normalization(model)]
    if len(model.classes_) > 2:
        raise ParameterError(
            f"with loss={model.loss!r} and more than two classes, its probabilities jump where "
            f"all scores are below -1, and no polynomial follows a jump. {_USE_SCORES}"
        )
    return [*scores, nn.Hardtanh(), Rescale(centre=-1.0, factor=0.5), BothClasses()]


def support_vector_regressor(model: Any, method: str) -> list[nn.Module]:
    """Convert an `SVR` or `NuSVR`, which must have a linear kernel."""
    _check_kernel(model)
    return single_output_regressor(model, method)


def support_vector_classifier(model: Any, method: str) -> list[nn.Module]:
    """Convert the scores of an `SVC` or `NuSVC`, which must have a linear kernel."""
    _check_kernel(model)
    if method == "predict_proba":
        raise ParameterError(
            f"its probabilities come from an iteration that branches on the data. {_USE_SCORES}"
        )
    if len(model.classes_) > 2 and model.decision_function_shape != "ovo":
        raise ParameterError(
            "with more than two classes its scores count votes, which needs comparisons. Set "
            'decision_function_shape="ovo" for a score for each pair of classes, and count the '
            "votes after decrypting, or fit a LinearSVC"
        )
    return linear_classifier(model, method)


def multilayer_perceptron(model: Any, method: str) -> list[nn.Module]:
    """Convert an `MLPRegressor` or an `MLPClassifier`."""
    activations = [model.activation] * (len(model.coefs_) - 1) + [model.out_activation_]
    layers: list[nn.Module] = []
    for weight, bias, name in zip(model.coefs_, model.intercepts_, activations, strict=True):
        if name not in _ACTIVATIONS:
            raise ParameterError(f"its activation {name!r} is none of {list(_ACTIVATIONS)}")
        layers += [Affine(weight.T, bias), _ACTIVATIONS[name]()]
    if model.n_outputs_ == 1:
        layers.append(BothClasses() if method == "predict_proba" else OnlyColumn())
    return layers


def score_names(model: Any, method: str) -> list[str]:
    """Return the names of the columns that a classifier's `method` gives.

    The list is empty if `method` is `decision_function` and gives only one score per row.
    """
    labels = list(map(str, model.classes_))
    if method == "decision_function" and has_one_score(model):
        return []
    if scores_pairs(model):
        return [f"{first} vs {second}" for first, second in itertools.combinations(labels, 2)]
    return labels


def has_one_score(model: Any) -> bool:
    """Tell whether a classifier has a single score per row, as is usual with two classes."""
    if hasattr(model, "n_outputs_"):
        return bool(model.n_outputs_ == 1)
    return copied(model.coef_).numel() == int(model.n_features_in_)


def scores_pairs(model: Any) -> bool:
    """Tell whether a classifier has a score for each pair of classes, as a multi-class SVC has."""
    return hasattr(model, "decision_function_shape") and len(model.classes_) > 2


def _normalization(model: Any) -> nn.Module:
    """Return the layer that turns one-versus-rest probabilities into a row that sums to 1."""
    return BothClasses() if len(model.classes_) == 2 else Shares()


def _is_one_versus_rest(model: Any) -> bool:
    """Tell whether a logistic regression takes a sigmoid of each score, and not a softmax.

    That holds for two classes. Before scikit-learn 1.8, it also depends on the `multi_class` option
    and on the solver.
    """
    import sklearn

    choice = getattr(model, "multi_class", None)
    if choice in ("ovr", "multinomial"):
        return bool(choice == "ovr")
    solvers = ["liblinear"] if choice else []
    if sklearn.__version__.startswith(("1.4.", "1.5.")):
        solvers.append("newton-cholesky")
    return len(model.classes_) == 2 or model.solver in solvers


def _check_kernel(model: Any) -> None:
    if model.kernel != "linear":
        raise ParameterError(f'its kernel is {model.kernel!r}. Fit it with kernel="linear"')
