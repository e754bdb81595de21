import pytest
import torch
from torch import nn

import ringloom as fh
from ringloom import compile as fc
from ringloom.backend import OperationBackend
from ringloom.errors import (
    CaptureError,
    LinkError,
    MaterialError,
    ParameterError,
    SpecializationMiss,
    StateError,
    TransformError,
)
from ringloom.plugin import Backend
from support.compiling import deployed, distance, lowered, toy, uniform
from support.rings import error


@pytest.fixture(scope="module")
def keys(engine):
    return engine.create_evaluation_keys(engine.secret_key, rotations=range(1, 64))


@pytest.fixture
def options(keys, backend):
    return {"keys": keys, "backend": backend}


def test_a_decorated_torch_function_runs_on_plain_ciphertexts(engine, options):
    @fc.compile(**options)
    def blend(v, w, step=1):
        """Its own words."""
        return torch.roll(v * v, step) * 0.5 + v * w + 1.0

    v, w = uniform(2, 64), uniform(64)
    x = engine.encrypt_message(v)
    assert error(engine, blend(x, w), blend.__wrapped__(v, w)) < 1e-7
    assert error(engine, blend(w=-w.numpy(), v=x), blend.__wrapped__(v, -w)) < 1e-7
    assert (len(blend.specializations), blend.__doc__) == (1, "Its own words.")
    assert error(engine, blend(x, engine.encrypt_message(w), 3), blend.__wrapped__(v, w, 3)) < 1e-7


def test_a_function_of_engine_calls_takes_messages_at_run_time(engine, keys, backend):
    evaluator = fh.Evaluator(engine, keys)
    compiled = fc.compile(
        lambda x, m: evaluator.subtract(evaluator.multiply(x, m), m), backend=backend
    )
    v = uniform(64)
    for m in (uniform(64), uniform(64).float()):
        assert error(engine, compiled(engine.encrypt_message(v), m), v * m - m) < 1e-7
    assert len(compiled.specializations) == 1


def test_a_short_message_is_read_and_returned_as_encrypt_message_lays_it_out(engine, options):
    layer, x = nn.Linear(5, 3).double(), uniform(5)
    compiled = fc.compile(
        lambda x: (layer(x.roll(1)), x.sum()), inputs=[fc.encrypted(5)], **options
    )
    vector, total = compiled(engine.encrypt_message(x))
    assert error(engine, vector, nn.functional.pad(layer(x.roll(1)).detach(), (0, 61))) < 1e-7
    assert error(engine, total, x.sum()) < 1e-7


def test_a_clients_ciphertexts_serve_the_model_or_its_compilation(backend):
    model, x = nn.Sequential(nn.Linear(6, 4), nn.Tanh()).double(), uniform(1, 6)
    compilation = lowered(model, (1, 6))
    client = deployed(compilation, backend).client
    options = {"keys": client.evaluation_keys(), "backend": backend}
    inputs = [fc.encrypted((1, 6))]
    for compiled in (
        fc.compile(model, inputs=inputs, **options),
        fc.compile(compilation, **options),
    ):
        assert distance(client.decrypt(compiled(client.encrypt(x))), model(x)) < 2**-12
    assert "relinearization" not in compilation.material_bindings
    with pytest.raises(CaptureError, match=r"give fc\.compile the `inputs`"):
        fc.compile(model, **options)(client.encrypt(x))


def test_a_miss_says_what_differed(engine, options):
    compiled = fc.compile(lambda x, w, c: x * w * c, on_miss="error", **options)
    x, w = engine.encrypt_message(1), uniform(64)
    with pytest.raises(SpecializationMiss, match="none yet"):
        compiled(x, w, 2)
    prepared = compiled.prepare(x, w, 2)
    assert compiled.specializations == (prepared,)
    assert prepared.executable.program is prepared.compilation.program
    assert error(engine, compiled(engine.encrypt_message(2), -w, 2), -4 * w) < 1e-7
    for arguments, difference in [
        ((engine.encrypt_message(1, depth=1), w, 2), "x: depth is 1, not 0"),
        ((engine.encrypt_message([[1]] * 2), w, 2), r"x: batch shape is \(2,\), not \(\)"),
        ((x.to("meta"), w, 2), "x: device is meta, not cpu"),
        ((x, w[:1], 2), r"w: shape is \(1,\), not \(64,\)"),
        ((x, w, 2.5), "c: value is 2.5, not 2"),
    ]:
        with pytest.raises(SpecializationMiss, match=f"^specialization: .*{difference}"):
            compiled(*arguments)


def test_an_input_may_come_at_a_later_depth(engine, options):
    compiled, v = fc.compile(lambda x, y: x * y + x, **options), uniform(64)
    result = compiled(engine.encrypt_message(v), engine.encrypt_message(v, depth=2, scale=2.0**38))
    assert (result.depth, error(engine, result, v * v + v) < 1e-6) == (3, True)


def test_the_cache_is_bounded_and_clear_captures_anew(engine, options):
    constants, x = {"bias": 1}, engine.encrypt_message(1)
    compiled = fc.compile(lambda x, c: x * c + constants["bias"], cache_size=2, **options)
    first, _, again, third = (compiled.prepare(x, c) for c in (1, 2, 1, 3))
    assert compiled.specializations == (first, third) == (again, third)
    constants["bias"] = 5
    assert error(engine, compiled(x, 1), 2) < 1e-7
    compiled.clear()
    assert error(engine, compiled(x, 1), 6) < 1e-7


def test_an_error_names_its_stage_and_keeps_the_specializations(engine, keys, backend):
    x, relinearization = engine.encrypt_message(0.5), [keys.relinearization]
    compiled = fc.compile(lambda x, f: f(x), keys=relinearization, backend=backend)
    good = compiled.prepare(x, torch.square)
    for function, kind, stage, cause in [
        (torch.sign, CaptureError, "capture", "sign has no"),
        (lambda x: engine.add(x), CaptureError, "capture", "TypeError: .*missing"),
        (torch.tanh, TransformError, "pass approximate_activations", "needs the range"),
        (lambda x: x**16, TransformError, "pass select_parameters", "needs depth 4"),
        (lambda x: x.roll(3), MaterialError, "material preparation", "'rotation_3'"),
    ]:
        with pytest.raises(kind, match=f"(?s)^{stage}: .*{cause}") as raised:
            compiled(x, function)
        assert raised.value.stage == stage
    assert raised.value.compilation.interface.required_keys[0].step == 3
    assert compiled.specializations == (good,)
    with pytest.raises(LinkError, match=r"^link: ") as raised:
        fc.compile(torch.neg, backend=OperationBackend([Backend("empty", "cpu", {})]))(x)
    assert raised.value.compilation.program.operations


@pytest.mark.parametrize(
    "function",
    [
        lambda x, engine: engine.add(x * 2, x),
        lambda x, engine: fh.Ciphertext.stack_batch([x * 2, x]),
        lambda x, engine: (x * 2).depth,
    ],
)
def test_a_mistake_in_engine_calls_is_not_blamed_on_the_second_capture(engine, options, function):
    with pytest.raises(CaptureError, match=r"^capture: TypeError: .*'Ciphertext' and 'int'"):
        fc.compile(function, **options)(engine.encrypt_message(0.5), engine)


def test_a_mistake_in_torch_code_is_not_blamed_on_the_first_capture(engine, options):
    class TracedSign(nn.Module):
        def forward(self, x):
            return x.sign()

    x, layer = engine.encrypt_message(0.5), TracedSign()
    with pytest.raises(CaptureError, match=r"sign has no encrypted form.*TracedSign"):
        fc.compile(lambda x: layer(x * 2), **options)(x)
    with pytest.raises(CaptureError, match="has no attribute 'sqare'"):
        fc.compile(lambda x: (x * 2).sqare(), **options)(x)


def test_wrong_options_and_calls_are_refused(engine, options):
    with pytest.raises(ParameterError, match="on_miss"):
        fc.compile(torch.neg, on_miss="raise")
    with pytest.raises(ParameterError, match="a Compilation or a Program"):
        fc.compile(3)
    x = engine.encrypt_message(1)
    with pytest.raises(StateError, match=r"expected the inputs \['x', 'y'\]"):
        fc.compile(lambda x, y: x + y, inputs=[fc.encrypted(4)] * 2, **options)(x)
    with pytest.raises(StateError, match="parameters"):
        fc.compile(torch.neg, config=toy(), backend=options["backend"])(x)
    with pytest.raises(StateError, match="'x' is described as encrypted"):
        fc.compile(lambda x: -x, inputs=[fc.encrypted(4)], **options)(uniform(4))
