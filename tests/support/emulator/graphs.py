"""Capture and replay. A capture freezes each step with its bare pointers, and runs none of them.

As on a device, a graph keeps alive only the memory that was allocated during its capture.
"""

from support.emulator import streams


class CUDAGraph:
    def __init__(self):
        self.steps, self.pool = [], []

    def replay(self):
        import torch

        with streams.lock:
            for run, reads, writes in self.steps:
                streams.note_work(torch.cuda.current_stream(), reads, writes)
                run()

    def __del__(self):
        if streams.this_thread.capture:
            streams.report("a graph is destroyed during a capture")


def submit(stream, run, reads, writes):
    """Do a step that uses these buffers or, on a stream that is being captured, freeze it."""
    if stream.capture:
        return stream.capture.steps.append((run, reads, writes))
    streams.note_work(stream, reads, writes)
    return run()
