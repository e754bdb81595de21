import copy
import math
import pickle
from dataclasses import replace

import numpy as np
import pytest
import torch
from torch import nn

import ringloom as fh
from ringloom import compile as fc
from ringloom.errors import FormatError, ParameterError, PrecisionWarning, StateError
from ringloom.serialization import (
    from_bytes,
    load_compilation,
    save_compilation,
    save_model,
    to_bytes,
)
from ringloom.serialization.container import Writer
from ringloom.serialization.interfaces import write_interface
from support.compiling import deployed, distance, lowered, report, toy, uniform


@pytest.fixture(scope="module")
def doubler(backend):
    return deployed(lowered(lambda x: 2 * x, fc.encrypted((2, 3), bound=(-0.1, 3))), backend)


def test_a_client_checks_the_security_itself(doubler):
    with pytest.raises(ParameterError, match="insecure"):
        fh.Client(doubler.compilation.interface)
    with pytest.raises(FormatError, match="insecure"):
        from_bytes(to_bytes(doubler.compilation.interface))
    with pytest.raises(ParameterError, match=r"from fc\.lower"):
        fh.Client(fc.capture(torch.neg, inputs=[fc.encrypted(2)]).interface)


def test_inputs_as_people_hold_them(doubler):
    x = torch.tensor([[0, 1, 2], [3, 2, 1]])
    forms = [x, x.tolist(), x.numpy().astype(">f2"), x.T.contiguous().T, x.float().requires_grad_()]
    assert all(distance(doubler(form), 2 * x.double()) < 1e-9 for form in forms)
    assert distance(doubler(np.full((2, 3), -0.1, "f4")), torch.full((2, 3), -0.2)) < 1e-9


@pytest.mark.parametrize(
    ("tensors", "cause"),
    [
        ([torch.ones(6)], r"shape \[2, 3\], found \[6\]"),
        ([np.broadcast_to(np.int8(1), 1 << 50)], r"shape \[2, 3\], found"),
        ([torch.full((2, 3), 3.01)], r"values in \[-0.1, 3\], found 3.0"),
        ([torch.full((2, 3), -0.2)], "found -0.2"),
        ([torch.full((2, 3), math.nan)], "finite"),
        ([torch.full((2, 3), 1j)], "real numbers"),
        ([1, 2], r"encrypted inputs \['x'\], found 2"),
    ],
)
def test_an_input_outside_what_was_compiled_for_is_refused(doubler, tensors, cause):
    with pytest.raises(ParameterError, match=cause):
        doubler.client.encrypt(*tensors)


def test_run_takes_several_inputs_as_encrypt_returns_them(backend):
    deployment = deployed(lowered(torch.sub, (1,), (1,)), backend)
    client, run = deployment.client, deployment.executable.run
    request = client.encrypt([1], [0.25])
    assert [float(client.decrypt(y)) for y in (run(request), run(*request))] == pytest.approx(
        [0.75] * 2
    )


def test_a_public_input_is_checked_too(backend):
    deployment = deployed(lowered(lambda x, w: x * w, (2,), fc.message(2, bound=4)), backend)
    with pytest.raises(ParameterError, match=r"input w .* \[-4, 4\], found 5"):
        deployment([1, 1], [0, 5])


def test_a_ciphertext_in_another_layout_is_refused(doubler, backend):
    client, engine = doubler.client, fh.eager.Engine(toy(), backend=backend)
    with pytest.raises(StateError, match=r"not packed .* Client"):
        doubler.executable.run(engine.encrypt_message([1] * 6, client.secret_key))
    request = client.encrypt(torch.ones(2, 3))
    for other in (request, engine.negate(doubler.executable.run(request))):
        with pytest.raises(StateError, match="layout is unknown"):
            client.decrypt(other)
    copies = copy.copy(request), pickle.loads(pickle.dumps(request))
    for same in (*copies, from_bytes(to_bytes(request), security_bits=None)):
        assert distance(client.decrypt(doubler.executable.run(same)), torch.full((2, 3), 2)) < 1e-9
    with pytest.raises(StateError, match="secret key"):
        fh.Client(client.interface, security_bits=None).decrypt(doubler.executable.run(request))


def test_a_result_beyond_what_the_samples_showed_is_not_silent(backend):
    samples = [[0, 1], [1, 0]]
    deployment = deployed(lowered(torch.sum, fc.encrypted(2, bound=9, samples=samples)), backend)
    with pytest.warns(PrecisionWarning, match=r"outside the \[0.75, 1.25\]"):
        deployment([1, 1])
    with pytest.raises(StateError, match="samples more like this input"):
        deployment([9, 9])


@pytest.mark.parametrize("row", [7, 500])
@pytest.mark.parametrize(
    ("function", "outlier"),
    [(torch.sum, [300, 0]), (torch.square, [30, 30]), (lambda x: (x[0] - x[1]) ** 4, [4, -4])],
)
def test_chosen_parameters_hold_a_rare_large_sample(function, outlier, row, backend):
    """In the last case the input is ordinary, and only a value made from it is large."""
    samples = 4 * uniform(1000, 1) + 0.1 * uniform(1000, 2)
    samples[row] = torch.tensor(outlier)
    compilation = lowered(function, fc.encrypted(2, samples=samples), config=None)
    error = distance(deployed(compilation, backend)(samples[row]), function(samples[row]))
    assert error < compilation.interface.error_bound <= 2**-12


def test_a_saved_model_has_weights_and_an_interface_and_no_key(tmp_path, backend):
    layer, x = nn.Conv1d(1, 2, 2, stride=2).double(), uniform(1, 1, 70)
    compilation = deployed(
        lowered(lambda x: {"y": (layer(x) ** 2,)}, x.shape[:]), backend
    ).compilation
    save_model(compilation, tmp_path / "model")
    loaded = load_compilation(tmp_path / "model", security_bits=None)
    assert loaded.interface == compilation.interface
    assert loaded.interface == from_bytes(to_bytes(compilation.interface), security_bits=None)
    assert loaded.material_bindings.keys() == compilation.without_keys().material_bindings.keys()
    assert (
        "relinearization" in compilation.material_bindings.keys() - loaded.material_bindings.keys()
    )
    assert distance(deployed(loaded, backend)(x), {"y": (layer(x) ** 2,)}) < 1e-9


def test_an_interface_does_not_grow_with_the_weights():
    models = (nn.Sequential(nn.Linear(64, n), nn.Tanh(), nn.Linear(n, 2)) for n in (2, 64))
    sizes = [len(to_bytes(lowered(model, (64,), config=toy(10)).interface)) for model in models]
    assert max(sizes) < 3000


def test_a_captured_program_is_saved_without_its_samples(tmp_path):
    captured = fc.capture(nn.Linear(2, 1), inputs=[fc.encrypted(2, samples=uniform(999, 2))])
    save_compilation(captured, tmp_path / "captured", include_materials=True)
    assert (tmp_path / "captured").stat().st_size < 2000
    assert fc.lower(load_compilation(tmp_path / "captured"), config=toy()).interface.error_bound


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"period": 3}, "power of two"),
        ({"shape": [1 << 40]}, "elements"),
        ({"shape": [200], "period": 256}, "over 4 ciphertexts"),
        ({"low": math.nan}, "finite and in order"),
        ({"type": "secret_key[]<>"}, "does not fit"),
    ],
)
def test_a_damaged_interface_is_refused(doubler, change, cause):
    writer = Writer()
    entry = write_interface(writer, doubler.compilation.interface)
    entry["inputs"][0] |= change
    contents = writer.finish({"kind": "interface", "parameters": toy().dumps(), "interface": entry})
    with pytest.raises(FormatError, match=cause):
        from_bytes(contents.to_bytes(), security_bits=None)


def test_an_interface_of_another_program_is_refused(doubler, tmp_path):
    save_model(
        replace(lowered(torch.square, (4,)), interface=doubler.compilation.interface),
        tmp_path / "m",
    )
    with pytest.raises(FormatError, match="does not describe"):
        load_compilation(tmp_path / "m", security_bits=None)


class TestRelease:
    def test_one_release_reserves_17_bits_and_room_for_the_noises_tail(self):
        plain, flooded = (lowered(torch.square, (1,), config=None, releases=n) for n in (0, 1))
        reserved = report(flooded, "select_parameters").stats["flooding_bits"]
        assert reserved == pytest.approx(16.8 + math.log2(6), abs=0.01)
        assert flooded.interface.noise_bound * 2**reserved <= 2**-12
        assert 19 <= flooded.program.config.scale_bits - plain.program.config.scale_bits <= 22

    def test_the_noise_comes_from_the_bound_and_release_n_plus_1_is_refused(self, backend):
        deployment = deployed(lowered(torch.square, (64,), releases=20, precision_bits=6), backend)
        client, x = deployment.client, uniform(64)
        result = deployment.run(x)
        noise = torch.stack([client.release(result) for _ in range(20)]) - x * x
        sigma = client.interface.noise_bound * math.sqrt(12 * 20 * 64) * 2**15
        assert float(noise.std()) == pytest.approx(sigma, rel=0.15)
        assert abs(noise.mean()) < sigma / 5 < noise.std(0).min()
        assert noise.abs().max() < 2**-6
        with pytest.raises(StateError, match="releases=20, and this key has made 20"):
            client.release(result)
        again = fh.Client(
            client.interface, secret_key=client.secret_key, released=20, security_bits=None
        )
        with pytest.raises(StateError, match="has made 20"):
            again.release(result)
        assert distance(again.decrypt(result), x * x) < 1e-9

    def test_without_reserved_bits_there_is_no_release(self, doubler):
        with pytest.raises(StateError, match="releases=0"):
            doubler.client.release(doubler.run(torch.ones(2, 3)))
