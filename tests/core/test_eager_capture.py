import copy
import functools

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import ringloom as fh
from ringloom import compile as fc
from ringloom.errors import CaptureError, StateError
from ringloom.ir import Program
from ringloom.plugin import Backend
from support.rings import error, same, uniform


def test_a_captured_function_gives_the_eager_bits_on_new_inputs(each_engine, backend):
    e, weights = each_engine, uniform(each_engine, 2)
    outside = e.encode(weights[0])

    def function(x, y):
        turns = e.rotate_many_with_keys(x, [e.rotation_key(1), e.rotation_key(-2)])
        batch = fh.Ciphertext.stack_batch(turns)
        diagonals = fh.Plaintext.stack_batch([outside, e.encode(weights[1], level=x.depth)])
        total = e.sum_ciphertext_batch(e.multiply_plaintext(batch, diagonals))
        e.add_(total, e.relinearize(e.multiply(x, e.ntt_domain_to_coefficient_domain(y))))
        return e.add_scalar_(e.conjugate(e.rescale_to_next_depth(total)), 1j)

    example = e.encrypt_message(0)
    executable = backend.link(fc.capture_eager(function, arguments={"y": example, "x": example}))
    for x, y in uniform(e, 2, 2):
        a, b = e.encrypt_message(x), e.encrypt_message(y)
        expected = (x.roll(1) * weights[0] + x.roll(-2) * weights[1] + x * y).conj() + 1j
        assert same(executable.run(a, b), function(a, b))
        assert error(e, executable.run(a, y=b), expected) < 1e-8


STEPS = {
    "add": (lambda e, a, b: e.add(a, b), torch.add),
    "subtract": (lambda e, a, b: e.subtract(a, b), torch.sub),
    "negate": (lambda e, a, b: e.negate(a), lambda x, y: -x),
    "shift": (lambda e, a, b: e.add_scalar(a, 0.5), lambda x, y: x + 0.5),
    "same": (lambda e, a, b: e.coefficient_domain_to_ntt_domain(a), lambda x, y: x),
    "coefficients": (lambda e, a, b: e.ntt_domain_to_coefficient_domain(a), lambda x, y: x),
    "rotate": (lambda e, a, b: e.rotate_with_key(a, e.rotation_key(1)), lambda x, y: x.roll(1)),
}
INDEX = st.integers(0, 100)


@given(
    st.lists(st.tuples(st.sampled_from(list(STEPS)), INDEX, INDEX), max_size=12),
    st.lists(INDEX, min_size=1, max_size=4),
)
def test_buffer_reuse_never_changes_a_result_or_an_input(engine, backend, steps, outputs):
    def evaluate(apply, values):
        for name, left, right in steps:
            values.append(apply(name, values[left % len(values)], values[right % len(values)]))
        return [values[-1 - index % len(values)] for index in outputs]

    def function(x):
        return evaluate(lambda name, a, b: STEPS[name][0](engine, a, b), [constant, x])

    x = uniform(engine, 2)
    constant, a = map(engine.encrypt_message, x)
    before, text = copy.copy(a), fc.capture_eager(function, arguments={"x": a})
    program = Program.parse(text.program.to_text(), security_bits=None)
    executable = backend.link(fc.Compilation(program, text.material_bindings))
    clear = evaluate(lambda name, x, y: STEPS[name][1](x, y), list(x))
    for _ in range(2):
        for result, eager, expected in zip(executable.run(a), function(a), clear, strict=True):
            assert same(result, eager)
            assert error(engine, result, expected) < 1e-6
            result.data.zero_()  # which must show in no other result, and in no later run
    assert same(a, before)


def test_capture_runs_no_arithmetic(engine):
    def fail(request):
        raise AssertionError("a kernel was asked for")

    broken = fh.backend.OperationBackend([Backend("broken", "cpu", {"rns.add": fail})])
    server = fh.eager.Engine(engine.config, backend=broken)
    captured = fc.capture_eager(
        lambda x: server.add_plaintext(x, server.encode([1, 2])),
        arguments={"x": engine.encrypt_message(0)},
    )
    assert [node.name for node in captured.program.operations] == [
        "ckks.encode",
        "ckks.add_plaintext",
    ]
    assert captured.material_bindings["message.0"].tolist() == [1, 2]


def test_structures_and_static_arguments(engine, backend):
    def function(pair, /, *, factor, key):
        scaled = engine.multiply_scalar(pair["b"][0], factor, scale=1)
        return {"sum": engine.add(pair["a"], scaled), 1: (engine.rotate_with_key(scaled, key),)}

    x = uniform(engine)
    pair = {"a": engine.encrypt_message(x), "b": [engine.encrypt_message(1)]}
    arguments = {"pair": pair, "key": engine.rotation_key(1)}
    captured = fc.capture_eager(functools.partial(function, factor=3), arguments=arguments)
    assert captured.program.to_text().count("material") == 0
    static = fc.capture_eager(function, arguments=arguments | {"factor": 3})
    assert list(static.program.inputs) == ["pair", "key"]
    result = backend.link(static).run(dict(reversed(pair.items())), engine.rotation_key(1))
    assert error(engine, result["sum"], x + 3) < 1e-8
    assert error(engine, result[1][0], 3) < 1e-8


def test_a_program_keeps_what_it_captured(engine, backend):
    weights, constant = torch.ones(64, dtype=torch.float64), engine.encrypt_message(1.0)
    captured = fc.capture_eager(
        lambda x: engine.add_plaintext(engine.add(x, constant), engine.encode(weights)),
        arguments={"x": constant},
    )
    weights += 1
    engine.add_(constant, constant)
    assert error(engine, backend.link(captured).run(constant), 4) < 1e-8


def test_an_error_is_the_eager_one_with_the_users_line(engine):
    def function(x):
        return engine.add(x, engine.drop_to_depth(x, 1))

    a = engine.encrypt_message(1.0)
    with pytest.raises(StateError) as eager:
        function(a)
    with pytest.raises(StateError) as captured:
        fc.capture_eager(function, arguments={"x": a})
    line = function.__code__.co_firstlineno + 1
    assert str(captured.value) == f"capture_eager: {eager.value} (at test_eager_capture.py:{line})"
    assert error(engine, engine.add(a, a), 2) < 1e-8  # and the capture is over


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        (lambda e, x, outside: x.data, "has no data"),
        (lambda e, x, outside: e.encrypt_message(1.0), "reuse its noise"),
        (lambda e, x, outside: e.decrypt_message(x), "cannot be captured"),
        (lambda e, x, outside: e.add_(outside, x), "from outside the function"),
        (lambda e, x, outside: e.secret_key, "secret key"),
        (lambda e, x, outside: None, "must return ciphertexts"),
    ],
)
def test_what_a_program_cannot_hold_is_refused(engine, body, cause):
    a = engine.encrypt_message(1.0)
    with pytest.raises(CaptureError, match=cause):
        fc.capture_eager(lambda x: body(engine, x, a), arguments={"x": a})


def test_bad_arguments_and_names_are_refused(engine):
    a, key = engine.encrypt_message(1.0), engine.rotation_key(1)
    for options, cause in [
        ({"arguments": {"y": a}}, "cannot call"),
        ({"arguments": [a]}, "must map"),
        ({"arguments": {"x": 1.0}}, "no argument is a ciphertext"),
        ({"arguments": {"x": [a, 1.0]}}, "mixes"),
        ({"arguments": {"x": a}, "material_names": {"k": key}}, "never took"),
        ({"arguments": {"x": a}, "material_names": {"k": key.data}}, "must map symbols"),
    ]:
        with pytest.raises(CaptureError, match=cause):
            fc.capture_eager(lambda x: x, **options)


def test_a_value_cannot_leave_its_capture(engine):
    leaked, arguments = [], {"x": engine.encrypt_message(1.0)}
    fc.capture_eager(lambda x: leaked.append(x) or x, arguments=arguments)
    with pytest.raises(CaptureError, match="has no data"):
        engine.negate(leaked[0])
    with pytest.raises(CaptureError, match="another capture"):
        fc.capture_eager(lambda x: engine.add(x, leaked[0]), arguments=arguments)
