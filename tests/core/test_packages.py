"""What the packages' metadata says of them."""

import tomllib
from pathlib import Path

import pytest
from packaging.requirements import Requirement

import ringloom as fh

ROOT = Path(__file__).parents[2]
PLUGINS = sorted([*ROOT.glob("plugin_*/pyproject.toml"), *ROOT.glob("plugins/*/pyproject.toml")])
PACKAGES = [ROOT / "pyproject.toml", ROOT / "core/pyproject.toml", *PLUGINS]


def project_of(path):
    return tomllib.loads(path.read_text())["project"]


@pytest.mark.parametrize("path", PACKAGES, ids=lambda path: project_of(path)["name"])
def test_each_package_describes_itself_and_has_cores_version(path):
    project = project_of(path)
    assert project["version"] == fh.__version__
    assert "CKKS" in (path.parent / project["readme"]).read_text()
    assert "ckks" in project["keywords"]
    assert "Topic :: Security :: Cryptography" in project["classifiers"]


@pytest.mark.parametrize("path", PLUGINS, ids=lambda path: project_of(path)["name"])
def test_each_plugin_requires_a_core_that_has_what_it_uses(path):
    requirements = map(Requirement, project_of(path)["dependencies"])
    (core,) = [requirement for requirement in requirements if requirement.name == "ringloom"]
    assert fh.__version__ in core.specifier
    assert "0.1.0" not in core.specifier
