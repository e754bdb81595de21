"""Installs Ringloom by each route that a user has, and runs the main job after each.

`nox -s install` runs this file under pytest. It sets RINGLOOM_TORCH_FOLDER to a folder that holds
torch, and RINGLOOM_WHEELS to the wheels that it built.
"""

import os
import tarfile
import zipfile
from pathlib import Path, PurePosixPath

import pytest

from install.users import User, commit, copy_source, git
from support.needs import need_programs

ROOT = Path(__file__).parents[2]
BASE = {"ringloom": "core", "ringloom-cpu": "plugin_cpu"}
CUDA = {"ringloom-cuda": "plugin_cuda", "ringloom-cudagraph": "plugin_cudagraph"}


@pytest.fixture
def source(tmp_path):
    return copy_source(ROOT, tmp_path / "source")


@pytest.fixture
def new_user(tmp_path):
    """Makes users who share a pip cache, and who are offered a stranger's `ringloom` 99."""
    offered = tmp_path / "offered"
    offered.mkdir()
    for name in BASE | CUDA:
        write_empty_wheel(offered, name, "99")

    def make(name="user"):
        user = User(tmp_path / name, os.environ["RINGLOOM_TORCH_FOLDER"])
        user.env["PIP_CACHE_DIR"] = str(tmp_path / "cache")
        user.env["PIP_FIND_LINKS"] = f"{offered} {user.env.get('PIP_FIND_LINKS', '')}"
        return user

    return make


@pytest.fixture
def wheels():
    return os.environ["RINGLOOM_WHEELS"].split(os.pathsep)


def write_empty_wheel(folder, name, version):
    stem = f"{name.replace('-', '_')}-{version}"
    files = {
        "METADATA": f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n",
        "WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
        "RECORD": "",
    }
    with zipfile.ZipFile(folder / f"{stem}-py3-none-any.whl", "w") as archive:
        for file, text in files.items():
            archive.writestr(f"{stem}.dist-info/{file}", text)


def git_url(source, revision):
    """pip 23 insists on a host."""
    return f"git+{source.as_uri().replace('file://', 'file://localhost')}@{revision}"


def assert_installed_from_folders(user, source, packages):
    expected = {name: f"{name} @ {(source / folder).as_uri()}" for name, folder in packages.items()}
    assert user.frozen() == expected


def test_a_pinned_git_url_installs_again_from_a_warm_cache(new_user, source):
    revision = commit(source)
    url = git_url(source, revision)
    first, second = new_user("first"), new_user("second")
    first.install(f"ringloom-source @ {url}")
    first.work("cpu")
    log = second.install(f"ringloom-source @ {url}")
    assert "Using cached ringloom_source" in log
    assert "Using cached ringloom_cpu" in log
    second.work("cpu")

    pinned = {name: f"{name} @ {url}#subdirectory={folder}" for name, folder in BASE.items()}
    pinned["ringloom-source"] = f"ringloom-source @ {url}"
    assert first.frozen() == second.frozen() == pinned

    second.run("pip", "uninstall", "--yes", *pinned)
    assert list(second.folder.glob("venv/**/ringloom*")) == []
    places = second.would_install(f"ringloom-source[cuda,examples] @ {url}")
    assert "scikit-learn" in places
    for name, folder in (BASE | CUDA).items():
        assert places[name]["vcs_info"]["commit_id"] == revision
        assert places[name]["subdirectory"] == folder

    requirements = second.folder / "requirements.txt"
    requirements.write_text("\n".join(pinned.values()))
    second.install("--requirement", requirements)
    assert second.frozen() == pinned

    (source / "core/src/ringloom/added_later.py").touch()
    project = source / "core/pyproject.toml"
    project.write_text(project.read_text().replace('\nversion = "', '\nversion = "1!'))
    second.install(f"ringloom-source @ {git_url(source, commit(source))}")
    second.run("python", "-c", "import ringloom.added_later")


def test_the_cuda_extra_in_a_clone(new_user, source):
    need_programs("nvcc")
    user = new_user()
    user.install(".[cuda]", cwd=source)
    assert_installed_from_folders(user, source, BASE | CUDA | {"ringloom-source": ""})
    listing = user.work("cpu")
    assert "cuda (ringloom-cuda " in listing
    assert "cudagraph (ringloom-cudagraph " in listing
    assert "compiler: CUDA" in listing


def test_the_examples_extra_in_a_clone(new_user, source):
    user = new_user()
    user.install(".[examples,serve]", cwd=source)
    assert_installed_from_folders(user, source, BASE | {"ringloom-source": ""})
    user.work("cpu")
    report = user.run("python", "examples/encrypted_digits.py", cwd=source)
    assert "agreement with the clear model: 100/100" in report


@pytest.mark.parametrize("package", [".", "./core"])
def test_the_root_and_core_have_the_extras_serve_and_tables(new_user, source, package):
    user, folder = new_user(), source / package
    assert {"httpx", "starlette", "uvicorn"} <= set(user.would_install(f"{folder}[serve]"))
    assert "pandas" in user.would_install(f"{folder}[tables]")


def test_a_clone_installs_its_own_folders_and_not_its_origin(new_user, source, tmp_path):
    commit(source)
    git(tmp_path, "clone", "--quiet", source.as_uri(), "clone")
    git(tmp_path / "clone", "checkout", "--quiet", "--detach")
    places = new_user().would_install(tmp_path / "clone")
    for name, folder in BASE.items():
        assert places[name]["url"] == (tmp_path / "clone" / folder).as_uri()


def test_an_unpacked_sdist_installs_its_own_folders(new_user, source, tmp_path):
    user = new_user()
    user.install("hatchling")
    user.run("hatchling", "build", "--target", "sdist", cwd=source)
    with tarfile.open(next(source.glob("dist/*.tar.gz"))) as archive:
        archive.extractall(tmp_path / "unpacked", filter="data")
    (tree,) = (tmp_path / "unpacked").iterdir()
    places = user.would_install(tree)
    for name, folder in BASE.items():
        assert places[name]["url"] == (tree / folder).as_uri()


@pytest.mark.parametrize(
    ("origin", "expected"),
    [
        ("https://example.invalid/ringloom.git", "https://example.invalid/ringloom.git"),
        ("ssh://git@example.invalid/ringloom", "ssh://git@example.invalid/ringloom"),
        ("file:///srv/our code", "file://localhost/srv/our%20code"),
        ("https://name:token@example.invalid/ringloom", None),
        ("https://token@example.invalid/ringloom", None),
    ],
)
def test_pips_clone_names_its_origin_unless_that_holds_a_token(
    origin, expected, tmp_path, monkeypatch
):
    monkeypatch.syspath_prepend(ROOT)
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    from hatch_build import location_prefix

    clone = tmp_path / "pip-req-build-1a2b3c4d"
    clone.mkdir()
    (clone / "file").touch()
    revision = commit(clone)
    git(clone, "remote", "add", "origin", origin)
    prefix = f"git+{expected}@{revision}#subdirectory=" if expected else f"{clone.as_uri()}/"
    assert location_prefix(clone) == prefix


def test_core_and_the_reference_backend_need_no_compiler(new_user, source):
    user = new_user()
    user.hide_compilers()
    user.install("./core", "./plugins/reference", cwd=source)
    packages = {"ringloom": "core", "ringloom-reference": "plugins/reference"}
    assert_installed_from_folders(user, source, packages)
    user.work("reference")


def test_the_wheels_install_together(new_user, wheels):
    user = new_user()
    user.install(*wheels)
    assert len(user.frozen()) == len(wheels)
    user.work("cpu")


def test_each_wheel_is_marked_as_typed(wheels):
    for wheel in wheels:
        with zipfile.ZipFile(wheel) as archive:
            paths = set(map(PurePosixPath, archive.namelist()))
        (package,) = {path.parts[0] for path in paths if path.suffix == ".py"}
        assert PurePosixPath(package, "py.typed") in paths, wheel
