import pytest

from support.joint import Consortium, compiled, joined, new_session


@pytest.fixture
def trio(backend, tmp_path):
    """Three parties, A, B and C, that have their joint keys and may make two releases."""
    return Consortium.formed(compiled(), tmp_path, backend=backend)


@pytest.fixture
def newcomers(backend, tmp_path):
    """Three parties that have only joined another session."""
    return joined(new_session(compiled().interface), tmp_path / "new", backend=backend)
