"""Who may change which memory."""

import copy
import pickle
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

import ringloom as fh
from ringloom.errors import MaterialError, StateError
from support.rings import error, same, uniform


@pytest.mark.parametrize("name", ["add", "subtract", "add_plaintext", "add_scalar"])
@pytest.mark.parametrize("domain", ["ntt", "coefficient"])
def test_an_in_place_form_overwrites_its_first_operand(engine, name, domain):
    a, y = engine.encrypt_message(uniform(engine, 2)), uniform(engine)
    if domain == "coefficient":
        a = engine.ntt_domain_to_coefficient_domain(a)
    other = {"add_plaintext": engine.encode(y), "add_scalar": 0.5}.get(
        name, engine.encrypt_message(y)
    )
    expected, data = getattr(engine, name)(a, other), a.data
    assert getattr(engine, f"{name}_")(a, other) is a
    assert a.data is data
    assert same(a, expected)


def test_adding_in_place_copes_with_overlap_and_strides(engine):
    x = uniform(engine, 3)
    a, first = engine.encrypt_message(x), engine.encrypt_message(x[0])
    assert error(engine, engine.add_(a, a), 2 * x) < 1e-8
    assert error(engine, engine.add_(a, first.with_data(a.data[:, 0])), 2 * x + 2 * x[0]) < 1e-8
    strided = first.with_data(first.data.mT.contiguous().mT)
    assert error(engine, engine.add_(strided, first), 2 * x[0]) < 1e-8


def test_a_result_that_does_not_fit_in_place_is_refused(engine):
    a, batch = engine.encrypt_message(1.0), engine.encrypt_message(uniform(engine, 2))
    before = copy.copy(a)
    with pytest.raises(StateError, match="does not fit in place"):
        engine.add_(a, batch)
    assert same(a, before)
    with pytest.raises(StateError, match="expanded"):
        engine.add_(batch.with_data(a.data[:, None].expand_as(batch.data)), batch)


def test_a_result_never_shares_memory_with_an_operand(engine):
    a = engine.encrypt_message(uniform(engine, 1))
    before = copy.deepcopy(a)
    for result in [
        engine.coefficient_domain_to_ntt_domain(a),
        engine.drop_to_depth(a, 0),
        engine.drop_to_depth(a, 1),
        engine.sum_ciphertext_batch(a),
        fh.Ciphertext.stack_batch([a]),
    ]:
        engine.add_(result, result)
        assert same(a, before)


def test_values_pickle_but_a_secret_key_does_not(engine):
    a = engine.encrypt_message(1.0)
    for value in (a, engine.encode(1.0), engine.public_key, engine.rotation_key(1)):
        restored = pickle.loads(pickle.dumps(value))
        assert type(restored) is type(value)
        assert same(restored, value)
        assert restored.key_id == value.key_id
        assert restored.nbytes == value.data.nbytes
    keys = pickle.loads(pickle.dumps(engine.create_evaluation_keys(engine.secret_key)))
    assert error(engine, engine.multiply_relinearize_rescale(a, a, keys.relinearization), 1) < 1e-8
    with pytest.raises(MaterialError, match="secret key"):
        pickle.dumps(engine.secret_key)


def test_pickling_a_view_leaves_out_the_rest_of_its_storage(engine):
    batch, one = engine.encrypt_message(uniform(engine, 20)), engine.encrypt_message(1.0)
    assert len(pickle.dumps(one.with_data(batch.data[:, 0]))) < 2 * one.nbytes


def test_a_repr_shows_no_key_material(engine):
    for value in (engine.secret_key, engine.public_key, engine.rotation_key(1), engine):
        assert len(repr(value)) < 120
        assert "tensor" not in repr(value)


def test_torch_modes_change_no_result(engine):
    x = uniform(engine)
    with torch.inference_mode():
        a = engine.encrypt_message(x)
    with torch.device("meta"):
        result = engine.add_scalar_(engine.multiply_relinearize_rescale(a, engine.add_(a, a)), 1)
        fresh = engine.encrypt_message([1.0], engine.secret_key)
    assert error(engine, result, 4 * x * x + 1) < 1e-8
    assert fresh.device.type == "cpu"


def test_four_threads_share_an_engine(backend, backend_name):
    slots = 64 if backend_name == "reference" else 8192
    config = fh.CkksConfig.for_depth(2, slots=slots, security_bits=None)
    engine = fh.CkksEngine(config, backend=backend)
    messages = uniform(engine, 4, 25)

    def work(number):
        errors = []
        for x in messages[number]:
            a, step = engine.encrypt_message(x), number % 2 + 1
            b = engine.rotate_with_key(a, engine.rotation_key(step))
            result = engine.add_scalar_(engine.multiply_relinearize_rescale(a, b), number)
            errors.append(error(engine, result, x * x.roll(step) + number))
        return max(errors)

    with ThreadPoolExecutor(4) as pool:
        assert max(pool.map(work, range(4))) < 2e-7
