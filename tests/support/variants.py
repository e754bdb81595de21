"""Our backends in the forms that no entry point gives, for `ringloom-conformance`."""

from dataclasses import replace


def other_instruction_sets():
    import ringloom_cpu

    names = ringloom_cpu.instruction_sets()[1:]
    return [replace(ringloom_cpu.backend(name), name=f"cpu-{name}") for name in names]
