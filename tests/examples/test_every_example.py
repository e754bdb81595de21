"""A script under examples/ needs a test and a line in the manual. A module needs a script."""

import re
from pathlib import Path

import pytest

from support.manual import ROOT, prose, rows

EXAMPLES = ROOT / "examples"
PACKAGES = {path.parent for path in EXAMPLES.glob("*/pyproject.toml")}
FILES = [path for path in sorted(EXAMPLES.rglob("*.py")) if PACKAGES.isdisjoint(path.parents)]
IMPORTED = {
    path.with_name(f"{name}.py")
    for path in FILES
    for name in re.findall(r"^(?:from|import) (\w+)", path.read_text(), re.M)
}
SCRIPTS = [path.relative_to(EXAMPLES) for path in FILES if path not in IMPORTED]
TESTS = [*Path(__file__).parent.glob("test_*.py"), ROOT / "tests/plugin_cudagraph/test_graphs.py"]


@pytest.mark.parametrize("example", [*SCRIPTS, *(Path(p.name) for p in sorted(PACKAGES))], ids=str)
def test_a_test_names_the_example(example):
    name = re.compile(rf"""["/]{example.stem}(\.py)?["/]""")
    assert any(name.search(test.read_text()) for test in TESTS)


def test_the_manual_lists_the_scripts():
    table = prose(ROOT / "docs/examples.md")
    listed = [name for names, _ in rows(table) for name in re.findall(r"`(.*?)`", names)]
    assert sorted(map(Path, listed)) == SCRIPTS
