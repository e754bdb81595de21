"""A client and a server need not be upgraded together."""

import os

import numpy as np
import pytest

from support.processes import python

RELEASED_PACKAGES = ["core/src", "plugins/reference/src"]
AUTHOR = """
from ringloom import compile as fc
from ringloom.serialization import save_model, save_value

captured = fc.capture(lambda a, b: a * a - b, inputs=[fc.encrypted(1), fc.encrypted(1)])
compilation = fc.lower(captured)
save_model(compilation, "model")
save_value(compilation.interface, "interface")
"""
COMMANDS = """
import sys, warnings
import ringloom
from ringloom.cli import main
from ringloom.errors import PluginWarning

warnings.simplefilter("error", UserWarning)
if not hasattr(ringloom, "Server"):
    # This is the first release. Today's CPU plugin needs today's core, so it is left out with a
    # warning, and the reference backend computes.
    warnings.simplefilter("ignore", PluginWarning)
for line in sys.argv[1:]:
    main(line.split(), standalone_mode=False)
"""


@pytest.mark.parametrize("released", ["author", "client", "server"])
def test_any_one_party_may_still_run_the_first_release(
    release_source, tmp_path, monkeypatch, released
):
    def run(party, *arguments):
        path = os.pathsep.join(str(release_source / folder) for folder in RELEASED_PACKAGES)
        python("-c", *arguments, env={"PYTHONPATH": path} if party == released else {})

    monkeypatch.chdir(tmp_path)
    np.save("a.npy", [0.5])
    np.save("b.npy", [1.0])
    run("author", AUTHOR)
    keygen = "keygen interface --secret secret --keys keys"
    run("client", COMMANDS, keygen, "encrypt interface a.npy b.npy --secret secret -o a -o b")
    run("server", COMMANDS, "run model a b --keys keys -o reply")
    run("client", COMMANDS, "decrypt interface reply --secret secret -o result.npy")
    assert np.load("result.npy") == pytest.approx([-0.75], abs=2**-12)
