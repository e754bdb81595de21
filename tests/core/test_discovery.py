"""Plugins as pip would leave them, in a folder of their own."""

import functools
import sys
import warnings
from importlib import metadata

import pytest
from click.testing import CliRunner

import ringloom as fh
from ringloom import cli
from ringloom.backend import OperationBackend, discovery
from ringloom.errors import LinkError, PluginWarning
from support.processes import python
from support.rings import TOYS, error

PREAMBLE = "from ringloom.plugin import *\nCONTRACT_VERSION = 1\n"
HOOK = PREAMBLE + "@hookimpl\ndef ringloom_backends():\n    "
REFERENCE = "from ringloom_reference import *\nfrom ringloom_reference import ringloom_backends"


def native(name, priority):
    return (
        f"import ringloom_reference as r\n{HOOK}"
        f"return [Backend({name!r}, 'cpu', r.ringloom_backends()[0].kernels, {priority})]"
    )


@pytest.fixture
def install(tmp_path, monkeypatch):
    """Makes the given modules the only installed plugins."""

    def make(**sources):
        info = tmp_path / "trial-1.0.dist-info"
        info.mkdir()
        (info / "METADATA").write_text("Name: trial\nVersion: 1.0\n")
        entries = "".join(f"{name} = trial_{name}\n" for name in sources)
        (info / "entry_points.txt").write_text(f"[ringloom]\n{entries}")
        for name, source in sources.items():
            (tmp_path / f"trial_{name}.py").write_text(source)
        monkeypatch.syspath_prepend(tmp_path)
        found = list(metadata.Distribution.at(info).entry_points)
        monkeypatch.setattr(discovery, "_entry_points", lambda: found)
        monkeypatch.setattr(discovery, "_load", functools.cache(discovery._load.__wrapped__))

    yield make
    for name in [name for name in sys.modules if name.startswith("trial_")]:
        del sys.modules[name]


def names(backend):
    return [item.name for item in backend.registry.backends]


def test_with_no_backend_the_error_says_what_to_install(install):
    install()
    with pytest.raises(LinkError, match=r"Install ringloom-cpu.*Installed plugins: none"):
        fh.CkksEngine(TOYS["tiny"])
    with pytest.raises(LinkError, match="Install ringloom-reference"):
        OperationBackend(["reference"])
    with pytest.raises(LinkError, match="Install ringloom-cudagraph"):
        fh.execution.CudaGraphProgram.capture(print, example_inputs=())
    assert "Install ringloom-cpu" in CliRunner().invoke(cli.main, ["backends"]).output


@pytest.mark.parametrize(
    ("source", "report"),
    [
        ("import no_such_module", "broken: ModuleNotFoundError"),
        ("raise SystemExit(3)", "broken: SystemExit"),
        (HOOK + "raise OSError('bad library')", "broken: OSError: bad library"),
        (HOOK + "return ['cpu']", "broken: .*list of Backend"),
        (HOOK.replace("backends", "backend") + "return []", "broken: .*ringloom_backend"),
        (PREAMBLE, "broken: .*registers nothing"),
        (HOOK.replace("= 1", "= 99") + "raise SystemExit", "incompatible: .*VERSION 99"),
    ],
)
def test_a_bad_plugin_warns_once_and_stops_no_other(install, source, report):
    install(bad=source, reference=REFERENCE)
    with pytest.warns(PluginWarning, match=report) as caught:
        engines = [fh.CkksEngine(TOYS["tiny"]) for _ in range(2)]
    assert len(caught) == 1
    assert error(engines[0], engines[0].encrypt_message(1.0), 1) < 1e-8
    with pytest.raises(LinkError, match=report):
        OperationBackend(["bad"])


def test_an_unavailable_plugin_is_quiet_until_it_is_asked_for(install):
    install(gpu=HOOK + "raise Unavailable('no GPU was found')", reference=REFERENCE)
    with warnings.catch_warnings(action="error"):
        assert names(OperationBackend()) == ["reference"]
    with pytest.raises(LinkError, match="'gpu' is unavailable: no GPU was found") as raised:
        OperationBackend(["gpu"])
    assert isinstance(raised.value.__cause__, discovery.Unavailable)


def test_naming_a_backend_loads_no_other_plugin(install):
    install(bad="raise RuntimeError", reference=REFERENCE)
    assert names(OperationBackend("reference")) == ["reference"]
    assert "trial_bad" not in sys.modules


def test_the_order_is_the_callers_then_priority_then_name(install):
    install(c=native("c", 1), b=native("b", 1), z=native("z", 2), reference=REFERENCE)
    assert names(OperationBackend()) == ["z", "b", "c"]
    assert names(OperationBackend(["reference", "c"])) == ["reference", "c"]


def test_the_reference_backs_up_a_backend_that_lacks_primitives(install):
    install(part=HOOK + "return [Backend('part', 'cpu', {})]", reference=REFERENCE)
    assert names(OperationBackend()) == ["part", "reference"]


def test_parsing_loads_the_plugin_that_defines_an_operation(install):
    install(
        acme=PREAMBLE + "@operation('acme.keep')\ndef keep(config, x: CiphertextType): return x\n"
        "@hookimpl\ndef ringloom_extensions(): return [Extension([keep])]"
    )
    program = fh.ir.Program.parse(
        'ringloom.program 1\nparameters "slots4096_scale40_depth2_int64"\n'
        'input "x" %x : ciphertext[2]<depth=0 scale=1e12 domain=ntt>\n%y = acme.keep(%x)\nreturn %y'
    )
    assert program.operations[0].name == "acme.keep"


def test_the_command_lists_each_plugin_with_its_state_and_reason(install):
    install(bad="1 / 0", gpu=HOOK + "raise Unavailable('no GPU')", reference=REFERENCE)
    assert CliRunner().invoke(cli.main, ["backends"]).output.splitlines() == [
        "bad (trial 1.0): broken",
        "  ZeroDivisionError: division by zero",
        "gpu (trial 1.0): unavailable",
        "  no GPU",
        "reference (trial 1.0): ready",
        "  backend reference: 10 operations on cpu, only if named or alone",
    ]


def test_the_installed_backend_is_found_by_its_entry_point(backend_name):
    listing = python("-m", "ringloom", "backends").stdout
    package = f"ringloom-{backend_name}"
    assert f"{backend_name} ({package} {metadata.version(package)}): ready" in listing
