"""Each public name of the first release still accepts what it accepted.

`release-0.1.0.json` is what `record.py` printed for commit 404c148. It is never edited.
"""

import json
import os
import re
from pathlib import Path

import pytest

from promises.comparison import breaks
from promises.record import parameters
from support.manual import ROOT, prose, rows
from support.processes import python

FOLDER = Path(__file__).parent
RELEASED = json.loads((FOLDER / "release-0.1.0.json").read_text())


def current_record(*before):
    """Record today's signatures, after running the lines `before`."""
    # The CUDA plugin's signatures are read from its source, so that they need no nvcc.
    path = [ROOT / "tests", ROOT / "plugin_cuda/src", os.environ.get("PYTHONPATH")]
    env = {"PYTHONPATH": os.pathsep.join(str(folder) for folder in path if folder)}
    code = "\n".join([*before, "from promises import record", "record.main()"])
    return json.loads(python("-c", code, env=env).stdout)


def test_each_released_name_accepts_what_it_accepted():
    assert breaks(RELEASED, current_record()) == []


def test_changes_to_the_real_package_are_noticed():
    record = current_record(
        "import ringloom as fh",
        "from ringloom import cli, errors",
        "del fh.Client.decrypt",
        "fh.compile.lower.__kwdefaults__['precision_bits'] = 13",
        "errors.StateError.__bases__ = (errors.RingloomError,)",
        "option = next(p for p in cli.main.commands['run'].params if '-o' in p.opts)",
        "option.opts.remove('-o')",
    )
    assert set(breaks(RELEASED, record)) >= {
        "ringloom.Client.decrypt: is gone",
        "ringloom.compile.lower: the default of precision_bits is not 12",
        "ringloom.errors.StateError: is no subclass of ValueError",
        "$ ringloom run -o: is gone",
    }


def test_the_record_has_each_name_of_the_releases_api_page(release_source):
    names = {re.split(r"[. ]", path)[-1] for path in RELEASED}
    cells = [row[0] for row in rows(prose(release_source / "docs/api.md"))]
    listed = {name for cell in cells for name in re.findall(r"`(\w+)[^`]*`", cell)}
    assert len(listed) > 300
    assert listed - names == set()


@pytest.mark.parametrize(
    ("old", "new", "is_broken"),
    [
        ("a, b=1", "a, b=1", False),
        ("a, b=1", "a, b=1, c=2, *, d=3", False),
        ("a, *, b", "a=0, b=1", False),
        ("a, /", "b", False),
        ("*, a=1, b=2", "*, b=2, a=1", False),
        ("*rest, **named", "*others, a=1, **options", False),
        ("a, b", "a", True),
        ("a, b", "b, a", True),
        ("a, b", "a, c", True),
        ("a, b", "a, *, b", True),
        ("a, b", "a, b, /", True),
        ("a, b=1", "a, b", True),
        ("a, b=1", "a, b=2", True),
        ("a, b=1", "a, c=0, b=1", True),
        ("a", "a, b", True),
        ("a", "a, *, b", True),
        ("a, /", "*, a", True),
        ("*rest", "a=None, *rest", True),
        ("*rest", "", True),
        ("**named", "*rest", True),
    ],
)
def test_a_signature_may_only_gain_optional_parameters(old, new, is_broken):
    def record(signature):
        return {"f": {"parameters": parameters(eval(f"lambda {signature}: None"))}}

    assert bool(breaks(record(old), record(new))) == is_broken


@pytest.mark.parametrize(
    ("path", "change"),
    [
        ("ringloom.Client.released", {"kind": "method"}),
        ("ringloom.compat.openfhe.SecurityLevel.HEStd_NotSet", {"value": "99"}),
        ("$ ringloom bench --work", {"choices": ["mul"]}),
        ("$ ringloom bench --threads", {"max": 8}),
        ("$ ringloom run --backend", {"repeats": False}),
        ("$ ringloom run --overwrite", {"kind": "value"}),
        ("torch.ops.ringloom.rns_ntt", {"schema": "ringloom::rns_ntt(Tensor x) -> Tensor"}),
    ],
)
def test_each_other_kind_of_change_is_noticed(path, change):
    (problem,) = breaks(RELEASED, RELEASED | {path: RELEASED[path] | change})
    assert problem.startswith(path)
