"""Each code block of the manual runs, is an excerpt, is no code, or is accounted for below.

A page's blocks run in order in one empty folder. A Python block starts with no names, unless its
first line is `# Continued.` An `output` block has what the Python block before it prints.
"""

import ast
import os
import re
import subprocess
import sysconfig
import textwrap

import pytest
import torch

from support.manual import PAGES, ROOT, Block, blocks, prose
from support.needs import need_programs

BLOCKS = [block for page in PAGES for block in blocks(page)]
NOT_CODE = {"text", "mermaid"}
SHELL_TESTED_APART = {"writing-a-backend.md": "tests/examples/test_backend_example.py"}
ROUTES = "tests/install/routes.py"
STOP_JOBS = "trap 'kill $(jobs -p) 2>/dev/null || true' EXIT"  # such as a server, after a failure
SOURCE_LINE = re.compile(r"\S+\.(?:py|md):\d+")
DECIMAL = re.compile(r"(\d+\.\d+)")


def commands(script):
    lines = (re.sub(r"(^|\s)#.*", "", line) for line in script.splitlines())
    return [command.strip() for line in lines for command in line.split("&&") if command.strip()]


def calls_in(path):
    """Return the text of each call in a Python file. Comments and strings hold none."""
    tree = ast.parse((ROOT / path).read_text())
    return {ast.unparse(node) for node in ast.walk(tree) if isinstance(node, ast.Call)}


def nox_sessions():
    tree = ast.parse((ROOT / "noxfile.py").read_text())
    return {
        node.name
        for node in tree.body
        if isinstance(node, ast.FunctionDef)
        and any(ast.unparse(item).startswith("nox.session") for item in node.decorator_list)
    }


def runs_elsewhere(command):
    """Tell whether CI's script, nox or the install session runs this command, which takes long."""
    if command in commands((ROOT / ".ci/run").read_text()):
        return True
    match command.removeprefix(".venv/bin/").replace('"', "").split():
        case ["nox"]:
            return ".venv/bin/nox" in commands((ROOT / ".ci/run").read_text())
        case ["nox", "-s", session] | ["nox", "-s", session, "--", *_]:
            return session.partition("(")[0] in nox_sessions()
        case ["pip", "install", "nox"]:
            return ".venv/bin/pip install nox" in commands((ROOT / ".ci/run").read_text())
        case ["pip", "install", requirement]:
            return f"user.install({requirement!r}, cwd=source)" in calls_in(ROUTES)
        case ["python", script]:
            return f"user.run('python', {script!r}, cwd=source)" in calls_in(ROUTES)
    return False


def runs_here(block):
    if block.excerpt_of:
        return False
    if block.language == "sh":
        return block.page not in SHELL_TESTED_APART and not any(
            map(runs_elsewhere, commands(block.code))
        )
    return block.language in ("python", "output")


def is_accounted_for(block):
    if runs_here(block) or block.excerpt_of or block.language in NOT_CODE:
        return True
    if block.language == "sh" and block.page in SHELL_TESTED_APART:
        return block.page in (ROOT / SHELL_TESTED_APART[block.page]).read_text()
    return block.language == "sh" and all(map(runs_elsewhere, commands(block.code)))


def run_python(block, names):
    """Return the printed text. A comment after `print(...)` lists the numbers that it prints."""
    printed = []
    names["print"] = lambda *values: printed.append(values)
    exec(compile("\n" * block.line + block.code, block.page, "exec"), names)
    comments = re.findall(r"^ *print\(.*?(?:  # (.*))?$", block.code, re.M)
    if any(comments):
        for values, comment in zip(printed, comments, strict=True):
            if comment:
                expected = list(map(float, comment.split(",")))
                assert values[0].tolist() == pytest.approx(expected, abs=1e-6), block
    return "".join(" ".join(map(str, values)) + "\n" for values in printed)


def is_same_output(shown, printed):
    """The file and line of a source may differ, and so may the last digits of a decimal."""
    left, right = (DECIMAL.split(SOURCE_LINE.sub("", text)) for text in (shown, printed))
    if left[::2] != right[::2]:
        return False
    return list(map(float, left[1::2])) == pytest.approx(list(map(float, right[1::2])), rel=1e-4)


def run_shell(block):
    need_programs("bash")
    path = os.pathsep.join([sysconfig.get_path("scripts"), os.environ["PATH"]])
    done = subprocess.run(
        ["bash", "-euo", "pipefail", "-c", f"{STOP_JOBS}\n{block.code}"],
        env=os.environ | {"PATH": path, "PIP_NO_INDEX": "1"},
        capture_output=True,
        text=True,
        timeout=300,
    )
    assert done.returncode == 0, f"{block}\n{done.stdout}{done.stderr}"


def stands_in(excerpt, source):
    """Each run of lines between two `...` stands whole in the source, in order, at one indent."""
    parts = [part.strip("\n") for part in re.split(r"(?m)^ *\.\.\.$", excerpt) if part.strip()]

    def found_at(indent):
        rest = f"\n{source}\n"
        for part in parts:
            _, found, rest = rest.partition(f"\n{textwrap.indent(part, ' ' * indent)}\n")
            if not found:
                return False
            rest = f"\n{rest}"
        return True

    return bool(parts) and any(map(found_at, range(33)))


@pytest.mark.parametrize("page", dict.fromkeys(block.page for block in BLOCKS if runs_here(block)))
def test_a_page_runs_and_prints_what_its_comments_say(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names, printed, lacked_a_gpu = {}, "", False
    for block in (block for block in BLOCKS if block.page == page and runs_here(block)):
        if block.code.startswith("# Needs a GPU") and not torch.cuda.is_available():
            compile(block.code, page, "exec")
            lacked_a_gpu = True
        elif block.language == "sh":
            run_shell(block)
        elif block.language == "output":
            assert is_same_output(block.code, printed), f"{block} should be:\n{printed}"
        else:
            names = names if block.code.startswith("# Continued.\n") else {"__name__": "__main__"}
            printed = run_python(block, names)
    if lacked_a_gpu:
        pytest.skip("a block needs a GPU, and torch sees none")


@pytest.mark.parametrize(
    ("printed", "is_same"),
    [
        ("silu at page.md:40: degree 8 on 3.66493", True),
        ("silu at page.md:40: degree 9 on 3.66492", False),
        ("silu at page.md:40: degree 8 on 3.67", False),
        ("", False),
    ],
)
def test_an_output_may_only_differ_in_its_sources_and_last_digits(printed, is_same):
    assert is_same_output("silu at model.py:7: degree 8 on 3.66492", printed) == is_same


def test_no_block_goes_unchecked():
    assert [str(block) for block in BLOCKS if not is_accounted_for(block)] == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_all_code_is_in_closed_fences(page):
    assert not re.findall(r"```|~~~|<pre|\n\n(?: {4}|\t).*", prose(page))


@pytest.mark.parametrize(
    ("language", "code"),
    [
        ("", "1 / 0"),
        ("py", "1 / 0"),
        ("bash", "false"),
        ("cpp", "int x;"),
        ("sh", "nox && false"),
        ("sh", "nox\nnox -s no_such_session"),
        ("sh", "nox\nnox -s install_built"),
        ("sh", 'nox\npip install ".[no_such_extra]"'),
        ("sh", "nox\npython examples/no_such_example.py"),
    ],
)
def test_a_block_that_nothing_would_run_is_noticed(language, code):
    assert not is_accounted_for(Block("page.md", 1, language, code))


@pytest.mark.parametrize("extra", ["examples,serve", "cuda"])
def test_an_extra_counts_as_tested_only_while_a_route_installs_it(extra, tmp_path, monkeypatch):
    command, call = f'pip install ".[{extra}]"', f'user.install(".[{extra}]", cwd=source)'
    assert runs_elsewhere(command)
    edited = tmp_path / "routes.py"
    edited.write_text((ROOT / ROUTES).read_text().replace(call, f"# {call}"))
    monkeypatch.setitem(globals(), "ROUTES", edited)
    assert not runs_elsewhere(command)


def test_each_excerpt_stands_in_its_file():
    stale = [
        f"{block} from {path}"
        for block in BLOCKS
        if (path := block.excerpt_of)
        and not stands_in(block.code.partition("\n")[2], (ROOT / path).read_text())
    ]
    assert stale == []


@pytest.mark.parametrize(
    ("excerpt", "stands"),
    [
        ("def f():\n    a = 1\n\n    b = 2\n", True),
        ("def f():\n    ...\n    return a\n", True),
        ("a = 1\n...\nb = 2\n", True),
        ("b = 2\n...\na = 1\n", False),
        ("def f():\n    return a\n", False),
        ("def f():\n...\nreturn a\n", False),
        ("a =\n", False),
        ("...\n", False),
    ],
)
def test_an_excerpt_may_only_lose_an_indent_and_marked_lines(excerpt, stands):
    source = "class C:\n    def f():\n        a = 1\n\n        b = 2\n        return a\n"
    assert stands_in(excerpt, source) == stands
