"""What a server spends on its clients, at most."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Limits:
    """Sessions, stored bytes and uploads are counted over all the processes that share a store.

    None stands for a limit that follows from the interface.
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
