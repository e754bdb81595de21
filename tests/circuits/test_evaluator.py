import operator

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import ringloom as fh
from ringloom import compile as fc
from ringloom.circuits import SlotSum
from ringloom.errors import MaterialError, ParameterError, StateError
from support.rings import error, same, uniform

OPERATORS = {"add": operator.add, "subtract": operator.sub, "multiply": operator.mul}
OPERANDS = {
    "fresh": lambda e, y: e.encrypt_message(y),
    "later": lambda e, y: e.encrypt_message(y, depth=4),
    "dropped": lambda e, y: e.drop_to_depth(e.encrypt_message(y), 2),
    "other scale": lambda e, y: e.encrypt_message(y, depth=2, scale=3e12),
    "unfinished product": lambda e, y: e.multiply(e.encrypt_message(y), e.encrypt_message(1)),
    "coefficients": lambda e, y: e.ntt_domain_to_coefficient_domain(e.encrypt_message(y)),
    "plaintext": lambda e, y: e.encode(y),
    "later plaintext": lambda e, y: e.encode(y, depth=4),
    "tensor": lambda e, y: y,
    "list": lambda e, y: y.tolist(),
}


@pytest.mark.parametrize("kind", OPERANDS)
@pytest.mark.parametrize("name", OPERATORS)
def test_any_operand_works_on_either_side(deep, evaluator, name, kind):
    x, y, method = uniform(deep, 2), uniform(deep), getattr(evaluator, name)
    a, other = deep.encrypt_message(x, depth=2), OPERANDS[kind](deep, y)
    depth = max(2, getattr(other, "depth", 0))
    depth += name == "multiply" or kind in ("dropped", "other scale")
    for result, expected in (method(a, other), (x, y)), (method(other, a), (y, x)):
        assert (result.depth, result.type.components) == (depth, 2)
        assert error(deep, result, OPERATORS[name](*expected)) < 2e-9


@pytest.mark.parametrize(
    ("number", "depth"),
    [(3, 0), (-2.0, 0), (1j, 0), (0, 0), (np.int8(2), 0), (0.5, 1), (1 - 0.3j, 1)],
)
def test_only_a_fraction_uses_a_depth(deep, evaluator, number, depth):
    a = deep.encrypt_message(x := uniform(deep))
    product = evaluator.multiply(number, a)
    assert (product.depth, product.scale) == (depth, deep.config.scale_at(depth))
    assert error(deep, product, x * complex(number)) < 2e-9
    assert error(deep, evaluator.subtract(number, a), complex(number) - x) < 2e-9


def test_expressions_that_other_libraries_refuse(deep, evaluator):
    add, mul, x, y = evaluator.add, evaluator.multiply, *map(deep.encrypt_message, (2, 12))
    assert error(deep, add(mul(evaluator.square(x), x), y), 20) < 1e-8
    c, w = uniform(deep, 2)
    v = deep.encrypt_message(c)
    for result, expected in [
        (mul(v, 0.5), c * 0.5),
        (add(v, 1.0), c + 1),
        (add(mul(v, w), w), c * w + w),
        (add(mul(v, v), v), c * c + c),
        (mul(mul(v, v), v), c**3),
        (evaluator.rotate(mul(v, v), 1), (c * c).roll(1)),
        (evaluator.conjugate(evaluator.negate(v)), -c.conj()),
        (evaluator.rotate(v, deep.num_slots), c),
    ]:
        assert error(deep, result, expected) < 1e-8


STEP = st.tuples(
    st.sampled_from(list(OPERATORS)), st.integers(0, 9), st.integers(0, 9), st.booleans()
)


@given(st.lists(STEP, min_size=1, max_size=7))
def test_any_expression_keeps_each_depths_scale_and_captures(deep, evaluator, backend, steps):
    def evaluate(apply, values):
        for name, left, right, by_number in steps:
            other = 0.7 if by_number else values[right % len(values)]
            values.append(apply(name, values[left % len(values)], other))
        return values[-1]

    def function(x, y):
        return evaluate(lambda name, *pair: getattr(evaluator, name)(*pair), [x, y])

    x = uniform(deep, 2) / 4
    a, b = map(deep.encrypt_message, x)
    result = function(a, b)
    assert result.scale == deep.config.scale_at(result.depth)
    assert error(deep, result, evaluate(lambda name, *pair: OPERATORS[name](*pair), list(x))) < 1e-7
    captured = fc.capture_eager(function, arguments={"x": a, "y": b})
    assert same(backend.link(captured).run(a, b), result)


@pytest.mark.parametrize("stride", [1, 3, -2])
@pytest.mark.parametrize("count", [1, 2, 3, 4, 7, 13, 16, 21, 40])
def test_slots_sum_with_declared_keys_or_with_powers_of_two(deep, count, stride):
    a = deep.encrypt_message(x := uniform(deep), depth=11)
    expected = sum(x.roll(-k * stride) for k in range(count))
    declared = [key.step for key in SlotSum(deep.config, count, stride).required_keys]
    for steps in (declared, [-stride << k for k in range(6)]):
        keys = fh.EvaluationKeys([deep.relinearization_key, *map(deep.rotation_key, steps)])
        assert error(deep, fh.Evaluator(deep, keys).sum_slots(a, count, stride), expected) < 2e-8


def test_a_sum_hoists_its_rotations(deep):
    keys = deep.create_evaluation_keys(deep.secret_key, circuits=[SlotSum(deep.config, 16)])
    arguments = {"x": deep.encrypt_message(0), "count": 16}
    program = fc.capture_eager(fh.Evaluator(deep, keys).sum_slots, arguments=arguments).program
    assert [len(node.results) for node in program.operations if "rotate" in node.name] == [3, 3]


def test_padding_takes_no_part_in_a_sum_of_squared_deviations(deep):
    keys = deep.create_evaluation_keys(deep.secret_key, circuits=[SlotSum(deep.config, 3)])
    evaluator = fh.Evaluator(deep, keys)
    squares = evaluator.square(evaluator.subtract(deep.encrypt_message([1, 2, 3]), 2))
    assert abs(deep.decrypt_message(evaluator.sum_slots(squares, 3))[0] - 2) < 1e-8


def test_what_cannot_be_done_is_named(deep, evaluator, engine):
    a, last = deep.encrypt_message(1.0), deep.encrypt_message(1.0, depth=12)
    for call, kind, cause in [
        (lambda: evaluator.rotate(a, 5), MaterialError, "step 5"),
        (lambda: evaluator.sum_slots(a, 2), MaterialError, "step -1"),
        (lambda: evaluator.sum_slots(a, 65, 2), ParameterError, "distinct slots"),
        (lambda: evaluator.multiply(last, 0.5), StateError, "depth 12, and max_depth is 12"),
        (lambda: evaluator.multiply(a, last), StateError, "depth 12, and max_depth is 12"),
        (lambda: evaluator.add(last, deep.drop_to_depth(a, 12)), StateError, "needs depth 13"),
        (lambda: evaluator.add(1, 2), StateError, "expected a Ciphertext"),
        (lambda: evaluator.add(a, float("nan")), ParameterError, "finite"),
        (lambda: evaluator.add(a, engine.encrypt_message(1.0)), StateError, "parameters"),
        (lambda: fh.Evaluator(engine, evaluator.keys), MaterialError, "the keys have"),
        (lambda: fh.Evaluator(deep, deep.secret_key), ParameterError, "found .* SecretKey"),
    ]:
        with pytest.raises(kind, match=cause):
            call()


def test_a_result_is_never_its_operand(deep, evaluator):
    a = deep.encrypt_message(torch.ones(1))
    for result in (evaluator.rotate(a, 0), evaluator.sum_slots(a, 1), evaluator.multiply(a, 1)):
        assert result.data.data_ptr() != a.data.data_ptr()
