"""What a test may need beyond Python and a C++ compiler. noxfile.py does the same for sessions.

A test that lacks something skips, with one line that says how to get it. With CI set it fails.
"""

import importlib.util
import os
import shutil
from pathlib import Path

import pytest

FASHION_MNIST = Path("/usr/share/datasets/fashion-mnist")
REMEDIES = {
    "bash": "apt install bash",
    "cmake": "pip install cmake",
    "git": "apt install git",
    "ldd": "apt install libc-bin",
    "make": "apt install make",
    "nvcc": "install the CUDA toolkit, version 12 or later",
}


def missing(what, remedy):
    """End the running test, because this machine lacks `what`."""
    message = f"needs {what}: {remedy}"
    if os.environ.get("CI"):
        pytest.fail(message, pytrace=False)
    pytest.skip(message)


def need_programs(*names):
    for name in names:
        remedy = REMEDIES[name]
        if not shutil.which(name):
            missing(name, remedy)


def need_fashion_mnist():
    if not FASHION_MNIST.is_dir():
        missing("the Fashion-MNIST data set", "apt install dataset-fashion-mnist")


def need_package(name):
    """Return the imported package."""
    if not importlib.util.find_spec(name):
        missing(name, f"pip install {name}")
    return importlib.import_module(name)
