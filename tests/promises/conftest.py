import pytest

from support import release
from support.needs import missing


@pytest.fixture(scope="session")
def release_source(tmp_path_factory):
    if not release.is_in_history():
        missing("git and the first release's commit", release.REMEDY)
    return release.extract(tmp_path_factory.mktemp("release"))
