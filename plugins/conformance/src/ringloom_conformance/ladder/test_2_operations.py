"""Checks every operation against the reference backend.

The cases are at three depths, over Q and over QP, and include polynomials of a single row.
"""

import pytest

from ringloom import CkksConfig
from ringloom_conformance import cases
from ringloom_conformance.harness import Harness
from ringloom_conformance.rings import BOOTSTRAPPED, CONFIGS, SHORT_KEY_SWITCH
from ringloom_conformance.samples import PATTERNS, sample


@pytest.mark.parametrize("pattern", PATTERNS)
@pytest.mark.parametrize("name", CONFIGS)
def test_every_operation(harness: Harness, name: str, pattern: str) -> None:
    config = CONFIGS[name]
    harness.compare(sample(config, case, pattern) for case in harness.cases(config))


@pytest.mark.parametrize("pattern", PATTERNS)
def test_the_operations_of_circuits(harness: Harness, pattern: str) -> None:
    composed = cases.composed_cases(BOOTSTRAPPED, (2,))
    harness.compare(sample(BOOTSTRAPPED, case, pattern) for case in composed)


def test_key_switches_that_skip_special_primes(harness: Harness) -> None:
    short = cases.short_key_switch_cases(SHORT_KEY_SWITCH, (2,))
    harness.compare(sample(SHORT_KEY_SWITCH, case) for case in short)


@pytest.mark.parametrize("messages", [None, "real", "complex"])
def test_a_whole_bootstrap(harness: Harness, messages: str | None) -> None:
    """Real messages are bootstrapped in pairs, so a batch of three has a pair and one left over."""
    config = CkksConfig.for_bootstrap(1, slots=32, security_bits=None, messages=messages)
    harness.compare([sample(config, cases.bootstrap_case(config, (3,)))])
