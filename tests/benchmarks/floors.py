"""The least time that this machine needs for a workload's arithmetic, and for its bytes.

The count follows the kernels that the CPU engine runs. A butterfly is 4 FMAs and a product in a sum
2; reductions, additions, sampling and FFTs count nothing. Each kernel's operands and results pass
through main memory once, so work that stays in cache can beat that part of its floor.
"""

import math
import subprocess
import tempfile
from dataclasses import dataclass, replace
from pathlib import Path

import torch

import ringloom_cpu
from ringloom.backend import OperationBackend
from ringloom.cli.contender import Ringloom
from ringloom.plugin import Decline, SwitchingKeyType


@dataclass(frozen=True)
class Machine:
    fmas: float
    bandwidth: float

    @classmethod
    def measure(cls):
        with tempfile.TemporaryDirectory() as folder:
            program, source = Path(folder, "machine"), Path(__file__).with_name("machine.cpp")
            flags = ["-O3", "-march=native", "-ffp-contract=fast"]
            subprocess.run(["g++", *flags, source, "-o", program], check=True)
            return cls(*map(float, subprocess.check_output([program]).split()))


@dataclass
class Tally:
    fmas: int = 0
    nbytes: int = 0

    def floors_ms(self, machine):
        return 1e3 * self.fmas / machine.fmas, 1e3 * self.nbytes / machine.bandwidth


def count(config, names):
    """Run each workload once, and return what its kernels had to do."""
    tally, engine = Tally(), ringloom_cpu.backend()

    def counted(request):
        if isinstance(kernel := engine.kernels[request.operation.name](request), Decline):
            return kernel

        def run(*tensors):
            operands = tensors[: len(request.operands)]
            distinct = {
                (x.data_ptr(), t): t for x, t in zip(operands, request.operands, strict=True)
            }
            tally.fmas += _fmas(request, operands)
            tally.nbytes += _bytes(replace(request, operands=tuple(distinct.values())))
            kernel(*tensors)

        return run

    backend = OperationBackend([replace(engine, kernels=dict.fromkeys(engine.kernels, counted))])
    ours, tallies = Ringloom(config, backend, torch.device("cpu")), {}
    for name in names:
        (job := ours.job(name)).run()
        tally.fmas = tally.nbytes = 0
        job.run()
        tallies[name] = replace(tally)
    return tallies


def _rows(t):
    return math.prod(t.axes) * len(t.primes)


def _switched(request):
    """Return the keys, and the primes of the polynomial that they switch."""
    keys = [t for t in request.operands if isinstance(t, SwitchingKeyType)]
    others = [t.primes for t in request.operands if hasattr(t, "domain") and t not in keys]
    return keys, min(others, key=len, default=())


def _bytes(request):
    config, (keys, primes) = request.config, _switched(request)
    rows = len(keys[0].special_primes_for(config, primes) + primes) if keys else 0
    used = sum(2 * len(key.runs(primes)) * rows for key in keys)
    rest = [t for t in request.operands if t not in keys] + list(request.results)
    return used * config.N * config.dtype.itemsize + sum(t.nbytes(config) for t in rest)


def _products(factors):
    """Count the distinct products of polynomials in a sum of ciphertext products."""
    places = [x.data_ptr() for x in factors]
    pairs = set(zip(places[: len(places) // 2], places[len(places) // 2 :], strict=True))
    return sum(3 if x == y else 4 for x, y in pairs)


def _fmas(request, tensors):
    name, operands, result = request.operation.name, request.operands, request.results[0]
    ntt, (keys, primes) = 2 * request.config.log_n, _switched(request)

    def conversion(sources, targets):
        return 2 * sources * targets + sources * (sources - 1)

    def division(rows, kept):
        return ntt * rows + conversion(rows - kept, kept) + 2 * kept

    per_entry = {
        "rns.ntt": lambda: ntt * _rows(result),
        "rns.inverse_ntt": lambda: ntt * _rows(result),
        "rns.multiply": lambda: 2 * _rows(result),
        "rns.multiply_scalars": lambda: 2 * _rows(result),
        "rns.combine": lambda: 2 * len(operands) * _rows(result),
        "rns.convert": lambda: math.prod(result.axes) * conversion(len(primes), len(result.primes)),
        "rns.mixed_radix": lambda: math.prod(result.axes) * conversion(len(primes), 0),
        "rns.mod_down": lambda: math.prod(result.axes) * division(len(primes), len(result.primes)),
        "ckks.rescale": lambda: math.prod(result.axes) * division(len(primes), len(result.primes)),
        "ckks.multiply_relinearize_rescale": lambda: 2 * _products(tensors[:2]) * len(primes),
        "rns.multiply_add": lambda: 2 * _products(tensors[2:]) * len(primes),
        "rns.hoisted_sums": lambda: 4 * len(request.attributes["terms"]) * len(result.primes),
        "rlwe.hide_digits": lambda: (ntt + 2) * _rows(result) // 2,
        "rlwe.encrypt": lambda: (3 * ntt + 8) * (len(result.primes) + 1),
    }.get(name, int)()
    if keys:
        special = keys[0].special_primes_for(request.config, primes)
        runs, rows = keys[0].runs(primes), len(special + primes)
        per_entry += sum(ntt * rows + conversion(len(run), rows - len(run)) for run in runs)
        divides = special[0] not in result.primes
        per_key = 4 * len(runs) * rows + 2 * divides * division(rows, len(result.primes))
        per_entry += len(keys) * per_key
    return per_entry * request.config.N
