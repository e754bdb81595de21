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
STATE = torch.zeros(SHAPE, dtype=torch.float64)
TABLE = torch.arange(8, dtype=torch.float64).view(4, 2)


def blended(x):
    s = torch.sigmoid(1e6 * x.sum())
    return s * x + (1 - s) * -x


def steep(x):
    return torch.sigmoid(1e6 * x)


def in_a_global(x):
    STATE.copy_(x)
    return STATE * x


def in_a_clone(x):
    state = STATE.clone()
    state.copy_(x)
    return state * x


def replaced(x):
    x[:] = x * x
    return x


def masked(x, value=-math.inf):
    return x.masked_fill(MASK == 0, value)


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
    (lambda x: torch.where(x > 0, x, -x), "steep sigmoid", lambda x: (2 * steep(x) - 1) * x),
    (nn.Threshold(0, 2), "steep sigmoid", lambda x: steep(x) * x + (1 - steep(x)) * 2),
    (lambda x: x.topk(1).values, "use amax", lambda x: x.amax(-1, keepdim=True)),
    (lambda x: x.gather(0, x.max(0, True)[1]), "only its values", lambda x: x.max(0, True)[0]),
    (lambda x: x.set_(x * x), r"x\[:\] = y", replaced),
    (lambda x: x.as_strided((2, 4), (16, 1)), "Use slices", lambda x: x[:, 0]),
    (in_a_global, r"clone\(\) it first", in_a_clone),
    (
        lambda x: x[0, :2, :2].det(),
        "sums, products",
        lambda x: x[0, 0, 0] * x[0, 1, 1] - x[0, 0, 1] * x[0, 1, 0],
    ),
    (lambda x: (x + 2) ** x, r"exp\(y \* log\(x\)\)", lambda x: torch.exp(x * (x + 2).log())),
    (lambda x: masked(x).amax(-1), "finite value", lambda x: masked(x, -2).amax(-1)),
    (lambda x: masked(x).exp(), "ones and zeros", lambda x: x.exp() * MASK),
    (
        lambda x: masked(x).exp() / masked(x).exp().sum(-1, keepdim=True),
        "Use torch.softmax",
        lambda x: masked(x).softmax(-1),
    ),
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
]

# The same, where the advice is to change the model.
REPLACEMENTS = [
    (nn.Dropout(), r"model.eval\(\)", nn.Dropout().eval()),
    (nn.Dropout1d(), r"model.eval\(\)", nn.Dropout1d().eval()),
    (nn.AlphaDropout(), r"model.eval\(\)", nn.AlphaDropout().eval()),
    (functional.dropout, "training=False", lambda x: functional.dropout(x, training=False)),
    (nn.RReLU(), r"model.eval\(\)", nn.RReLU().eval()),
    (nn.Softplus(threshold=1), "threshold at 20", nn.Softplus()),
    (nn.CELU(-1), "Use ELU", nn.ELU(-1)),
    (nn.MaxPool1d(2, 1, 1, 5), "less padding", nn.MaxPool1d(2, 1, 0, 3)),
    (nn.BatchNorm1d(4), r"Call model.eval\(\)", trained(nn.BatchNorm1d(4))),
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
        *(torch.argmax, torch.argsort, torch.floor, torch.round, torch.lgamma, torch.Tensor.long),
        *(lambda y: y.min(0).indices, lambda y: y.div(2, rounding_mode="floor"), lambda y: y % 1),
        lambda y: 0**y,
    ],
)
def test_a_last_step_is_applied_after_decrypting(last, x):
    refuse(lambda x: last(x * x + 1), "after decrypting")
    assert torch.allclose(last(evaluated(lambda x: x * x + 1, x)), last(x * x + 1))


@pytest.mark.parametrize(
    "prepare",
    [
        *(torch.round, torch.argsort, lambda w: w // 2, lambda w: w * w[0].item()),
        lambda w: w if w.all() else -w,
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
    [lambda x, w: x ** w[0], lambda x, w: x[0, 0].gather(0, w.long())],
    ids=["exponent", "indices"],
)
def test_what_must_be_fixed_is_described_as_static(function, x):
    w = MASK + 2
    refuse(function, "fc.static", [X, fc.message(4)])
    assert distance(evaluated(function, x, inputs=[X, fc.static(w)]), function(x, w)) < 1e-12


# What is refused of a public input of zeros and ones, its advice, and the advised function.
PUBLIC_REWRITES = [
    (lambda x, m: x * ~m, r"mask.bool\(\)", lambda x, m: x * ~m.bool()),
    (lambda x, m: x * m.byte(), r"\.long\(\)", lambda x, m: x * m.long()),
    (lambda x, m: x[..., m].sum(-1), "torch.where", lambda x, m: x.where(m, 0).sum(-1)),
    (
        lambda x, m: x[..., m.bool()].sum(-1),
        "masked_fill",
        lambda x, m: x.masked_fill(m == 0, 0).sum(-1),
    ),
    (
        lambda x, m: x[0, m.long(), m.long()],
        "one-hot form",
        lambda x, m: functional.one_hot(m.long(), 4).double() @ x[0].diagonal(),
    ),
    (
        lambda x, m: x[..., :2] * functional.one_hot(m.long()),
        "num_classes",
        lambda x, m: x[..., :2] * functional.one_hot(m.long(), 2),
    ),
    (
        lambda x, m: functional.scaled_dot_product_attention(x, x, x, m[None]),
        r"mask.bool\(\)",
        lambda x, m: functional.scaled_dot_product_attention(x, x, x, m[None].bool()),
    ),
]


@pytest.mark.parametrize(("refused", "advice", "advised"), PUBLIC_REWRITES)
def test_an_advised_use_of_a_mask_gives_the_same_values(refused, advice, advised, x):
    inputs = [X, fc.message(4, bound=(0, 1))]
    refuse(refused, advice, inputs)
    assert distance(evaluated(advised, x, MASK, inputs=inputs), refused(x, MASK.bool())) < 1e-12


def test_positions_that_could_be_a_mask_are_cast(x):
    inputs = [X, fc.message(4, bound=(0, 1))]
    refuse(lambda x, ids: x[ids], r"ids.long\(\)", inputs)
    assert (
        distance(evaluated(lambda x, ids: x[ids.long()], x, MASK, inputs=inputs), x[MASK.long()])
        < 1e-12
    )


def test_noise_is_given_as_an_input(x):
    refuse(lambda x: x + torch.randn_like(x), "noise as an fc.message input")
    noise = uniform(*SHAPE)
    assert distance(evaluated(torch.add, x, noise, inputs=[X, fc.message(SHAPE)]), x + noise) == 0


def test_each_operator_that_has_advice_exists():
    families = [*refusals._ENCRYPTED_ADVICE, *refusals._STRUCTURAL_ADVICE]
    names = {name for family in families for name in family.split()}
    spellings = ("{}", "{}_")
    assert [
        name
        for name in names
        if not any(hasattr(torch.ops.aten, s.format(name)) for s in spellings)
    ] == []
