"""The storage of a value that may be evicted."""

import math
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import dataclass

import torch

from ringloom.backend.contract import Allocator
from ringloom.errors import ExecutionError
from ringloom.execution.accounts import Account
from ringloom.execution.tiers import Copy, Tier

_WORTH_A_THREAD = 1 << 18  # bytes


@dataclass
class Place:
    """A device, with the source of its memory and the tier below it."""

    device: torch.device
    tier: Tier
    allocate: Allocator


class Entry:
    """A tensor, its copy in the lower tier, or a way to make it again; at least one of them.

    It lends out aliases, and is not evicted while one lives. So an operation's operands, the
    caller's `.data` and whatever a CUDA graph keeps all stay in place, and all stay counted.
    """

    def __init__(
        self, account: Account, place: Place, shape: tuple[int, ...], dtype: torch.dtype
    ) -> None:
        self.account, self.shape, self.pinned = account, shape, False
        self.nbytes = math.prod(shape) * dtype.itemsize
        self.remake: Callable[[], torch.Tensor] | None = None
        self.remake_seconds = 0.0
        self._place, self._dtype = place, dtype
        self._tensor: torch.Tensor | None = None
        self._copy: Copy | None = None
        self._arriving: Future[None] | None = None
        self._unused, self._time_lost = False, 0.0

    @property
    def device(self) -> torch.device:
        return self._place.device

    @property
    def is_resident(self) -> bool:
        return self._tensor is not None

    @property
    def can_prefetch(self) -> bool:
        return self._tensor is None and self._copy is not None

    def hold(self, tensor: torch.Tensor) -> "Entry":
        with self.account._lock:
            self._tensor = tensor.detach()
            self.account._add(self)
        return self

    def hold_below(self, tensor: torch.Tensor) -> "Entry":
        with self.account._lock:
            self._copy = self._place.tier.write(tensor)
            self.account.writes += 1
        return self

    def load(self, writable: bool = False) -> torch.Tensor:
        account = self.account
        with account._lock:
            self._await_arrival()
            if self._tensor is None:
                account._make_room(self.nbytes)
                self._bring_back()
            else:
                account.hits += not self._unused
                account._resident.move_to_end(id(self))
            assert self._tensor is not None
            self._unused = False
            if writable and account.name == "ciphertexts":  # the other kinds are read-only
                self._copy = None
            return self._tensor.detach()

    def prefetch(self) -> None:
        """Start to bring the tensor back, into room that the caller has made."""
        if not self.can_prefetch:
            return
        read, self._unused = self._reader(), True
        self._arriving = arriving = Future[None]()
        work = [read]  # the thread lets go of the tensor before it reports

        def run() -> None:
            try:
                work.pop()()
                arriving.set_result(None)
            except Exception as error:
                arriving.set_exception(error.with_traceback(None))

        threading.Thread(target=run).start() if self.nbytes >= _WORTH_A_THREAD else run()

    def is_evictable(self) -> bool:
        self._await_arrival()
        if self._tensor is None or self.pinned:
            return False
        storage = self._tensor.untyped_storage()
        return torch._C._storage_Use_Count(storage._cdata) <= 2  # the tensor, and `storage` itself

    def evict(self) -> bool:
        with self.account._lock:
            if self.is_evictable():
                assert self._tensor is not None
                if self._copy is None and not self._remaking_is_cheaper():
                    try:
                        self.hold_below(self._tensor)
                    except ExecutionError:
                        if self.remake is None:
                            raise
                    self.remake = None if self._copy else self.remake
                self._drop()
            return self._tensor is None

    def __del__(self) -> None:
        self.account._remove(self)

    def _remaking_is_cheaper(self) -> bool:
        """A copy is written once and then read for ever, so remake until that has cost a write."""
        tier = self._place.tier
        self._time_lost += max(self.remake_seconds - self.nbytes / tier.read_rate, 0)
        return self.remake is not None and self._time_lost < self.nbytes / tier.write_rate

    def _bring_back(self) -> None:
        if self._copy is not None:
            try:
                self._reader()()
            except BaseException:
                self._drop()
                raise
        else:
            assert self.remake is not None
            start = time.perf_counter()
            self.hold(self.remake())
            self.remake_seconds = time.perf_counter() - start
            self.account.misses += 1

    def _reader(self) -> Callable[[], None]:
        assert self._copy is not None
        tensor = self._place.allocate(self.shape, self._dtype, self.device, False)
        read = self._copy.reader(tensor)
        self.hold(tensor)
        self.account.misses += 1
        return read

    def _await_arrival(self) -> None:
        """A prefetch that failed is forgotten. The use that wanted it then reads, and reports."""
        if self._arriving is not None:
            failed, self._arriving = self._arriving.exception(), None
            if failed:
                self._drop()

    def _drop(self) -> None:
        self._tensor, self._unused = None, False
        self.account._remove(self)
