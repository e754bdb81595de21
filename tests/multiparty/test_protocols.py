"""The keys and the shares are right, and as noisy as they are stated to be."""

import math
from dataclasses import replace

import numpy as np
import pytest
import torch

import ringloom as fh
from ringloom import compile as fc
from ringloom.errors import StateError
from ringloom.ir.structure import leaves
from ringloom.multiparty import decrypt
from ringloom.multiparty.randomness import PartySecrets
from ringloom.multiparty.ring import Ring
from ringloom.serialization import from_bytes, to_bytes
from ringloom.values.storage import Resident
from ringloom.values.types import ConjugationKeyType, PlaintextType
from support.compiling import distance, lowered, toy, uniform
from support.files import TOY, opened
from support.joint import Consortium, compiled, joint_toy, model
from support.shares import polynomials_in


def engine_of(consortium):
    return fh.eager.Engine(consortium.session.interface.config, **consortium.options)


def client_of(consortium, parties):
    secret = consortium.secret_of(parties)
    return fh.Client(consortium.session.interface, secret_key=secret, **consortium.options, **TOY)


@pytest.mark.parametrize("count", [2, 3, 16])
def test_the_noise_of_every_slot_is_within_the_forecast(count, backend, tmp_path):
    group = Consortium.formed(compiled(count), tmp_path, backend=backend)
    interface, x, y = group.session.interface, uniform(6).sign(), uniform(6).sign()
    result, expected = group.run(x, y), model(x, y)
    noises = []
    for name, port in interface.outputs.items():
        slots = engine_of(group).decrypt_message(result[name], group.secret_of(group.parties))
        exact = torch.from_numpy(port.to_slots(expected[name].numpy(), len(slots)))
        noises.append(float(torch.view_as_real(slots - exact).abs().max()))
    assert max(noises) < interface.noise_bound
    flooded = distance(group.open(result), expected)
    assert interface.error_bound / 100 < flooded < interface.error_bound <= 2**-12


@pytest.mark.parametrize("count", [2, 3, 16])
def test_the_forecast_follows_the_noise_where_rounding_dominates_it(count, backend, tmp_path):
    """At a scale of 2^60 the doubles of the encoder would hide a wrong model of the keys' noise."""

    def function(x):
        return (x * x).roll(1)

    config = toy(2, slots=2048, scale_bits=36)
    compilation = lowered(function, (2048,), config=config, parties=count, precision_bits=-8)
    group = Consortium.formed(compilation, tmp_path, backend=backend)
    x, client = uniform(2048).sign(), client_of(group, group.parties)
    # Keys and noise are random. This many slots and runs measure the deviation to about 1.5%.
    errors = torch.cat([client.decrypt(group.run(x)) - function(x) for _ in range(8)])
    stated_deviation = compilation.interface.noise_bound / 12
    assert 0.45 < errors.square().mean().sqrt() / stated_deviation < 1.1


def test_the_shares_of_all_parties_but_one_decode_to_noise(trio):
    result = trio.run()
    value, engine = result["sum"], engine_of(trio)
    primes = torch.tensor(value.type.primes)[:, None]
    shares = [polynomials_in(share, result)["sum"] for share in trio.shares(result)]

    def decoded(some):
        state = PlaintextType.at(value.config, (), value.depth, value.scale)
        total = Resident((value.data[0] + sum(some)) % primes)
        return engine.decode(fh.Plaintext(value.config, state, total))

    assert decoded(shares).abs().max() < 2.001
    for absent in range(3):
        with pytest.raises(StateError, match="look like random noise"):
            decoded(shares[:absent] + shares[absent + 1 :])


def test_a_share_is_flooded_at_the_stated_deviation(backend, tmp_path):
    config, releases = toy(1, slots=2048, scale_bits=62), 5
    compilation = lowered(torch.square, (3000,), config=config, parties=2, releases=releases)
    group = Consortium.formed(compilation, tmp_path, backend=backend)
    result, party = group.run(uniform(3000)), group.parties[0]
    assert result.batch_shape == (2,)
    # This ciphertext decrypts to the share minus c1 s, which is the flooding alone.
    share = polynomials_in(party.decryption_share(result), {"y": result})["y"]
    negated = -result.data[1] % torch.tensor(result.type.primes)[:, None]
    flooding = engine_of(group).decrypt_message(
        result.with_data(torch.stack([share, negated])), group.secret_of([party])
    )
    stated = math.sqrt(12 * releases * 2 * config.N) * 2**15 * compilation.interface.noise_bound
    for part in (*flooding.real, *flooding.imag):
        assert float(part.std()) == pytest.approx(stated, rel=0.1)
    assert float(torch.view_as_real(flooding).std()) == pytest.approx(stated, rel=0.05)
    assert abs(np.corrcoef(flooding.real.numpy())[0, 1]) < 0.15


@pytest.mark.parametrize("bits", [5, 9, 17.1, 40, 53, 90])
def test_flooding_is_an_integer_gaussian_whose_low_bits_are_uniform(bits, backend):
    secrets = PartySecrets(Ring(toy(1, slots=4096), backend, "cpu"), bytes(32))
    digits = secrets.flooding_digits("label", 2**bits).data[:, 0].numpy().astype(object)
    integers = sum(digit * 256**place for place, digit in enumerate(digits))
    normal = np.array(integers / 2**bits, float)
    assert normal.std() == pytest.approx(1, rel=0.03)
    assert (normal**4).mean() == pytest.approx(3, rel=0.1)
    for bit in range(int(bits)):
        assert np.mean(integers >> bit & 1) == pytest.approx(0.5, abs=0.025)


def test_a_named_receiver_decrypts_and_the_other_shares_are_not_enough(trio):
    x, y = uniform(6), uniform(6)
    result = trio.run(x, y)
    shares = trio.shares(result, to="B")
    found = trio.parties[1].decrypt(result, shares)
    assert distance(found, model(x, y)) < trio.session.interface.error_bound
    assert [party.released for party in trio.parties] == [1, 1, 1]
    with pytest.raises(StateError, match=r"from 'A' .* is for 'B', and this decryption is for all"):
        decrypt(trio.session, result, shares, **trio.options)
    with pytest.raises(StateError, match="is for 'B', and this decryption is for 'C'"):
        trio.parties[2].decrypt(result, shares[:1])


def test_the_keys_are_ordinary_ones_whose_files_keep_the_common_polynomials_as_seeds(trio):
    public_key, keys = (from_bytes(to_bytes(x), **TOY) for x in (trio.public_key, trio.keys))
    assert (type(public_key), type(keys)) == (fh.PublicKey, fh.EvaluationKeys)
    assert {to_bytes(party.public_key()) for party in trio.parties} == {to_bytes(public_key)}
    seeded = {key.type.name for key in keys if key.seeds}
    assert seeded == set(keys.data) - {"relinearization"} != set()
    group, x, y = replace(trio, public_key=public_key, keys=keys), uniform(6), uniform(6)
    result = from_bytes(to_bytes(group.run(x, y)), **TOY)
    assert distance(group.open(result), model(x, y)) < 2**-12


def test_each_key_digit_and_session_has_its_own_common_polynomial(trio, backend, tmp_path):
    other = Consortium.formed(trio.compilation, tmp_path / "other", backend=backend)
    keys = [key for group in (trio, other) for key in (group.public_key, *group.keys)]
    seeds = [seed for key in keys for seed in key.seeds]
    assert len(set(seeds)) == len(seeds) > 4
    assert trio.keys.key_id == trio.public_key.key_id != other.keys.key_id


def test_a_joint_conjugation_key_conjugates(backend, tmp_path):
    interface = compiled().interface
    wanted = (ConjugationKeyType.of(interface.config),)
    group = Consortium.formed(
        None, tmp_path, replace(interface, required_keys=wanted), backend=backend
    )
    engine, z = engine_of(group), torch.complex(uniform(64), uniform(64))
    result = engine.conjugate(engine.encrypt_message(z, group.public_key), group.keys.conjugation)
    found = engine.decrypt_message(result, group.secret_of(group.parties))
    assert (found - z.conj()).abs().max() < 1e-12


@pytest.mark.parametrize(
    "function",
    [
        lambda x, y: x + y,
        lambda x, y: torch.sigmoid(x - y),
        lambda x, y: (x + y, x + y + 1, 0 * x),
    ],
    ids=["no evaluation key", "an activation", "results that share a polynomial or have none"],
)
@pytest.mark.parametrize("word", ["int64", "int32"])
def test_other_programs_decrypt_jointly(function, word, backend, tmp_path):
    config = fh.CkksConfig.for_depth(5, slots=16, scale_bits=56, base_bits=84, word=word, **TOY)
    compilation = lowered(function, (6,), (6,), config=config, parties=2, precision_bits=8)
    group, x, y = Consortium.formed(compilation, tmp_path, backend=backend), uniform(6), uniform(6)
    assert distance(group.open(group.run(x, y)), function(x, y)) < compilation.interface.error_bound


def test_no_message_holds_a_partys_seed(trio, tmp_path):
    seed = opened((tmp_path / "A/secret").read_bytes())[0]["seed"]
    sent = [*leaves(trio.rounds), *trio.shares(trio.run()), trio.session.to_bytes()]
    assert len(seed) == 32
    assert not any(seed in message for message in sent)
    assert seed.hex() not in repr(trio.parties[0])


def test_a_result_beyond_its_range_is_refused(trio):
    x, y = trio.encrypt()
    large = engine_of(trio).add_scalar(x, 50)
    large.packing = x.packing
    with pytest.raises(StateError, match=r"outside the .* that was compiled for"):
        trio.open(trio.executable.run(large, y))


def test_a_single_client_can_try_a_joint_model_out(backend):
    compilation = fc.lower(
        fc.capture(model, inputs=[fc.encrypted((6,))] * 2), config=joint_toy(), parties=2
    )
    client, x = fh.Client(compilation.interface, backend=backend, **TOY), uniform(6)
    executable = fh.Server(compilation, backend=backend).with_keys(client.evaluation_keys())
    assert distance(client.decrypt(executable.run(client.encrypt(x, x))), model(x, x)) < 1e-9
