"""A new user's machine: an empty virtual environment, and a copy of the source."""

import json
import os
import shutil
import subprocess
import venv
from pathlib import Path

from support.needs import need_programs

COMPILERS = ["cc", "c++", "gcc", "g++", "clang", "clang++", "nvcc"]
# These would let the environment see other packages, or a compiler that is not on its path.
HIDDEN = ["PYTHONPATH", "VIRTUAL_ENV", "CC", "CXX"]
# These would turn off or move the cache that the tests give pip.
HIDDEN += ["PIP_NO_CACHE_DIR", "PIP_CACHE_DIR"]


class User:
    """A new virtual environment, and a shell that starts in `folder`.

    It has only pip and torch. Unpacking torch takes long, so all users share `torch_folder`.
    """

    def __init__(self, folder, torch_folder):
        self.folder = folder
        self.bin = folder / "venv" / "bin"
        venv.create(self.bin.parent, with_pip=True, symlinks=True)
        (site,) = self.bin.parent.glob("lib/*/site-packages")
        (site / "shared_torch.pth").write_text(f"{torch_folder}\n")
        self.env = {name: value for name, value in os.environ.items() if name not in HIDDEN}
        shutil.copy(Path(__file__).with_name("main_job.py"), folder)

    def hide_compilers(self):
        self.env["PATH"] = str(self.bin)
        assert [name for name in COMPILERS if shutil.which(name, path=self.bin)] == []

    def run(self, program, *arguments, cwd=None):
        command = [self.bin / program, *arguments]
        done = subprocess.run(
            command, cwd=cwd or self.folder, env=self.env, capture_output=True, text=True
        )
        assert done.returncode == 0, f"{command} failed\n{done.stdout}{done.stderr}"
        return done.stdout

    def install(self, *arguments, cwd=None):
        return self.run("pip", "install", "--no-compile", *arguments, cwd=cwd)

    def would_install(self, *arguments):
        """Map each package that pip would install to the place that it would come from."""
        report = self.folder / "report.json"
        self.install("--dry-run", "--report", report, *arguments)
        items = json.loads(report.read_text())["install"]
        return {item["metadata"]["name"].replace("_", "-"): item["download_info"] for item in items}

    def frozen(self):
        """Map each of Ringloom's packages that is installed to its line of `pip freeze`."""
        lines = self.run("pip", "freeze").replace("ringloom_", "ringloom-").splitlines()
        return {line.split()[0]: line for line in lines if line.startswith("ringloom")}

    def work(self, backend):
        """Run the main job on `backend`, and return what `ringloom backends` prints."""
        self.run("pip", "check")
        self.run("python", "main_job.py", backend)
        listing = self.run("ringloom", "backends")
        assert backend in listing, listing
        assert "broken" not in listing, listing
        assert "incompatible" not in listing, listing
        return listing


def copy_source(tree, folder):
    """Copy a working tree with its uncommitted changes, but with nothing that git ignores."""
    ignored = [line.rstrip("/") for line in (tree / ".gitignore").read_text().split()]
    return shutil.copytree(tree, folder, ignore=shutil.ignore_patterns(".git", *ignored))


def git(folder, *arguments):
    need_programs("git")
    identity = ["-c", "user.name=test", "-c", "user.email=test@example.invalid"]
    return subprocess.check_output(["git", *identity, *arguments], cwd=folder, text=True).strip()


def commit(folder):
    """Commit all that `folder` holds, to a new repository if need be, and return the commit."""
    git(folder, "init", "--quiet")
    git(folder, "add", "--all")
    git(folder, "commit", "--quiet", "--no-gpg-sign", "-m", "Snapshot")
    return git(folder, "rev-parse", "HEAD")
