import functools
import inspect

import numpy as np
import pytest
import torch
from torch import nn

from ringloom import compile as fc
from ringloom.backend import OperationBackend
from ringloom.errors import CaptureError, LinkError, ParameterError, StateError
from support.compiling import deployed, distance, toy, uniform

X = fc.encrypted((1, 4))


STATE = torch.zeros(1, 4)


def changes_a_global(x):
    STATE[0] = x[0]
    return x


def reads_a_stale_reshape(x):
    y = x * 2
    part = y.reshape(2, 2)
    y += 1
    return part * 2


def changes_what_may_be_a_copy(x):
    y = x.expand(2, 4).T
    y.contiguous().add_(1)
    return y * 2


@pytest.mark.parametrize(
    ("function", "below", "advice"),
    [
        (lambda x: x.max(1).indices * x, 0, "indices of max .* after decrypting"),
        (lambda x: x if x.sum() > 0 else -x, 0, "do not compare.* both sides"),
        (lambda x: x if x.sum() else -x, 0, "decide a branch"),
        (lambda x: x * float(x[0, 0]), 0, "cannot be read"),
        (lambda x: x * x.tolist()[0][0], 0, "cannot be read"),
        (lambda x: np.sin(x), 0, "Use torch's"),
        (lambda x: np.asarray(x), 0, "cannot be read"),
        (lambda x: x.sort(1)[0], 0, "sort .* after decrypting"),
        (lambda x: nn.Hardshrink()(x), 0, "hardshrink has no .* do not compare"),
        (lambda x: torch.lgamma(x), 0, "lgamma has no encrypted form. Write it with"),
        (lambda x: x / torch.zeros(4), 0, "has a zero"),
        (lambda x: x**x, 0, "one fixed number"),
        (lambda x: (-2) ** x, 0, "positive base"),
        (lambda x: x.long(), 0, "floating point"),
        (lambda x: x * 1j, 0, "complex"),
        (lambda x: x * float("nan"), 0, "finite"),
        (lambda x: x + torch.ones(3), 0, r"\[1, 4\] and \[3\] do not fit"),
        (lambda x: x.no_such_method(), 0, "AttributeError"),
        (changes_a_global, 1, r"outside the function.*x = x \+ y"),
        (changes_what_may_be_a_copy, 3, "changed in place"),
        (reads_a_stale_reshape, 4, "changed in place"),
    ],
)
def test_a_refusal_gives_the_users_line_and_an_alternative(function, below, advice):
    line = inspect.getsourcelines(function)[1] + below
    with pytest.raises(
        CaptureError, match=f"^capture: .*{advice}.*test_capture.py:{line}"
    ) as raised:
        fc.capture(function, inputs=[X])
    assert raised.value.stage == "capture"


@pytest.mark.parametrize(
    ("layer", "advice"),
    [
        (nn.Threshold(0.5, 0), r"do not compare.*in 0 \(Threshold\)"),
        (nn.Dropout(), r"model.eval\(\).*in 0 \(Dropout\)"),
        (nn.BatchNorm1d(2), r"model.eval\(\).*in 0 \(BatchNorm1d\)"),
    ],
)
def test_a_refused_layer_is_named_and_left_as_it_was(layer, advice):
    before = {name: data.clone() for name, data in layer.state_dict().items()}
    with pytest.raises(CaptureError, match=advice):
        fc.capture(nn.Sequential(layer), inputs=[fc.encrypted((2, 2, 4))])
    assert all(torch.equal(data, before[name]) for name, data in layer.state_dict().items())


@pytest.mark.parametrize("result", [None, 1.0, torch.ones(2)])
def test_a_result_must_depend_on_an_encrypted_input(result):
    with pytest.raises(CaptureError, match="depend on an encrypted input"):
        fc.capture(lambda x: (x, result), inputs=[X])


def test_a_tensor_kept_from_another_capture_is_refused():
    kept = []
    fc.capture(lambda x: kept.append(x) or x, inputs=[X])
    with pytest.raises(CaptureError, match="another capture"):
        fc.capture(lambda x: x + kept[0], inputs=[X])


def test_inputs_by_name_follow_the_parameters_and_static_ones_are_fixed():
    def function(x, power, /, *, w):
        return x**power * w

    inputs = {"w": fc.message(4), "power": fc.static(3), "x": X}
    captured, x, w = fc.capture(function, inputs=inputs), uniform(1, 4), uniform(4)
    assert list(captured.program.inputs) == ["x", "w"]
    assert distance(fc.evaluate(captured, x, w), x**3 * w) < 1e-15


def nested(x, state, more):
    return x * state[0] + state[1] ** more["power"] - more["w"][0]


NESTED = [X, (X, X), {"w": [fc.message(4)], "power": fc.static(2)}]


def test_each_tensor_in_a_tuple_is_an_input_of_the_program():
    captured = fc.capture(nested, inputs=NESTED)
    assert list(captured.program.inputs) == ["x", "state.0", "state.1", "more.w.0"]
    x, h, c, w = uniform(1, 4), uniform(1, 4), uniform(1, 4), uniform(4)
    assert distance(fc.evaluate(captured, x, h, c, w), x * h + c**2 - w) < 1e-15


def test_a_compiled_function_takes_the_tuples_that_it_was_described_with(backend):
    compilation = fc.lower(fc.capture(nested, inputs=NESTED), config=toy())
    client = deployed(compilation, backend).client
    keys = client.evaluation_keys()
    compiled = fc.compile(nested, inputs=NESTED, config=toy(), keys=keys, backend=backend)
    x, h, c, w = uniform(1, 4), uniform(1, 4), uniform(1, 4), uniform(4)
    first, *state = client.encrypt(x, h, c)
    result = compiled(first, state, {"w": [w], "power": 2})
    assert distance(client.decrypt(result), x * h + c**2 - w) < 2**-12
    with pytest.raises(StateError, match="'state' must be a tuple of 2 items"):
        compiled(first, state[0], {"w": [w], "power": 2})


@pytest.mark.parametrize("dtype", [torch.float16, torch.float32, torch.float64])
@pytest.mark.parametrize("mode", [torch.enable_grad, torch.inference_mode])
def test_weights_are_copied_under_their_own_names(dtype, mode):
    model, x = nn.Sequential(nn.Linear(4, 2), nn.BatchNorm1d(2)).to(dtype).eval(), uniform(1, 4)
    with mode():
        captured = fc.capture(model, inputs=[X])
    assert {"0.weight", "0.bias"} <= set(captured.program.material_descriptions)
    expected = model.double()(x)
    nn.init.zeros_(model[0].weight)
    assert distance(fc.evaluate(captured, x), expected) < 1e-14


def test_a_captured_program_has_no_parameters_until_it_is_lowered():
    captured = fc.capture(torch.square, inputs=[X])
    assert not captured.program.config
    with pytest.raises(StateError, match=r"fc\.lower chooses"):
        captured.program.config.N  # noqa: B018
    with pytest.raises(LinkError, match=r"Run fc\.lower"):
        OperationBackend().link(captured)


@pytest.mark.parametrize(
    ("shape", "options", "cause"),
    [
        ((0, 2), {}, "at least 1"),
        ((1 << 13, 1 << 12), {}, r"2\^24 elements"),
        (2, {"bound": 0}, "positive"),
        (2, {"bound": (3, 1)}, "low < high"),
        (2, {"bound": float("inf")}, "finite"),
        (2, {"samples": np.ones((5, 3))}, "on a new first axis"),
        (2, {"samples": np.ones((0, 2))}, "one or more"),
        (2, {"samples": [[0, 3]], "bound": 2}, r"value 3, outside \[-2, 2\]"),
    ],
)
def test_a_wrong_description_is_refused(shape, options, cause):
    with pytest.raises(ParameterError, match=cause):
        fc.encrypted(shape, **options)


@pytest.mark.parametrize(
    ("inputs", "cause"),
    [
        (X, "a list or a mapping"),
        ([uniform(4)], "fc.encrypted"),
        ([(X, uniform(4))], "fc.encrypted"),
        ([fc.message(4)], "no input is"),
    ],
)
def test_wrong_inputs_are_refused(inputs, cause):
    with pytest.raises(CaptureError, match=cause):
        fc.capture(torch.square, inputs=inputs)


class Holder:
    def __init__(self, layer):
        self.layer = layer

    def __call__(self, x):
        return self.layer(x)


WRAPPERS = {
    "lambda": lambda layer: lambda x: layer(x),
    "partial": lambda layer: functools.partial(lambda f, x: f(x), layer),
    "decorator": lambda layer: torch.no_grad()(layer.forward),
    "plain class": Holder,
    "inference mode": lambda layer: torch.inference_mode()(layer.forward),
}


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float32, torch.float64])
@pytest.mark.parametrize("wrapper", WRAPPERS)
def test_a_wrapped_model_is_captured_as_the_model_itself(wrapper, dtype):
    layers = nn.Conv2d(1, 2, 2), nn.BatchNorm2d(2), nn.Flatten(2), nn.Conv1d(2, 2, 1)
    model, x = nn.Sequential(*layers, nn.Linear(4, 2)).to(dtype).eval(), uniform(1, 1, 3, 3)
    captured = fc.capture(WRAPPERS[wrapper](model), inputs=[fc.encrypted(x.shape)])
    assert distance(fc.evaluate(captured, x), model.double()(x)) < 1e-14


@pytest.mark.parametrize(
    "product",
    [
        lambda x, w: torch.tensordot(x, w, 1),
        lambda x, w: torch.inner(x, w),
        lambda x, w: torch.linalg.multi_dot([x, w, w]),
        lambda x, w: torch.linalg.vecdot(x, w),
        lambda x, w: x + torch.ones_like(x) @ w,
        lambda x, w: x + nn.functional.linear(x.new_ones(4), w, w[0]),
    ],
)
def test_a_product_takes_float32_weights_from_a_closure(product):
    w, x = uniform(4, 4).float(), uniform(1, 4)
    captured = fc.capture(lambda x: product(x, w), inputs=[X])
    assert distance(fc.evaluate(captured, x), product(x, w.double())) < 1e-14


class Inferring(nn.Linear):
    @torch.inference_mode()
    def forward(self, x):
        y = super().forward(x.reshape(2, 2).T.contiguous())
        y += self.bias * 2
        return nn.functional.dropout(y, training=False).flatten().square()


@pytest.mark.parametrize("mode", [torch.enable_grad, torch.no_grad, torch.inference_mode])
def test_a_forward_in_inference_mode_is_captured(mode):
    x = uniform(1, 4)
    with mode():
        model = Inferring(2, 3, dtype=torch.float64)
        captured = fc.capture(model, inputs=[X])
    assert distance(fc.evaluate(captured, x), model(x)) < 1e-14


def test_a_model_that_was_made_in_inference_mode_is_refused_for_its_own_fault():
    with torch.inference_mode():
        model = nn.Sequential(nn.BatchNorm1d(4), nn.Hardshrink()).eval()
    with pytest.raises(CaptureError, match="hardshrink has no encrypted form"):
        fc.capture(model, inputs=[X])


def test_lazy_layers_get_their_weights_as_in_a_first_call():
    model, x = nn.Sequential(nn.LazyLinear(3), nn.LazyBatchNorm1d()).eval(), uniform(1, 4)
    captured = fc.capture(model, inputs=[X])
    assert distance(fc.evaluate(captured, x), model.double()(x)) < 1e-14


@pytest.mark.parametrize(
    "function",
    [
        lambda x: torch.tensor([x.sum(), x.mean()]),
        lambda x: torch.tensor([[x[0, 0], 2], [0.1, x[0, :1]]], dtype=torch.float64),
        lambda x: torch.as_tensor(data=(x.sum(1), x[0, 1])),
        lambda x: x.new_tensor([x.sum(), 0.1]) + x.new_tensor([1, 2]),
    ],
)
def test_a_tensor_is_made_from_a_list_of_traced_numbers(function):
    x = uniform(1, 4)
    assert distance(fc.evaluate(fc.capture(function, inputs=[X]), x), function(x)) < 1e-14


def test_control_characters_in_a_name_are_escaped():
    name, model = "a\x1b[2J\nb", nn.Sequential()
    model.add_module(name, nn.Linear(4, 2))
    nn.init.constant_(model[0].weight, float("nan"))
    for function, inputs in [
        (model, [X]),
        (type(name, (nn.Hardshrink,), {})(1), [X]),
        (lambda x: x, {"x": X, name: X}),
        (torch.neg, {name: X}),
        (lambda **given: torch.square(**given), {name: X}),
        (lambda x: x, {name: 1}),
    ]:
        with pytest.raises(CaptureError) as raised:
            fc.capture(function, inputs=inputs)
        assert str(raised.value).isprintable()
