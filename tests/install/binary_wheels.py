"""Installs the wheels that would be shipped where there is no compiler, and runs the main job.

`nox -s manylinux` runs this file under pytest. It sets RINGLOOM_TORCH_FOLDER to a folder that holds
torch, and RINGLOOM_WHEELS to core's wheel and the CPU plugin's.
"""

import os
import zipfile

import pytest

from install.users import User


@pytest.fixture
def wheels():
    return os.environ["RINGLOOM_WHEELS"].split(os.pathsep)


def test_the_wheels_run_the_main_job_with_no_compiler(wheels, tmp_path):
    user = User(tmp_path, os.environ["RINGLOOM_TORCH_FOLDER"])
    user.hide_compilers()
    user.install("--only-binary=:all:", *wheels)
    user.work("cpu")
    version = user.run("python", "-c", "import ringloom; print(ringloom.__version__)")
    assert user.run("ringloom", "--version").split()[-1] == version.strip()


def test_the_cpu_wheel_is_manylinux_and_needs_no_library_beside_its_module(wheels):
    _, plugin = wheels
    assert "-manylinux_" in os.path.basename(plugin)
    with zipfile.ZipFile(plugin) as archive:
        (module,) = [name for name in archive.namelist() if ".so" in name]
    assert module.startswith("ringloom_cpu/_native.")
