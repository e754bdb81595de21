"""An interface comes from a stranger, so a client checks all of it before it acts on it."""

import tracemalloc
from dataclasses import replace

import numpy as np
import pytest
import torch

import ringloom as fh
from ringloom import compile as fc
from ringloom.errors import FormatError, ParameterError, StateError
from ringloom.ir.type_text import format_type
from ringloom.serialization import (
    ArtifactStore,
    from_bytes,
    load_compilation,
    load_value,
    save_model,
    to_bytes,
)
from ringloom.serialization.inspection import describe_file
from ringloom.values import types
from support.compiling import lowered, uniform
from support.files import TOY, opened, sealed

CONFIG = fh.CkksConfig.parse(fh.Preset.slots8192_scale40_depth7_int64)


@pytest.fixture(scope="module")
def compilation():
    return lowered(torch.square, (4,), config=CONFIG, releases=1, precision_bits=0)


@pytest.fixture(scope="module", params=["interface", "model"])
def forged(request, compilation, tmp_path_factory):
    """Loads the file after a change to its interface."""
    path = tmp_path_factory.mktemp("forged") / "file"
    save_model(compilation, path)
    is_model = request.param == "model"
    original = path.read_bytes() if is_model else to_bytes(compilation.interface)

    def load(options=(), **changes):
        record, tensors = opened(original)
        record["interface"] |= changes
        path.write_bytes(sealed(record, tensors))
        found = (load_compilation if is_model else load_value)(path, **dict(options))
        return found.interface if is_model else found

    return load


def key_entries(keys, config=CONFIG):
    return [{"type": format_type(config, key)} for key in keys]


def test_the_unchanged_file_loads(forged, compilation):
    assert forged() == compilation.interface


@pytest.mark.parametrize("kind", [types.EncapsulationKeyType, types.DecapsulationKeyType])
def test_a_sparse_key_needs_a_bootstrap(forged, compilation, backend, kind):
    key = kind.of(CONFIG)
    with pytest.raises(FormatError, match="sparse secret belong to a bootstrap"):
        forged(keys=key_entries([key]))
    with pytest.raises(ParameterError, match="sparse secret"):
        fh.Client(replace(compilation.interface, required_keys=(key,)), backend=backend)

    builder = fh.ir.Builder(CONFIG)
    program = builder.finish(builder.material("key", key))
    engine = fh.CkksEngine(CONFIG, backend=backend)
    with pytest.raises(ParameterError, match="sparse secret"):
        engine.create_evaluation_keys(engine.secret_key, circuits=[program])


@pytest.mark.parametrize("bound", [1e-30, 5e-324, 1e308, -1.0, float("inf"), float("nan")])
def test_an_impossible_noise_bound_is_refused(forged, compilation, backend, bound):
    with pytest.raises(FormatError, match="noise_bound"):
        forged(noise_bound=bound)
    with pytest.raises(ParameterError, match="noise_bound"):
        fh.Client(replace(compilation.interface, noise_bound=bound), backend=backend)


def test_a_noise_bound_of_zero_allows_no_release(compilation, backend):
    client = fh.Client(replace(compilation.interface, noise_bound=0.0), backend=backend)
    executable = fh.Server(compilation, backend=backend).with_keys(client.evaluation_keys())
    sender = fh.Client(compilation.interface, secret_key=client.secret_key, backend=backend)
    reply = executable.run(sender.encrypt(torch.zeros(4)))
    reply.purpose = None
    with pytest.raises(StateError, match="flooding noise cannot be sized"):
        client.release(reply)
    assert client.released == 0


def test_an_error_bound_cannot_switch_the_range_check_off(forged):
    with pytest.raises(FormatError, match="error_bound"):
        forged(error_bound=1e308)


def test_the_caller_can_demand_a_larger_noise_bound(compilation, backend):
    interface = compilation.interface
    fh.Client(interface, min_noise_bound=interface.noise_bound, backend=backend)
    with pytest.raises(ParameterError, match="least that you accept"):
        fh.Client(interface, min_noise_bound=2 * interface.noise_bound, backend=backend)


QUIET = {
    "identity": lambda x: x,
    "zero": lambda x: 0 * x,
    "cancelled": lambda x: x - x,
    "tiny factor": lambda x: 1e-12 * x,
    "tiny sum": lambda x: (1e-9 * x).sum(),
    "tiny square": lambda x: (1e-6 * x) ** 2,
    "one element": lambda x: x[0],
    "unequal results": lambda x: (x, 1e-9 * x**4),
    "flat activation": lambda x: (x - 30).sigmoid(),
}


@pytest.mark.parametrize("name", QUIET)
@pytest.mark.parametrize("sampled", [False, True])
def test_the_quietest_real_forecasts_are_accepted(name, sampled):
    described = fc.encrypted(2, samples=uniform(2, 2) if sampled else None, bound=1)
    interface = lowered(QUIET[name], described, config=None).interface
    assert from_bytes(to_bytes(interface)) == interface


def test_keys_beyond_the_limit_are_refused_until_the_caller_raises_it(forged):
    many = [types.RotationKeyType.of(CONFIG, 0, step) for step in range(1, 8192)]
    size = sum(key.nbytes(CONFIG) for key in many)
    assert size > 64 << 30
    with pytest.raises(FormatError, match=f"{size:,} bytes of keys .* max_client_bytes"):
        forged(keys=key_entries(many))
    for limit in (2 * size, None):
        assert (
            len(forged({"max_client_bytes": limit}, keys=key_entries(many)).required_keys) == 8191
        )


def test_every_loader_takes_the_limit(compilation, tmp_path):
    with pytest.raises(FormatError, match="limit is 1,000 in all"):
        from_bytes(to_bytes(compilation.interface), max_client_bytes=1000)
    ArtifactStore(tmp_path).put("interface", compilation.interface)
    with pytest.raises(FormatError, match="limit is 1,000 in all"):
        ArtifactStore(tmp_path, max_client_bytes=1000).get("interface")
    with pytest.raises(ParameterError, match="max_client_bytes must be"):
        from_bytes(to_bytes(CONFIG), max_client_bytes="much")


def with_inputs(interface, count, shape, period, ciphertexts, positions=None):
    record, tensors = opened(to_bytes(interface))
    state = types.CiphertextType.at(CONFIG, (2, ciphertexts), 0, CONFIG.default_scale)
    port = {"shape": shape, "period": period, "type": format_type(CONFIG, state)}
    ports = [port | {"name": f"x{number}"} for number in range(count)]
    for entry in ports if positions else ():
        entry["positions"] = name = f"data.{entry['name']}"
        tensors[name] = np.array(positions, "<u4").view(np.uint8)
    record["interface"]["inputs"] = ports
    return sealed(record, tensors)


def test_huge_tensors_are_described_without_being_allocated(compilation, tmp_path):
    (path := tmp_path / "interface").write_bytes(
        with_inputs(compilation.interface, 12, [1 << 24], 1 << 24, 1 << 11)
    )
    tracemalloc.start()
    try:
        assert "  'x11': encrypted [16777216] in any range" in describe_file(path)
        assert len(load_value(path).inputs) == 12
        assert tracemalloc.get_traced_memory()[1] < 1 << 20
    finally:
        tracemalloc.stop()


def test_single_numbers_cannot_ask_for_terabytes_of_ciphertexts(compilation):
    data = with_inputs(compilation.interface, 64, [1], 1 << 26, 1 << 13, [(1 << 26) - 1])
    with pytest.raises(FormatError, match="bytes of inputs and results"):
        from_bytes(data)


def test_two_inputs_cannot_share_a_name(compilation):
    record, tensors = opened(to_bytes(compilation.interface))
    record["interface"]["inputs"] *= 2
    with pytest.raises(FormatError, match="two inputs of one name"):
        from_bytes(sealed(record, tensors), **TOY)
