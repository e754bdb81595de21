import re

import pytest
import torch
from click.testing import CliRunner

from ringloom.backend.host import runs_on_host
from ringloom.ir.operation import _OPERATIONS
from ringloom.plugin import Backend, Decline
from ringloom_conformance import cases, command, report, rings
from ringloom_conformance.subject import Subject
from support.conforming import conformance

SOME = (
    "by_definition or (batched and one and fifty) or (in_place_of and fifty) or (edges and least)"
)


@pytest.fixture(scope="module")
def failing():
    return conformance(
        *(f"support.faults:{name}" for name in ("planted", "picky", "idle")),
        "-k",
        SOME,
        check=False,
    )


@pytest.mark.parametrize(
    ("name", "fault"),
    [
        ("rounds_down", r"rns.convert .*: result 1 has \d+ instead of \d+ at"),
        ("changes_an_operand", r"rns.subtract .*: it changed an operand"),
        ("wrong_last_row", r"rns.multiply .*: result 1 has \d+ instead of \d+ at \[7, 0\]"),
        ("ignores_strides", r"rns.automorphism .*: result 1 has"),
        ("clears_its_result_first", r"rns.add .*: in place, result 1 has"),
        ("writes_past_its_result", r"rns.reduce .*: it wrote outside its result"),
        ("skips_zeros", r"rns.add_scalars .*: result 1 has -\d+"),
        ("raises", r"rns.ntt .*: it raised KeyError\('no table'\)"),
    ],
)
def test_a_planted_fault_fails_and_only_its_operation_is_blamed(failing, name, fault):
    assert failing.returncode == 1
    section = re.search(
        rf"^{name} on cpu\n(.*?)^{name} FAILS: it gets", failing.stdout, re.S | re.M
    )
    (wrong,) = re.findall(r"WRONG (.*)", section[1])
    assert re.match(fault, wrong)


def test_a_right_backend_passes_beside_wrong_ones_with_its_refusals_listed(failing):
    section = re.search(r"^picky on cpu\n(.*?)^picky passes this part", failing.stdout, re.S | re.M)
    assert re.search(r"takes: rns.add \(\d+\)\n", section[1])
    assert "declines rns.add: only int64" in section[1]
    assert "leaves to another backend: rns.subtract" in section[1]


def test_a_backend_that_takes_nothing_does_not_pass(failing):
    assert "idle FAILS: it took no operation" in failing.stdout


@pytest.mark.parametrize("name", ["rns.ad", "rns.subtract"], ids=["misspelt", "declined"])
def test_a_kernel_that_takes_no_case_fails_the_whole_suite(name):
    subject = Subject(
        Backend("shy", "cpu", {name: lambda request: Decline("no")}), torch.device("cpu"), []
    )
    subject.record("rns.add").checked = 1
    config = rings.CONFIGS["least"]
    assert not any(
        subject.link(config, case) for case in cases.rns_cases(config, config.moduli, ())
    )
    lines = report.lines(subject, whole_suite=True)
    assert f"  untested: {name}" in lines
    assert lines[-1].startswith("shy FAILS: some kernels never ran")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["nobody"], "no backend or runner is called 'nobody'"),
        (["no.module:f"], "cannot import no.module:f"),
        (["os:sep"], "must be a function"),
        (["os:getcwd"], "expected backends or runners"),
        (["reference", "--device", "cpu:x"], "cpu:x"),
    ],
)
def test_a_bad_argument_is_named(arguments, message):
    result = CliRunner().invoke(command.main, arguments)
    assert result.exit_code == 2
    assert message in result.output


def test_the_cases_cover_every_operation_that_computes():
    every = [*cases.cases(rings.CONFIGS["fifty"]), *cases.composed_cases(rings.BOOTSTRAPPED)]
    every.append(cases.bootstrap_case(rings.BOOTSTRAPPED))
    ours = {name for name in _OPERATIONS if name.split(".")[0] in ("rns", "ckks", "rlwe")}
    for_backends = {name for name in ours if not runs_on_host(_OPERATIONS[name])}
    assert {case.operation for case in every} == for_backends
