"""Reads the manual's Markdown."""

import re
import textwrap
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / name for name in ("README.md", "CONTRIBUTING.md", "SECURITY.md")]
PAGES += sorted(ROOT.glob("docs/**/*.md"))

_FENCED = re.compile(r"^[ >]*(`{3,}|~{3,})([^\n]*)\n(.*?)^[ >]*\1 *$", re.M | re.S)


@dataclass(frozen=True)
class Block:
    page: str
    line: int
    language: str
    code: str

    @property
    def excerpt_of(self):
        """The path in a first line of `# From path` or `// From path`."""
        found = re.match(r"(?:#|//) From (\S+)\n", self.code)
        return found and found[1]

    def __str__(self):
        return f"{self.page}:{self.line}"


def blocks(page):
    text = page.read_text()
    return [
        Block(page.name, text.count("\n", 0, m.start()) + 1, m[2].strip(), textwrap.dedent(m[3]))
        for m in _FENCED.finditer(text)
    ]


def prose(page):
    return _FENCED.sub("", page.read_text())


def rows(text):
    """Return the cells of each table row that starts with code."""
    return [line[2:-2].split(" | ") for line in text.splitlines() if line.startswith("| `")]
