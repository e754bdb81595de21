"""Follows docs/writing-a-backend.md, with pip installing into a folder of the test's own."""

import os
import re
import shutil
import subprocess
import sysconfig
from pathlib import Path

from support.needs import need_programs

ROOT = Path(__file__).parents[2]


def test_the_plugin_builds_installs_conforms_and_links_beside_the_cpu_engine(tmp_path):
    need_programs("bash")
    for folder in ("examples/backend", "plugins"):
        junk = shutil.ignore_patterns("build", "*.egg-info")
        shutil.copytree(ROOT / folder, tmp_path / folder, ignore=junk)
    page = (ROOT / "docs/writing-a-backend.md").read_text()
    script = "".join(re.findall(r"```sh\n(.*?)```", page, re.S))
    site, path = (
        str(tmp_path / "site"),
        sysconfig.get_path("scripts") + os.pathsep + os.environ["PATH"],
    )
    env = os.environ | {"PIP_TARGET": site, "PIP_NO_DEPS": "1", "PYTHONPATH": site, "PATH": path}
    done = subprocess.run(
        ["bash", "-ec", script], cwd=tmp_path, env=env, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout + done.stderr
    for line in re.findall(r"```text\n(.*?)```", page, re.S)[-1].splitlines():
        assert line in done.stdout
    for line in ("acme (ringloom-acme 0.1.0): ready", "pass find_doubles", "acme conforms"):
        assert line in done.stdout
    assert "declines ckks.sum_batch: the sum could overflow a word" in done.stdout
    assert float(re.search(r"largest error (\S+)", done.stdout)[1]) < 1e-5
