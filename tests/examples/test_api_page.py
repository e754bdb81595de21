"""docs/api.md has a section for each public module, and within it one for each main class."""

import dis
import enum
import functools
import importlib
import inspect
import re
from pathlib import Path

import pytest

import ringloom as fh
from promises.record import INTERNAL as INTERNAL_MEMBERS
from ringloom import cli
from support.manual import ROOT, prose, rows

DOCUMENTED_APART = ("ringloom.plugin", "ringloom.operators")
INTERNAL = ("ringloom.config", "ringloom.ops")
VALUES = (
    fh.Ciphertext,
    fh.Plaintext,
    fh.SecretKey,
    fh.PublicKey,
    fh.RelinearizationKey,
    fh.RotationKey,
    fh.ConjugationKey,
)
MAIN_CLASSES = {
    *("CkksConfig", "Client", "Evaluator", "CkksEngine", "Values", "EvaluationKeys", "Engine"),
    *("LinearTransform", "Compiled", "Pipeline", "Compilation", "Program", "Interface", "Builder"),
    *("OperationBackend", "Executable", "ArtifactStore", "Residency", "CudaGraphProgram"),
    *("Sharding", "Bootstrap", "Encryptor", "Server", "Session", "Party"),
}


def sections(text, mark):
    """Return what precedes the first heading of this level, and the text under each."""
    start, *parts = re.split(rf"(?m)^{mark} (.*)$", text)
    return start, dict(zip(parts[::2], parts[1::2], strict=True))


def entries(text):
    """Map each name in a first column to its signature, or to an empty string."""
    return dict(entry for row in rows(text) for entry in re.findall(r"`(\w+)(.*?)`", row[0]))


_, MODULES = sections(prose(ROOT / "docs/api.md"), "##")
COMMANDS = entries(MODULES.pop("The ringloom command"))
NAMES = {module: entries(sections(text, "###")[0]) for module, text in MODULES.items()}
MEMBERS = {
    name: (module, entries(table))
    for module, text in MODULES.items()
    for name, table in sections(text, "###")[1].items()
}


def parameters(function):
    found = inspect.signature(function).parameters.values()
    return [(p.name, p.kind, p.default) for p in found if p.name != "self"]


def has_signature(item, stated):
    return parameters(eval(f"lambda {stated[1:-1]}: None")) == parameters(item)


def methods(cls):
    """Return the public methods and properties that Ringloom gives a class."""
    kinds = (property, functools.cached_property, classmethod, staticmethod)
    return {
        name
        for base in cls.__mro__
        if base.__module__.startswith("ringloom")
        for name, item in vars(base).items()
        if name[0] != "_" and (inspect.isfunction(item) or isinstance(item, kinds))
    }


def attributes(cls):
    """Return the names that a class has or declares, or that its constructor assigns."""
    names = set(dir(cls))
    for base in cls.__mro__:
        names |= set(inspect.get_annotations(base))
        if inspect.isfunction(base.__init__):
            steps = dis.get_instructions(base.__init__)
            names |= {step.argval for step in steps if step.opname == "STORE_ATTR"}
    return names


def is_option(item):
    return isinstance(item, enum.Enum | enum.EnumType)


def test_each_public_module_and_main_class_has_a_section():
    package = Path(fh.__file__).parent
    exporting = {
        ".".join(path.relative_to(package.parent).with_suffix("").parts).removesuffix(".__init__")
        for path in package.rglob("*.py")
        if re.search(r"^__all__", path.read_text(), re.M)
    }
    public = {name for name in exporting if not name.startswith(DOCUMENTED_APART)}
    assert set(MODULES) == public - set(INTERNAL)
    assert set(MEMBERS) == MAIN_CLASSES


@pytest.mark.parametrize("name", MODULES)
def test_a_modules_section_lists_exactly_its_public_names(name):
    module, listed = importlib.import_module(name), set(NAMES[name])
    public = set(module.__all__)
    if name == "ringloom":
        public -= {other.removeprefix("ringloom.") for other in DOCUMENTED_APART}
    if name == "ringloom.compat.fideslib":
        shared = public.intersection(NAMES["ringloom.compat.openfhe"])
        listed |= {item for item in shared if is_option(getattr(module, item))}
    assert listed == public


@pytest.mark.parametrize("name", [name for name in MODULES if ".compat." not in name])
def test_a_modules_signatures_are_the_real_ones(name):
    for item, stated in NAMES[name].items():
        found = getattr(importlib.import_module(name), item)
        if stated or inspect.isfunction(found):
            assert stated, f"{item} lacks its signature"
            assert has_signature(found, stated), item


@pytest.mark.parametrize("name", MEMBERS)
def test_the_section_of_a_class_lists_its_methods_and_nothing_that_it_lacks(name):
    module, listed = MEMBERS[name]
    classes = VALUES if name == "Values" else [getattr(importlib.import_module(module), name)]
    inherited = MEMBERS["Engine"][1] if name == "CkksEngine" else {}
    assert set().union(*map(methods, classes)) - {*listed, *inherited, *INTERNAL_MEMBERS} == set()
    assert set(listed) - set().union(*map(attributes, classes)) == set()
    for member, stated in listed.items():
        found = next((getattr(cls, member) for cls in classes if hasattr(cls, member)), None)
        assert bool(stated) == callable(found), member
        assert not stated or has_signature(found, stated), member


def test_the_commands_are_the_real_ones():
    assert set(COMMANDS) == set(cli.main.commands)
