"""Data owners encrypt with the public key alone."""

from dataclasses import replace

import pytest
import torch

import ringloom as fh
from ringloom import compile as fc
from ringloom.errors import MaterialError, ParameterError, RingloomError, StateError, TransformError
from ringloom.serialization import from_bytes, to_bytes
from support.compiling import deployed, distance, lowered, toy, uniform
from support.files import TOY


def test_two_owners_with_only_the_public_key_supply_one_input_each():
    def ratio(income, debt):
        return torch.sigmoid(income - 2 * debt)

    compilation = fc.lower(fc.capture(ratio, inputs=[fc.encrypted((50,))] * 2))
    analyst, values = fh.Client(compilation.interface), {"income": uniform(50), "debt": uniform(50)}
    published = to_bytes(compilation.interface), to_bytes(analyst.public_key())
    sent = [
        to_bytes(fh.Encryptor(*map(from_bytes, published)).encrypt(**{name: x}))
        for name, x in values.items()
    ]
    executable = fh.Server(compilation).with_keys(analyst.evaluation_keys())
    reply = executable.run(**from_bytes(sent[1]), **from_bytes(sent[0]))
    assert distance(analyst.decrypt(reply), ratio(**values)) < compilation.interface.error_bound


@pytest.mark.parametrize("samples", [None, uniform(100, 2, 200)], ids=["bound", "samples"])
def test_the_forecast_covers_the_noise_of_the_public_key(samples, backend):
    """The only noise here is that of encryption, and the public key's is several times larger."""
    described = fc.encrypted((2, 200), bound=1, samples=samples)
    deployment = deployed(
        lowered(lambda x: x + x, described, config=toy(0, 8192, 30), precision_bits=8), backend
    )
    client, interface, x = deployment.client, deployment.compilation.interface, uniform(2, 200)
    encryptor = fh.Encryptor(interface, client.public_key(), **TOY)
    secret, public = (
        distance(client.decrypt(deployment.executable.run(who.encrypt(x))), 2 * x)
        for who in (client, encryptor)
    )
    assert 4 * secret < public < interface.noise_bound


def test_given_parameters_that_suit_only_the_secret_key_still_serve_a_client(backend):
    def lowered_to(bits):
        return lowered(lambda x: x + x, (2, 200), config=toy(0, 8192, 30), precision_bits=bits)

    assert lowered_to(13).interface.covers_public_key
    with pytest.raises(TransformError):
        lowered_to(18)
    deployment, x = deployed(lowered_to(15), backend), uniform(2, 200)
    assert distance(deployment(x), 2 * x) < 2**-15
    with pytest.raises(
        ParameterError, match="holds only for inputs that are encrypted with the se"
    ):
        fh.Encryptor(deployment.compilation.interface, deployment.client.public_key(), **TOY)


def test_whether_the_public_key_is_covered_is_stored_and_identified():
    interface = lowered(torch.square, (2, 3)).interface
    without = replace(interface, covers_public_key=False)
    assert from_bytes(to_bytes(interface), **TOY).covers_public_key
    assert not from_bytes(to_bytes(without), **TOY).covers_public_key
    assert interface.fingerprint != without.fingerprint


def test_inputs_go_in_order_or_by_name(backend):
    def function(x, w, self):
        return x * w + self

    inputs = [fc.encrypted((3,)), fc.message((3,)), fc.encrypted((3,))]
    deployment, (x, w, y) = deployed(lowered(function, *inputs), backend), uniform(3, 3)
    client = deployment.client
    for who in (client, fh.Encryptor(client.interface, client.public_key(), **TOY)):
        named = who.encrypt(self=y, x=x)
        assert list(who.encrypt(x=x)) == ["x"]
        assert distance(client.decrypt(deployment.executable.run(w=w, **named)), x * w + y) < 1e-6
        assert [value.purpose.name for value in who.encrypt(x, y)] == ["x", "self"]
        with pytest.raises(ParameterError, match=r"inputs \['x', 'self'\], found \['w'\]. Public"):
            who.encrypt(w=w)
        with pytest.raises(ParameterError, match="in order or by name, and not both"):
            who.encrypt(x, self=y)
        with pytest.raises(ParameterError, match=r"input 'self' was compiled for values in"):
            who.encrypt(self=y + 3)


def test_an_encryptor_takes_only_a_public_key_of_its_own_secure_parameters():
    interface, other = (lowered(torch.square, (3,), config=toy(n)).interface for n in (1, 2))
    client = fh.Client(interface, **TOY)
    with pytest.raises(MaterialError, match=r"expected the public key .* found SecretKey"):
        fh.Encryptor(interface, client.secret_key, **TOY)
    with pytest.raises(StateError, match="expected parameters"):
        fh.Encryptor(other, client.public_key(), **TOY)
    with pytest.raises(RingloomError, match="insecure"):
        fh.Encryptor(interface, client.public_key())


def test_inputs_under_two_public_keys_are_refused():
    compilation = lowered(torch.add, (3,), (3,))
    clients = [fh.Client(compilation.interface, **TOY) for _ in range(2)]
    first, second = (fh.Encryptor(x.interface, x.public_key(), **TOY) for x in clients)
    executable = fh.Server(compilation).with_keys([])
    with pytest.raises(StateError, match="come from one secret key"):
        executable.run(first.encrypt(*uniform(2, 3))[0], second.encrypt(*uniform(2, 3))[1])
