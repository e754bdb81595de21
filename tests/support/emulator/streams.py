"""Streams and events as vector clocks, and the check of each access to a buffer against them.

A stream's clock says, for every stream, how much of that stream's work is sure to be done before
this stream's next step. An access that conflicts with work beyond the clock lacks a wait.
"""

import collections
import itertools
import sys
import threading

lock = threading.RLock()
faults = []  # all that were found, as some arise where no exception can be seen
host_waits = []  # what made the host wait for a device, and the line of Ringloom that asked

_handles = itertools.count(1)
_finished = collections.Counter()  # the work that some thread has seen to be done
_every_stream = []


class Fault(RuntimeError):
    """A real GPU would fail here, or could give a wrong result."""


class _ThisThread(threading.local):
    capture = None  # the graph that this thread is capturing


this_thread = _ThisThread()


def report(finding):
    faults.append(fault := Fault(f"{finding}, at {_line_of_ringloom()}"))
    return fault


def note_host_wait(cause):
    host_waits.append(f"{cause} at {_line_of_ringloom()}")
    if this_thread.capture:
        raise report(f"{cause} is not permitted during a capture")


def _line_of_ringloom():
    frame = sys._getframe()
    while frame and not frame.f_globals.get("__name__", "").startswith("ringloom"):
        frame = frame.f_back
    return f"{frame.f_globals['__name__']}:{frame.f_lineno}" if frame else "the caller"


class Stream:
    def __init__(self, index, handle=None):
        self.device_index, self.cuda_stream = index, next(_handles) if handle is None else handle
        self.clock = collections.Counter()
        self.capture = None
        _every_stream.append(self)

    def step(self):
        self.clock[self] += 1
        return self.clock[self]

    def follows(self, other, step):
        return max(self.clock[other], _finished[other]) >= step

    def wait_stream(self, other):
        event = Event()
        event.record(other)
        self.wait_event(event)

    def wait_event(self, event):
        with lock:
            if event.clock and event.capture is not self.capture:
                raise report("a capture and the work outside it cannot wait for each other")
            self.clock |= event.clock

    def synchronize(self, cause="Stream.synchronize"):
        note_host_wait(cause)
        _note_finished(self.clock)

    def query(self):
        return _finished[self] >= self.clock[self]

    def __repr__(self):
        return f"stream {self.cuda_stream} of cuda:{self.device_index}"


class Event:
    def __init__(self):
        self.clock, self.capture = collections.Counter(), None

    def record(self, stream):
        with lock:
            self.clock, self.capture = stream.clock.copy(), stream.capture

    def synchronize(self):
        note_host_wait("Event.synchronize")
        _note_finished(self.clock)


def synchronize_device(index):
    note_host_wait("torch.cuda.synchronize")
    for stream in list(_every_stream):
        if stream.device_index == index:
            _note_finished(stream.clock)


def _note_finished(clock):
    global _finished
    with lock:
        _finished = _finished | clock


class Buffer:
    """One allocation. torch's allocator hands it to its own stream again as soon as it is freed."""

    def __init__(self, stream):
        self.stream, self.recorded_streams, self.is_freed = stream, {stream}, False
        self._written, self._read = {}, {}

    def access(self, stream, step, writes):
        if self.is_freed:
            raise report("a graph uses memory that has been freed")
        earlier = [("wrote", *item) for item in self._written.items()]
        earlier += [("read", *item) for item in self._read.items() if writes]
        for action, other, its_step in earlier:
            if not stream.follows(other, its_step):
                verb = "writes" if writes else "reads"
                raise report(f"{stream} {verb} what {other} {action}, and did not wait for it")
        if writes:
            self._written, self._read = {stream: step}, {}
        else:
            self._read[stream] = step

    def free(self):
        self.is_freed = True
        for other, step in (*self._written.items(), *self._read.items()):
            if other not in self.recorded_streams and not self.stream.follows(other, step):
                report(f"memory of {self.stream} is freed while {other} may still use it")


def note_work(stream, reads, writes):
    """Queue one step on a stream, which reads and writes these buffers."""
    with lock:
        step = stream.step()
        for buffer in reads:
            buffer.access(stream, step, False)
        for buffer in writes:
            buffer.access(stream, step, True)
