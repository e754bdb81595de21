"""MkDocs hooks that add the site's pages which are not files in `docs/`.

Those are the README and its two neighbours, and the API reference. The reference shows the
docstrings of the names that `docs/api.md` lists, since that page decides what is public.
"""

import ast
import json
import re
from pathlib import Path

from mkdocs.config.defaults import MkDocsConfig
from mkdocs.structure.files import File, Files
from mkdocs.structure.pages import Page

ROOT = Path(__file__).parents[1]
TOP_LEVEL_PAGES = {
    "README.md": "index.md",
    "CONTRIBUTING.md": "contributing.md",
    "SECURITY.md": "security-policy.md",
}
# These modules copy the interfaces of other libraries, whose own manuals describe them.
MIMICKING_MODULES = ("ringloom.compat.openfhe", "ringloom.compat.fideslib")
# The classes whose members the section "Values" of the API page lists together.
VALUE_CLASSES = {
    *("Ciphertext", "Plaintext", "SecretKey", "PublicKey"),
    *("RelinearizationKey", "RotationKey", "ConjugationKey"),
}
# These patterns leave out the private and internal members of the plugin contract's classes.
HIDDEN_MEMBERS = ["!^_", "!^(storage|symbol_stem)$"]


def on_config(config: MkDocsConfig) -> None:
    """Add a tab with a page for each public module."""
    assert config.nav is not None
    pages = [{module: f"reference/{module}.md"} for module in _reference_pages()]
    config.nav.insert(-1, {"API": pages})


def on_files(files: Files, config: MkDocsConfig) -> None:
    for name, page in TOP_LEVEL_PAGES.items():
        text = (ROOT / name).read_text(encoding="utf-8")
        files.append(File.generated(config, page, content=text))
    for module, text in _reference_pages().items():
        files.append(File.generated(config, f"reference/{module}.md", content=text))


def on_page_markdown(markdown: str, page: Page, config: MkDocsConfig, files: Files) -> str:
    """Turn links that work in the repository into links within the site, which is one folder."""
    for name, target in TOP_LEVEL_PAGES.items():
        markdown = markdown.replace(f"](../{name}", f"]({target}")
        markdown = markdown.replace(f"]({name}", f"]({target}")
    # GitHub needs a backslash before a bar in a table's code, and MkDocs would show it.
    return markdown.replace("](docs/", "](").replace(r"`\|`", "`|`")


def _reference_pages() -> dict[str, str]:
    """Map each public module to the Markdown of its page."""
    _, sections = _sections((ROOT / "docs/api.md").read_text(encoding="utf-8"), "##")
    modules = [title for title in sections if title.startswith("ringloom")]
    pages = {
        module: _module_page(module, sections[module], modules)
        for module in modules
        if module not in MIMICKING_MODULES
    }
    listed = {name for module in pages for name in _listed_names(sections[module])}
    return pages | {"ringloom.plugin": _plugin_page(listed)}


def _plugin_page(documented_elsewhere: set[str]) -> str:
    """The API page leaves `ringloom.plugin` out, since all of that module's names are public."""
    source = (ROOT / "core/src/ringloom/plugin.py").read_text(encoding="utf-8")
    exported = ast.literal_eval(source.partition("__all__ = ")[2])
    parts = ["# ringloom.plugin\n", "This module also exports some names of the other pages.\n"]
    for name in exported:
        if name not in documented_elsewhere:
            options = {"inherited_members": False, "filters": HIDDEN_MEMBERS}
            parts.append(_directive(f"ringloom.plugin.{name}", **options))
    return "\n".join(parts)


def _module_page(module: str, section: str, modules: list[str]) -> str:
    overview, classes = _sections(section, "###")
    parts = [f"# {module}\n"]
    for name in _listed_names(overview):
        path = f"{module}.{name}"
        if path in modules:
            continue  # A submodule has a page of its own.
        table = classes.get("Values" if name in VALUE_CLASSES else name, "")
        parts.append(_directive(path, members=_listed_names(table) or False))
    return "\n".join(parts)


def _sections(text: str, mark: str) -> tuple[str, dict[str, str]]:
    """Return the text before the first heading of this level, and the text under each heading."""
    start, *parts = re.split(rf"(?m)^{mark} (.*)$", text)
    return start, dict(zip(parts[::2], parts[1::2], strict=True))


def _listed_names(text: str) -> list[str]:
    """Return the names in the first column of the tables in `text`."""
    cells = [line.split(" | ")[0] for line in text.splitlines() if line.startswith("| `")]
    return [name for cell in cells for name in re.findall(r"`(\w+)[^`]*`", cell)]


def _directive(path: str, **options: object) -> str:
    """Return the Markdown that makes mkdocstrings insert the documentation of `path`."""
    return f"::: {path}\n    options: {json.dumps(options)}\n"
