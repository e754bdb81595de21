"""Walks the names and signatures of OpenFHE 1.6.1, which `nox -s openfhe` records afresh."""

import functools
import inspect
import json
import re
from pathlib import Path

import pytest

from ringloom.compat import exclusions
from ringloom.compat import openfhe as fhe
from ringloom.errors import NotSupportedError
from support.manual import ROOT, prose
from support.openfhe_steps import context

SURFACE = json.loads((Path(__file__).parent / "openfhe_surface.json").read_text())


@pytest.fixture(scope="module")
def instances():
    cc, keys = context(fhe, "FLEXIBLEAUTO", 1)
    plaintext = cc.MakeCKKSPackedPlaintext([1])
    made = [
        *(cc, keys, keys.publicKey, keys.secretKey, fhe.CCParamsCKKSRNS()),
        *(plaintext, cc.Encrypt(keys.publicKey, plaintext)),
        *(cc.GetEvalMultKeyVector()[0], cc.GetElementParams(), cc.GetEncodingParams()),
    ]
    return {type(item).__name__: item for item in made}


def is_excluded(name):
    return any(exclusion.covers(name) for exclusion in exclusions.EXCLUSIONS)


def look_up(path, instances):
    """Return what Ringloom has under a name, or None if it refuses with a stated reason."""
    owner, _, name = path.rpartition(".")
    if is_excluded(owner) or is_excluded(SURFACE[path].get("member_of", "")):
        return None
    holder = instances[owner] if owner else fhe
    if not hasattr(holder, name):
        assert is_excluded(name), f"{path} is missing, with no reason"
        return None
    return None if not owner and is_excluded(name) else getattr(holder, name)


def problems_of_call(function, overload):
    """Try each split into positional and named arguments, with and without the optional ones."""
    target, already_given = function, 0
    if inspect.ismethod(function):
        target, already_given = function.__func__, 1
    elif isinstance(function, functools.partial):
        target, already_given = function.func, len(function.args)
    rename = getattr(target, "with_own_names", lambda count, keywords: keywords)
    for names in (overload.replace("=", "").split(), [x for x in overload.split() if "=" not in x]):
        for count in range(len(names) + 1):
            keywords = rename(count + already_given, dict.fromkeys(names[count:]))
            try:
                inspect.signature(function).bind(*names[:count], **keywords)
            except TypeError as error:
                yield f"({overload}) after {count} positional arguments: {error}"


def test_each_name_has_openfhes_keywords_or_a_reason_to_be_left_out(instances):
    problems, checked = [], 0
    for path, entry in SURFACE.items():
        if (found := look_up(path, instances)) is None:
            continue
        if "value" in entry and found != entry["value"]:
            problems.append(f"{path} is {found!r}")
        forms = [found]
        if entry.get("static"):
            forms.append(getattr(fhe.CryptoContext, path.rpartition(".")[2]))
        for overload in entry.get("overloads", ()):
            problems += [f"{path}{x}" for form in forms for x in problems_of_call(form, overload)]
            checked += 1
    assert problems == []
    assert checked > 300


def test_a_wrong_keyword_would_be_noticed(instances):
    add = instances["CryptoContext"].EvalAdd
    assert list(problems_of_call(add, "ciphertext1 ciphertext2")) == []
    assert len(list(problems_of_call(add, "ciphertext1 other"))) == 4


def test_each_pattern_excludes_a_real_name(instances):
    names = {path.rpartition(".")[2] for path in SURFACE if look_up(path, instances) is None}
    for exclusion in set(exclusions.EXCLUSIONS) - {exclusions.BOOTSTRAP_CACHE}:  # fideslib_py's
        for pattern in exclusion.patterns.split():
            assert any(map(exclusions.Exclusion("", pattern).covers, names)), pattern


def test_the_manual_lists_the_same_exclusions():
    section = prose(ROOT / "docs/migrating.md").split("## What is left out")[1].split("\n## ")[0]
    lines = [line for line in section.splitlines() if line.startswith("|") and "`" in line]
    listed = [" ".join(re.findall("`(.*?)`", line)) for line in lines]
    assert listed == [item.patterns for item in exclusions.EXCLUSIONS]


@pytest.mark.parametrize(
    ("name", "reason"),
    [
        ("MultipartyKeyGen", "ringloom.multiparty"),
        ("IntMPBootAdd", "ringloom.multiparty"),
        ("MultiAddEvalKeys", "ringloom.multiparty"),
        ("ReEncrypt", "re-encryption"),
        ("EvalCKKStoFHEW", "FHEW"),
        ("EvalFBT", "lookup tables"),
        ("KeySwitchDownFirstElement", "raw polynomials"),
        ("EvalMlut", "spelling"),
    ],
)
def test_a_refusal_gives_its_own_reason(instances, name, reason):
    with pytest.raises(NotSupportedError, match=reason):
        getattr(instances["CryptoContext"], name)
