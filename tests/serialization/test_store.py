import contextlib
import sqlite3
import stat

import pytest

from ringloom.errors import FormatError, MaterialError, ParameterError
from ringloom.serialization import ArtifactStore, to_bytes
from support.files import TOY
from support.rings import same


@pytest.fixture
def store(tmp_path):
    return ArtifactStore(tmp_path / "a store?#", **TOY)


def only_file(store):
    (path,) = (store.root / "artifacts").iterdir()
    return path


def sql(store, statement):
    with (
        contextlib.closing(sqlite3.connect(store.root / "catalogue.sqlite")) as catalogue,
        catalogue,
    ):
        catalogue.execute(statement)


def test_each_put_is_a_generation_and_an_old_reference_is_stale(store, engine):
    one, two = engine.encrypt_message(1.0), engine.encrypt_message(2.0)
    first = store.put("x", one)
    with pytest.raises(MaterialError, match="overwrite=True"):
        store.put("x", two)
    assert same(store.get(first), one)
    second = store.put("x", two, overwrite=True)
    assert (first.generation, second.generation, store.list()) == (1, 2, [second])
    assert same(ArtifactStore(str(store.root), **TOY).get("x"), two)
    assert only_file(store).read_bytes() == to_bytes(two)
    with pytest.raises(MaterialError, match="generation 1 of 'x' is stale"):
        store.get(first)


def test_a_deleted_name_never_repeats_a_generation(store, engine):
    first = store.put("x", engine.config)
    store.delete("x")
    assert store.list() == list((store.root / "artifacts").iterdir()) == []
    for call in (store.get, store.delete):
        with pytest.raises(MaterialError, match="no 'x'"):
            call("x")
    assert store.put("x", engine.config).generation == 2
    with pytest.raises(MaterialError, match="stale"):
        store.get(first)


def test_any_name_is_only_text(store, engine, tmp_path):
    names = ["../../up", "/etc/x", "a\0b", "a", "A", "", "1", "01", "%", "é", "e\u0301", "\ud800"]
    names += ["'; DROP TABLE artifacts; --", "x" * 4096]
    values = {name: engine.encode(float(number)) for number, name in enumerate(names)}
    for name, value in values.items():
        store.put(name, value)
    assert [ref.name for ref in store.list()] == sorted(names)
    assert all(same(store.get(name), value) for name, value in values.items())
    assert len(list(tmp_path.rglob("*"))) == len(names) + 3
    for name in ("x" * 4097, 1, None):
        with pytest.raises(ParameterError, match="a name is a string"):
            store.put(name, engine.config)


def test_a_secret_key_needs_consent_and_gets_a_private_file(store, engine):
    with pytest.raises(MaterialError, match="allow_secret=True"):
        store.put("secret", engine.secret_key)
    store.put("secret", engine.secret_key, allow_secret=True)
    assert stat.S_IMODE(only_file(store).stat().st_mode) == 0o600
    assert same(store.get("secret"), engine.secret_key)


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (
            lambda s, e: only_file(s).write_bytes(to_bytes(e.encode(2.0))),
            "checksum in the catalogue",
        ),
        (lambda s, e: only_file(s).unlink(), "missing"),
        (lambda s, e: sql(s, "UPDATE artifacts SET file = '../catalogue.sqlite'"), "damaged"),
        (lambda s, e: sql(s, "PRAGMA user_version = 2"), "Upgrade"),
        (lambda s, e: (s.root / "catalogue.sqlite").write_text("no database" * 99), "damaged"),
        (lambda s, e: (s.root / "catalogue.sqlite").unlink(), "catalogue is lost"),
    ],
)
def test_damage_is_named(store, engine, damage, cause):
    store.put("x", engine.encode(1.0))
    damage(store, engine)
    with pytest.raises(FormatError, match=cause):
        ArtifactStore(store.root, **TOY).get("x")


def test_a_store_checks_security_by_default(store, engine):
    store.put("toy", engine.config)
    with pytest.raises(FormatError, match="insecure"):
        ArtifactStore(store.root).get("toy")
