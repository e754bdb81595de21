"""Runs a function on the ranks of a real gloo group, over loopback."""

import multiprocessing
import os
import tempfile
import time
import traceback
from pathlib import Path

import torch.distributed as dist

_SECONDS = 240


def on_ranks(count, function, dying=()):
    """Call `function(rank)` in each forked process. Those in `dying` need not report."""
    with tempfile.TemporaryDirectory() as name:
        folder, context = Path(name), multiprocessing.get_context("fork")
        ranks = [
            context.Process(target=_main, args=(folder, r, count, function)) for r in range(count)
        ]
        for process in ranks:
            process.start()
        deadline = time.monotonic() + _SECONDS
        try:
            for rank in set(range(count)) - set(dying):
                ranks[rank].join(max(deadline - time.monotonic(), 0))
            reports = {path.name: path.read_text() for path in sorted(folder.glob("rank*"))}
        finally:
            for process in ranks:
                process.kill()
                process.join()
    assert not any(reports.values()), "\n".join(f"{name}: {text}" for name, text in reports.items())
    assert {f"rank{rank}" for rank in set(range(count)) - set(dying)} <= set(reports)


def _main(folder, rank, count, function):
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    report = ""
    try:
        dist.init_process_group("gloo", f"file://{folder}/store", rank=rank, world_size=count)
        function(rank)
    except BaseException:
        report = traceback.format_exc()
    (folder / f"rank{rank}").write_text(report)
    os._exit(0)
