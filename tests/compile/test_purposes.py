"""A request and a reply say what they are for, and a mismatch is never silent."""

import copy
import pickle
import warnings

import pytest
import torch

import ringloom as fh
from ringloom import compile as fc
from ringloom import errors
from ringloom.errors import StateError
from ringloom.serialization import from_bytes, to_bytes
from support.compiling import deployed, distance, lowered, toy, uniform
from support.files import TOY

SLOTS = toy().num_slots
SWAPPED = r"expected input 'income' of .* made as input 'debt' of"


@pytest.fixture(scope="module")
def balance(backend):
    return deployed(lowered(lambda income, debt: income - debt, (1,), (1,)), backend)


@pytest.fixture(scope="module")
def pair(backend):
    return deployed(lowered(lambda x: (x, -x), (3,)), backend)


def silently():
    return warnings.catch_warnings(action="error")


def test_swapped_inputs_warn_with_both_names_and_still_run(balance):
    income, debt = balance.client.encrypt([0.9], [0.1])
    with silently():
        right = balance.client.decrypt(balance.executable.run(debt=debt, income=income))
    with pytest.warns(UserWarning, match="expected input") as caught:
        swapped = balance.client.decrypt(balance.executable.run(debt, income))
    assert [float(right), float(swapped)] == pytest.approx([0.8, -0.8])
    assert caught[0].category is errors.PurposeWarning
    assert "expected input 'income'" in str(caught[0].message)
    assert "made as input 'debt'" in str(caught[0].message)
    assert caught[0].filename == __file__


@pytest.mark.parametrize(
    "carry",
    [
        copy.copy,
        lambda x: pickle.loads(pickle.dumps(x)),
        lambda x: from_bytes(to_bytes(x), **TOY),
        lambda x: from_bytes(to_bytes({"x": [x]}), **TOY)["x"][0],
    ],
)
def test_the_purpose_travels_with_the_ciphertext(balance, carry):
    income, debt = balance.client.encrypt([0.9], [0.1])
    with pytest.warns(UserWarning, match=SWAPPED):
        balance.executable.run(carry(debt), debt)
    with silently():
        balance.executable.run(carry(income), carry(debt))


def test_swapped_replies_warn(pair):
    x = uniform(3)
    same, negated = pair.run(x)
    with pytest.warns(UserWarning, match="expected result") as caught:
        assert distance(pair.client.decrypt((negated, same)), (-x, x)) < 1e-9
    assert "expected result 'result[0]'" in str(caught[0].message)
    assert "made as result 'result[1]'" in str(caught[0].message)


def test_the_strict_options_refuse(balance, pair, backend):
    income, debt = balance.client.encrypt([0.9], [0.1])
    executable = backend.link(balance.compilation, strict=True)
    with pytest.raises(StateError, match=SWAPPED):
        executable.run(debt, income)
    assert float(balance.client.decrypt(executable.run(income, debt))) == pytest.approx(0.8)

    client = fh.Client(pair.client.interface, secret_key=pair.client.secret_key, strict=True, **TOY)
    with pytest.raises(StateError, match=r"made as result 'result\[1\]'"):
        client.decrypt(pair.run(uniform(3))[::-1])


def test_a_request_for_another_model_warns_even_if_it_fills_the_slots(backend):
    narrow = deployed(lowered(torch.neg, fc.encrypted(SLOTS, bound=1)), backend)
    wide = lowered(torch.neg, fc.encrypted(SLOTS, bound=2)).interface
    request = fh.Client(wide, secret_key=narrow.client.secret_key, **TOY).encrypt(uniform(SLOTS))
    with pytest.warns(UserWarning, match="same model") as caught:
        narrow.executable.run(request)
    assert wide.fingerprint in str(caught[0].message)
    assert narrow.client.interface.fingerprint in str(caught[0].message)


def test_a_refusal_for_another_layout_names_the_purpose(balance, pair):
    client = fh.Client(balance.client.interface, secret_key=pair.client.secret_key, **TOY)
    with pytest.raises(StateError, match=r"not packed .* made as input 'debt'"):
        pair.executable.run(client.encrypt([1], [1])[1])


def test_the_fingerprint_survives_saving_and_lowering_again(balance):
    interface = balance.client.interface
    again = lowered(lambda income, debt: income - debt, (1,), (1,)).interface
    renamed = lowered(lambda debt, income: debt - income, (1,), (1,)).interface
    loaded = from_bytes(to_bytes(interface), **TOY)
    assert interface.fingerprint == again.fingerprint == loaded.fingerprint != renamed.fingerprint


def test_what_an_engine_made_or_changed_serves_any_input(backend):
    deployment = deployed(lowered(lambda a, b: a - b, (SLOTS,), (SLOTS,)), backend)
    engine, client = fh.eager.Engine(toy(), backend=backend), deployment.client
    first, second = client.encrypt(torch.zeros(SLOTS), torch.zeros(SLOTS))
    engine.add_scalar_(second, 0.5)
    with silently():
        result = client.decrypt(deployment.executable.run(second, engine.negate(first)))
    assert distance(result, torch.full((SLOTS,), 0.5)) < 1e-9


def test_compiled_functions_on_plain_ciphertexts_chain_in_silence(backend):
    engine = fh.CkksEngine(toy(), backend=backend)
    options = {"inputs": [fc.encrypted(SLOTS, bound=4)], "backend": backend}
    double, negate = fc.compile(lambda x: x + x, **options), fc.compile(torch.neg, **options)
    with silently():
        result = negate(double(double(engine.encrypt_message(0.5))))
    assert distance(engine.decrypt_message(result, is_real=True), torch.full((SLOTS,), -2)) < 1e-9
