"""The operators that capture supports, under the rows that the manual gives them.

To put today's depths into the manual, run `python -m support.operator_table` in `tests/`.
"""

import functools
import math
import re
import zlib
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import nn
from torch.nn import functional

from ringloom import compile as fc
from ringloom.ir.structure import map_leaves
from support.compiling import depth, toy
from support.manual import ROOT

PAGE = ROOT / "docs" / "torch-operators.md"
PRECISION_BITS = 8
SAMPLES = 64


@dataclass(frozen=True)
class Uniform:
    """An encrypted input."""

    shape: tuple[int, ...]
    low: float = -1
    high: float = 1

    def draw(self, count):
        unit = torch.rand(count, *self.shape, dtype=torch.float64)
        return self.low + (self.high - self.low) * unit

    def describe(self, samples):
        return fc.encrypted(self.shape, bound=(self.low, self.high), samples=samples)


@dataclass(frozen=True)
class Varied(Uniform):
    """An encrypted input whose neighbours differ, so that no variance or distance is near 0."""

    def draw(self, count):
        pattern = torch.arange(math.prod(self.shape)).view(self.shape) * 0.618 + self.high
        return 1.5 * (pattern % 1 - 0.5) + Uniform(self.shape).draw(count) / 8

    def describe(self, samples):
        return fc.encrypted(self.shape, samples=samples)


@dataclass(frozen=True)
class Public:
    """A public input of whole numbers from 0 to `high`. The first of each row is `first`."""

    shape: tuple[int, ...]
    high: int = 1
    first: int = 1

    def draw(self, count):
        values = torch.randint(self.high + 1, (count, *self.shape))
        values[..., 0] = self.first
        return values

    def describe(self, samples):
        return fc.message(self.shape, bound=(0, self.high), samples=samples)


@dataclass(frozen=True, eq=False)
class Case:
    """`inputs` holds the classes above, and tuples of them."""

    name: str
    function: Callable[..., Any]
    inputs: list[Any]

    def captured(self):
        """Return the captured function, and arguments that are not among its samples."""
        torch.manual_seed(zlib.crc32(self.name.encode()))
        described = map_leaves(lambda item: item.describe(item.draw(SAMPLES)), self.inputs)
        arguments = map_leaves(lambda item: item.draw(1)[0], self.inputs)
        return fc.capture(self.function, inputs=described), arguments


@functools.cache
def lowered(case):
    captured, _ = case.captured()
    return fc.lower(captured, precision_bits=PRECISION_BITS, config=toy(48), bootstraps="never")


def of(*shape):
    return Uniform(shape)


def positive(*shape):
    return Uniform(shape, 0.5, 2)


def varied(*shape):
    return Varied(shape)


def wide(*shape):
    return Uniform(shape, -4, 4)


def layer(module):
    """Return the module in eval mode, with no weight left at exactly 0 or 1."""
    for weight in module.double().requires_grad_(False).parameters():
        weight += torch.rand_like(weight) / 5 - 0.1
    return module.eval()


def filled(x):
    out = torch.zeros(3, 3, dtype=x.dtype)
    for i in range(3):
        for j in range(i, 3):
            out[i, j] += x[i] + 2 * x[j]
    return out


def overwritten(x):
    y = x.clone()
    y[0], y[1:, 1] = 0.5, x[0, :2]
    y[[2], [0]] = x[1, 1]
    return y


def attend(q, k, v, mask=None, **options):
    return functional.scaled_dot_product_attention(q, k, v, mask, **options)


torch.manual_seed(2)
W, V = torch.randn(3, 4, dtype=torch.float64) / 2, torch.randn(4, dtype=torch.float64) / 2
SPARSE = (W * (W.abs() > 0.3)).to_sparse()
MASK, IDS = torch.tensor([True, False, True, True]), torch.tensor([2, 0, 2])
CAUSAL = torch.ones(3, 3, dtype=torch.bool).triu(1)
EMBEDDING = layer(nn.Embedding(5, 4))
HEADS = layer(nn.MultiheadAttention(4, 2, batch_first=True))
ENCODER = layer(nn.TransformerEncoderLayer(4, 2, 4, activation="gelu", batch_first=True))
VECTOR, MATRIX, IMAGE, VOLUME = of(4), of(3, 4), of(1, 2, 3, 3), of(1, 1, 3, 3, 3)
SEQUENCE, STATE, HEAD = of(2, 1, 3), of(1, 1, 2), of(1, 1, 3, 2)
PADDING = Public((1, 3), first=0)

# Each row of the manual, with a function and its inputs for each operator that the row names.
ROWS = {
    "`+`, `-`, `neg`, `sum`": {
        "add": (lambda x, y: -x + y - 1, VECTOR, VECTOR),
        "sum": (torch.sum, MATRIX),
    },
    "`*`, `/` by a public value, `addcmul`, `lerp`, `mean`, `trace`, `cumsum`": {
        "multiply": (torch.mul, VECTOR, VECTOR),
        "divide by a constant": (lambda x: x / (V + 3), VECTOR),
        "addcmul": (lambda x, y: torch.addcmul(V, x, y), VECTOR, VECTOR),
        "lerp": (lambda x, y: x.lerp(y, 0.3) + x.lerp(y, V), VECTOR, VECTOR),
        "mean": (lambda x: x.mean(1), MATRIX),
        "trace": (torch.trace, of(3, 3)),
        "cumsum": (lambda x: x.cumsum(0), MATRIX),
    },
    "Integer powers, here `x**4`": {"power": (lambda x: x**4, VECTOR)},
    "`prod`, `cumprod`, here of 4": {
        "prod": (lambda x: x.prod(1), MATRIX),
        "cumprod": (lambda x: x.cumprod(0), VECTOR),
    },
    "`var`, `var_mean`, `cov`, `mse_loss`, `cross`": {
        "var": (lambda x: x.var(1), MATRIX),
        "var_mean": (lambda x: torch.var_mean(x, 0, correction=0), MATRIX),
        "cov": (torch.cov, MATRIX),
        "mse_loss": (functional.mse_loss, VECTOR, VECTOR),
        "cross": (torch.linalg.cross, of(2, 3), of(2, 3)),
    },
    "`Linear`, and `@`, `dot`, `einsum` with a fixed matrix, dense or sparse": {
        "Linear": (layer(nn.Linear(4, 2)), MATRIX),
        "matmul": (lambda x: W @ x, VECTOR),
        "dot": (V.dot, VECTOR),
        "einsum": (lambda x: torch.einsum("ij,kj->ki", x, W), MATRIX),
        "sparse.mm": (lambda x: torch.sparse.mm(SPARSE, x), of(4, 2)),
        "sparse @": (lambda x: (SPARSE @ x[0], x @ SPARSE.t()), MATRIX),
    },
    "`@`, `bmm`, `einsum`, `Bilinear` of two encrypted tensors": {
        "encrypted matmul": (torch.matmul, MATRIX, of(4, 2)),
        "encrypted bmm": (torch.bmm, of(2, 2, 3), of(2, 3, 2)),
        "encrypted einsum": (lambda x, y: torch.einsum("id,jd->ij", x, y), MATRIX, MATRIX),
        "Bilinear": (layer(nn.Bilinear(4, 2, 3)), MATRIX, of(3, 2)),
    },
    "`Conv1d` to `Conv3d`, `ConvTranspose1d` to `ConvTranspose3d`": {
        "Conv1d": (layer(nn.Conv1d(3, 2, 2)), MATRIX),
        "Conv2d": (layer(nn.Conv2d(2, 2, 2, padding=1, padding_mode="circular")), IMAGE),
        "Conv3d": (layer(nn.Conv3d(1, 2, 2)), VOLUME),
        "ConvTranspose1d": (layer(nn.ConvTranspose1d(3, 2, 2, 3, 2, 1, dilation=1)), MATRIX),
        "ConvTranspose2d": (layer(nn.ConvTranspose2d(2, 2, (3, 2), 2, 1, (1, 0), 2)), IMAGE),
        "ConvTranspose3d": (layer(nn.ConvTranspose3d(1, 1, 2, dilation=(1, 1, 2))), VOLUME),
    },
    "Average pooling, also adaptive, in 1 to 3 dimensions": {
        "AvgPool2d": (nn.AvgPool2d(2, 1), IMAGE),
        "AvgPool3d": (nn.AvgPool3d(2, 1), VOLUME),
        "AdaptiveAvgPool1d": (nn.AdaptiveAvgPool1d(3), MATRIX),
        "AdaptiveAvgPool3d": (nn.AdaptiveAvgPool3d((2, 1, 2)), VOLUME),
    },
    "`interpolate`: nearest, linear, bilinear, bicubic, trilinear": {
        "nearest": (nn.Upsample(scale_factor=1.5), VOLUME),
        "linear": (nn.Upsample(7, mode="linear"), of(1, 2, 4)),
        "bilinear": (nn.Upsample((5, 4), mode="bilinear", align_corners=True), IMAGE),
        "bicubic": (nn.Upsample((5, 2), mode="bicubic"), IMAGE),
        "trilinear": (nn.Upsample((2, 4, 4), mode="trilinear"), VOLUME),
    },
    "Dropout and `BatchNorm` in eval mode": {
        "Dropout": (layer(nn.Dropout()), VECTOR),
        "BatchNorm": (layer(nn.BatchNorm2d(2)), IMAGE),
    },
    "`reshape`, `permute`, slices, `roll`, `flip`, `rot90`, `cat`, `stack`, `split`, `repeat`": {
        "permute": (lambda x: x.reshape(2, 3, 2).permute(2, 0, 1), MATRIX),
        "slices": (lambda x: (x[1:, ::2], x[IDS]), MATRIX),
        "roll": (lambda x: x.roll(1, 0), MATRIX),
        "flip": (lambda x: x.flip(1), MATRIX),
        "rot90": (torch.rot90, MATRIX),
        "cat": (lambda x, y: torch.cat([x, y]), VECTOR, VECTOR),
        "stack": (lambda x: torch.stack(x.split(2), 1), VECTOR),
        "repeat": (lambda x: x.repeat(2, 2), VECTOR),
    },
    "`pad` in every mode, `fold`, `unfold`, `channel_shuffle`, `pixel_shuffle`": {
        "constant pad": (lambda x: functional.pad(x, (1, 2), value=0.5), MATRIX),
        "circular pad": (lambda x: functional.pad(x, (1, 2, 1, 0), "circular"), IMAGE),
        "reflect pad": (lambda x: functional.pad(x, (1, 0, 0, 1, 0, 0), "reflect"), VOLUME),
        "replicate pad": (lambda x: functional.pad(x, (1, 0, 0, 1, 1, 0), "replicate"), VOLUME),
        "fold": (nn.Fold((3, 3), 2), of(1, 4, 4)),
        "unfold": (nn.Unfold(2), IMAGE),
        "channel_shuffle": (nn.ChannelShuffle(2), of(1, 4, 2, 2)),
        "pixel_shuffle": (nn.PixelShuffle(2), of(1, 4, 2, 2)),
    },
    "Assignment, `index_add`, `index_copy`, `scatter`, `scatter_add`, `gather` at fixed indices": {
        "filling zeros": (filled, of(3)),
        "assignment": (overwritten, MATRIX),
        "index_add": (lambda x, y: x.index_add(0, IDS, y, alpha=2), MATRIX, MATRIX),
        "index_copy": (lambda x, y: x.index_copy(1, IDS[:2], y), MATRIX, of(3, 2)),
        "scatter": (lambda x, y: x.scatter(0, IDS[:2], y), VECTOR, VECTOR),
        "scatter_add": (lambda x: V.scatter_add(0, IDS, x), VECTOR),
        "gather": (lambda x: x.gather(1, IDS[:, None]), MATRIX),
    },
    "`where`, `masked_fill` with a public mask": {
        "where": (lambda x, y: torch.where(MASK, x, y), VECTOR, VECTOR),
        "where at run time": (lambda x, m: torch.where(m > 0, x, 2 * x), VECTOR, Public((4,))),
        "masked_fill": (lambda x: x.masked_fill(MASK, 0.5), MATRIX),
        "masked_fill at run time": (lambda x, m: x.masked_fill(m == 0, 2), MATRIX, Public((4,))),
    },
    "`Embedding`, `index_select` and `table[ids]` with public ids": {
        "Embedding": (lambda x, ids: x + EMBEDDING(ids), MATRIX, Public((3,), 4)),
        "index_select": (lambda x, ids: x.index_select(1, ids), MATRIX, Public((2,), 3)),
        "an encrypted table": (lambda x, ids: x[ids - 1], MATRIX, Public((2, 2), 3, 0)),
    },
    "`sigmoid`, `tanh`, `GELU`, `SiLU`, `Mish`, `Softplus`, `LogSigmoid`, `erf`, `atan`, `asinh`": {
        "sigmoid": (torch.sigmoid, wide(4)),
        "tanh": (torch.tanh, wide(4)),
        "GELU": (nn.GELU(), wide(4)),
        "SiLU": (nn.SiLU(), wide(4)),
        "Mish": (nn.Mish(), wide(4)),
        "Softplus": (nn.Softplus(2), wide(4)),
        "LogSigmoid": (nn.LogSigmoid(), wide(4)),
        "erf": (torch.erf, wide(4)),
        "atan": (torch.atan, wide(4)),
        "asinh": (torch.asinh, wide(4)),
    },
    "`exp`, `expm1`, `2**x`, `sin`, `cos`, `sinh`, `cosh`": {
        "exp": (torch.exp, wide(4)),
        "expm1": (torch.expm1, wide(4)),
        "a fixed base": (lambda x: 2**x, wide(4)),
        "sin": (torch.sin, wide(4)),
        "cos": (torch.cos, wide(4)),
        "sinh": (torch.sinh, wide(4)),
        "cosh": (torch.cosh, wide(4)),
    },
    "`ELU`, `CELU`, `GLU`, `logaddexp`": {
        "ELU": (nn.ELU(), wide(4)),
        "CELU": (nn.CELU(2), wide(4)),
        "GLU": (nn.GLU(), wide(4)),
        "logaddexp": (torch.logaddexp, wide(4), wide(4)),
    },
    "`reciprocal`, `sqrt`, `rsqrt`, `log`, `log2`, `log10`, `log1p`, real powers": {
        "reciprocal": (torch.reciprocal, positive(4)),
        "sqrt": (torch.sqrt, positive(4)),
        "rsqrt": (torch.rsqrt, positive(4)),
        "log": (torch.log, positive(4)),
        "log2": (torch.log2, positive(4)),
        "log10": (torch.log10, positive(4)),
        "log1p": (torch.log1p, positive(4)),
        "a real power": (lambda x: x**-1.5, positive(4)),
    },
    "`/` by an encrypted value, negative integer powers": {
        "divide": (torch.div, VECTOR, positive(4)),
        "a negative power": (lambda x: x**-2, positive(4)),
    },
    "`norm`, `std`, `normalize`, `cosine_similarity`, `cdist`, `corrcoef`": {
        "norm": (lambda x: x.norm(dim=1), varied(3, 4)),
        "std": (lambda x: x.std(1), varied(3, 4)),
        "normalize": (functional.normalize, varied(3, 4)),
        "cosine_similarity": (nn.CosineSimilarity(), varied(3, 4), varied(1, 4)),
        "cdist": (torch.cdist, MATRIX, Uniform((2, 4), 1, 2)),
        "corrcoef": (torch.corrcoef, varied(3, 4)),
    },
    "`LayerNorm`, `RMSNorm`, `GroupNorm`, `InstanceNorm`, `BatchNorm` with no running statistics": {
        "LayerNorm": (layer(nn.LayerNorm(4)), varied(3, 4)),
        "RMSNorm": (layer(nn.RMSNorm(4)), varied(3, 4)),
        "GroupNorm": (layer(nn.GroupNorm(2, 4)), varied(2, 4, 2)),
        "InstanceNorm": (layer(nn.InstanceNorm1d(2, affine=True)), varied(2, 2, 4)),
        "batch statistics": (layer(nn.BatchNorm1d(2, track_running_stats=False)), varied(2, 2, 3)),
    },
    "`softmax`, `softmin`, `log_softmax`, `logsumexp`": {
        "softmax": (nn.Softmax(1), MATRIX),
        "masked softmax": (lambda x: x.masked_fill(~MASK, -math.inf).softmax(1), MATRIX),
        "softmin": (nn.Softmin(0), MATRIX),
        "log_softmax": (nn.LogSoftmax(1), MATRIX),
        "logsumexp": (lambda x: x.logsumexp((0, 2)), of(2, 2, 2)),
    },
    "`ReLU`, `abs`, `LeakyReLU`, `PReLU`, `SELU`, `maximum`, `minimum`": {
        "ReLU": (nn.ReLU(), VECTOR),
        "abs": (torch.abs, VECTOR),
        "LeakyReLU": (nn.LeakyReLU(0.2), VECTOR),
        "PReLU": (layer(nn.PReLU(4)), MATRIX),
        "SELU": (nn.SELU(), VECTOR),
        "maximum": (torch.maximum, VECTOR, VECTOR),
        "minimum": (torch.minimum, VECTOR, VECTOR),
    },
    "`clamp`, `ReLU6`, `Hardtanh`, `Hardsigmoid`, `Hardswish`, `Softshrink`, `HuberLoss`": {
        "clamp": (lambda x: x.clamp(-0.2, 0.5), wide(8)),
        "ReLU6": (lambda x: functional.relu6(x + 3), wide(8)),
        "Hardtanh": (nn.Hardtanh(), wide(8)),
        "Hardsigmoid": (nn.Hardsigmoid(), wide(8)),
        "Hardswish": (nn.Hardswish(), wide(8)),
        "Softshrink": (nn.Softshrink(), wide(8)),
        "HuberLoss": (nn.HuberLoss(), wide(4), VECTOR),
    },
    "`amax`, `amin`, `max`, `min` and max pooling, also adaptive, here of 3 or 4": {
        "amax": (lambda x: x.amax(1), MATRIX),
        "amin": (lambda x: x.amin(0), MATRIX),
        "max": (lambda x: x.max(1).values, MATRIX),
        "min": (torch.min, VECTOR),
        "MaxPool1d": (nn.MaxPool1d(3, 2, 1, ceil_mode=True), MATRIX),
        "MaxPool2d": (nn.MaxPool2d(2, 1, 1, 2), IMAGE),
        "MaxPool3d": (nn.MaxPool3d((2, 1, 2)), VOLUME),
        "AdaptiveMaxPool2d": (nn.AdaptiveMaxPool2d(2), IMAGE),
    },
    "`RNNCell`, `GRUCell`, `LSTMCell`": {
        "RNNCell": (layer(nn.RNNCell(4, 2)), MATRIX),
        "GRUCell": (layer(nn.GRUCell(4, 2)), MATRIX, of(3, 2)),
        "LSTMCell": (layer(nn.LSTMCell(4, 2)), MATRIX, (of(3, 2), of(3, 2))),
    },
    "`RNN`, `GRU`, `LSTM`, here over 2 steps": {
        "RNN": (layer(nn.RNN(3, 2, bidirectional=True)), SEQUENCE),
        "GRU": (layer(nn.GRU(3, 2)), SEQUENCE),
        "LSTM": (layer(nn.LSTM(3, 2)), SEQUENCE, (STATE, STATE)),
    },
    "`scaled_dot_product_attention`, `MultiheadAttention`": {
        "attention": (attend, HEAD, HEAD, HEAD),
        "causal attention": (lambda x: attend(x, x, x, is_causal=True, scale=0.3), of(3, 2)),
        "masked attention": (lambda x, m: attend(x, x, x, m.bool()), HEAD, Public((1, 3))),
        "MultiheadAttention": (lambda x: HEADS(x, x, x, attn_mask=CAUSAL), of(1, 3, 4)),
        "padded MultiheadAttention": (
            lambda x, m: HEADS(x, x, x, m.bool(), need_weights=False)[0],
            of(1, 3, 4),
            PADDING,
        ),
    },
    "`TransformerEncoderLayer`": {
        "TransformerEncoderLayer": (
            lambda x, m: ENCODER(x, src_key_padding_mask=m.bool()),
            varied(1, 3, 4),
            PADDING,
        ),
    },
}
CASES = {
    name: Case(name, function, inputs)
    for cases in ROWS.values()
    for name, (function, *inputs) in cases.items()
}


def measured_table():
    lines = ["| Operators | Depth |", "|---|---|"]
    for row, names in ROWS.items():
        depths = sorted(depth(lowered(CASES[name])) for name in names)
        span = f"{depths[0]} to {depths[-1]}" if depths[0] < depths[-1] else depths[0]
        lines.append(f"| {row} | {span} |")
    return "\n".join(lines) + "\n"


def manuals_table():
    return re.search(r"^\| Operators \| Depth \|\n(\|.*\n)*", PAGE.read_text(), re.M)[0]


if __name__ == "__main__":
    PAGE.write_text(PAGE.read_text().replace(manuals_table(), measured_table()))
