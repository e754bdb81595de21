"""The limits on the memory, disk space and time that a server gives to its clients."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Limits:
    """A server's limits. Each is an option of `ringloom serve`.

    - `max_sessions` limits the sessions in the store.
    - `max_stored_bytes` limits the total size of keys, stored inputs and unfinished uploads.
    - `max_uploads` limits the uploads in progress.
    - `max_queued_runs` limits the runs that wait for a worker.
    - `max_rows` limits the rows of a table in one request. None means as many as fit 64 MiB,
      rounded as `Messages` describes.
    - `key_sets_in_memory` limits the sessions whose keys stay loaded. None means as many as fit 4
      GiB, and at least one.
    - `workers` is the number of runs that execute at the same time.
    - `session_seconds` is how long an unused session is kept.
    - `stall_seconds` is how long a transfer may stall before it is dropped.

    The first three are counted over all the server processes that share a store.
    """

    max_sessions: int = 1000
    max_stored_bytes: int = 32 << 30
    max_uploads: int = 8
    max_queued_runs: int = 32
    max_rows: int | None = None
    key_sets_in_memory: int | None = None
    workers: int = 1
    session_seconds: float = 7 * 24 * 3600
    stall_seconds: float = 60
