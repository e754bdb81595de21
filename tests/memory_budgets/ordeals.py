"""Long trials of a Residency. Each runs in a process of its own, which a hang ends.

python tests/memory_budgets/ordeals.py NAME COUNT, with tests/ on the path
"""

import contextlib
import copy
import faulthandler
import functools
import gc
import os
import random
import signal
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import torch

import ringloom as fh
import ringloom_cpu
from ringloom import compile as fc
from ringloom.distributed import ByLimb
from ringloom.errors import BudgetError
from ringloom.execution import Residency
from ringloom.memory_budgets import entries, tiers
from ringloom.plugin import Backend
from support.placing import placed
from support.rings import TOYS

KINDS = ("keys", "plaintexts", "ciphertexts")
PACKAGE = str(Path(entries.__file__).parent)
LARGE = fh.CkksConfig.for_depth(2)
HANG_SECONDS = 30


def still_alive():
    faulthandler.dump_traceback_later(HANG_SECONDS, exit=True)


def _zeros(shape, dtype, device, secret):
    """A pooled buffer may still have the right bits from its last use, which would hide a fault."""
    return torch.zeros(shape, dtype=dtype, device=device)


class Workload:
    """An executable under the least budgets that it accepts, so that one stray alias is an error.

    Its keys and its input belong to the Residency, and an evicted one has no other copy.
    """

    def __init__(self, config, shards=0):
        workspace = {"sharding": ByLimb(["cpu"] * shards)} if shards else {}
        self.residency = Residency()
        self.accounts = [getattr(self.residency, kind) for kind in KINDS]
        zeroing = Backend("zeroing", "cpu", ringloom_cpu.backend().kernels, allocate=_zeros)
        backend = placed(zeroing, residency=self.residency, **workspace)
        self.engine = engine = fh.CkksEngine(config, backend=backend, insecure_seed=1)
        self.keys = engine.create_evaluation_keys(engine.secret_key, rotations=[1, 2, 3])
        self.evaluator = fh.Evaluator(engine, self.keys)
        self.x = engine.encrypt_message([0.25, 0.5])
        self.plaintext = engine.encode([0.5, 0.125])
        self.expected = self.calculation(self.x).data.clone()

        compilation = fc.capture_eager(self.calculation, arguments={"x": self.x})
        least = dict.fromkeys(KINDS, 0)
        while True:
            for account in self.accounts:
                account.budget = least[account.name]
            try:
                self.executable = backend.link(compilation)
                break
            except BudgetError as error:
                least = {kind: max(least[kind], error.least_budgets[kind]) for kind in KINDS}
        self.check()

    def calculation(self, x):
        y = self.evaluator.add(self.evaluator.rotate(x, 1), self.evaluator.rotate(x, 2))
        y = self.evaluator.multiply(self.evaluator.rotate(y, 3), [0.5, 0.25])
        return self.evaluator.add(y, [0.125, 1])

    def run(self):
        return self.executable.run(self.x)

    def eager_calls(self):
        """Use every kind of eager call, and change no value that outlives them."""
        y = self.engine.add_(copy.copy(self.x), self.x)
        y = self.engine.add_plaintext(self.evaluator.rotate(y, 1), self.plaintext)
        self.residency.offload(y, self.plaintext)
        self.residency.reload(y)
        self.residency.trim()
        return y

    def check(self):
        assert torch.equal(self.run().data, self.expected), "wrong bits"

    def check_accounts(self):
        """The peak comes from the running total, so it shows any drift in that."""
        for account, value in zip(
            self.accounts, (self.keys.rotation(1), self.plaintext, self.x), strict=True
        ):
            account.offload()
            assert account.resident_bytes == 0, account
            account.reset()
            self.residency.reload(value)
            assert account.peak_bytes == account.resident_bytes <= value.nbytes, account


def garbage_cycles(count):
    """The collector runs at random moments, on any thread, and finds results in cycles."""
    rng = random.Random(0)
    model = fc.capture(torch.nn.Linear(32, 4), inputs=[fc.encrypted((1, 32))])
    compilation = fc.lower(model, config=fh.CkksConfig.for_depth(3))
    client = fh.Client(compilation.interface)
    fc.prepare_material_bindings(compilation, keys=client.evaluation_keys())
    request = client.encrypt(torch.rand(1, 32))
    expected = placed().link(compilation).run(request).data
    residency = Residency(keys=12 << 20)
    executable = placed(residency=residency).link(compilation)
    gc.freeze()  # so that a full collection is quick
    for number in range(count):
        still_alive()
        gc.set_threshold(rng.randrange(1, 700), rng.randrange(1, 10), rng.randrange(1, 10))
        cycle = [executable.run(request)]
        assert torch.equal(cycle[0].data, expected), "wrong bits"
        if number % 2:
            cycle.append(cycle)
        del cycle
    gc.collect()
    assert residency.keys.misses >= count
    assert residency.keys.peak_bytes <= residency.keys.budget
    assert residency.ciphertexts.resident_bytes == 0


def collection_while_prefetching(count):
    """The collector frees a result on the very thread that a run is waiting for."""
    workload, read, collections = Workload(LARGE), os.preadv, []

    def collect_and_read(*arguments):
        if threading.get_ident() != threading.main_thread().ident:
            time.sleep(0.02)  # by when the run waits for this read
            collections.append(gc.collect())
        return read(*arguments)

    gc.disable()
    gc.freeze()
    os.preadv = collect_and_read
    workload.residency.ciphertexts.budget = None
    workload.residency.keys.budget *= 2
    for _ in range(count):
        still_alive()
        cycle = [workload.run()]
        cycle.append(cycle)
        del cycle
        workload.check()
    assert any(collections)


def signals(count):
    """Real signals, every fourth followed by another within a fraction of a millisecond."""
    rng = random.Random(0)
    roomy = Workload(LARGE)
    roomy.residency.keys.budget *= 2  # which leaves room to prefetch
    assert roomy.keys.rotation(1).nbytes >= entries._MIN_THREADED_BYTES
    workloads = [roomy, Workload(LARGE), Workload(TOYS["int64"]), Workload(TOYS["int64"], shards=2)]
    calls = [(workload, workload.run) for workload in workloads]
    calls.append((workloads[2], functools.partial(workloads[2].calculation, workloads[2].x)))
    gc.freeze()

    def interrupt(number, frame):
        while frame and frame.f_code is not _call.__code__:
            frame = frame.f_back
        if frame:
            del frame
            raise KeyboardInterrupt

    signal.signal(signal.SIGALRM, interrupt)
    sys.unraisablehook = lambda unraisable: None  # Python drops an interrupt in a finalizer
    durations = [min(_duration(call) for _ in range(3)) for _, call in calls]
    done = 0
    with ThreadPoolExecutor(1) as other_thread:
        while done < count:
            still_alive()
            workload, call = calls[done % len(calls)]
            delay = rng.uniform(1e-6, durations[done % len(calls)])
            repeat = rng.uniform(2e-5, 2e-4) if done % 4 == 0 else 0
            try:
                _call(call, delay, repeat)
            except KeyboardInterrupt:
                signal.setitimer(signal.ITIMER_REAL, 0)
                # The traceback lives meanwhile, and a lock that this thread kept would stop it.
                other_thread.submit(workload.check).result()
                done += 1
            signal.setitimer(signal.ITIMER_REAL, 0)
            workload.check_accounts()


def _call(call, delay, repeat):
    signal.setitimer(signal.ITIMER_REAL, delay, repeat)
    call()


def _duration(call):
    start = time.perf_counter()
    call()
    return time.perf_counter() - start


@contextlib.contextmanager
def _tracing(visit):
    """Call `visit(place)` before each bytecode of the memory_budgets package on this thread."""

    def on_event(frame, event, argument):
        if event == "opcode":
            visit((frame.f_code, frame.f_lasti))
        return on_event

    def on_call(frame, event, argument):
        if not frame.f_code.co_filename.startswith(PACKAGE):
            return None
        frame.f_trace_lines = False
        frame.f_trace_opcodes = True
        return on_event

    sys._getframe().f_trace_opcodes = True  # Python 3.12 needs this before settrace
    sys.settrace(on_call)
    try:
        yield
    finally:
        sys.settrace(None)


def _interrupted(call, place, visits):
    """Return the KeyboardInterrupt that stops `call` at a place, after so many visits to it."""

    def visit(here):
        nonlocal visits
        if here == place:
            visits -= 1
            if visits < 0:
                raise KeyboardInterrupt

    try:
        with _tracing(visit):
            call()
    except KeyboardInterrupt as error:
        return error
    return None


def bytecodes(count):
    """Interrupt at up to `count` of the bytecodes that a run, and then eager calls, execute."""
    rng, workload = random.Random(0), Workload(TOYS["int64"])
    workload.residency.keys.budget *= 2
    entries._MIN_THREADED_BYTES = workload.keys.rotation(1).nbytes
    tiers.SpillFiles.write_rate = 1e-9  # so that no choice depends on a measured time
    eager_expected = workload.eager_calls().data.clone()
    gc.freeze()
    with ThreadPoolExecutor(1) as other_thread:
        for call in (workload.run, workload.eager_calls):
            trail = []
            workload.check_accounts()
            with _tracing(trail.append):
                call()
            places = list(dict.fromkeys(trail))
            chosen, reached = rng.sample(places, min(count, len(places))), 0
            for place in chosen:
                still_alive()
                workload.check()
                workload.check_accounts()
                if error := _interrupted(call, place, rng.randrange(trail.count(place))):
                    reached += 1
                    if call == workload.run:  # which lets go at once of all that it has borrowed
                        other_thread.submit(workload.check_accounts).result()
                    other_thread.submit(workload.check).result()
                    assert torch.equal(workload.eager_calls().data, eager_expected), "wrong bits"
                    del error
            print(f"{call.__name__}: interrupted at {reached} of {len(places)} bytecodes")
            assert reached > 0.9 * len(chosen)


def threads(count):
    """Two threads make eager calls and read their results, and two run the executable."""
    for shards in (0, 2):
        workload = Workload(TOYS["int64"], shards)
        with ThreadPoolExecutor(4) as pool:
            jobs = [pool.submit(job, workload, count) for job in (_run, _compute) * 2]
            for job in jobs:
                job.result()
        workload.check_accounts()


def _run(workload, count):
    for _ in range(count):
        still_alive()
        workload.check()


def _compute(workload, count):
    engine = workload.engine
    for _ in range(count):
        assert torch.equal(workload.calculation(workload.x).data, workload.expected), "wrong bits"
        total = engine.add_(engine.encrypt_message([1]), workload.eager_calls())
        assert abs(engine.decrypt_message(total)[0] - 1.5) < 1e-6


ORDEALS = (garbage_cycles, collection_while_prefetching, signals, bytecodes, threads)

if __name__ == "__main__":
    torch.manual_seed(0)
    torch.set_num_threads(1)
    still_alive()
    {ordeal.__name__: ordeal for ordeal in ORDEALS}[sys.argv[1]](int(sys.argv[2]))
