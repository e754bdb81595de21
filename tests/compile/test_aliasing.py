"""In-place calls, views and casts are captured as they run in the clear, or are refused."""

import copy
import itertools
import random

import pytest
import torch

from ringloom import compile as fc
from ringloom.errors import CaptureError
from support.processes import run_code

# Small integers, which every dtype holds exactly.
DATA = torch.tensor([[1.0, -2, 3], [0, 2, -1], [-3, 1, 2]], dtype=torch.float64)

DERIVATIONS = [
    *("{a}.float()", "{a}.double()", "{a}.to(torch.float32)", "{a}.to(torch.float64, copy=True)"),
    *("{a}.type_as({b})", "{a}.to({b})", "{a}.type(torch.FloatTensor)", "{a}.cpu()"),
    *("torch.as_tensor({a}, dtype=torch.float32)", "torch.asarray({a})", "{a}.clone()"),
    *("{a}.contiguous()", "torch.Tensor.contiguous({a})", "{a}.detach()", "{a}.data", "+{a}"),
    *("{a}.T", "{a}.flatten().reshape(3, 3)", "{a}[:]", "{a}[[0, 1, 2]]", "{a}.flip(0)"),
    *("{a}[:1].expand(3, 3)", "{a}.flatten()[:5].unfold(0, 3, 1)", "copy.copy({a})"),
    *("{a} + {b}", "{a} * 1", "torch.dropout({a}, 0.5, False)"),
    *("{a}.abs()", "{a}.narrow(0, 0, 3)", "{a}[None].amax(0)"),
]
# Tensors that start in the clear, and their views.
FROM_CONSTANTS = [
    *("torch.zeros(3, 3)", "{a}.new_ones(3, 3)", "torch.arange(9.0).view(3, 3).T"),
    *("torch.arange(3.0).expand(3, 3)", "{a}.T", "{a}[:]", "{a}.flatten().reshape(3, 3)"),
    *("{a}.contiguous()", "{a}.clone()", "{a}.data", "{a} + {b}"),
]
WRITES = [
    *("{a} += 1", "{a} *= 2", "{a} -= {b}", "{a}.neg_()", "{a}.relu_()", "{a}.tril_()", "{a}.t_()"),
    *("{a}[0].add_(1)", "{a} -= {b}[:, :1]", "{a}.data.mul_(2)", "{a}.data = {b} * 2"),
    *("{a}.copy_({b} * 2)", "{a}.set_({b} * 2)", "torch.add({b}, 1, out={a})", "{a}[0] = 1"),
    *("{a}[1] = {b}[2]", "{a}[0, 1] += {b}[2, 2]", "{a}[:, 1:] = {b}[:, :2] * 2", "{a}.zero_()"),
    *("{a}[[2, 0]] = {b}[:2] * 2", "{a}.diagonal().sub_({b}[0, 1])", "{a}.view(9)[4] = {b}[0, 0]"),
    *("{a}.unbind()[1].clamp_(0, 1)", "{a}.masked_fill_(torch.eye(3) > 0, 2)"),
]


def defined(*lines):
    scope = {"torch": torch, "copy": copy}
    exec("\n    ".join(["def program(x):", *lines]), scope)
    return scope["program"]


def random_lines(seed, derivations):
    choose, names, lines = random.Random(seed), ["x"], []
    for kinds in choose.choice(["dw", "ddw", "dwd", "dwdw", "ddwd", "dddww"]):
        operands = {"a": choose.choice(names[-2:]), "b": choose.choice(names)}
        if kinds == "w":
            lines.append(choose.choice(WRITES).format(**operands))
        else:
            names.append(f"v{len(names)}")
            lines.append(f"{names[-1]} = {choose.choice(derivations).format(**operands)}")
    return [*lines, f"return {choose.choice(names)} + 10 * {choose.choice(names)}"]


def clear_results(program):
    """Capture knows neither an input's dtype nor its strides, so it must agree with each."""
    for dtype in (torch.float32, torch.float64):
        for x in (DATA.to(dtype, copy=True), DATA.T.contiguous().to(dtype).T):
            try:
                yield program(x).double()
            except RuntimeError:  # torch refuses some overlapping writes itself
                continue


def captured_result(program):
    return fc.evaluate(fc.capture(program, inputs=[fc.encrypted((3, 3), bound=3)]), DATA)


@pytest.mark.parametrize("derivations", [DERIVATIONS, FROM_CONSTANTS], ids=["inputs", "constants"])
def test_a_random_program_is_captured_as_it_runs_in_the_clear_or_is_refused(derivations):
    compared = 0
    for seed in range(1500):
        lines = random_lines(seed, derivations)
        program = defined(*lines)
        try:
            found = captured_result(program)
        except CaptureError:
            continue
        for expected in clear_results(program):
            assert torch.equal(found, expected), "\n".join(lines)
            compared += 1
    assert compared > 1000


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        ("x.data = x * 2; return x", "assigning to .data"),
        ("x.data = torch.ones(3, 3); return x * x", "assigning to .data"),
        ("h = x.float(); h += 1; return x + h", "view or a cast"),
        ("h = x.double(); h += 1; return x + h", "view or a cast"),
        ("h = x.float(); x += 1; return x + h", "view or a cast"),
        ("h = x.contiguous(); h.t_(); return x + h", "view or a cast"),
        ("z = torch.zeros(3, 3); h = z.to(x.dtype); h += x; return z + h", "view or a cast"),
        ("z = torch.zeros_like(x); h = z.float(); z[0] = x[0]; return z + h", "view or a cast"),
        ("x -= x[:, :1]; return x", "overlaps"),
        ("h = x.unfold(1, 2, 1); h += 1; return h", "share their memory"),
        ("torch.add(x, 1, out=x); return x", "out="),
        ("return copy.deepcopy(x)", "clone"),
    ],
)
def test_a_write_that_capture_cannot_follow_is_refused(source, cause):
    with pytest.raises(CaptureError, match=cause):
        captured_result(defined(source))


@pytest.mark.parametrize(
    "source",
    [
        "x = x.float(); x -= 1; x *= x; return x",
        "h = x.float().clone(); h += 1; return x + h",
        "h = x.float(); h = h + 1; return x + h",
        "h = x.to(torch.float32, copy=True); h += 1; return x + h",
        "h = x.to(torch.float32, False, True); h += 1; return x + h",
        "h = x.to('cpu'); h += 1; return x + h",
        "a, b, _ = x.unbind(); a *= b; return a",
        "x *= x.detach(); return x",
        "h = x[0]; h.unsqueeze_(0); return x + h",
        "h = torch.zeros(3, 3).to(x); h[0] = x[1]; return h",
        "h = x[0]; x += 1; return h * 2",
        "h = x[1:]; h[0, 1] = 5; return x",
        "a, b = x[0], x.T; a *= 2; b[0] -= x[2, 2]; return a + b + x",
        "h = torch.zeros(3, 3); g = h; h += x; return g",
        "h = torch.zeros(3, 3); row = h[1]; h[:, 0] = x[0]; row += 1; return h + row",
        "h = x.new_zeros(2, 3); h[0] = x[0]; h[1] = h[0] * x[1]; h.t_(); return h",
        "h = torch.full((2, 3), torch.nan); h[0], h[1] = x[2], x[0]; return h",
        "h = x[:1].expand(3, 3).contiguous(); h += 1; return h",
        "h = x.unfold(1, 2, 1).reshape(-1); h += 1; return h",
    ],
)
def test_a_write_with_one_meaning_is_captured(source):
    program = defined(source)
    results = list(clear_results(program))
    assert len(results) == 4
    assert all(torch.equal(captured_result(program), expected) for expected in results)


def test_memory_from_outside_the_function_takes_no_traced_value():
    layer, array = torch.nn.Linear(3, 3), DATA.numpy().copy()
    layer.weight.grad = torch.zeros(3, 3)
    targets = [
        lambda: DATA,
        lambda: DATA[0:3],
        layer.weight.detach,
        lambda: layer.weight.grad,
        lambda: torch.as_tensor(array),
    ]
    for target in targets:
        with pytest.raises(CaptureError, match="outside the function"):
            captured_result(lambda x, target=target: target().copy_(x))


def test_a_tensor_that_took_traced_values_has_its_own_again_after_the_capture():
    kept = []
    captured_result(lambda x: kept.append(torch.ones(3, 3)) or kept[0].add_(x))
    assert torch.equal(kept[0], torch.ones(3, 3))


def test_filling_a_tensor_stores_indices_in_proportion_to_its_size():
    def filled(x):
        out = torch.zeros(30, 30)
        for i, j in itertools.product(range(30), repeat=2):
            out[i, j] += x[i] * x[j]
        return out

    captured, x = fc.capture(filled, inputs=[fc.encrypted(30)]), torch.arange(30.0)
    assert torch.equal(fc.evaluate(captured, x), torch.outer(x, x).double())
    assert sum(data.numel() for data in captured.material_bindings.values()) < 3 * 30 * 30


def test_a_call_that_would_read_the_missing_memory_is_refused():
    """It runs in another process, as torch would read from a null pointer."""
    printed = run_code("""
        import torch
        from ringloom import compile as fc
        from ringloom.errors import CaptureError

        for function in (lambda x: x.apply_(abs), lambda x: x * torch.ones_like(x).map_(x, max)):
            try:
                fc.capture(function, inputs=[fc.encrypted(2)])
            except CaptureError as error:
                print(error)
    """)
    assert printed.count("needs the tensor's memory") == 2
