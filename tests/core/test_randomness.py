"""Encryption without noise also decrypts, so the noise itself is tested, as keys really hold it."""

import math

import numpy as np
import pytest
import torch
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes

import ringloom as fh
from ringloom.backend import OperationBackend
from ringloom.config.primes import PrimeSupply
from ringloom.eager import Engine
from ringloom.ir import Builder
from ringloom.ops import rns, row_views
from ringloom.values.sampling import expand_seeds
from ringloom.values.types import Domain, PolyType
from support.processes import run_code
from support.rings import TOYS


def small_coefficients(config, prime, row, factor=None, secret=None):
    """Return the centred coefficients of the NTT row `row + factor * secret`."""
    b, poly = Builder(config), PolyType((), (prime,), Domain.NTT)
    rows = [x[None] for x in (row, factor, secret) if x is not None]
    total, *pair = b.input("rows", [poly] * len(rows))
    total = rns.add(b, total, rns.multiply(b, *pair)) if pair else total
    program = b.finish(row_views.rows(b, rns.inverse_ntt(b, total), primes=(prime,)))
    residues = OperationBackend(["reference"]).link(program).call(rows)[0][0].numpy()
    return residues - prime * (residues > prime // 2)


def check_errors(*polynomials):
    for errors in polynomials:
        assert abs(errors.mean()) < 0.15
        assert 3.15 < errors.std() < 3.35
        assert 10 < np.abs(errors).max() <= 21
        assert abs(np.mean(errors == 0) - math.comb(42, 21) / 2**42) < 0.015
        assert abs(np.corrcoef(errors[1:], errors[:-1])[0, 1]) < 0.04
    correlations = np.corrcoef(polynomials) - np.eye(len(polynomials))
    assert np.abs(correlations).max() < 0.04


def test_a_secret_is_uniform_ternary(s14):
    config = s14.config
    rows = [
        small_coefficients(config, *pair)
        for pair in zip(config.moduli, s14.secret_key.data, strict=True)
    ]
    assert all((row == rows[0]).all() for row in rows)
    values, counts = np.unique(rows[0], return_counts=True)
    assert values.tolist() == [-1, 0, 1]
    assert np.abs(counts / config.N - 1 / 3).max() < 0.015
    assert abs(np.corrcoef(rows[0][1:], rows[0][:-1])[0, 1]) < 0.04


def test_keys_and_ciphertexts_each_hold_their_own_errors(s14):
    config, s = s14.config, s14.secret_key.data
    p, q, base = config.p_moduli[-1], config.q_moduli[0], len(config.p_moduli)
    zeros = s14.encrypt_message(torch.zeros(2, 1), s14.secret_key).data
    relinearization = s14.relinearization_key.data
    # A key for step 0 is under the secret itself, and on a special prime a digit hides nothing.
    samples = [s14.public_key.data[:, 0], s14.rotation_key(0).data[:, 0, base - 1]]
    samples += [relinearization[:, digit, base - 1] for digit in range(len(config.digits))]
    check_errors(
        *(small_coefficients(config, p, *sample, s[base - 1]) for sample in samples),
        *(small_coefficients(config, q, *zeros[:, item, 0], s[base]) for item in (0, 1)),
    )


def test_public_key_encryption_draws_a_ternary_mask_and_two_errors(s14, monkeypatch):
    key, run, drawn = s14.public_key, s14.dispatcher.run, []

    def watched(operation, operands, attributes):
        drawn.extend(operand.data.numpy() for operand in operands[1:3])
        return run(operation, operands, attributes)

    monkeypatch.setattr(s14.dispatcher, "run", watched)
    zeros = s14.encrypt_message(torch.zeros(2, 1), key)
    masks, errors = (array.reshape(-1, s14.config.N) for array in drawn)
    assert abs(np.corrcoef(masks)[0, 1]) < 0.04
    assert all(abs(np.mean(masks == value) - 1 / 3) < 0.015 for value in (-1, 0, 1))
    check_errors(*errors)
    # What is left is the rounding of the division by p: c1's share of it times the secret.
    s = s14.secret_key.data[len(s14.config.p_moduli)]
    left = small_coefficients(s14.config, s14.config.q_moduli[0], *zeros.data[:, 0, 0], s)
    assert left.std() == pytest.approx(math.sqrt(s14.config.N / 18), rel=0.05)


def test_masks_are_uniform_and_come_from_distinct_public_seeds(s14):
    key = s14.rotation_key(1)
    shares = key.data[1] / torch.tensor(key.type.primes)[:, None].double()
    counts = torch.histc(shares, bins=16, min=0, max=1)
    assert (counts / counts.mean() - 1).abs().max() < 0.025
    assert torch.equal(expand_seeds(s14.config, key.seeds, key.type.primes), key.data[1])
    seeds = key.seeds + s14.relinearization_key.seeds + s14.public_key.seeds
    assert len(set(seeds)) == len(seeds) == 9


def test_a_seed_expands_as_documented():
    config, seed = TOYS["wide"], bytes(range(32))
    prime = next(PrimeSupply(config.N).below(2**64 * 2 // 17))  # one word in 17 is rejected
    counter = modes.CTR(prime.to_bytes(8, "big") + bytes(8))
    stream = Cipher(algorithms.AES(seed), counter).encryptor().update(bytes(16 * config.N))
    draws = (word // (2**64 // prime) for word in np.frombuffer(stream, "<u8").tolist())
    row = [next(draws) for _ in range(config.N)]
    assert max(row) >= prime
    while max(row) >= prime:
        row = [next(draws) if value >= prime else value for value in row]
    assert expand_seeds(config, [seed], (prime,)).tolist() == [[row]]


def test_only_the_insecure_seed_makes_keys_repeat(backend):
    def secret(**options):
        torch.manual_seed(0)
        np.random.seed(0)
        return Engine(TOYS["int64"], backend=backend, **options).create_secret_key()

    assert not torch.equal(secret().data, secret().data)
    assert secret().key_id != secret().key_id
    assert torch.equal(secret(insecure_seed=5).data, secret(insecure_seed=5).data)


def test_forked_processes_encrypt_differently(backend_name):
    """The parent has used its threads, which a forked child must not wait for."""
    digests = run_code(f"""
        import hashlib, os, signal, torch
        import ringloom as fh

        torch.set_num_threads(2)
        backend = fh.backend.OperationBackend(["{backend_name}"])
        engine = fh.CkksEngine("{fh.Preset.slots8192_scale40_depth7_int64.name}", backend=backend)
        engine.encrypt_message(1.0)
        for _ in range(2):
            if os.fork() == 0:
                signal.alarm(120)
                a = engine.encrypt_message(1.0)
                assert (engine.decrypt_message(a) - 1).abs().max() < 1e-6
                print(hashlib.sha256(a.data.numpy().tobytes()).hexdigest(), flush=True)
                os._exit(0)
            assert os.wait()[1] == 0
    """).split()
    assert len(set(digests)) == 2
