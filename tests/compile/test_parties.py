"""`fc.lower(parties=n)`. tests/multiparty measures the noise that it forecasts."""

import math

import pytest
import torch

import ringloom as fh
from ringloom import compile as fc
from ringloom.errors import ParameterError, TransformError
from ringloom.ir.interface import FLOODING_TAIL, flooding_factor
from ringloom.serialization import from_bytes, to_bytes
from support.compiling import inventory, lowered, toy
from support.files import TOY
from support.joint import compiled, joint_toy, model


def chosen(**options):
    return lowered(model, (6,), (6,), config=None, precision_bits=8, **options).interface


def squarings(count):
    def function(x):
        for _ in range(count):
            x = x * x / 2
        return x

    return function


def test_more_parties_and_releases_get_a_larger_scale_that_still_meets_the_goal():
    single, two = chosen(releases=1), chosen(parties=2)
    many, often = chosen(parties=16), chosen(parties=16, releases=16)
    scales = [interface.config.scale_bits for interface in (single, two, many, often)]
    assert scales == sorted(set(scales))
    assert (single.parties, two.parties, two.releases, often.releases) == (1, 2, 1, 16)
    for interface in (two, many, often):
        assert interface.config.security_bits >= 128
        each = flooding_factor(interface.releases, 2 * interface.config.N) * interface.noise_bound
        flooding = FLOODING_TAIL * math.sqrt(interface.parties) * each
        assert flooding < interface.error_bound < min(1.001 * flooding, 2**-8)


def test_a_saved_interface_keeps_its_parties():
    interface = compiled(3).interface
    loaded = from_bytes(to_bytes(interface), **TOY)
    assert (loaded.parties, loaded.fingerprint) == (3, interface.fingerprint)


def test_a_rescale_follows_each_joint_relinearization():
    def function(x, y):
        return x * y + x * x, torch.tanh(x @ y.T)

    config = toy(7, scale_bits=70)
    options = {"config": config, "parties": 2, "precision_bits": 6}
    program = lowered(function, (4, 4), (4, 4), **options).program
    assert any("relinearize" in node.name for node in program.operations)
    for node in program.operations:
        if node.name == "ckks.relinearize":
            users = [user.name for user in program.operations if node.results[0] in user.operands]
            assert users == ["ckks.rescale"]


def test_a_program_that_needs_a_bootstrap_is_refused():
    with pytest.raises(TransformError, match="joint key cannot bootstrap"):
        lowered(squarings(70), (4,), config=None, parties=2)
    config = fh.CkksConfig.for_bootstrap(3, slots=64, messages="real", **TOY)
    assert inventory(lowered(squarings(4), (4,), config=config, precision_bits=4))["ckks.bootstrap"]
    with pytest.raises(TransformError, match=r"needs depth .* joint key cannot bootstrap"):
        lowered(squarings(4), (4,), config=config, precision_bits=4, parties=2)


@pytest.mark.parametrize(
    ("described", "options", "cause"),
    [
        (fc.encrypted((4,), samples=torch.eye(4)), {}, "holds only for similar inputs"),
        (fc.encrypted((4,)), {"check_ranges": True}, "sum of hidden values"),
        (fc.encrypted((None, 4)), {}, "fixed number of rows"),
        (fc.encrypted((4,)), {"config": toy(2)}, r"parties=2 needs a scale of 2\^"),
    ],
    ids=["samples", "range check", "table", "small scale"],
)
def test_what_flooding_cannot_cover_is_refused(described, options, cause):
    with pytest.raises(TransformError, match=cause):
        lowered(torch.square, described, parties=2, **{"config": joint_toy()} | options)


def test_a_program_with_fixed_parameters_cannot_gain_parties():
    with pytest.raises(TransformError, match="parameters are fixed, and parties"):
        fc.lower(compiled(2), parties=3)


@pytest.mark.parametrize("parties", [0, 17, 2.5, "3", ["A", "B"]])
def test_the_number_of_parties_is_checked(parties):
    with pytest.raises(ParameterError, match="parties"):
        lowered(torch.square, (4,), parties=parties)


def test_a_quiet_result_leaves_room_for_the_flooding_that_a_noisy_one_sets():
    def function(x):
        return x / 1024, 1024 * x

    options = {"config": None, "releases": 1, "relative_bits": 4, "precision_bits": 0}
    interface = lowered(function, (4,), **options).interface
    flooding = FLOODING_TAIL * flooding_factor(1, 8) * interface.noise_bound
    assert flooding < 2**-4 * 2 / 1024
