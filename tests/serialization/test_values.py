import hashlib
import os
import stat

import numpy as np
import pytest
import safetensors
import safetensors.numpy
import torch

import ringloom as fh
from ringloom import compile as fc
from ringloom.errors import FormatError, MaterialError, ParameterError, StateError
from ringloom.ir.structure import leaves, map_leaves
from ringloom.serialization import (
    from_bytes,
    load_compilation,
    load_value,
    packing,
    save_compilation,
    save_value,
    to_bytes,
)
from support.files import TOY, opened
from support.processes import run_code
from support.rings import error, same, uniform


def every_value(e):
    x = uniform(e, 2, 3)
    a = e.encrypt_message(x[0, 0])
    yield from (a, e.multiply(a, a), e.multiply_relinearize_rescale(a, a))
    yield from (e.ntt_domain_to_coefficient_domain(a), a.with_data(a.data.mT.contiguous().mT))
    yield from (e.encrypt_message(x, e.secret_key, depth=3), e.encode(x[0], scale=3e9))
    yield from (e.secret_key, e.public_key, e.relinearization_key, e.conjugation_key)
    yield e.create_rotation_key(-3, e.secret_key, depth=2)


def test_every_value_comes_back_as_it_was(each_engine):
    for value in every_value(each_engine):
        data = to_bytes(value, allow_secret=True)
        loaded = from_bytes(data, **TOY)
        assert type(loaded) is type(value)
        assert same(loaded, value)
        assert (loaded.config, loaded.key_id) == (value.config, value.key_id)
        assert to_bytes(loaded, allow_secret=True) == data


def test_a_config_and_a_key_set_come_back(engine):
    assert from_bytes(bytearray(to_bytes(engine.config)), **TOY) == engine.config
    keys = engine.create_evaluation_keys(engine.secret_key, rotations=[1, -1])
    loaded = from_bytes(memoryview(to_bytes(keys)), **TOY)
    assert all(same(*pair) for pair in zip(loaded, keys, strict=True))
    assert loaded.key_id == keys.key_id


@pytest.mark.parametrize("bits", range(7, 62))
def test_packing_follows_the_documented_planes(bits):
    rng, prime = np.random.default_rng(bits), (1 << bits) - 1
    rows = rng.integers(prime, size=(2, 1, 16), dtype=np.int64 if bits > 31 else np.int32)
    rows[0, 0, :2] = 0, prime - 1
    values, expected, left = rows.ravel().tolist(), b"", bits
    for width in (32, 16, 8, *[1] * 7):
        if width <= left:
            plane = sum((value % (1 << width)) << (i * width) for i, value in enumerate(values))
            expected += plane.to_bytes(4 * width, "little")
            values, left = [value >> width for value in values], left - width
    blob, restored = packing.pack(rows, (prime,)), np.empty_like(rows)
    assert blob.tobytes() == expected
    packing.unpack(blob, (prime,), restored)
    assert (restored == rows).all()


def test_files_are_small(s14, tmp_path):
    a, key = s14.encrypt_message(1.0), s14.rotation_key(1)
    assert len(to_bytes(a)) <= 1.45e6
    assert len(to_bytes(s14.encrypt_message(1.0, s14.secret_key))) <= 0.7e6
    assert len(to_bytes(key)) <= 4e6
    captured = fc.capture_eager(lambda x: s14.rotate_with_key(x, key), arguments={"x": a})
    for included, limit in ((False, 4e3), (True, 4e6)):
        save_compilation(captured, tmp_path / "a", include_materials=included, overwrite=True)
        save_compilation(
            load_compilation(tmp_path / "a"), tmp_path / "b", include_materials=True, overwrite=True
        )
        assert max(path.stat().st_size for path in tmp_path.iterdir()) <= limit


def test_a_seed_that_no_longer_reproduces_the_data_is_not_used(engine):
    a = engine.encrypt_message(1.0, engine.secret_key)
    assert "seeds" in opened(to_bytes(a))[0]["values"][0]
    a.data[1, -1, -1] = 5
    assert "seeds" not in opened(to_bytes(a))[0]["values"][0]
    assert same(from_bytes(to_bytes(a), **TOY), a)


def test_any_safetensors_reader_opens_a_file(engine, tmp_path):
    save_value(a := engine.encrypt_message(1.0), path := tmp_path / "a.safetensors")
    assert path.read_bytes() == to_bytes(a)
    with safetensors.safe_open(path, "pt") as file:
        assert file.metadata() == {"ringloom": "1"}
        digest = file.get_tensor("sha256").numpy().tobytes()
    assert digest == hashlib.sha256(path.read_bytes()[:-32]).digest()


def test_a_file_has_the_bytes_that_the_safetensors_library_would_write(engine, tmp_path):
    # With more than ten blobs, the order of their names differs from the order of their numbers.
    save_value([engine.encrypt_message(1.0)] * 12, path := tmp_path / "a.safetensors")
    tensors = safetensors.numpy.load_file(path)
    assert path.read_bytes() == safetensors.numpy.save(tensors, {"ringloom": "1"})


def test_a_value_loaded_in_a_new_process_adds_to_itself(s14, tmp_path, backend_name):
    x = uniform(s14)
    save_value(s14.encrypt_message(x), tmp_path / "in")
    run_code(f"""
        import ringloom as fh

        a = fh.serialization.load_value({str(tmp_path / "in")!r})
        engine = fh.eager.Engine(a.config, backend=fh.backend.OperationBackend("{backend_name}"))
        fh.serialization.save_value(engine.add(a, a), {str(tmp_path / "out")!r})
    """)
    assert error(s14, load_value(tmp_path / "out"), 2 * x) < 1e-7


def test_only_the_caller_can_accept_weak_parameters(engine, s14):
    for value in (engine.config, engine.public_key):
        with pytest.raises(FormatError, match="insecure parameters"):
            from_bytes(to_bytes(value))
    with pytest.raises(FormatError, match="192-bit"):
        from_bytes(to_bytes(s14.config), security_bits=192)


def test_a_secret_key_is_stored_only_on_request(engine, tmp_path):
    for store in (to_bytes, lambda key: save_value(key, tmp_path / "secret")):
        with pytest.raises(MaterialError, match="allow_secret=True"):
            store(engine.secret_key)
    assert not list(tmp_path.iterdir())
    with pytest.raises(MaterialError, match="found RotationKey, SecretKey"):
        fh.EvaluationKeys([engine.rotation_key(1), engine.secret_key])
    disguised = engine.encode(0).with_data(engine.secret_key.data[-4:])
    with pytest.raises(MaterialError, match="secret key"):
        to_bytes(disguised)


def test_a_secret_keys_file_is_private_from_its_creation(engine, tmp_path, monkeypatch):
    path, modes, real_open = tmp_path / "secret", [], os.open
    path.write_text("was readable")
    path.chmod(0o644)

    def watched(name, flags, *mode):
        descriptor = real_open(name, flags, *mode)
        if flags & os.O_CREAT:
            modes.append(stat.S_IMODE(os.fstat(descriptor).st_mode))
        return descriptor

    monkeypatch.setattr(os, "open", watched)
    save_value(engine.secret_key, path, allow_secret=True, overwrite=True)
    assert modes == [stat.S_IMODE(path.stat().st_mode)] == [0o600]
    decrypted = engine.decrypt_message(engine.encrypt_message(2.0), load_value(path, **TOY))
    assert (decrypted - 2).abs().max() < 1e-8


@pytest.mark.parametrize("spell", [str, os.fsencode, lambda path: path])
@pytest.mark.parametrize("name", ["a b'é\n.bin", "x" * 255])
def test_any_path_type_and_name_works(engine, tmp_path, spell, name):
    save_value(engine.config, spell(tmp_path / name))
    assert load_value(spell(tmp_path / name), **TOY) == engine.config
    assert os.listdir(tmp_path) == [name]


@pytest.mark.parametrize(("umask", "mode"), [(0o022, 0o644), (0o027, 0o640), (0o077, 0o600)])
def test_any_other_file_has_the_mode_that_the_umask_gives(engine, tmp_path, umask, mode):
    before = os.umask(umask)
    try:
        save_value(engine.config, tmp_path / "config")
    finally:
        os.umask(before)
    assert stat.S_IMODE((tmp_path / "config").stat().st_mode) == mode


def test_to_bytes_gives_the_file_that_the_library_writes(engine, tmp_path):
    many = engine.create_evaluation_keys(engine.secret_key, rotations=range(1, 13))
    for number, value in enumerate([engine.config, many, *every_value(engine)]):
        save_value(value, tmp_path / str(number), allow_secret=True)
        assert to_bytes(value, allow_secret=True) == (tmp_path / str(number)).read_bytes()


def test_lists_tuples_and_dicts_of_values_come_back(engine, tmp_path):
    a, b, clear = engine.encrypt_message(1.0), engine.encrypt_message(2.0), engine.encode(3.0)
    for tree in [(a, b), [a], {"y": (a, [b, clear]), 7: a, "é\n": {}}]:
        save_value(tree, tmp_path / "tree", overwrite=True)
        for found in (from_bytes(to_bytes(tree), **TOY), load_value(tmp_path / "tree", **TOY)):
            assert map_leaves(type, found) == map_leaves(type, tree)
            assert all(map(same, leaves(found), leaves(tree)))


def test_a_container_that_cannot_come_back_is_refused(engine, s14):
    a, nested = engine.encrypt_message(1.0), []
    nested.append(nested)
    for tree, cause in [
        ([a, engine.secret_key], "found SecretKey in it"),
        ((a, torch.ones(2)), "found Tensor in it"),
        ([], "found nothing in it"),
        ({(1, 2): a}, "strings or integers as keys"),
        ([a, s14.encode(1.0)], "same parameters"),
        (nested, "32 containers deep"),
    ]:
        with pytest.raises(ParameterError, match=cause):
            to_bytes(tree, allow_secret=True)


def test_a_file_that_is_replaced_while_it_is_opened_is_read_whole(engine, tmp_path, monkeypatch):
    path, real_open = tmp_path / "value", safetensors.safe_open
    save_value(engine.config, path)
    save_value(new := engine.encrypt_message(1.0), tmp_path / "new")

    def replacing_open(*args, **kwargs):
        if (tmp_path / "new").exists():
            (tmp_path / "new").replace(path)
        return real_open(*args, **kwargs)

    monkeypatch.setattr(safetensors, "safe_open", replacing_open)
    assert same(load_value(path, **TOY), new)


def test_bad_requests_are_refused(engine, tmp_path):
    a = engine.encrypt_message(1.0)
    with pytest.raises(ParameterError, match="found Tensor"):
        to_bytes(a.data)
    with pytest.raises(ParameterError, match="expected a path"):
        save_value(tmp_path / "swapped", a)
    with pytest.raises(ParameterError, match="found str"):
        from_bytes("a.safetensors")
    with pytest.raises(StateError, match="out of range"):
        to_bytes(a.with_data(torch.full_like(a.data, -1)))
    with pytest.raises(FileNotFoundError, match="absent/a"):
        save_value(a, tmp_path / "absent" / "a")
    with pytest.raises(IsADirectoryError):
        save_value(a, tmp_path, overwrite=True)
