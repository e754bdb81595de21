import math

import numpy as np
import pytest
import torch
from numpy.polynomial import Chebyshev as Series
from numpy.polynomial import Polynomial

import ringloom as fh
from ringloom import compile as fc
from ringloom.circuits import Chebyshev, ReLU, Sign
from ringloom.errors import ParameterError, StateError
from support.rings import error, same

X = np.linspace(-1, 1, 128)


def off_by(engine, result, expected):
    return error(engine, result, torch.from_numpy(expected))


@pytest.mark.parametrize("degree", [*range(10), 15, 16, 31, 32, 63])
@pytest.mark.parametrize(("name", "clear"), [("polynomial", Polynomial), ("chebyshev", Series)])
def test_a_series_matches_numpy_in_the_least_depth(deep, evaluator, name, clear, degree):
    rng = np.random.default_rng(degree)
    series = (rng.uniform(-1, 1, degree + 1) + 0.5j) / np.arange(1, degree + 2)
    needed = math.ceil(math.log2(degree + 1))
    result = getattr(evaluator, name)(deep.encrypt_message(X, depth=12 - needed), series)
    assert (result.depth, result.scale) == (12, deep.config.scale_at(12))
    assert off_by(deep, result, clear(series)(X)) < 1e-9 * (degree + 1) ** 1.5


@pytest.mark.parametrize(
    "series",
    [[0], [0, 0, 0], [2, 0, 0], [0, 1], [0, 0, 0, 0, 1], [0, 1, 0, -1, 0, 0, 0, 0, 0, 2, 0]],
)
def test_exact_zeros_among_the_coefficients(deep, evaluator, series):
    a = deep.encrypt_message(np.stack([X, -X]))
    for method, clear in ((evaluator.polynomial, Polynomial), (evaluator.chebyshev, Series)):
        result = method(a, torch.tensor(series))
        assert result.depth == clear(series).trim().degree().bit_length()
        assert off_by(deep, result, clear(series)(np.stack([X, -X]))) < 1e-7


@pytest.mark.parametrize(("interval", "depth"), [((2, 10), 4), ((0, 1), 3), ((-0.5, 3), 4)])
def test_a_series_on_any_interval(deep, evaluator, interval, depth):
    x, series = np.linspace(*interval, 128), [0.3, -1, 0.5, 0.2, 0, 0.7]
    result = evaluator.chebyshev(deep.encrypt_message(x), series, interval)
    assert result.depth == depth
    assert off_by(deep, result, Series(series, interval)(x)) < 1e-7
    line = evaluator.chebyshev(deep.encrypt_message(x), series[:2], interval)
    assert off_by(deep, line, Series(series[:2], interval)(x)) < 1e-8


def test_a_cubic_of_a_doubled_input_fits_depth_2(backend):
    engine = fh.CkksEngine(
        fh.CkksConfig.for_depth(2, slots=128, security_bits=None), backend=backend
    )
    evaluator = fh.Evaluator(engine, engine.create_evaluation_keys(engine.secret_key))
    y, series = evaluator.multiply(2, engine.encrypt_message(X)), [0.5, 0.197, 0, -0.004]
    assert off_by(engine, evaluator.polynomial(y, series), Polynomial(series)(2 * X)) < 1e-8
    with pytest.raises(StateError, match=r"degree 4 needs 3 depths.* depth 0 of 2"):
        evaluator.polynomial(y, [1] * 5)


@pytest.mark.parametrize("scale", [2.0**32, 1.01 * 2**40, 2.0**48])
def test_an_input_at_another_scale_loses_no_more_precision(deep, evaluator, scale):
    a, series = deep.encrypt_message(X, scale=scale), [0] * 15 + [1]
    noise = max(off_by(deep, a, X), 1e-9)
    assert off_by(deep, evaluator.polynomial(a, series), X**15) < 20 * noise


def test_each_word_and_prime_size_gives_the_eager_bits_when_linked(each_engine, backend):
    e = each_engine
    evaluator = fh.Evaluator(e, fh.EvaluationKeys([e.relinearization_key]))
    x, series = np.linspace(-1, 1, e.num_slots), [0.1, 0.2, -0.3, 0.4, 0, 0.1j, 0.2, -0.1]
    arguments = {"x": e.encrypt_message(x), "coefficients": series}
    captured = fc.capture_eager(evaluator.chebyshev, arguments=arguments)
    captured.program = fh.ir.Program.parse(captured.program.to_text(), security_bits=None)
    result = backend.link(captured).run(arguments["x"])
    assert same(result, evaluator.chebyshev(**arguments))
    assert off_by(e, result, Series(series)(x)) < 1e-7


@pytest.mark.parametrize(
    ("function", "degree", "interval"),
    [(math.tanh, 15, (-3, 3)), (math.log, 12, (1, 3)), (abs, 8, (-1, 1))],
)
def test_a_fit_states_its_error_and_depth(deep, evaluator, function, degree, interval):
    fit, x = Chebyshev(function, degree, interval), np.linspace(*interval, 128)
    result = fit(evaluator, deep.encrypt_message(x))
    assert result.depth == fit.depth
    assert fit.error / 2 < off_by(deep, result, np.vectorize(function)(x)) < fit.error + 1e-8


@pytest.mark.parametrize("gap", [0.99, 0.5, 2**-4, 2**-9, 2**-20])
@pytest.mark.parametrize("wanted", [0.1, 2**-10, 2**-24])
def test_a_sign_meets_its_error_in_the_clear(gap, wanted):
    sign, x = Sign(gap=gap, error=wanted), np.geomspace(gap, 1, 100_000)
    assert np.abs(sign._sign.in_the_clear(x) - 1).max() <= sign.error + 1e-13 <= wanted + 1e-13


@pytest.mark.parametrize("bound", [1, 5])
def test_sign_and_relu_meet_their_stated_error(deep, evaluator, bound):
    x, a = bound * X, deep.encrypt_message(bound * X)
    sign, relu = Sign(gap=bound / 16, error=1e-4, bound=bound), ReLU(error=bound / 500, bound=bound)
    for circuit, expected, where in ((sign, np.sign(x), abs(X) >= 1 / 16), (relu, x.clip(0), ...)):
        result = circuit(evaluator, a)
        assert result.depth == circuit.depth
        assert (
            np.abs(deep.decrypt_message(result).numpy() - expected)[where].max()
            < circuit.error + 1e-6
        )
    assert relu.error <= bound / 500
    with pytest.raises(StateError, match=f"needs {relu.depth} depths"):
        relu(evaluator, deep.encrypt_message(x, depth=8))


def test_bad_series_are_refused(deep, evaluator):
    a = deep.encrypt_message(X)
    for call, cause in [
        (lambda: evaluator.polynomial(a, []), "at least one"),
        (lambda: evaluator.polynomial(a, [1, math.inf]), "finite"),
        (lambda: evaluator.chebyshev(a, [1, 2], (1, 1)), "low < high"),
        (lambda: evaluator.chebyshev(a, Series([1, 2], (0, 4))), "domain"),
        (lambda: Chebyshev(lambda x: math.nan, 3), "not finite"),
        (lambda: Sign(gap=0), "gap must be"),
        (lambda: ReLU(error=0), "error must be"),
    ]:
        with pytest.raises(ParameterError, match=cause):
            call()
