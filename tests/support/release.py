"""Takes the source of the first release from this repository's git history."""

import shutil
import subprocess
import tempfile
from pathlib import Path

ROOT = Path(__file__).parents[2]
COMMIT = "404c1489f85f2d608b690d1a4ea8ffef0ea22e8c"
REMEDY = "work in a git clone, and run `git fetch --unshallow` if it is shallow"


def is_in_history():
    """Return False without git, outside a clone, and in a shallow clone."""
    if not shutil.which("git"):
        return False
    command = ["git", "cat-file", "-e", f"{COMMIT}^{{commit}}"]
    return subprocess.run(command, cwd=ROOT, capture_output=True).returncode == 0


def extract(folder):
    """Write the release's whole tree into `folder`, and return the folder."""
    with tempfile.TemporaryDirectory() as scratch:
        archive = Path(scratch, "release.zip")
        subprocess.run(["git", "archive", "--output", archive, COMMIT], cwd=ROOT, check=True)
        shutil.unpack_archive(archive, folder)
    return Path(folder)
