"""Installs Ringloom by each route that a user has, and runs the main job after each.

Usage: `routes.py EMPTY_FOLDER TORCH_REQUIREMENT WHEEL...`. The routes share one new environment,
because unpacking torch takes long. Each leaves only third-party packages behind, and the route
with the fewest of those comes first.
"""

import os
import shutil
import subprocess
import sys
import venv
import zipfile
from pathlib import Path, PurePosixPath

ROOT = Path(__file__).parents[2]
COMPILERS = ["cc", "c++", "gcc", "g++", "clang", "clang++", "nvcc"]
# These would let the environment see other packages, or a compiler that is not on its path.
HIDDEN = ["PYTHONPATH", "VIRTUAL_ENV", "CC", "CXX"]


class User:
    """A new virtual environment, and a shell that starts in its folder."""

    def __init__(self, folder, torch):
        assert not folder.is_relative_to(ROOT), folder
        self.folder, self.torch, self.bin = folder, torch, folder / "venv" / "bin"
        venv.create(self.bin.parent, with_pip=True, symlinks=True)
        self.env = {name: value for name, value in os.environ.items() if name not in HIDDEN}
        shutil.copy(Path(__file__).with_name("main_job.py"), folder)

    def run(self, program, *arguments, path=os.environ["PATH"]):
        env = self.env | {"PATH": str(path)}
        command = [self.bin / program, *arguments]
        done = subprocess.run(command, cwd=self.folder, env=env, capture_output=True, text=True)
        assert done.returncode == 0, f"{command} failed\n{done.stdout}{done.stderr}"
        return done.stdout

    def install(self, *requirements, **options):
        self.run("pip", "install", "--no-compile", self.torch, *requirements, **options)

    def ours(self):
        lines = self.run("pip", "list", "--format=freeze").splitlines()
        return {line.split("==")[0] for line in lines if line.startswith("ringloom")}

    def work(self, route, backend, **options):
        print(f"{route}: {self.run('python', 'main_job.py', backend, **options)}", end="")
        listing = self.run("ringloom", "backends", **options)
        assert backend in listing, listing
        assert "broken" not in listing, listing
        assert "incompatible" not in listing, listing

    def uninstall(self):
        self.run("pip", "uninstall", "--yes", *self.ours())


def snapshot(folder):
    """Return a new repository that holds the working tree, uncommitted changes included."""
    identity = ["-c", "user.name=test", "-c", "user.email=test@example.invalid"]
    subprocess.run(["git", "init", "--quiet", folder], check=True)
    git = ["git", "-C", folder, *identity]
    subprocess.run([*git, "--work-tree", ROOT, "add", "--all"], check=True)
    subprocess.run([*git, "commit", "--quiet", "--no-gpg-sign", "-m", "Snapshot"], check=True)
    subprocess.run([*git, "checkout", "--quiet", "."], check=True)
    return folder


def with_no_compiler(user, source):
    found = [name for name in COMPILERS if shutil.which(name, path=user.bin)]
    assert not found, found
    user.install(source / "core", source / "plugins" / "reference", path=user.bin)
    assert user.ours() == {"ringloom", "ringloom-reference"}
    user.work("with no compiler", "reference", path=user.bin)
    user.uninstall()


def from_a_git_url(user, source):
    user.install(f"ringloom-source @ git+file://localhost{source}")  # pip 23 insists on a host
    assert user.ours() == {"ringloom", "ringloom-cpu", "ringloom-source"}
    user.work("from a git URL", "cpu")
    user.uninstall()


def from_wheels(user, wheels):
    user.install(*wheels)
    assert len(user.ours()) == len(wheels)
    user.run("pip", "check")
    user.work(f"from {len(wheels)} wheels", "cpu")


def check_typed(wheel):
    with zipfile.ZipFile(wheel) as archive:
        paths = set(map(PurePosixPath, archive.namelist()))
    (package,) = {path.parts[0] for path in paths if path.suffix == ".py"}
    assert PurePosixPath(package, "py.typed") in paths, f"{wheel} lacks py.typed"


def main(folder, torch, *wheels):
    for wheel in wheels:
        check_typed(wheel)
    user, source = User(Path(folder), torch), snapshot(Path(folder, "source"))
    with_no_compiler(user, source)
    from_a_git_url(user, source)
    from_wheels(user, wheels)


if __name__ == "__main__":
    main(*sys.argv[1:])
