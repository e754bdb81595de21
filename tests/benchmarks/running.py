"""Runs one side of a comparison in a process of its own."""

import contextlib
import json
import os
import runpy
import subprocess
import tempfile
from pathlib import Path


def run(python, *arguments, env=None):
    """Return the JSON that it prints. It starts in this folder."""
    command = [str(Path(python).absolute()), *arguments]
    output = subprocess.check_output(
        command, cwd=Path(__file__).parent, env=os.environ | (env or {})
    )
    return json.loads(output)


@contextlib.contextmanager
def release_core():
    """Yield the environment in which Python imports the first release's core."""
    extract = runpy.run_path(str(Path(__file__).parents[1] / "support/release.py"))["extract"]
    with tempfile.TemporaryDirectory() as folder:
        yield {"PYTHONPATH": str(extract(folder) / "core/src")}
