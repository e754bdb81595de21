"""Everything that capture accepts gives what PyTorch gives."""

import pytest
import torch
from torch import nn
from torch.nn import functional

from ringloom import compile as fc
from support.compiling import agree, depth, distance, toy, uniform

torch.manual_seed(1)
W, V, KERNEL = uniform(5, 3), uniform(5), uniform(2, 2, 2, 3)


def residual(x):
    y = x * x
    y += x
    return y.mul_(2)


# A function, the shapes of its inputs, and the most depth that it may take.
EXPRESSIONS = {
    "identity": (lambda x: x, [(5,)], 0),
    "zero": (lambda x: x - x, [(5,)], 0),
    "integer factors": (lambda x, y: 3 - 2 * x + -y, [(5,), (5,)], 0),
    "alpha": (lambda x, y: torch.sub(x, y, alpha=3), [(5,), (5,)], 0),
    "division": (lambda x: x / 4 + x / (V + 2), [(5,)], 1),
    "powers": (lambda x: x**0 + x**1 + x.square() + x**7, [(5,)], 3),
    "a scalar": (lambda x: x * x + 1, [()], 1),
    "broadcast constants": (lambda x: x * V + W.T[:, :1], [(3, 5)], 1),
    "broadcast inputs": (lambda x, y: x * y + y, [(3, 1), (5,)], 2),
    "times its own sum": (lambda x: x * x.sum(), [(5,)], 1),
    "roll": (lambda x: x + torch.roll(x, 3), [(8,)], 0),
    "roll, not a power of two": (lambda x: x * x.roll(-2), [(5,)], 2),
    "roll over axes": (lambda x: x + x.roll((1, 2), (0, 1)) + x.roll(4), [(3, 5)], 1),
    "sum": (lambda x: x.sum(), [(3, 5)], 0),
    "sum over axes": (lambda x: (x.sum(0), x.sum(-1, keepdim=True)), [(3, 5)], 1),
    "mean": (lambda x: (x.mean(), x.mean((0, 2))), [(2, 3, 5)], 1),
    "variance": (lambda x: x.var(1), [(2, 5)], 3),
    "dot": (lambda x, y: torch.dot(x, y) + x.dot(V), [(5,), (5,)], 1),
    "public matrices": (lambda x: (W.T @ x, x @ W @ W.T), [(5,)], 1),
    "batched matmul": (lambda x: x @ W, [(2, 3, 5)], 1),
    "encrypted matrix and vector": (lambda a, x: a @ x, [(3, 4), (4,)], 2),
    "encrypted matrices": (lambda a, b: a @ b, [(2, 2, 3), (3, 4)], 3),
    "einsum": (lambda x: torch.einsum("bi,ij->jb", x, W), [(2, 5)], 1),
    "reshape": (lambda x: x.reshape(5, 3).flatten()[None].squeeze() * 2, [(3, 5)], 0),
    "transpose": (lambda x: x.T @ W.T + x.permute(1, 0).sum(), [(3, 5)], 1),
    "slices": (lambda x: (x[1], x[:, 1:4:2], x[..., -1], x[[2, 0, 0]]), [(3, 5)], 1),
    "chunks": (lambda x: torch.mul(*x.chunk(2)), [(6,)], 2),
    "cat": (lambda x, y: torch.cat([x, V, y[:0], y * y]), [(3,), (2,)], 2),
    "stack": (lambda x, y: torch.stack([x, y, V], -1), [(5,), (5,)], 1),
    "pad": (lambda x: functional.pad(x, (1, 2), value=0.5), [(2, 3)], 1),
    "in place": (residual, [(5,)], 1),
    "dtypes": (lambda x: x.double().contiguous().clone() + torch.ones_like(x), [(5,)], 0),
    "structures": (lambda x: {"a": [x, x * x], 3: (x.sum(),)}, [(5,)], 1),
    "encrypted kernel": (functional.conv1d, [(1, 2, 5), (2, 2, 2)], 3),
    "an unbatched image": (lambda x: functional.conv2d(x, KERNEL), [(2, 3, 4)], 1),
    "several ciphertexts": (lambda x: x * x.roll(7) + x.mean(), [(150,)], 2),
}


@pytest.mark.parametrize("name", EXPRESSIONS)
def test_an_expression_agrees_with_torch(name, backend):
    function, shapes, most = EXPRESSIONS[name]
    assert depth(agree(function, [uniform(*shape) for shape in shapes], backend)) <= most


def test_numpy_arrays_may_be_constants():
    v, w, x = V.numpy(), W.numpy(), uniform(5)
    captured = fc.capture(lambda x: (v * x - v[::-1] + x / (v + 2)) @ w, inputs=[fc.encrypted(5)])
    assert distance(fc.evaluate(captured, x), (V * x - V.flip(0) + x / (V + 2)) @ W) < 1e-14


def batch_norm(kind, channels, **options):
    layer = kind(channels, **options)
    for tensor in (*layer.parameters(), layer.running_mean, layer.running_var):
        nn.init.uniform_(tensor, 0.5, 1.5)
    return layer


LAYERS = {
    "linear": (nn.Linear(7, 3), (1, 7)),
    "linear on a batch, widening": (nn.Linear(3, 9, bias=False), (2, 2, 3)),
    "conv1d": (nn.Conv1d(2, 4, 3, stride=2, padding=2, dilation=2, groups=2), (2, 2, 9)),
    "conv2d": (nn.Conv2d(2, 3, (2, 3), stride=(1, 2), padding=1), (1, 2, 4, 5)),
    "depthwise": (nn.Conv2d(3, 3, 3, padding="same", dilation=2, groups=3), (1, 3, 4, 4)),
    "reflected": (nn.Conv2d(1, 2, 3, padding=1, padding_mode="reflect"), (1, 1, 4, 4)),
    "pool1d": (nn.AvgPool1d(3, 2, 1), (1, 2, 8)),
    "pool2d": (nn.AvgPool2d(2), (2, 5, 4)),
    "ragged pool": (nn.AvgPool2d(3, 2, 1, ceil_mode=True, count_include_pad=False), (1, 1, 6, 4)),
    "global pool": (nn.AdaptiveAvgPool2d(1), (1, 3, 3, 3)),
    "adaptive pool": (nn.AdaptiveAvgPool2d((2, 3)), (1, 1, 5, 5)),
    "batch norm": (batch_norm(nn.BatchNorm1d, 3, affine=False), (2, 3)),
    "a linear stack": (
        nn.Sequential(
            nn.Conv2d(1, 2, 3),
            batch_norm(nn.BatchNorm2d, 2),
            nn.Dropout(),
            nn.AvgPool2d(2),
            nn.Flatten(),
            nn.Linear(8, 3),
        ),
        (1, 1, 6, 6),
    ),
}


@pytest.mark.parametrize("name", LAYERS)
def test_a_stock_layer_takes_one_depth(name, backend):
    layer, shape = LAYERS[name]
    assert depth(agree(layer.double().eval(), [uniform(*shape)], backend)) == 1


@pytest.mark.parametrize(
    "activation",
    [torch.sigmoid, nn.Tanh(), nn.GELU(), nn.GELU("tanh"), nn.SiLU(inplace=True), torch.exp],
    ids=["sigmoid", "tanh", "gelu", "gelu_tanh", "silu", "exp"],
)
def test_an_activation_holds_over_its_whole_range(activation, backend):
    x = torch.linspace(-1, 1, 61, dtype=torch.float64)
    agree(lambda x: activation(5 * x + 1), [x], backend, precision_bits=16)


@pytest.mark.parametrize(("bits", "stages"), [(4, 1), (12, 4)])
def test_relu_is_one_series_or_else_a_composed_sign(bits, stages, backend):
    x = torch.linspace(-1, 1, 61, dtype=torch.float64) ** 5
    compilation = agree(torch.relu, [x], backend, precision_bits=bits, config=toy(17, 64))
    names = [node.name for node in compilation.program.operations]
    assert names.count("ckks.polynomial") == stages


def test_an_activation_leaves_nothing_in_the_padding(backend):
    agree(lambda x: torch.exp(x).sum(), [uniform(3)], backend)


def test_large_encrypted_matrices_multiply_by_shifts(backend):
    compilation = agree(
        torch.matmul, [uniform(17, 16), uniform(16, 16)], backend, config=toy(4, 256)
    )
    assert depth(compilation) <= 4


@pytest.mark.parametrize(
    ("function", "shape"),
    [
        (lambda x, w: x * w + w - x, (5,)),
        (lambda x, w: w @ x, (3, 5)),
        (lambda x, w: (w.sum(0) * w[0]).tanh() - x / (w[1] + 2), (2, 5)),
        (lambda x, w: x * w * x, ()),
    ],
)
def test_a_public_input_is_given_at_run_time(function, shape, backend):
    inputs = [fc.encrypted(5), fc.message(shape)]
    agree(function, [uniform(5), uniform(*shape)], backend, inputs)


class Residual(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.second = nn.Conv2d(2, 2, 3, padding=1), nn.Conv2d(2, 4, 3, 2, 1)
        self.shortcut = nn.Conv2d(2, 4, 1, stride=2)

    def forward(self, x):
        out = self.second(self.first(x) ** 2 + x)
        out += self.shortcut(x)
        return out


def test_a_residual_block_takes_a_depth_for_each_layer(backend):
    assert depth(agree(Residual().double(), [uniform(1, 2, 4, 4)], backend)) == 3
