"""Options and spellings beyond the manual's table give what PyTorch gives, in the clear."""

import itertools
import math

import pytest
import torch
from torch import nn
from torch.nn import functional

from ringloom import compile as fc
from ringloom.errors import CaptureError, MaterialError
from ringloom.ir.structure import leaves, map_leaves
from support.compiling import distance, uniform


def check(function, *arguments):
    inputs = map_leaves(lambda x: fc.encrypted(x.shape), list(arguments))
    captured = fc.capture(function, inputs=inputs)
    assert distance(fc.evaluate(captured, *leaves(arguments)), function(*arguments)) < 1e-12
    return captured


def series(captured):
    """Return the functions that a result depends on."""
    live = fc.passes.RemoveDeadCode()(captured)[0].program.operations
    return sorted(node.attributes["function"] for node in live if node.name == "tensor.apply")


SPELLINGS = {
    "addcdiv": lambda x: torch.addcdiv(x, x, x + 2, value=3),
    "addr": lambda x: torch.addr(x, x[:, 0], x[0]),
    "aminmax": lambda x: tuple(x.aminmax(dim=1)),
    "std_mean": lambda x: torch.std_mean(x, 1),
    "block_diag": lambda x: torch.block_diag(x, x.T),
    "index_fill": lambda x: x.index_fill(1, torch.tensor([0, 2]), 3),
    "p-norms": lambda x: (x.norm(1), x.norm(3, 1), x.norm(math.inf, 0)),
    "cdist": lambda x: torch.cdist(x, x + 1, 1),
    "inverse functions": lambda x: x.asin() + 2 * x.acos() + x.atanh() + x.erfinv(),
    "tan, erfc and exp2": lambda x: x.tan() + x.erfc() + x.exp2(),
    "logit and hypot": lambda x: (x.sigmoid().logit(), x.logit(0.1), x.hypot(x + 1)),
    "ELU": lambda x: functional.elu(x, 0.3),
    "tensor bounds": lambda x: x.clamp(x[0], x[1]),
    "crossed bounds": lambda x: x.clamp(0.5, -0.5),
    "infinite bounds": lambda x: x.clamp(-math.inf, 0.3) + x.clamp(0.1, math.inf),
    "cross_entropy": lambda x: functional.cross_entropy(x, torch.tensor([0, 3, 1])),
    "smooth_l1_loss": lambda x: functional.smooth_l1_loss(x, -x, reduction="none", beta=0.4),
    "a large eps": lambda x: functional.normalize(x, eps=1.2) + functional.normalize(x, 1, 0, 1.5),
    "a fixed vector": lambda x: torch.cosine_similarity(x, torch.eye(3, 4).triu(2)),
    "long running sums": lambda x: x.repeat(1, 1100).cumsum(1) / 1000,
    "odd products": lambda x: (x.prod(0), x.flatten()[:11].cumprod(0)),
    "vmap of a constant": lambda x: x * torch.vmap(torch.neg)(torch.ones(4)),
}


@pytest.mark.parametrize("name", SPELLINGS)
def test_a_spelling_agrees_with_torch(name):
    check(SPELLINGS[name], uniform(3, 4))


@pytest.mark.parametrize(
    ("function", "expected"),
    [
        (functional.normalize, ["rsqrt"]),
        (lambda x: x / x.norm(dim=1, keepdim=True), ["rsqrt"]),
        (lambda x: x / x.std(), ["rsqrt"]),
        (torch.corrcoef, ["rsqrt"]),
        (functional.mish, ["mish"]),
        (functional.logsigmoid, ["softplus"]),
        (functional.celu, ["elu"]),
        (torch.amax, ["relu"] * 4),
    ],
)
def test_an_operator_takes_no_more_series_than_it_needs(function, expected):
    assert series(check(function, uniform(3, 4))) == expected


def test_max_pooling_agrees_with_torch_for_each_option():
    x = uniform(2, 7, 8) - 2  # negative, so that a padding of zeros would show
    for options in itertools.product((2, 3), (1, 2, 3), (0, 1), (1, 2), (False, True)):
        check(lambda x, options=options: functional.max_pool2d(x, *options), x)
    for size in (1, 3, (5, None), 9):
        check(nn.AdaptiveMaxPool2d(size), x)


@pytest.mark.parametrize("kind", [nn.RNN, nn.GRU, nn.LSTM])
@pytest.mark.parametrize("has_state", [False, True])
def test_a_float32_recurrent_layer_is_captured_from_a_closure(kind, has_state):
    layer = kind(3, 2, num_layers=2, batch_first=True, bidirectional=True).eval()
    state = (uniform(4, 2, 2), uniform(4, 2, 2)) if kind is nn.LSTM else uniform(4, 2, 2)
    arguments = [uniform(2, 3, 3), state][: 1 + has_state]
    inputs = map_leaves(lambda x: fc.encrypted(x.shape), arguments)
    captured = fc.capture(lambda *given: layer(*given), inputs=inputs)
    assert distance(fc.evaluate(captured, *leaves(arguments)), layer.double()(*arguments)) < 1e-12


@pytest.mark.parametrize("kind", [nn.RNNCell, nn.GRUCell, nn.LSTMCell])
def test_a_cell_runs_in_a_loop_from_no_state(kind):
    cell = kind(3, 2).double()
    check(lambda x: cell(x[2], cell(x[1], cell(x[0]))), uniform(3, 3))


PUBLIC = {
    "comparisons": lambda w: torch.stack([w > 1, w >= 1, w < 1, w <= 1, w == 1, w != w.flip(0)]),
    "logic": lambda w: torch.stack([(w > 0) & (w < 2), (w > 0) | (w < 2), (w > 0) ^ ~(w < 2)]),
    "truth": lambda w: torch.stack([w.bool(), w.logical_not(), w.logical_and(w - 1)]),
    "a sum of booleans": lambda w: (w > 0) + (w > -1),
    "any and all": lambda w: w.any() * 1 + w.all() * 2 + (w > -9).all() * 4 + (w > 9).any(0) * 8,
    "rounding": lambda w: torch.stack([w.long(), w.floor(), w.ceil(), w.trunc(), w.sign()]),
    "counting": lambda w: w.bool().cumsum(0) / w.bool().sum().clamp(min=1).double(),
    "a choice": lambda w: torch.where(w > 0, w, 7),
    "an assignment": lambda w: torch.zeros(6, dtype=torch.long).copy_(w),
    "a softmax": lambda w: w.softmax(0),
}


@pytest.mark.parametrize("name", PUBLIC)
def test_a_public_input_compares_and_casts(name):
    def function(x, w):
        return x * PUBLIC[name](w)

    x, w = uniform(6), torch.tensor([-1.5, -1, 0, 0.5, 1, 2.75], dtype=torch.float64)
    captured = fc.capture(function, inputs=[fc.encrypted(6), fc.message(6, bound=3)])
    assert distance(fc.evaluate(captured, x, w), function(x, w)) < 1e-12


@pytest.mark.parametrize(
    "look_up",
    [nn.Embedding(3, 3), lambda ids: functional.one_hot(ids, 3)],
    ids=["table", "one_hot"],
)
def test_an_id_outside_its_table_is_refused_when_it_arrives(look_up):
    inputs = [fc.encrypted(3), fc.message(1, bound=9)]
    captured = fc.capture(lambda x, ids: x * look_up(ids), inputs=inputs)
    with pytest.raises(MaterialError, match="from 0 to 2, found 3"):
        fc.evaluate(captured, uniform(3), [3])


@pytest.mark.parametrize("name", ["nan_to_num", "sinc", "digamma", "sign", "count_nonzero"])
def test_a_failed_decomposition_names_the_operator_that_was_called(name):
    with pytest.raises(CaptureError, match=f"^capture: {name} has no encrypted form"):
        fc.capture(getattr(torch, name), inputs=[fc.encrypted(3)])


@pytest.mark.parametrize(
    ("function", "cause"),
    [
        (lambda x: functional.layer_norm(x, [3]), r"over \[3\] does not fit \[3, 4\]"),
        (lambda x: torch.eye(4).to_sparse() @ x, r"sparse matrix of shape \[4, 4\] does not fit"),
        (lambda x: torch.corrcoef(x[None]), "a variable in each row"),
        (lambda x: torch.linalg.cross(x, x), "linalg_cross cannot be captured like this"),
        (lambda x: x**math.inf, "must be finite"),
    ],
)
def test_wrong_arguments_are_refused_with_their_cause(function, cause):
    with pytest.raises(CaptureError, match=cause):
        fc.capture(function, inputs=[fc.encrypted((3, 4))])
