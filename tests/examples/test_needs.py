"""A missing tool skips a test with its remedy, and fails it in CI."""

import pytest

from support.needs import need_programs


@pytest.mark.parametrize(
    ("ci", "outcome"), [("", pytest.skip.Exception), ("true", pytest.fail.Exception)]
)
def test_a_missing_program_skips_a_test_or_fails_it_in_ci(ci, outcome, tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setenv("CI", ci)
    with pytest.raises((pytest.skip.Exception, pytest.fail.Exception)) as raised:
        need_programs("git")
    assert raised.type is outcome
    assert str(raised.value) == "needs git: apt install git"
