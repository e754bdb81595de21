import io
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from tqdm import tqdm

from ringloom import compile as fc
from ringloom import progress
from ringloom.backend import OperationBackend
from ringloom.errors import TransformError
from ringloom.execution import Residency
from ringloom.ir import Builder, Compilation
from support.rings import error


class Terminal(io.StringIO):
    def __init__(self):
        super().__init__()
        self.written = threading.Condition()

    def isatty(self):
        return True

    def write(self, text):
        with self.written:
            self.written.notify_all()
            return super().write(text)

    def wait_for(self, text):
        with self.written:
            assert self.written.wait_for(lambda: text in self.getvalue(), timeout=60)

    @property
    def is_blank(self):
        line = ""
        for text in self.getvalue().split("\r"):
            line = text + line[len(text) :]
        return not line.strip(" ")


@pytest.fixture
def attach(monkeypatch):
    """Tests call this themselves, as pytest replaces stderr after it has made the fixtures."""

    def attach(stream, delay=0.0):
        monkeypatch.setattr(sys, "stderr", stream)
        monkeypatch.setattr(progress, "DELAY_SECONDS", delay)
        return stream

    return attach


def negations(engine, count=20):
    b = Builder(engine.config)
    x = b.input("x", engine.encrypt_message(0).type)
    for _ in range(count):
        (x,) = b.emit("ckks.negate", [x])
    return Compilation(b.finish(x))


@pytest.mark.parametrize("budgeted", [False, True])
def test_linking_and_running_show_a_bar_and_erase_it(engine, backend_name, attach, budgeted):
    workspace = {"residency": Residency()} if budgeted else {}
    backend = OperationBackend([backend_name], workspace=workspace)
    compilation, x = negations(engine), engine.encrypt_message(1.0)
    terminal = attach(Terminal())
    result = backend.link(compilation).run(x)
    assert "linking:" in terminal.getvalue()
    assert "running:" in terminal.getvalue()
    assert terminal.is_blank
    assert error(engine, result, 1) < 1e-8


@pytest.mark.parametrize(("stream", "delay"), [(io.StringIO, 0.0), (Terminal, 1e6)])
def test_nothing_is_written_to_a_file_or_before_the_delay(engine, backend, attach, stream, delay):
    stderr = attach(stream(), delay)
    compilation = fc.Pipeline([lambda _: None]).run(negations(engine))
    backend.link(compilation).run(engine.encrypt_message(1.0))
    assert stderr.getvalue() == ""


def test_a_bar_that_starts_midway_skips_no_step(attach, monkeypatch):
    terminal = attach(Terminal(), delay=4)
    monkeypatch.setattr(progress.time, "monotonic", iter(range(100)).__next__)
    assert list(progress.with_progress(range(10), "running")) == list(range(10))
    assert "3/10" in terminal.getvalue()


def test_short_work_other_threads_and_a_missing_stderr_get_the_bare_steps(attach):
    short, long = [1, 2], list(range(100))
    attach(Terminal())
    assert progress.with_progress(short, "running") is short
    with ThreadPoolExecutor(1) as pool:
        assert pool.submit(progress.with_progress, long, "running").result() is long
    attach(None)
    assert progress.with_progress(long, "running") is long


def test_lowering_names_a_pass_while_it_runs_and_erases_the_bar_if_it_fails(engine, attach):
    terminal = attach(Terminal())

    def slow_pass(compilation):
        terminal.wait_for("slow_pass")
        raise ValueError("seen")

    with pytest.raises(TransformError, match="seen"):
        fc.Pipeline([lambda _: None, slow_pass]).run(negations(engine))
    assert "1/2" in terminal.getvalue()
    assert terminal.is_blank


def test_an_interrupted_bar_is_erased_and_takes_none_of_tqdms_locks(attach, monkeypatch):
    terminal = attach(Terminal())
    monkeypatch.setattr(tqdm, "_lock", object(), raising=False)  # which fails if it is taken

    def run():
        for _ in progress.with_progress(range(10), "running"):
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        run()
    assert "running:" in terminal.getvalue()
    assert terminal.is_blank


def test_a_bar_goes_below_the_callers_own(attach):
    terminal = attach(Terminal())
    with tqdm(total=1, desc="mine"):
        list(progress.with_progress(range(10), "running"))
    assert "\n\rrunning:" in terminal.getvalue()
