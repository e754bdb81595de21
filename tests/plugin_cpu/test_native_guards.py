"""Whatever reaches the native module, the result is an exception or a value, never a crash."""

import contextlib
import random

import numpy as np
import pytest
import torch

import ringloom_cpu
from ringloom.errors import RingloomError
from ringloom.plugin import ntt_root
from ringloom_conformance import rings
from ringloom_cpu import _native
from support.processes import python

CONFIG = rings.CONFIGS["mixed"]
N = CONFIG.N


def basis(primes=CONFIG.moduli, degree=N):
    roots = [(q, ntt_root(q, degree)) for q in primes]
    return _native.basis(roots, degree, 8, _native.instruction_sets()[0])


def rows(*shape, dtype=np.int64):
    return np.zeros(shape, dtype)


@pytest.mark.parametrize(
    "operand",
    [
        rows(7, N),
        rows(8, N // 2),
        rows(8, N, dtype=np.int32),
        rows(8, N, dtype=np.float64),
        rows(8, N, dtype=">i8"),
        rows(8, 2 * N)[:, ::2],
        rows(3, 8, N),
        rows(N),
        rows(),
        None,
        torch.zeros(8, N),
        torch.zeros(8, N, dtype=torch.uint8),
        torch.zeros(8, 2 * N, dtype=torch.int64)[:, ::2],
        torch.frombuffer(bytearray(64 * N + 1), dtype=torch.int64, offset=1).view(8, N),
    ],
)
def test_an_operand_or_result_of_the_wrong_layout_is_refused(operand):
    good = rows(2, 8, N)
    with pytest.raises((ValueError, TypeError)):
        basis().add(good, operand, good)
    with pytest.raises((ValueError, TypeError)):
        basis().add(good, good, operand)


def test_a_result_that_is_read_only_or_repeats_is_refused():
    with pytest.raises(ValueError, match="writable"):
        basis().ntt(rows(8, N), torch.from_numpy(rows(N)).expand(8, N))
    with pytest.raises(ValueError, match="writable"):
        basis().ntt(rows(8, N), np.broadcast_to(rows(N), (8, N)))


def test_a_plan_that_was_never_built_is_refused():
    with pytest.raises((TypeError, RuntimeError, ValueError)):
        _native.Basis.__new__(_native.Basis).ntt(rows(8, N), rows(8, N))
    with pytest.raises((TypeError, ValueError)):
        _native.conversion(None, basis())


def test_random_arguments_never_crash():
    rng = random.Random(0)
    whole, other = basis(), basis(CONFIG.moduli[:2], N // 2)
    automorphisms = [_native.automorphism(N, 5), _native.automorphism(N // 2, 3), None]
    switch, division = _native.key_switch(whole, 3, [2, 3], 5), _native.division(whole, 1, 8)
    hoisting, key = _native.hoisting(whole, 3, [2, 3]), rows(2, 2, 8, N)

    def x():
        axes = rng.choice([(), (), (2,), (2,), (3,), (2, 2), (2, 0), (0,)])
        data = rows(*axes, rng.choice([0, 1, 5, 5, 7, 8, 8]), rng.choice([N] * 9 + [N // 2]))
        return rng.choice([data, torch.from_numpy(data)])

    def size():
        return rng.choice([0, 1, 2, 3, 5, 8, 9, 2**64 - 1])

    def several(make):
        return [make() for _ in range(rng.randrange(3))]

    calls = [
        lambda: whole.sum_products(several(x), several(x), x()),
        lambda: whole.tensor_product(x(), x(), x()),
        lambda: _native.hoisting(whole, size(), several(size)),
        lambda: whole.reduce(x(), x()),
        lambda: whole.multiply_scalars(several(lambda: (size(), size())) * 4, x(), x()),
        lambda: whole.sample(x(), x(), x(), rng.choice([None, x()]), several(lambda: [1] * 8), x()),
        lambda: division.apply(x(), x()),
        lambda: division.encrypt(x(), x(), x(), x(), x()),
        lambda: switch.multiply(several(x), several(x), rng.choice([None, x()]), key, x()),
        lambda: hoisting.rotate(rng.choice(automorphisms), x(), x(), key, x()),
        lambda: hoisting.sums(
            x(),
            rows(2, 8, rng.choice([0, 2, 3, 32, N])),
            [key],
            [rng.choice(automorphisms)],
            several(lambda: (size(), rng.randint(-1, 1))),
            several(x),
        ),
        lambda: switch.relinearize(x(), x(), x()),
        lambda: switch.rotate(
            x(), several(x), several(lambda: rng.choice(automorphisms)), several(x)
        ),
        lambda: automorphisms[rng.randrange(2)].apply(rng.choice([whole, other]), x(), x()),
        lambda: _native.conversion(whole, rng.choice([whole, other])).apply(x(), x()),
        lambda: _native.division(whole, size(), size()).apply(x(), x()),
        lambda: _native.key_switch(whole, size(), several(size), size()),
        lambda: _native.basis([(size(), size())], size(), size(), "portable"),
        lambda: _native.automorphism(size(), size()),
        lambda: _native.empty(several(size), size(), False),
    ]
    accepted = 0
    for _ in range(20_000):
        with contextlib.suppress(ValueError, TypeError, MemoryError):
            rng.choice(calls)()
            accepted += 1
    assert 100 < accepted < 10_000


def test_residues_out_of_range_are_reported_at_decryption(s14):
    a = s14.encrypt_message(1.0)
    garbage = a.with_data(torch.randint(-(2**63), 2**63 - 1, a.data.shape))
    result = s14.rotate_with_key(s14.multiply_relinearize_rescale(garbage, a), s14.rotation_key(1))
    with pytest.raises(RingloomError, match="random noise"):
        s14.decrypt_message(result)


def test_the_environment_chooses_the_instruction_set():
    listing = python("-m", "ringloom", "backends", env={"RINGLOOM_CPU_ISA": "portable"}).stdout
    assert "instruction set: portable" in listing
    with pytest.raises(ValueError, match="portable on this machine, found 'mmx'"):
        ringloom_cpu.backend("mmx")
