"""Runs one side of a comparison in a process of its own."""

import functools
import json
import os
import runpy
import subprocess
import sys
import tempfile
from pathlib import Path

PRESETS = {
    "S14": "slots8192_scale40_depth7_int64",
    "S15": "slots16384_scale40_depth14_int64",
    "S16": "slots32768_scale50_depth24_int64",
}


def run(python, *arguments, env=None):
    """Return the JSON that it prints. It starts in this folder."""
    command = [str(Path(python).absolute()), *arguments]
    output = subprocess.check_output(
        command, cwd=Path(__file__).parent, env=os.environ | (env or {})
    )
    return json.loads(output)


@functools.cache
def first_release():
    """Return the environment in which Python imports the first release's core and CPU engine.

    They are built from this repository's history, once, into `build/`.
    """
    release = runpy.run_path(str(Path(__file__).parents[1] / "support/release.py"))
    target = release["ROOT"] / "build" / f"first-release-{sys.implementation.cache_tag}"
    if not target.exists():
        target.parent.mkdir(exist_ok=True)
        with tempfile.TemporaryDirectory(dir=target.parent) as scratch:
            source = release["extract"](Path(scratch, "source"))
            install = [sys.executable, "-m", "pip", "install", "--quiet", "--no-deps", "--target"]
            packages = [source / "core", source / "plugin_cpu"]
            subprocess.run([*install, Path(scratch, "site"), *packages], check=True)
            Path(scratch, "site").rename(target)
    return {"PYTHONPATH": str(target)}


def seconds_of_b():
    """Measure B, the unit of time for bootstraps and networks. `unit_b.py` defines it."""
    return run(sys.executable, "unit_b.py", env=first_release())
