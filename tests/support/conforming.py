"""Runs `ringloom-conformance`, as a backend's author would."""

import os
from pathlib import Path

from support.processes import python


def conformance(*arguments, check=True):
    """The modules of `support` can be named."""
    path = [str(Path(__file__).parents[1]), *filter(None, [os.environ.get("PYTHONPATH")])]
    env = {"PYTHONPATH": os.pathsep.join(path)}
    return python("-m", "ringloom_conformance", *arguments, env=env, check=check)
