"""Models of tables take any number of rows with one set of keys."""

import pickle
import random
from dataclasses import replace

import pytest
import torch
from torch import nn

import ringloom as fh
from ringloom import compile as fc
from ringloom import distributed as fd
from ringloom.backend.tables import block_compilations
from ringloom.errors import CaptureError, FormatError, ParameterError, StateError, TransformError
from ringloom.execution import Residency
from ringloom.serialization import from_bytes, load_compilation, save_model, to_bytes
from support.compiling import agree, deployed, distance, inventory, lowered, toy, uniform
from support.deep import bootstrapping
from support.files import TOY
from support.placing import placed

WEIGHTS = torch.linspace(-1, 1, 12, dtype=torch.float64)


def table(*row, **options):
    return fc.encrypted((None, *row), **options)


def logistic(x):
    return torch.sigmoid(x @ WEIGHTS + 0.5)


@pytest.fixture(scope="module")
def compilation():
    return lowered(logistic, table(12))


@pytest.fixture(scope="module")
def deployment(compilation, backend):
    return deployed(compilation, backend)


@pytest.mark.parametrize("rows", [1, 2, 4, 5, 63, 64, 65, 200])
def test_one_set_of_keys_takes_any_number_of_rows(rows, deployment):
    x, interface = uniform(rows, 12), deployment.compilation.interface
    assert distance(deployment(x), logistic(x)) < interface.error_bound < 2**-12


def test_a_table_keeps_its_rows_when_it_is_sharded_and_gathered(deployment):
    x, sharding = uniform(5, 12), fd.ByLimb(["cpu", "cpu"])
    request = sharding.gather(sharding.shard(deployment.client.encrypt(x)))
    assert request.rows == 5
    result = deployment.client.decrypt(deployment.executable.run(request))
    assert distance(result, logistic(x)) < 2**-12


def test_a_table_that_an_engine_overwrites_is_no_longer_a_table(deployment, backend):
    request = deployment.client.encrypt(uniform(5, 12))
    engine = fh.eager.Engine(request.config, backend=backend)
    assert engine.add_scalar(request, 1).rows is None
    assert engine.add_scalar_(request, 1).rows is None


def test_few_rows_share_one_ciphertext_and_many_have_one_for_each_column(deployment):
    assert deployment.compilation.interface.block_rows == (4, 64)
    assert deployment.client.encrypt(uniform(3, 12)).batch_shape == (1, 1)
    assert deployment.client.encrypt(uniform(100, 12)).batch_shape == (2, 12)


def test_a_block_with_a_ciphertext_for_each_column_needs_no_rotation(compilation):
    small, large = block_compilations(compilation)
    assert len(small.program.required_keys) > 1
    assert [key.name for key in large.program.required_keys] == ["relinearization"]


def test_a_large_block_is_left_out_where_it_gains_little():
    model = nn.Sequential(nn.Linear(8, 8), nn.Sigmoid()).double()
    assert lowered(model, table(8)).interface.block_rows == (8,)


def random_layers(rng, shape):
    """Return a function of each row by itself."""
    size = torch.Size(shape).numel()
    first, last = nn.Linear(size, width := rng.choice([1, 2, 5])).double(), uniform(width, 3)
    order, weights = torch.randperm(size), uniform(*shape)
    body = rng.choice(
        [
            lambda x: x,
            lambda x: x * weights + weights,
            lambda x: x - x.mean(-1, keepdim=True),
            lambda x: x * x.flip(-1),
            lambda x: x.roll(rng_step, -1) + x,
            lambda x: x.cumsum(-1) / shape[-1],
            lambda x: x.flatten(1)[:, order].view(x.shape),
            lambda x: x * (x * x).sum(-1, keepdim=True) / shape[-1],
            lambda x: (x[..., None] @ x[..., None, :]).mean(-1),
        ]
    )
    rng_step = rng.randint(1, 5)
    head = rng.choice(
        [
            lambda y: torch.sigmoid(first(y)),
            lambda y: torch.tanh(first(y) / 2) @ last,
            lambda y: torch.cat([1 - first(y) ** 2, y[:, :1]], 1),
            lambda y: {"sum": y.sum(1), "squares": [first(y).square()]},
            lambda y: torch.sigmoid(y.mean(1)),
        ]
    )
    return lambda x: head(body(x).flatten(1))


@pytest.mark.parametrize("seed", range(30))
def test_a_random_function_of_rows_in_each_kind_of_block(seed, backend):
    rng = random.Random(seed)
    torch.manual_seed(seed)
    shape = rng.choice([(1,), (3,), (8,), (13,), (40,), (2, 4), (3, 5)])
    function, slots = random_layers(rng, shape), rng.choice([16, 64])
    few, many = uniform(2, *shape).sign(), uniform(slots + 3, *shape)
    compilation = agree(function, [few], backend, [table(*shape)], config=toy(12, slots))
    found = deployed(compilation, backend)(many)
    assert distance(found, function(many)) < compilation.interface.error_bound


def test_images_are_rows_too(backend):
    layers = nn.Conv2d(1, 2, 3), nn.Sigmoid(), nn.AvgPool2d(2), nn.Flatten(), nn.Linear(8, 3)
    model = nn.Sequential(*layers).double()
    agree(model, [uniform(9, 1, 6, 6)], backend, [table(1, 6, 6)], config=toy(8, 512))


def test_a_table_of_single_numbers_and_a_result_that_is_squeezed(backend):
    agree(lambda x: x * x + 1, [uniform(70)], backend, [table(bound=(-1, 3))])
    agree(lambda x: x.sum(1, keepdim=True).squeeze(), [uniform(7, 3)], backend, [table(3)])


def test_a_table_beside_other_tables_and_inputs(backend):
    def function(database, query, weights, other):
        return (database * weights + other) @ query

    inputs = [table(6), fc.encrypted((6,)), fc.message((6,)), table(6)]
    agree(function, [uniform(21, 6), uniform(6), uniform(6), uniform(21, 6)], backend, inputs)


def test_a_table_can_be_bootstrapped(backend):
    def function(x):
        for _ in range(6):
            x = 0.9 - x * x.flip(1) / 2
        return x

    described, options = table(2, samples=uniform(200, 2)), {"precision_bits": 8}
    x, config = uniform(37, 2) * 0.9, bootstrapping()
    compilation = agree(function, [x], backend, [described], config=config, **options)
    assert inventory(compilation)["ckks.bootstrap"]


def test_each_stage_of_lowering_keeps_the_meaning():
    captured = fc.capture(logistic, inputs=[table(12, bound=(-3, 1))])
    x, pipeline = uniform(3, 12), fc.default_pipeline()
    for count in range(len(pipeline) + 1):
        partly = fc.lower(captured, config=toy(10), pipeline=pipeline[:count])
        assert distance(fc.evaluate(partly, x), logistic(x)) < 2**-12
    with pytest.raises(TransformError, match="needs the pass NormalizeFeatures"):
        fc.lower(captured, config=toy(10), pipeline=pipeline.without("normalize_features"))


def test_features_of_very_different_sizes_cost_no_more_than_equal_ones(backend):
    centre, radius = torch.tensor([[1.7e9, 0, 5e4], [1e3, 1e-6, 5e4]], dtype=torch.float64)

    def function(x):
        return torch.sigmoid(((x - centre) / radius).sum(1) / 3)

    described = table(3, bound=(centre - radius, centre + radius))
    uneven = lowered(function, described, config=None)
    even = lowered(lambda x: torch.sigmoid(x.sum(1) / 3), table(3), config=None)
    assert uneven.program.config == even.program.config
    x = centre + radius * uniform(10, 3)
    assert distance(deployed(uneven, backend)(x), function(x)) < 2**-12


@pytest.mark.parametrize(
    "workspace",
    [
        lambda: {"residency": Residency(keys=1 << 17, plaintexts=1 << 16, ciphertexts=1 << 19)},
        lambda: {"sharding": fd.ByLimb(["cpu"] * 2)},
        lambda: {"sharding": fd.ByBatch(["cpu"] * 2)},
        lambda: {"sharding": fd.ByRotation(["cpu"] * 2)},
    ],
    ids=["residency", "limbs", "batch", "rotations"],
)
def test_budgets_and_shards_give_the_same_bits(workspace, deployment):
    bound = deployment.compilation
    linked = placed(**workspace()).link(bound)
    late = fh.Server(bound, backend=placed(**workspace())).with_keys(bound.material_bindings)
    for rows in (6, 70):
        request = deployment.client.encrypt(uniform(rows, 12))
        expected = deployment.executable.run(request).data
        assert all(torch.equal(x.run(request).data, expected) for x in (linked, late))


def test_the_model_and_its_messages_survive_files_and_pickles(compilation, tmp_path):
    save_model(compilation, tmp_path / "model")
    model = load_compilation(tmp_path / "model", **TOY)
    interface = from_bytes(to_bytes(compilation.interface), **TOY)
    assert interface == model.interface == compilation.interface
    assert interface.fingerprint == compilation.interface.fingerprint
    client = fh.Client(interface, **TOY)
    executable = pickle.loads(pickle.dumps(fh.Server(model).with_keys(client.evaluation_keys())))
    for rows in (3, 70):
        request = client.encrypt(x := uniform(rows, 12))
        assert len(to_bytes(request)) < 0.6 * request.nbytes  # Seeds stand for half of it.
        reply = executable.run(from_bytes(to_bytes(request), **TOY))
        reply = pickle.loads(pickle.dumps(from_bytes(to_bytes(reply), **TOY)))
        assert distance(client.decrypt(reply), logistic(x)) < interface.error_bound


def test_the_public_key_encrypts_tables(deployment):
    client, x = deployment.client, uniform(70, 12)
    request = fh.Encryptor(client.interface, client.public_key(), **TOY).encrypt(x=x)
    found = client.decrypt(deployment.executable.run(**request))
    assert distance(found, logistic(x)) < client.interface.error_bound


def test_fc_compile_takes_a_model_of_tables(deployment):
    compiled, client = fc.compile(deployment.compilation), deployment.client
    for x in (uniform(2, 12), uniform(70, 12)):
        assert distance(client.decrypt(compiled(client.encrypt(x))), logistic(x)) < 2**-12


@pytest.mark.parametrize("rows", [3, 70])
def test_a_range_check_names_the_row(rows, backend):
    described = table(12, bound=1, samples=0.3 * uniform(20, 12))
    deployment = deployed(lowered(logistic, described, check_ranges=True), backend)
    x = 0.1 * uniform(rows, 12)
    assert distance(deployment(x), logistic(x)) < 2**-12
    x[rows - 2] = 0.4 * WEIGHTS.sign()
    with pytest.raises(StateError, match=f"at row {rows - 2}, this input took an activation"):
        deployment(x)


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x - x.mean(0),
        lambda x: x / len(x),
        lambda x: x.flip(0),
        lambda x: x.cumsum(0),
        lambda x: torch.softmax(x, 0),
        lambda x: x @ x.T @ x,
        lambda x: x[:1].expand_as(x),
    ],
)
def test_a_function_that_mixes_rows_is_refused(function):
    with pytest.raises(CaptureError, match="must depend on that row alone"):
        fc.capture(function, inputs=[table(3)])


def test_equal_samples_do_not_hide_that_rows_mix():
    with pytest.raises(CaptureError, match="must depend on that row alone"):
        fc.capture(lambda x: x.flip(0), inputs=[table(3, samples=torch.ones(9, 3))])


@pytest.mark.parametrize("function", [lambda x: x.sum(0), lambda x: x.T, lambda x: x[1:]])
def test_a_result_needs_a_row_for_each_row(function):
    with pytest.raises(CaptureError, match="must have a row for each of them"):
        fc.capture(function, inputs=[table(3)])


def test_what_a_table_cannot_have_is_refused():
    with pytest.raises(ParameterError, match="only an encrypted input can have any number of rows"):
        fc.message((None, 3))
    with pytest.raises(ParameterError, match="only the first axis"):
        fc.encrypted((3, None))
    with pytest.raises(
        ParameterError, match=r"be a table of shape \[rows, 3\], found shape \[5, 4"
    ):
        table(3, samples=uniform(5, 4))
    with pytest.raises(TransformError, match="releases need a fixed number of rows"):
        lowered(logistic, table(12), releases=1)


@pytest.mark.parametrize("shape", [(12,), (0, 12), (3, 11), (3, 12, 1), ()])
def test_a_table_of_another_shape_is_refused(shape, deployment):
    with pytest.raises(ParameterError, match=r"compiled for shape \[rows, 12\] with one row or"):
        deployment.client.encrypt(torch.zeros(shape))


def test_a_table_that_would_not_fit_in_memory_is_refused(deployment, monkeypatch):
    monkeypatch.setattr(fh.encryptor, "MAX_CLIENT_BYTES", 10**6)
    with pytest.raises(ParameterError, match="Encrypt the table in several parts"):
        deployment.client.encrypt(torch.zeros(1000, 12))


def test_requests_that_do_not_belong_together_are_refused(backend):
    deployment = deployed(lowered(lambda x, y: x - y, table(3), table(3)), backend)
    client, run = deployment.client, deployment.executable.run
    x, y = client.encrypt(uniform(2, 3), uniform(2, 3))
    with pytest.raises(ParameterError, match="equally many rows"):
        client.encrypt(uniform(2, 3), uniform(3, 3))
    with pytest.raises(StateError, match="equally many rows"):
        run(x, **client.encrypt(y=uniform(3, 3)))
    with pytest.raises(StateError, match=r"expected input 'x'.*made as input 'y'"):
        run(y, x)
    with pytest.raises(StateError, match="not packed into its slots"):
        run(client._engine.add(x, x), y)
    with pytest.raises(StateError, match="is not what this interface's Program returns"):
        client.decrypt(x)
    x.rows = y.rows = 1000
    with pytest.raises(StateError, match="input x must be"):
        run(x, y)


def test_another_clients_table_is_refused_in_each_kind_of_block(deployment):
    stranger = fh.Client(deployment.client.interface, **TOY)
    for rows in (1, 64):
        with pytest.raises(StateError, match="the bound keys are for secret key"):
            deployment.executable.run(stranger.encrypt(uniform(rows, 12)))


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda x: replace(x, blocks=()), "no block of rows"),
        (lambda x: replace(x, blocks=x.blocks[::-1]), "blocks of rising size"),
        (lambda x: replace(x, releases=1), "no releases"),
        (lambda x: replace(x, blocks=(replace(x.blocks[0], rows=3),)), "power of two"),
        (lambda x: replace(x, blocks=(replace(x.blocks[0], rows=8),)), "does not fit"),
        (lambda x: replace(x, blocks=(replace(x.blocks[0], results=()),)), "needs a state"),
        (lambda x: replace(x, inputs={"x": replace(x.inputs["x"], ranges=None)}), "with ranges"),
        (lambda x: replace(x, inputs={"x": replace(x.inputs["x"], columns=("a",))}), "one name"),
    ],
)
def test_an_interface_that_contradicts_itself_is_refused(change, cause, compilation):
    with pytest.raises(FormatError, match=cause):
        from_bytes(to_bytes(change(compilation.interface)), **TOY)
