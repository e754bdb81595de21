"""A mask reaches a softmax as its public offset, and never enters an encrypted value."""

import math
from dataclasses import replace

import pytest
import torch
from torch import nn
from torch.nn import functional

from ringloom import compile as fc
from ringloom.errors import CaptureError, MaterialError
from support.compiling import deployed, distance, toy, uniform

SHAPE = (1, 2, 4, 4)
KEPT = torch.tensor([[1, 1, 1, 0]])
FILLS = [-1e4, -1e9, torch.finfo(torch.float32).min, torch.finfo(torch.float64).min, -math.inf]


def offset(kept, fill):
    return torch.where(kept.bool(), torch.zeros((), dtype=torch.float64), fill)


def assigned(x, kept, fill):
    x = x.clone()
    x[..., 3:] = fill
    return x


# Ways to hide the scores whose key is not kept.
IDIOMS = {
    "added": lambda x, kept, fill: x + offset(kept, fill),
    "filled": lambda x, kept, fill: x.masked_fill(kept == 0, fill),
    "filled in place": lambda x, kept, fill: (x * 1).masked_fill_(~kept.bool(), fill),
    "chosen": lambda x, kept, fill: torch.where(kept > 0, x, fill),
    "scaled afterwards": lambda x, kept, fill: (x + offset(kept, fill)) / 2,
    "moved afterwards": lambda x, kept, fill: (x + offset(kept, fill)).transpose(1, 2),
    "added first": lambda x, kept, fill: (offset(kept, fill) + x[0, 0]) + x + 1,
    "through baddbmm": lambda x, kept, fill: torch.baddbmm(offset(kept, fill), x[0], x[0] / 4),
    "assigned": assigned,
}


def scores_of(captured):
    """Return a Compilation whose result is the encrypted operand of the only softmax."""
    program = captured.program
    (node,) = (node for node in program.operations if node.name == "tensor.softmax")
    return fc.Compilation(replace(program, outputs=node.operands[0]), captured.material_bindings)


@pytest.mark.parametrize("fill", FILLS)
@pytest.mark.parametrize("idiom", IDIOMS)
@pytest.mark.parametrize("arrives_at_run_time", [False, True])
def test_a_mask_stays_out_of_the_scores(idiom, fill, arrives_at_run_time):
    def weights(x, kept):
        return IDIOMS[idiom](x, kept, fill).double().softmax(-1)

    x = uniform(*SHAPE)
    mask = fc.message((1, 4), bound=(0, 1)) if arrives_at_run_time else fc.static(KEPT)
    captured = fc.capture(weights, inputs=[fc.encrypted(SHAPE), mask])
    given = [x, KEPT] if arrives_at_run_time else [x]
    assert distance(fc.evaluate(captured, *given), weights(x, KEPT)) < 1e-12
    assert fc.evaluate(scores_of(captured), *given).abs().max() <= 2


@pytest.mark.parametrize(
    "use",
    [
        lambda y, x: y,
        lambda y, x: y.T[0] * 2,
        lambda y, x: y.sigmoid(),
        lambda y, x: y.sum(),
        lambda y, x: (y * x).softmax(-1),
        lambda y, x: (y @ x).softmax(-1),
        lambda y, x: y.log_softmax(-1),
    ],
)
@pytest.mark.parametrize("fill", FILLS[2:])
def test_any_other_use_of_minus_infinity_is_refused(use, fill):
    with pytest.raises(CaptureError, match="can only go into softmax"):
        fc.capture(lambda x: use(x + offset(KEPT, fill), x), inputs=[fc.encrypted((4, 4))])


@pytest.mark.parametrize("shape", [SHAPE, SHAPE[1:]], ids=["fused", "step by step"])
def test_a_query_that_a_fixed_mask_leaves_no_key_gives_zeros(shape):
    def attend(x):
        return functional.scaled_dot_product_attention(x, x, x, torch.ones(4, 4).tril(-1) > 0)

    x = uniform(*shape)
    found = fc.evaluate(fc.capture(attend, inputs=[fc.encrypted(shape)]), x)
    assert distance(found, attend(x)) < 1e-12
    assert not found[..., 0, :].any()


def test_heads_may_share_their_keys():
    def attend(q, k):
        return functional.scaled_dot_product_attention(q, k, k, is_causal=True, enable_gqa=True)

    q, k = uniform(1, 4, 3, 2), uniform(1, 2, 5, 2)
    captured = fc.capture(attend, inputs=[fc.encrypted(q.shape), fc.encrypted(k.shape)])
    assert distance(fc.evaluate(captured, q, k), attend(q, k)) < 1e-12


@pytest.mark.parametrize("norm_first", [False, True])
@pytest.mark.parametrize("arrives_at_run_time", [False, True])
def test_a_stock_encoder_takes_boolean_masks(norm_first, arrives_at_run_time):
    layer = nn.TransformerEncoderLayer(4, 2, 8, batch_first=True, norm_first=norm_first)
    encoder = nn.TransformerEncoder(layer, 2, enable_nested_tensor=not norm_first).eval()
    x, padding = uniform(1, 4, 4), KEPT == 0
    mask = fc.message((1, 4), samples=padding) if arrives_at_run_time else fc.static(padding)
    inputs = {"src": fc.encrypted(x.shape), "src_key_padding_mask": mask}
    found = fc.evaluate(
        fc.capture(encoder, inputs=inputs), *[x, padding][: 1 + arrives_at_run_time]
    )
    assert distance(found, encoder.double()(x, src_key_padding_mask=padding)) < 1e-12


def test_a_mask_of_numbers_is_added_to_the_scores():
    heads, x, bias = nn.MultiheadAttention(4, 2).eval(), uniform(3, 4), uniform(3, 3)

    def attend(x, bias):
        return heads(x, x, x, attn_mask=bias)

    captured = fc.capture(attend, inputs=[fc.encrypted(x.shape), fc.message(bias.shape)])
    heads.double()
    assert distance(fc.evaluate(captured, x, bias), attend(x, bias)) < 1e-12


def library_attention(x, kept, is_fused):
    """Treat a mask as transformer libraries do, with a shortcut that needs its values."""
    kept = kept.to(dtype=torch.bool)
    if not torch.compiler.is_compiling() and kept.all():
        return functional.scaled_dot_product_attention(x, x, x)
    rows, keys = torch.arange(1).view(1, 1, 1, 1), torch.arange(4).view(1, 1, 1, 4)
    mask = (keys.mT.new_ones((), dtype=torch.bool) & kept[rows, keys]).expand(1, -1, 4, 4)
    if is_fused:
        return functional.scaled_dot_product_attention(x, x, x, attn_mask=mask)
    extended = (1.0 - mask.to(x.dtype)) * torch.finfo(x.dtype).min
    return functional.softmax(x @ x.mT / 2 + extended, dim=-1) @ x


@pytest.mark.parametrize("is_fused", [False, True])
def test_a_model_learns_that_it_cannot_read_its_mask(is_fused, backend):
    masks = torch.ones(4, 4).tril().repeat(16, 1)
    inputs = [
        fc.encrypted(SHAPE, samples=uniform(64, *SHAPE)),
        fc.message((1, 4), bound=(0, 1), samples=masks),
        fc.static(is_fused),
    ]
    captured = fc.capture(library_attention, inputs=inputs)
    assert not torch.compiler.is_compiling()
    compilation = fc.lower(captured, config=toy(24), precision_bits=8)
    run, x = deployed(compilation, backend), uniform(*SHAPE)
    for kept in (KEPT, torch.ones(1, 4)):
        expected = library_attention(x, kept, is_fused)
        assert distance(fc.evaluate(captured, x, kept), expected) < 1e-12
        assert distance(run(x, kept), expected) <= compilation.interface.error_bound


@pytest.mark.parametrize("fill", [-1e4, -math.inf])
def test_a_mask_that_hides_a_whole_row_at_run_time_is_refused(fill, backend):
    inputs = [
        fc.encrypted(4, samples=uniform(64, 4)),
        fc.message(4, bound=(0, 1), samples=torch.ones(4, 4).tril().repeat(16, 1)),
    ]
    captured = fc.capture(lambda x, kept: (x + offset(kept, fill)).softmax(0), inputs=inputs)
    run = deployed(fc.lower(captured, config=toy(24), precision_bits=6), backend)
    assert abs(run(uniform(4), KEPT[0]).sum() - 1) < 0.1
    with pytest.raises(MaterialError, match="hides every score in a row"):
        run(uniform(4), torch.zeros(4))


def test_a_refused_capture_lowers_the_flag_too():
    with pytest.raises(CaptureError, match="argmax"):
        fc.capture(lambda x, m: x.argmax(), inputs=[fc.encrypted(2), fc.message(2)])
    assert not torch.compiler.is_compiling()
