"""Every operation against the reference: at three depths, over Q and QP, and on single rows."""

import pytest

from ringloom import CkksConfig
from ringloom_conformance import cases
from ringloom_conformance.panel import Panel
from ringloom_conformance.rings import BOOTSTRAPPED, CONFIGS, SHORT_KEY_SWITCH
from ringloom_conformance.samples import PATTERNS, sample


@pytest.mark.parametrize("pattern", PATTERNS)
@pytest.mark.parametrize("name", CONFIGS)
def test_every_operation(panel: Panel, name: str, pattern: str) -> None:
    config = CONFIGS[name]
    panel.compare(sample(config, case, pattern) for case in panel.cases(config))


@pytest.mark.parametrize("pattern", PATTERNS)
def test_the_operations_of_circuits(panel: Panel, pattern: str) -> None:
    composed = cases.composed_cases(BOOTSTRAPPED, (2,))
    panel.compare(sample(BOOTSTRAPPED, case, pattern) for case in composed)


def test_key_switches_that_skip_special_primes(panel: Panel) -> None:
    short = cases.short_key_switch_cases(SHORT_KEY_SWITCH, (2,))
    panel.compare(sample(SHORT_KEY_SWITCH, case) for case in short)


@pytest.mark.parametrize("messages", [None, "real", "complex"])
def test_a_whole_bootstrap(panel: Panel, messages: str | None) -> None:
    """Of three real ciphertexts, two share a pass and one has its own."""
    config = CkksConfig.for_bootstrap(1, slots=32, security_bits=None, messages=messages)
    panel.compare([sample(config, cases.bootstrap_case(config, (3,)))])
