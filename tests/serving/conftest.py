import contextlib

import pytest

from ringloom.backend import Executable
from support.serving import Gate, in_thread, squaring


@pytest.fixture
def serve(tmp_path):
    """Starts servers that share one store, and stops them at the end of the test."""
    with contextlib.ExitStack() as servers:

        def start(compilation=None, **options):
            server = in_thread(compilation or squaring(), tmp_path / "store", **options)
            return servers.enter_context(server)

        yield start


@pytest.fixture
def gate(serve, tmp_path, monkeypatch):
    """It depends on `serve`, and so opens before the servers wait for their runs."""
    gate = Gate(tmp_path)
    monkeypatch.setattr(Executable, "run", gate.around(Executable.run))
    yield gate
    gate.open()
