"""`fc.from_sklearn`, which checks each step of an estimator or Pipeline and joins their layers."""

import importlib.util
import inspect
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from torch import nn

from ringloom.compile.frontend.sklearn.layers import EstimatorModule
from ringloom.compile.frontend.sklearn.predictors import has_one_score, score_names, scores_pairs
from ringloom.compile.frontend.sklearn.supported import SUMMARY, Converter, converters
from ringloom.errors import ParameterError

# The methods that can be converted. The default is the first of these that an estimator has.
_METHODS = ("predict_proba", "decision_function", "predict", "transform")
# This matches the names of the methods above, and of the private methods that they compute with.
_COMPUTING_METHOD = re.compile(
    r"_?(?:predict|transform|forward|linear_pred|(?:\w+_)?decision_func)\w*"
)


@dataclass(frozen=True)
class _Step:
    """One fitted estimator that is not a Pipeline, with the converter for its class.

    `title` names it in errors, as in `PCA in step 'reduce'`.
    """

    estimator: Any
    converter: Converter
    title: str

    def layers(self, method: str) -> list[nn.Module]:
        """Return the layers that compute this method of the estimator."""
        available = [name for name in _METHODS if hasattr(self.estimator, name)]
        if method not in available:
            raise _refusal(self.title, f"expected one of its methods {available}, found {method!r}")
        try:
            return self.converter(self.estimator, method)
        except ParameterError as error:
            raise _refusal(self.title, str(error)) from None


def from_sklearn(estimator: Any, method: str | None = None) -> nn.Module:
    """Return a PyTorch module that computes `method` of a fitted scikit-learn estimator.

    `estimator` is a linear or logistic model, a linear SVM, an MLP, a scaler, a PCA, or a Pipeline
    of those. Any other estimator raises a `ParameterError`. The module holds a copy of the weights,
    takes a tensor of shape `[..., features]`, computes in float64, and can be passed to `capture`.

    `method` names the estimator's method. The default is `predict` for a regressor, `transform` for
    a transformer, and `predict_proba` for a classifier, or `decision_function` if it has no
    probabilities. A classifier's `predict` is refused, since choosing a label needs comparisons.
    """
    if importlib.util.find_spec("sklearn") is None:
        raise ParameterError("from_sklearn needs scikit-learn: run pip install scikit-learn")
    steps = list(_steps(estimator, "", converters()))
    if not steps:
        raise _refusal("Pipeline", "all its steps are 'passthrough', so it computes nothing")
    last = steps[-1]
    if method is None:
        method = next(name for name in _METHODS if hasattr(last.estimator, name))
    if method == "predict" and hasattr(last.estimator, "classes_"):
        raise _refusal(last.title, f"`predict` needs comparisons. {_label_advice(last)}")
    layers = [layer for step in steps[:-1] for layer in step.layers("transform")]
    first = steps[0].estimator
    module = EstimatorModule(layers + last.layers(method), int(first.n_features_in_))
    if hasattr(first, "feature_names_in_"):
        module.feature_names_in_ = tuple(map(str, first.feature_names_in_))
    if names := _result_names(steps, method):
        module.result_names_ = tuple(names)
    return module.eval()


def _steps(estimator: Any, path: str, known: dict[type, Converter]) -> Iterator[_Step]:
    """Check and yield each step of an estimator in order, looking into nested Pipelines.

    `path` is the estimator's path within its Pipelines, spelled as for `set_params`, such as
    `outer__inner`. `known` has the converter of each supported class.
    """
    from sklearn.exceptions import NotFittedError
    from sklearn.pipeline import Pipeline
    from sklearn.utils.validation import check_is_fitted

    kind = type(estimator)
    title = f"{kind.__name__} in step {path!r}" if path else kind.__name__
    base = next((x for x in kind.__mro__ if x in known or x is Pipeline), None)
    if base is None:
        remedy = "Pass its best_estimator_" if hasattr(estimator, "best_estimator_") else ""
        raise _refusal(title, f"it is not supported. {remedy or f'Fit one of the {SUMMARY}'}")
    if changed := _overridden(estimator, base):
        raise _refusal(
            title,
            f"it overrides `{changed}` of {base.__name__}, so its results may differ. Fit a plain "
            f"{base.__name__}, and write the rest in PyTorch",
        )
    if base is Pipeline:
        for name, step in estimator.steps:
            if step is not None and step != "passthrough":
                yield from _steps(step, f"{path}__{name}" if path else name, known)
        return
    try:
        check_is_fitted(estimator, "n_features_in_")
    except NotFittedError:
        raise _refusal(title, "it is not fitted. Call its `fit` first") from None
    yield _Step(estimator, known[base], title)


def _overridden(estimator: Any, base: type) -> str | None:
    """Return the name of a result-computing method of `base` that `estimator` overrides, if any."""
    for name in filter(_COMPUTING_METHOD.fullmatch, dir(base)):
        is_method = inspect.isroutine(own := inspect.getattr_static(base, name))
        if is_method and inspect.getattr_static(estimator, name) is not own:
            return name
    return None


def _result_names(steps: list[_Step], method: str) -> list[str]:
    """Return the names of the result's columns. The result of `predict` has no names."""
    if method == "predict":
        return []
    if method != "transform":
        return score_names(steps[-1].estimator, method)
    names: Any = None
    for step in steps:
        has_own_names = hasattr(step.estimator, "feature_names_in_")
        names = step.estimator.get_feature_names_out(None if has_own_names else names)
    return list(map(str, names))


def _label_advice(step: _Step) -> str:
    """Return advice on how to get a classifier's labels from its decrypted scores."""
    model = step.estimator
    if hasattr(model, "decision_function"):
        # This raises an error if the scores cannot be converted either, so the advice is not given.
        step.layers("decision_function")
        start = 'Pass method="decision_function", and after decrypting'
        if scores_pairs(model):
            return f"{start} count votes: a positive score votes for the first class of its pair"
        if has_one_score(model):
            return f"{start} take classes_[(scores.numpy() > 0).astype(int)]"
        several_labels = "scores > 0"
    else:
        start, several_labels = "Leave out `method`, and after decrypting", "scores > 0.5"
    return (
        f"{start} take classes_[scores.numpy().argmax(-1)], or {several_labels} if a row can have "
        "several labels"
    )


def _refusal(title: str, reason: str) -> ParameterError:
    return ParameterError(f"from_sklearn cannot convert {title}: {reason}")
