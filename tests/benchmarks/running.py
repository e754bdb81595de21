"""Runs one side of a comparison in a process of its own."""

import contextlib
import functools
import json
import math
import os
import runpy
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

PRESETS = {
    "S14": "slots8192_scale40_depth7_int64",
    "S15": "slots16384_scale40_depth14_int64",
    "S16": "slots32768_scale50_depth24_int64",
}


def spread(numbers):
    """Return the median with the range, as a table shows them."""
    return f"{statistics.median(numbers):.2f} ({min(numbers):.2f}-{max(numbers):.2f})"


def run(python, *arguments, env=None):
    """Return the JSON that it prints. It starts in this folder."""
    command = [str(Path(python).absolute()), *arguments]
    output = subprocess.check_output(
        command, cwd=Path(__file__).parent, env=os.environ | (env or {})
    )
    return json.loads(output)


@functools.cache
def first_release():
    """Return the environment in which Python imports the first release's core and CPU engine.

    They are built from this repository's history, once, into `build/`.
    """
    release = runpy.run_path(str(Path(__file__).parents[1] / "support/release.py"))
    target = release["ROOT"] / "build" / f"first-release-{sys.implementation.cache_tag}"
    if not target.exists():
        target.parent.mkdir(exist_ok=True)
        with tempfile.TemporaryDirectory(dir=target.parent) as scratch:
            source = release["extract"](Path(scratch, "source"))
            install = [sys.executable, "-m", "pip", "install", "--quiet", "--no-deps", "--target"]
            packages = [source / "core", source / "plugin_cpu"]
            subprocess.run([*install, Path(scratch, "site"), *packages], check=True)
            Path(scratch, "site").rename(target)
    return {"PYTHONPATH": str(target)}


class Side:
    """A process that stays alive and answers each request, so that two sides can take turns.

    A neighbour on the machine changes a time by up to 1.5 times for many seconds on end, so only
    times that were taken in turn can be compared. The process calls `answer_requests`.
    """

    def __init__(self, requests, answers):
        self._requests, self._answers = requests, answers

    @classmethod
    @contextlib.contextmanager
    def started(cls, *arguments, env=None):
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        place = {"cwd": Path(__file__).parent, "env": os.environ | (env or {})}
        with subprocess.Popen([sys.executable, *arguments], **pipes, **place) as process:
            process.stdout.readline()  # which says that its set-up has ended
            yield cls(process.stdin, process.stdout)

    @classmethod
    def inherited(cls, descriptors):
        """Return the side whose `descriptors` the parent passed to this process."""
        return cls(*map(os.fdopen, descriptors, "wr"))

    @property
    def descriptors(self):
        return self._requests.fileno(), self._answers.fileno()

    def ask(self, *arguments):
        print(json.dumps(arguments), file=self._requests, flush=True)
        return json.loads(self._answers.readline())


def answer_requests(function):
    """Answer each `Side.ask` with what the function returns for its arguments."""
    print("ready", flush=True)
    for line in sys.stdin:
        print(json.dumps(function(*json.loads(line))), flush=True)


class Yardstick(Side):
    """Measures B, the unit of time for bootstraps and networks, which `unit_b.py` defines."""

    _latest = -math.inf, None  # when the last measurement ended, and its seconds

    @classmethod
    def of_first_release(cls):
        return cls.started("unit_b.py", env=first_release())

    def seconds(self):
        """Return B as it is now. A measurement that has only just ended is used again."""
        if time.monotonic() - self._latest[0] > 2:
            seconds = self.ask()
            self._latest = time.monotonic(), seconds
        return self._latest[1]

    def around(self, function, *arguments):
        """Return the function's result, and the mean of B just before it and just after it."""
        before = self.seconds()
        return function(*arguments), (before + self.seconds()) / 2
