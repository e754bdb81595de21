"""Our backends in the forms that no entry point gives, for `ringloom-conformance`."""

from dataclasses import replace

import pytest


def other_instruction_sets():
    import ringloom_cpu

    names = ringloom_cpu.instruction_sets()[1:]
    return [replace(ringloom_cpu.backend(name), name=f"cpu-{name}") for name in names]


def emulated_cuda_doubles():
    return [replace(_emulated().make_backend("doubles"), name="cuda-doubles")]


def emulated_cuda_integers():
    return [replace(_emulated().make_backend("integers"), name="cuda-integers")]


def emulated_cudagraph():
    target = _emulated()
    return [target.make_backend(None), target.runner]


def _emulated():
    from support.targets import emulate

    return emulate(pytest.MonkeyPatch())
