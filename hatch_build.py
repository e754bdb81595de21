"""Writes the dependencies of `ringloom-source`, which are the packages in this repository.

In a user's clone they point at its folders. For a git URL, pip builds in a clone of its own, which
it deletes although it caches the wheel. There they point at the same URL and commit instead.
"""

import subprocess
import tempfile
import tomllib
from pathlib import Path
from typing import Any
from urllib.parse import quote, urlsplit

from hatchling.metadata.plugin.interface import MetadataHookInterface

PACKAGES = {"ringloom": "core", "ringloom-cpu": "plugin_cpu"}
CUDA_PACKAGES = {"ringloom-cuda": "plugin_cuda", "ringloom-cudagraph": "plugin_cudagraph"}


class Dependencies(MetadataHookInterface):
    def update(self, metadata: dict[str, Any]) -> None:
        root = Path(self.root).resolve()
        prefix = location_prefix(root)
        core = tomllib.loads((root / "core/pyproject.toml").read_text(encoding="utf-8"))
        metadata["dependencies"] = requirements(PACKAGES, prefix)
        metadata["optional-dependencies"] = {
            "cuda": requirements(CUDA_PACKAGES, prefix),
            "examples": ["scikit-learn>=1.4"],
            **core["project"]["optional-dependencies"],
        }


def requirements(packages: dict[str, str], prefix: str) -> list[str]:
    """Give each package a URL, so that pip never looks for its name in an index."""
    return [f"{name} @ {prefix}{folder}" for name, folder in packages.items()]


def location_prefix(root: Path) -> str:
    """Return the URL of a package, up to the name of its folder."""
    in_this_tree = f"{root.as_uri()}/"
    if not is_cloned_by_pip(root):
        return in_this_tree
    url = urlsplit(git(root, "config", "--get", "remote.origin.url"))
    if url.password or (url.username and url.scheme != "ssh"):
        # The wheel is cached and its metadata is installed, so neither may hold a token.
        return in_this_tree
    if url.scheme == "file":
        # pip 23 insists on a host, and every pip unquotes the path before it clones.
        url = url._replace(netloc=url.netloc or "localhost", path=quote(url.path))
    return f"git+{url.geturl()}@{git(root, 'rev-parse', 'HEAD')}#subdirectory="


def is_cloned_by_pip(root: Path) -> bool:
    """pip clones into the temporary folder, under a name such as `pip-install-1a2b3c4d`."""
    temporary = Path(tempfile.gettempdir()).resolve()
    in_pips_folder = any(
        folder.parent == temporary and folder.name.startswith("pip-")
        for folder in (root, root.parent)
    )
    return in_pips_folder and (root / ".git").exists()


def git(root: Path, *arguments: str) -> str:
    return subprocess.check_output(["git", *arguments], cwd=root, text=True).strip()
