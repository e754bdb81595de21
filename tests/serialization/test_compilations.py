import pytest
import torch
from click.testing import CliRunner
from hypothesis import given
from hypothesis import strategies as st

import ringloom as fh
from ringloom import cli
from ringloom import compile as fc
from ringloom.backend import OperationBackend
from ringloom.errors import FormatError, MaterialError, StateError
from ringloom.serialization import load_compilation, load_value, save_compilation, save_value
from support.files import TOY, capture_model, model_in_the_clear
from support.rings import error, uniform

SYMBOLS = ["rotation_1", "three", "relinearization", "message.0"]


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return tmp_path_factory.mktemp("files") / "program.safetensors"


@pytest.fixture
def model(engine):
    return capture_model(engine)


def round_trip(compilation, path, included=True):
    save_compilation(compilation, path, include_materials=included, overwrite=True)
    return load_compilation(path, **TOY)


def with_bindings(engine, **bindings):
    program = fc.capture_eager(engine.negate, arguments={"x": engine.encrypt_message(0)}).program
    return fc.Compilation(program, bindings)


@pytest.mark.parametrize(
    ("included", "expected"),
    [(False, []), (True, SYMBOLS), ({"three"}, ["three"]), ("three", ["three"]), ([], [])],
)
def test_none_some_or_all_materials_are_saved(each_engine, backend, path, included, expected):
    model, x = capture_model(each_engine), uniform(each_engine)
    model.workspace["live"] = object()
    loaded = round_trip(model, path, included)
    assert loaded.program.to_text() == model.program.to_text()
    assert (list(loaded.material_bindings), loaded.workspace) == (expected, {})
    assert fc.prepare_material_bindings(loaded) == [s for s in SYMBOLS if s not in expected]
    assert fc.prepare_material_bindings(loaded, keys=model.material_bindings) == []
    a = each_engine.encrypt_message(x)
    result = backend.link(loaded).run(a)
    assert torch.equal(result.data, backend.link(model).run(a).data)
    assert error(each_engine, result, model_in_the_clear(x)) < 1e-7


def test_loading_needs_no_backend(model, path, monkeypatch):
    save_compilation(model, path, include_materials=True, overwrite=True)
    monkeypatch.setattr(OperationBackend, "__init__", None)
    loaded = load_compilation(path, device="meta", **TOY)
    assert {data.device.type for data in loaded.material_bindings.values()} == {"meta"}


def test_a_saved_program_serves_any_client_but_saved_keys_only_theirs(model, engine, backend, path):
    other, x = fh.CkksEngine(engine.config, backend=backend), uniform(engine)
    keys, loaded = (
        other.create_evaluation_keys(other.secret_key, rotations=[1]),
        round_trip(model, path),
    )
    with pytest.raises(StateError, match="bound keys are for secret key"):
        backend.link(loaded).run(other.encrypt_message(x))
    with pytest.raises(MaterialError, match="without_keys"):
        fc.prepare_material_bindings(loaded, keys=keys)
    fresh = round_trip(model.without_keys(), path)
    assert fc.prepare_material_bindings(fresh, keys=keys) == []
    assert (
        error(other, backend.link(fresh).run(other.encrypt_message(x)), model_in_the_clear(x))
        < 1e-7
    )


def test_the_saved_key_for_step_2_is_refused_as_the_key_for_step_1(model, engine, backend, path):
    save_value(engine.rotation_key(2), path.with_name("key"), overwrite=True)
    key, loaded = load_value(path.with_name("key"), **TOY), round_trip(model.without_keys(), path)
    with pytest.raises(MaterialError, match="found a rotation key for step 2"):
        fc.prepare_material_bindings(loaded, keys={"rotation_1": key})
    assert "rotation_1" in fc.prepare_material_bindings(loaded, keys=[key])
    with pytest.raises(MaterialError, match="rotation_1"):
        backend.link(loaded)


VIEWS = [
    lambda x: x,
    lambda x: x[1:],
    lambda x: x[..., ::2],
    lambda x: x.transpose(0, -1),
    lambda x: x[None].expand(3, *x.shape),
    lambda x: x[..., :0],
    lambda x: x.unfold(-1, min(2, x.shape[-1]), 1),
    lambda x: x.view(torch.int32) if x.stride(-1) == 1 and x.dtype == torch.int64 else x,
]


@given(st.lists(st.lists(st.sampled_from(VIEWS), max_size=3), min_size=1, max_size=4))
def test_views_strides_and_shared_storage_come_back(engine, path, recipes):
    base, bindings = torch.arange(120).view(4, 5, 6) - 7, {"apart": torch.tensor(2.5)}
    for number, recipe in enumerate(recipes):
        bindings[f"view{number}"] = base[:]
        for step in recipe:
            bindings[f"view{number}"] = step(bindings[f"view{number}"])
    bindings["again"] = bindings["view0"]
    loaded = round_trip(with_bindings(engine, **bindings), path).material_bindings
    assert list(loaded) == list(bindings)
    assert loaded["again"] is loaded["view0"]
    assert len(set(map(id, loaded.values()))) == len(bindings) - 1
    for symbol, data in bindings.items():
        assert (loaded[symbol].dtype, loaded[symbol].stride()) == (data.dtype, data.stride())
        assert torch.equal(loaded[symbol], data)
        if data.numel() and symbol != "apart":
            assert loaded[symbol].storage_offset() == data.storage_offset()
    storages = {symbol: data.untyped_storage().data_ptr() for symbol, data in loaded.items()}
    assert storages.pop("apart") not in storages.values()
    assert len(set(storages.values())) == 1


def test_any_dtype_and_lazy_flag_keeps_its_values(engine, path):
    z = torch.tensor([1 + 2j, 3j], requires_grad=True)
    bindings = {"z": z, "conj": z.conj(), "neg": z.conj().imag, "flag": torch.tensor([True, False])}
    bindings["\ud800 half"] = torch.tensor([1.5], dtype=torch.bfloat16)
    loaded = round_trip(with_bindings(engine, **bindings), path).material_bindings
    assert all(torch.equal(loaded[symbol], data) for symbol, data in bindings.items())
    assert not loaded["z"].requires_grad


def test_only_bytes_that_a_view_covers_are_written(engine, path):
    private = b"private!"
    base = torch.frombuffer(bytearray(private * (1 << 22)), dtype=torch.int64)
    for view in (base[100:200:7], base[-3:]):
        view.fill_(5)
        loaded = round_trip(with_bindings(engine, view=view), path).material_bindings["view"]
        assert (loaded.tolist(), loaded.stride()) == (view.tolist(), view.stride())
        assert private not in path.read_bytes()
        assert path.stat().st_size < 2000
    with pytest.raises(MaterialError, match="contiguous copies"):
        round_trip(with_bindings(engine, view=base[:: 1 << 20]), path)


def test_a_key_and_its_later_rows_still_share_memory(engine, backend, path):
    early, late = engine.rotation_key(1), engine.create_rotation_key(1, engine.secret_key, depth=2)

    def function(x):
        return engine.rotate_with_key(
            engine.drop_to_depth(engine.rotate_with_key(x, early), 2), late
        )

    a = engine.encrypt_message(x := uniform(engine))
    captured = fc.capture_eager(function, arguments={"x": a}).without_keys()
    assert fc.prepare_material_bindings(captured, keys=[early]) == []
    loaded = round_trip(captured, path)
    assert len({data.data_ptr() for data in loaded.material_bindings.values()}) == 1
    assert error(engine, backend.link(loaded).run(a), x.roll(2)) < 1e-8


def test_what_cannot_be_saved_is_refused_and_nothing_is_written(model, engine, tmp_path):
    secret = engine.create_secret_key().data
    for binding, cause in [
        (secret, "secret key"),
        (secret[1:3].detach().T, "secret key"),
        (engine.secret_key, "dense tensor"),
        (torch.full_like(engine.encode(0).data, 2**62), "out of range"),
    ]:
        model.material_bindings["three"] = binding
        with pytest.raises(MaterialError, match=cause):
            save_compilation(model, tmp_path / "a", include_materials=True)
    with pytest.raises(MaterialError, match="'typo'"):
        save_compilation(model, tmp_path / "a", include_materials={"typo"})
    assert not list(tmp_path.iterdir())


def test_each_loader_points_to_the_other(model, engine, tmp_path):
    save_compilation(model, tmp_path / "program")
    save_value(engine.config, tmp_path / "value")
    with pytest.raises(FormatError, match="Use load_compilation"):
        load_value(tmp_path / "program", **TOY)
    with pytest.raises(FormatError, match="Use load_value"):
        load_compilation(tmp_path / "value", **TOY)
    with pytest.raises(FormatError, match="insecure"):
        load_compilation(tmp_path / "program")


def inspect(path):
    return CliRunner().invoke(cli.main, ["inspect", str(path)])


def test_inspect_describes_a_compilation(model, path):
    save_compilation(model, path, include_materials={"three"}, overwrite=True)
    head, included, unresolved = inspect(path).output.split(" materials:")
    for fact in ("kind: compilation", "64 slots", "security: NONE", "'x': a ciphertext"):
        assert fact in head
    assert "'three': a plaintext" in included
    assert "'rotation_1': a rotation key for step 1" in unresolved
    assert f"file: {path.stat().st_size:,} bytes" in unresolved


def test_inspect_describes_values_without_their_payload(s14, engine, path):
    keys = engine.create_evaluation_keys(engine.secret_key, rotations=[3])
    for value, facts in [
        (s14.secret_key, ["kind: secret key", "security: 128-bit", "in memory: 1,310,720 bytes"]),
        (s14.public_key, ["kind: public key"]),
        (s14.rotation_key(3), ["kind: rotation key"]),
        (s14.encode(1.0), ["kind: plaintext"]),
        (s14.encrypt_message(1.0), ["kind: ciphertext"]),
        (s14.config, ["kind: parameters", "8192 slots, scale 2^40, depth 7"]),
        (keys, ["kind: key set", "rotation key for step 3", keys.key_id]),
    ]:
        save_value(value, path, allow_secret=True, overwrite=True)
        output = inspect(path).output
        assert all(fact in output for fact in facts)
        assert len(output) < 500
    path.write_bytes(path.read_bytes()[:-1])
    assert inspect(path).exit_code == 1
    assert "truncated" in inspect(path).output
