"""The bootstrap with `messages`, its error model, and what takes it as one operation."""

import functools
import itertools
import math
import random

import pytest
import torch

import ringloom as fh
from ringloom import compile as fc
from ringloom.backend import OperationBackend
from ringloom.circuits import Bootstrap
from ringloom.compile import passes
from ringloom.distributed import ByBatch
from ringloom.errors import MaterialError, ParameterError, StateError
from ringloom.serialization import from_bytes, load_compilation, save_compilation, to_bytes
from support.files import TOY
from support.rings import error, same, uniform

ORDERS = [None, "real", "complex"]


@functools.lru_cache(maxsize=4)
def engine_for(messages="real", ring=64, **options):
    config = fh.CkksConfig.for_bootstrap(2, slots=ring, messages=messages, **TOY, **options)
    return fh.CkksEngine(config, insecure_seed=6)


def evaluator_for(engine, *circuits):
    return fh.Evaluator(engine, engine.create_evaluation_keys(engine.secret_key, circuits=circuits))


def prepared(engine, **options):
    bootstrap = Bootstrap(engine.config, **options)
    return bootstrap, functools.partial(bootstrap, evaluator_for(engine, bootstrap))


def hard_vectors(config, slots=None, periodic=False):
    """Return uniform, constant, alternating and one-hot vectors that reach a bound of 1."""
    count = slots or config.num_slots
    ones = torch.ones(count, dtype=torch.float64)
    rows = [2 * torch.rand_like(ones) - 1, ones, -ones, (-ones).cumprod(0), torch.eye(count)[-1]]
    x = torch.stack(rows).to(torch.complex128)
    if config.bootstrap.messages != "real":
        x[0] *= torch.exp(7j * torch.rand_like(ones))
        x[2] *= 1j
    if periodic:
        return x.repeat(1, config.num_slots // count)
    return torch.nn.functional.pad(x, (0, config.num_slots - count))


def refresh_error(engine, refresh, x):
    result = refresh(engine.encrypt_message(x, engine.secret_key, depth=2))
    assert (result.depth, result.scale) == (0, engine.config.default_scale)
    return error(engine, result, x)


@pytest.mark.parametrize("messages", ["real", "complex"])
@pytest.mark.parametrize("options", [{}, {"word": "int32", "scale_bits": 50}], ids=str)
def test_the_worst_slot_keeps_19_bits(messages, options):
    engine = engine_for(messages, 1024, **options)
    bootstrap, refresh = prepared(engine)
    found = refresh_error(engine, refresh, hard_vectors(engine.config))
    assert bootstrap.error_bound / 8 < found < bootstrap.error_bound < 2**-19


@pytest.mark.parametrize("messages", ["real", "complex"])
@pytest.mark.parametrize("budget", [(1, 1), (2, 3), (4, 3), (7, 6)], ids=str)
def test_each_slot_count_works_with_each_level_budget(messages, budget):
    engine = engine_for(messages, 32, level_budget=budget)
    for slots, periodic in itertools.product((1, 2, 8, 32), (False, True)):
        _, refresh = prepared(engine, slots=slots, periodic=periodic)
        assert refresh_error(engine, refresh, hard_vectors(engine.config, slots, periodic)) < 2**-19


@pytest.mark.parametrize("seed", range(36))
def test_the_measured_error_stays_within_the_model(seed):
    choose = random.Random(seed).choice
    ring, bound = choose([32, 128, 512]), choose([2**-4, 1, 30, 5000])
    word, scale_bits = choose([("int64", 34), ("int64", 40), ("int64", 60), ("int32", 50)])
    engine = engine_for(
        ORDERS[seed % 3],
        ring,
        bound=bound,
        word=word,
        scale_bits=scale_bits,
        iterations=choose([1, 1, 2]),
        level_budget=choose([(2, 2), (4, 3), (3, 5)]),
    )
    shape = {"slots": choose([ring, ring, ring // 2, 4, 1]), "periodic": choose([False, True])}
    bound /= choose([1, 1, 3])
    bootstrap, refresh = prepared(engine, bound=bound, keys=choose(["fast", "small"]), **shape)
    x = bound * hard_vectors(engine.config, **shape)
    assert refresh_error(engine, refresh, x) < bootstrap.error_bound < bound * 2**-10


@pytest.mark.parametrize("slots", [None, 8])
def test_a_second_iteration_adds_10_bits(slots):
    engine = engine_for(iterations=2, scale_bits=50)
    _, refresh = prepared(engine, slots=slots, periodic=True)
    assert refresh_error(engine, refresh, hard_vectors(engine.config, slots, True)) < 2**-29


@pytest.mark.parametrize("batch", [(), (1,), (2,), (3,), (3, 1), (2, 3)], ids=str)
def test_a_real_bootstrap_gives_each_items_own_real_part(batch):
    engine = engine_for()
    x = uniform(engine, *batch)
    result = prepared(engine)[1](engine.encrypt_message(x))
    assert result.batch_shape == batch
    assert error(engine, result, x.real) < 2**-19


def test_two_real_ciphertexts_share_one_pass():
    def kernel_calls(batch):
        x = engine.encrypt_message(torch.zeros(*batch, 1))
        captured = fc.capture_eager(refresh, arguments={"x": x})
        lowered = fc.Pipeline([passes.LowerOperations(preserve="ckks.mod_raise")]).run(captured)
        raised = [node for node in lowered.program.operations if node.name == "ckks.mod_raise"]
        return sum(math.prod(node.results[0].type.batch) for node in raised)

    engine = engine_for()
    _, refresh = prepared(engine)
    assert [kernel_calls(batch) for batch in [(), (2,), (5,), (2, 3)]] == [1, 1, 3, 3]


@pytest.mark.parametrize(
    ("batch", "shards"), [((2,), 2), ((5,), 2), ((3, 3), 3), ((4,), 2)], ids=str
)
def test_shards_that_cut_a_pair_give_the_same_bits(batch, shards):
    engine = engine_for(ring=32)
    x, (_, refresh) = engine.encrypt_message(uniform(engine, *batch)), prepared(engine)
    backend = OperationBackend(workspace={"sharding": ByBatch(["cpu"] * shards)})
    assert same(backend.link(fc.capture_eager(refresh, arguments={"x": x})).run(x), refresh(x))


def test_any_state_of_the_input_works():
    engine = engine_for()
    (_, refresh), x = prepared(engine), uniform(engine, dtype=torch.float64)
    a = engine.encrypt_message(x)
    for given, expected in [
        (engine.multiply(a, a), x * x),
        (engine.ntt_domain_to_coefficient_domain(a), x),
        (engine.encrypt_message(x, depth=2, scale=3e10), x),
        (engine.encrypt_message(x, depth=2, scale=2**45), x),
        (engine.encrypt_message(x, depth=1, scale=2**51), x),
    ]:
        assert error(engine, refresh(given), expected) < 2**-19
    with pytest.raises(StateError, match="too close to the base modulus"):
        refresh(engine.encrypt_message(x, depth=2, scale=2**70))


def test_the_primes_below_the_last_depth_are_the_bootstraps_own():
    engine = engine_for()
    evaluator, x = evaluator_for(engine), engine.encrypt_message(0.5, depth=2)
    transform = fh.circuits.LinearTransform.from_diagonals({0: 0.5}, engine.config)
    for call in [
        lambda: evaluator.square(x),
        lambda: engine.rescale_to_next_depth(engine.multiply(x, x)),
        lambda: engine.drop_to_depth(x, 3),
        lambda: evaluator.polynomial(x, [0, 0.3]),
        lambda: transform(evaluator, x),
    ]:
        with pytest.raises(StateError, match="depth"):
            call()
    with pytest.raises(ParameterError, match="depth must be 0 to 2"):
        engine.encrypt_message(0.5, depth=3)


@pytest.fixture(scope="module", params=ORDERS)
def two_uses(request):
    """A Program whose two bootstraps have their own slot counts and bounds."""
    engine = engine_for(request.param, 32, bound=8)
    wide = Bootstrap(engine.config)
    narrow = Bootstrap(engine.config, slots=4, periodic=True, bound=0.5, keys="small")
    evaluator = evaluator_for(engine, wide, narrow)

    def function(x, y):
        return wide(evaluator, x), narrow(evaluator, evaluator.square(y))

    x, y = 8 * hard_vectors(engine.config)[:2], 0.7 * hard_vectors(engine.config, 4, True)[0]
    arguments = {"x": engine.encrypt_message(x), "y": engine.encrypt_message(y)}
    captured = fc.capture_eager(function, arguments=arguments)
    return engine, captured, (x, y), arguments, function(**arguments)


def test_a_bootstrap_is_one_operation_in_text_drawings_and_files(two_uses, tmp_path):
    _, captured, _, arguments, expected = two_uses
    program = captured.program
    nodes = [node for node in program.operations if node.name == "ckks.bootstrap"]
    assert [(node.attributes["slots"], node.attributes["bound"]) for node in nodes] == [
        (32, 8),
        (4, 0.5),
    ]
    assert len(program.operations) == 3
    assert program.to_dot().count("ckks.bootstrap") == 2
    assert fh.ir.Program.parse(program.to_text(), **TOY).to_text() == program.to_text()

    expanded = fc.Pipeline([passes.LowerOperations(preserve="ckks.linear_transform")]).run(captured)
    for number, compilation in enumerate([captured, fc.lower(captured), expanded]):
        save_compilation(compilation, tmp_path / str(number), include_materials=True)
        loaded = load_compilation(tmp_path / str(number), **TOY)
        assert all(map(same, OperationBackend().link(loaded).run(**arguments), expected))


def test_the_cleartext_meaning_has_the_bias_even_beyond_the_bound(two_uses):
    engine, captured, (x, y), _, _ = two_uses
    x, y = 3 * x, 1.7 * y
    encrypted = OperationBackend().link(captured).run(*map(engine.encrypt_message, (x, y)))
    for found, clear, ideal in zip(encrypted, fc.evaluate(captured, x, y), (x, y * y), strict=True):
        assert 20 * error(engine, found, clear) < error(engine, found, ideal)


def test_the_secure_parameters_and_their_keys():
    config = fh.CkksConfig.for_bootstrap(10, messages="real")
    deep = fh.CkksConfig.for_bootstrap(14, messages="real")
    for item, depth in ((config, 10), (deep, 14)):
        assert (item.N, item.max_depth, item.security_bits) == (1 << 16, depth, 128)
        assert max(item.moduli) < 2**50
        assert from_bytes(to_bytes(item)) == item
        assert Bootstrap(item).error_bound < 2**-19
    fast, small = Bootstrap(config), Bootstrap(config, keys="small")
    assert fast.depth == 16
    assert 0 < fast.failure_probability < 2**-128
    assert small.key_bytes < 2.3 * 2**30 < fast.key_bytes < 4.5 * 2**30
    assert (
        fh.CkksConfig.for_bootstrap(10, scale_bits=50, word="int32", messages="real").N == 1 << 16
    )


def test_the_time_is_estimated_without_keys():
    engine = fh.eager.Engine(engine_for().config)
    assert 0 < Bootstrap(engine.config).estimate_seconds(engine) < math.inf
    with pytest.raises(StateError, match="expected an Engine for"):
        Bootstrap(engine_for("complex").config).estimate_seconds(engine)


def test_what_cannot_work_is_refused_with_the_numbers():
    config, make = engine_for().config, fh.CkksConfig.for_bootstrap
    plan = config.dumps()["bootstrap"]

    def with_plan(**options):
        plain = fh.CkksConfig.for_depth(20, slots=64, **TOY, **options)
        return fh.CkksConfig(**plain.dumps(), bootstrap=plan, **TOY)

    for call, cause in [
        (lambda: make(2, messages="imaginary"), "'real' or 'complex'"),
        (lambda: make(30, messages="real", slots=32768), r"needs \d+ bits of Q.* 1747 bits"),
        (lambda: with_plan(scale_bits=24), r"needs \d+ bits at depth"),
        (lambda: with_plan(scale_bits=20, base_bits=22), "needs a base of 22 bits|bits at depth"),
        (lambda: Bootstrap(config, keys="tiny"), "'fast' or 'small'"),
        (lambda: Bootstrap(config, bound=2**30), "made for values up to 1.0"),
        (lambda: Bootstrap(config, bound=0), "bound must be"),
        (lambda: Bootstrap(engine_for(scale_bits=30).config, bound=2**-15), "at least 35"),
    ]:
        with pytest.raises(ParameterError, match=cause):
            call()
    engine = engine_for()
    evaluator = evaluator_for(engine, Bootstrap(config, slots=2))
    with pytest.raises(MaterialError, match="a bootstrap's keys"):
        Bootstrap(config)(evaluator, engine.encrypt_message(1.0))
