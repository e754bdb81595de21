"""Each refusal of capture gives advice, and a function that follows the advice is captured."""

import math

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional

from ringloom import compile as fc
from ringloom.compile.frontend.tracing import refusals
from ringloom.errors import CaptureError
from support.compiling import distance, uniform

SHAPE = (2, 4, 4)
X = fc.encrypted(SHAPE)
MASK = torch.tensor([1.0, 0, 0, 1], dtype=torch.float64)
TABLE = torch.arange(8, dtype=torch.float64).view(4, 2)


def blended(x):
    s = torch.sigmoid(1e6 * x.sum())
    return s * x + (1 - s) * -x


def assigned(x):
    x[0] = 0
    return x


def accumulated(x):
    total = torch.zeros(SHAPE, dtype=torch.float64)
    total += x
    return total


def trained(layer):
    layer.double()(uniform(*SHAPE))
    return layer.eval()


# What is refused, its advice, and a function that follows the advice and gives the same values.
REWRITES = [
    (lambda x: x if x.sum() > 0 else -x, "blend them with a steep sigmoid", blended),
    (lambda x: x * float(x.sum()), "Keep it as a tensor", lambda x: x * x.sum()),
    (
        lambda x: torch.DoubleTensor([x.sum(), x.mean()]),
        "torch.stack",
        lambda x: torch.stack([x.sum(), x.mean()]),
    ),
    (
        lambda x: torch.where(MASK == 1, x, x * x),
        r"m \* a \+ \(1 - m\) \* b",
        lambda x: MASK * x + (1 - MASK) * x * x,
    ),
    (lambda x: torch.maximum(*x), "with relu", lambda x: x[1] + torch.relu(x[0] - x[1])),
    (torch.abs, "with relu", lambda x: -x + torch.relu(2 * x)),
    (lambda x: x + torch.empty_like(x).zero_(), "zeros_like", lambda x: x + torch.zeros_like(x)),
    (
        lambda x: functional.pad(x, (1, 1), mode="circular"),
        "torch.cat and slices",
        lambda x: torch.cat([x[..., -1:], x, x[..., :1]], -1),
    ),
    (assigned, "torch.cat", lambda x: torch.cat([torch.zeros_like(x[:1]), x[1:]])),
    (accumulated, r"x = x \+ y", lambda x: torch.zeros(SHAPE, dtype=torch.float64) + x),
    (lambda x: x.prod(0), "sums, products", lambda x: x[0] * x[1]),
    (lambda x: 2**x, r"exp\(x \* log\(a\)\)", lambda x: torch.exp(x * math.log(2))),
    (
        lambda x: x ** torch.arange(1, 5),
        "each power by itself",
        lambda x: torch.stack([x[..., k] ** (k + 1) for k in range(4)], -1),
    ),
    (
        lambda x: (x / MASK).nan_to_num(0, 0, 0),
        r"torch.where\(d == 0, 0, 1 / d\)",
        lambda x: x * torch.where(MASK == 0, 0, 1 / MASK),
    ),
    (lambda x: np.tanh(x), "Use torch's", torch.tanh),
    (lambda x: x.view(torch.float64), r"\.to\(dtype\)", lambda x: x.to(torch.float64)),
    (
        lambda x: functional.adaptive_avg_pool3d(x[None], (2, 2, 2)),
        "AvgPool3d",
        lambda x: nn.AvgPool3d((1, 2, 2))(x[None]),
    ),
]

# The same, where the advice is to change the model.
REPLACEMENTS = [
    (nn.MaxPool1d(2), "average pooling", nn.AvgPool1d(2)),
    (nn.AdaptiveMaxPool2d(3), "average pooling", nn.AdaptiveAvgPool2d(3)),
    (nn.Dropout(), r"model.eval\(\)", nn.Dropout().eval()),
    (nn.Dropout1d(), r"model.eval\(\)", nn.Dropout1d().eval()),
    (nn.AlphaDropout(), r"model.eval\(\)", nn.AlphaDropout().eval()),
    (functional.dropout, "training=False", lambda x: functional.dropout(x, training=False)),
    (nn.RReLU().eval(), "relu in place of RReLU", nn.ReLU()),
    (nn.LayerNorm(4), "Use batch norm", trained(nn.BatchNorm1d(4))),
    (nn.GroupNorm(2, 4), "Use batch norm", trained(nn.BatchNorm1d(4))),
    (nn.BatchNorm1d(4), r"Call model.eval\(\)", trained(nn.BatchNorm1d(4))),
    (
        nn.InstanceNorm1d(4).eval(),
        "track_running_stats=True",
        trained(nn.InstanceNorm1d(4, affine=True, track_running_stats=True)),
    ),
    (
        nn.BatchNorm1d(4, track_running_stats=False).eval(),
        "track_running_stats=True",
        trained(nn.BatchNorm1d(4)),
    ),
    (nn.Upsample(8, mode="linear"), 'mode="nearest"', nn.Upsample(8, mode="nearest")),
    (
        nn.ConvTranspose1d(4, 2, 2, 2),
        "nn.Upsample and then a convolution",
        nn.Sequential(nn.Upsample(scale_factor=2), nn.Conv1d(4, 2, 1)).double(),
    ),
    (lambda x: x.sum().var(), "correction=0", lambda x: x.sum().var(correction=0)),
    (lambda x: x.sum().var(0), "correction=0", lambda x: x.sum().var(0, correction=0)),
    (lambda x: x[:1].var(0), "more elements", lambda x: x.var(0)),
    (lambda x: torch.tensor([x[0], x[1]]), "torch.stack", lambda x: torch.stack([x[0], x[1]])),
    (lambda x: TABLE[x.long()], "one_hot @ table", lambda one_hot: one_hot @ TABLE),
    (lambda x: TABLE[x], "one_hot @ table", lambda one_hot: one_hot @ TABLE),
    (nn.Embedding(4, 2), "one_hot @ table", lambda one_hot: one_hot @ TABLE),
]


def refuse(function, advice, inputs=(X,)):
    with pytest.raises(CaptureError, match=advice):
        fc.capture(function, inputs=inputs)


def evaluated(function, *tensors, inputs=(X,)):
    return fc.evaluate(fc.capture(function, inputs=inputs), *tensors)


@pytest.fixture
def x():
    torch.manual_seed(0)
    return uniform(*SHAPE)


@pytest.mark.parametrize(("refused", "advice", "advised"), REWRITES)
@pytest.mark.filterwarnings("ignore:__array_wrap__")
def test_an_advised_rewrite_gives_the_same_values(refused, advice, advised, x):
    refuse(refused, advice)
    assert distance(evaluated(advised, x), refused(x.clone())) < 1e-12


@pytest.mark.parametrize(("refused", "advice", "advised"), REPLACEMENTS)
def test_an_advised_replacement_is_captured(refused, advice, advised, x):
    refuse(refused, advice)
    assert distance(evaluated(advised, x), advised(x)) < 1e-12


@pytest.mark.parametrize(
    "last",
    [
        *(torch.sqrt, torch.log, torch.sin, torch.argmax, torch.reciprocal, torch.Tensor.long),
        *(nn.Softmax(0), lambda y: y**0.5, lambda y: y.div(2, rounding_mode="floor")),
    ],
)
def test_a_last_step_is_applied_after_decrypting(last, x):
    refuse(lambda x: last(x * x + 1), "after decrypting")
    assert torch.allclose(last(evaluated(lambda x: x * x + 1, x)), last(x * x + 1))


@pytest.mark.parametrize(
    "prepare",
    [
        *(torch.sqrt, torch.abs, torch.Tensor.long, lambda w: w**0.5, lambda w: w > 1),
        *(lambda w: TABLE[w.long(), 0], lambda w: w * w[0].item(), lambda w: w.softmax(0)),
    ],
)
def test_a_function_of_a_public_input_is_computed_before_the_run_or_fixed(prepare, x):
    def function(x, w):
        return x * prepare(w)

    w, inputs = torch.tensor([0.0, 1, 2, 3], dtype=torch.float64), [X, fc.message(4, bound=9)]
    refuse(function, "public input.* before the run.* fc.message.* fc.static", inputs)
    assert distance(evaluated(torch.mul, x, prepare(w), inputs=inputs), function(x, w)) < 1e-12
    assert distance(evaluated(function, x, inputs=[X, fc.static(w)]), function(x, w)) < 1e-12


@pytest.mark.parametrize(
    "function",
    [lambda x, w: x ** w[0], lambda x, w: functional.batch_norm(x, MASK, w)],
    ids=["exponent", "variance"],
)
def test_what_must_be_fixed_is_described_as_static(function, x):
    w = MASK + 2
    refuse(function, "fc.static", [X, fc.message(4)])
    assert distance(evaluated(function, x, inputs=[X, fc.static(w)]), function(x, w)) < 1e-12


def test_a_divisor_is_given_as_its_reciprocal(x):
    refuse(torch.div, "reciprocal as an input", [X, X])
    assert distance(evaluated(torch.mul, x, 1 / (x + 2), inputs=[X, X]), x / (x + 2)) < 1e-12


def test_each_operator_that_has_advice_exists():
    names = {name for family in refusals._ALTERNATIVES for name in family.split()}
    spellings = ("{}", "{}_", "{}2d")
    assert [
        name
        for name in names
        if not any(hasattr(torch.ops.aten, s.format(name)) for s in spellings)
    ] == []
