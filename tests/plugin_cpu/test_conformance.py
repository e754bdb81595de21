import re

import ringloom_cpu
from support.conforming import conformance


def test_the_engine_conforms_on_every_instruction_set_that_runs_here():
    report = conformance("cpu", "support.variants:other_instruction_sets").stdout
    assert len(re.findall(r"^cpu\S* conforms$", report, re.M)) == len(
        ringloom_cpu.instruction_sets()
    )
    assert "leaves to another backend" not in report
