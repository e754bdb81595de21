"""Structured linear maps agree with torch, however they are applied, listed, stored or packed."""

import json

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional

from ringloom import compile as fc
from ringloom.compile.packing import convolution
from ringloom.compile.packing import dense as dense_layers
from ringloom.errors import RingloomError
from ringloom.ops.linear_maps import composites, layers, structure
from ringloom.ops.linear_maps.base import Sparse
from ringloom.ops.linear_maps.composites import Chain, Total
from ringloom.ops.linear_maps.folding import Restricted, RotateAndAdd
from ringloom.ops.linear_maps.layers import Convolution, MatrixProduct
from ringloom.ops.linear_maps.packed import Placed, Places, RowByRow, SkewedPlaces
from ringloom.ops.linear_maps.views import Gather, Scale, Slice, Spread, Sum
from ringloom.serialization import load_compilation, save_model, to_bytes
from support.compiling import agree, deployed, distance, lowered, toy, uniform
from support.deep import bootstrap_count, bootstrapping, perceptron


def cases():
    """Return by name each map, with the torch function of a flat vector that it stands for."""
    rng, found = np.random.default_rng(0), {}

    def weights(*shape):
        return rng.uniform(-1, 1, shape)

    def convolving(shape, kernel, *options):
        w, function = weights(*kernel), getattr(torch, f"conv{len(shape) - 2}d")
        linear_map = Convolution(shape, w, *options)
        return linear_map, lambda x: function(x.view(shape), torch.tensor(w), None, *options)

    def multiplying(shape, other, weights_first):
        w = weights(*other)
        if weights_first:
            return MatrixProduct(shape, w, True), lambda x: torch.tensor(w) @ x.view(shape)
        return MatrixProduct(shape, w, False), lambda x: x.view(shape) @ torch.tensor(w)

    def placed(x):
        y = x.new_zeros(8)
        y[[5, 0, 2]] = x.view(4, 2)[:3].sum(dim=1)
        return y

    factors, table = weights(3, 1), np.array([[0, 0, 2], [1, 3, 0], [0.5, -2, 3]])
    found["sparse"] = (
        Sparse(3, 4, table),
        lambda x: torch.stack([0.5 * x[1] - 2 * x[3], 0 * x[0], 3 * x[0]]),
    )
    found["scale"] = Scale((2, 3, 4), factors), lambda x: x.view(2, 3, 4) * torch.tensor(factors)
    found["gather"] = (
        Gather(4, np.array([3.0, -1, 0, 3])),
        lambda x: torch.stack([x[3], 0 * x[0], x[0], x[3]]),
    )
    found["spread"] = Spread((3, 1), (2, 3, 4)), lambda x: x.view(3, 1).expand(2, 3, 4)
    found["slice"] = (
        Slice((2, 5, 3), 1, -1, 2, 4),
        lambda x: functional.pad(x.view(2, 5, 3), (0, 0, 1, 1))[:, ::2],
    )
    found["sum"] = Sum((2, 3, 4), (1, 3, 1)), lambda x: x.view(2, 3, 4).sum((0, 2))
    found["conv1d"] = convolving((2, 3, 9), (4, 3, 3), (2,), (2,), (2,), 1)
    found["conv2d"] = convolving((2, 4, 5, 6), (6, 2, 3, 2), (2, 1), (1, 2), (1, 2), 2)
    found["depthwise"] = convolving((1, 3, 4, 4), (6, 1, 3, 3), (1, 1), (1, 1), (1, 1), 3)
    found["conv3d"] = convolving((1, 2, 3, 4, 3), (2, 2, 2, 2, 2), *[(1, 2, 1)] * 3, 1)
    for shape, other in [
        ((4,), (4,)),
        ((4, 4), (4, 4)),
        ((4,), (2, 4, 4)),
        ((2, 4, 4), (4,)),
        ((4, 4), (3, 4, 4)),
        ((2, 1, 4, 4), (3, 4, 4)),
    ]:
        found[f"{shape} @ {other}"] = multiplying(shape, other, False)
        found[f"weights {other} @ {shape}"] = multiplying(shape, other, True)
    (first, f), (second, g) = multiplying((2, 3), (3, 3), False), multiplying((2, 3), (2, 2), True)
    found["chain"] = Chain(second, first), lambda x: g(f(x))
    found["chain after a scale"] = Chain(first, Scale.by(6, -2)), lambda x: f(-2 * x)
    found["chain before a scale"] = Chain(Scale.by(6, -2), first), lambda x: -2 * f(x)
    found["total"] = Total(first, second), lambda x: f(x) + g(x)
    source, target = Places(8, (3, 2), (2, 1)), Places(8, (3,), (), np.array([5.0, 0, 2]))
    found["placed"] = Placed(Sum((3, 2), (3, 1)), source, target), placed
    found["row by row"] = RowByRow(first, 3), lambda x: torch.stack([*map(f, x.view(3, 6))])
    found["rotate and add"] = (
        RotateAndAdd(8, (-4, 1)),
        lambda x: x + x.roll(-4) + x.roll(1) + x.roll(-3),
    )
    rows, columns = torch.tensor([1, 0, 1, 0, 1, 0]), torch.tensor([1, 1, 0, 0, 1, 1])
    found["restricted"] = Restricted(first, 1, 2), lambda x: rows * f(columns * x).flatten()
    skewed = SkewedPlaces(4, (2, 2), (), np.array([[0.0], [2]]), (-1, 1), 2, 1)
    found["skewed"] = Placed(Scale.by(4), Places(4, (4,), (1,)), skewed), lambda x: x[[0, 1, 3, 2]]
    return found


CASES = cases()
each_case = pytest.mark.parametrize("name", CASES)


def dense(linear_map):
    """Return the matrix of `entries`, which must list no place twice."""
    matrix = np.zeros((linear_map.height, linear_map.width))
    count = 0
    for rows, columns, weights in linear_map.entries():
        matrix[rows, columns] = weights
        count += len(weights)
    assert count == np.count_nonzero(matrix)
    return matrix


def matrix_of(name):
    linear_map, function = CASES[name]
    basis = torch.eye(linear_map.width, dtype=torch.float64)
    return torch.stack([function(x).flatten() for x in basis], dim=1).numpy()


def is_close(found, expected):
    return found.shape == expected.shape and np.allclose(found, expected, rtol=0, atol=1e-12)


def test_the_cases_cover_each_kind_of_map():
    kinds = {type(linear_map) for linear_map, _ in CASES.values()}
    assert kinds | {Places, SkewedPlaces} == set(structure._KINDS.values())


@each_case
def test_a_map_applies_itself_and_lists_its_entries_as_torch_does(name):
    linear_map, expected = CASES[name][0], matrix_of(name)
    xs, y = uniform(3, linear_map.width), uniform(linear_map.height).numpy()
    assert is_close(linear_map.times_each(xs).numpy(), xs.numpy() @ expected.T)
    assert is_close(linear_map.times(xs[0].numpy()), expected @ xs[0].numpy())
    assert is_close(linear_map.transposed_times(y), y @ expected)
    assert is_close(dense(linear_map), expected)
    assert is_close(dense(linear_map.map_entries(np.abs)), abs(expected))
    assert is_close(dense(linear_map.map_entries(np.square)), expected**2)
    assert not linear_map.is_view or np.count_nonzero(expected, axis=1).max() == 1


@each_case
def test_entries_are_the_same_in_small_chunks(name, monkeypatch):
    monkeypatch.setattr(layers, "CHUNK", 1)
    assert is_close(dense(CASES[name][0]), matrix_of(name))


@each_case
def test_composing_with_factors_and_adding_keep_the_product(name):
    linear_map, expected = CASES[name][0], matrix_of(name)
    height, width = expected.shape
    pairs = [
        (Scale.by(height, 3), Scale.by(width, -0.5)),
        tuple(Scale((size,), uniform(size).numpy()) for size in (height, width)),
    ]
    if isinstance(linear_map, Convolution):
        shapes = linear_map.result_shape, linear_map.shape
        pairs.append([Scale(s, uniform(s[1], *[1] * len(s[2:])).numpy()) for s in shapes])
    if isinstance(linear_map, MatrixProduct) and linear_map.acts_on_rows:
        shapes = ((*linear_map.shape[:-1], size) for size in linear_map.weights.shape[::-1])
        pairs.append([Scale(s, uniform(s[-1]).numpy()) for s in shapes])
    for after, before in pairs:
        composed = composites.compose(after, composites.compose(linear_map, before))
        product = after.diagonal[:, None] * expected * before.diagonal
        assert is_close(dense(composed), product)
        assert is_close(dense(composed.map_entries(np.abs)), abs(product))
        assert is_close(dense(composites.add(composed, linear_map)), product + expected)


@each_case
def test_a_stored_map_is_restored(name):
    linear_map = CASES[name][0]
    text, arrays = structure.stored(linear_map)
    again = structure.restored(text, arrays)
    assert structure.stored(again)[0] == text
    assert is_close(dense(again), matrix_of(name))
    shapes = tuple(array.shape for array in arrays)
    assert structure.dimensions(text, shapes) == (linear_map.height, linear_map.width)


def damaged(tree):
    """Yield the tree with each of its parts in turn replaced by something else."""
    yield from (None, "scale", -1, 0, 7, 1.5, True, 1 << 70, [], {}, [-2, -3])
    if isinstance(tree, list):
        for at, item in enumerate(tree):
            yield tree[:at] + tree[at + 1 :]
            yield from ([*tree[:at], other, *tree[at + 1 :]] for other in damaged(item))
    elif isinstance(tree, dict):
        for key, item in tree.items():
            yield {name: value for name, value in tree.items() if name != key}
            yield from (tree | {key: other} for other in damaged(item))


@each_case
def test_a_damaged_structure_is_refused_or_is_another_consistent_map(name):
    text, arrays = structure.stored(CASES[name][0])
    for tree in damaged(json.loads(text)):
        try:
            linear_map = structure.restored(json.dumps(tree), arrays)
            x = uniform(linear_map.width).numpy()
            assert is_close(linear_map.times(x), dense(linear_map) @ x), tree
        except RingloomError:
            continue


@pytest.mark.parametrize(
    "text",
    ["", "[", "[" * 100_000, '["places",{"period":1,"shape":[],"strides":[],"listed":null}]'],
    ids=["empty", "cut", "nested", "not a map"],
)
def test_a_text_that_is_no_map_is_refused(text):
    with pytest.raises(RingloomError, match="structure of a linear map is malformed"):
        structure.restored(text, [])


@pytest.fixture
def by_rows(monkeypatch):
    monkeypatch.setattr(convolution, "_LARGE", 0)


def is_by_rows(compilation):
    return "row_by_row" in compilation.program.to_text()


@pytest.mark.parametrize("slots", [16, 64, 512])
@pytest.mark.parametrize(
    ("shape", "filters", "options"),
    [
        ((1, 2, 4, 4), 2, {"kernel_size": 3, "padding": 1}),
        ((1, 2, 8, 8), 4, {"kernel_size": 3, "padding": 1, "stride": 2}),
        ((1, 2, 7, 5), 3, {"kernel_size": (2, 3), "stride": (3, 2)}),
        ((1, 2, 4, 4), 2, {"kernel_size": 3, "padding": (3, 2)}),
        ((1, 2, 6, 6), 2, {"kernel_size": 3, "padding": 2, "dilation": 2}),
        ((1, 4, 4, 4), 6, {"kernel_size": 3, "padding": 1, "groups": 2}),
        ((1, 3, 4, 4), 3, {"kernel_size": 3, "groups": 3}),
        ((1, 3, 4, 4), 5, {"kernel_size": 1}),
        ((1, 2, 4, 4), 4, {"kernel_size": 1, "stride": 2}),
        ((1, 3, 5, 7), 5, {"kernel_size": 3, "padding": 1}),
        ((1, 2, 3, 3), 4, {"kernel_size": 3}),
        ((3, 2, 3, 4), 2, {"kernel_size": 3, "padding": 1}),
    ],
    ids=str,
)
def test_a_convolution_by_rows_agrees_with_torch(shape, filters, options, slots, by_rows, backend):
    layer = nn.Conv2d(shape[1], filters, **options).double()
    assert is_by_rows(agree(layer, [uniform(*shape)], backend, config=toy(3, slots)))


@pytest.mark.parametrize(
    ("shape", "widths", "slots"),
    [
        ((16, 4), (16, 4), 256),
        ((16, 4), (16, 4), 128),
        ((1, 9, 3), (13, 5), 256),
        ((2, 5, 7), (2,), 64),
        ((40, 2), (8,), 64),
    ],
    ids=str,
)
def test_wide_dense_layers_by_rows_agree_with_torch(shape, widths, slots, monkeypatch, backend):
    monkeypatch.setattr(dense_layers, "_MANY_WEIGHTS", 0)
    model = perceptron(shape[-1], *widths)
    assert is_by_rows(agree(model, [uniform(*shape)], backend, config=toy(9, slots)))


class Residual(nn.Module):
    def __init__(self, channels, filters, stride):
        super().__init__()
        self.body = nn.Sequential(
            nn.Conv2d(channels, filters, 3, stride, 1, bias=False),
            nn.BatchNorm2d(filters),
            nn.SiLU(),
            nn.Conv2d(filters, filters, 3, 1, 1),
        )
        self.body[1].running_mean.uniform_(-0.5, 0.5)
        self.body[1].running_var.uniform_(0.5, 2)
        self.shortcut = nn.Conv2d(channels, filters, 1, stride) if stride > 1 else nn.Identity()

    def forward(self, x):
        return functional.silu(self.body(x) + self.shortcut(x))


@pytest.mark.parametrize(("size", "slots"), [(4, 32), (6, 256)])
def test_a_residual_network_by_rows_agrees_with_torch(size, slots, by_rows, backend):
    blocks = nn.Conv2d(1, 2, 3, padding=1), Residual(2, 2, 1), Residual(2, 4, 2)
    head = nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(4, 3)
    model, samples = nn.Sequential(*blocks, *head).double().eval(), uniform(32, 1, 1, size, size)
    inputs = [fc.encrypted(samples.shape[1:], samples=samples)]
    options = {"config": bootstrapping(7, slots), "precision_bits": 8}
    result = agree(model, [samples[0]], backend, inputs, **options)
    assert is_by_rows(result)
    assert bootstrap_count(result) > 0


def test_a_saved_convolution_by_rows_runs(by_rows, backend, tmp_path):
    layer, x = nn.Conv2d(2, 3, 3, padding=1).double(), uniform(1, 2, 5, 5)
    save_model(lowered(layer, (1, 2, 5, 5)), tmp_path / "model")
    loaded = load_compilation(tmp_path / "model", security_bits=None)
    assert is_by_rows(loaded)
    assert distance(deployed(loaded, backend)(x), layer(x)) <= loaded.interface.error_bound


@pytest.mark.parametrize(
    ("make", "shape"),
    [
        (lambda: nn.Conv2d(32, 32, 3, padding=1), (1, 32, 16, 16)),
        (lambda: nn.Conv2d(32, 32, 3, padding=1), (1, 32, 8, 8)),
        (lambda: nn.Linear(200, 100), (4, 200)),
    ],
    ids=["by rows", "in planes", "linear"],
)
def test_a_saved_model_is_about_as_large_as_its_weights(make, shape, tmp_path):
    layer = make().double()
    result = lowered(layer, shape, config=None)
    save_model(result, tmp_path / "model")
    weights = sum(parameter.nbytes for parameter in layer.parameters())
    # The interface lists the slot of each element of the input and the result.
    rest = (tmp_path / "model").stat().st_size - len(to_bytes(result.interface))
    assert weights < rest < 2 * weights
