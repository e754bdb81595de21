import pickle

import pytest
import torch

import ringloom as fh
from ringloom import compile as fc
from ringloom.backend.ckks import CkksDeviceResources
from ringloom.errors import MaterialError, StateError
from support.rings import TOYS, error, uniform


@pytest.fixture(scope="module")
def other(engine, backend):
    return fh.CkksEngine(engine.config, backend=backend)


@pytest.fixture
def captured(engine):
    """Computes roll(x, 1) + roll(x, 2) + 1."""
    first, second = engine.rotation_key(1), engine.rotation_key(2)

    def function(x):
        total = engine.add(*engine.rotate_many_with_keys(x, [first, second]))
        return engine.add_plaintext(total, engine.encode(1.0))

    arguments = {"x": engine.encrypt_message(0)}
    return fc.capture_eager(function, arguments=arguments, material_names={"first": first})


def check(executable, client):
    x = uniform(client)
    assert (
        error(client, executable.run(client.encrypt_message(x)), x.roll(1) + x.roll(2) + 1) < 1e-8
    )


def test_materials_are_named_described_and_bound(captured, engine):
    assert list(captured.program.material_descriptions) == ["first", "rotation_2", "message.0"]
    assert "rotation key for step 1" in captured.program.material_descriptions["first"]
    assert captured.material_bindings["first"] is engine.rotation_key(1).data


def test_a_program_serves_any_clients_keys(captured, other, backend):
    fresh = captured.without_keys()
    assert fc.prepare_material_bindings(fresh) == ["first", "rotation_2"]
    keys = other.create_evaluation_keys(other.secret_key, circuits=[captured.program])
    assert fc.prepare_material_bindings(fresh, keys=keys) == []
    check(backend.link(fresh), other)


def test_one_clients_keys_never_serve_anothers_input(captured, engine, other, backend):
    assigned = captured.without_keys()
    assigned.material_bindings |= {"first": engine.rotation_key(1).data}
    assigned.material_bindings |= {"rotation_2": engine.rotation_key(2).data}
    for compilation in (captured, assigned, pickle.loads(pickle.dumps(captured))):
        with pytest.raises(StateError, match="bound keys are for secret key"):
            backend.link(compilation).run(other.encrypt_message(1.0))
    with pytest.raises(MaterialError, match="without_keys"):
        fc.prepare_material_bindings(captured, keys=[other.rotation_key(1)])
    mixed = captured.without_keys()
    with pytest.raises(MaterialError, match="one secret key"):
        fc.prepare_material_bindings(mixed, keys=[engine.rotation_key(1), other.rotation_key(2)])
    assert list(mixed.material_bindings) == ["message.0"]


def test_preparing_never_overwrites_and_leaves_a_doubt_unresolved(captured, engine):
    twin, bound = (
        engine.create_rotation_key(1, engine.secret_key),
        captured.material_bindings["first"],
    )
    assert fc.prepare_material_bindings(captured, keys={"first": twin}) == []
    assert captured.material_bindings["first"] is bound
    keys = [twin, engine.rotation_key(1), engine.rotation_key(2), engine.rotation_key(2)]
    assert fc.prepare_material_bindings(captured.without_keys(), keys=keys) == ["first"]


def test_a_key_that_contradicts_its_symbol_is_refused(captured, engine, backend):
    late = engine.create_rotation_key(1, engine.secret_key, depth=1)
    for key, cause in [
        (engine.rotation_key(2), "step 1 .* found a rotation key for step 2"),
        (late, "from depth 1"),
        (engine.secret_key, "secret key"),
        (fh.CkksEngine(TOYS["tiny"], backend=backend).rotation_key(1), "parameters"),
    ]:
        with pytest.raises(MaterialError, match=cause):
            fc.prepare_material_bindings(captured.without_keys(), keys={"first": key})


def test_a_key_for_an_earlier_depth_fills_a_later_symbol(engine, backend):
    x, late = uniform(engine), engine.create_rotation_key(1, engine.secret_key, depth=2)
    a = engine.encrypt_message(x, depth=2)
    fresh = fc.capture_eager(
        lambda x: engine.rotate_with_key(x, late), arguments={"x": a}
    ).without_keys()
    assert fc.prepare_material_bindings(fresh, keys=[engine.rotation_key(1)]) == []
    assert error(engine, backend.link(fresh).run(a), x.roll(1)) < 1e-8


def test_linking_names_every_missing_symbol(captured, backend):
    with pytest.raises(MaterialError, match=r"(?s)'first'.*'rotation_2'.*'message.0'"):
        backend.link(fc.Compilation(captured.program))


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda key: key.data[:, :1], "shape"),
        (lambda key: key.data.double(), "float64"),
        (lambda key: key.data.to("meta"), "share a device"),
        (lambda key: key, r"RotationKey. Bind the `.data`"),
    ],
)
def test_linking_checks_an_assigned_tensor(captured, engine, backend, spoil, cause):
    captured.material_bindings["first"] = spoil(engine.rotation_key(1))
    with pytest.raises(MaterialError, match=cause):
        backend.link(captured)


def test_rebinding_leaves_a_live_executable_alone(captured, engine, backend):
    captured.material_bindings["first"] = engine.rotation_key(1).data.mT.contiguous().mT
    executable = backend.link(captured)
    captured.material_bindings["message.0"] = torch.tensor(5.0, dtype=torch.float64)
    captured.material_bindings.pop("first")
    check(executable, engine)


def test_resources_share_encoded_weights_among_clients(captured, engine, other, backend):
    resources, executables = CkksDeviceResources(config=engine.config, device="cpu"), []
    for client in (engine, other):
        fresh, keys = captured.without_keys(), map(client.rotation_key, (1, 2))
        fc.prepare_material_bindings(fresh, resources=resources, keys=keys)
        executables.append(backend.link(fresh))
        check(executables[-1], client)
    first, second = ({id(x) for x in e.call.registers if x is not None} for e in executables)
    assert len(first & second) == 1
    with pytest.raises(MaterialError, match="CkksDeviceResources"):
        fc.prepare_material_bindings(captured, resources=CkksDeviceResources(config=TOYS["tiny"]))
