"""Times what `import ringloom` adds to `import torch`, in new interpreters with bytecode cached."""

import os
import statistics
import subprocess
import sys
import tempfile

RUNS = 9
STATEMENTS = [
    "import torch",
    "import ringloom",
    "import ringloom.compile",
    "from ringloom import *",
]
TIMED = "import time; start = time.perf_counter(); {}; print(time.perf_counter() - start)"


def seconds(bytecode):
    """Return the time of each statement, after those before it."""
    env = os.environ | {"PYTHONDONTWRITEBYTECODE": "", "PYTHONPYCACHEPREFIX": bytecode}
    code = "\n".join(map(TIMED.format, STATEMENTS))
    return list(map(float, subprocess.check_output([sys.executable, "-c", code], env=env).split()))


def main():
    with tempfile.TemporaryDirectory() as bytecode:
        seconds(bytecode)
        runs = [seconds(bytecode) for _ in range(RUNS)]
    print(f"| Statement, in this order | Median of {RUNS} (s) | Least | Most |\n|---|---|---|---|")
    for statement, times in zip(STATEMENTS, zip(*runs, strict=True), strict=True):
        figures = (f"{figure(times):.3f}" for figure in (statistics.median, min, max))
        print(f"| `{statement}` | {' | '.join(figures)} |")


if __name__ == "__main__":
    main()
