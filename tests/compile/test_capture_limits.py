"""A tensor that is too large for a Program is refused before capture allocates it."""

import pytest

from support.processes import run_code

HUGE = [
    "x.repeat(2**28)",
    "x.expand(2**28, 4)",
    "x[:1].expand(2**25)",
    "x.repeat_interleave(2**28)",
    "x.tile(2**14, 2**14)",
    "F.pad(x, (0, 2**30))",
    "F.pad(x[None], (0, 2**30), mode='replicate')",
    "F.interpolate(x[None, None], scale_factor=2**28)",
    "F.interpolate(x.view(1, 1, 2, 2), size=2**15)",
    "F.unfold(x.view(1, 1, 2, 2), 1, padding=2**14)",
    "F.avg_pool2d(x.view(1, 2, 2), 2**15, padding=2**14)",
    "F.adaptive_avg_pool1d(x[None], 2**28)",
    "F.interpolate(x[None, None], scale_factor=2**28, mode='linear')",
    "F.interpolate(x.view(1, 1, 2, 2), size=2**15, mode='bilinear')",
    "F.conv_transpose1d(x[None], torch.ones(1, 1, 2), stride=2**28)",
    "F.fold(x.view(1, 4), 2**15, 1, stride=2**14)",
    "F.max_pool2d(x.view(1, 2, 2), 2**30, padding=2**29)",
    "F.adaptive_max_pool1d(x[None], 2**28)",
    "F.adaptive_avg_pool3d(x.view(1, 1, 2, 2), 2**10)",
    "x * F.one_hot(w.long(), 2**28).sum()",
    "x.diag_embed(2**15)",
    "x[torch.zeros(1, dtype=torch.long).expand(2**30)]",
    "x.index_select(0, torch.zeros(1, dtype=torch.long).expand(2**30))",
    "x.new_ones(2**30)",
    "x * torch.ones(1).expand(2**26, 4)",
    "x @ torch.ones(1).expand(4, 2**30)",
    "x * w.repeat(2**28).sum()",
]


def captured_in_little_memory(expressions, size=4):
    """Return a line for each, from a process that can map only 256 MiB more than at its start."""
    return run_code(f"""
        import mmap
        import resource
        from pathlib import Path

        import torch
        from torch.nn import functional as F

        from ringloom import compile as fc

        torch.set_num_threads(1)
        inputs = [fc.encrypted({size}), fc.message(4)]
        fc.capture(lambda x, w: (x + x).repeat(2), inputs=inputs)
        in_use = int(Path("/proc/self/statm").read_text().split()[0]) * mmap.PAGESIZE
        resource.setrlimit(resource.RLIMIT_AS, (in_use + (256 << 20),) * 2)
        for expression in {expressions}:
            try:
                fc.capture(eval("lambda x, w: " + expression), inputs=inputs)
                print(expression, "is captured")
            except Exception as error:
                print(expression, repr(error))
    """).splitlines()


def test_a_huge_tensor_is_refused_before_it_is_allocated():
    lines = captured_in_little_memory(HUGE)
    assert len(lines) == len(HUGE)
    assert [line for line in lines if "CaptureError" not in line or "at most" not in line] == []


@pytest.mark.parametrize(
    "expression",
    [
        "F.adaptive_avg_pool1d(x[None], 3)",
        "(x.cumsum(0), x.prod(), x.amax())",
        "F.interpolate(x[None, None], scale_factor=1.5, mode='linear')",
    ],
)
def test_a_long_vector_is_captured_in_little_memory(expression):
    assert captured_in_little_memory([expression], size=100_000) == [f"{expression} is captured"]
