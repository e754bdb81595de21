"""Whenever a writer stops, the old value or the new one is there."""

import errno
import itertools
import multiprocessing
import os
import resource
import signal
import stat
import sys

import pytest

from ringloom.serialization import ArtifactStore, load_value, save_value
from support.files import TOY
from support.rings import same

pytestmark = pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
FORK = multiprocessing.get_context("fork")


class File:
    def __init__(self, folder):
        self.path = folder / "value"

    def write(self, value):
        save_value(value, self.path, overwrite=True)

    def read(self):
        return load_value(self.path, **TOY)


class Store:
    def __init__(self, folder):
        self.folder = folder

    def write(self, value):
        ArtifactStore(self.folder).put("value", value, overwrite=True)

    def read(self):
        return ArtifactStore(self.folder, **TOY).get("value")


def exit_code(function):
    process = FORK.Process(target=function)
    process.start()
    process.join(120)
    return process.exitcode


def kill_at_system_call(number, cause=signal.SIGKILL):
    """Dies just before or after a call that can change a file."""
    names = {
        "open",
        "serialize_file",
        "write",
        "flush",
        "fsync",
        "replace",
        "link",
        "unlink",
        "execute",
        "__exit__",
    }
    calls = itertools.count()

    def watch(frame, event, function):
        if event.startswith("c_") and function.__name__ in names and next(calls) == number:
            os.kill(os.getpid(), cause)

    sys.setprofile(watch)


@pytest.mark.parametrize("kind", [File, Store])
def test_a_kill_at_any_point_leaves_the_old_value_or_the_new(engine, tmp_path, kind):
    place, outcomes = kind(tmp_path), []
    old, new = engine.encrypt_message(1.0), engine.encrypt_message(2.0)
    for number in itertools.count():
        place.write(old)
        code = exit_code(lambda n=number: (kill_at_system_call(n), place.write(new)))
        outcomes.append([same(place.read(), value) for value in (old, new)].index(True))
        if code == 0:
            break
        assert code == -signal.SIGKILL
    assert outcomes == sorted(outcomes)
    assert min(outcomes.count(0), outcomes.count(1)) > 2
    if kind is Store:
        assert len(os.listdir(tmp_path / "artifacts")) == 1


@pytest.mark.parametrize("kind", [File, Store])
@pytest.mark.parametrize("cause", [signal.SIGTERM, signal.SIGHUP])
def test_termination_at_any_point_leaves_no_stray_file(engine, tmp_path, kind, cause):
    place, value = kind(tmp_path), engine.encrypt_message(1.0)
    place.write(value)
    count = len(list(tmp_path.rglob("*")))

    def write(number):
        signal.signal(cause, signal.SIG_DFL)  # which `nohup` would have changed
        kill_at_system_call(number, cause)
        place.write(value)

    for number in itertools.count():
        code = exit_code(lambda n=number: write(n))
        assert same(place.read(), value)
        assert len(list(tmp_path.rglob("*"))) == count
        if code == 0:
            break
        assert code == -cause
    assert number > 5


@pytest.mark.parametrize("kind", [File, Store])
@pytest.mark.parametrize("room", [0, 1000, 5000])
def test_running_out_of_room_leaves_the_old_value(engine, tmp_path, kind, room):
    place, old, new = kind(tmp_path), engine.encrypt_message(1.0), engine.encrypt_message(2.0)
    place.write(old)
    before = sorted(tmp_path.rglob("*"))

    def write():
        resource.setrlimit(resource.RLIMIT_FSIZE, (room, room))
        with pytest.raises(OSError, match="too large") as caught:
            place.write(new)
        assert caught.value.errno == errno.EFBIG

    assert exit_code(write) == 0
    assert same(place.read(), old)
    assert sorted(tmp_path.rglob("*")) == before


def test_a_catalogue_that_cannot_grow_keeps_the_old_generation(engine, tmp_path):
    place = Store(tmp_path)
    place.write(old := engine.encrypt_message(1.0))

    def write():
        resource.setrlimit(resource.RLIMIT_FSIZE, (2000, 2000))
        with pytest.raises(OSError, match="catalogue"):
            place.write(engine.config)

    assert exit_code(write) == 0
    assert same(place.read(), old)


def test_data_is_synced_before_it_gets_its_name_and_the_folder_after(engine, tmp_path, monkeypatch):
    seen, path = [], tmp_path / "value"
    monkeypatch.setattr(os, "fsync", lambda fd: seen.append((os.fstat(fd), path.exists())))
    save_value(engine.config, path)
    (file, named_then), (folder, named_later) = seen
    assert (file.st_size, named_then) == (path.stat().st_size, False)
    assert (stat.S_ISDIR(folder.st_mode), named_later) == (True, True)


@pytest.mark.parametrize("links", [True, False])
def test_a_file_is_replaced_only_on_request(engine, tmp_path, monkeypatch, links):
    def unsupported(*names):
        raise OSError(errno.EPERM, "no links here")

    if not links:
        monkeypatch.setattr(os, "link", unsupported)
    path, alias = tmp_path / "value", tmp_path / "alias"
    save_value(engine.config, path)
    path.chmod(0o640)
    alias.symlink_to(path)
    with pytest.raises(FileExistsError, match="overwrite=True"):
        save_value(engine.public_key, path)
    assert load_value(path, **TOY) == engine.config
    save_value(engine.public_key, alias, overwrite=True)
    assert same(load_value(path, **TOY), engine.public_key)
    assert stat.S_IMODE(path.stat().st_mode) == 0o640
    assert sorted(os.listdir(tmp_path)) == ["alias", "value"]


def test_four_processes_lose_no_generation(engine, tmp_path):
    values, refs = [engine.encrypt_message(float(number)) for number in range(4)], FORK.Queue()

    def work(number):
        store = ArtifactStore(tmp_path / "new", **TOY)
        for turn in range(25):
            refs.put(store.put("shared", values[number], overwrite=True).generation)
            store.put(f"{number}/{turn}", values[number])
            shared = store.get("shared")
            assert any(same(shared, value) for value in values)

    processes = [FORK.Process(target=work, args=[number]) for number in range(4)]
    for process in processes:
        process.start()
    generations = [refs.get(timeout=60) for _ in range(100)]
    assert [process.join(60) or process.exitcode for process in processes] == [0] * 4
    assert sorted(generations) == list(range(1, 101))
    store = ArtifactStore(tmp_path / "new", **TOY)
    *own, shared = store.list()
    assert (len(own), shared.generation) == (100, 100)
    assert all(same(store.get(ref), values[int(ref.name[0])]) for ref in own)
    assert len(os.listdir(tmp_path / "new" / "artifacts")) == 101
