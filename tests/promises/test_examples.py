"""The first release's examples and its tutorial plugin run, unchanged, on today's packages."""

import os
import re
import shutil
from dataclasses import dataclass

import pytest

from support.manual import prose, rows
from support.needs import need_fashion_mnist
from support.processes import python

SMALL = "--preset slots4096_scale40_depth2_int64"
LABELLED_ERROR = r"^largest error:? (\S+)$"
ERROR_COLUMN = r"  (\d\.\d+e[-+]\d+)$"


@dataclass(frozen=True)
class Example:
    """A command, with the limits of the errors that it prints and other lines that it must print.

    The limits are those of the release's own tests.
    """

    command: str
    limits: tuple[float, ...] = ()
    lines: tuple[str, ...] = ()

    @property
    def script(self):
        return self.command.split()[0]


EXAMPLES = [
    Example(
        "encrypted_digits.py --images 20", (2**-12,), ("agreement with the clear model: 20/20",)
    ),
    Example("encrypted_cnn.py --images 2", (2**-12,), ("agreement with the clear model: 2/2",)),
    Example("save_and_deploy.py", (2e-7,) * 3),
    Example("matrix_product.py", (1e-8,) * 2),
    Example("polynomial_activation.py", (1e-5, 1e-5, 0.02)),
    Example("long_calculation.py", (1e-4,) * 5),
    Example(f"memory_budgets.py {SMALL}", (1e-6,), ("same bits: True",)),
    *(
        Example(
            f"distributed_matvec.py --mode {mode} {SMALL}",
            (1e-6,),
            ("same bits as unsharded: True",),
        )
        for mode in ("batch", "rotations", "limbs")
    ),
    Example(
        "compat/first_steps.py",
        lines=(
            "next price less this one: [1.5, -2.75, 1.75, -0.5]",
            "total with 20% tax: [16.8, 16.8, 16.8, 16.8]",
        ),
    ),
    Example("compat/chebyshev_series.py", (1e-8,)),
    Example("compat/step_function.py --toy", (1e-6,)),
    Example("compat/offloading.py", (1e-8,), ("in memory after offloading: 4",)),
    Example("compat/bootstrap.py --toy", (1e-5,)),
]


def assert_errors_within(output, limits):
    errors = re.findall(LABELLED_ERROR, output, re.M) or re.findall(ERROR_COLUMN, output, re.M)
    assert len(errors) == len(limits), output
    for error, limit in zip(errors, limits, strict=True):
        assert float(error) <= limit, output


@pytest.mark.parametrize("example", EXAMPLES, ids=lambda example: example.command)
def test_a_released_example_gives_the_right_answers(example, release_source):
    if example.script == "encrypted_cnn.py":
        need_fashion_mnist()
    script, *options = example.command.split()
    done = python(release_source / "examples" / script, *options, env={"RINGLOOM_DEVICE": "cpu"})
    assert_errors_within(done.stdout, example.limits)
    assert set(example.lines) <= set(done.stdout.splitlines())
    assert "Warning" not in done.stderr


def test_each_released_example_is_run(release_source):
    table = prose(release_source / "docs/getting-started.md").partition("## Examples")[2]
    listed = {name for names, _ in rows(table) for name in re.findall(r"`(.*?)`", names)}
    # test_graph_example.py runs the one that needs the CUDA plugins.
    assert listed == {"cuda_graph_matvec.py", *(example.script for example in EXAMPLES)}


def test_the_released_tutorial_plugin_installs_conforms_and_links(release_source, tmp_path):
    plugin = shutil.copytree(release_source / "examples/backend", tmp_path / "backend")
    site = tmp_path / "site"
    python("-m", "pip", "install", "--no-deps", "--target", site, plugin)
    path = [str(site), *filter(None, [os.environ.get("PYTHONPATH")])]
    env = {"PYTHONPATH": os.pathsep.join(path)}

    listing = python("-m", "ringloom", "backends", env=env).stdout
    assert "acme (ringloom-acme 0.1.0): ready" in listing
    cases = ["--cases", "ringloom_acme.cases:doubles"]
    assert "acme conforms" in python("-m", "ringloom_conformance", "acme", *cases, env=env).stdout
    output = python(plugin / "try_it.py", env=env).stdout
    assert "acme.double" in output
    assert_errors_within(output, (1e-5,))
