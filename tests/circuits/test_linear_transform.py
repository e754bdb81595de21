import numpy as np
import pytest
import torch

import ringloom as fh
from ringloom import compile as fc
from ringloom.circuits import LinearTransform
from ringloom.errors import MaterialError, ParameterError, StateError
from support.rings import error, same, uniform


def evaluator_for(engine, transform):
    turns = [engine.rotation_key(key.step) for key in transform.required_keys]
    return fh.Evaluator(engine, fh.EvaluationKeys([engine.relinearization_key, *turns]))


def apply(engine, transform, x, depth=0):
    return transform(evaluator_for(engine, transform), engine.encrypt_message(x, depth=depth))


@pytest.mark.parametrize("dtype", [torch.float64, torch.complex128])
@pytest.mark.parametrize(
    "shape", [(1, 1), (3, 3), (10, 37), (37, 10), (64, 1), (1, 64), (64, 64)], ids=str
)
def test_any_matrix_reads_the_first_slots_and_pads_its_result(engine, shape, dtype):
    matrix, x = torch.randn(shape, dtype=dtype), uniform(engine, 2)
    result = apply(engine, LinearTransform.from_matrix(matrix, engine.config), x, depth=2)
    expected = x[:, : shape[1]] @ matrix.T.to(x.dtype)
    assert (result.depth, result.scale) == (3, engine.config.scale_at(3))
    assert error(engine, result, torch.nn.functional.pad(expected, (0, 64 - shape[0]))) < 1e-8


@pytest.mark.parametrize("shape", [(1, 1), (2, 2), (8, 8), (3, 8), (8, 2)], ids=str)
def test_a_periodic_result_repeats(each_engine, shape):
    e, matrix = each_engine, torch.randn(shape, dtype=torch.complex128)
    x, transform = (
        uniform(e)[: shape[1]],
        LinearTransform.from_matrix(matrix, e.config, periodic=True),
    )
    expected = torch.nn.functional.pad(matrix @ x, (0, shape[0] % 2 * (shape[0] > 1)))
    result = apply(e, transform, x.repeat(e.num_slots // len(x)))
    assert error(e, result, expected.repeat(e.num_slots // len(expected))) < 1e-8


def test_100_values_times_the_identity_need_no_key(deep):
    transform, x = LinearTransform.from_matrix(np.eye(100, dtype=int), deep.config), uniform(deep)
    assert transform.required_keys == ()
    assert error(deep, apply(deep, transform, x[:100]), x * (torch.arange(128) < 100)) < 1e-8
    assert error(deep, apply(deep, LinearTransform.from_matrix([[0, 0]], deep.config), x), 0) < 1e-8


def test_diagonals_may_be_sparse_short_or_numbers(engine):
    x, d = uniform(engine, 2)
    diagonals = {-20: d, 3: 0.5, 3 + 64: [1, 2], 9: torch.zeros(64), 31: d[:4]}
    expected = d * x.roll(-20) + 0.5 * x.roll(3)
    expected[:2] += torch.tensor([1, 2]) * x.roll(3)[:2]
    expected[:4] += d[:4] * x.roll(31)[:4]
    transform = LinearTransform.from_diagonals(diagonals, engine.config)
    assert len(transform.required_keys) == 3
    assert error(engine, apply(engine, transform, x), expected) < 1e-8
    repeating = LinearTransform.from_diagonals({1: [1, 2], -1: d[:4]}, engine.config, periodic=True)
    expected = torch.tensor([1, 2]).repeat(32) * x.roll(1) + d[:4].repeat(16) * x.roll(-1)
    assert error(engine, apply(engine, repeating, x), expected) < 1e-8


def test_a_captured_transform_holds_compact_clear_weights_and_gives_the_eager_bits(deep, backend):
    transform = LinearTransform.from_matrix(
        torch.randn(16, 16), deep.config, periodic=True, depth=9
    )
    evaluator = fh.Evaluator(
        deep, deep.create_evaluation_keys(deep.secret_key, circuits=[transform])
    )
    assert {key.depth for key in transform.required_keys} == {9}
    assert len(transform.required_keys) < 9
    a = deep.encrypt_message(uniform(deep), depth=9)

    def twice(x):
        return transform(evaluator, transform(evaluator, x))

    captured = fc.capture_eager(twice, arguments={"x": a})
    assert [data.shape for data in captured.without_keys().material_bindings.values()] == [(16, 16)]
    assert captured.program.operations[0].results[0].type.length == 32
    assert same(backend.link(captured).run(a), twice(a))


def test_what_cannot_be_done_is_named(engine, evaluator):
    config, make = engine.config, LinearTransform.from_matrix
    transform, a = make(torch.ones(2, 2), config), engine.encrypt_message(1.0)
    keyless = fh.Evaluator(engine, fh.EvaluationKeys([engine.relinearization_key]))
    for call, kind, cause in [
        (lambda: make(torch.ones(65, 2), config), ParameterError, "1 to 64 rows"),
        (lambda: make(torch.ones(3), config), ParameterError, "expected a matrix"),
        (lambda: make([[np.nan]], config), ParameterError, "finite"),
        (lambda: make(torch.ones(3, 3), config, periodic=True), ParameterError, "power of two"),
        (lambda: apply(engine, transform, 1.0, depth=3), StateError, "max_depth is 3"),
        (lambda: transform(keyless, a), MaterialError, "step -1"),
        (lambda: transform(evaluator, a), StateError, "expected an Evaluator for"),
    ]:
        with pytest.raises(kind, match=cause):
            call()
