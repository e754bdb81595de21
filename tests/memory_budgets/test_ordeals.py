"""A Residency amid garbage cycles, interrupts and threads. RINGLOOM_FULL_ORDEALS=1 takes longer."""

import os
import subprocess
import sys
from pathlib import Path

HERE = Path(__file__).parent


def undergo(name, short, full):
    """The child has its own limit on each step, so that a hang fails however long the trial is."""
    count = full if os.environ.get("RINGLOOM_FULL_ORDEALS") else short
    done = subprocess.run(
        [sys.executable, HERE / "ordeals.py", name, str(count)],
        env=os.environ | {"PYTHONPATH": os.pathsep.join(map(str, sys.path))},
        capture_output=True,
        text=True,
    )
    print(done.stdout)
    assert done.returncode == 0, done.stderr


def test_budgeted_runs_finish_amid_garbage_cycles():
    undergo("garbage_cycles", short=100, full=5000)


def test_the_collector_may_free_a_result_on_the_prefetching_thread():
    undergo("collection_while_prefetching", short=3, full=20)


def test_a_run_after_a_signal_has_the_right_bits():
    undergo("signals", short=100, full=2000)


def test_a_run_after_an_interrupt_at_any_bytecode_has_the_right_bits():
    undergo("bytecodes", short=150, full=1_000_000)


def test_eager_calls_and_executables_in_several_threads_wait_for_each_other():
    undergo("threads", short=20, full=300)
