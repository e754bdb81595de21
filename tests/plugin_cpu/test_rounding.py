"""Threads whose floating-point controls were changed, as libraries for interval arithmetic do.

Each case has a process of its own, because torch's workers keep the mode that they started with.
"""

import platform

import pytest

from support.processes import run_code

# The values of FE_UPWARD, FE_DOWNWARD and FE_TOWARDZERO
MODES = {"x86_64": [0x800, 0x400, 0xC00]}.get(platform.machine(), [0x400000, 0x800000, 0xC00000])

PRELUDE = f"""
        import contextlib
        import ctypes

        import torch

        import ringloom as fh
        import ringloom_cpu
        from ringloom import compile as fc
        from ringloom.backend import OperationBackend
        from ringloom.errors import StateError

        MODES, libm = {MODES}, ctypes.CDLL(None)

        @contextlib.contextmanager
        def rounding(mode):
            assert libm.fesetround(mode) == 0
            try:
                yield
                assert rounds_to_nearest() == (not mode)
            finally:
                libm.fesetround(0)

        def rounds_to_nearest(tiny=2.0**-60):
            return 1 + tiny == 1 - tiny
"""


@pytest.mark.parametrize("workers_mode", [0, MODES[0]])
def test_a_linked_program_gives_the_same_bits_in_every_mode(workers_mode):
    printed = run_code(f"""{PRELUDE}
        torch.set_num_threads(3)
        with rounding({workers_mode}):
            torch.ones(1 << 20).sum()  # starts the workers

        def workers_round_up():
            return bool((torch.ones(1 << 20, dtype=torch.float64) + 2.0**-60 > 1).any())

        config = fh.CkksConfig.for_depth(2, slots=8192)
        engine = fh.CkksEngine(config, backend=OperationBackend(["reference"]))
        x, key = engine.encrypt_message(torch.rand(8192)), engine.rotation_key(1)
        square = engine.multiply_relinearize_rescale

        def function(x):
            return engine.rotate_with_key(square(x, x), key)

        expected = function(x).data
        compilation = fc.capture_eager(function, arguments={{"x": x}})
        backends = [ringloom_cpu.backend(name) for name in ringloom_cpu.instruction_sets()]
        for backend in [*backends, "reference"]:
            executable = OperationBackend([backend]).link(compilation)
            for mode in [0, *MODES]:
                with rounding(mode):
                    assert torch.equal(executable.run(x).data, expected), (backend, mode)
        print(workers_round_up())
    """)
    assert printed.strip() == str(bool(workers_mode))


def test_tables_are_the_same_in_every_mode():
    run_code(f"""{PRELUDE}
        from ringloom.config.primes import ntt_root
        from ringloom_cpu import _native

        config = fh.CkksConfig.for_depth(3, slots=512, scale_bits=48, security_bits=None)
        primes = [(q, ntt_root(q, config.N)) for q in config.moduli]
        x = torch.stack([torch.randint(q, (1, config.N)) for q in config.moduli], 1)

        def results(instruction_set):
            basis = _native.basis(primes, config.N, 8, instruction_set)
            transformed, digits = torch.empty_like(x), torch.empty_like(x)
            basis.ntt(x, transformed)
            _native.mixed_radix(basis).apply(x, digits)
            return torch.cat([transformed, digits])

        expected = results("portable")
        for name in ringloom_cpu.instruction_sets():
            for mode in MODES:
                with rounding(mode):
                    assert torch.equal(results(name), expected), (name, mode)
    """)


def test_what_computes_in_floats_refuses_another_mode_and_loses_nothing():
    printed = run_code(f"""{PRELUDE}
        engine = fh.CkksEngine(fh.CkksConfig.for_depth(1))
        x = engine.encrypt_message([0.5])
        lowered = fc.lower(fc.capture(lambda x: x * torch.arange(4), inputs=[fc.encrypted(4)]))
        for mode in MODES:
            for call in (
                lambda: engine.encode(1.0),
                lambda: engine.encrypt_message(1.0),
                lambda: engine.decrypt_message(x),
                lambda: OperationBackend().link(lowered),
                lambda: engine.multiply_scalar(x, 0.3),
                lambda: fh.CkksConfig.for_depth(9),
                lambda: fh.CkksConfig.parse(engine.config.dumps()).scale_at(1),
            ):
                try:
                    with rounding(mode):
                        call()
                except StateError as error:
                    print(error)
        assert abs(engine.decrypt_message(x)[0] - 0.5) < 1e-6
    """)
    assert printed.count("rounding mode is not to-nearest") == 21


def test_flushing_subnormals_to_zero_changes_no_bit():
    run_code(f"""{PRELUDE}
        def results():
            engine = fh.CkksEngine(fh.CkksConfig.for_depth(2), insecure_seed=1)
            x = engine.encrypt_message(message)
            y = engine.multiply_relinearize_rescale(x, x)
            return y.data, engine.decrypt_message(y)

        message = torch.tensor([0.5, 5e-324, -1e-310], dtype=torch.float64)
        expected = results()
        assert torch.set_flush_denormal(True)
        assert all(map(torch.equal, results(), expected))
        assert message[1].item() * 2 == 0
    """)
